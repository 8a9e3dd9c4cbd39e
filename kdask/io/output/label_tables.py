"""Labels as a lazy table, in which each row is identified by its ID or its position."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from dask import threaded
from dask.highlevelgraph import HighLevelGraph
from dask.optimization import cull

from kdask.core.batch import Batch, ComputeFunction, Labeler, Partition, TaskGraph
from kdask.io.lazy import build_dask_frame, build_map_graph
from kdask.io.source import Source
from kdask.io.table import Table, plan_partition_ranges
from kdask.io.tables.arrow import CATEGORY

# The rows of one task, and the tasks whose labels the writer holds at once: about 100 MB in all.
PARTITION_ROWS = 2**18
PARTITIONS_PER_COMPUTE = 16

# Converts one partition's table, given the index of its first row.
type Converter = Callable[[pa.Table, int], Any]


@dataclass(frozen=True, eq=False)
class TableBuilder:
    """Builds a partition's table: the ID columns, the position columns and the label columns."""

    labeler: Labeler
    id_fields: tuple[pa.Field, ...]
    include_positions: bool
    file_names: tuple[str, ...]
    file_starts: Any
    axis_lengths: dict[str, int]  # of an array with more than two dimensions

    @property
    def schema(self) -> pa.Schema:
        """The output schema. Duplicate names get a trailing underscore."""
        fields = [(field.name, _get_value_type(field.type)) for field in self.id_fields]
        if self.include_positions:
            fields += [("file", pa.string())] if self.file_names else []
            fields += [(name, pa.int64()) for name in self.axis_lengths or ["row"]]
        labeler = self.labeler
        label_types = {name: pa.from_numpy_dtype(labeler.dtypes[name]) for name in labeler.names}
        types: dict[str, pa.DataType] = {}
        for name, data_type in fields:
            unique_name = "id" if name == "cluster" else name
            while unique_name in types or unique_name in label_types:
                unique_name += "_"
            types[unique_name] = data_type
        return pa.schema([*types.items(), *label_types.items()])

    def build_partition(self, convert: Converter, partition: Partition, start_row: int) -> Any:
        """Label `partition`, whose first row is `start_row`, and return `convert` of its table."""
        return self.build_and_count(convert, partition, start_row)[0]

    def build_and_count(
        self, convert: Converter, partition: Partition, start_row: int
    ) -> tuple[Any, Counter[str]]:
        """Return the result of `build_partition`, and the labeler's counts for `partition`."""
        tables, counts = [], Counter[str]()
        for batch in partition:
            columns = self.labeler.compute_columns(batch)
            tables.append(self._build_batch(batch, [columns[name] for name in self.labeler.names]))
            counts += self.labeler.count_rows(columns)
        return convert(pa.concat_tables(tables), start_row), counts

    def _build_batch(self, batch: Batch, label_columns: Sequence[Any]) -> pa.Table:
        """Return the IDs and positions of `batch`, and its `label_columns`, as an Arrow table."""
        attributes: Any = batch.metadata_columns
        ids = [attributes[field.name].cast(_get_value_type(field.type)) for field in self.id_fields]
        positions = self._get_positions(batch) if self.include_positions else []
        return pa.table([*ids, *positions, *label_columns], schema=self.schema)

    def _get_positions(self, batch: Batch) -> Sequence[Any]:
        """Return the position columns of `batch`: file and row, array indices, or row alone."""
        rows = batch.start + np.arange(batch.features.shape[0])
        if not self.file_names:
            shape = tuple(self.axis_lengths.values())
            return np.unravel_index(rows, shape) if shape else [rows]
        # A batch never spans two files.
        index = int(np.searchsorted(self.file_starts, batch.start, "right")) - 1
        return [pa.repeat(self.file_names[index], len(rows)), rows - self.file_starts[index]]


class LabelTable:
    """The lazy columns of `labeler` for each batch of `source`, which reads `table`.

    `id_names` are the metadata columns that identify a row; without any, its position is used.
    `compute` is a Dask `get` function.
    """

    def __init__(
        self,
        table: Table,
        source: Source,
        labeler: Labeler,
        id_names: Sequence[str],
        compute: ComputeFunction,
    ) -> None:
        grid, attributes = table.grid, source.metadata_schema
        dims = grid and (grid.dims or [f"dim_{axis}" for axis in range(len(grid.shape))])
        id_fields = tuple(map(attributes.field, id_names)) if attributes is not None else ()
        self._builder = TableBuilder(
            labeler,
            id_fields,
            not id_fields,
            tuple(table.file_starts),
            np.array(list(table.file_starts.values()), np.int64),
            dict(zip(map(str, dims), grid.shape, strict=True)) if grid and dims else {},
        )
        self._source = source
        self.counts = Counter[str]()  # of the labeler, over the latest `iter_partitions`
        # Workers cannot read a store in this process's memory.
        self._compute: Any = threaded.get if source.local else compute
        self._spans = plan_partition_ranges(
            source.reader, PARTITIONS_PER_COMPUTE // 2, source.n_rows // PARTITION_ROWS
        )

    @property
    def schema(self) -> pa.Schema:
        """The Arrow schema: ID columns, position columns, then label columns."""
        return self._builder.schema

    @property
    def position_names(self) -> list[str]:
        """The names of the columns that give a row's position."""
        builder = self._builder
        return list(self.schema.names[len(builder.id_fields) : -len(builder.labeler.names)])

    def with_positions(self) -> LabelTable:
        """Return the same labels with each row's position after its ID."""
        labels = copy.copy(self)
        labels._builder = replace(self._builder, include_positions=True)
        return labels

    def to_dask(self) -> Any:
        """Return a Dask frame whose index is the row's position in the whole input."""
        graph, keys = self._build_graph(partial(self._builder.build_partition, _convert_to_frame))
        if self._source.local:
            graph = dict(zip(keys, self._compute(graph, keys), strict=True))
        meta = _convert_to_frame(self.schema.empty_table(), 0)
        starts = [start for start, _ in self._spans]
        return build_dask_frame(graph, keys, meta, starts, self._source.n_rows)

    def iter_partitions(self, convert: Converter) -> Iterator[Any]:
        """Yield each converted partition in row order, computing a bounded number at a time."""
        graph, keys = self._build_graph(partial(self._builder.build_and_count, convert))
        self.counts.clear()
        for offset in range(0, len(keys), PARTITIONS_PER_COMPUTE):
            batch_keys = keys[offset : offset + PARTITIONS_PER_COMPUTE]
            if isinstance(graph, HighLevelGraph):
                culled = graph.cull(set(batch_keys))
            else:
                culled = cull(graph, batch_keys)[0]
            for converted, counts in self._compute(culled, batch_keys):
                self.counts.update(counts)
                yield converted

    def _build_graph(self, build: Callable[[Partition, int], Any]) -> tuple[TaskGraph, list[Any]]:
        """Return a graph of `build(partition, start_row)` for each partition, and its keys."""
        graph, partitions = self._source.get_partitions(self._spans)
        start_rows = [start for start, _ in self._spans]
        return build_map_graph("label-table", build, partitions, start_rows, graph=graph)


def _get_value_type(data_type: pa.DataType) -> pa.DataType:
    """Return `data_type`, or the string type if it is categorical."""
    return pa.string() if data_type == CATEGORY else data_type


def _convert_to_frame(table: pa.Table, start_row: int) -> pd.DataFrame:
    """Convert `table` to a pandas frame with a `RangeIndex` from `start_row`."""
    columns = dict(zip(table.column_names, map(_convert_column, table.columns), strict=True))
    return pd.DataFrame(columns).set_axis(pd.RangeIndex(start_row, start_row + len(table)))


def _convert_column(column: pa.ChunkedArray) -> Any:
    """Convert the Arrow `column` to a pandas array or Series without changing any value."""
    if column.type == pa.string():
        return pd.array(column, dtype=pd.StringDtype("pyarrow"))
    is_integer = pa.types.is_integer(column.type)
    if (
        (is_integer and not column.null_count)
        or (pa.types.is_boolean(column.type) and not column.null_count)
        or pa.types.is_floating(column.type)
        or pa.types.is_timestamp(column.type)
    ):
        return column.to_pandas()
    # NumPy would round integers with nulls to floats, and Dask turns objects such as decimals,
    # dates and bytes into strings.
    return pd.arrays.ArrowExtensionArray(column)
