"""The valley test, which looks for a density minimum between neighboring clusters of one fit.

Clusters with no valley between them form one mode. A fit is separated if each cluster is a mode.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from kdask.core.types import Bools, Floats, Ints, sum_by_group
from kdask.kernels.clusters import (
    compute_assigned_distances,
    compute_cluster_means,
    rank_nearest_centers,
)
from kdask.kernels.distances import compute_squared_distances, make_tiles
from kdask.kernels.valleys import (
    BIN_COUNT,
    BINS_BETWEEN_CENTERS,
    CenterPairs,
    build_spanning_tree,
    compute_pair_histograms,
    measure_valleys,
)
from kdask.kmeans.path import KMeansFit
from kdask.metrics.valley_sample import Fold, ValleyTestSample

# A valley's density is below this fraction of that on both sides, by this many standard errors.
MAX_VALLEY_DENSITY_RATIO, MIN_VALLEY_Z = 0.85, 2.3
# A cluster is tested against up to this many neighbors, each the second-nearest center of at least
# this fraction of its rows.
MAX_NEIGHBORS, MIN_NEIGHBOR_FRACTION = 6, 0.04
# Smaller modes are left to rare cluster detection, which uses all rows.
MIN_MODE_ROWS = 7
# The discriminant's covariance is shrunk toward a spherical one, to avoid fitting noise.
COVARIANCE_SHRINKAGE = 0.3
# More rows do not improve the covariance estimate.
MAX_COVARIANCE_ROWS = 2_000
# Centers that differ by less than this fraction of their magnitude are equal within float32
# rounding.
CENTER_RTOL = 2e-6
# Discriminants of nearly coincident centers are clipped to this magnitude, which fits in float32.
MAX_DIRECTION = 1e30
# Half the width, in bins, of the windows at each center and at their midpoint.
WINDOW_HALF_WIDTH = 5
# The weights by (nearest, second-nearest) center are summed in blocks of at most this many cells,
# so that their memory does not grow as k².
MAX_BLOCK_CELLS = 2**20


@dataclass(frozen=True, eq=False)
class Valleys:
    """The result of the valley test for one fit."""

    mode_labels: Ints  # (k,) -1 for a cluster on the slope of a mode, or too small to be one
    relative_sizes: Floats  # (k,) relative to the minimum size of a mode
    variances: Floats  # (k,) in PCA scores
    pairs: Ints  # (pairs, 2) neighboring clusters
    z: Floats  # (pairs,) z-score of the most significant valley
    depths: Floats  # (pairs,) valley density over the density of the lower peak
    peak_counts: Floats  # (pairs,) rows in a window at the center with the lower density
    boundary_counts: Floats  # (pairs,) rows in a window at the midpoint

    @property
    def mode_count(self) -> int:
        """The number of density modes, at least 1."""
        return max(1, int(self.mode_labels.max()) + 1)

    @property
    def separated(self) -> bool:
        """Whether every cluster is a mode of its own."""
        return self.mode_count == len(self.mode_labels)

    @property
    def min_z(self) -> float:
        """The z-score of the least significant valley; infinite if there are no pairs."""
        return float(self.z.min(initial=np.inf))

    @property
    def mean_depth(self) -> float:
        """The mean of `depths`, weighted by each pair's peak and boundary counts."""
        counts = self.peak_counts + self.boundary_counts
        return float(self.depths @ counts / counts.sum()) if counts.sum() else 1.0

    def compute_pooled_z(self, pair_selection: Bools | slice, density_ratio: float = 1.0) -> float:
        """Return the z-score that boundary counts are below `density_ratio` times peak counts.

        The counts are summed over the pairs in `pair_selection`.
        """
        peak, boundary = (
            self.peak_counts[pair_selection].sum(),
            self.boundary_counts[pair_selection].sum(),
        )
        return float((density_ratio * peak - boundary) / np.sqrt(peak + boundary + 1))


@dataclass(frozen=True, eq=False)
class _CrossFittedFold:
    """A fold with centers and covariance estimated on the other fold, all in PCA scores.

    Centers estimated on the same fold would turn sampling noise into valleys.
    """

    fold: Fold
    centers: Floats
    has_training_rows: Bools  # (k,) the other fold has rows in the cluster
    covariance: Floats  # within clusters, in the other fold
    nearest: Ints  # (n,) each row's nearest center
    second_nearest: Ints


def find_valleys(test_sample: ValleyTestSample, fit: KMeansFit) -> Valleys:
    """Run the valley test on each pair of neighboring clusters of `fit` (PCA scores)."""
    k, empty = len(fit.centers), np.empty(0)
    if k == 1:
        return Valleys(
            mode_labels=np.zeros(1, np.int64),
            relative_sizes=np.ones(1),
            variances=np.ones(1),
            pairs=np.empty((0, 2), np.int64),
            z=empty,
            depths=empty,
            peak_counts=empty,
            boundary_counts=empty,
        )
    folds = [
        _cross_fit_fold(fold, training_fold, fit)
        for halves in test_sample.splits
        for fold, training_fold in (halves, halves[::-1])
    ]
    pairs = _select_neighbor_pairs(folds)
    histograms = np.sum(
        [_compute_discriminant_histograms(fold, pairs) for fold in folds], axis=0
    ) / len(test_sample.splits)
    z, depths, density_difference_z = measure_valleys(histograms, MAX_VALLEY_DENSITY_RATIO)
    endpoints = fit.centers[pairs]
    lengths = np.abs(endpoints[:, 0] - endpoints[:, 1]).max(axis=1)
    unresolved = lengths < CENTER_RTOL * np.abs(endpoints).max(axis=(1, 2))
    z[unresolved], histograms[unresolved] = 0.0, 0.0

    # Without a valley, a cluster has an edge to its neighbor unless it is significantly denser.
    has_no_valley = z < MIN_VALLEY_Z
    forward_edges = pairs[has_no_valley & (density_difference_z < MIN_VALLEY_Z)]
    backward_edges = pairs[has_no_valley & (density_difference_z > -MIN_VALLEY_Z), ::-1]
    # A mode needs min_cluster_size, and enough sampled rows to be tested.
    labels = fit.labels[test_sample.subsample_indices]
    weights = sum_by_group(labels, test_sample.weights, k) / test_sample.min_cluster_weight
    counts = sum_by_group(labels, test_sample.effective_counts, k) / np.minimum(
        MIN_MODE_ROWS, test_sample.effective_counts.sum() / 20
    )
    sizes = np.minimum(weights, counts)
    first, boundary, second = (
        histograms[:, center_bin - WINDOW_HALF_WIDTH : center_bin + WINDOW_HALF_WIDTH].sum(axis=1)
        for center_bin in (BINS_BETWEEN_CENTERS, BIN_COUNT // 2, 2 * BINS_BETWEEN_CENTERS)
    )
    return Valleys(
        mode_labels=_label_modes(np.concatenate([forward_edges, backward_edges]), sizes),
        relative_sizes=sizes,
        variances=_compute_cluster_variances(folds[0]),
        pairs=pairs,
        z=z,
        depths=depths,
        peak_counts=np.minimum(first, second),
        boundary_counts=boundary,
    )


def _cross_fit_fold(fold: Fold, training_fold: Fold, fit: KMeansFit) -> _CrossFittedFold:
    """Assign `fold` to the means that the clusters of `fit` have in `training_fold`."""
    k, labels = len(fit.centers), fit.labels[training_fold.subsample_indices]
    centers = compute_cluster_means(
        training_fold.points, training_fold.effective_counts, labels, fallback=fit.centers
    )
    offsets = centers[labels[:MAX_COVARIANCE_ROWS]]
    offsets -= training_fold.points[:MAX_COVARIANCE_ROWS]
    offsets /= max(offsets.max(initial=0), -offsets.min(initial=0)) or 1
    nearest, second = rank_nearest_centers(fold.tiles, len(fold.subsample_indices), centers, 2)
    return _CrossFittedFold(
        fold=fold,
        centers=centers,
        has_training_rows=np.bincount(labels, minlength=k) > 0,
        covariance=(offsets.T @ offsets).astype(np.float64),
        nearest=nearest,
        second_nearest=second,
    )


def _compute_cluster_variances(cross_fitted: _CrossFittedFold) -> Floats:
    """Return each cluster's mean squared distance to its center, in PCA scores."""
    k, nearest = len(cross_fitted.centers), cross_fitted.nearest
    distances_sq = (
        compute_assigned_distances(cross_fitted.fold.points, nearest, cross_fitted.centers) ** 2
    )
    return sum_by_group(nearest, distances_sq, k) / np.maximum(np.bincount(nearest, minlength=k), 1)


def _compute_discriminant_histograms(cross_fitted: _CrossFittedFold, pairs: Ints) -> Floats:
    """Return (pairs, BIN_COUNT) histograms of a fold along each pair's Fisher discriminant.

    Unlike the line between the centers, the discriminant also separates elongated clusters.
    """
    d, fold = cross_fitted.centers.shape[1], cross_fitted.fold
    first, second = cross_fitted.centers[pairs.T]
    spherical = COVARIANCE_SHRINKAGE * (np.trace(cross_fitted.covariance) / d or 1.0) * np.eye(d)
    directions = (second - first) @ np.linalg.inv(
        (1 - COVARIANCE_SHRINKAGE) * cross_fitted.covariance + spherical
    )
    lengths = np.einsum("ij,ij->i", directions, second - first)
    directions /= np.where(lengths > 0, lengths, np.inf)[:, None]
    distances_sq = _compute_center_distances_sq(cross_fitted.centers)
    center_pairs = CenterPairs(
        cross_fitted.centers,
        distances_sq,
        pairs,
        directions.clip(-MAX_DIRECTION, MAX_DIRECTION).astype(np.float32),
    )
    histograms = compute_pair_histograms(
        center_pairs, fold.points, fold.effective_counts, cross_fitted.nearest
    )
    return histograms * np.logical_and(*cross_fitted.has_training_rows[pairs.T])[:, None]


def _compute_center_distances_sq(centers: Floats) -> Floats:
    """Return the (k, k) squared distances between `centers`. Callers hold one table at a time."""
    return compute_squared_distances(make_tiles(centers), len(centers), centers).copy()


def _select_neighbor_pairs(folds: list[_CrossFittedFold]) -> Ints:
    """Return the (pairs, 2) clusters to test: those that are often a row's two nearest centers.

    The edges of a minimum spanning tree are added, so that no set of clusters becomes a mode only
    because it was not tested against the others.
    """
    k = len(folds[0].centers)
    parents = np.zeros(k, np.int64)
    build_spanning_tree(_compute_center_distances_sq(folds[0].centers), parents)
    clusters, neighbors = [np.arange(1, k)], [parents[1:]]
    cells = np.concatenate([f.nearest.astype(np.intp) * k + f.second_nearest for f in folds])
    counts = np.concatenate([f.fold.effective_counts for f in folds])
    block_rows = max(1, MAX_BLOCK_CELLS // k)
    for start in range(0, k, block_rows):
        stop = min(start + block_rows, k)
        in_block = slice(None) if block_rows >= k else (start * k <= cells) & (cells < stop * k)
        table = sum_by_group(cells[in_block] - start * k, counts[in_block], (stop - start) * k)
        table = table.reshape(-1, k)
        top = np.argpartition(-table, min(MAX_NEIGHBORS, k) - 1, axis=1)[:, :MAX_NEIGHBORS]
        min_counts = MIN_NEIGHBOR_FRACTION * table.sum(axis=1)[:, None]
        rows, ranks = np.nonzero(table[np.arange(len(table))[:, None], top] > min_counts)
        clusters.append(start + rows)
        neighbors.append(top[rows, ranks])
    a, b = np.concatenate(clusters), np.concatenate(neighbors)
    return np.column_stack(np.divmod(np.unique(np.minimum(a, b) * k + np.maximum(a, b)), k))


def _label_modes(edges: Ints, relative_sizes: Floats) -> Ints:
    """Return each cluster's mode label, or -1, from directed `edges` (m, 2) toward higher density.

    A mode is a strongly connected component with no outgoing edge, whose `relative_sizes` (k,) sum
    to at least 1.
    """
    k = len(relative_sizes)
    graph = csr_array((np.ones(len(edges)), edges.T.astype(np.int32)), (k, k))
    component_count, component = connected_components(graph, connection="strong")
    start, end = component[edges.T]
    is_mode = sum_by_group(component, relative_sizes, component_count) >= 1
    is_mode[start[start != end]] = False
    mode_labels: Ints = np.where(is_mode, np.cumsum(is_mode) - 1, -1)[component]
    return mode_labels
