"""The model's features of one k-means fit, and of the data as a whole.

Every feature is dimensionless. The offsets and bounds inside logarithms only keep them finite;
changing any definition requires retraining the model.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import xlogy

from kdask.core.types import Floats, Ints
from kdask.kernels.clusters import compute_cluster_means
from kdask.kernels.distances import compute_squared_distances, make_tiles
from kdask.kernels.partitions import sum_edge_weights, sum_mixture_terms
from kdask.metrics.criterion import get_bic_sample_size
from kdask.metrics.fit_metrics import FitMetrics, NeighborGraph
from kdask.metrics.valley_sample import ValleyTestSample
from kdask.metrics.valleys import MIN_VALLEY_Z, Valleys
from kdask.sampling.sample import LOW_CARDINALITY, SELECTION_ROWS, Sample

type Features = dict[str, Any]  # scalars, or arrays of one length

# The rows of the likelihoods, of the graph cuts and of the comparison between fits.
MAX_FEATURE_ROWS = 2_000
# The rows whose neighbor distances estimate the local dimension.
LOCAL_DIMENSION_ROWS = 300


def compute_signed_log(values: Any) -> Any:
    """Return sign(values) * ln(1 + |values|)."""
    return np.sign(values) * np.log1p(np.abs(values))


@dataclass(frozen=True, eq=False)
class FeatureSample:
    """The first `MAX_FEATURE_ROWS` rows of a `ValleyTestSample`, with their second moments."""

    points: Floats  # (n, r) PCA scores
    tiles: Floats
    weights: Floats  # (n,) with mean 1
    mean: Floats
    covariance: Floats
    eigenvalues: Floats  # in descending order
    first_axis: Floats
    neighbors: Ints  # (n, degree) indices into the valley test sample
    efficiency: float  # Kish's effective sample size per row; 1 if the sample weights are equal
    valley_sample: ValleyTestSample
    sample: Sample

    @classmethod
    def from_samples(
        cls, sample: Sample, valley_sample: ValleyTestSample, graph: NeighborGraph
    ) -> FeatureSample:
        """Return the feature rows of `valley_sample`, whose nearest-neighbor graph is `graph`."""
        points = valley_sample.points[:MAX_FEATURE_ROWS]
        counts = valley_sample.effective_counts[:MAX_FEATURE_ROWS]
        weights = counts / counts.mean(dtype=np.float64)
        mean = weights @ points / len(points)
        covariance = ((points - mean).T * weights) @ (points - mean) / len(points)
        eigenvalues, axes = np.linalg.eigh(covariance)
        sample_weights = sample.get_subsample(SELECTION_ROWS, use_pca=True).weights
        return cls(
            points=points,
            tiles=make_tiles(points),
            weights=weights,
            mean=mean,
            covariance=covariance,
            eigenvalues=np.maximum(eigenvalues[::-1], max(1e-9 * eigenvalues[-1], 1e-20)),
            first_axis=axes[:, -1],
            neighbors=graph.neighbors[:MAX_FEATURE_ROWS],
            efficiency=float(1 / ((sample_weights / sample_weights.mean()) ** 2).mean()),
            valley_sample=valley_sample,
            sample=sample,
        )


def measure_fit(
    metrics: FitMetrics, labels: Ints, rows: FeatureSample, total_inertia: float
) -> Features:
    """Return the features of one fit that need no other fit.

    `labels` are of all valley test rows, and `total_inertia` is the inertia at k = 1.
    """
    k, counts = metrics.k, rows.valley_sample.effective_counts
    row_count = len(labels) * rows.efficiency
    residual, d = rows.sample.pca.residual_variance, len(rows.sample.summary.variances)
    fractions = np.bincount(labels, counts, k) / counts.sum()
    entropy = -xlogy(fractions, fractions).sum()
    inertia = max(metrics.fit.inertia, 1e-9 * total_inertia)
    n = get_bic_sample_size(row_count, k)
    degrees_of_freedom = max(n - k, 1)
    log_variance = np.log((inertia + residual) / degrees_of_freedom * n)
    features = {
        "log_k": np.log(k),
        "is_two": k == 2,
        "is_coarse": metrics.coarse,
        "is_undersampled": metrics.undersampled,
        "has_discrete_column": metrics.has_discrete_feature,
        "rows_per_cluster": np.log(row_count / k),
        "size_balance": entropy - np.log(k),
        "min_size": np.log(fractions.min() * k + 0.01),
        "max_size": fractions.max(),
        "unexplained": np.log((inertia + residual) / (total_inertia + residual)),
        "gap": _compute_gaussian_distortion(rows.eigenvalues, k) - np.log(inertia / total_inertia),
        "bic": -entropy
        - d / 2 * (log_variance + degrees_of_freedom / n)
        - k * (d + 1) * np.log(n) / (2 * n),
        **_measure_geometry(metrics.fit.centers, labels[:MAX_FEATURE_ROWS], fractions, rows),
    }
    if k == 1:
        return features
    between = max(total_inertia - inertia, 1e-9 * total_inertia) / (k - 1)
    return features | {
        "modularity": metrics.modularity,
        "silhouette": metrics.silhouette,
        "margin": metrics.margin,
        "quality": metrics.compute_quality(),
        "elbow": np.log(np.clip(metrics.elbow, 0.25, 8)),
        "calinski_harabasz": np.log(between / (inertia + residual) * max(row_count - k, 1)),
        **_measure_valleys(metrics.valleys, k),
        **_measure_cuts(sum_edge_weights(rows.neighbors, counts, labels, k)),
    }


def _compute_gaussian_distortion(eigenvalues: Floats, k: int) -> float:
    """Return ln of the variance fraction that `k` centers leave in a Gaussian of `eigenvalues`.

    This rate-distortion bound, by reverse water-filling, is the gap statistic's reference.
    """
    ranks = np.arange(1, len(eigenvalues) + 1)
    thresholds = np.exp((np.cumsum(np.log(eigenvalues)) - 2 * np.log(k)) / ranks)
    threshold = thresholds[np.flatnonzero(thresholds <= eigenvalues * (1 + 1e-6))[-1]]
    return float(np.log(np.minimum(eigenvalues, threshold).sum() / eigenvalues.sum()))


def _measure_valleys(valleys: Valleys, k: int) -> Features:
    """Return the statistics of the valley test of a fit with `k` > 1 clusters."""
    peaks, boundaries = valleys.peak_counts, valleys.boundary_counts
    variances = valleys.variances + 1e-3 * valleys.variances.mean() + 1e-30
    return {
        "valley_depth": valleys.mean_depth,
        "is_separated": valleys.separated,
        "mode_count": np.log(valleys.mode_count),
        "mode_fraction": valleys.mode_count / k,
        "min_z": compute_signed_log(valleys.z.min()),
        "median_z": compute_signed_log(np.median(valleys.z)),
        "max_z": compute_signed_log(valleys.z.max()),
        "valley_fraction": (valleys.z > MIN_VALLEY_Z).mean(),
        "pooled_z": compute_signed_log(valleys.compute_pooled_z(slice(None))),
        "border_ratio": np.log((boundaries.sum() + 1 + 0.02 * peaks.sum()) / (peaks.sum() + 1)),
        "max_border_ratio": np.log((boundaries + 3) / (peaks + 3)).max(initial=-4),
        "undersized_fraction": (valleys.relative_sizes < 1).mean(),
        "variance_spread": np.log(variances).std(),
    }


def _measure_geometry(
    centers: Floats, labels: Ints, fractions: Floats, rows: FeatureSample
) -> Features:
    """Return Gaussian log-likelihoods with an AIC penalty, and the separation of `centers`.

    `labels` are of `rows`, and `fractions` (k,) are the clusters' fractions of the weight.
    """
    (n, d), k, weights = rows.points.shape, len(centers), rows.weights
    distances_sq = compute_squared_distances(rows.tiles, n, centers)
    assigned_sq = distances_sq[labels, np.arange(n)].astype(np.float64)
    variance = max(weights @ assigned_sq / (n * d), 1e-9 * rows.eigenvalues.mean())
    sizes = np.bincount(labels, weights, k)
    means = compute_cluster_means(rows.points, weights, labels, fallback=centers) - rows.mean
    within = rows.covariance - (means.T * sizes) @ means / n
    within = within + 1e-3 * rows.eigenvalues.mean() * np.eye(d)
    variances = (np.bincount(labels, weights * assigned_sq, k) / d + 2 * variance) / (sizes + 2)
    maxima, totals = sum_mixture_terms(
        distances_sq, np.log(fractions + 1e-9), float(0.5 / variance)
    )
    # Rounding can violate these bounds if the variance is nearly 0.
    totals = totals.clip(1, k)
    penalty = k * d / (n * rows.efficiency)
    offset = xlogy(fractions, fractions).sum() - penalty
    dimension = np.trace(within) ** 2 / (within**2).sum()
    features = {
        "tied_likelihood": offset - np.linalg.slogdet(within)[1] / 2,
        "spherical_likelihood": offset - d / 2 * fractions @ np.log(variances),
        "mixture_likelihood": weights @ (maxima + np.log(totals)) / n
        - d / 2 * np.log(variance)
        - penalty * (1 + 1 / d),
        "posterior": weights @ (1 / totals) / n,
        "within_dimension": np.log(dimension),
        "within_anisotropy": np.log(d / dimension - 0.98),
        # About 0 for spherical Gaussian clusters of equal variance.
        "radial_dispersion": np.log(
            weights @ (assigned_sq / variance - d) ** 2 / (2 * d * n) + 0.05
        ),
    }
    if k == 1:
        return features
    between_sq = np.maximum(
        compute_squared_distances(make_tiles(centers), k, centers), 1e-12 * rows.eigenvalues.sum()
    )
    np.fill_diagonal(between_sq, np.inf)
    differences = centers - centers[between_sq.argmin(axis=1)]
    projected_variances = np.maximum(((differences @ within) * differences).sum(axis=1), 1e-30)
    separations = np.log(between_sq.min(axis=1) ** 2 / projected_variances + 1e-3) / 2
    radii = np.sqrt(variances * d)
    similarities = (radii[:, None] + radii) / np.sqrt(between_sq)
    return features | {
        "min_separation": separations.min(),
        "mean_separation": fractions @ separations,
        "davies_bouldin": np.log(similarities.max(axis=1).mean()),
    }


def _measure_cuts(edges: Floats) -> Features:
    """Return cut statistics from `edges`, the (k, k) weight of neighbor edges between clusters."""
    degrees = edges.sum(axis=1) + 1e-9
    fractions, internal = degrees / degrees.sum(), np.diag(edges)
    conductances = (1 - internal / degrees) / np.maximum(1 - fractions, 1e-3)
    cut = (1 - internal.sum() / degrees.sum()) / max(1 - fractions @ fractions, 1e-3)
    linkages = (edges - np.diag(internal)) / np.minimum(degrees[:, None], degrees)
    return {
        "edge_cut": cut,
        "log_edge_cut": np.log(cut + 0.005),
        "max_conductance": conductances.max(),
        "min_conductance": np.log(conductances.min() + 0.005),
        "max_linkage": np.log(linkages.max() + 0.005),
    }


def measure_dataset(rows: FeatureSample) -> Features:
    """Return the features of `rows` that do not depend on k."""
    summary, all_points = rows.sample.summary, rows.valley_sample.points
    spectrum, weights = rows.eigenvalues / rows.eigenvalues.sum(), rows.weights / len(rows.weights)
    centered = rows.points - rows.mean
    scores = centered @ rows.first_axis / np.sqrt(rows.eigenvalues[0])
    column_variances = np.maximum(np.diag(rows.covariance), 1e-20)
    column_skews = np.abs(weights @ (centered * centered * centered)) / column_variances**1.5
    radii = np.linalg.norm(centered, axis=1)
    ranks = [min(2, rows.neighbors.shape[1] - 1), -1]
    neighbors = all_points[rows.neighbors[:LOCAL_DIMENSION_ROWS, ranks]]
    near, far = np.linalg.norm(all_points[: len(neighbors), None] - neighbors, axis=2).T + 1e-9
    discrete_variance = summary.variances[summary.cardinalities <= LOW_CARDINALITY].sum()
    return {
        "data.row_count": np.log(len(all_points) * rows.efficiency),
        "data.dimension": np.log(len(spectrum)),
        "data.effective_dimension": -np.log(spectrum @ spectrum),
        "data.local_dimension": -np.log(np.log(far / near).mean() + 0.005),
        "data.first_eigenvalue": spectrum[0],
        "data.discrete_fraction": discrete_variance / np.maximum(summary.variances.sum(), 1e-30),
        "data.axis_skewness": np.log1p(abs(weights @ scores**3)),
        "data.axis_kurtosis": np.log(weights @ scores**4),
        "data.column_skewness": np.log1p(np.average(column_skews, weights=column_variances)),
        "data.radial_spread": np.log(radii.std() / radii.mean() + 0.01),
        "data.neighbor_distance": np.log(np.median(far) / np.sqrt(rows.eigenvalues.sum()) + 1e-3),
    }
