"""Hierarchical k-means for large k: about √k coarse cells, then the centers within each cell.

Cells are fitted in groups, one task per group, so no worker holds the whole sample. A group has a
fixed quota of centers, which it spends on the splits that reduce inertia most in any of its cells.
Nothing here depends on the partitioning of the input or on the number of workers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, isqrt

import numpy as np

from kdask.core.types import Floats, Ints, sum_by_group
from kdask.kernels.clusters import compute_assigned_distances, compute_cluster_means
from kdask.kmeans.assignment import convert_to_points
from kdask.kmeans.centers import compute_full_centers
from kdask.kmeans.cluster_samples import ClusterSamples, select_clusters
from kdask.kmeans.path import (
    COARSE_STRIDE,
    COARSE_TOLERANCE,
    KMeansFit,
    KMeansPath,
    fit_coarse_path,
)
from kdask.sampling.priority import SampledRows, compute_sampling_weights
from kdask.sampling.sample import Sample

# Rows sampled per center. A fit on m rows per center has an excess inertia of about 1 / m, which
# one Lloyd iteration on all rows removes.
ROWS_PER_CENTER = 64
# Up to this many rows per center, and this many values, fitting all rows costs less than that pass.
MAX_ROWS_PER_CENTER, MAX_UNSAMPLED_VALUES = 256, 2**29
# A cell keeps at most this multiple of its centers' rows, which bounds the size of a dense cell.
MAX_CELL_OVERSAMPLING = 4
# A group has this many cells, or fewer if their rows would exceed this many bytes.
CELLS_PER_GROUP, MAX_GROUP_BYTES = 8, 48e6
# A cell gets at most this multiple of its estimated quota, plus the constant.
MAX_QUOTA_FACTOR, MAX_QUOTA_EXCESS = 3, 32
# Splits are chosen in PCA scores, on this many rows per center and at least this many.
SPLIT_ROWS_PER_CENTER, MIN_SPLIT_ROWS = 32, 256


@dataclass(frozen=True, eq=False)
class CellGroup:
    """Cells that one task fits."""

    cells: Ints
    k: int  # centers in all of them
    nbytes: int  # expected size of their sampled rows


@dataclass(frozen=True, eq=False)
class CellPlan:
    """The coarse level of a hierarchical fit, and the rows to sample for the fine level."""

    centroids: Floats  # (cells, d) in scaled space
    quotas: Floats  # (cells,) estimated numbers of centers
    priority_thresholds: Floats  # (cells,) infinite where every row is sampled
    groups: list[CellGroup]


def choose_row_count(k: int, row_count: int, d: int) -> int:
    """Return how many of `row_count` rows with `d` features to fit `k` centers on."""
    if row_count <= MAX_ROWS_PER_CENTER * k and row_count * d <= MAX_UNSAMPLED_VALUES:
        return row_count
    return min(row_count, ROWS_PER_CENTER * k)


def plan_cells(sample: Sample, k: int) -> CellPlan:
    """Fit the coarse cells on `sample`, group them, and divide `k` among the groups."""
    moments, d = sample.moments, sample.points.shape[1]
    subsample = sample.get_subsample(len(sample.points), use_pca=True)
    fits = fit_coarse_path(subsample.points, subsample.weights, [min(isqrt(k), len(sample.points))])
    fit = fits[max(fits)]
    centroids, cell_count = compute_full_centers(sample, fit), len(fit.centers)
    distances_sq = compute_assigned_distances(sample.points, fit.labels, centroids) ** 2
    inertia = sum_by_group(fit.labels, subsample.weights * distances_sq, cell_count)
    row_count = choose_row_count(k, moments.row_count, d)
    fractions = np.bincount(fit.labels, minlength=cell_count) / len(fit.labels)
    # A cell's inertia falls as k ** (-2 / d), so this allocation equalizes the marginal gains.
    quotas = _divide_with_limits(k, inertia ** (d / (d + 2)), fractions * moments.row_count)
    weights = sum_by_group(fit.labels, subsample.weights, cell_count)
    max_rows = MAX_CELL_OVERSAMPLING * max(ROWS_PER_CENTER, row_count / k) * (quotas + 1)
    cell_rows = fractions * row_count
    with np.errstate(divide="ignore"):
        thresholds = np.where(
            cell_rows > max_rows, max_rows / weights, moments.get_priority_threshold(row_count)
        )
    cell_bytes = np.minimum(cell_rows, max_rows) * sample.sampled_rows.rows[:1].nbytes
    group_count = max(cell_count // CELLS_PER_GROUP, ceil(cell_bytes.sum() / MAX_GROUP_BYTES), 1)
    # Dealing the cells in order of size gives the groups similar sizes.
    order = np.argsort(-cell_bytes, kind="stable")
    members = [order[i::group_count] for i in range(min(group_count, cell_count))]
    stops = np.round(np.cumsum([quotas[cells].sum() for cells in members])).astype(int)
    groups = [
        CellGroup(cells, int(group_k), int(cell_bytes[cells].sum()))
        for cells, group_k in zip(members, np.diff(stops, prepend=0), strict=True)
        if group_k
    ]
    return CellPlan(sample.to_scaled_space(centroids), quotas, thresholds, groups)


def _divide_with_limits(total: int, shares: Floats, limits: Floats) -> Floats:
    """Divide `total` in proportion to `shares`, with no part above its entry of `limits`."""
    shares = shares + 1e-9 * (shares.max() or 1.0)
    is_capped = np.zeros(len(shares), np.bool_)
    while not is_capped.all():
        rate = (total - limits[is_capped].sum()) / shares[~is_capped].sum()
        if not (is_over := ~is_capped & (rate * shares > limits)).any():
            return np.where(is_capped, limits, rate * shares)
        is_capped |= is_over
    return limits


class _CellFitter:
    """One cell's `rows`, in sample coordinates about its centroid, and its path over k."""

    def __init__(self, sample: Sample, plan: CellPlan, cell: int, rows: SampledRows) -> None:
        self._coordinates = replace(sample, shift=plan.centroids[cell])
        self._points = convert_to_points(
            sample.scaler, rows.rows, plan.centroids[cell], sample.unit
        )
        self._weights = compute_sampling_weights(rows.weights, plan.priority_thresholds[cell])
        self._axes = sample.pca.axes
        self.weight = self._weights.sum()
        quota = ceil(plan.quotas[cell])
        self.max_k = min(len(self._points), MAX_QUOTA_FACTOR * quota + MAX_QUOTA_EXCESS)
        # The rows are in order of priority, so a prefix is a sample too.
        count = max(SPLIT_ROWS_PER_CENTER * quota, MIN_SPLIT_ROWS)
        scores, weights = self._points[:count], self._weights
        if count < len(weights):
            weights = compute_sampling_weights(rows.weights[:count], rows.priorities[count])
        if self._axes is not None:
            scores = scores @ self._axes
        self.path = KMeansPath(scores, weights, self.max_k, COARSE_TOLERANCE)
        self._path_weights = weights

    def compute_centers(self) -> Floats:
        """Return the path's current centers in scaled space, after Lloyd iterations on all rows."""
        fit: KMeansFit = self.path.fits[self.path.k]
        centers = fit.centers
        if self._axes is not None:
            points = self._points[: len(fit.labels)]
            centers = compute_cluster_means(
                points, self._path_weights, fit.labels, centers @ self._axes.T
            )
        # Rows that the splits did not see get a second iteration.
        for _ in range(1 if len(self._points) < 2 * len(fit.labels) else 2):
            products = self._points @ centers.T
            products -= np.einsum("ij,ij->i", centers, centers) / 2
            centers = compute_cluster_means(
                self._points, self._weights, products.argmax(axis=1), centers
            )
        return self._coordinates.scaler.project_to_sphere(
            self._coordinates.to_scaled_space(centers)
        )


def fit_group(
    sample: Sample, plan: CellPlan, k: int, cells: Ints, *shards: ClusterSamples
) -> Floats:
    """Return up to `k` centers, in scaled space, for `cells`, whose rows are in `shards`.

    There are fewer only if the cells have too few distinct rows. Of `sample`, only the coordinate
    system and the PCA are used.
    """
    fitters = [
        _CellFitter(sample, plan, cell, SampledRows.from_samples(rows))
        for cell, rows in select_clusters(cells, *shards).items()
        if rows
    ]
    fitters = sorted(fitters, key=lambda fitter: -fitter.weight)[:k]
    while 0 < (center_count := sum(fitter.path.k for fitter in fitters)) < k:
        _split_best_clusters(fitters, min(k - center_count, ceil(COARSE_STRIDE * center_count)))
        if sum(fitter.path.k for fitter in fitters) == center_count:
            break
    return np.concatenate([plan.centroids[:0], *(fitter.compute_centers() for fitter in fitters)])


def _split_best_clusters(fitters: Sequence[_CellFitter], count: int) -> None:
    """Split the `count` clusters, in any of `fitters`, that reduce inertia most."""
    ranked, gains = [], []
    for fitter in fitters:
        cell_gains = fitter.weight * fitter.path.compute_split_gains()
        ranked.append(np.argsort(-cell_gains, kind="stable")[: fitter.max_k - fitter.path.k])
        gains.append(cell_gains[ranked[-1]])
    owners = np.repeat(np.arange(len(fitters)), [len(clusters) for clusters in ranked])
    selected = owners[np.argsort(-np.concatenate(gains), kind="stable")[:count]]
    split_counts = np.bincount(selected, minlength=len(fitters))
    for fitter, clusters, split_count in zip(fitters, ranked, split_counts, strict=True):
        if split_count:
            fitter.path.split_clusters(clusters[:split_count])
