"""Kernels of the valley test: histograms between pairs of centers, and their density minima."""

from typing import NamedTuple

import numpy as np

from kdask.core.types import Floats, Ints
from kdask.kernels.clusters import argsort_labels, as_labels
from kdask.kernels.compile import jit_internal, jit_kernel
from kdask.kernels.distances import TILE_ROWS, compute_tile_distances, gather_tile
from kdask.kernels.simd import (
    LANES,
    add_product,
    allocate_aligned,
    broadcast,
    load,
    store,
    subtract,
    where_less,
)

# Bins on the segment between two centers. The histogram has as many again on either side.
BINS_BETWEEN_CENTERS = 24
BIN_COUNT = 3 * BINS_BETWEEN_CENTERS
# In bins. Narrower windows find more spurious valleys than real ones.
WINDOW_WIDTHS = (7, 10, 14, 19)
# A competing center must be nearer by this fraction of the pair's squared distance, so that float32
# rounding does not exclude points.
COMPETITOR_MARGIN = 1e-4


class CenterPairs(NamedTuple):
    """Pairs of centers and their projection directions, in sample coordinates or PCA scores."""

    centers: Floats  # (k, d) float32
    center_distances_sq: Floats  # (k, k) float32
    pairs: Ints  # (pairs, 2)
    directions: Floats  # (pairs, d) projects a pair's first center to 0 and its second to 1


class _SortedPoints(NamedTuple):
    """Points and weights, with the permutation that sorts them by label."""

    points: Floats
    weights: Floats
    order: Ints  # indices into `points` and `weights`
    labels: Ints  # already sorted


class _PairIndex(NamedTuple):
    """An index from each center to the pairs that contain it."""

    endpoints: Ints  # indices into `pairs.flat`, sorted by center
    offsets: Ints  # (k + 1,) start of each center's entries in `endpoints`


class _HistogramBuffers(NamedTuple):
    """Float32 work arrays of `_add_histograms`."""

    all_center_indices: Ints
    gathered: Floats  # (TILE_ROWS, d)
    tile: Floats  # (d, TILE_ROWS)
    table: Floats  # (k, TILE_ROWS) squared distances from the tile's points to the centers
    per_lane: Floats  # (3, LANES)
    slopes: Floats  # (k,)


def compute_pair_histograms(
    center_pairs: CenterPairs, points: Floats, weights: Floats, labels: Ints
) -> Floats:
    """Return (pairs, BIN_COUNT) float64 weighted histograms of projections along each pair.

    `points` (n, d) float32 are in the coordinates of `center_pairs`, `weights` is (n,), and
    `labels` (n,) are the nearest centers. A point counts only if, translated parallel to the line
    between the centers, it passes directly from one cluster into the other. That region is convex,
    so a log-concave density has no valley in it in any direction.
    """
    (k, d), labels = center_pairs.centers.shape, as_labels(labels)
    order = argsort_labels(labels, k)
    endpoints = np.argsort(center_pairs.pairs, axis=None, kind="stable")
    pair_index = _PairIndex(
        endpoints, np.searchsorted(center_pairs.pairs.ravel()[endpoints], np.arange(k + 1))
    )
    buffers = _HistogramBuffers(
        all_center_indices=np.arange(k, dtype=np.int32),
        gathered=np.zeros((TILE_ROWS, d), np.float32),
        tile=allocate_aligned((d, TILE_ROWS)),
        table=allocate_aligned((k, TILE_ROWS)),
        per_lane=allocate_aligned((3, LANES)),
        slopes=np.empty(k, np.float32),
    )
    histograms = np.zeros((len(center_pairs.pairs), BIN_COUNT))
    _add_histograms(
        center_pairs,
        _SortedPoints(points, weights, order, labels[order]),
        pair_index,
        buffers,
        histograms,
    )
    return histograms


@jit_kernel
def _add_histograms(
    center_pairs: CenterPairs,
    sorted_points: _SortedPoints,
    pair_index: _PairIndex,
    buffers: _HistogramBuffers,
    histograms: Floats,
) -> None:
    """Add the points' weights to `histograms` (pairs, BIN_COUNT) in place, overwriting `buffers`.

    Each point of cluster a is translated along b - a until it is equidistant from both centers. Its
    squared distance to center j, relative to that to a, falls by `slopes[j]` per multiple of b - a.
    The point is excluded if a competing center is then nearer than a.
    """
    centers, center_distances_sq, pairs, directions = center_pairs
    points, weights, order, labels = sorted_points
    all_center_indices, gathered, tile, table, per_lane, slopes = buffers
    shifts, competitor_distances, projections = per_lane[0], per_lane[1], per_lane[2]
    k, d = centers.shape
    for start in range(0, len(labels), LANES):
        column, size = start % TILE_ROWS, min(LANES, len(labels) - start)
        if not column:
            gather_tile(points, order[start : start + TILE_ROWS], gathered, tile)
            compute_tile_distances(tile, centers, all_center_indices, table, np.intp(0))
        first_label, last_label = labels[start], labels[start + size - 1]
        for endpoint in pair_index.endpoints[
            pair_index.offsets[first_label] : pair_index.offsets[last_label + 1]
        ]:
            pair, side = endpoint // 2, endpoint % 2
            a, b = pairs[pair, side], pairs[pair, 1 - side]
            length_sq, to_a, to_b = center_distances_sq[a, b], table[a, column:], table[b, column:]
            for j in range(k):
                slopes[j] = length_sq + center_distances_sq[a, j] - center_distances_sq[b, j]
            slopes[b] = 0.0  # excludes b from the competitors
            for i in range(LANES):
                shifts[i] = (to_a[i] - to_b[i]) / (np.float32(2.0) * length_sq)
            shift, minimum, projection = load(shifts, 0), broadcast(np.inf), broadcast(1)
            for j in range(k):
                to_competitor = add_product(
                    load(table, j * TILE_ROWS + column), shift, broadcast(slopes[j])
                )
                minimum = where_less(to_competitor, minimum, to_competitor, minimum)
            for f in range(d):
                offset = subtract(
                    load(tile, f * TILE_ROWS + column), broadcast(centers[pairs[pair, 0], f])
                )
                projection = add_product(projection, offset, broadcast(directions[pair, f]))
            store(competitor_distances, 0, minimum)
            store(projections, 0, projection)
            for i in range(size):
                margin = np.float32(COMPETITOR_MARGIN) * length_sq
                has_competitor = competitor_distances[i] < to_a[i] - margin
                if (
                    (labels[start + i] == a)
                    & (not has_competitor)
                    & (0 <= projections[i] * BINS_BETWEEN_CENTERS < BIN_COUNT)
                ):
                    histograms[pair, int(projections[i] * BINS_BETWEEN_CENTERS)] += weights[
                        order[start + i]
                    ]


@jit_internal
def _compute_excess_z(
    high_count: float, high_width: float, low_count: float, low_width: float
) -> float:
    """Return the z-score that the `high_count` window is denser than the `low_count` window.

    This is the signed root of the Poisson likelihood ratio statistic. Widths are in bins.
    """
    # A continuity correction keeps small counts from appearing significant.
    high_count, low_count = high_count - 0.5, low_count + 0.5
    if high_count <= 0:
        return -1.0
    expected = (high_count + low_count) * high_width / (high_width + low_width)
    log_ratio = high_count * np.log(high_count / expected) + low_count * np.log(
        low_count / (high_count + low_count - expected)
    )
    z: float = np.sqrt(2 * max(log_ratio, 0.0))
    return z if high_count > expected else -z


def measure_valleys(histograms: Floats, max_density_ratio: float) -> Floats:
    """Return (3, pairs) float64 statistics of `histograms` (pairs, BIN_COUNT).

    The rows are the most significant valley's z-score, the lowest valley-to-peak density ratio, and
    the z-score that the first center's side is denser than the second's. A valley is a window
    between the centers with under `max_density_ratio` times the density of a window on each side.
    """
    cumulative = np.zeros((len(histograms), BIN_COUNT + 1))
    np.cumsum(histograms, axis=1, out=cumulative[:, 1:])
    scores, max_counts = (
        np.empty((len(histograms), 3)),
        np.zeros((2, len(WINDOW_WIDTHS), BIN_COUNT + 1)),
    )
    _measure_valleys(
        cumulative, np.array(WINDOW_WIDTHS), max_density_ratio, max_counts[0], max_counts[1], scores
    )
    return scores.T


@jit_kernel
def _measure_valleys(
    cumulative_counts: Floats,
    widths: Ints,
    max_density_ratio: float,
    max_before: Floats,
    max_after: Floats,
    scores: Floats,
) -> None:
    """Write the statistics of `measure_valleys` into `scores` (pairs, 3), in place.

    `cumulative_counts` is (pairs, BIN_COUNT + 1). `max_before` and `max_after` are zeroed work
    arrays (widths, BIN_COUNT + 1): the largest window count on either side of each bin edge.
    """
    for pair in range(len(cumulative_counts)):
        cumulative = cumulative_counts[pair]
        for w, width in enumerate(widths):
            for i in range(width, BIN_COUNT + 1):
                j = BIN_COUNT - i
                max_before[w, i] = max(max_before[w, i - 1], cumulative[i] - cumulative[i - width])
                max_after[w, j] = max(max_after[w, j + 1], cumulative[j + width] - cumulative[j])
        valley_z, min_ratio = -np.inf, 1.0
        for width in widths:
            for i in range(BINS_BETWEEN_CENTERS, 2 * BINS_BETWEEN_CENTERS - width + 1):
                valley_count = max(0.0, cumulative[i + width] - cumulative[i])
                peak = min(max_before[0, i], max_after[0, i + width]) / widths[0]
                min_ratio = min(min_ratio, (valley_count + 0.5) / width / peak)
                left_z, right_z = -np.inf, -np.inf
                for w, peak_width in enumerate(widths):
                    left_z = max(
                        left_z,
                        _compute_excess_z(
                            max_before[w, i], peak_width / max_density_ratio, valley_count, width
                        ),
                    )
                for w, peak_width in enumerate(widths):
                    if left_z > valley_z:
                        right_z = max(
                            right_z,
                            _compute_excess_z(
                                max_after[w, i + width],
                                peak_width / max_density_ratio,
                                valley_count,
                                width,
                            ),
                        )
                valley_z = max(valley_z, min(left_z, right_z))
        a, b, width = max_before[0, BIN_COUNT // 2], max_after[0, BIN_COUNT // 2], widths[0]
        side_z = max(0.0, _compute_excess_z(max(a, b), width / max_density_ratio, min(a, b), width))
        scores[pair, 0] = valley_z
        scores[pair, 1] = min_ratio
        scores[pair, 2] = side_z if a > b else -side_z


@jit_kernel
def build_spanning_tree(center_distances_sq: Floats, parents: Ints) -> None:
    """Write each center's parent in the minimum spanning tree into `parents` (k,), in place.

    Run Prim's algorithm on `center_distances_sq` (k, k) from center 0, whose entry is not written.
    """
    tree_distances = np.empty(len(center_distances_sq), np.float32)  # NaN for centers in the tree
    for j in range(len(center_distances_sq)):
        tree_distances[j] = np.inf
    latest = 0
    for _ in range(len(center_distances_sq) - 1):
        tree_distances[latest] = np.nan
        nearest, min_distance = latest, np.inf
        for j in range(len(center_distances_sq)):
            if center_distances_sq[latest, j] < tree_distances[j]:
                tree_distances[j], parents[j] = center_distances_sq[latest, j], latest
            if tree_distances[j] <= min_distance:
                nearest, min_distance = j, tree_distances[j]
        latest = nearest
