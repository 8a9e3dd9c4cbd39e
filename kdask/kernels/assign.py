"""Exact nearest-center assignment for several center sets at once.

Float32 products give |x|² - 2x·c + |c|² for a tile of rows and all distinct centers. Where their
rounding error could change a label or the inertia, the row is recomputed from float64 differences,
so results do not depend on a row's position in a block.
"""

from typing import NamedTuple

import numpy as np

from kdask.core.types import Floats, Ints
from kdask.kernels.compile import jit_kernel
from kdask.kernels.distances import TILE_ROWS, compute_tile_products, make_tiles, transpose_into
from kdask.kernels.nearest import find_two_smallest
from kdask.kernels.simd import BLOCK_SIZE, allocate_aligned

# The float32 form errs by about 1e-7 |x|², so a squared distance under |x|² / 128 is recomputed.
MAX_CANCELLATION = 128.0
# So is a row whose mean square exceeds this: its rounding error could reorder two sets' inertias.
MAX_MEAN_SQUARE = 1e6


class TileBuffers(NamedTuple):
    """Work arrays of `assign_rows` for one tile: (TILE_ROWS,) and float32 unless noted."""

    row_block: Floats  # (BLOCK_SIZE, d) rows before transposition
    tile: Floats  # (d + 1, TILE_ROWS) transposed rows, each followed by 1
    products: Floats  # (centers, TILE_ROWS) |c|² - 2x·c
    all_center_indices: Ints  # (centers,) int32 arange
    norms_sq: Floats
    smallest: Floats  # each row's smallest product within one center set
    second_smallest: Floats
    distances: Floats  # squared; 0 marks a row that needs float64
    argmin: Ints  # int32
    cached_center: Ints  # int32 index of the center that `cached_distance` refers to, or -1
    cached_distance: Floats  # float64, squared

    @classmethod
    def allocate(cls, center_count: int, d: int) -> TileBuffers:
        """Allocate buffers for `center_count` distinct centers with `d` features."""
        return cls(
            row_block=np.zeros((BLOCK_SIZE, d), np.float32),
            tile=make_tiles(np.ones((TILE_ROWS, d + 1)))[0],
            products=allocate_aligned((center_count, TILE_ROWS)),
            all_center_indices=np.arange(center_count, dtype=np.int32),
            norms_sq=np.zeros(TILE_ROWS, np.float32),
            smallest=np.empty(TILE_ROWS, np.float32),
            second_smallest=np.empty(TILE_ROWS, np.float32),
            distances=np.empty(TILE_ROWS, np.float32),
            argmin=np.empty(TILE_ROWS, np.int32),
            cached_center=np.empty(TILE_ROWS, np.int32),
            cached_distance=np.empty(TILE_ROWS),
        )


@jit_kernel
def assign_rows(
    rows: Floats,
    row_factors: Floats,
    weights: Floats,
    affine: Floats,
    unit_sq: float,
    centers: Floats,
    coefficients: Floats,
    center_indices: Ints,
    offsets: Ints,
    labels: Ints,
    first_distances: Floats,
    inertia: Floats,
    buffers: TileBuffers,
) -> None:
    """Assign each row to its nearest center in every center set.

    Rows and centers are in feature space, or in scaled space for the cosine metric. The squared
    distances and inertia are always in scaled space.

    Parameters
    ----------
    rows : (n, d) float32 or float64
    row_factors : (n,) float64
        Multiplier of each row: its inverse norm if the kernel is to normalize it, otherwise 1.
    weights : (n,) float64
    affine : (3, d) float64
        The float32 form of a row is `(x - affine[0]) * affine[1]`.
        A squared distance is `|(x - c) * affine[2]|²`.
    unit_sq : float
        Converts squared distances between float32 forms to scaled space.
    centers : (distinct centers, d) float64
    coefficients : (distinct centers, d + 1) float32
        -2c followed by |c|², for the float32 form of each center.
    center_indices : (clusters,) int32
    offsets : (sets + 1,) int64
        Center set s is `centers[center_indices[offsets[s]:offsets[s + 1]]]`.
    labels : (sets, n) int32
        Written in place. A tie goes to the lower label.
    first_distances : (n,) float64
        Written in place: squared distance to the nearest center of the first set.
    inertia : (sets,) float64
        Incremented in place.
    buffers : TileBuffers
        Overwritten.
    """
    row_count, d = rows.shape
    (
        row_block,
        tile,
        products,
        all_center_indices,
        norms_sq,
        smallest,
        second_smallest,
        distances,
        argmin,
        cached_center,
        cached_distance,
    ) = buffers
    # Relative error bound of a float32 dot product of length d.
    rounding = np.float32(1.2e-7 * (4.0 + np.sqrt(d)))
    max_norm_sq = np.float32(MAX_MEAN_SQUARE * d)
    origin, to_float32, to_scaled = affine[0], affine[1], affine[2]
    for start in range(0, row_count, TILE_ROWS):
        size = min(TILE_ROWS, row_count - start)
        for i in range(size):
            norm_sq, factor = np.float32(0.0), row_factors[start + i]
            for f in range(d):
                value = np.float32((rows[start + i, f] * factor - origin[f]) * to_float32[f])
                row_block[i % BLOCK_SIZE, f] = value
                norm_sq += value * value
            norms_sq[i] = norm_sq
            cached_center[i] = -1
            if i % BLOCK_SIZE == BLOCK_SIZE - 1 or i == size - 1:
                transpose_into(row_block, tile, i - i % BLOCK_SIZE)
        compute_tile_products(tile, coefficients, all_center_indices, products, np.intp(0))
        tile_weights = weights[start : start + size]
        for set_index in range(len(offsets) - 1):
            set_centers = center_indices[offsets[set_index] : offsets[set_index + 1]]
            find_two_smallest(products, set_centers, smallest, second_smallest, argmin)
            uncertain_count = np.int32(0)
            for i in range(TILE_ROWS):
                distance = smallest[i] + norms_sq[i]
                error_bound = rounding * (np.float32(2.0) * norms_sq[i] + distance) + np.float32(
                    1e-30
                )
                # Comparisons with NaN are false, so a row that overflows is recomputed.
                is_certain = (second_smallest[i] - smallest[i] > error_bound) & (
                    distance * np.float32(MAX_CANCELLATION) > norms_sq[i] + np.float32(1e-28)
                )
                is_certain &= norms_sq[i] < max_norm_sq
                distances[i] = distance if is_certain else np.float32(0.0)
                smallest[i] += error_bound
                uncertain_count = np.int32(uncertain_count + (not is_certain))
            total = 0.0
            tile_labels = labels[set_index, start : start + size]
            for i in range(size):
                total += tile_weights[i] * distances[i]
                tile_labels[i] = argmin[i]
            inertia[set_index] += total * unit_sq
            for i in range(size if set_index == 0 else 0):
                first_distances[start + i] = distances[i] * unit_sq
            for i in range(size if uncertain_count else 0):
                if distances[i] > 0:
                    continue
                low, high, min_distance = 0, len(set_centers), np.inf
                if second_smallest[i] > smallest[i]:
                    low, high = argmin[i], argmin[i] + 1
                for j in range(low, high):
                    center = set_centers[j]
                    if products[center, i] > smallest[i]:
                        continue
                    if cached_center[i] != center:
                        total = 0.0
                        for f in range(d):
                            delta = rows[start + i, f] * row_factors[start + i] - centers[center, f]
                            delta *= to_scaled[f]
                            total += delta * delta
                        cached_center[i], cached_distance[i] = center, total
                    if cached_distance[i] < min_distance:
                        min_distance, tile_labels[i] = cached_distance[i], j
                inertia[set_index] += tile_weights[i] * min_distance
                if set_index == 0:
                    first_distances[start + i] = min_distance


def sum_cluster_weights(labels: Ints, weights: Floats, offsets: Ints) -> Floats:
    """Return the (clusters,) total of `weights` (n,) in each cluster of each center set.

    `labels` is (sets, n) int32, and the clusters of set s start at `offsets[s]`.
    """
    # Four accumulators per cluster, so that a run of equal labels is not one dependency chain.
    partial_sums = np.zeros((offsets[-1], 4))
    _add_cluster_weights(labels, weights, offsets, partial_sums)
    return partial_sums @ np.ones(4)


@jit_kernel
def _add_cluster_weights(
    labels: Ints, weights: Floats, offsets: Ints, partial_sums: Floats
) -> None:
    """Add `weights[i]` to column `i % 4` of `partial_sums` (clusters, 4) float64, in place."""
    for set_index in range(len(labels)):
        set_sums, set_labels = partial_sums[offsets[set_index] :], labels[set_index]
        for i in range(len(set_labels)):
            # An unsigned index skips Numba's check for negative indices.
            set_sums[np.uint32(set_labels[i]), i & 3] += weights[i]


@jit_kernel
def add_residual_sums(
    rows: Floats,
    row_factors: Floats,
    weights: Floats,
    centers: Floats,
    center_indices: Ints,
    labels: Ints,
    offsets: Ints,
    sums: Floats,
) -> None:
    """Add each cluster's weighted sum of (row - center) to `sums`, in place.

    `sums` is (clusters, d + 1) float64, in the coordinates of `rows`; its last column accumulates
    the weights. The other arguments are as in `assign_rows`, and are only read.
    """
    d = rows.shape[1]
    for i in range(len(rows)):
        for set_index in range(len(labels)):
            j = offsets[set_index] + labels[set_index, i]
            weight = weights[i]
            factor = row_factors[i]
            center = centers[center_indices[j]]
            for f in range(d):
                sums[j, f] += weight * (rows[i, f] * factor - center[f])
            sums[j, d] += weight


@jit_kernel
def compute_inverse_norms(rows: Floats) -> Floats:
    """Return (n,) float64 inverse L2 norms of float32 `rows` (n, d), with 1 for a zero row."""
    row_factors = np.ones(len(rows))
    for i in range(len(rows)):
        norm_sq = 0.0
        for f in range(rows.shape[1]):
            norm_sq += np.float64(rows[i, f]) ** 2
        if norm_sq > 0:
            row_factors[i] = 1 / np.sqrt(norm_sq)
    return row_factors
