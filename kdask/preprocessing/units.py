"""Whether a table's columns share a unit, and which of them are long-tailed amounts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kdask.core.types import Bools, Floats
from kdask.preprocessing.names import are_placeholders, names_share_unit

# Spreads within the first factor are of one unit, and beyond the second they are not.
SIMILAR_SPREAD, DISSIMILAR_SPREAD = 2.0, 5.0
# Columns whose means differ by this many of the largest deviation measure different things.
MAX_MEAN_DISTANCE = 30.0
# With more columns, one unit leaves some nearly constant, as the corners of images are.
WIDE_COLUMNS = 16
# Fewer columns could be in order of spread, or have overlapping ranges, by chance.
MIN_SERIES_COLUMNS = 7
# Adjacent columns that correlate this well are samples of one curve, such as a spectrum.
CURVE_CORRELATION = 0.9
# A long-tailed amount's large values are this many times its small ones, and as much sparser.
MIN_TAIL_RATIO, MIN_SPACING_RATIO = 8.0, 3.0
# Counts with no more distinct values have no tail.
MIN_TAIL_CARDINALITY = 12


class Scaling(NamedTuple):
    """How a table's numeric columns are scaled."""

    standardize: bool
    is_logged: Bools  # (d,)
    is_ambiguous: bool = False  # the values allow both, so the names decided


def infer_scaling(names: Sequence[str] | None, values: Floats) -> Scaling:
    """Return the scaling for sampled `values`, (n, d), in which outliers are NaN."""
    values = _fill_missing(values)
    spreads, unchanged = values.std(axis=0), Scaling(False, np.zeros(values.shape[1], bool))
    if np.count_nonzero(spreads) < 2 or (names and names_share_unit(names)):
        return unchanged
    is_series, means = len(spreads) >= MIN_SERIES_COLUMNS, values.mean(axis=0)
    # Principal components are centered, and each is narrower than the last.
    is_pca = (np.abs(means) < spreads / 4).all() and (spreads[1:] < 1.1 * spreads[:-1]).all()
    if (is_series and is_pca) or (len(spreads) > WIDE_COLUMNS and _is_curve(values - means)):
        return unchanged
    is_logged = np.array([is_long_tailed(column) for column in values.T])
    has_one_resolution = np.ptp((values % 1).any(axis=0).astype(int)) == 0
    low, high = np.quantile(values, [0.02, 0.98], axis=0)
    if is_series and has_one_resolution and low.min() >= 0 and low.max() < high.min():
        is_logged[:] = is_logged.mean() > 1 / 3  # one quantity gets one treatment
    is_logged &= not has_one_resolution or is_logged.mean() > 1 / WIDE_COLUMNS
    standardized, disparity = Scaling(True, is_logged), _compute_disparity(spreads)
    # Distant clusters widen a column's spread, but not the length that its values cover.
    local_disparity = min(disparity, _compute_disparity(compute_covered_lengths(values)))
    is_distant = np.ptp(means) > MAX_MEAN_DISTANCE * spreads.max() and disparity > SIMILAR_SPREAD
    if is_logged.mean() > 0.5 or is_distant or local_disparity > DISSIMILAR_SPREAD:
        return standardized
    is_similar = disparity <= SIMILAR_SPREAD or (is_series and has_one_resolution)
    if len(spreads) > WIDE_COLUMNS or (is_similar and not is_logged.any()):
        return unchanged
    if not has_one_resolution:
        return standardized
    is_unnamed = not names or are_placeholders(names)
    return (unchanged if is_unnamed else standardized)._replace(is_ambiguous=True)


def _fill_missing(values: Floats) -> Floats:
    """Return `values` as float64, with missing values replaced by others of their column."""
    filled, is_finite = values.astype(np.float64), np.isfinite(values)
    for index in np.flatnonzero(~is_finite.all(axis=0)):
        mask = is_finite[:, index]
        filled[~mask, index] = np.resize(filled[mask, index], (~mask).sum())
    return filled


def _compute_disparity(sizes: Floats) -> float:
    """Return the largest of `sizes` over a typical small positive one."""
    quantile = 0.5 if len(sizes) > WIDE_COLUMNS else 0.2
    return float(sizes.max() / np.quantile(sizes[sizes > 0], quantile, method="lower"))


def compute_covered_lengths(values: Floats, bin_count: int = 20) -> Floats:
    """Return the length that each column's values cover, without the gaps between clusters."""
    edges = np.quantile(values, np.linspace(0, 1, bin_count + 1), axis=0)
    widths = np.median(np.diff(edges, axis=0), axis=0)
    # Ties leave bins of zero width. Such a column covers its range, coarsely.
    return np.where(widths > 0, bin_count * widths, np.ptp(values, axis=0))


def _is_curve(centered: Floats) -> bool:
    """Return whether most columns follow their neighbor, and no other is far wider than those."""
    norms = np.linalg.norm(centered, axis=0)
    products = np.einsum("ij,ij->j", centered[:, 1:], centered[:, :-1])
    is_smooth = products > CURVE_CORRELATION * norms[1:] * norms[:-1]
    widest = np.minimum(norms[1:], norms[:-1])[is_smooth].max(initial=0)
    return bool(is_smooth.mean() > 0.75 and norms.max() < SIMILAR_SPREAD * widest)


def is_long_tailed(values: Floats) -> bool:
    """Return whether sampled `values` are amounts that differ by factors, as incomes do."""
    positive = values[np.isfinite(values) & (values > 0)]
    # An amount may have a few refunds.
    if np.mean(values < 0) > 0.02 or len(np.unique(positive)) <= MIN_TAIL_CARDINALITY:
        return False
    q1, q5, q20, q80, q95, q99 = np.percentile(positive, [1, 5, 20, 80, 95, 99])
    is_sparser = q99 - q80 > MIN_SPACING_RATIO * (q20 - q1)
    return bool(q99 > 1 and q95 > MIN_TAIL_RATIO * q5 and is_sparser)  # not a fraction
