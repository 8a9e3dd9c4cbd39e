"""Checks that lower the confidence in an estimate of k, without changing k."""

import numpy as np

from kdask.core.options import DEFAULT_MAX_K
from kdask.core.types import Floats, sum_by_group
from kdask.kernels.distances import compute_squared_distances, make_tiles
from kdask.kernels.valleys import BIN_COUNT, BINS_BETWEEN_CENTERS, measure_valleys
from kdask.kmeans.centers import compute_full_centers
from kdask.kmeans.path import KMeansFit
from kdask.metrics.valley_sample import find_distinct_rows
from kdask.metrics.valleys import MAX_VALLEY_DENSITY_RATIO, MIN_VALLEY_Z
from kdask.sampling.pca import compute_principal_axes
from kdask.sampling.sample import CARDINALITY_ROWS, LOW_CARDINALITY, Sample, SampleSummary
from kdask.selection.estimate import Code, Diagnostic, KEstimate
from kdask.selection.grid import MetricsByK

# Below this silhouette, clusters that overlap can be artifacts of sparse data.
MIN_SILHOUETTE = 0.1
# A column explains a split if it has this fraction of the squared distance between two centers.
SPLIT_COLUMN_FRACTION = 0.8
# A point mass is one value in this fraction of a cluster's rows, and this many times as frequent
# as any other, in a column that has the same fraction of the squared distance to the nearest
# center or to the overall mean.
POINT_MASS_FRACTION, POINT_MASS_RATIO = 0.25, 4
# Rows are near-duplicates if doubling k leaves less than this fraction of the inertia.
NEAR_DUPLICATE_INERTIA_RATIO = 1e-3
# Bounds on the rows, and on rows × columns, in which a masked valley is searched for.
MIN_MASKED_VALLEY_ROWS, MAX_MASKED_VALLEY_ROWS, MAX_MASKED_VALLEY_VALUES = 500, 4_000, 2**20
# Every column is tested, so a masked valley needs a high z-score.
MIN_MASKED_VALLEY_Z = 5.0
# Only a direction with less than this fraction of the widest direction's range can be masked.
MAX_MASKED_RANGE_RATIO = 0.8


def add_diagnostics(
    estimate: KEstimate, sample: Sample, fits: dict[int, KMeansFit], grid: MetricsByK
) -> KEstimate:
    """Return `estimate` with each diagnostic that applies, and its confidence capped accordingly.

    `fits` must include k = 1, the estimate and its alternatives. `grid` is empty if k was voted on.
    """
    k, summary = estimate.n_clusters, sample.summary
    is_unexplained = k == 1 or estimate.confidence == "low"
    if grid and is_unexplained and (masked := _find_masked_valley(sample, fits[k])):
        estimate = estimate.add_diagnostic(masked, max_confidence="low")
    if grid and grid[k].refitted_from_modes:
        estimate = estimate.add_diagnostic(Diagnostic(Code.REFITTED_FROM_MODES), "high")
    if grid and grid[k].silhouette < MIN_SILHOUETTE and not estimate.separated:
        estimate = estimate.add_diagnostic(Diagnostic(Code.LOW_SILHOUETTE))
    if 1 < k == summary.distinct_row_count < summary.row_count:
        return estimate.add_diagnostic(Diagnostic(Code.DUPLICATE_ROW_CLUSTERS))
    for diagnostic in (
        _find_discrete_split(estimate, sample, fits),
        _find_near_duplicates(grid),
        _find_undersized_cluster(sample, grid, k + 1),
    ):
        estimate = estimate.add_diagnostic(diagnostic) if diagnostic else estimate
    if k > 1 and (
        point_mass := _find_point_mass(sample, fits[k], fits[1])
        or _find_duplicate_row_mass(sample, fits[k])
    ):
        return estimate.add_diagnostic(point_mass, max_confidence="low")
    return estimate


def _find_discrete_split(
    estimate: KEstimate, sample: Sample, fits: dict[int, KMeansFit]
) -> Diagnostic | None:
    """Detect a split along one discrete column: at k, or for k = 1 at the first alternative."""
    k, max_cardinality = estimate.n_clusters, LOW_CARDINALITY
    if k == 1 and estimate.alternatives:
        k, max_cardinality = estimate.alternatives[0], 2
    column = _find_split_column(
        compute_full_centers(sample, fits[k]), sample.summary, max_cardinality
    )
    if column is None:
        return None
    is_binary = bool(sample.summary.cardinalities[column] <= 2)
    return Diagnostic(Code.DISCRETE_SPLIT, {"k": k, "column": column, "is_binary": is_binary})


def _find_split_column(centers: Floats, summary: SampleSummary, max_cardinality: int) -> int | None:
    """Return the index of a discrete column that alone separates a center from its nearest one."""
    is_discrete = summary.cardinalities <= min(max_cardinality, summary.row_count // 2)
    if len(centers) < 2 or not is_discrete.any():
        return None
    for index, center in enumerate(centers):
        squares = (np.delete(centers, index, axis=0) - center) ** 2
        nearest = squares[squares.sum(axis=1).argmin()]
        top = np.argsort(-nearest)[:2]
        # Two one-hot columns change together, so they count as one.
        explained = (
            nearest[top].sum() if (summary.cardinalities[top] <= 2).all() else nearest[top[0]]
        )
        if is_discrete[top[0]] and explained > SPLIT_COLUMN_FRACTION * nearest.sum():
            return int(top[0])
    return None


def _find_point_mass(sample: Sample, fit: KMeansFit, overall: KMeansFit) -> Diagnostic | None:
    """Detect a cluster of `fit` that one exact value separates, such as a missing-value code.

    `overall` is the fit at k = 1.
    """
    centers, mean = compute_full_centers(sample, fit), compute_full_centers(sample, overall)[0]
    center_distances = compute_squared_distances(make_tiles(centers), len(centers), centers)
    np.fill_diagonal(center_distances, np.inf)
    is_continuous = sample.summary.cardinalities > LOW_CARDINALITY
    for cluster, neighbor in enumerate(center_distances.argmin(axis=1)):
        squares = (centers[cluster] - np.stack([centers[neighbor], mean])) ** 2
        separates = (squares > POINT_MASS_FRACTION * squares.sum(axis=1, keepdims=True)).any(axis=0)
        for column in np.flatnonzero(separates & is_continuous).tolist():
            members = sample.sampled_rows.rows[np.flatnonzero(fit.labels == cluster), column]
            values, counts = np.unique(members, return_counts=True)
            *_, second_count, top_count = np.sort(np.append(counts, [1, 1]))
            fraction = float(top_count / len(members))
            if fraction >= POINT_MASS_FRACTION and top_count >= POINT_MASS_RATIO * second_count:
                value = float(values[counts.argmax()])
                return Diagnostic(
                    Code.POINT_MASS, {"fraction": fraction, "value": value, "column": column}
                )
    return None


def _find_duplicate_row_mass(sample: Sample, fit: KMeansFit) -> Diagnostic | None:
    """Detect a cluster of `fit` that is largely copies of one row, such as a row of zeros."""
    if sample.summary.cardinalities.max() <= LOW_CARDINALITY:
        return None
    rows = sample.get_labeled_subsample(fit.labels)
    first_indices, inverse = find_distinct_rows(rows.points, np.random.default_rng(0))
    weights, counts = sum_by_group(inverse, rows.weights), np.bincount(inverse)
    fractions = weights / sum_by_group(fit.labels, rows.weights)[fit.labels[first_indices]]
    is_frequent = (counts > POINT_MASS_RATIO * np.median(counts)) & (
        weights >= sample.min_cluster_weight
    )
    fraction = float(fractions[is_frequent].max(initial=0.0))
    if fraction < POINT_MASS_FRACTION:
        return None
    return Diagnostic(Code.DUPLICATE_ROW_MASS, {"fraction": fraction})


def _find_near_duplicates(grid: MetricsByK) -> Diagnostic | None:
    """Detect many groups of nearly identical rows, from a collapse of inertia as k doubles."""
    for k, metrics in grid.items():
        if k > DEFAULT_MAX_K:
            at_half_k = grid[max(other for other in grid if other <= k / 2)]
            if 0 < metrics.fit.inertia < NEAR_DUPLICATE_INERTIA_RATIO * at_half_k.fit.inertia:
                return Diagnostic(Code.NEAR_DUPLICATES, {"n_groups": metrics.valleys.mode_count})
    return None


def _find_undersized_cluster(sample: Sample, grid: MetricsByK, k: int) -> Diagnostic | None:
    """Detect that the fit at `k` is separated but for a cluster below `min_cluster_size`."""
    if k not in grid or grid[k].coarse:
        return None
    valleys, labels = grid[k].valleys, grid[k].fit.labels
    weight = float(
        sample.get_labeled_subsample(labels)
        .weights[labels == valleys.relative_sizes.argmin()]
        .sum()
    )
    if valleys.min_z < MIN_VALLEY_Z or weight >= sample.min_cluster_weight:
        return None
    return Diagnostic(Code.BELOW_MIN_CLUSTER_SIZE, {"row_count": weight})


def _find_masked_valley(sample: Sample, fit: KMeansFit) -> Diagnostic | None:
    """Detect a valley inside the clusters of `fit`, in a low-variance column or principal axis."""
    cardinalities = sample.summary.cardinalities
    row_count = max(MIN_MASKED_VALLEY_ROWS, MAX_MASKED_VALLEY_VALUES // len(cardinalities))
    row_count = min(MAX_MASKED_VALLEY_ROWS, row_count)
    rows, pca_scores = (
        sample.get_subsample(row_count),
        sample.get_subsample(row_count, use_pca=True).points,
    )
    # Discrete columns and duplicate rows would show valleys in every direction.
    columns = np.flatnonzero(cardinalities > min(len(pca_scores), CARDINALITY_ROWS) // 2)
    if not len(columns):
        return None
    labels = fit.labels[: len(pca_scores)]
    z = _compute_marginal_valley_z(rows.points - compute_full_centers(sample, fit)[labels])[columns]
    if z.max() >= MIN_MASKED_VALLEY_Z:
        return Diagnostic(Code.MASKED_COLUMN_VALLEY, {"column": int(columns[z.argmax()])})
    if len(columns) < len(cardinalities):
        return None
    residuals = pca_scores - fit.centers[labels]
    z = _compute_marginal_valley_z(residuals @ compute_principal_axes(residuals, rows.weights))
    if z.max() < MIN_MASKED_VALLEY_Z:
        return None
    return Diagnostic(Code.MASKED_AXIS_VALLEY, {"axis": int(z.argmax()) + 1})


def _compute_marginal_valley_z(points: Floats) -> Floats:
    """Return each column's largest valley z between its 10th and 90th percentiles.

    Columns that are too wide to be masked get 0.
    """
    low, high = np.quantile(points, [0.1, 0.9], axis=0)
    positions = (points - low) / np.where(
        high > low, high - low, np.inf
    ) * BINS_BETWEEN_CENTERS + BINS_BETWEEN_CENTERS
    in_range = (positions >= 0) & (positions < BIN_COUNT)
    bin_indices = np.nonzero(in_range)[1] * BIN_COUNT + positions[in_range].astype(np.int64)
    histograms = np.bincount(bin_indices, minlength=points.shape[1] * BIN_COUNT).reshape(
        -1, BIN_COUNT
    )
    z = measure_valleys(histograms.astype(np.float64), MAX_VALLEY_DENSITY_RATIO)[0]
    return np.where(high - low < MAX_MASKED_RANGE_RATIO * (high - low).max(), z, 0.0)
