"""Dask DataFrames and Series as input tables."""

import uuid
from functools import partial
from typing import Any

import pyarrow as pa
from dask.dataframe.utils import make_meta  # type: ignore[attr-defined]
from dask.optimization import cull
from pandas.api.types import is_object_dtype, is_string_dtype

from kdask.core.batch import ComputeFunction, Labeler, concatenate_columns
from kdask.core.errors import DataError
from kdask.io.arrays.derived import get_fill_info
from kdask.io.arrays.references import find_zarr_arrays
from kdask.io.arrays.unwritten import check_unwritten_rows
from kdask.io.collections import BlockReader, compute_block_counts, count_rows
from kdask.io.projection import Projection
from kdask.io.table import OpenOptions, Reader, Table
from kdask.io.tables.frames import PandasSchemaTable
from kdask.io.tables.vectors import SAMPLE_ROWS

# Label columns have this prefix while they are beside the input's columns.
LABEL_PREFIX = "__kdask_"
MAX_DECIMAL_PRECISION = 76  # of Arrow's decimal256


def open_frame(data: Any, options: OpenOptions) -> Table:
    """Return the Dask DataFrame or Series `data` as a table."""
    return DaskFrameTable(
        data.to_frame() if data.ndim == 1 else data, options.compute, options.id_column
    )


class DaskFrameTable(PandasSchemaTable):
    """A Dask DataFrame as a table. `compute` runs the tasks that sample rows to infer types."""

    description = "Dask frame"

    def __init__(
        self, frame: Any, compute: ComputeFunction, id_column: str | int | None = None
    ) -> None:
        sample = _sample_frame(frame, compute)
        super().__init__(sample, id_column)
        inferred_schema: Any = self.schema
        self.schema = pa.schema(
            map(_widen_inferred_decimal, inferred_schema, sample.dtypes, strict=True)
        )
        self.frame = frame
        self.index = frame.index

    def open_reader(
        self, projection: Projection, unwritten: str, compute: ComputeFunction
    ) -> Reader:
        """Return a reader of the columns in `projection`, counting rows with `compute`.

        `unwritten` is the policy for rows that come from missing Zarr chunks.
        """
        frame = self.frame
        if frame.columns.is_unique:
            # Selecting in the graph lets Dask skip reading the other columns.
            frame = frame[[frame.columns[position] for position in projection.read_positions]]
            projection = projection.compact_positions()
        self._selection = frame, projection
        # Unique task keys prevent reuse of partitions that the cluster cached from older data.
        frame = frame.map_partitions(
            _return_partition, uuid.uuid4().hex, enforce_metadata=False
        ).optimize()
        graph, keys = frame.__dask_graph__(), frame.__dask_keys__()
        self.lengths = compute_block_counts(count_rows, graph, keys, compute)
        reader = BlockReader(graph, keys, self.lengths, projection)
        is_dense_numeric = reader.n_rows and projection.width and projection.entries_per_row is None
        if (
            unwritten != "keep"
            and is_dense_numeric
            and (fill := get_fill_info(find_zarr_arrays(graph)))
        ):
            return check_unwritten_rows(reader, fill, unwritten, compute)
        return reader

    def label_in_place(self, reader: Reader, label: Any) -> Any:
        """Return the columns of the `Labeler` `label` as a Dask Series or frame, or else None.

        Labels are computed in the frame's own graph, because after a shuffle the row order of a
        partition differs between computations.
        """
        if reader.notes:  # unwritten rows were dropped, and only row positions identify them
            return None
        frame, projection = self._selection
        # Dask's optimizer prunes columns that no dependent outputs, and fuses partitions according
        # to the columns read. Passing the columns through keeps one read of the input, shared
        # with the caller's frame, so that the partitions of both stay aligned.
        meta = _assign_labels(make_meta(frame), label, [])
        labeled = frame.map_partitions(partial(_append_labels, label, projection), meta=meta)
        if len(label.names) == 1:
            return labeled[f"{LABEL_PREFIX}cluster"].rename("cluster")
        names = {LABEL_PREFIX + name: name for name in label.names}
        return labeled[list(names)].rename(columns=names)

    def wrap_labels(self, labels: Any) -> Any:
        """Return the Dask array `labels` with the frame's index: a Series, or a frame of fields."""
        from dask.dataframe import from_dask_array

        name = None if labels.dtype.names else "cluster"
        return from_dask_array(labels.rechunk((tuple(self.lengths),)), name, self.index)


def _append_labels(labeler: Labeler, projection: Projection, partition: Any) -> Any:
    """Return `partition` plus the columns that `labeler` computes from those in `projection`."""
    # The optimizer chooses the partitions, so a partition's offset in the frame is unknown here.
    try:
        batches = list(map(labeler.compute_columns, projection.iter_batches(partition, 0)))
    except DataError as error:
        raise DataError(
            f"{error} Row numbers are relative to the partition whose index starts at "
            f"{partition.index[0]}."
        ) from None
    return _assign_labels(partition, labeler, batches)


def _assign_labels(partition: Any, labeler: Labeler, batches: list[Any]) -> Any:
    """Return `partition` plus the output columns of `labeler`, concatenated over `batches`."""
    columns = concatenate_columns(labeler, batches)
    return partition.assign(**{LABEL_PREFIX + name: values for name, values in columns.items()})


def _sample_frame(frame: Any, compute: ComputeFunction) -> Any:
    """Return a pandas frame with the columns of `frame`, for type inference.

    It has rows only if a column is of string or object dtype, which may contain lists or numbers.
    """
    meta = make_meta(frame)
    if not any(map(is_string_dtype, meta.dtypes)):
        return meta
    heads = frame.map_partitions(_take_head, meta=meta, enforce_metadata=False).optimize()
    keys = heads.__dask_keys__()
    for key_group in (keys[:1], keys[1:]):  # a filter may have emptied the first partition
        graph = cull(heads.__dask_graph__(), key_group)[0]
        for head in compute(graph, key_group) if key_group else ():
            if len(head):
                return head
    return meta


def _widen_inferred_decimal(field: pa.Field, dtype: Any) -> pa.Field:
    """Return `field` at the maximum precision if it is a decimal inferred from the object `dtype`.

    Other partitions may need more digits than the sampled one.
    """
    if is_object_dtype(dtype) and pa.types.is_decimal(field.type):
        return field.with_type(pa.decimal256(MAX_DECIMAL_PRECISION, field.type.scale))
    return field


def _take_head(partition: Any) -> Any:
    """Return the first `SAMPLE_ROWS` rows of `partition`."""
    return partition.iloc[:SAMPLE_ROWS]


def _return_partition(partition: Any, token: str) -> Any:
    """Return `partition` unchanged. `token` only makes the task's key unique."""
    return partition
