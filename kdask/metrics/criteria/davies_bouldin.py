"""The Davies-Bouldin index (1979): each cluster's mean similarity to its most similar cluster."""

import numpy as np

from kdask.core.types import Floats, Ints, sum_by_group
from kdask.kernels.clusters import assign_points, compute_assigned_distances, compute_cluster_means
from kdask.kernels.distances import compute_squared_distances, make_tiles
from kdask.metrics.criterion import Criterion, Curve, FittedCriterionInput, argmax_k
from kdask.sampling.sample import SELECTION_ROWS

# Distances concentrate in high dimensions, so this many rows × features are enough.
MAX_SUBSAMPLE_VALUES = 2**21


def compute_davies_bouldin(points: Floats, weights: Floats, labels: Ints, k: int) -> float:
    """Return the weighted index of `labels` (n,) in `range(k)`, for `points` in any coordinates.

    As in scikit-learn, a cluster's dispersion is the mean distance to its mean.
    """
    means = compute_cluster_means(points, weights, labels, fallback=np.zeros((k, points.shape[1])))
    cluster_weights = sum_by_group(labels, weights, k)
    is_nonempty = cluster_weights > 0
    if is_nonempty.sum() < 2:
        return np.nan
    dispersions = (
        sum_by_group(labels, weights * compute_assigned_distances(points, labels, means), k)[
            is_nonempty
        ]
        / cluster_weights[is_nonempty]
    )
    mean_distances = np.sqrt(
        compute_squared_distances(
            make_tiles(means[is_nonempty]), len(dispersions), means[is_nonempty]
        )
    )
    mean_distances[mean_distances == 0] = np.inf
    return float(((dispersions[:, None] + dispersions) / mean_distances).max(axis=1).mean())


def _compute_curve(inputs: FittedCriterionInput) -> Curve:
    """Return each candidate's index on a subsample, in sample coordinates, and the lowest's k."""
    sample, k_values = inputs.sample, inputs.k_values
    subsample = sample.get_subsample(
        min(SELECTION_ROWS, max(MAX_SUBSAMPLE_VALUES // sample.points.shape[1], 10 * k_values[-1]))
    )
    labels = assign_points(
        subsample.points, [sample.from_scaled_space(inputs.centers[k]) for k in k_values]
    )
    values = np.array(
        [
            compute_davies_bouldin(subsample.points, subsample.weights, fit_labels, k)
            for k, fit_labels in zip(k_values, labels, strict=True)
        ]
    )
    return Curve({"davies_bouldin": values}, argmax_k(k_values, -values))


CRITERION = Criterion(_compute_curve)
