"""Detection of rare clusters: compact, isolated groups among rows far from every center."""

from dataclasses import dataclass

import numpy as np

from kdask.core.types import Bools, Floats, Ints
from kdask.kernels.clusters import compute_assigned_distances, rank_nearest_centers
from kdask.kernels.distances import compute_squared_distances, make_tiles

# The weight of the rows around a rare cluster may be at most this fraction of its own.
MAX_SURROUNDING_FRACTION = 0.1
# A cluster's tail lies just beyond its outlier radius. A rare cluster's median must exceed that
# radius by this many interquartile ranges.
MIN_CLEARANCE_IQRS = 1.5
# Limits on the running time.
MAX_RARE_CLUSTERS, MAX_FAILED_SEEDS, GROWTH_ITERATIONS = 64, 16, 5
# Distinct rows needed to distinguish a cluster from one duplicated row.
MIN_DISTINCT_ROWS = 10
# Distinct rows needed to estimate a boundary; fewer can be close by chance in a heavy tail.
MIN_BOUNDARY_ROWS = 20
# The tail probability falls tenfold between these quantiles, which need this many rows to estimate.
# After this many more such intervals it is at most one in a million.
TAIL_QUANTILES, MIN_TAIL_ROWS, MIN_TAIL_DECADES = (0.98, 0.998), 500, 4
# With fewer features, background noise beside a cluster would pass the tail test.
MIN_TAIL_TEST_FEATURES = 6


@dataclass(frozen=True, eq=False)
class RareCluster:
    """A rare cluster's center and its sampled rows."""

    center: Floats  # (d,) in scaled space
    rows: Floats  # (n, d) in feature space
    weights: Floats  # (n,) sampling weights
    row_indices: Ints | None  # (n,) each row's index in the input


def find_isolated_groups(
    distant_points: Floats,
    weights: Floats,
    inliers: Floats,
    inlier_weights: Floats,
    centers: Floats,
    outlier_radii_sq: Floats,
    min_cluster_weight: float,
    min_rows: int,
) -> list[Ints]:
    """Return the indices into `distant_points` of each compact, isolated group.

    A group grows from a dense seed. It is compact if its median radius is under an eighth of the
    distance to the nearest center, or within that center's outlier radius. It is isolated if little
    other weight lies within half that distance or, if it has `MIN_BOUNDARY_ROWS`, within 6 radii.

    Parameters
    ----------
    distant_points, weights
        (n, d) rows beyond their cluster's outlier radius, and their (n,) sampling weights.
    inliers, inlier_weights
        (m, d) sample rows, and their (m,) sampling weights, which are 0 for distant rows.
    centers, outlier_radii_sq
        (k, d) centers and their (k,) squared outlier radii. These and all rows are in sample
        coordinates.
    min_cluster_weight, min_rows
        The minimum size of a group, as a weight and as a row count.
    """
    point_count, seed_size = len(distant_points), int(np.clip(min_rows, 2, MIN_DISTINCT_ROWS))
    if point_count < seed_size:
        return []
    tiles, center_tiles, inlier_tiles = (
        make_tiles(distant_points),
        make_tiles(centers),
        make_tiles(inliers),
    )
    pairwise_sq = compute_squared_distances(tiles, point_count, distant_points)
    is_duplicate = (pairwise_sq == 0).argmax(axis=1) < np.arange(point_count)
    pairwise_sq[:, is_duplicate] = np.inf
    sparsity = np.partition(pairwise_sq, seed_size - 1, axis=1)[:, seed_size - 1]
    center_distances_sq = compute_squared_distances(tiles, point_count, centers).astype(np.float64)
    nearest, to_nearest = center_distances_sq.argmin(axis=0), center_distances_sq.min(axis=0)
    sparsity = sparsity / (to_nearest + 1e-30)
    excess_distance = np.sqrt(to_nearest) - np.sqrt(outlier_radii_sq[nearest])

    (inlier_labels,) = rank_nearest_centers(inlier_tiles, len(inliers), centers, 1)
    inlier_distances_sq = compute_assigned_distances(inliers, inlier_labels, centers) ** 2

    def find_group_beyond_tail(in_ball: Bools) -> Bools | None:
        """Return a mask of the group near `in_ball`, or None unless it is far beyond the tail.

        In high dimensions a group near a cluster's outlier radius can still be far beyond the tail
        of the cluster's projection onto the group's direction.
        """
        cluster = int(center_distances_sq[:, in_ball].mean(axis=1).argmin())
        offsets = distant_points - centers[cluster]
        inlier_offsets = (
            inliers[(inlier_labels == cluster) & (inlier_weights > 0)] - centers[cluster]
        )
        for _ in range(GROWTH_ITERATIONS):
            if len(inlier_offsets) < MIN_TAIL_ROWS or in_ball.sum() < 2:
                return None
            offset_sum = offsets[in_ball].sum(axis=0)
            lower_quantile, upper_quantile = np.quantile(
                inlier_offsets @ offset_sum / in_ball.sum(), TAIL_QUANTILES
            )
            # Project each row onto the direction of the other rows' mean: in high dimensions, any
            # few rows have large projections onto their own mean.
            projections = (offsets @ offset_sum - in_ball * (offsets**2).sum(axis=1)) / (
                in_ball.sum() - in_ball
            )
            median = np.median(projections[in_ball])
            is_beyond_tail = (projections > upper_quantile) & (nearest == cluster)
            # The radius test can miss a group only if the radius is far beyond the tail.
            is_masked = 2 * upper_quantile < np.sqrt(outlier_radii_sq[cluster]) * np.linalg.norm(
                offset_sum / in_ball.sum()
            )
            if not is_masked or median < upper_quantile + MIN_TAIL_DECADES * (
                upper_quantile - lower_quantile
            ):
                return None
            in_ball = is_beyond_tail & (projections > (upper_quantile + median) / 2)
        is_group = (
            (in_ball & ~is_duplicate).sum() >= MIN_BOUNDARY_ROWS
            and weights[in_ball].sum() >= min_cluster_weight
            and weights[is_beyond_tail & ~in_ball].sum()
            <= MAX_SURROUNDING_FRACTION * weights[in_ball].sum()
            and distant_points[in_ball].var(axis=0).sum() <= 2 * inlier_offsets.var(axis=0).sum()
        )
        return in_ball if is_group else None

    def grow_group(seed: np.intp, max_radii: float, min_distinct_rows: int) -> tuple[Bools, bool]:
        """Return a mask of the ball grown from the point `seed`, and whether it is a cluster.

        Its margin is at most `max_radii` median radii. A cluster needs `min_distinct_rows`.
        """
        members = np.argsort(pairwise_sq[seed], kind="stable")[:seed_size]
        for _ in range(GROWTH_ITERATIONS):
            mean = distant_points[members].mean(axis=0, dtype=np.float64)[None]
            distances_sq = compute_squared_distances(tiles, point_count, mean)[0]
            to_centers = compute_squared_distances(center_tiles, len(centers), mean)[0]
            radius_sq = float(np.median(distances_sq[members]))
            margin = min(to_centers.min() / 4, max_radii**2 * (radius_sq + 1e-30))
            members = np.flatnonzero(distances_sq <= radius_sq + margin / 3)
        in_ball, weight = distances_sq <= radius_sq + margin, weights[members].sum()
        to_inliers = compute_squared_distances(inlier_tiles, len(inliers), mean)[0]
        inlier_weight = inlier_weights[
            to_inliers <= np.minimum(radius_sq + margin, inlier_distances_sq)
        ].sum()
        low, median, high = np.quantile(excess_distance[members], [0.25, 0.5, 0.75])
        return in_ball, bool(
            weight >= min_cluster_weight
            and median > MIN_CLEARANCE_IQRS * (high - low)
            and (~is_duplicate[members]).sum() >= min_distinct_rows
            and radius_sq <= max(to_centers.min() / 64, outlier_radii_sq[to_centers.argmin()])
            and inlier_weight + weights[in_ball].sum() - weight <= MAX_SURROUNDING_FRACTION * weight
        )

    use_tail_test = distant_points.shape[1] >= MIN_TAIL_TEST_FEATURES
    is_unvisited, is_assigned = np.isfinite(sparsity), np.zeros(point_count, np.bool_)
    groups: list[Ints] = []
    remaining_failures = MAX_FAILED_SEEDS
    while is_unvisited.any() and len(groups) < MAX_RARE_CLUSTERS:
        seed = np.flatnonzero(is_unvisited)[np.argmin(sparsity[is_unvisited])]
        in_ball, is_cluster = grow_group(seed, 6.0, MIN_BOUNDARY_ROWS)
        if not is_cluster:
            in_ball, is_cluster = grow_group(seed, np.inf, seed_size)
        if (
            not is_cluster
            and use_tail_test
            and (group := find_group_beyond_tail(in_ball)) is not None
        ):
            in_ball, is_cluster = group, True
        if is_cluster and not is_assigned[in_ball].any():
            groups.append(np.flatnonzero(in_ball))
            is_assigned |= in_ball
        is_unvisited[in_ball] = is_unvisited[seed] = False
        # Seeds are tried densest first, so after this many failures only noise remains.
        if not is_cluster and (remaining_failures := remaining_failures - 1) == 0:
            break
    return groups
