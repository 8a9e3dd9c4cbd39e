"""The centers of an earlier fit, updated on a sample of new data without renumbering."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from kdask.core.types import Bools, Floats, Ints, sum_by_group
from kdask.kernels.clusters import compute_cluster_means
from kdask.kernels.compile import limit_blas_threads
from kdask.kmeans.assignment import MultiKAssigner
from kdask.preprocessing.preprocessor import Preprocessor
from kdask.preprocessing.scaler import Scaler
from kdask.sampling.priority import compute_sampling_weights
from kdask.sampling.sample import Sample
from kdask.sampling.summary import DataSummary
from kdask.selection.new_clusters import AssignedPoints, EarlierClusters, find_new_clusters

# Sampled rows to use, where the sample has them. The first value keeps the search's table of
# distances at 50 MB.
MIN_UPDATE_ROWS, ROWS_PER_CLUSTER = 50_000, 50
MAX_ITERATIONS = 20
# A center is replaced by its rows' mean only if the two differ by this many standard errors.
# Otherwise a refit would relabel the rows near boundaries because of sampling error alone.
MIN_SHIFT_Z = 3.0
# A cluster is vacated if it retains less than this fraction of its share.
MAX_VACATED_FRACTION = 0.25
# A group continues a vacated cluster within this fraction of the distance to its nearest neighbor.
MAX_RELATIVE_SHIFT = 0.5
# Under its center, half of a cluster's rows are within its median distance. With less than this
# fraction there, the rows of a vacated cluster are the tails of other clusters.
MIN_CORE_FRACTION = 0.2
# Rows beyond this multiple of both their cluster's outlier radius and its current median distance
# do not move its center.
TRIM_FACTOR = 3.0


@dataclass(frozen=True, eq=False)
class UpdatedCenters:
    """The earlier centers after the update, followed by the new ones."""

    centers: Floats  # (k + new count, d) in scaled space
    is_gone: Bools  # (k,)


def update_centers(
    summary: DataSummary,
    preprocessor: Preprocessor,
    sample: Sample,
    earlier: EarlierClusters,
    seed: int,
) -> UpdatedCenters:
    """Refit the `earlier` clusters, given in scaled space, and add new clusters.

    The rows are those of `summary` (input units). `sample` gives only the coordinates, because it
    omits outliers, which new clusters can resemble.
    """
    local = replace(
        earlier,
        centers=sample.from_scaled_space(earlier.centers),
        median_distances=earlier.median_distances / sample.unit,
        outlier_radii=earlier.outlier_radii / sample.unit,
        tail_radii=earlier.tail_radii / sample.unit,
    )
    row_count = max(MIN_UPDATE_ROWS, ROWS_PER_CLUSTER * len(earlier.centers))
    with limit_blas_threads():
        rows = _assign_sample(summary, preprocessor, sample, local.centers, row_count)
        min_share = sample.min_cluster_weight / sample.moments.total_weight
        groups, is_noise = find_new_clusters(rows, local, min_share, seed)
        initial, is_gone = _match_groups(rows, local, groups)
        rows = replace(rows, weights=rows.weights * ~is_noise)
        centers = _run_lloyd(rows, local, initial, is_gone)
    scaled = sample.scaler.project_to_sphere(sample.to_scaled_space(centers))
    # A center that did not move keeps its exact value.
    unchanged = np.flatnonzero((centers[: len(is_gone)] == local.centers).all(axis=1))
    scaled[unchanged] = earlier.centers[unchanged]
    return UpdatedCenters(scaled, is_gone)


def _assign_points(points: Floats, centers: Floats) -> tuple[Ints, Floats]:
    """Return the (n,) labels of `points` under `centers`, and the distances to those."""
    assigner = MultiKAssigner(Scaler.make_identity(points.shape[1]), [centers.astype(np.float64)])
    (labels,), distances_sq = assigner.predict_with_distances(points)
    return labels, np.sqrt(distances_sq)


def _assign_sample(
    summary: DataSummary, preprocessor: Preprocessor, sample: Sample, centers: Floats, size: int
) -> AssignedPoints:
    """Assign up to `size` usable rows of `summary` to `centers`, in the coordinates of `sample`."""
    batch = preprocessor.transform_batch(summary.sample.to_batch())
    usable = batch.batch_indices.ravel()
    threshold = summary.priority_threshold
    if len(usable) > size:
        threshold = summary.sample.priorities[usable[size]]
    weights = compute_sampling_weights(summary.sample.weights[usable[:size]], threshold)
    points = sample.from_feature_space(batch.features[:size])
    return AssignedPoints(
        points,
        weights / weights.sum(),
        *_assign_points(points, centers),
        sphere_center=-sample.shift / sample.unit if sample.scaler.metric == "cosine" else None,
    )


def _match_groups(
    rows: AssignedPoints, earlier: EarlierClusters, groups: list[Ints]
) -> tuple[Floats, Bools]:
    """Return the initial centers, and the (k,) mask of the earlier clusters that are gone.

    Each of the new `groups` either continues an earlier cluster that has moved, or is appended.
    """
    k, weights = len(earlier.centers), rows.weights.copy()
    for group in groups:
        weights[group] = 0
    shares = sum_by_group(rows.labels, weights, k)
    is_vacated = shares <= MAX_VACATED_FRACTION * earlier.shares * weights.sum()
    is_core = rows.distances <= earlier.median_distances[rows.labels] * (1 + 1e-3)
    has_core = sum_by_group(rows.labels, weights * is_core, k) > MIN_CORE_FRACTION * shares
    centers, is_matched = list(earlier.centers), np.zeros(k, np.bool_)
    for group in groups:
        center = rows.project_centers(rows.compute_mean(group)[None])[0].astype(np.float32)
        shifts = np.linalg.norm(earlier.centers - center, axis=1)
        label = int(shifts.argmin())
        spacing = earlier.compute_spacing(label)
        has_moved = (
            (is_vacated[label] or not earlier.shares[label])
            and shifts[label] <= max(MAX_RELATIVE_SHIFT * spacing, earlier.median_distances[label])
            and rows.weights[group].sum() > MAX_VACATED_FRACTION * earlier.shares[label]
        )
        if has_moved and not is_matched[label]:
            centers[label], is_matched[label] = center, True
        else:
            centers.append(center)
    is_gone = (is_vacated | (earlier.shares == 0)) & ~has_core & ~is_matched
    return np.array(centers), is_gone


def _run_lloyd(
    rows: AssignedPoints, earlier: EarlierClusters, centers: Floats, is_gone: Bools
) -> Floats:
    """Run Lloyd iterations from `centers`, in which an earlier center moves only significantly."""
    k, total = len(earlier.centers), len(centers)
    radii = np.append(earlier.outlier_radii, np.zeros(total - k))
    earlier_counts = np.maximum(earlier.shares * earlier.row_count, 1)
    for _ in range(MAX_ITERATIONS):
        labels, distances = _assign_points(rows.points, centers)
        medians = pd.Series(distances).groupby(labels).transform("median").to_numpy()
        limits = TRIM_FACTOR * np.maximum(radii[labels], medians)
        weights = rows.weights * (distances <= limits)
        means = compute_cluster_means(rows.points, weights, labels, centers)
        variances = _compute_group_means(distances**2, labels, weights, total)
        variances -= ((means - centers) ** 2).sum(axis=1)
        updated = rows.project_centers(means).astype(np.float32)
        counts = np.bincount(labels[weights > 0], minlength=total)[:k]
        # A few rows underestimate their variance, so the earlier spread is a lower bound.
        variances = np.maximum(variances[:k], earlier.median_distances**2)
        errors_sq = variances * (1 / np.maximum(counts, 1) + 1 / earlier_counts)
        shifts_sq = ((updated[:k] - earlier.centers) ** 2).sum(axis=1)
        is_fixed = is_gone | (counts < 2) | (shifts_sq <= MIN_SHIFT_Z**2 * errors_sq)
        updated[:k][is_fixed] = earlier.centers[is_fixed]
        if np.array_equal(updated, centers):
            break
        centers = updated
    return centers


def _compute_group_means(values: Floats, labels: Ints, weights: Floats, k: int) -> Floats:
    """Return the (k,) weighted means of `values` (n,), with 0 for an empty cluster."""
    totals = sum_by_group(labels, weights, k)
    return sum_by_group(labels, weights * values, k) / np.where(totals > 0, totals, 1)
