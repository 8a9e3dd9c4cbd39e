"""Cluster-wise stability: Hennig's mean Jaccard similarity under resampling."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator

import numpy as np

from kdask.core.types import Floats, Ints, sum_by_group
from kdask.kernels.clusters import assign_points
from kdask.kmeans.path import fit_path
from kdask.result.grouping import (
    PairTable,
    build_contingency_table,
    compute_group_ranks,
    compute_jaccard,
    draw_stratified_subsample,
    find_row_maxima,
)
from kdask.result.stored_sample import StoredSample

# Pairs of resamples, by maximum k. Eight give a standard error of about 0.06 for an arbitrary
# split, and far less for a separated cluster. A refit's cost grows with k squared.
PAIR_COUNTS = ((20, 8), (40, 4), (math.inf, 2))
# A resample has half of the rows, up to the larger of these two limits.
RESAMPLE_ROWS, RESAMPLE_ROWS_PER_CLUSTER = 1_000, 30
# kdask gives a rare, distant cluster a center, and plain k-means would not. So in a resample each
# cluster has at least this fraction of the mean cluster weight.
MIN_RELATIVE_WEIGHT = 0.25
# Candidates from one bound to the next share one k-means path per resample, so that the cost for
# all candidates grows with the largest k and not with their sum.
SHARED_K_BOUNDS = (1, 2, *(5 * 2**exponent for exponent in range(8)))
# The refits are compared on a stratified subsample of this many rows, or this many per cluster.
COMPARED_ROWS, COMPARED_ROWS_PER_CLUSTER = 1_500, 40


def find_shared_candidates(k: int, candidates: Iterable[int]) -> list[int]:
    """Return the candidates whose stability is computed together with that of `k`."""
    group = bisect_left(SHARED_K_BOUNDS, k)
    return [other for other in candidates if bisect_left(SHARED_K_BOUNDS, other) == group]


def compute_stability(sample: StoredSample, k_values: list[int], seed: int) -> dict[int, Floats]:
    """Return the (k,) stabilities of each of `k_values`, or NaN for a cluster with no sampled row.

    The resamples are stratified by the clusters of the largest k.
    """
    max_k = max(k_values)
    # An outlier would get its own center in a refit, which it never does in a run.
    inliers = sample.get_inliers(max_k)
    points, weights = sample.points[inliers], sample.weights[inliers]
    labels = {k: sample.labels[k][inliers] for k in k_values}
    is_present = {k: np.bincount(labels[k], minlength=k) > 0 for k in k_values}
    strata, stratum_count = labels[max_k], int(is_present[max_k].sum())
    if stratum_count == 1:
        return {k: np.where(is_present[k], 1.0, np.nan) for k in k_values}
    center_counts = [min(int(is_present[k].sum()), stratum_count) for k in k_values]
    min_total = MIN_RELATIVE_WEIGHT * weights.sum() / stratum_count
    totals = np.maximum(sum_by_group(strata, weights), min_total)

    rng = np.random.default_rng(seed)
    pairs = list(_draw_disjoint_pairs(strata, max_k, rng))
    size = max(COMPARED_ROWS, COMPARED_ROWS_PER_CLUSTER * max_k)
    compared, compared_weights = draw_stratified_subsample(strata, weights, size, rng)
    compared_points = points[compared]

    def refit_labels(indices: Ints) -> Ints:
        """Return the (candidates, compared rows) labels from a fit on the rows at `indices`."""
        selected = strata[indices]
        fractions = weights[indices] / sum_by_group(selected, weights[indices])[selected]
        fits = fit_path(points[indices], fractions * totals[selected], center_counts)
        return assign_points(compared_points, [fits[count].centers for count in center_counts])

    # The labels have shape (2, pairs, candidates, compared rows).
    refits = np.stack([[*map(refit_labels, pair)] for pair in pairs], 1)
    stability = {}
    for index, k in enumerate(k_values):
        similarities = _compare_refits(
            labels[k][compared], refits[:, :, index], compared_weights, k
        )
        stability[k] = np.where(is_present[k], similarities, np.nan)
    return stability


def _draw_disjoint_pairs(
    labels: Ints, k: int, rng: np.random.Generator
) -> Iterator[tuple[Ints, Ints]]:
    """Yield pairs of stratified resamples that share only the rows of single-row clusters."""
    counts = np.bincount(labels, minlength=k)
    fraction = max(RESAMPLE_ROWS, RESAMPLE_ROWS_PER_CLUSTER * k) / len(labels)
    limits = np.maximum(counts * fraction, RESAMPLE_ROWS_PER_CLUSTER)
    quotas = np.clip(counts // 2, 1, limits.astype(np.int64))[labels]
    for _ in range(next(count for max_k, count in PAIR_COUNTS if k <= max_k)):
        ranks = compute_group_ranks(labels, np.argsort(rng.random(len(labels))))
        yield np.flatnonzero(ranks < quotas), np.flatnonzero(ranks >= counts[labels] - quotas)


def _compare_refits(labels: Ints, refits: Ints, weights: Floats, k: int) -> Floats:
    """Return each cluster's mean similarity to its two best matches, capped by their similarity.

    `refits` (2, pairs, n) has the labels from each resample, and the result (k,) is the mean over
    pairs. A resample shares its sampling noise with the full sample, so it tends to reproduce even
    an arbitrary split. Two disjoint resamples do not share it.
    """
    pair_count = refits.shape[1]
    # Numbering the clusters consecutively across pairs lets one table serve all pairs.
    offsets, weights = k * np.arange(pair_count)[:, None], np.tile(weights, pair_count)

    def compare(rows: Ints, columns: Ints) -> PairTable:
        """Return the Jaccard similarities of two (pairs, n) label arrays, numbered across pairs."""
        table = build_contingency_table((rows + offsets).ravel(), columns.ravel(), weights)
        return compute_jaccard(table._replace(second=table.second + table.first // k * k))

    first_matches, first_scores = find_row_maxima(compare(labels, refits[0]), k * pair_count)
    second_matches, second_scores = find_row_maxima(compare(labels, refits[1]), k * pair_count)
    mutual = compare(refits[0], refits[1])
    keys, requested = mutual.first * k + mutual.second % k, first_matches * k + second_matches % k
    indices = np.minimum(np.searchsorted(keys, requested), len(keys) - 1)
    mutual_scores = np.where(keys[indices] == requested, mutual.values[indices], 0)
    similarities: Floats = np.minimum((first_scores + second_scores) / 2, mutual_scores)
    return similarities.reshape(pair_count, k).mean(axis=0)
