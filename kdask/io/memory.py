"""NumPy array input, and the reader for any array or table in this process's memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kdask.core.batch import Batch, ComputeFunction
from kdask.io.arrays.axes import AxisMapping
from kdask.io.columns import check_stored_column_count
from kdask.io.dtypes import get_standard_dtype
from kdask.io.projection import Projection
from kdask.io.table import Reader, Table


class MemoryTable(Table):
    """A table over a 1-D or 2-D NumPy array whose rows are along axis 0."""

    lazy = False

    def __init__(self, values: Any, description: str) -> None:
        self.values = values
        self.description = description
        self.n_columns = AxisMapping.from_shape(values.shape, None, None, description).n_columns
        check_stored_column_count(self.n_columns)
        self.dtype = get_standard_dtype(values.dtype)

    def open_reader(
        self, projection: Projection, unwritten: str, compute: ComputeFunction
    ) -> Reader:
        """Return a reader of the columns in `projection`."""
        return MemoryReader(self.values, projection)


class MemoryReader(Reader):
    """A reader that slices `values`: a NumPy array, a pandas frame or an Arrow table."""

    local = True

    def __init__(self, values: Any, projection: Projection) -> None:
        self.values = values
        self.projection = projection
        self.n_rows = values.shape[0]

    def get_partition(self, start: int, stop: int) -> MemoryPartition:
        """Return the partition of rows `start` to `stop`, without copying."""
        rows = getattr(self.values, "iloc", self.values)
        return MemoryPartition(rows[start:stop], start, self.projection)


@dataclass(frozen=True, eq=False, repr=False)
class MemoryPartition:
    """In-memory `values` whose first row index is `start`, iterable as batches."""

    values: Any
    start: int
    projection: Projection

    def __iter__(self) -> Iterator[Batch]:
        return self.projection.iter_batches(self.values, self.start)
