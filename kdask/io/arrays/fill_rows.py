"""Classifying the rows of a Zarr array that hold only its fill value.

A run of such rows is unwritten only if it touches a missing chunk or the array's end. Where the
reader cannot see which chunks are missing, repeated values stand in for them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kdask.core.batch import Batch
from kdask.core.types import Bools, Ints

# Shape (n, 2): sorted, disjoint [start, stop) row ranges.
type Runs = Ints

# Fewer trailing fill rows than this cannot form a cluster.
MIN_RUN_ROWS = 4
# Arithmetic changes the fill value, but measurements do not repeat for this many rows: in all
# columns, and in a single column.
MIN_REPEATED_ROWS = 8
MIN_REPEATED_VALUES = 64
# Above this fraction of fill values, data is sparse and a column may hold nothing else.
SPARSE_FRACTION = 0.1


@dataclass(frozen=True)
class FillInfo:
    """What is known about a Zarr array's fill value before its rows are read."""

    value: Any
    description: str
    is_missing_value: bool  # NaN or declared nodata, which forms no cluster
    has_missing_chunks: bool
    has_missing_rows: bool  # so few chunks are stored that some rows have none
    ends_with_fill: bool  # read in advance only for sharded or derived arrays
    chunk_row_count: int  # rows spanned by one chunk
    is_derived: bool  # Dask or xarray computes the rows, so positions and values may differ
    is_listed: bool  # a file listing shows every chunk, unlike with shards or over HTTP

    @property
    def chunks_unknown(self) -> bool:
        """Whether only the values can show that a chunk is missing."""
        return self.is_derived and not self.is_listed


@dataclass(frozen=True)
class IncompleteBatch(Batch):
    """A batch whose reader found missing chunks."""

    unstored: Bools | None = None  # (n, d)


@dataclass(frozen=True)
class FillRunStatistics:
    """Mergeable statistics of the fill rows and missing chunks in a range of rows."""

    fill_runs: Runs  # only those that can affect the classification
    empty_runs: Runs  # rows stored in no column
    partial_runs: Runs  # rows stored in only some columns
    stored_columns: Any  # (d,) stored in some row
    incomplete_columns: Any  # (d,) missing from some partial row
    sparsity_excess: float  # positive if stored values are sparse

    @classmethod
    def from_batch(cls, batch: Batch, fill: FillInfo) -> FillRunStatistics:
        """Compute the statistics of one `batch` from the array that `fill` describes."""
        values = batch.features
        is_fill = find_fill_values(values, fill.value)
        only_fill: Any = is_fill.all(axis=1)
        unstored = batch.unstored if isinstance(batch, IncompleteBatch) else None
        repeated = find_repeated_rows(values) if fill.is_derived else only_fill
        if fill.is_derived and fill.has_missing_chunks:
            runs = find_runs(only_fill)
            whole_chunks = make_mask(
                runs[get_run_lengths(runs) >= fill.chunk_row_count], 0, len(values)
            )
            unstored = (whole_chunks | repeated)[:, None] | _find_constant_cells(values)
        if unstored is None:
            unstored = np.zeros((len(values), 1), np.bool_)
        empty: Any = unstored.all(axis=1)
        partial: Any = unstored.any(axis=1) & ~empty
        runs = find_runs(only_fill | repeated)
        needed = (
            (runs[:, 0] == 0) | (runs[:, 1] == len(values)) | _find_overlaps(runs, find_runs(empty))
        )
        if fill.chunks_unknown:
            needed |= get_run_lengths(runs) >= fill.chunk_row_count
        # One more run is enough to show that fill rows are ordinary in this array.
        others = ~needed & (get_run_lengths(runs) >= MIN_RUN_ROWS) & only_fill[runs[:, 0]]
        needed[np.flatnonzero(others)[:1]] = True
        stored = np.broadcast_to(~unstored & ~only_fill[:, None], values.shape)
        return cls(
            fill_runs=batch.start + runs[needed],
            empty_runs=batch.start + find_runs(empty),
            partial_runs=batch.start + find_runs(partial),
            stored_columns=~unstored.all(axis=0),
            incomplete_columns=unstored[partial].any(axis=0),
            sparsity_excess=float((is_fill & stored).sum() - SPARSE_FRACTION * stored.sum()),
        )

    def merge(self, other: FillRunStatistics) -> FillRunStatistics:
        """Return the statistics of these rows and `other`'s combined."""
        return FillRunStatistics(
            merge_runs(self.fill_runs, other.fill_runs),
            merge_runs(self.empty_runs, other.empty_runs),
            merge_runs(self.partial_runs, other.partial_runs),
            self.stored_columns | other.stored_columns,
            self.incomplete_columns | other.incomplete_columns,
            self.sparsity_excess + other.sparsity_excess,
        )

    def find_unwritten_rows(self, fill: FillInfo, row_count: int, *, nodata: bool) -> Runs:
        """Return the rows with nothing written. `nodata`: fill rows are a raster's nodata."""
        runs, lengths = self.fill_runs, get_run_lengths(self.fill_runs)
        spans_chunk = lengths >= fill.chunk_row_count
        is_last = runs[:, 1] == row_count
        unwritten = _find_overlaps(runs, self.empty_runs)
        if nodata:
            # Zarr also omits all-nodata chunks, but a nodata margin is rarely at one end only.
            has_margin = ((runs[:, 0] == 0) & ~is_last).any()
            return runs[unwritten & is_last & spans_chunk & ~has_margin]
        if fill.is_derived and fill.has_missing_chunks and fill.ends_with_fill:
            unwritten |= is_last  # the last chunk may be too short to show as repeated rows
        if fill.is_missing_value:
            return runs[unwritten]
        if fill.chunks_unknown:
            unwritten |= spans_chunk & (lengths >= MIN_REPEATED_ROWS)
        stored_runs = ~unwritten & (lengths >= MIN_RUN_ROWS)
        may_end_with_fill = fill.ends_with_fill or not fill.is_derived
        if may_end_with_fill and not (stored_runs & ~is_last).any():
            # A stored chunk that holds only the fill value was written on purpose.
            unwritten |= stored_runs & ~spans_chunk
        return runs[unwritten]

    def find_partial_rows(self, *, nodata: bool) -> Runs:
        """Return the rows that were written in only some columns."""
        if nodata:
            is_data = bool(np.all(self.stored_columns))
        else:
            constant = not np.any(self.stored_columns & self.incomplete_columns)
            is_data = constant and self.sparsity_excess > 0
        return self.partial_runs[:0] if is_data else self.partial_runs


def find_fill_values(values: Any, fill_value: Any) -> Bools:
    """Return a mask of the `values` that equal `fill_value`, which may be NaN."""
    return np.isnan(values) if np.isnan(fill_value) else values == fill_value


def get_run_lengths(runs: Runs) -> Ints:
    """Return the row count of each run."""
    return runs[:, 1] - runs[:, 0]


def find_runs(mask: Bools) -> Runs:
    """Return the [start, stop) ranges in which `mask` is true, with shape (n_runs, 2)."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def make_mask(runs: Runs, start: int, stop: int) -> Bools:
    """Return whether each row from `start` to `stop` is in a run."""
    if not len(runs):
        return np.zeros(stop - start, np.bool_)
    return np.searchsorted(runs.ravel(), np.arange(start, stop), "right") % 2 == 1


def merge_runs(first: Runs, second: Runs) -> Runs:
    """Return the union of two sets of runs, joining those that touch."""
    starts, stops = np.sort(np.concatenate([first, second]), axis=0).T
    breaks = starts[1:] > stops[:-1]
    is_first, is_last = (
        np.append(True, breaks)[: len(starts)],
        np.append(breaks, True)[: len(starts)],
    )
    return np.column_stack([starts[is_first], stops[is_last]])


def find_repeated_rows(values: Any) -> Bools:
    """Return a mask of the rows in runs of `MIN_REPEATED_ROWS` or more identical rows."""
    same = _is_equal(values[1:, 0], values[:-1, 0])
    candidates = np.flatnonzero(same)
    same[candidates] = _is_equal(values[candidates], values[candidates + 1]).all(axis=1)
    runs = find_runs(same) + np.array([0, 1])
    runs = runs[get_run_lengths(runs) >= MIN_REPEATED_ROWS]
    return make_mask(runs, 0, len(values))


def _find_constant_cells(values: Any) -> Bools:
    """Return a mask of the cells in windows of `MIN_REPEATED_VALUES` rows with one value."""
    starts = np.arange(0, len(values) - MIN_REPEATED_VALUES + 1, MIN_REPEATED_VALUES)
    if not len(starts):
        return np.zeros(values.shape, np.bool_)
    lengths = np.diff(starts, append=len(values))
    same = _is_equal(values, values[starts].repeat(lengths, axis=0))
    return np.logical_and.reduceat(same, starts).repeat(lengths, axis=0)


def _is_equal(first: Any, second: Any) -> Any:
    """Compare elementwise, treating NaN as equal to NaN."""
    return (first == second) | (np.isnan(first) & np.isnan(second))


def _find_overlaps(runs: Runs, others: Runs) -> Bools:
    """Return whether each run shares a row with any of `others`."""
    ended_before = np.searchsorted(others[:, 1], runs[:, 0], "right")
    return np.searchsorted(others[:, 0], runs[:, 1], "left") > ended_before
