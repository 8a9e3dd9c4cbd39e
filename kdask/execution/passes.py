"""Data passes: map a function over every partition of the input and merge the results."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from dask.sizeof import sizeof
from dask.task_spec import TaskRef

from kdask.core.batch import Batch, Partition
from kdask.execution.checksums import Checksum, ChecksummedPartition, check_unchanged
from kdask.execution.runner import FAN_IN, Runner
from kdask.io.source import Source

# In-memory rows keep their order, so this many evenly spaced rows suffice to detect a change.
CHECKSUM_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class ChecksummedResult:
    """A function's merged result over some partitions, and each partition's checksum."""

    result: Any
    checksums: list[Checksum | None]

    def merge(self, other: ChecksummedResult) -> ChecksummedResult:
        """Return the result over the partitions of `self`, then those of `other`."""
        return ChecksummedResult(self.result.merge(other.result), self.checksums + other.checksums)

    def __sizeof__(self) -> int:
        return int(sizeof(self.result))


@dataclass(frozen=True, eq=False)
class CachedPartition:
    """A partition's batches (input units), held in memory, and the first pass's result on them.

    Metadata columns are not cached, since text can be many times the size of the features.
    """

    batches: list[Batch]
    pass_result: ChecksummedResult

    def __sizeof__(self) -> int:
        # Dask reads this to place tasks beside their data, and to spill.
        return sum(sizeof(batch.features) for batch in self.batches)


class PassRunner:
    """Maps a function over every partition of `source` and merges the results.

    The function must iterate its partition once, to the end. A pass that reads different data than
    the first raises `DataError`.
    """

    def __init__(self, source: Source, runner: Runner) -> None:
        self._source, self._runner = source, runner
        self._metadata_columns: Collection[str] | None = None if source.metadata_schema else ()
        self._should_cache = not source.local and runner.resources.can_cache(source.nbytes)
        self._partitions: list[Any] = []
        self._cached: list[TaskRef] = []
        self._first_checksums: TaskRef | None = None
        self.pass_count = 0

    def select_metadata_columns(self, names: Collection[str]) -> None:
        """Read only the metadata columns `names` in subsequent passes."""
        if self._metadata_columns != (requested := tuple(names)):
            self._metadata_columns, self._partitions = requested, []

    def __call__(
        self, name: str, function: Callable[..., Any], *args: Any, fan_in: int = FAN_IN
    ) -> TaskRef:
        """Add the pass `name`; return a task for the merged `function(partition, *args)`."""
        self.pass_count += 1
        add_task = self._runner.add_task
        pass_result = self._runner.add_reduction(
            name, self._add_partition_tasks(name, function, args), fan_in
        )
        if self._first_checksums is None:
            self._first_checksums = add_task(
                "checksums", getattr, pass_result, "checksums", persist=True, worker=0
            )
        return add_task(
            f"{name}-result", _verify_result, pass_result, self._first_checksums, worker=0
        )

    def map_partitions(
        self, name: str, function: Callable[..., Any], *args: Any
    ) -> tuple[list[TaskRef], TaskRef]:
        """Add a pass whose results are not merged. It cannot be the first pass.

        Returns a task for each partition's result, and one that raises if the input has changed.
        """
        self.pass_count += 1
        add_task, tasks = self._runner.add_task, self._add_partition_tasks(name, function, args)
        checksums = [add_task("checksums", getattr, task, "checksums") for task in tasks]
        return (
            [add_task(f"{name}-result", getattr, task, "result") for task in tasks],
            add_task("checksums", _verify_checksums, self._first_checksums, *checksums),
        )

    def _add_partition_tasks(
        self, name: str, function: Callable[..., Any], args: Any
    ) -> list[TaskRef]:
        """Add a `ChecksummedResult` task per partition, using or filling the cache if possible."""
        add_task = self._runner.add_task
        if self._cached and self._metadata_columns == ():
            return [
                add_task(name, _apply_to_cached, function, cached, *args, worker=cached)
                for cached in self._cached
            ]
        if not self._partitions:
            graph, self._partitions = self._source.plan_partitions(
                self._runner.resources.thread_count, self._metadata_columns
            )
            self._runner.add_graph(graph)
        if self._should_cache and not self._cached:
            self._cached = [
                add_task(f"read-{name}", _apply_and_cache, function, partition, *args, persist=True)
                for partition in self._partitions
            ]
            return [add_task(name, getattr, cached, "pass_result") for cached in self._cached]
        stride = max(1, self._source.n_rows // CHECKSUM_ROWS) if self._source.local else 1
        return [
            add_task(name, _apply_with_checksum, function, partition, stride, *args)
            for partition in self._partitions
        ]


def _apply_with_checksum(
    function: Callable[..., Any], partition: Partition, stride: int, *args: Any
) -> ChecksummedResult:
    """Return `function(partition, *args)` with the checksum of every `stride`-th row."""
    checksummed = ChecksummedPartition(partition, stride)
    result = function(checksummed, *args)
    return ChecksummedResult(result, [checksummed.checksum])


def _apply_and_cache(
    function: Callable[..., Any], partition: Partition, *args: Any
) -> CachedPartition:
    """Return the batches of `partition` with the result of `function(partition, *args)`."""
    batches: list[Batch] = []

    def iter_and_cache() -> Iterator[Batch]:
        """Yield each batch, and cache it without its metadata columns."""
        for batch in partition:
            batches.append(replace(batch, metadata_columns=None))
            yield batch

    return CachedPartition(batches, _apply_with_checksum(function, iter_and_cache(), 1, *args))


def _apply_to_cached(
    function: Callable[..., Any], cached: CachedPartition, *args: Any
) -> ChecksummedResult:
    """Return `function(cached.batches, *args)` with the checksum from when they were read."""
    return ChecksummedResult(function(cached.batches, *args), cached.pass_result.checksums)


def _verify_checksums(first: list[Checksum | None], *checksums: list[Checksum | None]) -> None:
    """Raise `DataError` unless the partitions' `checksums` match those of the `first` pass."""
    check_unchanged(first, [checksum for (checksum,) in checksums])


def _verify_result(pass_result: ChecksummedResult, first_checksums: list[Checksum | None]) -> Any:
    """Return the result in `pass_result`; raise `DataError` unless it has `first_checksums`."""
    check_unchanged(first_checksums, pass_result.checksums)
    return pass_result.result
