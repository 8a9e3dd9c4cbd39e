"""The metrics of each fit that the selection of k uses: the valley test and validity indices."""

import math
from dataclasses import dataclass

import numpy as np

from kdask.core.types import Floats, Ints
from kdask.kernels.clusters import compute_assigned_distances, rank_nearest_centers
from kdask.kernels.distances import compute_squared_distances, make_tiles
from kdask.kernels.neighbors import compute_modularity, find_nearest_neighbors
from kdask.kmeans.path import KMeansFit
from kdask.metrics.silhouettes import StratifiedSample, compute_silhouettes
from kdask.metrics.valley_sample import ValleyTestSample
from kdask.metrics.valleys import Valleys

# The customary degree of a nearest-neighbor graph, and as many rows as take about 50 ms.
GRAPH_DEGREE, MAX_GRAPH_ROWS = 15, 6_000
# Enough for a mean silhouette or margin to within about 0.005.
MAX_SILHOUETTE_ROWS = 2_000
# The coefficients of the quality score, relative to 1 for modularity, which alone overcounts.
SILHOUETTE_WEIGHT, MARGIN_WEIGHT, DEPTH_WEIGHT, ELBOW_WEIGHT = 1.5, 0.45, 0.2, 0.15
# A sharper elbow only indicates that a few clusters are very far from the others.
MAX_ELBOW_SHARPNESS = 4.0


@dataclass(frozen=True, eq=False)
class FitMetrics:
    """The metrics of one fit. Modularity, silhouette and margin are NaN at k = 1."""

    fit: KMeansFit  # in PCA scores
    valleys: Valleys
    modularity: float = np.nan
    silhouette: float = np.nan
    margin: float = np.nan
    elbow: float = 1.0
    refitted_from_modes: bool = False  # seeded from density modes; inertia is above the optimum
    has_discrete_feature: bool = False  # a column has so few values that clusters can follow them
    undersampled: bool = False  # its clusters have too few rows for the valley test
    coarse: bool = False  # fitted with a loose tolerance, only to guide grid refinement

    @property
    def k(self) -> int:
        """The number of clusters."""
        return len(self.fit.centers)

    @property
    def has_positive_pooled_z(self) -> bool:
        """Whether the pooled density at cluster boundaries is lower than at the centers."""
        return not self.undersampled and self.valleys.compute_pooled_z(slice(None)) > 0

    def compute_quality(self) -> float:
        """Return a weighted sum of the metrics, which needs no separation."""
        return (
            self.modularity
            + SILHOUETTE_WEIGHT * self.silhouette
            + MARGIN_WEIGHT * self.margin
            - DEPTH_WEIGHT * self.valleys.mean_depth
            + ELBOW_WEIGHT * math.log(min(max(self.elbow, 1.0), MAX_ELBOW_SHARPNESS))
        )


@dataclass(frozen=True, eq=False)
class NeighborGraph:
    """The nearest-neighbor graph of the first rows of a `ValleyTestSample`, in PCA scores."""

    points: Floats
    subsample_indices: Ints
    weights: Floats
    neighbors: Ints  # (n, degree) indices into `points`


def build_neighbor_graph(test_sample: ValleyTestSample) -> NeighborGraph:
    """Return the nearest-neighbor graph of up to `MAX_GRAPH_ROWS` rows of `test_sample`."""
    points = test_sample.points[:MAX_GRAPH_ROWS]
    degree = min(GRAPH_DEGREE, len(points) // 3)
    neighbors = find_nearest_neighbors(points, degree) if degree else np.empty((0, 0), np.int32)
    return NeighborGraph(
        points,
        test_sample.subsample_indices[:MAX_GRAPH_ROWS],
        test_sample.effective_counts[:MAX_GRAPH_ROWS],
        neighbors,
    )


def compute_fit_metrics(
    graph: NeighborGraph, fits: dict[int, KMeansFit], valleys: dict[int, Valleys]
) -> dict[int, FitMetrics]:
    """Return the metrics of each of `fits` (PCA scores), given its test result in `valleys`.

    All fits share `graph` and one computation of the pairwise distances.
    """
    metrics = {k: FitMetrics(fit, valleys[k]) for k, fit in fits.items()}
    k_values = [k for k in fits if k > 1]
    if not k_values or not len(graph.neighbors):
        return metrics
    labels = np.array([fits[k].labels[graph.subsample_indices] for k in k_values])
    points, weights = graph.points[:MAX_SILHOUETTE_ROWS], graph.weights[:MAX_SILHOUETTE_ROWS]
    fractions = weights / weights.sum()
    stratified = StratifiedSample(points, weights, self_weights=weights, has_all_rows=False)
    mean_silhouettes = (
        compute_silhouettes(stratified, labels[:, : len(points)], k_values) @ fractions
    )
    for k, fit_labels, silhouette in zip(k_values, labels, mean_silhouettes, strict=True):
        metrics[k] = FitMetrics(
            fit=fits[k],
            valleys=valleys[k],
            modularity=compute_modularity(graph.neighbors, graph.weights, fit_labels, k),
            silhouette=float(silhouette),
            margin=float(
                _compute_margins(points, fit_labels[: len(points)], fits[k].centers) @ fractions
            ),
        )
    return metrics


def _compute_margins(points: Floats, labels: Ints, centers: Floats) -> Floats:
    """Return each point's distance to its nearest cluster boundary, relative to its center's.

    `points` (n, d) and `centers` (k, d) are PCA scores. The mean is 1 for well-separated clusters,
    and decreases as a cluster has neighbors on more sides.
    """
    nearest, second = rank_nearest_centers(make_tiles(points), len(points), centers, 2)
    other_labels = np.where(nearest == labels, second, nearest)
    center_distances_sq = compute_squared_distances(make_tiles(centers), len(centers), centers)[
        labels, other_labels
    ]
    to_other, to_assigned = (
        compute_assigned_distances(points, targets, centers) for targets in (other_labels, labels)
    )
    return (to_other**2 - to_assigned**2) / np.where(
        center_distances_sq > 0, center_distances_sq, np.inf
    )
