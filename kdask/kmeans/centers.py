"""Centers for the candidate k: fitted on a subsample, then refined on the whole sample."""

from collections.abc import Collection, Sequence

import numpy as np

from kdask.core.types import Floats
from kdask.kernels.clusters import compute_cluster_means
from kdask.kmeans.assignment import MultiKAssigner
from kdask.kmeans.path import KMeansFit, fit_coarse_path, fit_path, get_overshoot_k
from kdask.preprocessing.scaler import Scaler
from kdask.sampling.rare_clusters import RareCluster
from kdask.sampling.sample import Sample, get_selection_row_count

# Small jobs (rows × columns × sum of k) get random restarts, up to about this total work.
MAX_RESTART_WORK, MAX_RESTARTS = 2e7, 8
# Refinement stops at this relative inertia reduction. Small jobs can afford to converge.
REFINE_TOLERANCE, SMALL_REFINE_TOLERANCE = 3e-4, 1e-6
REFINE_ITERATIONS, SMALL_REFINE_ITERATIONS, MAX_SMALL_WORK = 4, 20, 2e8
# An exact mean more standard errors than this from the sample mean is biased by outliers.
MAX_MEAN_ERRORS = 5

type CentersByK = dict[int, Floats]  # (k, d) centers in scaled space


def choose_restart_count(points: Floats, ks: Sequence[int], effort: float = 1.0) -> int:
    """Return how many restarts on `points` (n, d) up to `max(ks)` fit `effort` times the budget."""
    work = len(points) * (points.shape[1] + 4) * sum(range(get_overshoot_k(max(ks)) + 1))
    return int(effort * min(MAX_RESTARTS, MAX_RESTART_WORK / work))


def fit_candidates(
    sample: Sample, ks: Sequence[int], *, coarse: bool = False
) -> dict[int, KMeansFit]:
    """Return a fit, in PCA scores, for each of the ascending `ks` that the sample has rows for.

    If `coarse` is true, use `fit_coarse_path` instead of `fit_path`.
    """
    rows = sample.get_subsample(get_selection_row_count(ks[-1]), use_pca=True)
    if coarse:
        fits = fit_coarse_path(rows.points, rows.weights, ks)
    else:
        fits = fit_path(rows.points, rows.weights, ks, choose_restart_count(rows.points, ks))
    return {k: fits[k] for k in ks if k in fits}


def compute_full_centers(sample: Sample, fit: KMeansFit) -> Floats:
    """Return the (k, d) cluster means, in sample coordinates, of `fit`, which is in PCA scores."""
    if sample.pca.axes is None:
        return fit.centers
    rows, reconstructed = (
        sample.get_labeled_subsample(fit.labels),
        sample.pca.inverse_transform(fit.centers),
    )
    return compute_cluster_means(rows.points, rows.weights, fit.labels, fallback=reconstructed)


def compute_refined_centers(
    sample: Sample,
    fits: dict[int, KMeansFit],
    ks: Sequence[int],
    only: Collection[int] | None = None,
) -> CentersByK:
    """Return refined centers in scaled space for k = 1 and each of `ks` that is in `fits`.

    `fits` are in PCA scores. If `only` is given, the result is restricted to those k.
    """
    fitted_ks = [k for k in sorted({1, *ks}) if k in fits]
    requested_ks = [k for k in fitted_ks if only is None or k in only]
    is_small = (
        np.isinf(sample.priority_threshold)
        and sample.points.size * sum(fitted_ks) <= MAX_SMALL_WORK
    )
    initial_centers = {
        k: sample.to_scaled_space(compute_full_centers(sample, fits[k])) for k in requested_ks
    }
    centers_by_k = refine_centers(sample, initial_centers, is_small)
    if 1 in centers_by_k and sample.scaler.metric == "euclidean":
        # The exact mean of all rows is preferred to the sample mean, unless outliers bias it.
        mean = sample.scaler.transform(sample.moments.mean[None])
        mean_variance = (
            (fits[1].inertia + sample.pca.residual_variance) * sample.unit**2 / len(sample.points)
        )
        if (
            np.isfinite(sample.priority_threshold)
            and ((mean - centers_by_k[1]) ** 2).sum() < MAX_MEAN_ERRORS**2 * mean_variance
        ):
            centers_by_k[1] = mean
    return centers_by_k


def refine_centers(sample: Sample, centers_by_k: CentersByK, is_small: bool) -> CentersByK:
    """Return `centers_by_k`, in scaled space, after float64 Lloyd iterations on the sample.

    Each k iterates until its relative inertia reduction is within tolerance. `is_small` selects the
    tighter tolerance and the higher iteration limit.
    """
    centers_by_k = {
        k: sample.scaler.project_to_sphere(centers) for k, centers in centers_by_k.items()
    }
    weights, active_ks = sample.weights, list(centers_by_k)
    for _ in range(SMALL_REFINE_ITERATIONS if is_small else REFINE_ITERATIONS):
        if not active_ks:
            break
        assigner = MultiKAssigner(
            sample.scaler, [centers_by_k[k] for k in active_ks], update_count=len(active_ks)
        )
        statistics = assigner.compute_statistics(sample.sampled_rows.rows, weights)
        updated, gains = assigner.compute_lloyd_update(statistics)
        centers_by_k.update(zip(active_ks, updated, strict=True))
        # The first update on more rows gains about k / rows even at convergence, so allow that.
        tolerance = (
            SMALL_REFINE_TOLERANCE
            if is_small
            else REFINE_TOLERANCE + np.array(active_ks) / get_selection_row_count(1)
        )
        is_improving = gains > tolerance * statistics.inertia
        active_ks = [k for k, improves in zip(active_ks, is_improving, strict=True) if improves]
    return centers_by_k


def convert_to_fits(sample: Sample, centers_by_k: CentersByK, max_k: int) -> dict[int, KMeansFit]:
    """Convert `centers_by_k`, in scaled space, to fits in PCA scores.

    Labels and inertia refer to the subsample used to select among candidates up to `max_k`.
    """
    subsample = sample.get_subsample(get_selection_row_count(max_k), use_pca=True)
    centers = [
        sample.pca.transform(sample.from_scaled_space(scaled)) for scaled in centers_by_k.values()
    ]
    # With an identity scaler, the assigner works directly on PCA scores.
    assigner = MultiKAssigner(Scaler.make_identity(subsample.points.shape[1]), centers)
    inertia = (
        assigner.compute_statistics(subsample.points, subsample.weights).inertia
        / subsample.weights.sum()
    )
    labels = assigner.predict(subsample.points)
    return dict(
        zip(centers_by_k, map(KMeansFit, centers, inertia, labels, strict=True), strict=True)
    )


def add_rare_centers(
    sample: Sample,
    inlier_centers: CentersByK,
    inlier_k: int,
    rare_clusters: list[RareCluster],
    ks: Sequence[int],
) -> CentersByK:
    """Return centers for k = 1 and `ks`, combining `inlier_centers` with rare clusters' centers.

    From k = `inlier_k + len(rare_clusters)` on, every rare cluster has a center. A smaller k takes
    the number of them that minimizes inertia. All centers are in scaled space.
    """
    centers = np.stack([cluster.center for cluster in rare_clusters])
    weights = np.array([cluster.weights.sum() for cluster in rare_clusters])
    gains = weights * ((centers[:, None] - inlier_centers[inlier_k]) ** 2).sum(axis=2).min(axis=1)
    centers = centers[np.argsort(-gains, kind="stable")]
    centers_by_k, min_inertia = {}, 0.0
    for k in sorted({1, *ks}, reverse=True):
        fits_all = k >= inlier_k + len(rare_clusters)
        rare_counts = [len(rare_clusters)] if fits_all else range(min(k, len(rare_clusters) + 1))
        center_sets = [
            np.concatenate([inlier_centers[k - n], centers[:n]])
            for n in rare_counts
            if k - n in inlier_centers
        ]
        if center_sets:
            assigner = MultiKAssigner(sample.scaler, center_sets)
            inertia = assigner.compute_statistics(sample.sampled_rows.rows, sample.weights).inertia
            # A smaller k must not have lower inertia than a larger one.
            best_index = np.argmin(
                np.where(inertia >= min_inertia, inertia, 2 * inertia.max() - inertia)
            )
            centers_by_k[k], min_inertia = center_sets[best_index], inertia[best_index]
    return dict(sorted(centers_by_k.items()))
