"""Detection of groups of new rows that the data of an earlier fit did not have.

The earlier rows are not available, only aggregates. The new rows are over-segmented, segments that
are not separated are merged, and each remaining group is tested: had the earlier data contained it,
the earlier centers would lie closer to it, and their clusters would have had more distant rows.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kdask.core.types import Bools, Floats, Ints
from kdask.kernels.clusters import compute_cluster_means
from kdask.kernels.distances import compute_squared_distances, make_tiles
from kdask.selection.segments import MIN_SEGMENT_ROWS, Segmentation, compute_separation

# Centers are added in rounds, so that a large or distant group does not attract every candidate.
# Each candidate is the mean of a seed row's nearest neighbors, and must capture as many rows.
ROUND_COUNT, SEEDS_PER_ROUND, SEED_NEIGHBORS = 2, 256, 8
MAX_SEGMENTS, SEGMENT_ITERATIONS = 64, 4
# In standard deviations. The halves of a Gaussian are 2.65 apart, and those of a uniform 3.46.
MIN_SEPARATION, MIN_NEW_SEPARATION = 3.0, 4.0
# Two new groups are also one cluster if their means are closer than both of these multiples: of
# the earlier clusters' median distance, and of the typical distance between neighboring earlier
# centers. That keeps the earlier granularity, unless the groups are separated by the last value.
MIN_SPACING_PER_RADIUS, MIN_RELATIVE_SPACING, MAX_MERGED_SEPARATION = 1.2, 0.95, 7.0
# Earlier centers from which that typical distance is estimated.
SPACING_CENTERS = 100
# A new cluster's earlier share is at most this fraction of its current share.
MAX_EARLIER_FRACTION = 1 / 3
# The p-value of that increase for a part of a new cluster, and for the whole. The second is a
# false discovery rate of 2% over `MAX_SEGMENTS` tests, in the procedure of Benjamini and Hochberg.
MAX_PART_P_VALUE, MAX_P_VALUE_PER_RANK = 0.07, 0.02 / MAX_SEGMENTS
# An estimate of an earlier fraction is ignored if its error exceeds this multiple of the current.
MAX_RELATIVE_ERROR = 2.0
# A group is scattered noise unless a center of its own leaves at most the first fraction of its
# inertia; or the second, if it is wider than this multiple of every earlier cluster.
MAX_INERTIA_FRACTION, MAX_WIDE_INERTIA_FRACTION, MAX_RELATIVE_WIDTH = 0.85, 0.6, 1.25


@dataclass(frozen=True, eq=False)
class EarlierClusters:
    """The aggregates of the earlier fit, in the coordinates of the new points."""

    centers: Floats  # (k, d)
    shares: Floats  # (k,) fractions of the total weight
    row_count: float  # rows on which the centers were fitted
    median_distances: Floats  # (k,)
    outlier_radii: Floats  # (k,)
    tail_radii: Floats  # (levels, k)
    tail_fractions: Floats  # (levels, k) of each cluster's rows, beyond `tail_radii`
    distance_row_count: float  # rows from which the distances were estimated

    def compute_spacing(self, label: int) -> float:
        """Return the distance from center `label` to the nearest other, or infinity at k = 1."""
        distances = np.linalg.norm(self.centers - self.centers[label], axis=1)
        return float(np.delete(distances, label).min(initial=np.inf))


@dataclass(frozen=True, eq=False)
class AssignedPoints:
    """New points with their nearest earlier centers."""

    points: Floats  # (n, d) float32
    weights: Floats  # (n,) summing to 1
    labels: Ints  # (n,)
    distances: Floats  # (n,)
    sphere_center: Floats | None  # (d,) of the unit sphere, under the cosine metric

    def project_centers(self, means: Floats) -> Floats:
        """Return `means` (k, d), moved onto the sphere under the cosine metric."""
        if self.sphere_center is None:
            return means
        offsets = means - self.sphere_center
        radius = np.linalg.norm(self.points[0] - self.sphere_center)
        lengths = np.maximum(np.linalg.norm(offsets, axis=1, keepdims=True), 1e-30)
        projected: Floats = self.sphere_center + offsets * (radius / lengths)
        return projected

    def compute_mean(self, indices: Ints) -> Floats:
        """Return the (d,) weighted mean of the points at `indices`."""
        mean: Floats = np.average(self.points[indices], axis=0, weights=self.weights[indices])
        return mean


class NovelRows(NamedTuple):
    """The rows that the earlier clusters do not account for."""

    groups: list[Ints]  # the indices of each compact group, largest first
    is_noise: Bools  # (n,) in a scattered group


def find_new_clusters(
    rows: AssignedPoints, earlier: EarlierClusters, min_share: float, seed: int
) -> NovelRows:
    """Return the groups of `rows` that are new relative to `earlier` and have `min_share`."""
    k, is_noise = len(earlier.centers), np.zeros(len(rows.points), np.bool_)
    if len(rows.points) <= SEED_NEIGHBORS or not rows.distances.any():
        return NovelRows([], is_noise)
    segments = _fit_segments(rows, earlier, np.random.default_rng(seed))
    segmentation = Segmentation(rows.points, np.where(segments < 0, rows.labels, k + segments), k)
    groups = segmentation.merge_segments(MIN_SEPARATION)
    is_residual = np.ones(len(rows.points), np.bool_)
    for group in groups:
        is_residual[group] = False

    def compute_p_value(group: Ints) -> float:
        """Test whether the share of the rows at `group` has risen from almost nothing."""
        share, n = rows.weights[group].sum(), len(rows.points)
        earlier_share, variance = _estimate_earlier_share(rows, earlier, group, is_residual)
        pooled = (share * n + earlier_share * earlier.row_count) / (n + earlier.row_count)
        variance += float(pooled * (1 - pooled)) * (1 / n + 1 / earlier.row_count)
        if earlier_share >= MAX_EARLIER_FRACTION * share:
            return 1.0
        return math.erfc((share - earlier_share) / math.sqrt(2 * variance)) / 2

    parts = [group for group in groups if compute_p_value(group) < MAX_PART_P_VALUE]
    probes = np.arange(k)[:: 1 + k // SPACING_CENTERS]
    max_spacing = min(
        MIN_SPACING_PER_RADIUS * np.median(earlier.median_distances),
        MIN_RELATIVE_SPACING * np.median([earlier.compute_spacing(label) for label in probes]),
    )
    joined = _join_parts(rows, parts, float(max_spacing))
    joined = [group for group in joined if rows.weights[group].sum() >= min_share]
    p_values = np.array([compute_p_value(group) for group in joined])
    is_below = np.sort(p_values) <= MAX_P_VALUE_PER_RANK * np.arange(1, len(joined) + 1)
    compact = []
    for index in np.argsort(p_values)[: np.flatnonzero(is_below).max(initial=-1) + 1]:
        if _is_compact(rows, earlier, joined[index]):
            compact.append(joined[index])
        else:
            is_noise[joined[index]] = True
    return NovelRows(sorted(compact, key=lambda group: -rows.weights[group].sum()), is_noise)


def _fit_segments(rows: AssignedPoints, earlier: EarlierClusters, rng: np.random.Generator) -> Ints:
    """Add centers to the fixed earlier ones; return each row's added center, or -1 for none."""
    points, n, earlier_sq = rows.points, len(rows.points), rows.distances**2
    tiles, current_sq = make_tiles(points), earlier_sq.astype(np.float32)
    scales_sq = np.maximum(earlier.median_distances[rows.labels], 1e-15) ** 2
    centers = np.empty((0, points.shape[1]), np.float32)
    for _ in range(ROUND_COUNT):
        # A group beside a narrow cluster is distant only in relation to that cluster's radius.
        seeds = [
            rng.choice(np.argsort(-distances_sq)[: max(1, n // divisor)], SEEDS_PER_ROUND // 4)
            for distances_sq in (current_sq, current_sq / scales_sq)
            for divisor in (3, 20)
        ]
        table = compute_squared_distances(tiles, n, points[np.unique(seeds)])
        # In many dimensions, one row is farther from its cluster's rows than an earlier center is.
        neighbors = (np.argpartition(row, SEED_NEIGHBORS)[:SEED_NEIGHBORS] for row in table)
        candidates = rows.project_centers(np.array([points[item].mean(0) for item in neighbors]))
        table = compute_squared_distances(tiles, n, candidates)
        centers = np.vstack([centers, candidates[_select_centers(table, current_sq, rows.weights)]])
    labels = np.full(n, -1)
    for _ in range(SEGMENT_ITERATIONS):
        if not len(centers):
            break
        table = compute_squared_distances(tiles, n, centers)
        labels = np.where(table.min(axis=0) < earlier_sq, table.argmin(axis=0), -1)
        weights = rows.weights * (labels >= 0)
        means = compute_cluster_means(points, weights, np.maximum(labels, 0), centers)
        counts = np.bincount(labels[labels >= 0], minlength=len(centers))
        centers = rows.project_centers(means[counts >= MIN_SEGMENT_ROWS])
    return labels


def _select_centers(table: Floats, distances_sq: Floats, weights: Floats) -> list[int]:
    """Return the rows of `table` (candidates, n) that greedily reduce `distances_sq` (n,) most.

    `distances_sq` is reduced in place.
    """
    # A gain can only fall, so a stale one is an upper bound and is recomputed when it leads.
    gains, selected = np.full(len(table), np.inf), list[int]()
    while len(selected) < MAX_SEGMENTS // ROUND_COUNT and gains.max() > 0:
        best = int(gains.argmax())
        reductions = np.maximum(distances_sq - table[best], 0)
        gains[best] = reductions @ weights if np.count_nonzero(reductions) >= SEED_NEIGHBORS else 0
        if gains[best] == gains.max() > 0:
            selected.append(best)
            gains[best] = 0
            np.minimum(distances_sq, table[best], out=distances_sq)
    return selected


def _estimate_earlier_share(
    rows: AssignedPoints, earlier: EarlierClusters, group: Ints, is_residual: Bools
) -> tuple[float, float]:
    """Estimate the share of the earlier data that was like the rows at `group`, and its variance.

    Each earlier cluster is taken as a mixture of its rows in `group` and its other new rows. The
    mixing fraction follows from its center or from its tails, whichever gives the lowest upper
    bound. `is_residual` (n,) marks the rows that are in no group.
    """
    share, variance, group_mean = 0.0, 0.0, rows.compute_mean(group)
    for label in np.unique(rows.labels[group]):
        members = np.flatnonzero(rows.labels == label)
        in_group = np.isin(members, group)
        part, others = members[in_group], members[~in_group]
        estimates = [
            *_estimate_from_center(rows, earlier, label, part, others, group_mean),
            *_estimate_from_tails(rows, earlier, label, part, others[is_residual[others]]),
        ]
        # Without a useful estimate, the fraction is taken to be unchanged.
        current = rows.weights[part].sum() / rows.weights[members].sum()
        fraction, fraction_variance = min(
            (item for item in estimates if item[1] < (MAX_RELATIVE_ERROR * current) ** 2),
            key=lambda item: max(item[0], 0) + 2 * item[1] ** 0.5,
            default=(current, 0.0),
        )
        share += earlier.shares[label] * fraction
        variance += earlier.shares[label] ** 2 * fraction_variance
    return max(float(share), 0.0), float(variance)


def _estimate_from_center(
    rows: AssignedPoints,
    earlier: EarlierClusters,
    label: int,
    part: Ints,
    others: Ints,
    group_mean: Floats,
) -> list[tuple[float, float]]:
    """Return the fraction of `part`, mixed with `others`, that puts the mean at center `label`.

    The means are compared along the direction to `group_mean`. The result is a list with the
    estimate and its variance, or an empty list if it is undefined.
    """
    if len(others) < MIN_SEGMENT_ROWS:
        return []
    center, mean = earlier.centers[label], rows.compute_mean(others)
    direction = group_mean - mean
    if rows.sphere_center is not None:
        # A normalized center has lost its length, so only the tangent components are informative.
        normal = center - rows.sphere_center
        direction -= normal * (direction @ normal) / (normal @ normal)
    residuals = rows.points[others] - mean
    # The sampling error of `mean` is in both factors of each product below.
    bias = (residuals**2).sum() / (len(others) - 1) / len(others)
    length_sq = (rows.compute_mean(part) - mean) @ direction
    if (length_sq := max(length_sq - bias, length_sq / 2)) <= 0:
        return []
    earlier_count = max(1.0, earlier.shares[label] * earlier.row_count)
    variance = (residuals @ direction / length_sq).var(ddof=1)
    fraction = ((center - mean) @ direction - bias) / length_sq
    return [(float(fraction), float(variance * (1 / earlier_count + 1 / len(others))))]


def _estimate_from_tails(
    rows: AssignedPoints, earlier: EarlierClusters, label: int, part: Ints, others: Ints
) -> list[tuple[float, float]]:
    """Like `_estimate_from_center`, with an estimate from each tail that most of `part` is in."""
    count = max(1.0, earlier.shares[label] * earlier.distance_row_count)
    estimates = []
    for radius, rate in zip(
        earlier.tail_radii[:, label], earlier.tail_fractions[:, label], strict=True
    ):
        part_rate = np.mean(rows.distances[part] > radius)
        other_rate = np.sum(rows.distances[others] > radius) / max(len(others), 1)
        variance = (rate + 1 / count) / count
        # The earlier tail alone is an upper bound, which the tail of `others` can tighten.
        for subtracted, error in ((0, 0), (other_rate, other_rate / max(len(others), 1))):
            if (contrast := part_rate - subtracted) >= 0.5:
                fraction = max(rate - subtracted, 0) / contrast
                estimates.append((float(fraction), float((variance + error) / contrast**2)))
    return estimates


def _join_parts(rows: AssignedPoints, parts: list[Ints], max_spacing: float) -> list[Ints]:
    """Return `parts`, joining those that are unseparated or have means within `max_spacing`."""

    def compute_cost(first: Ints, second: Ints) -> float:
        """Return a value below 1 if the rows at `first` and `second` are one cluster."""
        separation = compute_separation(rows.points[first], rows.points[second])
        means = np.array([rows.compute_mean(first), rows.compute_mean(second)])
        spacing = np.linalg.norm(np.diff(rows.project_centers(means), axis=0))
        is_close = spacing < max_spacing
        return separation / (MAX_MERGED_SEPARATION if is_close else MIN_NEW_SEPARATION)

    groups = dict(enumerate(parts))
    costs = {(i, j): compute_cost(groups[i], groups[j]) for i in groups for j in range(i)}
    while costs and min(costs.values()) < 1:
        pair = min(costs, key=costs.__getitem__)
        joined = np.concatenate([groups.pop(index) for index in pair])
        costs = {other: cost for other, cost in costs.items() if not set(other) & set(pair)}
        costs |= {(pair[0], j): compute_cost(joined, group) for j, group in groups.items()}
        groups[pair[0]] = joined
    return list(groups.values())


def _is_compact(rows: AssignedPoints, earlier: EarlierClusters, group: Ints) -> bool:
    """Return whether the rows at `group` are a cluster, as opposed to scattered noise."""
    center = rows.project_centers(rows.compute_mean(group)[None])
    # The factor gives leave-one-out distances.
    distances = np.linalg.norm(rows.points[group] - center, axis=1) * (1 + 1 / (len(group) - 1))
    is_wide = np.median(distances) > MAX_RELATIVE_WIDTH * earlier.median_distances.max()
    max_fraction = MAX_WIDE_INERTIA_FRACTION if is_wide else MAX_INERTIA_FRACTION
    return bool((distances**2).sum() < max_fraction * (rows.distances[group] ** 2).sum())
