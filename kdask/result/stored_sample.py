"""The stratified sample from which the aggregates of any candidate are computed."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from kdask.core.types import Bools, Floats, Ints
from kdask.kernels.clusters import compute_assigned_distances
from kdask.result.grouping import compute_group_means, compute_group_quantiles, compute_group_ranks

type ColumnKind = Literal["number", "boolean", "category", "text", "id"]
# The code of a missing category, an unknown row index or an empty raster cell.
MISSING = -1
# A row is an outlier beyond this multiple of this quantile of its cluster's distances.
OUTLIER_DISTANCE_FACTOR, RADIUS_QUANTILE = 4, 0.9
# Those distances are from the median of this many rows, which is near enough for that factor.
MEDIAN_ROWS = 31


@dataclass(frozen=True, eq=False)
class SampleColumn:
    """One column of the stored sample, in the input's units."""

    name: str
    kind: ColumnKind
    clustered: bool
    values: NDArray[Any]  # (m,) floats with NaN where missing, or indices into `categories`
    categories: tuple[str, ...] = ()  # the distinct values of a category, text or ID column
    logged: bool = False  # clustered by its logarithm
    pooled: bool = False  # the last category represents all rare values

    @property
    def is_numeric(self) -> bool:
        """Whether `values` are numbers instead of category codes."""
        return self.kind in ("number", "boolean")

    def get_strings(self, indices: Ints) -> list[str | None]:
        """Return the category, text or ID of the sample rows at `indices`."""
        return [None if code == MISSING else self.categories[code] for code in self.values[indices]]


@dataclass(frozen=True, eq=False)
class StoredSample:
    """Up to about 10,000 rows in random order, stratified so that small clusters are present."""

    row_indices: Ints  # (m,) in the input; MISSING for the rows added from a rare cluster
    weights: Floats  # (m,) inverse-probability weights
    points: Floats  # (m, r) float32 preprocessed rows or PCA scores, scaled to about unit size
    residuals: Floats  # (m,) each row's distance from the span of those components
    labels: dict[int, Ints]  # (m,) int32 for each candidate
    columns: tuple[SampleColumn, ...]
    _inliers: dict[int, Bools] = field(default_factory=dict, init=False, repr=False)

    def get_inliers(self, k: int) -> Bools:
        """Return the mask of the rows that are not outliers of their cluster."""
        if k not in self._inliers:
            labels = self.labels[k]
            distances = compute_assigned_distances(self.points, labels, self._compute_medians(k))
            order, counts = np.argsort(distances), np.bincount(labels, minlength=k)
            # Rounding the rank down excludes the most distant row of even a tiny cluster.
            quantiles = (np.floor(RADIUS_QUANTILE * (counts - 1)) + 0.5) / np.maximum(counts, 1)
            (radii,) = compute_group_quantiles(
                distances[order], labels[order], np.ones(len(order)), quantiles[None]
            )
            overall_radius = distances[order[int(RADIUS_QUANTILE * (len(order) - 1))]]
            limits = OUTLIER_DISTANCE_FACTOR * np.maximum(radii, overall_radius)
            self._inliers[k] = distances <= np.where(limits > 0, limits, np.inf)[labels]
        return self._inliers[k]

    def compute_cluster_means(self, points: Floats, k: int) -> Floats:
        """Return each cluster's mean of `points` (m, r) over its inliers, or NaN if it has none."""
        weights = self.weights * self.get_inliers(k)
        if not (is_finite := np.isfinite(points)).all():
            weights, points = weights * is_finite.all(axis=1), np.where(is_finite, points, 0)
        return compute_group_means(points, self.labels[k], weights, k)

    def _compute_medians(self, k: int) -> Floats:
        """Return each cluster's (k, r) float32 coordinate-wise median over its first rows."""
        labels = self.labels[k]
        ranks, counts = compute_group_ranks(labels), np.bincount(labels, minlength=k)
        width = min(MEDIAN_ROWS, int(counts.max()))
        # NaN pads the smaller clusters, and sorts last.
        table = np.full((k, self.points.shape[1], width), np.nan, np.float32)
        selected = ranks < width
        table[labels[selected], :, ranks[selected]] = self.points[selected]
        table.sort()
        return table[np.arange(k), :, (np.minimum(counts, width) - 1) // 2]
