"""Detection of a level of clusters that is too fine for the sample to show.

The scoring pass samples one region of the data densely. Its density modes, scaled to the whole
input, estimate the number of clusters at the finest level.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from kdask.core.options import Options
from kdask.core.seeds import RandomStream, derive_seed
from kdask.core.types import Floats, sum_by_group
from kdask.kernels.clusters import compute_cluster_means
from kdask.kernels.distances import compute_squared_distances, make_tiles
from kdask.kmeans.centers import fit_candidates
from kdask.kmeans.path import KMeansFit
from kdask.kmeans.refinement import ScoredCenters
from kdask.metrics.valley_sample import build_valley_test_sample
from kdask.metrics.valleys import find_valleys
from kdask.sampling.sample import Sample
from kdask.selection.grid import MIN_MODE_FRACTION, MIN_ROWS_PER_CLUSTER

# Rows in the region's sample, and the k that are fitted to it in turn.
REGION_ROWS, REGION_K_VALUES = 6_000, (32, 100, 320)
# A level is finer than the answer if it has this many times as many clusters.
MIN_LEVEL_RATIO = 2
# Two centers belong to one cluster if they are within this many standard deviations along the
# clusters' widest axis. The halves of a Gaussian are 1.6 apart, and a valley needs about 4.
MAX_MERGE_DEVIATIONS = 3.0
# In many dimensions, sampling error separates them by up to this fraction of the squared radius.
MAX_MERGE_RADIUS_FRACTION = 0.5
# Centers whose distances to all others are computed at a time.
CENTER_BLOCK_ROWS = 1_024


@dataclass(frozen=True)
class FinerLevel:
    """The density modes of a region, extrapolated to all rows."""

    n_clusters: int
    merge_distance_sq: float  # in scaled space: nearer centers are parts of one mode

    def is_finer_than(self, k: int) -> bool:
        """Return whether this level has clearly more than `k` clusters."""
        return self.n_clusters > MIN_LEVEL_RATIO * k


def estimate_finer_level(
    region: Sample, weight_fraction: float, options: Options
) -> FinerLevel | None:
    """Count the modes in `region`, which has `weight_fraction` of the input; None if it has few."""
    seed = derive_seed(options, RandomStream.VALLEYS)
    valley_sample = build_valley_test_sample(region, REGION_ROWS, seed)
    max_k = min(region.summary.distinct_row_count, region.summary.row_count // MIN_ROWS_PER_CLUSTER)
    k_values = [k for k in REGION_K_VALUES if k <= max_k]
    tested: list[tuple[int, KMeansFit]] = []
    for k in k_values:
        # Each k is fitted only if the last found several modes, as unimodal data never does.
        for fit in fit_candidates(region, [k], coarse=True).values():
            tested.append((find_valleys(valley_sample, fit).mode_count, fit))
        if not tested or tested[-1][0] == 1:
            break
    if not any(count > MIN_MODE_FRACTION * len(fit.centers) for count, fit in tested):
        return None
    mode_count, fit = max(tested, key=lambda pair: pair[0])
    return FinerLevel(round(mode_count / weight_fraction), _compute_merge_distance_sq(region, fit))


def _compute_merge_distance_sq(sample: Sample, fit: KMeansFit) -> float:
    """Return `FinerLevel.merge_distance_sq` from the within-cluster covariance of `fit`."""
    points = sample.pca_scores[: len(fit.labels)]
    residuals = (points - fit.centers[fit.labels]).astype(np.float64)
    variances = np.linalg.eigvalsh(residuals.T @ residuals / len(residuals))
    radius_sq = variances.sum() + sample.pca.residual_variance
    distance_sq = max(
        MAX_MERGE_DEVIATIONS**2 * variances[-1], MAX_MERGE_RADIUS_FRACTION * radius_sq
    )
    return float(distance_sq * sample.unit**2)


def merge_centers(sample: Sample, scored: ScoredCenters, merge_distance_sq: float) -> Floats:
    """Return the centers, in scaled space, after merging those within `merge_distance_sq`.

    Merged clusters that are below `min_cluster_size` are dropped.
    """
    points, k = sample.from_scaled_space(scored.centers), len(scored.centers)
    tiles, edges = make_tiles(points), []
    for start in range(0, k, CENTER_BLOCK_ROWS):
        distances_sq = compute_squared_distances(
            tiles, k, points[start : start + CENTER_BLOCK_ROWS]
        )
        rows, columns = np.nonzero(distances_sq < merge_distance_sq / sample.unit**2)
        edges.append([start + rows, columns])
    pairs = np.hstack(edges)
    count, labels = connected_components(csr_array((np.ones(pairs.shape[1]), pairs), (k, k)))
    means = compute_cluster_means(points, scored.mass, labels, np.zeros((count, points.shape[1])))
    is_kept = sum_by_group(labels, scored.mass, count) >= sample.min_cluster_weight
    return sample.scaler.project_to_sphere(sample.to_scaled_space(means[is_kept]))
