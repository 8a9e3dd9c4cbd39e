"""Labeling every row of an input: eagerly if it is in memory, and lazily otherwise."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np
from dask import threaded
from dask.base import is_dask_collection
from dask.system import CPU_COUNT
from dask.task_spec import TaskRef

from kdask.core.batch import (
    Batch,
    ComputeFunction,
    Labeler,
    Partition,
    TaskGraph,
    concatenate_columns,
)
from kdask.core.errors import import_optional
from kdask.io.arrays.table import ArrayTable
from kdask.io.formats import open_table
from kdask.io.lazy import (
    build_dask_array,
    build_dask_frame,
    build_map_graph,
    get_current_scheduler,
    reshape_rows,
)
from kdask.io.locations import StorageOptions
from kdask.io.matching import FittedColumns
from kdask.io.opening import open_fitted_source
from kdask.io.source import Source
from kdask.io.table import OpenOptions, Table, is_instance_of, plan_partition_ranges

if TYPE_CHECKING:
    from kdask.io.output.label_tables import LabelTable

# Returns one result for each row of a batch.
type RowFunction = Callable[[Batch], Any]

# The scheduler of lazy labels is not known yet, so they are partitioned for a medium-sized cluster.
ASSUMED_THREAD_COUNT = 8


@dataclass(frozen=True, eq=False)
class FittedInput:
    """New data, with the settings of a fit that say how to read it. See `recommend` for those."""

    data: Any
    columns: FittedColumns
    id_column: str | None = None
    unwritten: str = "raise"
    storage_options: StorageOptions = None
    feature_dim: Any = None

    def open_table(self, compute: ComputeFunction) -> Table:
        """Open `data`. `compute` is a Dask `get` function."""
        options = OpenOptions(self.storage_options, self.feature_dim, self.id_column, compute)
        return open_table(self.data, options)

    def open_source(self, table: Table, compute: ComputeFunction) -> Source:
        """Return the source of the fitted columns of `table`."""
        return open_fitted_source(table, self.columns, self.unwritten, compute)


def map_rows(
    data: Any,
    function: RowFunction,
    *,
    columns: FittedColumns,
    width: int | None = None,
    dtype: Any = np.int32,
    unwritten: str = "raise",
    storage_options: StorageOptions = None,
    feature_dim: Any = None,
) -> Any:
    """Apply `function` to each batch of `data`, and concatenate the results as `dtype`.

    `columns` selects the columns of the fit. `unwritten`, `storage_options` and `feature_dim` are
    as in `recommend`. The result is a NumPy array for data in memory, and otherwise a Dask array.
    Its shape is `(n_rows, width)`; if `width` is None, it is `(n_rows,)` or the shape of an
    N-dimensional input without its feature axis.
    """
    fitted_input = FittedInput(data, columns, None, unwritten, storage_options, feature_dim)
    return _map_input(fitted_input, function, width, dtype)


def predict_rows(fitted_input: FittedInput, labeler: Labeler) -> Any:
    """Return the column "cluster" of `labeler` as an int32 array; see `map_rows`."""
    return _map_input(replace(fitted_input, id_column=None), labeler, None, np.int32)


def label_rows(fitted_input: FittedInput, labeler: Labeler) -> Any:
    """Return the columns of `labeler` in the container type of the data.

    One column gives a series or a `DataArray`, and several give a frame or a `Dataset`. A table in
    files always gives a Dask frame, which also has the ID column or each row's position.
    """
    compute = get_current_scheduler()
    table = fitted_input.open_table(compute)
    if table.file_starts:
        return _build_label_table(table, fitted_input, labeler, compute).to_dask()
    source = fitted_input.open_source(table, compute)
    if (labels := table.label_in_place(source.reader, labeler)) is not None:
        return labels
    has_named_axes = isinstance(table, ArrayTable) and table.has_named_axes
    if len(labeler.names) > 1 and table.lazy and table.index is None and not has_named_axes:
        return _build_label_frame(source, labeler)
    if source.local and not table.lazy:
        graph, keys, _ = _build_partition_graph(source, partial(_list_columns, labeler))
        batches = [columns for partition in threaded.get(graph, keys) for columns in partition]
        columns = concatenate_columns(labeler, batches)
    else:
        dtype = np.dtype(list(labeler.dtypes.items()))
        columns = _map_source(table, source, partial(_compute_records, labeler, dtype), (), dtype)
    if len(labeler.names) == 1:
        return table.wrap_labels(_get_field(columns, "cluster"))
    if has_named_axes:
        arrays = {name: table.wrap_labels(_get_field(columns, name)) for name in labeler.names}
        return import_optional("xarray").Dataset(arrays)
    if is_instance_of(table.index, "dask.dataframe", "Index"):
        return table.wrap_labels(columns)[list(labeler.names)]
    return _build_frame(
        labeler, columns if isinstance(columns, dict) else np.asarray(columns), table.index
    )


def _get_field(columns: Any, name: str) -> Any:
    """Return the field `name` of a dict of arrays, or of a structured NumPy or Dask array."""
    if not is_dask_collection(columns):
        return columns[name]
    # With query planning, a Dask array cannot be indexed by a field's name.
    return columns.map_blocks(itemgetter(name), dtype=columns.dtype[name])


def open_label_table(
    fitted_input: FittedInput, labeler: Labeler, compute: ComputeFunction | None = None
) -> LabelTable:
    """Return the columns of `labeler` as a lazy table, with each row's ID or position.

    `compute` is a Dask `get` function.
    """
    compute = compute or get_current_scheduler()
    return _build_label_table(fitted_input.open_table(compute), fitted_input, labeler, compute)


def open_label_array(fitted_input: FittedInput, labeler: Labeler) -> Any:
    """Return a structured array with a field for each of `labeler.dtypes`; see `map_rows`."""
    dtype = np.dtype(list(labeler.dtypes.items()))
    return _map_input(fitted_input, partial(_compute_records, labeler, dtype), None, dtype)


def _build_label_table(
    table: Table, fitted_input: FittedInput, labeler: Labeler, compute: ComputeFunction
) -> LabelTable:
    """Return the lazy labels of `table`, identified by the ID column or else by a stored index."""
    from kdask.io.output.label_tables import LabelTable

    names, id_column, columns = table.names or (), fitted_input.id_column, fitted_input.columns
    obs_names = table.metadata_schema.names if table.metadata_schema is not None else ()
    index_names = names[table.n_columns :]
    id_names = (id_column,) if id_column and id_column in (*names, *obs_names) else index_names
    columns = replace(
        columns, metadata_columns=tuple(dict.fromkeys([*columns.metadata_columns, *id_names]))
    )
    source = replace(fitted_input, columns=columns).open_source(table, compute)
    return LabelTable(table, source, labeler, id_names, compute)


def _build_label_frame(source: Source, labeler: Labeler) -> Any:
    """Return the columns of `labeler` for `source` as a Dask frame, indexed by row position."""
    graph, keys, spans = _build_partition_graph(source, partial(_list_columns, labeler))
    starts, convert = [start for start, _ in spans], partial(_convert_to_frame, labeler)
    graph, keys = build_map_graph("label-frame", convert, map(TaskRef, keys), starts, graph=graph)
    if source.local:
        graph = dict(zip(keys, threaded.get(graph, keys), strict=True))
    return build_dask_frame(graph, keys, convert([], 0), starts, source.n_rows)


def _convert_to_frame(labeler: Labeler, batches: list[Any], start_row: int) -> Any:
    """Return the columns of `batches` as a frame whose index starts at `start_row`."""
    columns = concatenate_columns(labeler, batches)
    return _build_frame(labeler, columns, range(start_row, start_row + len(columns["cluster"])))


def _build_frame(labeler: Labeler, columns: Any, index: Any) -> Any:
    """Return the output columns of `labeler` among `columns` as a pandas frame with `index`."""
    import pandas as pd

    return pd.DataFrame({name: columns[name] for name in labeler.names}, index, copy=False)


def _map_input(
    fitted_input: FittedInput, function: RowFunction, width: int | None, dtype: Any
) -> Any:
    """Open `fitted_input`, and return the array that `map_rows` describes."""
    compute = get_current_scheduler()
    table = fitted_input.open_table(compute)
    source = fitted_input.open_source(table, compute)
    flat = _map_source(table, source, function, () if width is None else (width,), dtype)
    return reshape_rows(flat, table.grid.shape) if table.grid and width is None else flat


def _map_source(
    table: Table, source: Source, function: RowFunction, shape: tuple[int, ...], dtype: Any
) -> Any:
    """Return `function` of every batch of `source`, as an array of shape `(n_rows, *shape)`.

    The result is a NumPy array if `table` is in memory, and otherwise a Dask array.
    """
    graph, keys, spans = _build_partition_graph(source, partial(_map_partition, function, dtype))
    if source.local:
        results = threaded.get(graph, keys)
        if not table.lazy:
            return np.concatenate(results)
        # Workers cannot read a store in this process's memory, so the graph embeds the results.
        graph = dict(zip(keys, results, strict=True))
    lengths = tuple(stop - start for start, stop in spans)
    return build_dask_array(graph, keys, (lengths, *((size,) for size in shape)), dtype)


def _build_partition_graph(
    source: Source, function: Callable[[Partition], Any]
) -> tuple[TaskGraph, list[Any], list[tuple[int, int]]]:
    """Return a graph of `function` on each partition of `source`, its keys and their row spans."""
    spans = plan_partition_ranges(
        source.reader, CPU_COUNT if source.local else ASSUMED_THREAD_COUNT
    )
    graph, partitions = source.get_partitions(spans)
    graph, keys = build_map_graph("label", function, partitions, graph=graph)
    return graph, keys, spans


def _map_partition(function: RowFunction, dtype: Any, partition: Partition) -> Any:
    """Concatenate `function(batch)` over the batches of `partition`, as `dtype`."""
    return np.concatenate([function(batch) for batch in partition], dtype=dtype)


def _list_columns(labeler: Labeler, partition: Partition) -> list[Mapping[str, Any]]:
    """Return the columns of `labeler` for each batch of `partition`."""
    return [labeler.compute_columns(batch) for batch in partition]


def _compute_records(labeler: Labeler, dtype: np.dtype[Any], batch: Batch) -> Any:
    """Return the columns of `labeler` for `batch` as an (n,) array of the structured `dtype`."""
    records = np.empty(batch.features.shape[0], dtype)
    for name, values in labeler.compute_columns(batch).items():
        records[name] = values
    return records
