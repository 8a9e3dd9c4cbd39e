"""A `Source` whose batches carry given labels, from a column or from a separate input."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kdask.core.batch import Batch, ComputeFunction, Partition, TaskGraph
from kdask.core.errors import DataError
from kdask.core.formatting import format_quoted
from kdask.io.formats import open_table
from kdask.io.lazy import build_map_graph, merge_graphs
from kdask.io.locations import StorageOptions, is_url
from kdask.io.source import Source
from kdask.io.table import OpenOptions, call_or_defer, is_instance_of
from kdask.io.weights import align_to_index

# A name with one of these suffixes is a path even if nothing exists there.
LABEL_SUFFIXES = (".csv", ".npy", ".parquet", ".zarr")


@dataclass(frozen=True)
class LabeledBatch(Batch):
    """A batch with a label for each row."""

    labels: Any = None  # an Arrow array of integers or strings; null where a row has no label


def normalize_labels(labels: Any) -> pa.Array:
    """Return the Arrow `labels` as int64 or strings, with null for -1, NaN and missing values."""
    labels = labels.combine_chunks() if isinstance(labels, pa.ChunkedArray) else labels
    if pa.types.is_dictionary(labels.type):
        labels = labels.dictionary_decode()
    if pa.types.is_floating(labels.type):
        labels = labels.cast(pa.float64())
        labels = pc.if_else(pc.is_nan(labels), None, labels)
    if pa.types.is_floating(labels.type) or pa.types.is_signed_integer(labels.type):
        try:
            labels, unlabeled = labels.cast(pa.int64()), [-1]
        except pa.ArrowInvalid:
            raise DataError(
                "labels has values that are not whole numbers; expected integers or strings."
            ) from None
    else:
        labels, unlabeled = labels.cast(pa.string()), ["-1", ""]  # type: ignore[list-item]
    return pc.if_else(pc.is_in(labels, pa.array(unlabeled)), None, labels)


def find_label_column(labels: Any, data: Any, options: OpenOptions) -> str | None:
    """Return `labels` if it names a column of `data`, and None if it is a separate input."""
    if not isinstance(labels, str) or is_url(labels):
        return None
    if not (os.path.lexists(labels) or labels.rstrip("/").endswith(LABEL_SUFFIXES)):
        return labels
    if not labels.isidentifier():
        return None
    # A file or directory can have a column's name by coincidence, and the column then wins.
    table = open_table(data, options)
    obs_names = table.metadata_schema.names if table.metadata_schema is not None else ()
    return labels if labels in (*(table.names or ()), *obs_names) else None


class LabeledSource(Source):
    """The rows of `source` as `LabeledBatch`es.

    `labels` is the name of one of its metadata columns, or the result of `open_labels`.
    """

    def __init__(self, source: Source, labels: str | pa.Array | Source) -> None:
        vars(self).update(vars(source))
        self._labels = labels

    def get_partitions(
        self, spans: list[tuple[int, int]], attributes: Collection[str] | None = None
    ) -> tuple[TaskGraph, list[Any]]:
        """Like `Source.get_partitions`, with labeled batches."""
        labels = self._labels
        if isinstance(labels, str) and attributes is not None:
            attributes = [*attributes, labels]
        graph, partitions = super().get_partitions(spans, attributes)
        arguments: list[Any]
        if isinstance(labels, str):
            arguments = [labels] * len(spans)
        elif isinstance(labels, Source):
            # A row of a two-dimensional store, such as a raster's line, holds several labels.
            width = labels.n_columns or 1
            label_spans = [(start // width, -(-stop // width)) for start, stop in spans]
            label_graph, label_partitions = labels.get_partitions(label_spans)
            graph = merge_graphs(graph, label_graph)
            arguments = [
                call_or_defer(StoredLabels, partition, start % width)
                for partition, (start, _) in zip(label_partitions, spans, strict=True)
            ]
        else:
            # A slice would be pickled with the whole buffer.
            arguments = [pa.concat_arrays([labels[start:stop]]) for start, stop in spans]
        pairs = zip(partitions, arguments, strict=True)
        return graph, [call_or_defer(LabeledPartition, *pair) for pair in pairs]

    def check_unchanged(self) -> None:
        """Raise `DataError` if the data or the labels are no longer those that were opened."""
        super().check_unchanged()
        if isinstance(self._labels, Source):
            self._labels.check_unchanged()


@dataclass(frozen=True, eq=False, repr=False)
class StoredLabels:
    """The labels in a one-column or array `partition`, without the first `offset` of them."""

    partition: Partition
    offset: int = 0

    def read_labels(self) -> pa.Array:
        """Return the normalized labels."""
        columns = [
            pa.array(batch.features.ravel())
            if batch.metadata_columns is None
            else batch.metadata_columns.column(0)
            for batch in self.partition
        ]
        return pa.concat_arrays(list(map(normalize_labels, columns)))[self.offset :]


@dataclass(frozen=True, eq=False, repr=False)
class LabeledPartition:
    """`partition` with `labels`: a metadata column's name, or one value for each of its rows."""

    partition: Partition
    labels: str | pa.Array | StoredLabels

    def __iter__(self) -> Iterator[Batch]:
        labels, offset = self.labels, 0
        labels = labels.read_labels() if isinstance(labels, StoredLabels) else labels
        for batch in self.partition:
            if isinstance(labels, str):
                assert batch.metadata_columns is not None
                values = normalize_labels(batch.metadata_columns[labels])
            else:
                values = labels[offset : (offset := offset + batch.features.shape[0])]
            yield LabeledBatch(**vars(batch), labels=values)


def open_labels(
    labels: Any,
    data: Any,
    source: Source,
    storage_options: StorageOptions,
    compute: ComputeFunction,
) -> pa.Array | Source:
    """Open `labels`, which has one value for each row of `source`, the opened `data`.

    Stored and lazy labels stay so if the same threads or workers can read them and the data.
    """
    if is_instance_of(labels, "xarray", "Dataset"):
        labels = labels[_choose_label_column(list(labels.data_vars))]
    if is_instance_of(labels, "xarray", "DataArray"):
        if source.grid and set(labels.dims) == set(source.grid.dims or ()):
            labels = labels.transpose(*source.grid.dims or ())
        labels = labels.data
    is_lazy = isinstance(labels, str | os.PathLike) or hasattr(labels, "dask")
    if is_lazy or is_instance_of(labels, "zarr", "Array"):
        is_text = getattr(labels, "ndim", 0) and hasattr(labels, "chunks")
        is_lazy = not (is_text and np.dtype(labels.dtype).kind not in "biuf")
    if is_lazy:
        opened = _open_stored_labels(labels, OpenOptions(storage_options, compute=compute))
        row_count = opened.n_rows * (opened.n_columns or 1)
    else:
        opened = _convert_labels(labels, data)
        row_count = len(opened)
    if row_count != source.n_rows:
        raise DataError(
            f"labels has {row_count:,} values, and the data has {source.n_rows:,} rows."
        )
    if isinstance(opened, Source) and opened.local != source.local:
        graph, (partition,) = opened.get_partitions([(0, opened.n_rows)])
        if opened.local:
            return _read_labels(partition)
        return compute(*build_map_graph("labels", _read_labels, [partition], graph=graph))[0]
    return opened


def _open_stored_labels(labels: Any, options: OpenOptions) -> Source:
    """Return the source of an array of `labels`, or of a table's label column."""
    if hasattr(labels, "chunks") and labels.ndim > 2:
        import dask.array as da

        labels = da.asarray(labels).reshape(-1, labels.shape[-1])
    table = open_table(labels, replace(options, feature_dim=None))
    if table.grid is not None:
        raise DataError("labels at a path must have one or two dimensions. Pass the opened array.")
    values, attributes = list(range(table.n_columns)), []
    if table.schema is not None:
        names = table.schema.names[: table.n_columns]
        values, attributes = [], [names.index(_choose_label_column(names))]
    # Zarr does not store a chunk in which every label equals the fill value.
    return Source(table, values, attributes, (), None, "keep", options.compute)


def _convert_labels(labels: Any, data: Any) -> pa.Array:
    """Return the in-memory `labels` as normalized integer codes, in the row order of `data`."""
    if isinstance(labels, pd.DataFrame):
        labels = labels[_choose_label_column(list(labels.columns))]
    if is_instance_of(data, "pandas", "DataFrame") or hasattr(data, "divisions"):
        labels = align_to_index(labels, data.index, "labels")
    if not isinstance(labels, pd.Series):
        labels = np.ravel(np.array(labels, object) if isinstance(labels, list) else labels)
    codes, values = pd.factorize(labels)
    is_number = pd.api.types.infer_dtype(np.asarray(values)).endswith(("integer", "floating"))
    values = np.asarray(values).tolist() if is_number else list(map(str, values))
    is_labeled = normalize_labels(pa.array(values)).is_valid().to_numpy(zero_copy_only=False)
    return pa.array(codes, pa.int32(), mask=~np.append(is_labeled, False)[codes])


def _choose_label_column(names: list[Any]) -> Any:
    """Return the only one of the column `names`, or else "cluster"."""
    if len(names) > 1 and "cluster" not in names:
        raise DataError(
            f"labels has the columns {format_quoted(list(map(str, names)))}; expected one column, "
            "or one named 'cluster'."
        )
    return names[0] if len(names) == 1 else "cluster"


def _read_labels(partition: Partition) -> pa.Array:
    """Return the normalized labels in `partition`."""
    return StoredLabels(partition).read_labels()
