"""Exact nearest-center search that skips most centers by lower bounds on their distances.

Centers are grouped in cells, and each cell in tiles of `LANES` centers. Three tests of rising cost
discard the centers that are farther from a row than the nearest one found so far:

1. A cell is skipped if it lies beyond a hyperplane that is too far from the row.
2. A tile is multiplied with the row in a growing number of principal components of the centers.
   The Cauchy-Schwarz inequality bounds the product of the remaining components.
3. Each remaining center is measured in float32, and near-ties in float64.

Every bound allows for float32 rounding, so labels depend on neither the cells nor the other rows.
Unless noted, arrays hold float32 forms (see `assign_rows`), and distances are squared.
"""

from typing import NamedTuple

import numpy as np

from kdask.core.types import Floats, Ints
from kdask.kernels.compile import jit_internal, jit_kernel
from kdask.kernels.simd import (
    LANES,
    add_product,
    broadcast,
    count_set_bits,
    load,
    mask_not_greater,
    store,
)

# Rows that share each load of a tile.
GROUP_ROWS = 4
# Exceeds the squared distances that underflow in float32.
UNDERFLOW = 1e-30


class CenterTiles(NamedTuple):
    """The centers by cell. A slot is a lane of a tile; each cell's last tile is padded."""

    cell_offsets: Ints  # (cells + 1,) index of each cell's first tile
    cell_distances_sq: Floats  # (cells, cells) |g[b] - g[a]|² for cell centroids g
    min_projections: Floats  # (cells, cells) [b, a]: the minimum of c·(g[b] - g[a]) over c in b
    labels: Ints  # (slots,) int32, or -1 for padding
    points: Floats  # (slots, d)
    full_tiles: Floats  # (tiles, d, LANES) -2c
    score_tiles: Floats  # (tiles, components, LANES) -2c in principal components
    norms_sq: Floats  # (slots,) lower bounds on |c|², or infinity for padding
    tail_norms: Floats  # (tiles, stages, LANES) -2|c| in the components after each stage
    stage_stops: Ints  # (stages,) components used by the end of each stage
    max_survivors: Ints  # (stages,) more row-center pairs than this justify the next stage
    rounding: np.float32  # relative error bound of a float32 product


class QueryRows(NamedTuple):
    """The rows to search for."""

    points: Floats  # (n, d)
    norms_sq: Floats  # (n,)
    scores: Floats  # (n, components)
    tail_norms: Floats  # (n, stages) upper bounds on |x| in the components after each stage
    cell_products: Floats  # (cells, n) x·g
    home_cells: Ints  # (n,) the cell with the nearest centroid
    cell_ranks: Ints  # (cells, n) int8: 0 for the home cell, 1 for a near cell, otherwise 2
    order: Ints  # (n,) row indices, sorted by home cell


class ExactInputs(NamedTuple):
    """The arguments of `assign_rows` from which float64 distances are computed."""

    rows: Floats
    row_factors: Floats
    to_scaled: Floats  # `affine[2]`
    centers: Floats  # (k, d), by label


@jit_kernel
def convert_rows(
    rows: Floats, row_factors: Floats, affine: Floats, points: Floats, norms_sq: Floats
) -> None:
    """Write the float32 forms of `rows` into `points` (n, d) and their `norms_sq` (n,)."""
    origin, to_float32 = affine[0], affine[1]
    for i in range(len(rows)):
        norm_sq, factor = np.float32(0.0), row_factors[i]
        for f in range(rows.shape[1]):
            value = np.float32((rows[i, f] * factor - origin[f]) * to_float32[f])
            points[i, f] = value
            norm_sq += value * value
        norms_sq[i] = norm_sq


@jit_kernel
def compute_tail_norms(
    scores: Floats, norms_sq: Floats, stage_stops: Ints, rounding: np.float32
) -> Floats:
    """Return (n, stages) upper bounds on each point's norm without its first `stage_stops` scores.

    `scores` is (n, components), and `norms_sq` (n,) is over all d features.
    """
    tail_norms = np.empty((len(scores), len(stage_stops)), np.float32)
    for i in range(len(scores)):
        remainder, start = norms_sq[i] + rounding * norms_sq[i], np.uintp(0)
        for stage, stop in enumerate(stage_stops):
            for f in range(start, np.uintp(stop)):
                remainder -= scores[i, f] * scores[i, f]
            tail_norms[i, stage], start = np.sqrt(max(remainder, 0)), np.uintp(stop)
    return tail_norms


@jit_kernel
def search_nearest(
    tiles: CenterTiles, query: QueryRows, exact: ExactInputs, labels: Ints, distances_sq: Floats
) -> None:
    """Write each row's nearest center into int32 `labels` (n,). A tie goes to the lower label.

    Also write the float64 `distances_sq` (n,) to those centers, in scaled space.
    """
    row_count, rounding = len(labels), tiles.rounding
    home_cells, cell_products, norms_sq = query.home_cells, query.cell_products, query.norms_sq
    # An upper bound on the distance to the nearest center found so far.
    upper_bounds = np.full(row_count, np.inf, np.float32)
    selected = np.empty(row_count + GROUP_ROWS, np.intp)
    lower_bounds = np.empty((GROUP_ROWS, LANES), np.float32)
    labels[:] = -1
    # Near cells go first, so that the other cells meet tight upper bounds.
    for rank in range(3):
        for cell in range(len(cell_products)):
            count = 0
            for i in query.order:
                home, is_needed = home_cells[i], query.cell_ranks[cell, i] == rank
                if is_needed:
                    gap = tiles.min_projections[cell, home] - rounding * norms_sq[i]
                    gap -= cell_products[cell, i] - cell_products[home, i]
                    limit = upper_bounds[i] * tiles.cell_distances_sq[cell, home]
                    is_needed &= not ((gap > 0) & (gap * gap > limit))
                selected[count] = i
                count += is_needed
            selected[count : count + GROUP_ROWS] = selected[max(count - 1, 0)]
            _search_cell(
                tiles, query, exact, cell, selected, count, lower_bounds, upper_bounds, labels
            )
    for i in range(row_count):
        distances_sq[i] = _compute_exact_distance(exact, i, labels[i])


@jit_internal
def _search_cell(
    tiles: CenterTiles,
    query: QueryRows,
    exact: ExactInputs,
    cell: int,
    selected: Ints,
    count: int,
    lower_bounds: Floats,
    upper_bounds: Floats,
    labels: Ints,
) -> None:
    """Update `labels` and `upper_bounds` of the rows `selected[:count]` with the centers of `cell`.

    `selected` is padded to a multiple of `GROUP_ROWS`. `lower_bounds` is a work array.
    """
    points, norms_sq, scores, row_tails = query[:4]
    slot_labels, center_points, full_tiles, score_tiles, center_norms_sq, center_tails = tiles[3:9]
    stage_stops, max_survivors, rounding = tiles[9:]
    stage_count, d, shrink = len(stage_stops), points.shape[1], np.float32(1.0) - rounding
    component_count = scores.shape[1]
    for first in range(0, count, GROUP_ROWS):
        i0, i1 = np.uintp(selected[first]), np.uintp(selected[first + 1])
        i2, i3 = np.uintp(selected[first + 2]), np.uintp(selected[first + 3])
        for tile in range(tiles.cell_offsets[cell], tiles.cell_offsets[cell + 1]):
            # The sums and bounds omit |x|², which is subtracted from the limits instead.
            limit0 = upper_bounds[i0] - shrink * norms_sq[i0]
            limit1 = upper_bounds[i1] - shrink * norms_sq[i1]
            limit2 = upper_bounds[i2] - shrink * norms_sq[i2]
            limit3 = upper_bounds[i3] - shrink * norms_sq[i3]
            sum0 = sum1 = sum2 = sum3 = load(center_norms_sq, tile * LANES)
            bound0 = bound1 = bound2 = bound3 = sum0
            f, offset, survivor_count = np.uintp(0), tile * component_count * LANES, 0
            for stage in range(stage_count):
                stop = (tile * component_count + stage_stops[stage]) * LANES
                # Given a counted loop, LLVM would unroll it and run out of registers.
                while offset < stop:
                    column = load(score_tiles, offset)
                    sum0 = add_product(sum0, column, broadcast(scores[i0, f]))
                    sum1 = add_product(sum1, column, broadcast(scores[i1, f]))
                    sum2 = add_product(sum2, column, broadcast(scores[i2, f]))
                    sum3 = add_product(sum3, column, broadcast(scores[i3, f]))
                    f, offset = f + np.uintp(1), offset + LANES
                tails = load(center_tails, (tile * stage_count + stage) * LANES)
                bound0 = add_product(sum0, tails, broadcast(row_tails[i0, stage]))
                bound1 = add_product(sum1, tails, broadcast(row_tails[i1, stage]))
                bound2 = add_product(sum2, tails, broadcast(row_tails[i2, stage]))
                bound3 = add_product(sum3, tails, broadcast(row_tails[i3, stage]))
                survivor_count = (
                    count_set_bits(mask_not_greater(bound0, broadcast(limit0)))
                    + count_set_bits(mask_not_greater(bound1, broadcast(limit1)))
                    + count_set_bits(mask_not_greater(bound2, broadcast(limit2)))
                    + count_set_bits(mask_not_greater(bound3, broadcast(limit3)))
                )
                if survivor_count <= max_survivors[stage]:
                    break
            if not survivor_count:
                continue
            if survivor_count > max_survivors[stage_count - 1]:
                bound0 = bound1 = bound2 = bound3 = load(center_norms_sq, tile * LANES)
                f, offset = np.uintp(0), tile * d * LANES
                while offset < (tile + 1) * d * LANES:
                    column = load(full_tiles, offset)
                    bound0 = add_product(bound0, column, broadcast(points[i0, f]))
                    bound1 = add_product(bound1, column, broadcast(points[i1, f]))
                    bound2 = add_product(bound2, column, broadcast(points[i2, f]))
                    bound3 = add_product(bound3, column, broadcast(points[i3, f]))
                    f, offset = f + np.uintp(1), offset + LANES
            store(lower_bounds, 0, bound0)
            store(lower_bounds, LANES, bound1)
            store(lower_bounds, 2 * LANES, bound2)
            store(lower_bounds, 3 * LANES, bound3)
            for member in range(min(GROUP_ROWS, count - first)):
                i, bounds = np.uintp(selected[first + member]), load(lower_bounds, member * LANES)
                pending = ~np.uint64(0)
                while pending := pending & mask_not_greater(
                    bounds, broadcast(upper_bounds[i] - shrink * norms_sq[i])
                ):
                    lower_bits = pending - np.uint64(1)
                    slot = np.uintp(tile * LANES + count_set_bits(lower_bits & ~pending))
                    pending &= lower_bits
                    label, distance = slot_labels[slot], np.float32(0.0)
                    if label < 0:
                        break
                    for feature in range(d):
                        delta = points[i, feature] - center_points[slot, feature]
                        distance += delta * delta
                    error = rounding * (norms_sq[i] + distance) + np.float32(UNDERFLOW)
                    # Comparisons with NaN are false, so a row that overflows is measured exactly.
                    if distance - error > upper_bounds[i]:
                        continue
                    is_nearer = (
                        labels[i] < 0 or distance + np.float32(4.0) * error < upper_bounds[i]
                    )
                    if is_nearer or _is_exactly_nearer(exact, np.intp(i), label, labels[i]):
                        labels[i], upper_bounds[i] = label, distance + error


@jit_internal
def _is_exactly_nearer(exact: ExactInputs, row: int | np.intp, label: int, other: int) -> bool:
    """Return whether `row` goes to center `label` in preference to `other`, in float64."""
    distance = _compute_exact_distance(exact, row, label)
    other_distance = _compute_exact_distance(exact, row, other)
    return distance < other_distance or (distance == other_distance and label < other)


@jit_internal
def _compute_exact_distance(exact: ExactInputs, row: int | np.intp, label: int) -> float:
    """Return the float64 squared distance, in scaled space, from `row` to center `label`."""
    rows, row_factors, to_scaled, centers = exact
    total, factor = 0.0, row_factors[row]
    for f in range(rows.shape[1]):
        delta = (rows[row, f] * factor - centers[label, f]) * to_scaled[f]
        total += delta * delta
    return total
