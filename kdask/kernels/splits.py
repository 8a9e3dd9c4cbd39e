"""Approximate 2-means splits of clusters, in sample coordinates or PCA scores."""

from typing import NamedTuple

import numpy as np

from kdask.core.types import Floats, Ints
from kdask.kernels.compile import jit_internal, jit_kernel
from kdask.kernels.distances import transpose_into
from kdask.kernels.simd import (
    LANES,
    add_product,
    allocate_aligned,
    broadcast,
    load,
    store,
    sum_lanes,
    where_less,
)

# A split is only an initialization for Lloyd iterations on all points, so few iterations suffice.
POWER_ITERATIONS = 6
SPLIT_ITERATIONS = 4
# Points per cluster used to evaluate a split: enough to estimate a principal axis.
MAX_SPLIT_ROWS = 496


class SplitBuffers(NamedTuple):
    """Float32 work arrays for one cluster, whose points are stored centered on their mean."""

    rows: Floats  # (LANES, d)
    blocks: Floats  # (blocks, d, LANES) transposed groups of LANES points
    weight_fractions: Floats  # (blocks * LANES,) 0 after the last point
    sums: Floats  # (d, LANES)
    vectors: Floats  # (3, d) the mean, the split axis and a weighted sum

    @classmethod
    def allocate(cls, d: int) -> SplitBuffers:
        """Allocate buffers for points with `d` features."""
        block_count = -(-MAX_SPLIT_ROWS // LANES)
        shapes = (LANES, d), (block_count, d, LANES), (block_count * LANES,), (d, LANES), (3, d)
        return cls(*map(allocate_aligned, shapes))


@jit_kernel
def evaluate_splits(
    points: Floats,
    weights: Floats,
    sorted_indices: Ints,
    offsets: Ints,
    clusters: Ints,
    buffers: SplitBuffers,
    gains: Floats,
    child_centers: Floats,
) -> None:
    """Find the best of three 2-means splits for each cluster index in `clusters`.

    The first starts across the principal axis, which works in high dimensions. The second starts
    from the farthest point, which finds a small group beside a large one. The third starts across
    the feature with the largest mean absolute deviation, which finds groups in standardized
    features.

    Parameters
    ----------
    points : (n, d) float32
    weights : (n,) float64
    sorted_indices, offsets : (n,) and (k + 1,) intp
        Cluster j holds the points `sorted_indices[offsets[j]:offsets[j + 1]]`.
    clusters : intp array
    buffers : SplitBuffers
        Overwritten.
    gains : (k,) float64
        Written in place: inertia reduction per unit weight, or 0 if there is no split.
    child_centers : (k, 2, d) float32
        Written in place where the gain is positive.
    """
    rows, blocks, weight_fractions, sums, vectors = buffers
    d, mean, axis, total = points.shape[1], vectors[0], vectors[1], vectors[2]
    for j in clusters:
        gains[j] = 0.0
        indices = sorted_indices[offsets[j] : min(offsets[j + 1], offsets[j] + MAX_SPLIT_ROWS)]
        used_blocks = blocks[: -(-len(indices) // LANES)]
        farthest = _load_centered_points(
            points, weights, indices, rows, used_blocks, weight_fractions, mean
        )
        widest = _find_widest_feature(used_blocks, weight_fractions)
        for initialization in range(3 if farthest >= 0 else 0):
            for f in range(d):
                axis[f] = (
                    used_blocks[farthest // LANES, f, farthest % LANES]
                    if initialization < 2
                    else f == widest
                )
            threshold, last_gain = _compute_norm_sq(axis) / 2 if initialization == 1 else 0.0, 0.0
            for iteration in range(
                -POWER_ITERATIONS if initialization == 0 else 0, SPLIT_ITERATIONS
            ):
                fraction = _sum_along_axis(
                    used_blocks,
                    weight_fractions,
                    axis,
                    np.nan if iteration < 0 else threshold,
                    sums,
                    total,
                )
                norm_sq = _compute_norm_sq(total)
                scale = 1 / np.sqrt(norm_sq) if iteration < 0 else 1.0
                for f in range(d):
                    axis[f] = total[f] * scale
                if iteration < 0:
                    continue
                # Points are centered, so the children's means are total / fraction and
                # -total / (1 - fraction).
                gain = norm_sq / (fraction * (1 - fraction))
                if not 0 < fraction < 1 - 1e-6 or gain == last_gain:
                    break
                if gain > gains[j]:
                    gains[j] = gain
                    for f in range(d):
                        child_centers[j, 0, f] = mean[f] + total[f] / fraction
                        child_centers[j, 1, f] = mean[f] - total[f] / (1 - fraction)
                threshold, last_gain = norm_sq * (1 / fraction - 1 / (1 - fraction)) / 2, gain


@jit_internal
def _load_centered_points(
    points: Floats,
    weights: Floats,
    indices: Ints,
    rows: Floats,
    blocks: Floats,
    weight_fractions: Floats,
    mean: Floats,
) -> int:
    """Center `points[indices]`, writing `rows`, `blocks`, `weight_fractions` and `mean` in place.

    Return the position in `indices` of the largest contribution to inertia, or -1 if all are 0.
    `SplitBuffers` gives the shapes.
    """
    d, total_weight = len(mean), 0.0
    for f in range(d):
        mean[f] = 0.0
    for row in indices:
        total_weight += weights[row]
    for i, row in enumerate(indices):
        weight_fractions[i] = fraction = np.float32(weights[row] / total_weight)
        for f in range(d):
            mean[f] += fraction * points[row, f]
    farthest, max_contribution = -1, 0.0
    for i in range(len(blocks) * LANES):
        row, norm_sq = indices[min(i, len(indices) - 1)], np.float32(0.0)
        for f in range(d):
            rows[i % LANES, f] = offset = points[row, f] - mean[f]
            norm_sq += offset * offset
        if i >= len(indices):
            weight_fractions[i] = 0.0
        elif np.float64(norm_sq) * weight_fractions[i] > max_contribution:
            farthest, max_contribution = i, np.float64(norm_sq) * weight_fractions[i]
        if i % LANES == LANES - 1:
            transpose_into(rows, blocks[i // LANES], np.intp(0))
    return farthest


@jit_internal
def _find_widest_feature(blocks: Floats, weight_fractions: Floats) -> int:
    """Return the feature of centered `blocks` with the largest weighted mean absolute deviation."""
    widest, max_deviation = 0, np.float32(0.0)
    for f in range(blocks.shape[1]):
        deviation = np.float32(0.0)
        for s in range(len(blocks)):
            for i in range(LANES):
                deviation += weight_fractions[s * LANES + i] * abs(blocks[s, f, i])
        if deviation > max_deviation:
            widest, max_deviation = f, deviation
    return widest


@jit_internal
def _sum_along_axis(
    blocks: Floats,
    weight_fractions: Floats,
    axis: Floats,
    threshold: float,
    sums: Floats,
    out: Floats,
) -> float:
    """Sum the weighted points whose projection on `axis` (d,) exceeds `threshold`.

    Write the sum into `out` (d,) in place, overwrite `sums`, and return those points' weight. If
    `threshold` is NaN, sum all points times their projections instead: one power iteration.
    """
    d, zero = len(axis), broadcast(0)
    total_weight = zero
    for s in range(len(blocks)):
        projection, weights = zero, load(weight_fractions, s * LANES)
        for f in range(d):
            projection = add_product(
                projection, load(blocks, (s * d + f) * LANES), broadcast(axis[f])
            )
        selected_weights = where_less(broadcast(threshold), projection, weights, zero)
        coefficients = (
            add_product(zero, weights, projection) if np.isnan(threshold) else selected_weights
        )
        total_weight = add_product(total_weight, selected_weights, broadcast(1))
        for f in range(d):
            total = load(sums, f * LANES) if s else zero
            total = add_product(total, load(blocks, (s * d + f) * LANES), coefficients)
            if s < len(blocks) - 1:
                store(sums, f * LANES, total)
            else:
                out[f] = sum_lanes(total)
    return np.float64(sum_lanes(total_weight))


@jit_internal
def _compute_norm_sq(vector: Floats) -> float:
    """Return the squared L2 norm of `vector`, accumulated in float64."""
    total = 0.0
    for f in range(len(vector)):
        total += np.float64(vector[f]) * vector[f]
    return total
