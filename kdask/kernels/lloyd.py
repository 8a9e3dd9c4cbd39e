"""Lloyd iterations that recompute distances only to the centers that moved."""

from typing import NamedTuple

import numpy as np

from kdask.core.types import Bools, Floats, Ints
from kdask.kernels.compile import jit_internal, jit_kernel
from kdask.kernels.distances import TILE_ROWS, compute_tile_distances, gather_tile, make_tiles
from kdask.kernels.nearest import find_two_smallest
from kdask.kernels.simd import allocate_aligned

# Destinations of a point other than an index into the moved centers. It needs a full search if its
# center moved so far that an unmoved center may be nearer.
UNCHANGED, NEEDS_FULL_SEARCH = -1, -2
# A cluster weight below this is rounding error left by incremental updates: the cluster is empty.
MIN_CLUSTER_WEIGHT = 1e-13


class LloydState(NamedTuple):
    """The mutable state of a k-means fit, in sample coordinates or PCA scores.

    Per-center arrays are allocated for `max_k` centers, of which the first k are in use.
    """

    points: Floats  # (n, d) float32
    tiles: Floats  # `make_tiles(points)`
    weights: Floats  # (n,) float64, summing to 1
    labels: Ints  # (n,) int32
    assigned_distance_sq: Floats  # (n,) float32, from each point to its center
    lower_bound_sq: Floats  # (n,) float32, on the distance to any other center
    centers: Floats  # (max_k, d) float32
    sums: Floats  # (max_k, d + 1) float64 weighted sum of each cluster's points, then its weight
    moved: Bools  # (max_k,) whether the center moved since the last assignment
    split_stale: Bools  # (max_k,) whether the center moved since its split was evaluated


class LloydBuffers(NamedTuple):
    """Work arrays of `iterate_lloyd`. Values are float32 and indices int32 unless noted."""

    gathered: Floats  # (TILE_ROWS, d)
    tile: Floats  # (d, TILE_ROWS)
    table: Floats  # (max_k, TILE_ROWS) squared distances
    smallest: Floats  # (TILE_ROWS,) each point's smallest squared distance
    second_smallest: Floats
    argmin: Ints
    all_center_indices: Ints  # (max_k,) arange
    moved_centers: Ints  # (max_k,)
    moved_index: Ints  # (max_k,) each center's index in `moved_centers`, or -1
    destination: Ints  # (TILE_ROWS,) index in `moved_centers`, or a negative code
    pending_rows: Ints  # (n,) intp indices of the points that need a full search

    @classmethod
    def allocate(cls, point_count: int, d: int, max_k: int) -> LloydBuffers:
        """Allocate buffers for `point_count` points with `d` features and up to `max_k` centers."""
        return cls(
            gathered=np.empty((TILE_ROWS, d), np.float32),
            tile=make_tiles(np.zeros((1, d)))[0],
            table=allocate_aligned((max_k, TILE_ROWS)),
            smallest=np.empty(TILE_ROWS, np.float32),
            second_smallest=np.empty(TILE_ROWS, np.float32),
            argmin=np.empty(TILE_ROWS, np.int32),
            all_center_indices=np.arange(max_k, dtype=np.int32),
            moved_centers=np.empty(max_k, np.int32),
            moved_index=np.empty(max_k, np.int32),
            destination=np.empty(TILE_ROWS, np.int32),
            pending_rows=np.empty(point_count, np.intp),
        )


@jit_kernel
def iterate_lloyd(
    state: LloydState, buffers: LloydBuffers, k: int, tolerance: float, max_iter: int
) -> float:
    """Run up to `max_iter` Lloyd iterations on the first `k` centers, and return the inertia.

    A center moves only if that reduces inertia by more than `tolerance` times the mean inertia per
    cluster; the loop ends when none moves. `buffers` and all of `state` except the points, tiles
    and weights are written in place. On return, the labels match the centers.
    """
    (
        points,
        tiles,
        weights,
        labels,
        assigned_distance_sq,
        lower_bound_sq,
        centers,
        sums,
        moved,
        split_stale,
    ) = state
    (
        gathered,
        tile,
        table,
        smallest,
        second_smallest,
        argmin,
        all_center_indices,
        moved_centers,
        moved_index,
        destination,
        pending_rows,
    ) = buffers
    point_count, inertia = len(points), 0.0
    for iteration in range(max_iter):
        moved_count, pending_count = 0, 0
        for j in range(len(moved)):
            moved_centers[moved_count], moved_index[j] = j, (moved_count if moved[j] else -1)
            moved_count += moved[j] and j < k
        for t in range(len(tiles)):
            compute_tile_distances(
                tiles[t], centers, moved_centers[:moved_count], table, np.intp(0)
            )
            find_two_smallest(table, moved_centers[:moved_count], smallest, second_smallest, argmin)
            span = slice(t * TILE_ROWS, min((t + 1) * TILE_ROWS, point_count))
            tile_labels = labels[span]
            assigned = assigned_distance_sq[span]
            bounds = lower_bound_sq[span]
            for i in range(len(tile_labels)):
                destination[i] = moved_index[np.uint32(tile_labels[i])]
            for i in range(len(tile_labels)):
                unmoved_distance = assigned[i] if destination[i] < 0 else np.float32(np.inf)
                bound = bounds[i] if moved_count < k else np.float32(np.inf)
                assigned[i] = min(unmoved_distance, smallest[i])
                bounds[i] = min(bound, second_smallest[i], max(unmoved_distance, smallest[i]))
                is_reassigned = (smallest[i] < unmoved_distance) & (argmin[i] != destination[i])
                target = argmin[i] if is_reassigned else UNCHANGED
                destination[i] = NEEDS_FULL_SEARCH if assigned[i] > bound else target
            for i in range(len(tile_labels)):
                if destination[i] == UNCHANGED:
                    continue
                row = t * TILE_ROWS + i
                if destination[i] == NEEDS_FULL_SEARCH:
                    pending_rows[pending_count] = row
                    pending_count += 1
                else:
                    _reassign_point(
                        points[row],
                        weights[row],
                        sums[tile_labels[i]],
                        sums[moved_centers[destination[i]]],
                    )
                    tile_labels[i] = moved_centers[destination[i]]
        for start in range(0, pending_count, TILE_ROWS):
            rows = pending_rows[start : min(start + TILE_ROWS, pending_count)]
            gather_tile(points, rows, gathered, tile)
            compute_tile_distances(tile, centers, all_center_indices[:k], table, np.intp(0))
            find_two_smallest(table, all_center_indices[:k], smallest, second_smallest, argmin)
            for i, row in enumerate(rows):
                assigned_distance_sq[row], lower_bound_sq[row] = smallest[i], second_smallest[i]
                if argmin[i] != labels[row]:
                    _reassign_point(points[row], weights[row], sums[labels[row]], sums[argmin[i]])
                    labels[row] = argmin[i]
        inertia = 0.0
        for row in range(point_count):
            inertia += weights[row] * assigned_distance_sq[row]
        for j in range(len(moved)):
            split_stale[j] |= moved[j]
            moved[j] = False
        min_gain = tolerance * inertia / k
        if iteration == max_iter - 1 or not _update_centers(centers, sums, k, min_gain, moved):
            break
    return inertia


@jit_internal
def _reassign_point(point: Floats, weight: float, old_sums: Floats, new_sums: Floats) -> None:
    """Move `point` (d,) with `weight` from `old_sums` to `new_sums` (d + 1,), in place."""
    d = len(point)
    for f in range(d):
        old_sums[f] -= weight * point[f]
        new_sums[f] += weight * point[f]
    old_sums[d] -= weight
    new_sums[d] += weight


@jit_internal
def _update_centers(centers: Floats, sums: Floats, k: int, min_gain: float, moved: Bools) -> bool:
    """Move each center to its cluster's mean if that reduces inertia by more than `min_gain`.

    Write `centers` and `moved` (see `LloydState`) in place, and return whether any center moved.
    """
    d, any_moved = centers.shape[1], False
    for j in range(k):
        if sums[j, d] < MIN_CLUSTER_WEIGHT:
            continue
        shift_sq, inverse = 0.0, 1 / sums[j, d]
        for f in range(d):
            delta = np.float32(sums[j, f] * inverse) - centers[j, f]
            shift_sq += delta * delta
        if shift_sq * sums[j, d] > min_gain:
            moved[j] = any_moved = True
            for f in range(d):
                centers[j, f] = sums[j, f] * inverse
    return any_moved
