"""The binned density of a candidate's clusters on one or two axes, and their silhouettes."""

from dataclasses import dataclass

import numpy as np

from kdask.core.privacy import MIN_GROUP_ROWS
from kdask.core.types import Bools, Floats, Ints, sum_by_group
from kdask.metrics.silhouettes import StratifiedSample, compute_silhouettes
from kdask.result.grouping import (
    compute_group_means,
    compute_group_quantiles,
    compute_group_ranks,
    draw_stratified_subsample,
)
from kdask.result.stored_sample import StoredSample
from kdask.sampling.pca import compute_principal_axes

# Bin means and deviations are integers from 0 to this, as fractions of the extent.
GRID_MAX = 255
MAX_BINS = 200
# Sizes of the stratified subsamples. That for the bins grows with k.
SILHOUETTE_ROWS, BINNED_ROWS, BINNED_ROWS_PER_CLUSTER = 1_000, 1_500, 30
SILHOUETTE_QUANTILES = np.linspace(0, 1, 41)
# Each row's PCA residual is modeled as noise of the same norm in this many dimensions.
NOISE_DIMENSIONS = 16
# Rows are omitted beyond this fraction of the range between these quantiles.
RANGE_QUANTILES, RANGE_MARGIN = (0.005, 0.995), 0.5
# No plane separates more centers than this, so their principal axes are used instead of MDS.
MAX_MDS_CENTERS, MDS_ITERATIONS = 20, 20


@dataclass(frozen=True)
class ProjectionAxis:
    """One axis of a projection."""

    column: str | None = None  # None for a linear combination of columns
    scaled: bool = False  # not in the column's units
    logged: bool = False
    variance_fraction: float | None = None  # of the total variance; for a linear combination


@dataclass(frozen=True, eq=False)
class Projection2D:
    """Clusters as bins of at least MIN_GROUP_ROWS neighboring rows. It holds no single row."""

    axes: tuple[ProjectionAxis, ...]  # two, or one for a single column
    extent: Floats  # (2, axis count) lower and upper bounds
    centers: Floats  # (k, axis count); NaN for a cluster with no bin
    bin_labels: Ints  # (b,)
    bin_weights: Floats  # (b,) fractions of the total weight
    bin_means: Ints  # (b, axis count) grid units
    bin_deviations: Ints  # (b, axis count) grid units
    row_count: int  # sampled rows in the bins
    omitted_row_count: int  # sampled rows that are outliers or in clusters too small for a bin
    silhouette_quantiles: Floats | None  # (k, 41); None at k = 1
    mean_silhouette: float | None


def project_sample(sample: StoredSample, k: int, seed: int) -> Projection2D | None:
    """Return the projection of candidate `k`, or None if no cluster has enough rows for a bin."""
    rng, size = np.random.default_rng(seed), max(BINNED_ROWS, BINNED_ROWS_PER_CLUSTER * k)
    indices, weights = draw_stratified_subsample(sample.labels[k], sample.weights, size, rng)
    points, axes = _compute_coordinates(sample, k, indices, weights)
    row_silhouettes = _compute_silhouettes(sample, k, rng) if k > 1 else None
    centers = sample.compute_cluster_means(points, k)
    labels = sample.labels[k][indices]
    return build_projection(points[indices], labels, weights, centers, axes, row_silhouettes)


def build_projection(
    points: Floats,
    labels: Ints,
    weights: Floats,
    centers: Floats,
    axes: tuple[ProjectionAxis, ...],
    row_silhouettes: tuple[Floats, Ints, Floats] | None,
) -> Projection2D | None:
    """Aggregate projected rows. `row_silhouettes` is the values, labels and weights of some."""
    k, is_finite = len(centers), np.isfinite(points).all(axis=1)
    if not is_finite.any():
        return None
    points, labels, weights = points[is_finite], labels[is_finite], weights[is_finite]
    is_shown = _select_within_range(points, centers)
    has_bin = np.bincount(labels[is_shown], minlength=k) >= MIN_GROUP_ROWS
    is_shown &= has_bin[labels]
    if not is_shown.any():
        return None
    points, labels, weights = points[is_shown], labels[is_shown], weights[is_shown]
    origin = points.min(axis=0)
    scale = np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), np.abs(origin) + 1)
    points = (points - origin) / scale
    bins = _assign_bins(points, labels)
    means, deviations = _compute_bin_moments(points, bins, weights)
    # The extent is derived from the bins, since a minimum or maximum is one row's value.
    lower, upper = (means - 3 * deviations).min(axis=0), (means + 3 * deviations).max(axis=0)
    padding = np.where(upper > lower, (upper - lower) / 20, 0.5)
    lower, upper = lower - padding, upper + padding
    grid_step = (upper - lower) / GRID_MAX
    quantiles, mean = (
        _summarize_silhouettes(*row_silhouettes, k) if row_silhouettes else (None,) * 2
    )
    return Projection2D(
        axes=axes,
        extent=origin + scale * np.array([lower, upper]),
        centers=np.where(has_bin[:, None], centers, np.nan),
        bin_labels=labels[np.unique(bins, return_index=True)[1]].astype(np.int32),
        bin_weights=(sum_by_group(bins, weights) / weights.sum()).astype(np.float32),
        bin_means=np.rint((means - lower) / grid_step).astype(np.uint8),
        bin_deviations=np.rint(deviations / grid_step).astype(np.uint8),
        row_count=len(points),
        omitted_row_count=int((~is_shown).sum()),
        silhouette_quantiles=quantiles,
        mean_silhouette=mean,
    )


def _select_within_range(points: Floats, centers: Floats) -> Bools:
    """Return the mask of the `points` that are within RANGE_MARGIN of the plotted range."""
    bounds = np.vstack([np.quantile(points, RANGE_QUANTILES, axis=0), centers])
    lower, upper = np.nanmin(bounds, axis=0), np.nanmax(bounds, axis=0)
    margin = RANGE_MARGIN * np.where(upper > lower, upper - lower, np.inf)
    is_within: Bools = np.all((points >= lower - margin) & (points <= upper + margin), axis=1)
    return is_within


def _assign_bins(points: Floats, labels: Ints) -> Ints:
    """Split each cluster recursively at the mean of its widest axis, as a k-d tree does."""
    max_rows = max(2 * MIN_GROUP_ROWS - 1, 2 * len(points) // MAX_BINS)
    bins, rows = labels, np.arange(len(points))
    while True:
        _, bins, counts = np.unique(bins, return_inverse=True, return_counts=True)
        if counts.max() <= max_rows:
            return bins
        means, deviations = _compute_bin_moments(points, bins, np.ones(len(points)))
        offsets = (points - means[bins])[rows, deviations.argmax(axis=1)[bins]]
        # Each side gets at least a fifth, which bounds the depth where values are tied.
        min_counts = np.maximum(MIN_GROUP_ROWS, counts // 5)
        left_counts = np.clip(np.bincount(bins, offsets < 0), min_counts, counts - min_counts)
        is_right = compute_group_ranks(bins, np.argsort(offsets)) >= left_counts[bins]
        bins = 2 * bins + (is_right & (counts > max_rows)[bins])


def _compute_bin_moments(points: Floats, bins: Ints, weights: Floats) -> tuple[Floats, Floats]:
    """Return each bin's weighted mean and standard deviation on each axis."""
    means = compute_group_means(points, bins, weights, 0)
    return means, np.sqrt(compute_group_means((points - means[bins]) ** 2, bins, weights, 0))


def _compute_coordinates(
    sample: StoredSample, k: int, indices: Ints, weights: Floats
) -> tuple[Floats, tuple[ProjectionAxis, ...]]:
    """Return the rows on one or two axes, which are the input's columns if it has so few.

    Other axes are fitted on the subsample that `indices` and `weights` give.
    """
    columns = [column for column in sample.columns if column.clustered]
    if 0 < len(columns) <= 2 and all(column.is_numeric and not column.logged for column in columns):
        values = np.column_stack([column.values for column in columns]).astype(np.float64)
        return values, tuple(ProjectionAxis(column.name) for column in columns)
    if len(columns) == sample.points.shape[1] <= 2:
        axes = tuple(ProjectionAxis(column.name, True, column.logged) for column in columns)
        return sample.points.astype(np.float64), axes
    is_inlier = sample.get_inliers(k)[indices]
    indices, weights = indices[is_inlier], weights[is_inlier] / weights[is_inlier].sum()
    points = sample.points[indices].astype(np.float64)
    plane: Floats = np.eye(points.shape[1])
    if points.shape[1] > 2:
        _, labels = np.unique(sample.labels[k][indices], return_inverse=True)
        centers = compute_group_means(points, labels, weights, 0)
        origin = centers.mean(axis=0)
        plane = _fit_plane(points - origin, labels, centers - origin)
    mean = weights @ points
    points -= mean
    total = weights @ (np.einsum("ij,ij->i", points, points) + sample.residuals[indices] ** 2)
    fractions = weights @ (points @ plane) ** 2 / (total or np.inf)
    axes = tuple(ProjectionAxis(variance_fraction=float(fraction)) for fraction in fractions)
    return sample.points @ plane - mean @ plane, axes


def _fit_plane(points: Floats, labels: Ints, centers: Floats) -> Floats:
    """Return the (d, 2) orthonormal axes that best separate `centers`."""
    if len(centers) == 1:
        return _compute_principal_plane(points)
    axes = _compute_principal_plane(centers)
    first, second = axes.T
    if np.ptp(centers @ second) <= ((points - centers[labels]) @ second).std():
        # The centers are collinear, so the second axis shows the variance of the rows.
        residuals = points - np.outer(points @ first, first)
        return np.column_stack([first, _compute_principal_plane(residuals)[:, 0]])
    if not 3 < len(centers) <= MAX_MDS_CENTERS:
        return axes
    from scipy.spatial.distance import cdist

    # PCA often projects two centers onto one point. Metric MDS keeps them apart. These are its
    # SMACOF iterations; scikit-learn's take 20 times as long on so few points.
    distances, embedding = cdist(centers, centers), centers @ axes
    for _ in range(MDS_ITERATIONS):
        current = cdist(embedding, embedding)
        ratios = np.divide(distances, current, out=np.zeros_like(current), where=current > 0)
        embedding = (ratios.sum(axis=1)[:, None] * embedding - ratios @ embedding) / len(centers)
    left, _, right = np.linalg.svd(centers.T @ embedding, full_matrices=False)
    plane: Floats = left @ right
    return plane


def _compute_principal_plane(points: Floats) -> Floats:
    """Return the (d, 2) leading principal axes of centered `points`."""
    # The zero rows make the matrix tall, so that two axes are returned for any number of points.
    return compute_principal_axes(
        np.vstack([points, np.zeros((points.shape[1],) * 2)]), max_components=2
    )


def _compute_silhouettes(
    sample: StoredSample, k: int, rng: np.random.Generator
) -> tuple[Floats, Ints, Floats]:
    """Return the silhouettes, labels and weights of a stratified subsample."""
    indices, weights = draw_stratified_subsample(
        sample.labels[k], sample.weights, SILHOUETTE_ROWS, rng
    )
    labels = sample.labels[k][indices].astype(np.int64)
    points = sample.points[indices]
    if sample.residuals.any():
        noise = rng.standard_normal((len(indices), NOISE_DIMENSIONS))
        noise *= (sample.residuals[indices] / np.linalg.norm(noise, axis=1))[:, None]
        points = np.hstack([points, noise])
    values = compute_silhouettes(
        StratifiedSample(points, weights, weights, has_all_rows=False), labels[None], [k]
    )[0]
    return values, labels, weights


def _summarize_silhouettes(
    values: Floats, labels: Ints, weights: Floats, k: int
) -> tuple[Floats | None, float | None]:
    """Return each cluster's SILHOUETTE_QUANTILES and the overall mean, or None if undefined."""
    indices = np.flatnonzero(np.isfinite(values) & (weights > 0))
    if not len(indices):
        return None, None
    indices = indices[np.argsort(values[indices])]
    values, labels, weights = values[indices], labels[indices], weights[indices]
    requested = np.broadcast_to(SILHOUETTE_QUANTILES[:, None], (len(SILHOUETTE_QUANTILES), k))
    quantiles = compute_group_quantiles(values, labels, weights, requested).T
    return quantiles.round(2).astype(np.float16), float(np.average(values, weights=weights))
