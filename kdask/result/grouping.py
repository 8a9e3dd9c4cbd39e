"""Statistics of weighted rows by group. Memory is linear in the number of rows and of groups."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from kdask.core.types import Floats, Ints, sum_by_group
from kdask.kernels.clusters import argsort_labels, as_labels
from kdask.kernels.compile import as_readonly, jit_kernel

# Cumulative weights within this relative tolerance are equal.
WEIGHT_RTOL = 1e-9
# A contingency table is counted in a dense array up to this many cells per row, else by sorting.
MAX_DENSE_CELLS_PER_ROW = 16


class PairTable(NamedTuple):
    """A sparse table with one value per pair of labels, sorted by `first` and then `second`."""

    first: Ints
    second: Ints
    values: Floats


def compute_group_ranks(labels: Ints, order: Ints | None = None) -> Ints:
    """Return each row's zero-based rank among the rows with the same label.

    Rows are ranked as the permutation `order` lists them, or by position if it is None.
    """
    counts = np.bincount(labels, minlength=1)
    order = np.arange(len(labels)) if order is None else order
    order = order[argsort_labels(labels[order], len(counts))]
    ranks = np.empty(len(labels), np.int64)
    ranks[order] = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    return ranks


def draw_stratified_subsample(
    labels: Ints, weights: Floats, size: int, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """Return the indices and weights of about `size` rows: half by group weight, half equally."""
    if len(labels) <= size:
        return np.arange(len(labels)), weights
    totals = sum_by_group(labels, weights)
    quotas = size / 2 * (totals / totals.sum() + 1 / len(totals))
    ranks = compute_group_ranks(labels, np.argsort(rng.exponential(size=len(labels)) / weights))
    indices = np.flatnonzero(ranks < quotas[labels])
    labels, weights = labels[indices], weights[indices]
    return indices, weights / sum_by_group(labels, weights)[labels] * totals[labels]


def compute_group_sums(labels: Ints, weights: Floats, values: Floats, group_count: int) -> Floats:
    """Return (4, group_count) sums: of 1, `weights`, `weights**2` and `weights * values`."""
    sums = np.zeros((group_count, 4))
    _add_group_sums(as_readonly(as_labels(labels)), _as_float64(weights), _as_float64(values), sums)
    return sums.T


def compute_group_quantiles(
    sorted_values: Floats,
    labels: Ints,
    weights: Floats,
    quantiles: Floats,
    totals: Floats | None = None,
) -> Floats:
    """Return each group's weighted quantiles, or NaN for an empty group.

    `quantiles` and the result have shape (quantile count, group count). A quantile that falls
    exactly between two rows is their midpoint. `totals` is each group's weight, if it is known.
    """
    if totals is None:
        totals = sum_by_group(labels, weights, quantiles.shape[1])
    inputs = _as_float64(sorted_values), as_readonly(as_labels(labels)), _as_float64(weights)
    below, above = np.full((2, *quantiles.shape), np.nan)
    for offset, result in ((-WEIGHT_RTOL, below), (WEIGHT_RTOL, above)):
        targets = np.minimum(quantiles + offset, 1 - WEIGHT_RTOL) * totals
        _find_crossings(*inputs, _as_float64(targets), np.zeros(len(totals)), result)
    midpoints: Floats = below / 2 + above / 2
    return midpoints


def compute_group_means(points: Floats, labels: Ints, weights: Floats, group_count: int) -> Floats:
    """Return the (group_count, d) weighted means, or NaN for a group of zero weight."""
    totals = sum_by_group(labels, weights, group_count)
    if points.shape[1] <= 2:  # building a sparse matrix would take longer
        sums = np.column_stack([sum_by_group(labels, weights * x, group_count) for x in points.T])
    else:
        shape = len(totals), len(labels)
        sums = csc_array((weights, labels, np.arange(len(labels) + 1)), shape) @ points
    means: Floats = sums / np.where(totals > 0, totals, np.nan)[:, None]
    return means


def build_contingency_table(first: Ints, second: Ints, weights: Floats) -> PairTable:
    """Return the total weight of each pair of labels that has any."""
    width = int(second.max()) + 1
    cells = first.astype(np.int64) * width + second
    if cells.max() <= MAX_DENSE_CELLS_PER_ROW * len(cells):
        totals = sum_by_group(cells, weights)
        keys = np.flatnonzero(totals > 0)
        totals = totals[keys]
    else:
        keys, indices = np.unique(cells[weights > 0], return_inverse=True)
        totals = sum_by_group(indices, weights[weights > 0])
    return PairTable(keys // width, keys % width, totals)


def compute_jaccard(table: PairTable) -> PairTable:
    """Return the Jaccard similarity of each pair of clusters in a contingency `table`."""
    first, second, values = table
    totals = sum_by_group(first, values)[first] + sum_by_group(second, values)[second]
    return PairTable(first, second, values / (totals - values))


def find_row_maxima(table: PairTable, row_count: int) -> tuple[Ints, Floats]:
    """Return the column and the value of each row's maximum; both are 0 for an empty row."""
    columns, maxima = np.zeros(row_count, np.int64), np.zeros(row_count)
    np.maximum.at(maxima, table.first, table.values)
    best = np.flatnonzero(table.values == maxima[table.first])
    rows, first_indices = np.unique(table.first[best], return_index=True)
    columns[rows] = table.second[best[first_indices]]
    return columns, maxima


def _as_float64(values: Floats) -> Floats:
    """Return `values` in the one array type for which the kernels are compiled."""
    return as_readonly(values.astype(np.float64, copy=False))


@jit_kernel
def _add_group_sums(labels: Ints, weights: Floats, values: Floats, sums: Floats) -> None:
    """Add each row's terms of `compute_group_sums` to `sums` (group count, 4), in place."""
    for i in range(len(labels)):
        label, weight = labels[i], weights[i]
        sums[label, 0] += 1
        sums[label, 1] += weight
        sums[label, 2] += weight * weight
        sums[label, 3] += weight * values[i]


@jit_kernel
def _find_crossings(
    values: Floats,
    labels: Ints,
    weights: Floats,
    targets: Floats,
    cumulative: Floats,
    result: Floats,
) -> None:
    """Write to `result` the first of `values` at which a group's weight reaches each of `targets`.

    `result` and `targets` are (target count, group count). `result` starts as NaN, and the work
    array `cumulative` as zeros.
    """
    for i in range(len(values)):
        label = labels[i]
        previous = cumulative[label]
        current = previous + weights[i]
        cumulative[label] = current
        for j in range(len(targets)):
            target = targets[j, label]
            if (current >= target) & ((previous < target) | (previous == 0)):
                result[j, label] = values[i]
