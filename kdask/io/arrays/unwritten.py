"""Applying `unwritten=` to a reader whose rows come from a Zarr array."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from kdask.core.batch import Batch, ComputeFunction, Partition
from kdask.core.errors import DataError
from kdask.io.arrays.fill_rows import (
    FillInfo,
    FillRunStatistics,
    IncompleteBatch,
    Runs,
    find_fill_values,
    find_repeated_rows,
    get_run_lengths,
    make_mask,
)
from kdask.io.arrays.mapped import MappedReader, PartitionWrapper
from kdask.io.table import Reader, map_partitions

UNWRITTEN_HINT = (
    'If the store is partially written, finish it or pass unwritten="drop". If the fill value '
    "is real data there (Zarr does not store a chunk that holds nothing else), pass "
    'unwritten="keep". To label such data, fit with that option.'
)
# A larger array is not scanned only to count the rows for an error message.
MAX_COUNTED_BYTES = 2**32
# Bytes scanned from the start of an array for fill rows that show trailing ones to be data.
MAX_HEAD_BYTES = 2**28


def check_unwritten_rows(
    reader: Reader,
    fill: FillInfo,
    unwritten: str,
    compute: ComputeFunction,
    *,
    nodata: bool = False,
) -> Reader:
    """Return a reader that raises `DataError` for unwritten rows, or drops them.

    A store that appears complete is validated as it streams. Any other takes one extra pass.
    `nodata` is true for a raster that declares nodata.
    """
    row_count, nodata = reader.n_rows, nodata and fill.is_missing_value
    if not (fill.has_missing_chunks or fill.ends_with_fill or unwritten == "drop"):
        is_complete = fill.is_derived and fill.is_listed
        return reader if nodata or is_complete else ValidatingReader(reader, fill)
    is_large = row_count * reader.projection.row_bytes > MAX_COUNTED_BYTES
    if unwritten == "raise" and fill.has_missing_rows and is_large and not nodata:
        raise DataError(f"Some rows of {fill.description} were never stored. {UNWRITTEN_HINT}")
    summary = reduce(
        FillRunStatistics.merge,
        map_partitions(partial(_summarize_partition, fill), reader, compute),
    )
    empty_runs = summary.find_unwritten_rows(fill, row_count, nodata=nodata)
    partial_runs = summary.find_partial_rows(nodata=nodata)
    empty_count, partial_count = (
        get_run_lengths(empty_runs).sum(),
        get_run_lengths(partial_runs).sum(),
    )
    if empty_count == row_count:
        raise DataError(
            f"None of the {row_count:,} rows of {fill.description} was ever stored, so all would "
            f'read as the fill value {fill.value}. Write the data first, or pass unwritten="keep".'
        )
    if unwritten == "raise" and (empty_count or partial_count):
        raise _make_error(fill, row_count, empty_runs, partial_runs)
    result = DroppingReader(reader, empty_runs)
    if empty_count:
        result.notes += (
            f"Dropped {empty_count:,} rows that were never stored in {fill.description}.",
        )
    if partial_count:
        result.notes += (
            f"{partial_count:,} rows were stored in only some columns. They were kept, with the "
            f"fill value {fill.value} in the others.",
        )
    return result


class DroppingReader(MappedReader):
    """A reader that marks the rows in `runs` as absent."""

    def __init__(self, reader: Reader, runs: Runs) -> None:
        super().__init__(reader)
        self.runs = runs

    def get_wrapper(self, start: int, stop: int) -> PartitionWrapper | None:
        """Return a wrapper that drops the runs within rows `start` to `stop`, if any."""
        runs = self.runs[(self.runs[:, 1] > start) & (self.runs[:, 0] < stop)]
        return partial(FilteredPartition, runs=runs) if len(runs) else None


@dataclass(frozen=True, eq=False, repr=False)
class FilteredPartition:
    """A partition whose rows in `runs` are marked as absent."""

    partition: Partition
    runs: Runs

    def __iter__(self) -> Iterator[Batch]:
        for batch in self.partition:
            absent = make_mask(self.runs, batch.start, batch.start + len(batch.features))
            yield replace(batch, is_unwritten=absent) if absent.any() else batch


class ValidatingReader(MappedReader):
    """A reader that checks for unwritten rows while it streams, with no extra pass."""

    def __init__(self, reader: Reader, fill: FillInfo) -> None:
        super().__init__(reader)
        self.fill = fill

    def get_wrapper(self, start: int, stop: int) -> PartitionWrapper:
        """Return a wrapper that validates rows `start` to `stop`."""
        head = None
        if stop == self.n_rows and not (self.fill.is_derived or self.fill.is_missing_value):
            head_row_count = min(start, MAX_HEAD_BYTES // self.projection.row_bytes)
            head = self.reader.get_partition(0, head_row_count) if head_row_count else ()
        return partial(ValidatedPartition, fill=self.fill, row_count=self.n_rows, head=head)


@dataclass(frozen=True, eq=False, repr=False)
class ValidatedPartition:
    """A partition that raises `DataError` for unwritten rows that no file listing showed."""

    partition: Partition
    fill: FillInfo
    row_count: int
    head: Partition | None  # the array's first rows, if this partition checks the array's end

    def __iter__(self) -> Iterator[Batch]:
        summary = None
        for batch in self.partition:
            if isinstance(batch, IncompleteBatch) or (
                self.fill.chunks_unknown and find_repeated_rows(batch.features).any()
            ):
                current = FillRunStatistics.from_batch(batch, self.fill)
                summary = current if summary is None else summary.merge(current)
                self._validate_summary(summary)
            if self.head is not None and batch.start + len(batch.features) == self.row_count:
                self._validate_end(batch, self.head)
            yield batch

    def _validate_end(self, last_batch: Batch, head: Partition) -> None:
        """Check trailing fill rows, reading other rows again only while they are unexplained."""
        if not find_fill_values(last_batch.features[-1], self.fill.value).all():
            return
        summary = FillRunStatistics.from_batch(last_batch, self.fill)
        if summary.fill_runs[-1, 0] == last_batch.start or len(self._find_unwritten(summary)):
            summary = _summarize_partition(self.fill, self.partition)
        batches = iter(head)
        while len(self._find_unwritten(summary)):
            if (batch := next(batches, None)) is None:
                self._validate_summary(summary)
            else:
                summary = summary.merge(FillRunStatistics.from_batch(batch, self.fill))

    def _find_unwritten(self, summary: FillRunStatistics) -> Runs:
        """Return the runs that `summary` classifies as unwritten."""
        return summary.find_unwritten_rows(self.fill, self.row_count, nodata=False)

    def _validate_summary(self, summary: FillRunStatistics) -> None:
        """Raise `DataError` if `summary` has unwritten or partially written rows."""
        empty_runs = self._find_unwritten(summary)
        partial_runs = summary.find_partial_rows(nodata=False)
        if len(empty_runs) or len(partial_runs):
            raise _make_error(self.fill, self.row_count, empty_runs, partial_runs, exact=False)


def _summarize_partition(fill: FillInfo, partition: Partition) -> FillRunStatistics:
    """Return the merged fill statistics of the batches in `partition`."""
    return reduce(
        FillRunStatistics.merge, (FillRunStatistics.from_batch(batch, fill) for batch in partition)
    )


def _make_error(
    fill: FillInfo, row_count: int, empty_runs: Runs, partial_runs: Runs, *, exact: bool = True
) -> DataError:
    """Return the error for unwritten rows. Unless `exact`, the counts are lower bounds."""
    counts = " and ".join(
        f"{get_run_lengths(runs).sum():,} were never stored{suffix}"
        for runs, suffix in ((empty_runs, ""), (partial_runs, " in some columns"))
        if len(runs)
    )
    details = f"{counts}, starting at row {np.concatenate([empty_runs, partial_runs]).min():,}"
    details = details if exact else f"at least {details} (or were deleted)"
    return DataError(
        f"Of the {row_count:,} rows from {fill.description}, {details}. They would read as the "
        f"fill value {fill.value} and form a false cluster. {UNWRITTEN_HINT}"
    )
