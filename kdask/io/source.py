"""`Source`: any input as a schema and one partition of rows per task."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from kdask.core.batch import ComputeFunction, Partition, TaskGraph
from kdask.core.errors import DataError
from kdask.core.types import Floats
from kdask.io.columns import build_projection
from kdask.io.lazy import merge_graphs
from kdask.io.matching import FittedColumns
from kdask.io.memory import MemoryReader
from kdask.io.projection import Projection
from kdask.io.table import Reader, Table, call_or_defer, map_partitions, plan_partition_ranges
from kdask.io.weights import ColumnWeightedPartition, TrailingColumnsPartition, WeightedPartition

if TYPE_CHECKING:
    import pyarrow as pa


class Source:
    """An opened input: selected columns of a table, with their weights.

    `values` and `attributes` are the positions of the feature and metadata columns, and
    `obs_columns` names metadata stored with an array. `weights` is a table of one column, or the
    name of a metadata column.
    """

    n_rows: int
    n_columns: int
    names: tuple[str, ...] | None  # of the columns in use, where the input has names
    description: str  # for messages; holds no credentials
    nbytes: int  # of all batches, once decoded
    local: bool  # the rows are in this process's memory, so its threads do the work
    kind: Literal["array", "table", "embedding"]
    metadata_schema: "pa.Schema | None"
    vector_column: str | None  # the name of the embedding column
    id_column: str | None = None  # the metadata column that `id_column=` named
    requested: tuple[str, ...] | None = None  # every column that `columns=` named
    skipped_columns: tuple[str, ...] = ()  # of a table: those whose type is not read
    columns: FittedColumns  # how to find the same columns in other data

    def __init__(
        self,
        table: Table,
        values: Sequence[int],
        attributes: Sequence[int],
        obs_columns: Sequence[str],
        weights: Table | str | None,
        unwritten: str,
        compute: ComputeFunction,
    ) -> None:
        self._last_columns: tuple[str, ...] = ()
        if table.schema is None and attributes:
            # An array's reader returns only features, so these are read as extra features.
            self._last_columns = tuple(table.get_column_name(position) for position in attributes)
            projection = build_projection(table, [*values, *attributes])
        else:
            projection = build_projection(table, values, attributes)
        if obs_columns and table.metadata_schema is not None:
            fields = tuple((-1, table.metadata_schema.field(name)) for name in obs_columns)
            projection = replace(projection, metadata_columns=fields)
        self.reader = table.open_reader(projection, unwritten, compute)
        if not self.reader.n_rows:
            raise DataError(f"{table.description} has no rows.")
        self._weight_column = weights if isinstance(weights, str) else None
        self._weights = None
        self.notes = self.reader.notes
        if isinstance(weights, Table):
            self._weights = _open_weight_reader(weights, self.reader, unwritten, compute)
            self.notes += self._weights.notes
        self._unwritten = unwritten
        self.n_rows = self.reader.n_rows
        self.n_columns = projection.width - len(self._last_columns)
        self.description = table.description
        self.nbytes = self.n_rows * (projection.row_bytes + (0 if weights is None else 8))
        self.local = self.reader.local
        self.sparse = projection.entries_per_row is not None
        self.grid, self.nodata = table.grid, table.nodata
        self._describe_columns(table, values, projection)

    def _describe_columns(
        self, table: Table, values: Sequence[int], projection: Projection
    ) -> None:
        """Set the attributes that describe the feature columns at `values`, and the metadata."""
        labels = table.column_labels
        names = None if labels is None else tuple(labels[position] for position in values)
        vectors = [field.name for field in projection.fields if hasattr(field.type, "list_size")]
        self.vector_column = vectors[0] if vectors else None
        self.names = names if table.names and not vectors else None
        is_table = table.schema is not None
        self.kind = "embedding" if vectors else "table" if is_table else "array"
        has_all_columns = len(values) == table.n_columns and list(values) == list(
            range(len(values))
        )
        self.columns = FittedColumns(
            self.n_columns,
            names,
            None if has_all_columns else tuple(values),
            table.n_columns,
            bool(vectors),
        )
        fields = [(field.name, field.type) for _, field in projection.metadata_columns]
        fields += [(name, "float64") for name in self._last_columns]
        self.metadata_schema = None
        if fields := [field for field in fields if field[0] != self._weight_column]:
            import pyarrow as pa

            self.metadata_schema = pa.schema(fields)

    def plan_partitions(
        self, threads: int, attributes: Collection[str] | None = None
    ) -> tuple[TaskGraph, list[Any]]:
        """Return a Dask graph and, in row order, one task argument per partition.

        Each argument is a `Partition`, or a `dask.task_spec` node that evaluates to one.
        `threads` tasks can run at once. `attributes` names the metadata to read; None is all.
        """
        return self.get_partitions(plan_partition_ranges(self.reader, threads), attributes)

    def get_partitions(
        self, spans: list[tuple[int, int]], attributes: Collection[str] | None = None
    ) -> tuple[TaskGraph, list[Any]]:
        """Like `plan_partitions`, for the given (start, stop) row `spans`."""
        reader, graph = self.reader, self.reader.get_graph()
        if attributes is not None and self.metadata_schema is not None:
            reader = reader.select_metadata_columns({*attributes, self._weight_column or ""})
        if self._weights is not None and (weight_graph := self._weights.get_graph()):
            graph = merge_graphs(graph, weight_graph)
        return graph, [self._get_partition(reader, start, stop) for start, stop in spans]

    def _get_partition(self, reader: Reader, start: int, stop: int) -> Any:
        """Return rows [start, stop) of `reader` as a partition, with their weights."""
        partition = reader.get_partition(start, stop)
        if self._last_columns:
            partition = call_or_defer(
                partial(TrailingColumnsPartition, names=self._last_columns), partition
            )
        if self._weights is not None:
            return call_or_defer(
                WeightedPartition, partition, self._weights.get_partition(start, stop)
            )
        if self._weight_column is not None:
            return call_or_defer(
                partial(ColumnWeightedPartition, name=self._weight_column), partition
            )
        return partition

    def compute_fingerprint(self, compute: ComputeFunction) -> str:
        """Return a hash that changes whenever any row or weight in use may have changed."""
        identity: list[Any] = [self.n_rows, self.names, self.reader.projection, self.requested]
        identity += [self._weight_column, self._unwritten, self.grid and self.grid.shape]
        for reader in (self.reader, self._weights):
            if reader is not None:
                identity.append(
                    reader.get_fingerprint() or map_partitions(_hash_partition, reader, compute)
                )
        return hashlib.sha256(repr(identity).encode()).hexdigest()

    def check_unchanged(self) -> None:
        """Raise `DataError` if the input is no longer the one that was opened."""
        self.reader.check_unchanged()
        if self._weights is not None:
            self._weights.check_unchanged()


def _open_weight_reader(
    table: Table, data: Reader, unwritten: str, compute: ComputeFunction
) -> Reader:
    """Return a reader of the one-column `table` of weights, checked against the `data`."""
    count = table.n_columns if table.n_columns != 1 else build_projection(table, [0]).width
    if count != 1:
        raise DataError(f"sample_weight must be one column, and it has {count:,}.")
    reader = table.open_reader(build_projection(table, [0]), unwritten, compute)
    if reader.n_rows != data.n_rows:
        raise DataError(
            f"sample_weight has {reader.n_rows:,} rows, and the data has {data.n_rows:,}."
        )
    if data.local != reader.local and not isinstance(reader, MemoryReader):
        # Local threads cannot reach a cluster's memory, nor workers a store in this process's.
        values = np.concatenate(map_partitions(_read_features, reader, compute))
        in_memory = MemoryReader(values, Projection(range(1), values.dtype))
        in_memory.notes = reader.notes
        return in_memory
    return reader


def _read_features(partition: Partition) -> Floats:
    """Return a partition's features as one array, with zeros for unwritten rows."""
    return np.concatenate(
        [
            b.features
            if b.is_unwritten is None
            else np.where(b.is_unwritten[:, None], 0, b.features)
            for b in partition
        ]
    )


def _hash_partition(partition: Partition) -> str:
    """Return the SHA-256 hash of a partition's content."""
    digest = hashlib.sha256()
    for batch in partition:
        values: Any = batch.features
        sparse = hasattr(values, "indptr")
        for array in (values.data, values.indices, values.indptr) if sparse else (values,):
            digest.update(array.reshape(-1).data)
        if batch.is_unwritten is not None:
            digest.update(batch.is_unwritten.tobytes())
        if batch.metadata_columns is not None:
            from kdask.io.tables.arrow import hash_rows

            digest.update(hash_rows(batch.metadata_columns))
    return digest.hexdigest()
