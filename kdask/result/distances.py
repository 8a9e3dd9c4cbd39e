"""Each cluster's distances from its center at fit time, and the outlier radii that follow."""

from dataclasses import dataclass

import numpy as np

from kdask.core.privacy import MIN_GROUP_ROWS
from kdask.core.types import Floats, Ints, sum_by_group
from kdask.result.grouping import compute_group_quantiles

# Tukey's upper fence is the third quartile plus this multiple of the interquartile range. Unlike a
# high percentile, it is not raised by outliers in the fitted data.
FENCE_FACTOR = 1.5
# The radius is at least this quantile, because discrete values can have no interquartile range.
MIN_RADIUS_QUANTILE = 0.9
# The pooled ratio of fence to median counts as this many rows in each cluster's own ratio.
POOLED_ROW_COUNT = 30
# Where the tails are measured: 0 is the median distance, and 1 the outlier radius.
TAIL_LEVELS = (0.4, 1, 2, 4)
# Margins for rounding in a distance: relative to the radius, and to the center's norm.
RADIUS_RTOL, CENTER_RTOL = 1e-6, 1e-12
# Without sampled rows, the radius is this multiple of the root mean square distance. The
# tails are then assumed to be exponential, with this rate per root mean square distance.
RMS_RADIUS_FACTOR, RMS_TAIL_RATE = 3.0, 2**0.5


@dataclass(frozen=True, eq=False)
class DistanceSummary:
    """One candidate's distances from rows to their centers, in scaled space."""

    medians: Floats  # (k,)
    outlier_radii: Floats  # (k,) a more distant row is an outlier
    tail_fractions: Floats  # (len(TAIL_LEVELS), k) of the fitted rows, beyond `tail_radii`

    @property
    def tail_radii(self) -> Floats:
        """The (len(TAIL_LEVELS), k) distances at which the tails were measured."""
        return _compute_tail_radii(self.medians, self.outlier_radii)

    @property
    def outlier_fractions(self) -> Floats:
        """The (k,) fractions of the fitted rows that are outliers."""
        fractions: Floats = self.tail_fractions[TAIL_LEVELS.index(1)]
        return fractions


def summarize_distances(
    distances: Floats, labels: Ints, weights: Floats, centers: Floats, sizes: Ints
) -> DistanceSummary:
    """Summarize the (n,) `distances` of sampled rows with `labels` and positive `weights`.

    `centers` (k, d) were fitted on `sizes` (k,) rows. A cluster with fewer than `MIN_GROUP_ROWS`
    sampled rows gets the statistics of all clusters together.
    """
    k = len(centers)
    # A row pulls its own center closer. The leave-one-out distance is what a new row would have.
    distances = distances * (sizes / np.maximum(sizes - 1, 1))[labels]
    counts = np.bincount(labels, minlength=k)
    medians, fences = _compute_fences(distances, labels, weights, k)
    is_sampled = counts >= MIN_GROUP_ROWS
    (pooled_median,), (pooled_fence,) = _compute_fences(distances, labels * 0, weights, 1)
    medians = np.where(is_sampled, medians, pooled_median)
    radii = np.where(is_sampled, fences, pooled_fence)
    if (is_scalable := (is_sampled & (medians > 0))[labels]).any():
        groups = labels[is_scalable]
        ratios = distances[is_scalable] / medians[groups]
        _, (pooled_ratio,) = _compute_fences(ratios, groups * 0, weights[is_scalable], 1)
        shrinkage = np.where(is_sampled & (medians > 0), 1 / (1 + counts / POOLED_ROW_COUNT), 0)
        radii += shrinkage * (pooled_ratio * medians - radii)
    radii = _add_rounding_margin(radii, centers)
    fractions, totals = np.empty((len(TAIL_LEVELS), k)), sum_by_group(labels, weights, k)
    for level_fractions, limits in zip(fractions, _compute_tail_radii(medians, radii), strict=True):
        tail_weights = sum_by_group(labels, weights * (distances > limits[labels]), k)
        level_fractions[:] = tail_weights.sum() / totals.sum()
        np.divide(tail_weights, totals, out=level_fractions, where=is_sampled)
    return DistanceSummary(medians, radii, fractions)


def summarize_rms_distance(rms_distance: float, centers: Floats) -> DistanceSummary:
    """Return a summary for `centers` (k, d) of which only the pooled `rms_distance` is known."""
    medians = np.full(len(centers), rms_distance)
    radii = _add_rounding_margin(RMS_RADIUS_FACTOR * medians, centers)
    tails = np.exp(-RMS_TAIL_RATE * (1 + (RMS_RADIUS_FACTOR - 1) * np.array(TAIL_LEVELS)))
    return DistanceSummary(medians, radii, np.outer(tails, np.ones(len(centers))))


def _compute_tail_radii(medians: Floats, outlier_radii: Floats) -> Floats:
    """Return the (len(TAIL_LEVELS), k) distances of the tail levels."""
    return outlier_radii + np.outer(np.subtract(TAIL_LEVELS, 1), outlier_radii - medians)


def _add_rounding_margin(radii: Floats, centers: Floats) -> Floats:
    """Return `radii` (k,) widened, so that rounding flags no row at exactly that distance."""
    widened: Floats = (1 + RADIUS_RTOL) * radii + CENTER_RTOL * np.linalg.norm(centers, axis=1)
    return widened


def _compute_fences(
    distances: Floats, labels: Ints, weights: Floats, k: int
) -> tuple[Floats, Floats]:
    """Return the (k,) weighted medians and upper fences of `distances`; NaN for an empty group."""
    order = np.argsort(distances)
    quantiles = np.repeat([[0.25], [0.5], [0.75], [MIN_RADIUS_QUANTILE]], k, axis=1)
    lower, median, upper, minimum = compute_group_quantiles(
        distances[order], labels[order], weights[order], quantiles
    )
    return median, np.maximum(upper + FENCE_FACTOR * (upper - lower), minimum)
