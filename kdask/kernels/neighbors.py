"""The nearest-neighbor graph of sample points, and the modularity of labels on it."""

import numpy as np

from kdask.core.types import Floats, Ints
from kdask.kernels.clusters import as_labels
from kdask.kernels.compile import jit_kernel
from kdask.kernels.distances import allocate_distance_table, compute_squared_distances, make_tiles

# Points whose distances to all others are held in memory at once.
QUERY_ROWS = 32
# Distances that one vectorized comparison can skip together. It must divide the tile size.
SCAN_LENGTH = 32


def find_nearest_neighbors(points: Floats, neighbor_count: int) -> Ints:
    """Return (n, neighbor_count) int32 indices of each point's neighbors, nearest first.

    `points` (n, d) are in sample coordinates or PCA scores. A point is not its own neighbor.
    """
    point_count, tiles = len(points), make_tiles(points)
    neighbors = np.zeros((point_count, neighbor_count), np.int32)
    smallest = np.empty(neighbor_count, np.float32)
    buffer = allocate_distance_table(tiles, QUERY_ROWS)
    for start in range(0, point_count, QUERY_ROWS):
        table = compute_squared_distances(
            tiles, buffer.shape[1], points[start : start + QUERY_ROWS], buffer
        )
        table[:, point_count:] = np.inf
        np.fill_diagonal(table[:, start:], np.inf)
        _select_smallest(table, smallest, neighbors[start : start + QUERY_ROWS])
    return neighbors


@jit_kernel
def _select_smallest(table: Floats, smallest: Floats, neighbors: Ints) -> None:
    """Write the column indices of each `table` row's smallest values into `neighbors`, in order.

    `table` is (rows, padded n) float32 and `neighbors` is (rows, neighbor_count) int32. `smallest`
    (neighbor_count,) is a float32 work array.
    """
    for i in range(len(table)):
        values, indices = table[i], neighbors[i]
        for rank in range(len(smallest)):
            smallest[rank] = np.inf
        for start in range(0, len(values), SCAN_LENGTH):
            segment = values[start : start + SCAN_LENGTH]
            limit = smallest[-1]
            hit_count = np.int32(0)
            for j in range(SCAN_LENGTH):
                hit_count = np.int32(hit_count + (segment[j] < limit))
            for j in range(SCAN_LENGTH if hit_count else 0):
                rank = len(smallest) - 1
                if segment[j] >= smallest[rank]:
                    continue
                while rank and segment[j] < smallest[rank - 1]:
                    smallest[rank], indices[rank] = smallest[rank - 1], indices[rank - 1]
                    rank -= 1
                smallest[rank], indices[rank] = segment[j], start + j


def compute_modularity(neighbors: Ints, weights: Floats, labels: Ints, k: int) -> float:
    """Return the modularity of `labels` (n,), in [0, k), on the graph `neighbors` (n, degree).

    An edge's weight is the product of its endpoints' `weights` (n,).
    """
    cluster_degrees = np.zeros(k)
    within_weight = _add_degrees(neighbors, weights, as_labels(labels), cluster_degrees)
    return float(
        2 * within_weight / cluster_degrees.sum()
        - ((cluster_degrees / cluster_degrees.sum()) ** 2).sum()
    )


@jit_kernel
def _add_degrees(neighbors: Ints, weights: Floats, labels: Ints, cluster_degrees: Floats) -> float:
    """Add each edge's weight to both endpoints' entries of `cluster_degrees` (k,), in place.

    Return the total weight of the edges within clusters.
    """
    within_weight = 0.0
    for i in range(len(neighbors)):
        label, degree = labels[i], 0.0
        for j in neighbors[i]:
            weight = weights[i] * weights[j]
            degree += weight
            cluster_degrees[labels[j]] += weight
            within_weight += weight * (labels[j] == label)
        cluster_degrees[label] += degree
    return within_weight
