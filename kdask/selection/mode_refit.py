"""Refit k-means from density modes, where the fit of lowest inertia does not match them."""

from dataclasses import dataclass, field

import numpy as np

from kdask.core.options import DEFAULT_MAX_K
from kdask.kernels.clusters import compute_cluster_means
from kdask.kmeans.path import KMeansFit, KMeansPath
from kdask.metrics.valley_sample import ValleyTestSample
from kdask.metrics.valleys import Valleys, find_valleys
from kdask.sampling.sample import Sample

# Each attempt costs a fit, and later attempts seldom succeed.
MAX_REFITS = 3
# Splitting every cluster makes many tests, so a valley found that way needs a higher z-score.
MIN_SUBCLUSTER_Z = 4.0


@dataclass(frozen=True, eq=False)
class ValleyTestResults:
    """Fits on the same rows, in PCA scores, and the valley test result of each."""

    fits: dict[int, KMeansFit]
    valleys: dict[int, Valleys]
    refitted_k_values: tuple[int, ...] = field(
        default=()
    )  # refits whose inertia is above the optimum

    @property
    def max_separated_k(self) -> int:
        """The largest k whose clusters are all separated, or 0 if there is none."""
        return max((k for k, valleys in self.valleys.items() if valleys.separated), default=0)


def refit_from_modes(
    sample: Sample, test_sample: ValleyTestSample, results: ValleyTestResults
) -> ValleyTestResults:
    """Return `results` with refits wherever larger k show modes that no fit separates.

    Splitting a large cluster can reduce inertia more than isolating a small one, so the k-means
    optimum can miss a mode. Each refit starts from the modes' means, in PCA scores.
    """
    largest_fit = results.fits[max(results.fits)]
    subsample = sample.get_subsample(len(largest_fit.labels) - sample.rare_row_count, use_pca=True)

    def fit_from_modes(
        previous: ValleyTestResults, finer_fit: KMeansFit, finer_valleys: Valleys, min_z: float
    ) -> ValleyTestResults | None:
        """Return `previous` with a fit seeded from the modes of `finer_fit`.

        Returns None unless valleys of at least `min_z` separate all its clusters.
        """
        mode_count = finer_valleys.mode_count
        path = KMeansPath(subsample.points, subsample.weights, mode_count)
        # Clusters outside every mode have the label -1, which maps to an extra, unused seed.
        seeds = np.zeros((mode_count + 1, subsample.points.shape[1]), np.float32)
        mode_labels = (finer_valleys.mode_labels[finer_fit.labels] % (mode_count + 1)).astype(
            np.int32
        )
        seeds = compute_cluster_means(
            subsample.points, subsample.weights, mode_labels, fallback=seeds
        )
        fit = path.run_lloyd(seeds[:mode_count])
        valleys = find_valleys(test_sample, fit)
        if not valleys.separated or valleys.min_z < min_z:
            return None
        # Inertia must decrease with k, so smaller k with lower inertia are refitted from this fit.
        lower_inertia_k_values = sorted(
            k
            for k, other in previous.fits.items()
            if k < mode_count and other.inertia < fit.inertia
        )
        path.advance_to(lower_inertia_k_values[::-1])
        if not (
            np.diff([path.fits[k].inertia for k in (*lower_inertia_k_values, mode_count)]) < 0
        ).all():
            return None
        above_optimum = (
            mode_count in previous.fits and fit.inertia > previous.fits[mode_count].inertia
        )
        return ValleyTestResults(
            previous.fits | {k: path.fits[k] for k in (*lower_inertia_k_values, mode_count)},
            previous.valleys
            | {k: find_valleys(test_sample, path.fits[k]) for k in lower_inertia_k_values}
            | {mode_count: valleys},
            previous.refitted_k_values + (mode_count,) * above_optimum,
        )

    mode_counts = [valleys.mode_count for valleys in results.valleys.values()]
    unmatched_counts = {
        n for n in mode_counts if n > results.max_separated_k and mode_counts.count(n) > 1
    }
    for mode_count in sorted(unmatched_counts & results.fits.keys(), reverse=True)[:MAX_REFITS]:
        k = min(k for k, valleys in results.valleys.items() if valleys.mode_count == mode_count)
        if refitted := fit_from_modes(results, results.fits[k], results.valleys[k], min_z=0.0):
            results = refitted
            break
    # Compact clusters beside diffuse ones may be split at no k in the range, so split them here.
    for _ in range(MAX_REFITS):
        k = results.max_separated_k
        if not 1 < k < len(largest_fit.centers) <= 2 * DEFAULT_MAX_K:
            break
        cells = np.unique(largest_fit.labels * np.int64(k) + results.fits[k].labels)
        unsplit_clusters = np.flatnonzero(np.bincount(cells % k, minlength=k) == 1)
        if not len(unsplit_clusters):
            break
        path = KMeansPath(subsample.points, subsample.weights, 2 * k)
        path.run_lloyd(results.fits[k].centers)
        finer_fit = path.split_clusters(unsplit_clusters)
        finer_valleys = find_valleys(test_sample, finer_fit)
        if not k < finer_valleys.mode_count <= len(largest_fit.centers):
            break
        refitted = fit_from_modes(results, finer_fit, finer_valleys, min_z=MIN_SUBCLUSTER_Z)
        if refitted is None:
            break
        results = refitted
    return results
