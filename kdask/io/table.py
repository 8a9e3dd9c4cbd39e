"""The interface of an input format: a `Table` of columns, and a `Reader` of selected ones."""

import copy
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from dask import threaded
from dask.task_spec import GraphNode, Task

from kdask.core.batch import Batch, ComputeFunction, Partition, TaskGraph
from kdask.core.types import Ints
from kdask.io.grid import Grid
from kdask.io.lazy import build_map_graph
from kdask.io.locations import StorageOptions
from kdask.io.projection import Projection

if TYPE_CHECKING:
    import pyarrow as pa

# A task of this size takes about a second, so little is lost with a worker.
PARTITION_BYTES = 256 * 2**20
# Below this, a task costs more to schedule than to run.
MIN_PARTITION_BYTES = 2**20
# Enough tasks that threads finish at nearly the same time.
PARTITIONS_PER_THREAD = 6
# Fixed, so that a content hash is the same on any number of workers.
HASH_THREADS = 16


@dataclass(frozen=True, repr=False)
class OpenOptions:
    """The arguments that a format may need to open its input."""

    storage_options: StorageOptions = None
    feature_dim: Any = None
    id_column: str | int | None = None
    compute: ComputeFunction = threaded.get
    # Set if all but this many numeric columns will be clustered, so that a format can apply the
    # column limit before it parses any rows. None if columns are selected.
    unclustered_count: int | None = None


class Reader(ABC):
    """Reads the selected columns of a table by row range."""

    n_rows: int
    projection: Projection
    local = False  # the rows are in this process's memory
    notes: tuple[str, ...] = ()
    partition_bytes = PARTITION_BYTES
    read_bytes = 0  # decoded for each row, if that includes columns not in use
    boundaries: Ints | None = (
        None  # rows at which a read can start cheaply, then n_rows; None: any row
    )

    @abstractmethod
    def get_partition(self, start: int, stop: int) -> Any:
        """Return rows [start, stop) as a `Partition`, or as a graph node that evaluates to one."""

    def get_graph(self) -> TaskGraph:
        """Return the Dask graph that the nodes from `get_partition` refer to."""
        return {}

    def get_fingerprint(self) -> str | None:
        """Return a string that changes when the rows do, or None if that requires a read."""
        return None

    def check_unchanged(self) -> None:  # noqa: B027
        """Raise `DataError` if the input is no longer the one that was opened."""

    def select_metadata_columns(self, names: Collection[str]) -> Reader:
        """Return a reader of the same rows that reads only the metadata columns in `names`."""
        reader = copy.copy(self)
        reader.projection = self.projection.select_metadata_columns(names)
        return reader


class Table(ABC):
    """An input whose columns are known. It has either one `dtype`, or a `schema`."""

    description: str
    n_columns: int
    names: tuple[str, ...] | None = None
    lazy = True  # stored or computed on demand, so its labels are lazy too
    index: Any = None  # the rows' pandas or Dask index

    # Of arrays.
    dtype: np.dtype[Any]
    sparse = False
    entries_per_row = 100  # of a sparse array: an estimate is enough, since it only sizes batches
    metadata_schema: "pa.Schema | None" = None  # of metadata stored with the array (AnnData's obs)
    grid: Grid | None = None
    nodata = False  # it declares a value that marks no data

    # Of tables. Fields past `n_columns` are a stored index, which is clustered only if named.
    schema: "pa.Schema | None" = None
    column_errors: Mapping[str, str] = {}  # the error to raise for each column of mixed type
    file_starts: Mapping[str, int] = {}  # the index of each file's first row

    @property
    def column_labels(self) -> Sequence[str] | None:
        """The columns' names, the default labels of a frame included."""
        return self.names or (self.schema.names if self.schema is not None else None)

    def get_column_name(self, position: int) -> str:
        """Return the name of the column at `position`, or the position as text."""
        return self.names[position] if self.names else str(position)

    @abstractmethod
    def open_reader(
        self, projection: Projection, unwritten: str, compute: ComputeFunction
    ) -> Reader:
        """Return a reader of `projection`. `unwritten` is the option of `kdask.recommend`."""

    def with_text_columns(self, names: Collection[str]) -> Table:
        """Return a table that reads these columns as text, if the format infers its types."""
        return self

    def label_in_place(self, reader: Reader, label: Callable[[Batch], Any]) -> Any:
        """Apply `label` through the input's own library, or return None if it has no such way."""
        return None

    def wrap_labels(self, labels: Any) -> Any:
        """Return a flat NumPy or Dask array of `labels` in this input's container type."""
        if self.grid is not None:
            return self.grid.reshape_rows(labels, "cluster")
        if self.lazy and self.index is None:
            from dask.dataframe import from_dask_array

            return from_dask_array(labels, columns="cluster")
        import pandas as pd

        return pd.Series(np.asarray(labels), self.index, name="cluster")


def is_instance_of(data: Any, module: str, *classes: str) -> bool:
    """Like `isinstance` for the named `classes` of `module`, without importing the module."""
    imported = sys.modules.get(module)
    # A user's own module may have a library's name, and none of its classes.
    return isinstance(data, tuple(getattr(imported, name, ()) for name in classes))


def plan_partition_ranges(
    reader: Reader, threads: int, min_count: int = 1
) -> list[tuple[int, int]]:
    """Return the (start, stop) rows of each partition, for `threads` concurrent tasks."""
    nbytes = reader.n_rows * max(reader.projection.row_bytes, reader.read_bytes)
    for_threads = min(PARTITIONS_PER_THREAD * threads, nbytes // MIN_PARTITION_BYTES)
    count = max(-(-nbytes // reader.partition_bytes), for_threads, min_count)
    edges: Ints = np.linspace(0, reader.n_rows, count + 1).round().astype(np.int64)
    if reader.boundaries is not None:
        nearest = np.interp(edges, reader.boundaries, np.arange(len(reader.boundaries))).round()
        edges = reader.boundaries[nearest.astype(np.int64)]
    return list(pairwise(np.unique(edges).tolist()))


def call_or_defer(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` now, or return a task that does if any argument is a graph node."""
    if any(isinstance(argument, GraphNode) for argument in arguments):
        return Task(None, function, *arguments)
    return function(*arguments)


def map_partitions(
    function: Callable[[Partition], Any], reader: Reader, compute: ComputeFunction
) -> Any:
    """Return `function(partition)` for each partition of `reader`, in row order."""
    parts = [reader.get_partition(*span) for span in plan_partition_ranges(reader, HASH_THREADS)]
    if reader.local:
        return [function(part) for part in parts]
    return list(compute(*build_map_graph("scan", function, parts, graph=reader.get_graph())))
