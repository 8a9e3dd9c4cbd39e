"""The mean silhouette (Rousseeuw 1987), in all columns."""

import numpy as np

from kdask.core.seeds import RandomStream, derive_seed
from kdask.kernels.clusters import assign_points
from kdask.metrics.criterion import Criterion, Curve, FittedCriterionInput, argmax_k
from kdask.metrics.silhouettes import StratifiedSample, compute_silhouettes

# Candidates are scored together up to this many clusters in total, which bounds memory per tile.
MAX_BATCH_CLUSTERS = 20_000


def _compute_curve(inputs: FittedCriterionInput) -> Curve:
    """Return each candidate's mean silhouette and standard error, in sample coordinates."""
    sample, k_values, centers = inputs.sample, inputs.k_values, inputs.centers
    size, seed = (
        inputs.options.silhouette_rows,
        derive_seed(inputs.options, RandomStream.SILHOUETTE),
    )
    stratified = StratifiedSample.from_sample(sample, centers[k_values[-1]], size, seed)
    fractions = stratified.weights / stratified.weights.sum()
    means, errors = np.full((2, len(k_values)), np.nan)
    defined = np.flatnonzero(
        (np.array(k_values) > 1) & (np.array(k_values) < sample.moments.effective_row_count)
    )
    batch_indices = np.cumsum(np.array(k_values)[defined]) // MAX_BATCH_CLUSTERS
    for batch in (defined[batch_indices == index] for index in np.unique(batch_indices)):
        batch_k_values = [k_values[i] for i in batch]
        labels = assign_points(
            stratified.points, [sample.from_scaled_space(centers[k]) for k in batch_k_values]
        )
        values = compute_silhouettes(stratified, labels, batch_k_values)
        means[batch] = values @ fractions
        # Each row is both a query and a reference point, which about doubles the variance.
        variance = 2 * (values - means[batch, None]) ** 2 @ fractions**2
        errors[batch] = 0.0 if stratified.has_all_rows else np.sqrt(variance)
    return Curve({"silhouette": means, "silhouette_se": errors}, argmax_k(k_values, means))


CRITERION = Criterion(_compute_curve)
