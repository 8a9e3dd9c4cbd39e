"""Cells that are no measurements, and scales that they cannot distort."""

from dataclasses import dataclass, replace

import numpy as np

from kdask.core.batch import Batch
from kdask.core.errors import DataError
from kdask.core.types import Bools, Floats
from kdask.preprocessing.column_statistics import ColumnStatistics
from kdask.preprocessing.distributions import MIN_ROWS, bin_quantiles, is_dependent
from kdask.preprocessing.scaler import Scaler
from kdask.preprocessing.transforms import PreprocessingConfig

# A cell is an outlier beyond this many times the range of its column's central 98%.
OUTLIER_RANGES = 3.0
# The robust scale is estimated from this many rows, and about this many values.
SCALE_ROWS, SCALE_VALUES = 8192, 2**20
# Outliers distort a scale once they inflate the standard deviation by this factor.
MAX_INFLATION = 1.2
# A column that is mostly one value puts the others at most this far from it, as a balanced
# binary column does. Unit variance would put them so far away that they become clusters.
MAX_JUMP = 2.0
# A count whose modes no other column shows gets this deviation. At 1, k-means would rather split
# the other columns' noise than separate the modes.
MULTIMODAL_DEVIATION = 2.0
# The conventional codes for a missing value: 9, 97, 98, 99, 999.9, -1, -999 and so on.
HIGH_CODES = frozenset(
    round(10**digits - offset, 2) for digits in range(1, 10) for offset in (0.01, 0.1, 1, 2, 3)
) | {77, 88, 777, 888}
LOW_CODES = frozenset(-code for code in HIGH_CODES) | {-1, 0}
# A code recurs, is in a minority of rows, and its distance from the other values is this
# fraction of the range of the nearest tenth of them. That holds on a logarithmic scale too.
MIN_CODE_ROWS, MAX_CODE_FRACTION, MIN_CODE_GAP = 3, 0.3, 0.6
# Wider input is a matrix of pixels or features, in which no codes are looked for.
MAX_CODE_COLUMNS = 256
# Zero is also an ordinary value, so it is a code only up to this fraction of rows.
MAX_ZERO_FRACTION = 0.1


def mask_outliers(values: Floats) -> Floats:
    """Return `values`, (n, d), as float64 with NaN for outliers and infinite values."""
    masked = np.where(np.isfinite(values), values, np.nan).astype(np.float64)
    if len(values) < MIN_ROWS:
        return masked
    ordered, counts = np.sort(masked, axis=0), np.isfinite(masked).sum(axis=0)
    trim = np.minimum(1 + counts // 100, counts // 4)
    low, high = np.take_along_axis(ordered, np.array([trim, counts - 1 - trim]), axis=0)
    margin = np.where(high > low, OUTLIER_RANGES * (high - low), np.inf)
    masked[(masked < low - margin) | (masked > high + margin)] = np.nan
    return masked


@dataclass(frozen=True, eq=False)
class RobustScale:
    """The sample's moments without outliers, for the m columns that are standardized."""

    mean: Floats  # (m,)
    deviation: Floats  # (m,)
    factor: Floats  # (m,) multiplies the scale: see MAX_JUMP and MULTIMODAL_DEVIATION

    def adjust(self, scaler: Scaler, is_standardized: Bools) -> Scaler:
        """Return `scaler`, fitted on all rows, with these moments where outliers inflate it."""
        mean, scale = scaler.mean.copy(), scaler.scale.copy()
        is_inflated = (self.deviation > 0) & (
            scale[is_standardized] > MAX_INFLATION * self.deviation
        )
        inflated = np.flatnonzero(is_standardized)[is_inflated]
        mean[inflated], scale[inflated] = self.mean[is_inflated], self.deviation[is_inflated]
        scale[is_standardized] *= self.factor
        return replace(scaler, mean=mean, scale=scale)


def estimate_robust_scale(
    sample: Batch, is_standardized: Bools, config: PreprocessingConfig
) -> RobustScale | None:
    """Return the `RobustScale` of the transformed `sample`, or None if nothing is standardized."""
    if not is_standardized.any():
        return None
    row_count = int(np.clip(SCALE_VALUES // len(is_standardized), 1024, SCALE_ROWS))
    values = sample.features[:row_count]
    is_complete = np.isfinite(values).all(axis=1)
    values = values[is_complete][:, is_standardized]
    if len(values) < MIN_ROWS or sample.weights is None:
        return None
    masked = mask_outliers(values)
    weights = sample.weights[:row_count][is_complete, None] * np.isfinite(masked)
    weights /= weights.sum(axis=0)
    mean = np.nansum(weights * masked, axis=0)
    deviation = np.sqrt(np.nansum(weights * (masked - mean) ** 2, axis=0))
    other_fraction = np.maximum((values != np.median(values, axis=0)).mean(axis=0), 1 / len(values))
    factor = np.maximum(1, 1 / (MAX_JUMP * np.sqrt(other_fraction)))
    factor[np.isin(np.flatnonzero(is_standardized), config.multimodal_indices)] /= (
        MULTIMODAL_DEVIATION
    )
    if config.options.standardize:  # which asks for unit variance
        factor[:] = 1
    return RobustScale(mean, deviation, factor)


def find_missing_codes(values: Floats) -> list[tuple[int, float]]:
    """Return the (column, value) pairs that stand for a missing value in `values`, (n, d).

    Zero is one only if its rows are like all others in the other columns.
    """
    codes, bins = [], None
    for index, column in enumerate(values.T):
        distinct, counts = np.unique(column[np.isfinite(column)], return_counts=True)
        is_rare = (counts >= MIN_CODE_ROWS) & (counts <= MAX_CODE_FRACTION * len(column))
        if not is_rare.any():
            continue
        candidates = distinct[is_rare].tolist()
        high_count = _count_isolated(distinct, HIGH_CODES.intersection(candidates))
        remaining = distinct[: len(distinct) - high_count]
        low_codes = {-code for code in LOW_CODES.intersection(candidates)}
        low_count = _count_isolated(-remaining[::-1], low_codes)
        for code in (*distinct[:low_count], *distinct[len(remaining) :]):
            if code == 0:
                bins = bin_quantiles(values) if bins is None else bins
                is_zero, others = column == 0, np.delete(bins, index, axis=1)
                is_testable = others.size and is_zero.sum() >= MIN_ROWS / 2
                is_rare_zero = is_testable and is_zero.mean() <= MAX_ZERO_FRACTION
                if not is_rare_zero or is_dependent(is_zero, others):
                    continue
            codes.append((index, float(code)))
    return codes


def _count_isolated(distinct: Floats, codes: frozenset[float] | set[float]) -> int:
    """Return how many of the last of ascending `distinct` are `codes` far above the rest."""
    isolated_count = 0
    for count in range(1, len(distinct) - 1):
        if float(distinct[-count]) not in codes:
            break
        gap, steps = distinct[-count] - distinct[-count - 1], np.diff(distinct[:-count])
        span = steps[-max(1, len(steps) // 10) :].sum()
        is_dense = np.median(steps) <= 1 or len(steps) >= MIN_ROWS  # unlike prices 19, 29 and 99
        if is_dense and gap > max(MIN_CODE_GAP * span, 2.5 * np.median(steps)):
            isolated_count = count
    return isolated_count


def check_no_totals_row(values: Floats, columns: list[int], statistics: ColumnStatistics) -> None:
    """Raise `DataError` if the maximum of most of `columns` is the sum of the other rows.

    `values`, (n, d), are sampled rows, from which the sums are estimated.
    """
    amounts = [index for index in columns if statistics.minimum[index] >= 0]
    match_count = 0
    for index in amounts:
        column, maximum = values[:, index], statistics.maximum[index]
        others = column[np.isfinite(column) & (column < maximum)].astype(np.float64)
        missing = statistics.missing_counts.get(index)
        row_count = statistics.row_count - 1 - (missing.count if missing else 0)
        if len(others) >= MIN_ROWS and others.any():
            error = others.std() * np.sqrt(max(1 / len(others) - 1 / row_count, 0))
            tolerance = min(4 * error + others.mean() / 1000, others.mean() / 4)
            match_count += abs(maximum / row_count - others.mean()) <= tolerance
    if match_count > len(amounts) / 2:
        raise DataError(
            "The table has a totals row: the largest value of each amount is the sum of the other "
            "rows. Remove that row."
        )
