"""Euclidean silhouettes on a stratified sample, in which small clusters are represented."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kdask.core.types import Floats, Ints
from kdask.kernels.clusters import assign_points
from kdask.kernels.distances import TILE_ROWS, iter_distance_sums
from kdask.sampling.sample import Sample, get_selection_row_count

# With more features the sample size is halved, since distances cost more and vary less.
MAX_FULL_SIZE_FEATURES = 100


@dataclass(frozen=True, eq=False)
class StratifiedSample:
    """Rows sampled so that every cluster is represented, with their sampling weights."""

    points: Floats  # (n, d) in sample coordinates or PCA scores
    weights: Floats
    self_weights: Floats  # (n,) the part of each weight to exclude as the row's pair with itself
    has_all_rows: bool  # the sample contains every row of the input

    @classmethod
    def from_sample(cls, sample: Sample, centers: Floats, size: int, seed: int) -> StratifiedSample:
        """Draw about `size` rows of `sample`, stratified by `centers` (k, d) in scaled space.

        Half are allocated in proportion to cluster size and half equally. The result is in sample
        coordinates.
        """
        subsample = sample.get_subsample(max(get_selection_row_count(len(centers)), size))
        row_count = len(subsample.points)
        if row_count <= size:
            has_all_rows = np.isinf(sample.priority_threshold)
            weights_are_counts = (
                has_all_rows
                and sample.moments.total_weight >= sample.moments.nonzero_weight_count * (1 - 1e-9)
            )
            self_weights = (
                np.minimum(subsample.weights, 1.0) if weights_are_counts else subsample.weights
            )
            return cls(subsample.points, subsample.weights, self_weights, bool(has_all_rows))
        size = size // 2 if subsample.points.shape[1] > MAX_FULL_SIZE_FEATURES else size
        (labels,) = assign_points(subsample.points, [sample.from_scaled_space(centers)])
        probabilities = np.minimum(
            1, size / 2 * (1 / row_count + 1 / (len(centers) * np.bincount(labels)[labels]))
        )
        is_selected = np.random.default_rng(seed).random(row_count) < probabilities
        weights = subsample.weights[is_selected] / probabilities[is_selected]
        return cls(subsample.points[is_selected], weights, weights, False)


def compute_silhouettes(
    stratified: StratifiedSample, labels: Ints, k_values: Sequence[int]
) -> Floats:
    """Return the (fits, n) silhouettes of `stratified` for `labels` (fits, n) and `k_values`.

    Each pairwise distance is computed once for all fits.
    """
    points, scale = np.require(stratified.points, np.float32, ["C", "W"]), stratified.weights.mean()
    weights, row_count = stratified.weights / scale, len(points)
    offsets = np.cumsum([0, *k_values])
    global_labels = labels + offsets[:-1, None]
    cluster_weights = np.bincount(
        global_labels.ravel(), np.tile(weights, len(k_values)), offsets[-1]
    )
    # The inverse of a subnormal weight overflows, so such a cluster counts as empty.
    cluster_weights[cluster_weights < np.finfo(float).tiny] = 0
    labels_by_row = np.ascontiguousarray(global_labels.T)
    intra_distances, nearest_distances = np.empty((2, len(k_values), row_count))
    # A cluster with no sampled rows is never the nearest.
    inverse_weights = np.divide(
        1, cluster_weights, np.zeros_like(cluster_weights), where=cluster_weights > 0
    )[:, None]
    empty, means = np.flatnonzero(cluster_weights == 0), np.empty((len(cluster_weights), TILE_ROWS))
    for tile_index, sums in enumerate(
        iter_distance_sums(points, weights, labels_by_row, len(cluster_weights))
    ):
        span, columns = (
            slice(tile_index * TILE_ROWS, (tile_index + 1) * TILE_ROWS),
            np.arange(min(TILE_ROWS, row_count - tile_index * TILE_ROWS)),
        )
        intra_distances[:, span] = sums[global_labels[:, span], columns]
        np.multiply(sums, inverse_weights, out=means)
        means[empty] = means[global_labels[:, span], columns] = np.inf
        nearest_distances[:, span] = np.minimum.reduceat(means, offsets[:-1])[:, : len(columns)]
    peer_weights = cluster_weights[global_labels] - stratified.self_weights / scale
    with np.errstate(all="ignore"):
        intra_distances /= peer_weights
        values = (nearest_distances - intra_distances) / np.maximum(
            nearest_distances, intra_distances
        )
    # A row alone in its cluster scores 0, as in scikit-learn.
    return np.where((peer_weights > 1e-9 * weights) & np.isfinite(values), values, 0.0)
