"""Row masks, and the filter for rows with non-finite values or no cosine direction."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kdask.core.batch import Batch
from kdask.core.errors import DataError
from kdask.core.types import Bools, Floats, Ints
from kdask.kernels.summary import hash_row_indices

DROP_ADVICE = 'Pass missing="drop" to leave such rows out'


@dataclass(frozen=True)
class MaskedBatch:
    """A batch and the mask of its usable rows. The properties cover only those rows."""

    batch: Batch
    mask: Bools | None  # (n,) or None if every row is usable

    @cached_property
    def features(self) -> Floats:
        return self.batch.features if self.mask is None else self.batch.features[self.mask]

    @cached_property
    def row_count(self) -> int:
        return int(self.batch.features.shape[0] if self.mask is None else self.mask.sum())

    @property
    def weights(self) -> Floats | None:
        weights = self.batch.weights
        return weights if weights is None or self.mask is None else weights[self.mask]

    @cached_property
    def row_indices(self) -> Ints:
        """Each row's index in the whole input."""
        return self.batch.start + (
            np.arange(self.row_count) if self.mask is None else self.batch_indices
        )

    def hash_rows(self, seed: int, span: slice = slice(None)) -> Floats:
        """Return a hash in [0, 1) of `seed` and each row index in `span`, whatever the chunking."""
        if self.mask is None:
            low, high, _ = span.indices(self.row_count)
            return hash_row_indices(seed, self.batch.start + low, high - low)
        indices = self.batch_indices[span]
        low, high = (int(indices[0]), int(indices[-1]) + 1) if len(indices) else (0, 0)
        return hash_row_indices(seed, self.batch.start + low, high - low)[indices - low]

    @cached_property
    def batch_indices(self) -> Ints:
        """Each row's index in the batch."""
        return np.arange(self.batch.features.shape[0])[self.mask]


@dataclass(frozen=True)
class RowFilter:
    """Masks or rejects rows with non-finite values, and optionally rows of zeros."""

    missing: str  # with "impute", every row passes
    reject_zero_rows: bool  # a row of zeros has no cosine direction
    names: tuple[str | int, ...] | None = None
    assume_finite: bool = False  # the first pass found no invalid row, so the check is skipped

    def __call__(self, batch: Batch) -> MaskedBatch:
        """Return `batch` with its mask, or raise `DataError` if `missing` is "raise"."""
        mask = None if batch.is_unwritten is None else ~batch.is_unwritten
        if self.assume_finite or self.missing == "impute":
            return MaskedBatch(batch, mask)
        rows = batch.features
        with np.errstate(all="ignore"):
            # One BLAS call finds the rows that need an exact check.
            sums = rows @ np.ones(rows.shape[1], rows.dtype)
        needs_check = ~np.isfinite(sums) | (self.reject_zero_rows & (sums == 0))
        candidates = np.flatnonzero(needs_check if mask is None else needs_check & mask)
        # The largest magnitude in a row is NaN or infinite if any value is, and 0 if all are.
        maxima = _compute_row_maxima(abs(rows[candidates])) if len(candidates) else np.empty(0)
        invalid = candidates[~np.isfinite(maxima) | (self.reject_zero_rows & (maxima == 0))]
        if len(invalid):
            if self.missing == "raise":
                raise self._make_error(batch.start + invalid[0], to_dense(rows[invalid[:1]])[0])
            mask = np.ones(rows.shape[0], np.bool_) if mask is None else mask
            mask[invalid] = False
        return MaskedBatch(batch, mask)

    def _make_error(self, row_index: int, row: Floats) -> DataError:
        """Return the error for the invalid `row` at `row_index` of the input."""
        if np.isfinite(row).all():
            return DataError(
                f"Row {row_index} is all zeros, so it has no cosine direction. {DROP_ADVICE}."
            )
        column = int(np.argmin(np.isfinite(row)))
        value = "NaN" if np.isnan(row[column]) else "infinity"
        name = repr(self.names[column]) if self.names else column
        return DataError(f"Row {row_index}, column {name} is {value}. {DROP_ADVICE}.")


def to_dense(values: Any) -> Floats:
    """Return a dense or sparse matrix as a NumPy array."""
    return values if isinstance(values, np.ndarray) else values.toarray()


def _compute_row_maxima(values: Any) -> Floats:
    """Return the maximum of each row of a dense or sparse matrix."""
    return to_dense(values.max(axis=1)).ravel()
