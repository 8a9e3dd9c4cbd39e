"""Access to a result's aggregates, each computed once from the stored sample."""

import numpy as np
import pandas as pd

from kdask.core.privacy import MIN_GROUP_ROWS
from kdask.core.types import Floats, Ints, sum_by_group
from kdask.kernels.clusters import argsort_labels, compute_assigned_distances
from kdask.kernels.compile import limit_blas_threads
from kdask.kmeans.assignment import MultiKAssigner
from kdask.preprocessing.scaler import Scaler
from kdask.result.aggregates import STORED_EXAMPLE_COUNT, CandidateSummary, JointContingency
from kdask.result.column_summary import ColumnSummary, fill_suppressed, summarize_column
from kdask.result.distances import DistanceSummary, summarize_distances
from kdask.result.grouping import PairTable, build_contingency_table, compute_group_ranks
from kdask.result.projection import Projection2D, project_sample
from kdask.result.record import ResultRecord
from kdask.result.stability import compute_stability, find_shared_candidates
from kdask.result.stored_sample import MISSING, StoredSample
from kdask.result.words import Keywords, extract_keywords

# With more clusters, the stored sample has too few rows of each for stability or a projection.
MAX_RESAMPLED_K = 1_000


def get_summaries(rec: ResultRecord, k_values: list[int]) -> list[CandidateSummary | None]:
    """Return the summary of each of `k_values`, or None for a result from format 1."""
    cache = rec.aggregates.summaries
    if rec.sample and (pending := [k for k in k_values if k not in cache]):
        cache.update(_summarize_candidates(rec, rec.sample, pending))
    return [cache.get(k) for k in k_values]


def get_distances(rec: ResultRecord, k: int) -> DistanceSummary | None:
    """Return the fit-time distances of candidate `k`, or None for a result from format 1."""
    cache = rec.aggregates.distances
    if (sample := rec.sample) and k not in cache:
        # Format 2 has no distances, and its sample has an unknown unit, which the inertia gives.
        distances_sq = _compute_mean_distances_sq(sample, k).astype(np.float64)
        if total := sample.weights @ distances_sq:
            distances_sq *= rec.scores["inertia"][k] / total
        clusters = rec.clusters[k]
        cache[k] = summarize_distances(
            np.sqrt(distances_sq),
            sample.labels[k],
            sample.weights,
            clusters.centers,
            clusters.sizes,
        )
    return cache.get(k)


def get_stability(rec: ResultRecord, k: int) -> Floats:
    """Return the (k,) stabilities, with NaN where they are unknown."""
    cache = rec.aggregates.stability
    if rec.sample and k not in cache and k <= MAX_RESAMPLED_K:
        k_values = find_shared_candidates(k, (j for j in rec.clusters if j <= MAX_RESAMPLED_K))
        with limit_blas_threads():
            cache.update(compute_stability(rec.sample, k_values, rec.options.random_state))
    return cache[k] if k in cache else np.full(k, np.nan)


def get_projection(rec: ResultRecord, k: int) -> Projection2D | None:
    """Return the projection of candidate `k`, if it has one. Format 1 has it for one k only."""
    cache = rec.aggregates.projections
    if rec.sample and k not in cache and k <= MAX_RESAMPLED_K:
        with limit_blas_threads():
            cache[k] = project_sample(rec.sample, k, rec.options.random_state)
    return cache.get(k)


def get_contingency(rec: ResultRecord) -> JointContingency | None:
    """Return the contingency table of all candidates, or None for a result from format 1."""
    if rec.sample and rec.aggregates.contingency is None:
        rec.aggregates.contingency = _build_joint_contingency(rec.sample)
    return rec.aggregates.contingency


def estimate_overlap(rec: ResultRecord, fine_k: int, coarse_k: int) -> PairTable:
    """Return the estimated number of rows of each fine cluster in each coarse cluster."""
    fine: Ints = np.empty(0, np.int32)
    coarse, weights = fine, np.empty(0)
    if joint := get_contingency(rec):
        fine, coarse = joint.labels[fine_k], joint.labels[coarse_k]
        weights = joint.weights.astype(np.float64)
    # A cluster with no sampled rows is assigned by its center.
    if len(unsampled := np.flatnonzero(sum_by_group(fine, weights, fine_k) == 0)):
        centers = rec.clusters[fine_k].centers[unsampled]
        assigner = MultiKAssigner(
            Scaler.make_identity(centers.shape[1]), [rec.clusters[coarse_k].centers]
        )
        fine, coarse = np.append(fine, unsampled), np.append(coarse, assigner.predict(centers)[0])
        weights = np.append(weights, np.ones(len(unsampled)))
    table = build_contingency_table(fine, coarse, weights)
    row_counts = rec.sizes(fine_k) / sum_by_group(table.first, table.values)
    return table._replace(values=table.values * row_counts[table.first])


def find_central_rows(sample: StoredSample, k: int, row_count: int) -> Ints:
    """Return the sample indices of the rows nearest to each cluster's mean, sorted by cluster."""
    labels, distances_sq = sample.labels[k], _compute_mean_distances_sq(sample, k)
    # Each key has the bits of the distance and then the position, so that ties are reproducible.
    # This sort is faster than a stable argsort.
    keys = distances_sq.astype(np.float32).view(np.int32).astype(np.int64) << 32
    indices = np.sort(keys | np.arange(len(keys))) & 0xFFFFFFFF
    indices = indices[sample.row_indices[indices] != MISSING]
    if texts := [column.values[indices] for column in sample.columns if column.kind == "text"]:
        is_duplicate = pd.DataFrame(np.column_stack([labels[indices], *texts])).duplicated()
        indices = indices[~is_duplicate.to_numpy()]
    indices = indices[compute_group_ranks(labels[indices]) < row_count]
    return indices[argsort_labels(labels[indices], k)]


def _compute_mean_distances_sq(sample: StoredSample, k: int) -> Floats:
    """Return each sampled row's squared distance to its cluster's mean, in the sample's unit."""
    means = sample.compute_cluster_means(sample.points, k).astype(np.float32)
    distances = compute_assigned_distances(sample.points, sample.labels[k], means)
    return distances**2 + sample.residuals**2


def _summarize_candidates(
    rec: ResultRecord, sample: StoredSample, k_values: list[int]
) -> dict[int, CandidateSummary]:
    """Return the column statistics, keywords and examples of each of `k_values`."""
    candidates = []
    for k in k_values:
        counts = np.bincount(sample.labels[k][sample.row_indices != MISSING], minlength=k)
        unsampled_fractions = np.maximum(0, 1 - counts / np.maximum(rec.sizes(k), 1))
        candidates.append((sample.labels[k], unsampled_fractions))
    columns: dict[int, dict[int, ColumnSummary]] = {k: {} for k in k_values}
    keywords: dict[int, dict[str, Keywords]] = {k: {} for k in k_values}
    for index, column in enumerate(sample.columns):
        if column.kind == "text":
            words = extract_keywords(column, [(k, sample.labels[k]) for k in k_values])
            for k, candidate_words in zip(k_values, words, strict=True):
                keywords[k][column.name] = candidate_words
        elif column.kind != "id":
            results = summarize_column(column, sample.weights, candidates)
            for k, result in zip(k_values, results, strict=False):
                columns[k][index] = result
    summaries = {}
    for k in k_values:
        examples = find_central_rows(sample, k, STORED_EXAMPLE_COUNT)
        summaries[k] = CandidateSummary(
            _fill_from_centers(rec, k, columns[k]),
            keywords[k],
            example_labels=sample.labels[k][examples],
            example_rows=sample.row_indices[examples],
        )
    return summaries


def _fill_from_centers(
    rec: ResultRecord, k: int, columns: dict[int, ColumnSummary]
) -> tuple[ColumnSummary, ...]:
    """Replace the suppressed values of clustered numeric columns by the centers.

    The keys of `columns` are indices in the sample, which for those columns match the centers'.
    """
    incomplete = [
        index
        for index, column in columns.items()
        if column.clustered and not column.categories and np.isnan(column.values).any()
    ]
    if incomplete and rec.scaler.metric == "euclidean":
        centers = rec.centers(k)
        for index in incomplete:
            columns[index] = fill_suppressed(columns[index], centers[:, index])
    return tuple(columns.values())


def _build_joint_contingency(sample: StoredSample) -> JointContingency:
    """Return the weight of each combination of labels that occurs in `sample`."""
    cells = np.zeros(len(sample.weights), np.int64)
    for k, labels in sample.labels.items():
        cells = np.unique(cells * k + labels, return_inverse=True)[1]
    _, first_rows, counts = np.unique(cells, return_index=True, return_counts=True)
    # The weight of a small cell could reveal a row's sample_weight, so a mean is used instead.
    finest = sample.labels[max(sample.labels)]
    sizes = np.bincount(finest)[finest]
    means = sum_by_group(finest, sample.weights)[finest] / sizes
    means[sizes < MIN_GROUP_ROWS] = sample.weights.mean()
    totals = sum_by_group(cells, np.where(counts[cells] < MIN_GROUP_ROWS, means, sample.weights))
    return JointContingency(
        {k: labels[first_rows] for k, labels in sample.labels.items()},
        (totals / totals.sum()).astype(np.float32),
    )
