"""Checksums that detect whether two passes read the same data.

A checksum is a partition's column sums. Unlike a hash, it tolerates what a deterministic Dask graph
may change between computations: rounding, and the row order of a shuffled partition.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kdask.core.batch import Batch, Partition
from kdask.core.errors import DataError
from kdask.core.types import Floats

# A column's mean may change by this fraction of its standard deviation, plus this many ULPs.
STD_TOLERANCE, ULP_TOLERANCE = 1e-4, 16
# The number of evenly spaced rows from which a batch's column scales are estimated.
SCALE_ROWS = 64
# BLAS adds in the data's own precision, which stays accurate over this many terms.
BLAS_TERMS = 256
# Adjacent columns of wider data share a sum, so that the checksums of a terabyte stay small.
MAX_SUMS = 128


@dataclass(frozen=True, eq=False)
class Checksum:
    """The column sums, in input units, of the rows from `start` to `stop`."""

    start: int
    stop: int
    sums: Floats  # of the finite values in each column, and last the count of the others
    tolerances: Floats  # the largest change of each sum that rounding explains

    @classmethod
    def from_batch(cls, batch: Batch, stride: int) -> Checksum:
        """Return the checksum of the rows of `batch` whose index is a multiple of `stride`."""
        rows = slice(-batch.start % stride, None, stride)
        values: Any = batch.features if stride == 1 else batch.features[rows]
        arrays = [values if isinstance(values, np.ndarray) else values.data[:, None]]
        if batch.weights is not None:
            arrays.append(batch.weights[rows, None])
        sums_and_tolerances = np.hstack([_compute_column_sums(array) for array in arrays])
        return cls(batch.start, batch.start + batch.features.shape[0], *sums_and_tolerances)

    def merge(self, later: Checksum) -> Checksum:
        """Return the checksum of these rows and those of `later`, which follow them."""
        return Checksum(
            self.start, later.stop, self.sums + later.sums, self.tolerances + later.tolerances
        )

    def matches(self, other: Checksum) -> bool:
        """Return whether `other` ends at the same row and has the same sums, within tolerance."""
        with np.errstate(all="ignore"):
            differs = np.abs(self.sums - other.sums) > self.tolerances + other.tolerances
        return self.stop == other.stop and not differs.any()


class ChecksummedPartition:
    """A partition whose `checksum`, of every `stride`-th row, is set once it is fully iterated."""

    def __init__(self, partition: Partition, stride: int) -> None:
        self._partition, self._stride = partition, stride
        self.checksum: Checksum | None = None

    def __iter__(self) -> Iterator[Batch]:
        total = None
        for batch in self._partition:
            batch_checksum = Checksum.from_batch(batch, self._stride)
            total = batch_checksum if total is None else total.merge(batch_checksum)
            yield batch
            del batch  # release it before the next batch is read
        self.checksum = total


def check_unchanged(first: Sequence[Checksum | None], later: Sequence[Checksum | None]) -> None:
    """Raise `DataError` if a partition's checksum differs between the `first` and `later` pass."""
    for expected, actual in zip(first, later, strict=True):
        if expected is not None and actual is not None and not expected.matches(actual):
            raise DataError(
                f"The input changed between two passes, in rows {expected.start:,} to "
                f"{expected.stop - 1:,}. Rerun when no process is writing to it. If it is computed "
                "from random numbers, seed them or store the data first."
            )


def _compute_column_sums(array: Floats) -> Floats:
    """Return the column sums of `array` (n, d) and their tolerances, as two rows.

    The sums are of finite values. The last column counts the non-finite ones.
    """
    n, d = array.shape
    if not array.size:
        return np.zeros((2, min(d, MAX_SUMS) + 1))
    blas_row_count, nonfinite_count = n - n % BLAS_TERMS, 0
    with np.errstate(all="ignore"):
        partial = np.ones(BLAS_TERMS, array.dtype) @ array[:blas_row_count].reshape(BLAS_TERMS, -1)
        sums = np.vstack([partial.reshape(-1, d), array[blas_row_count:]]).sum(
            axis=0, dtype=np.float64
        )
        if (has_nonfinite := ~np.isfinite(sums)).any():
            columns = array if has_nonfinite.all() else array[:, has_nonfinite]
            finite = np.isfinite(columns)
            sums[has_nonfinite] = np.where(finite, columns, 0).sum(axis=0, dtype=np.float64)
            nonfinite_count = finite.size - int(np.count_nonzero(finite))
        rows = array[:: max(1, n // SCALE_ROWS)].astype(np.float64)
        rows[~np.isfinite(rows)] = 0
        magnitude = np.maximum(np.abs(rows).mean(axis=0), np.abs(sums) / n)
        # A column of pure rounding error takes its scale from the other columns.
        rounding = (
            ULP_TOLERANCE * np.finfo(array.dtype).eps * np.maximum(magnitude, np.median(magnitude))
        )
        tolerances = n * (STD_TOLERANCE * rows.std(axis=0) + rounding)
        groups = np.linspace(0, d, min(d, MAX_SUMS), endpoint=False).astype(int)
        return np.column_stack(
            [np.add.reduceat([sums, tolerances], groups, axis=1), [nonfinite_count, 0]]
        )
