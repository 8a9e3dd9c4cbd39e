"""Float32 distances and dot products between centers and tiles of points.

A tile is `TILE_ROWS` points transposed to (d, TILE_ROWS), so that SIMD lanes span points. Points
and centers are both in sample coordinates or both PCA scores.
"""

from collections.abc import Callable, Iterator

import numpy as np

from kdask.core.types import Floats, Ints
from kdask.kernels.compile import jit_internal, jit_kernel
from kdask.kernels.simd import (
    BLOCK_SIZE,
    LANES,
    Vector,
    add_product,
    add_squared_difference,
    allocate_aligned,
    broadcast,
    load,
    store,
    transpose_block,
)

# Points per tile: a multiple of every SIMD width.
TILE_ROWS = 128


def make_tiles(points: Floats) -> Floats:
    """Return `points` (n, d) as float32 tiles (tiles, d, TILE_ROWS), padded with zeros."""
    point_count, d = points.shape
    tiles = allocate_aligned((-(-point_count // TILE_ROWS), d, TILE_ROWS))
    tiles[point_count // TILE_ROWS :] = 0.0
    _fill_tiles(np.require(points, np.float32, ["C", "W"]), tiles)
    return tiles


@jit_kernel
def _fill_tiles(points: Floats, tiles: Floats) -> None:
    """Write float32 `points` (n, d) into `tiles` (tiles, d, TILE_ROWS), in place."""
    for t in range(len(tiles)):
        transpose_into(points[t * TILE_ROWS : (t + 1) * TILE_ROWS], tiles[t], np.intp(0))


@jit_internal
def gather_tile(points: Floats, indices: Ints, rows: Floats, tile: Floats) -> None:
    """Write `points[indices]` into the first columns of `tile` (d, TILE_ROWS), in place.

    `rows` (TILE_ROWS, d) is a work array. All three arrays are float32.
    """
    for i in range(len(indices)):
        row = indices[i]
        for f in range(points.shape[1]):
            rows[i, f] = points[row, f]
    transpose_into(rows[: len(indices)], tile, np.intp(0))


@jit_internal
def transpose_into(rows: Floats, columns: Floats, start_column: int | np.intp) -> None:
    """Write `rows.T` (d, n) into `columns` from `start_column` on. Both are contiguous float32."""
    row_count, d = rows.shape
    if min(row_count, d) < BLOCK_SIZE:
        for f in range(d):
            for i in range(row_count):
                columns[f, np.uintp(start_column + i)] = rows[i, f]
        return
    for top in range(0, row_count, BLOCK_SIZE):
        for left in range(0, d, BLOCK_SIZE):
            # The last block along each axis overlaps the previous one.
            i, f = min(top, row_count - BLOCK_SIZE), min(left, d - BLOCK_SIZE)
            transpose_block(rows, i * d + f, columns, f * columns.shape[1] + start_column + i)


def _make_tile_reduction(add: Callable[[Vector, Vector, Vector], Vector]) -> Callable[..., None]:
    """Return a compiled function that folds `add(total, point, center)` over the features."""

    def reduce_tile(
        tile: Floats, centers: Floats, indices: Ints, out: Floats, start_column: int
    ) -> None:
        """Write the sums of `tile` (d, TILE_ROWS) with `centers[j]` into `out[j]`, in place.

        j runs over int32 `indices`, and output starts at `start_column`. Arrays are float32. Four
        centers share each load of the tile, so arithmetic and not memory limits the loop.
        """
        last, width, out_width = len(indices) - 1, tile.shape[1], out.shape[1]
        for first in range(0, len(indices), 4):
            j0, j1 = indices[first], indices[min(first + 1, last)]
            j2, j3 = indices[min(first + 2, last)], indices[min(first + 3, last)]
            for row in range(0, width, LANES):
                sum0 = sum1 = sum2 = sum3 = broadcast(0)
                # Given a counted loop, LLVM would unroll it and run out of registers.
                f, offset = np.uintp(0), row
                while offset < tile.size:
                    column = load(tile, offset)
                    sum0 = add(sum0, column, broadcast(centers[j0, f]))
                    sum1 = add(sum1, column, broadcast(centers[j1, f]))
                    sum2 = add(sum2, column, broadcast(centers[j2, f]))
                    sum3 = add(sum3, column, broadcast(centers[j3, f]))
                    f, offset = f + np.uintp(1), offset + width
                store(out, j0 * out_width + start_column + row, sum0)
                store(out, j1 * out_width + start_column + row, sum1)
                store(out, j2 * out_width + start_column + row, sum2)
                store(out, j3 * out_width + start_column + row, sum3)

    # Numba derives the symbol name from `__qualname__`, so each variant needs its own.
    reduce_tile.__qualname__ = f"sum_{add.__name__}"
    return jit_internal(reduce_tile)


# Squared distances from direct differences, which avoid cancellation error.
compute_tile_distances = _make_tile_reduction(add_squared_difference)
compute_tile_products = _make_tile_reduction(add_product)


@jit_kernel
def _fill_distance_table(
    tiles: Floats, centers: Floats, all_center_indices: Ints, out: Floats
) -> None:
    """Write squared distances into `out` (k, tiles * TILE_ROWS) float32, in place."""
    for t in range(len(tiles)):
        compute_tile_distances(tiles[t], centers, all_center_indices, out, t * TILE_ROWS)


def allocate_distance_table(tiles: Floats, k: int) -> Floats:
    """Return an uninitialized (k, tiles * TILE_ROWS) float32 table of distances.

    Loops reuse one table, because a Dask worker maps new memory for each large allocation.
    """
    return allocate_aligned((k, len(tiles) * TILE_ROWS))


def compute_squared_distances(
    tiles: Floats, point_count: int, centers: Floats, table: Floats | None = None
) -> Floats:
    """Return (k, point_count) float32 squared distances from `centers` (k, d) to tiled points.

    If `table` (from `allocate_distance_table`) is given, the result is a view that overwrites it.
    """
    k, centers = len(centers), np.require(centers, np.float32, ["C", "W"])
    out = allocate_distance_table(tiles, k) if table is None else table[:k]
    _fill_distance_table(tiles, centers, np.arange(k, dtype=np.int32), out)
    return out[:, :point_count]


def iter_distance_sums(
    points: Floats, weights: Floats, cluster_ids: Ints, cluster_count: int
) -> Iterator[Floats]:
    """Yield, per tile, weighted sums of Euclidean distances from its points to each cluster.

    `points` is (n, d) and `weights` is (n,). `cluster_ids` (n, sets) numbers the clusters of all
    center sets consecutively, so each distance is computed once for all k. Every iteration
    overwrites and yields the same (cluster_count, TILE_ROWS) float32 array.
    """
    tiles = make_tiles(points)
    table = allocate_distance_table(tiles[:1], len(points))
    sums = allocate_distance_table(tiles[:1], cluster_count)
    for tile in tiles:
        sums[:] = 0.0
        _add_distances(
            compute_squared_distances(tile[None], TILE_ROWS, points, table),
            weights,
            cluster_ids,
            sums,
        )
        yield sums


@jit_kernel
def _add_distances(distances_sq: Floats, weights: Floats, cluster_ids: Ints, sums: Floats) -> None:
    """Add each point's weighted distances to its clusters' rows of `sums`, in place.

    `distances_sq` (n, TILE_ROWS) float32 is overwritten with the weighted distances.
    """
    for j in range(len(distances_sq)):
        distance_row, weight = distances_sq[j], np.float32(weights[j])
        for i in range(TILE_ROWS):
            distance_row[i] = weight * np.sqrt(distance_row[i])
        for set_index in range(cluster_ids.shape[1]):
            total = sums[cluster_ids[j, set_index]]
            for i in range(TILE_ROWS):
                total[i] += distance_row[i]
