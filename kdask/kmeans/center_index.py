"""An index over many centers, for exact nearest-center search. See `kdask.kernels.search`."""

from math import isqrt, sqrt

import numpy as np

from kdask.core.types import Floats, Ints
from kdask.kernels.clusters import argsort_labels, assign_points, compute_cluster_means
from kdask.kernels.search import (
    GROUP_ROWS,
    CenterTiles,
    ExactInputs,
    QueryRows,
    compute_tail_norms,
    convert_rows,
    search_nearest,
)
from kdask.kernels.simd import LANES, allocate_aligned
from kdask.sampling.pca import compute_principal_axes

# The numbers of principal components after which a tile's bounds are tested.
STAGE_STOPS = (16, 32, 64, 96, 128, 192)
# Each component costs a row as much as measuring one center, so at most this multiple of √k pay.
MAX_COMPONENT_FACTOR = 2.1
# The axes and cells affect only speed, so few centers and iterations suffice to fit them.
MAX_AXIS_CENTERS, MAX_CELL_CENTERS, CELL_ITERATIONS = 2_048, 16_384, 4
# A cell is near a row if it is at least this fraction of the way from the mean to the home cell.
NEAR_FRACTION = 0.5
# Measuring one row-center pair costs this many times more per feature than it does within a tile,
# with an overhead of this many features.
PAIR_COST_FACTOR, PAIR_OVERHEAD_FEATURES = 8, 100


class CenterIndex:
    """Finds the nearest of many centers, with the labels of an exhaustive float64 search.

    Parameters
    ----------
    points : (k, d) float32
        The float32 forms of the centers.
    affine : (3, d) float64
        The map to float32 forms; see `assign_rows`.
    """

    def __init__(self, points: Floats, affine: Floats) -> None:
        k, d = points.shape
        self._affine = affine
        stops = [stop for stop in STAGE_STOPS if stop <= MAX_COMPONENT_FACTOR * sqrt(k)]
        stage_stops = np.unique(np.minimum(stops or STAGE_STOPS[:1], d))
        axes = compute_principal_axes(
            points[:: -(-k // MAX_AXIS_CENTERS)], max_components=int(stage_stops[-1])
        )
        # The bounds hold only if the axes are orthonormal, whatever the rank of the centers.
        padded = np.hstack([axes, np.eye(d, stage_stops[-1] - axes.shape[1])])
        self._axes = np.ascontiguousarray(np.linalg.qr(padded)[0], np.float32)
        scores = points @ self._axes
        self._centroids, cells = _fit_cells(scores)
        self._tiles = _build_tiles(points, scores, self._centroids, cells, stage_stops)

    @property
    def nbytes(self) -> int:
        """The memory that the index holds."""
        return sum(array.nbytes for array in self._tiles)

    def search(
        self, exact: ExactInputs, labels: Ints, distances_sq: Floats, buffer: Floats
    ) -> None:
        """Write the int32 `labels` (n,) of `exact.rows`, and their scaled `distances_sq` (n,).

        `buffer` is a float32 work array of at least the shape of the rows.
        """
        rows, row_factors = exact.rows, exact.row_factors
        tiles, points, norms_sq = self._tiles, buffer[: len(rows)], np.empty(len(rows), np.float32)
        convert_rows(rows, row_factors, self._affine, points, norms_sq)
        # A row that overflows float32 fails every bound, and is measured in float64.
        with np.errstate(all="ignore"):
            scores = points @ self._axes
            products = self._centroids @ scores.T
            half_norms_sq = np.einsum("ij,ij->i", self._centroids, self._centroids) / 2
            closeness = products - half_norms_sq[:, None]
            home_cells, mean = closeness.argmax(axis=0), closeness.mean(axis=0)
            is_far = closeness < mean + NEAR_FRACTION * (closeness.max(axis=0) - mean)
        cell_ranks = is_far.view(np.int8) + np.int8(1)
        cell_ranks[home_cells, np.arange(len(rows))] = 0
        query = QueryRows(
            points=points,
            norms_sq=norms_sq,
            scores=scores,
            tail_norms=compute_tail_norms(scores, norms_sq, tiles.stage_stops, tiles.rounding),
            cell_products=products,
            home_cells=home_cells,
            cell_ranks=cell_ranks,
            order=argsort_labels(home_cells, len(products)),
        )
        search_nearest(tiles, query, exact, labels, distances_sq)


def _fit_cells(scores: Floats) -> tuple[Floats, Ints]:
    """Group the centers `scores` (k, components) in about √k cells, none of them empty.

    Return the cells' centroids and each center's cell.
    """
    k = len(scores)
    subset = scores[np.random.default_rng(0).permutation(k)[:MAX_CELL_CENTERS]]
    centroids, weights = subset[: max(1, min(isqrt(k), k // (2 * LANES)))], np.ones(len(subset))
    for _ in range(CELL_ITERATIONS):
        centroids = compute_cluster_means(
            subset, weights, assign_points(subset, [centroids])[0], centroids
        )
    used_cells, cells = np.unique(assign_points(scores, [centroids])[0], return_inverse=True)
    return centroids[used_cells], cells


def _build_tiles(
    points: Floats, scores: Floats, centroids: Floats, cells: Ints, stage_stops: Ints
) -> CenterTiles:
    """Arrange the centers `points` (k, d), with their PCA `scores` and `cells`, in tiles."""
    d, sizes = points.shape[1], np.bincount(cells)
    rounding = np.float32(2.4e-7 * (8 + np.sqrt(d)))
    cell_offsets = np.cumsum([0, *-(-sizes // LANES)])
    labels = np.full(cell_offsets[-1] * LANES, -1, np.int32)
    norms_sq = np.einsum("ij,ij->i", points, points)
    exact_centroids = centroids.astype(np.float64)
    centroid_norms_sq = np.einsum("ij,ij->i", exact_centroids, exact_centroids)
    cell_distances_sq, min_projections = np.empty((2, len(sizes), len(sizes)), np.float32)
    members_by_cell = np.split(argsort_labels(cells, len(sizes)), np.cumsum(sizes)[:-1])
    for cell, members in enumerate(members_by_cell):
        labels[cell_offsets[cell] * LANES :][: len(members)] = members
        directions = exact_centroids[cell] - exact_centroids
        cell_distances_sq[cell] = (1 + rounding) * np.einsum("ij,ij->i", directions, directions)
        error = rounding * (norms_sq[members].max() + centroid_norms_sq[cell] + centroid_norms_sq)
        min_projections[cell] = (scores[members] @ directions.T).min(axis=0) - error

    def transpose_tiles(values: Floats) -> Floats:
        """Return -2 times `values` (slots, m) as (tiles, m, LANES)."""
        tiles = allocate_aligned((cell_offsets[-1], values.shape[1], LANES))
        return np.multiply(values.reshape(len(tiles), LANES, -1).mT, -2, out=tiles)

    # After the last stage comes a product in all d features, unless that stage used them all.
    next_widths = [*np.diff(stage_stops), d if stage_stops[-1] < d else d * PAIR_OVERHEAD_FEATURES]
    pair_cost = PAIR_COST_FACTOR * (d + PAIR_OVERHEAD_FEATURES)
    slot_points = points[labels]
    return CenterTiles(
        cell_offsets=cell_offsets,
        cell_distances_sq=cell_distances_sq,
        min_projections=min_projections,
        labels=labels,
        points=slot_points,
        full_tiles=transpose_tiles(slot_points),
        score_tiles=transpose_tiles(scores[labels]),
        norms_sq=np.where(labels < 0, np.float32(np.inf), (1 - rounding) * norms_sq[labels]),
        tail_norms=transpose_tiles(
            compute_tail_norms(scores, norms_sq, stage_stops, rounding)[labels]
        ),
        stage_stops=stage_stops,
        max_survivors=np.array(next_widths) * GROUP_ROWS * LANES // pair_cost,
        rounding=rounding,
    )
