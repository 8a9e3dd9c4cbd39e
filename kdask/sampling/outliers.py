"""Detection of outliers: rows so far from the others that they get no center."""

import numpy as np

from kdask.core.types import Bools, Floats, Ints
from kdask.kernels.distances import compute_squared_distances, make_tiles

# A row is a candidate outlier if it is far from all anchor rows in two of three sets of this size.
ANCHORS_PER_SET = 64
# Anchors are dense in low dimensions, so a second fence is computed from only this many.
SPARSE_ANCHOR_COUNT = 24
# The fence is the 90th percentile distance plus this multiple of its excess over the median.
ANCHOR_FENCE_FACTOR, CLUSTER_FENCE_FACTOR = 6.0, 3.0
# Candidates with this many neighbors in the sample are kept as inliers.
MIN_DENSE_NEIGHBORS = 30
# Those neighbors must be this fraction of the candidates within three times the radius; otherwise
# they are background noise.
MIN_DENSE_FRACTION = 0.4
# Limits on the size of the pairwise distance tables.
MAX_CANDIDATES, MAX_INLIER_ROWS = 2_000, 4_096
# Distances to anchors are computed in slices of this many values, which fit in the CPU cache.
SLICE_VALUES = 3 * 2**16
# The anchor sets already allow for clusters of this size.
DEFAULT_MIN_CLUSTER_SIZE = 10


def _compute_upper_fence(radii: Floats, factor: float) -> float:
    """Return the 90th percentile of `radii` plus `factor` times its excess over the median."""
    median, upper = np.quantile(radii, [0.5, 0.9])
    return float(upper + factor * max(upper - median, 0.02 * upper))


def detect_outliers(points: Floats, weights: Floats, min_cluster_weight: float) -> Bools:
    """Return an (n,) mask of the `points` (n, d) that are distant and too sparse to be a cluster.

    `points` are in sample coordinates and random order, so the first rows serve as random anchors.
    `weights` (n,) are sampling weights, in the same units as `min_cluster_weight`.
    """
    row_count = len(points)
    is_outlier = np.zeros(row_count, np.bool_)
    if row_count < 12:
        return is_outlier
    # With a larger min_cluster_size, groups that contain a few anchors must be excluded too.
    anchor_count = min(row_count, 3 * ANCHORS_PER_SET)
    expected_anchors = anchor_count * max(
        0.0, min_cluster_weight / float(weights.sum()) - DEFAULT_MIN_CLUSTER_SIZE / row_count
    )
    rank = 1 + int(np.ceil(min(2.5 * expected_anchors, anchor_count / 4)))
    radii = np.sqrt(
        np.sort(_compute_anchor_distances_sq(points, anchor_count, 2 * rank + 1), axis=0)[rank]
    )
    typical_radius = np.quantile(radii, 0.9)
    if not typical_radius:
        return is_outlier
    sparse_distances = np.sqrt(
        compute_squared_distances(
            make_tiles(points[:MAX_INLIER_ROWS]),
            min(row_count, MAX_INLIER_ROWS),
            points[:SPARSE_ANCHOR_COUNT],
        )
    )
    fence = max(
        _compute_upper_fence(radii, ANCHOR_FENCE_FACTOR),
        _compute_upper_fence(sparse_distances.min(axis=0), CLUSTER_FENCE_FACTOR),
    )
    candidates = np.flatnonzero(radii > fence)
    candidates = candidates[np.argsort(-radii[candidates], kind="stable")[:MAX_CANDIDATES]]
    if not len(candidates):
        return is_outlier
    # The tail of a cluster is far from anchors, but not from the cluster's other rows.
    inliers = points[np.flatnonzero(radii <= fence)[:MAX_INLIER_ROWS]]
    to_inliers = np.sqrt(
        compute_squared_distances(make_tiles(inliers), len(inliers), points[candidates]).min(axis=1)
    )
    candidates, to_inliers = candidates[to_inliers > fence], to_inliers[to_inliers > fence]
    distances_sq = compute_squared_distances(
        make_tiles(points[candidates]), len(candidates), points[candidates]
    )
    is_neighbor, is_nearby = (
        distances_sq <= np.maximum(typical_radius, to_inliers * fraction)[:, None] ** 2
        for fraction in (0.25, 0.75)
    )
    # If no row reaches min_cluster_weight alone, the weight test is sufficient.
    has_enough_rows = (weights.max() < min_cluster_weight) | (
        is_neighbor.sum(axis=1) >= MIN_DENSE_NEIGHBORS
    )
    is_concentrated = is_neighbor.sum(axis=1) >= MIN_DENSE_FRACTION * is_nearby.sum(axis=1)
    is_dense = (
        (is_neighbor @ weights[candidates] >= min_cluster_weight)
        & has_enough_rows
        & is_concentrated
    )
    is_outlier[candidates] = ~(is_neighbor & is_dense).any(axis=1)
    return is_outlier


def _compute_anchor_distances_sq(points: Floats, anchor_count: int, set_count: int) -> Floats:
    """Return (set_count, n) squared distances from `points` to the nearest anchor of each set.

    `points` (n, d) are in sample coordinates. The first `anchor_count` are the anchors, assigned to
    the sets round-robin. An anchor's distance to itself is ignored.
    """
    nearest = np.empty((set_count, len(points)), np.float32)
    step = max(anchor_count, SLICE_VALUES // max(points.shape[1], anchor_count))
    for start in range(0, len(points), step):
        rows = points[start : start + step]
        distances_sq = compute_squared_distances(make_tiles(rows), len(rows), points[:anchor_count])
        if not start:
            np.fill_diagonal(distances_sq, np.inf)
        nearest[:, start : start + step] = [
            distances_sq[i::set_count].min(axis=0) for i in range(set_count)
        ]
    return nearest


def compute_outlier_radii_sq(distances_sq: Floats, labels: Ints, k: int) -> Floats:
    """Return the (k,) squared radii beyond which a row is an outlier of its cluster.

    `distances_sq` (n,) are to the centers in `labels` (n,), in any one coordinate system.
    """
    radii = np.sqrt(distances_sq)
    groups = (radii[labels == j] for j in range(k))
    fences = [_compute_upper_fence(g, CLUSTER_FENCE_FACTOR) if len(g) else 0.0 for g in groups]
    return np.array(fences) ** 2
