"""A reader that applies a function to each partition of another reader."""

import copy
from collections.abc import Callable, Collection
from typing import Any

from kdask.core.batch import Partition, TaskGraph
from kdask.io.table import Reader, call_or_defer

type PartitionWrapper = Callable[[Partition], Partition]


class MappedReader(Reader):
    """A reader that applies `wrap` to each partition of `reader`.

    `fingerprint_data` holds the parameters of `wrap`, so that they affect the fingerprint.
    """

    def __init__(
        self, reader: Reader, wrap: PartitionWrapper | None = None, *, fingerprint_data: Any = None
    ) -> None:
        self.reader, self._wrap, self._fingerprint_data = reader, wrap, fingerprint_data
        self.n_rows, self.local, self.boundaries = reader.n_rows, reader.local, reader.boundaries
        self.partition_bytes, self.read_bytes = reader.partition_bytes, reader.read_bytes
        self.projection, self.notes = reader.projection, reader.notes

    def get_wrapper(self, start: int, stop: int) -> PartitionWrapper | None:
        """Return the function to apply to the partition of rows `start` to `stop`, if any."""
        return self._wrap

    def get_partition(self, start: int, stop: int) -> Any:
        """Return the wrapped partition of rows `start` to `stop`."""
        partition, wrap = self.reader.get_partition(start, stop), self.get_wrapper(start, stop)
        return partition if wrap is None else call_or_defer(wrap, partition)

    def get_graph(self) -> TaskGraph:
        """Return the task graph of the wrapped reader."""
        return self.reader.get_graph()

    def get_fingerprint(self) -> str | None:
        """Return the wrapped reader's fingerprint combined with `fingerprint_data`."""
        fingerprint = self.reader.get_fingerprint()
        return fingerprint and repr((fingerprint, self._fingerprint_data))

    def check_unchanged(self) -> None:
        """Raise `DataError` if the wrapped reader's input was modified."""
        self.reader.check_unchanged()

    def select_metadata_columns(self, names: Collection[str]) -> Reader:
        """Return a copy that reads only the metadata columns in `names`."""
        result = copy.copy(self)
        result.reader = self.reader.select_metadata_columns(names)
        result.projection = self.projection.select_metadata_columns(names)
        return result
