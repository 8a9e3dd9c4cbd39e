"""Warm-started k-means over a range of k: each fit splits or removes centers of the previous one.

Points are float32, in sample coordinates or PCA scores. Centers and inertia use the same system.
"""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kdask.core.types import Floats, Ints, sum_by_group
from kdask.kernels.clusters import argsort_labels
from kdask.kernels.distances import compute_squared_distances, make_tiles
from kdask.kernels.lloyd import LloydBuffers, LloydState, iterate_lloyd
from kdask.kernels.splits import SplitBuffers, evaluate_splits

# A center has converged once moving it would gain less than this fraction of the mean inertia per
# cluster.
DEFAULT_TOLERANCE = 1e-4
MAX_ITERATIONS = 40
# Between requested values, k changes by at most this fraction per fit.
MAX_STRIDE = 1 / 8
# Above this k, the tolerance grows in proportion to k, up to tenfold.
LARGE_K = 20
# A coarse fit stops early and splits many clusters at once.
COARSE_TOLERANCE, COARSE_STRIDE = 1e-2, 0.6
# If no smaller k than WARM_START_K is requested, the path up to it uses only this many rows.
WARM_START_ROWS, WARM_START_K = 10_000, 250


@dataclass(frozen=True, eq=False)
class KMeansFit:
    """A k-means solution, in the coordinates of its points: sample coordinates or PCA scores."""

    centers: Floats  # (k, d) float32
    inertia: float  # weighted mean of the squared distances
    labels: Ints  # (n,) int32


class KMeansPath:
    """Raises k by splitting clusters and lowers it by removing centers, starting from k = 1.

    `k` is the current number of centers, and `fits` holds the best fit seen for each k.

    Parameters
    ----------
    points : (n, d) float32
        Sample coordinates or PCA scores, in random order.
    weights : (n,) float64
    max_k : int
        The largest k that will be visited.
    tolerance : float
        The convergence threshold; see `DEFAULT_TOLERANCE`.
    """

    def __init__(
        self, points: Floats, weights: Floats, max_k: int, tolerance: float = DEFAULT_TOLERANCE
    ) -> None:
        point_count, d = points.shape
        points = np.require(points, np.float32, ["C", "W"])
        weights = weights / weights.sum()
        self._state = LloydState(
            points,
            make_tiles(points),
            weights,
            labels=np.zeros(point_count, np.int32),
            assigned_distance_sq=np.empty(point_count, np.float32),
            lower_bound_sq=np.empty(point_count, np.float32),
            centers=np.full((max_k, d), np.nan, np.float32),
            sums=np.zeros((max_k, d + 1)),
            moved=np.zeros(max_k, np.bool_),
            split_stale=np.zeros(max_k, np.bool_),
        )
        self._buffers = LloydBuffers.allocate(point_count, d, max_k)
        self._state.sums[0] = *np.einsum("i,ij->j", weights, points), 1.0
        self._gains = np.zeros(max_k)
        self._child_centers = np.zeros((max_k, 2, d), np.float32)
        self._split_buffers = SplitBuffers.allocate(d)
        self._tolerance = tolerance
        self.k = 0
        self.fits: dict[int, KMeansFit] = {}
        self.run_lloyd(self._state.sums[:1, :d].astype(np.float32))

    def run_lloyd(self, centers: Floats) -> KMeansFit:
        """Run Lloyd iterations from `centers` (k, d), in the points' coordinates; return the fit.

        Distances to unchanged centers are reused.
        """
        state, k = self._state, len(centers)
        state.moved[:k] = (state.centers[:k] != centers).any(axis=1)
        state.moved[k : self.k] = True
        state.centers[:k], state.centers[k : self.k] = centers, np.nan
        self.k = k
        tolerance = max(self._tolerance, DEFAULT_TOLERANCE * min(k / LARGE_K, 10))
        inertia = iterate_lloyd(state, self._buffers, k, tolerance, MAX_ITERATIONS)
        fit = KMeansFit(state.centers[:k].copy(), inertia, state.labels.copy())
        if k not in self.fits or inertia < self.fits[k].inertia:
            self.fits[k] = fit
        return fit

    def advance_to(self, ks: Sequence[int], stride: float = MAX_STRIDE) -> None:
        """Fit each of `ks` in order, changing k by at most the fraction `stride` per fit.

        Stop early if no cluster can be split.
        """
        for target in ks:
            while self.k != target:
                previous_k = self.k
                count = min(abs(target - previous_k), max(1, int(previous_k * stride)))
                centers = (
                    self._split_centers(count)
                    if target > previous_k
                    else self._remove_centers(count)
                )
                if len(centers) == previous_k:
                    return
                fit, best = self.run_lloyd(centers), self.fits[len(centers)]
                # When ascending, continue from an earlier fit of this k if it is clearly better.
                if target > previous_k and best.inertia < fit.inertia * (1 - 10 * self._tolerance):
                    self.run_lloyd(best.centers)

    def split_clusters(self, clusters: Ints) -> KMeansFit:
        """Split `clusters` (indices) however small the inertia reduction, and return the fit."""
        return self.run_lloyd(self._split_centers(len(clusters), clusters))

    def compute_split_gains(self) -> Floats:
        """Return the (k,) reduction in inertia from splitting each cluster, or 0 if it cannot."""
        state, k = self._state, self.k
        stale_clusters = np.flatnonzero(state.split_stale[:k])
        if not len(stale_clusters):
            return self._gains[:k]
        sorted_indices = argsort_labels(state.labels, k)
        offsets = np.searchsorted(state.labels[sorted_indices], np.arange(k + 1, dtype=np.int32))
        evaluate_splits(
            points=state.points,
            weights=state.weights,
            sorted_indices=sorted_indices,
            offsets=offsets,
            clusters=stale_clusters,
            buffers=self._split_buffers,
            gains=self._gains,
            child_centers=self._child_centers,
        )
        self._gains[stale_clusters] *= state.sums[stale_clusters, -1]
        state.split_stale[stale_clusters] = False
        return self._gains[:k]

    def _split_centers(self, count: int, clusters: Ints | None = None) -> Floats:
        """Return the centers after splitting the `count` clusters that reduce inertia most.

        If `clusters` is given, split those instead. A cluster with no valid split is kept whole.
        """
        k, gains = self.k, self.compute_split_gains()
        selected = np.argsort(-gains, kind="stable")[:count] if clusters is None else clusters
        selected = selected[gains[selected] > 0]
        centers = np.concatenate([self._state.centers[:k], self._child_centers[selected, 1]])
        centers[selected] = self._child_centers[selected, 0]
        return centers

    def _remove_centers(self, count: int) -> Floats:
        """Return the centers without up to `count` whose removal raises inertia least."""
        state = self._state
        centers = state.centers[: self.k].copy()
        # With every center marked as moved, one assignment makes the lower bounds exact.
        state.moved[: self.k] = True
        iterate_lloyd(state, self._buffers, self.k, 0.0, 1)
        # The increase in inertia if each point moved to its second-nearest center.
        costs = state.weights * (state.lower_bound_sq - state.assigned_distance_sq)
        order = np.argsort(sum_by_group(state.labels, costs, self.k), kind="stable")
        selected = [order[0]]
        if count > 1:
            # Two adjacent centers are each cheap to remove, but not both.
            center_distances_sq = compute_squared_distances(
                make_tiles(centers), len(centers), centers
            )
            np.fill_diagonal(center_distances_sq, np.inf)
            nearest = center_distances_sq.argmin(axis=1)
            for j in order[1 : 2 * count]:
                if (
                    len(selected) < count
                    and nearest[j] not in selected
                    and j not in nearest[selected]
                ):
                    selected.append(j)
        for j in sorted(selected, reverse=True):
            centers[j] = centers[-1]
            centers = centers[:-1]
        return centers


def get_overshoot_k(k: int) -> int:
    """Return how far past `k` a path goes, so that `k` is also reached by removing centers."""
    return k + max(2, k // 10)


def _get_coarse_limit(k: int) -> int:
    """Return the number of centers at which coarse strides toward `k` change to normal ones."""
    return round(k / (1 + MAX_STRIDE) ** 2)


def fit_coarse_path(points: Floats, weights: Floats, ks: Sequence[int]) -> dict[int, KMeansFit]:
    """Return fits by k, from one ascending path with coarse tolerance and stride.

    The path visits each of the ascending `ks` up to the number of points. `points` and `weights`
    are as in `KMeansPath`.
    """
    path = KMeansPath(points, weights, min(ks[-1], len(points)), COARSE_TOLERANCE)
    path.advance_to([k for k in ks if k <= len(points)], COARSE_STRIDE)
    return path.fits


def fit_path(
    points: Floats,
    weights: Floats,
    ks: Sequence[int],
    restart_count: int = 0,
    tolerance: float = DEFAULT_TOLERANCE,
) -> dict[int, KMeansFit]:
    """Return the best fit for each of `ks` up to the number of points, and each k visited.

    The path ascends past the largest k and descends again. Each of `restart_count` restarts
    descends once more from random points, which helps on small samples. The other arguments are as
    in `KMeansPath`.
    """
    ks = sorted({1, *ks})
    max_k = min(get_overshoot_k(ks[-1]), len(points))
    path = KMeansPath(points, weights, max_k, tolerance)
    ascending_ks = (*(k for k in ks[1:] if k < max_k), max_k)
    if len(points) > WARM_START_ROWS and ascending_ks[0] >= WARM_START_K:
        warm_start_k = min(WARM_START_K, _get_coarse_limit(ascending_ks[0]))
        fits = fit_coarse_path(points[:WARM_START_ROWS], weights[:WARM_START_ROWS], [warm_start_k])
        path.run_lloyd(fits[max(fits)].centers)
    for k in ascending_ks:
        # Fits far below the next requested k are only warm starts, so take coarse strides.
        if k > 2 * LARGE_K and k > path.k * (1 + COARSE_STRIDE):
            path.advance_to([_get_coarse_limit(k)], COARSE_STRIDE)
        path.advance_to([k])
    max_k = max(path.fits)
    descending_ks = [k for k in reversed(ks) if 1 < k < max_k]
    for k in descending_ks:
        # A short descent from just above k gains as much as a long one, with fewer fits.
        if k > 2 * LARGE_K and path.k > k * (1 + COARSE_STRIDE):
            path.run_lloyd(path.fits[k].centers)
            path.advance_to([get_overshoot_k(k)])
        path.advance_to([k])
    rng = np.random.default_rng(len(points))
    for _ in range(restart_count):
        path.run_lloyd(points[rng.choice(len(points), max_k, replace=False)])
        path.advance_to(descending_ks)
    if restart_count:
        path.advance_to(descending_ks[::-1])
    # If points are too close or too low in weight to split in float32, pad with extra centers.
    largest_fit = path.fits[max_k]
    for k in ks[bisect(ks, max_k) : bisect(ks, len(points))]:
        distances_sq = ((points - largest_fit.centers[largest_fit.labels]) ** 2).sum(axis=1)
        extra_centers = points[np.argsort(-distances_sq, kind="stable")[: k - max_k]].astype(
            np.float32
        )
        path.fits[k] = KMeansFit(
            np.concatenate([largest_fit.centers, extra_centers]),
            largest_fit.inertia,
            largest_fit.labels,
        )
    return path.fits
