"""Float32 operations on sample points and their clusters.

Points and centers are both in sample coordinates or both PCA scores. Near-ties between centers are
decided in float32; `kdask.kmeans.assignment.MultiKAssigner` gives exact labels.
"""

from collections.abc import Sequence

import numpy as np

from kdask.core.types import Floats, Ints
from kdask.kernels.compile import jit_kernel
from kdask.kernels.distances import TILE_ROWS, compute_tile_distances, make_tiles
from kdask.kernels.nearest import find_two_smallest
from kdask.kernels.simd import allocate_aligned

# Rows are tiled in slices of this many values, which stay in the CPU cache.
SLICE_VALUES = 2**19


def as_labels(labels: Ints) -> Ints:
    """Return `labels` as contiguous int32, so that each kernel is compiled for one label type."""
    return np.ascontiguousarray(labels, np.int32)


def argsort_labels(labels: Ints, k: int) -> Ints:
    """Return the indices of a stable sort of `labels` (n,), whose values lie in [0, k)."""
    # NumPy uses radix sort only for keys of up to 16 bits, and a slower comparison sort otherwise.
    return np.argsort(labels.astype(np.min_scalar_type(k - 1)), kind="stable")


def assign_points(points: Floats, center_sets: Sequence[Floats]) -> Ints:
    """Return (sets, n) int32 labels of `points` (n, d) under each (k, d) array of `center_sets`."""
    labels = np.empty((len(center_sets), len(points)), np.int32)
    slice_rows = TILE_ROWS * (1 + SLICE_VALUES // (TILE_ROWS * points.shape[1]))
    for start in range(0, len(points), slice_rows):
        rows = points[start : start + slice_rows]
        tiles = make_tiles(rows)
        for set_labels, centers in zip(labels, center_sets, strict=True):
            set_labels[start : start + slice_rows] = rank_nearest_centers(
                tiles, len(rows), centers, 1
            )[0]
    return labels


def rank_nearest_centers(tiles: Floats, point_count: int, centers: Floats, rank_count: int) -> Ints:
    """Return (rank_count, point_count) int32 indices into `centers` (k, d), nearest first.

    `tiles` is the result of `make_tiles` on `point_count` points.
    """
    k = len(centers)
    ranked = np.empty((rank_count, len(tiles), TILE_ROWS), np.int32)
    _rank_nearest_centers(
        tiles,
        np.require(centers, np.float32, ["C", "W"]),
        np.arange(k, dtype=np.int32),
        allocate_aligned((k, TILE_ROWS)),
        np.empty((2, TILE_ROWS), np.float32),
        ranked,
    )
    return ranked.reshape(rank_count, -1)[:, :point_count]


@jit_kernel
def _rank_nearest_centers(
    tiles: Floats,
    centers: Floats,
    all_center_indices: Ints,
    table: Floats,
    minima: Floats,
    ranked: Ints,
) -> None:
    """Write center indices into `ranked` (ranks, tiles, TILE_ROWS) int32, in place.

    `table` (k, TILE_ROWS) and `minima` (2, TILE_ROWS) are float32 work arrays.
    """
    for t in range(len(tiles)):
        compute_tile_distances(tiles[t], centers, all_center_indices, table, np.intp(0))
        for rank in range(len(ranked)):
            find_two_smallest(table, all_center_indices, minima[0], minima[1], ranked[rank, t])
            for i in range(TILE_ROWS):
                table[ranked[rank, t, i], i] = np.inf


def compute_cluster_means(
    points: Floats, weights: Floats, labels: Ints, fallback: Floats
) -> Floats:
    """Return the (k, d) float32 weighted mean of `points` (n, d) in each cluster.

    `weights` and `labels` are (n,). A cluster with no weight gets its row of `fallback` (k, d).
    """
    sums, cluster_weights = (
        np.zeros(fallback.shape),
        np.bincount(labels, weights, len(fallback))[:, None],
    )
    add_rows_by_label(points, weights, as_labels(labels), sums)
    return np.divide(
        sums,
        cluster_weights,
        out=fallback.astype(np.float32),
        where=cluster_weights > 0,
        casting="unsafe",
    )


@jit_kernel
def add_rows_by_label(points: Floats, weights: Floats, labels: Ints, sums: Floats) -> None:
    """Add `weights[i] * points[i]` to row `labels[i]` of `sums` (k, d), in place."""
    for i in range(len(points)):
        total, weight = sums[labels[i]], weights[i]
        for f in range(len(total)):
            total[f] += weight * points[i, f]


def compute_assigned_distances(points: Floats, labels: Ints, centers: Floats) -> Floats:
    """Return (n,) float64 Euclidean distances from `points` (n, d) to `centers[labels]`."""
    distances_sq = np.empty(len(points))
    _fill_assigned_distances(points, as_labels(labels), centers, distances_sq)
    return np.sqrt(distances_sq)


@jit_kernel
def _fill_assigned_distances(
    points: Floats, labels: Ints, centers: Floats, distances_sq: Floats
) -> None:
    """Write squared distances from `points` to `centers[labels]` into `distances_sq` (n,)."""
    for i in range(len(points)):
        center, total = centers[labels[i]], np.float32(0.0)
        for f in range(len(center)):
            delta = points[i, f] - center[f]
            total += delta * delta
        distances_sq[i] = total
