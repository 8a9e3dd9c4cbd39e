"""Initial centers for a fixed k, from the sample. All centers are in scaled space."""

import numpy as np

from kdask.core.types import Floats
from kdask.kmeans.assignment import MultiKAssigner
from kdask.kmeans.centers import choose_restart_count, compute_refined_centers
from kdask.kmeans.path import KMeansPath, fit_path
from kdask.sampling.sample import Sample, get_selection_row_count


def fit_sample(sample: Sample, k: int, restart_count: int) -> Floats:
    """Return `k` centers from the path over k, with at least `restart_count` random restarts."""
    path_k = min(k, len(sample.points))
    rows = sample.get_subsample(get_selection_row_count(k), use_pca=True)
    restart_count = max(restart_count, choose_restart_count(rows.points, [path_k]))
    fits = fit_path(rows.points, rows.weights, [path_k], restart_count)
    centers = compute_refined_centers(sample, fits, [path_k], only=[path_k])[path_k]
    # Sorted, so that equal solutions have equal labels whichever restart found them.
    return pad_centers(sample, centers[np.lexsort(centers.T[::-1])], k)


def fit_random_rows(sample: Sample, k: int, run_count: int, seed: int) -> Floats:
    """Return the best of `run_count` Lloyd fits on the sample, each from `k` random rows."""
    path_k, rng = min(k, len(sample.points)), np.random.default_rng(seed)
    weights = sample.weights
    path = KMeansPath(sample.points, weights, path_k)
    for _ in range(run_count):
        indices = rng.choice(len(weights), path_k, replace=False, p=weights / weights.sum())
        path.run_lloyd(sample.points[indices])
    return pad_centers(
        sample,
        sample.scaler.project_to_sphere(sample.to_scaled_space(path.fits[path_k].centers)),
        k,
    )


def pad_centers(sample: Sample, centers: Floats, k: int) -> Floats:
    """Return `centers`, extended to `k` with the sampled rows that are farthest from them.

    Rows repeat only if the sample has too few distinct ones.
    """
    if len(centers) == k:
        return centers
    rows = sample.sampled_rows.rows
    rows = rows[np.unique(rows, axis=0, return_index=True)[1]]
    _, distances_sq = MultiKAssigner(sample.scaler, [centers]).predict_with_distances(rows)
    indices = np.resize(np.argsort(-distances_sq, kind="stable"), k - len(centers))
    return np.concatenate([centers, sample.scaler.transform(rows[indices])])
