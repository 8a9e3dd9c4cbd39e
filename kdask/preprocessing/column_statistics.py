"""Exact per-column statistics of the first pass: missing values, minimum and maximum."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kdask.core.errors import DataError
from kdask.core.formatting import format_percent
from kdask.core.types import Floats, Ints
from kdask.kernels.compile import as_readonly
from kdask.kernels.extremes import update_min_max
from kdask.preprocessing.rows import DROP_ADVICE, MaskedBatch

# The error for missing values lists this many columns, and counts the rest.
MAX_LISTED_COLUMNS = 20


@dataclass(frozen=True)
class MissingValueCount:
    """The number of NaN or infinite values in one column, and the first of them."""

    count: int
    first_row: int
    first_value: float

    def merge(self, other: MissingValueCount) -> MissingValueCount:
        """Return the count over the rows of both."""
        first = min(self, other, key=lambda missing: missing.first_row)
        return replace(first, count=self.count + other.count)


@dataclass(frozen=True, eq=False)
class ColumnStatistics:
    """Mergeable statistics of all written rows, including those with missing values."""

    row_count: int
    total_weight: float
    missing_counts: dict[int, MissingValueCount]  # by column index, for columns with missing values
    minimum: Floats  # of the finite values; (d,) for tables, otherwise empty
    maximum: Floats

    @classmethod
    def from_rows(
        cls, present: MaskedBatch, usable: MaskedBatch, *, compute_min_max: bool
    ) -> ColumnStatistics:
        """Return the statistics of `present`, whose rows outside `usable` have missing values."""
        batch, weights = present.batch, present.weights
        with np.errstate(over="ignore"):
            weight = float(present.row_count if weights is None else weights.sum())
        missing = {}
        if usable.mask is not None and usable.row_count < present.row_count:
            invalid = np.flatnonzero(
                ~usable.mask if present.mask is None else present.mask & ~usable.mask
            )
            missing = _count_missing(batch.features[invalid], batch.start + invalid)
        d = batch.features.shape[1] if compute_min_max else 0
        low, high = np.full(d, np.inf), np.full(d, -np.inf)
        if d:
            values = present.features
            finite = np.where(np.isinf(values), np.nan, values) if missing else values
            update_min_max(as_readonly(finite), low, high)
        return cls(present.row_count, weight, missing, low, high)

    def merge(self, other: ColumnStatistics) -> ColumnStatistics:
        """Return the statistics of the rows of both."""
        both = {
            column: missing.merge(other.missing_counts[column])
            for column, missing in self.missing_counts.items()
            if column in other.missing_counts
        }
        return ColumnStatistics(
            self.row_count + other.row_count,
            self.total_weight + other.total_weight,
            self.missing_counts | other.missing_counts | both,
            np.minimum(self.minimum, other.minimum),
            np.maximum(self.maximum, other.maximum),
        )

    def check_no_missing(
        self, columns: Sequence[int], labels: Sequence[str | int], *, imputable: bool
    ) -> None:
        """Raise `DataError` if any of `columns` has missing values. `labels` are their names."""
        incomplete = [
            (self.missing_counts[column], label)
            for column, label in zip(columns, labels, strict=True)
            if column in self.missing_counts
        ]
        if not incomplete:
            return
        first, first_label = min(incomplete, key=lambda pair: pair[0].first_row)
        incomplete.sort(key=lambda pair: -pair[0].count)
        listed = [
            f"{label!r} ({format_percent(missing.count / self.row_count)})"
            for missing, label in incomplete[:MAX_LISTED_COLUMNS]
        ]
        more = (
            f" and {len(incomplete) - len(listed):,} more" if len(incomplete) > len(listed) else ""
        )
        raise DataError(
            f"Row {first.first_row}, column {first_label!r} is "
            f"{'NaN' if np.isnan(first.first_value) else 'infinity'}. Values are missing in "
            f"column{'s' * (len(incomplete) > 1)} {', '.join(listed)}{more}. {DROP_ADVICE}"
            + (', or missing="impute" to fill them in from similar rows.' if imputable else ".")
        )


def _count_missing(rows: Any, row_indices: Ints) -> dict[int, MissingValueCount]:
    """Return the counts by column of dense or sparse `rows`, at `row_indices` of the input."""
    if isinstance(rows, np.ndarray):
        invalid = ~np.isfinite(rows)
        counts, first_rows = invalid.sum(axis=0), invalid.argmax(axis=0)
        columns = np.flatnonzero(counts)
        counts, first_rows = counts[columns], first_rows[columns]
        values = rows[first_rows, columns]
    else:
        stored = rows.tocoo()
        invalid = np.flatnonzero(~np.isfinite(stored.data))
        columns, first_entries, counts = np.unique(
            stored.col[invalid], return_index=True, return_counts=True
        )
        first_rows, values = stored.row[invalid[first_entries]], stored.data[invalid[first_entries]]
    return {
        int(column): MissingValueCount(int(count), int(row_indices[first]), float(value))
        for column, count, first, value in zip(columns, counts, first_rows, values, strict=True)
    }
