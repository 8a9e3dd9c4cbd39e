"""Reduction of a run's sample to the stored sample and the raster map."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kdask.core.types import Floats, Ints, sum_by_group
from kdask.io.grid import Grid
from kdask.kernels.clusters import compute_assigned_distances
from kdask.kmeans.assignment import MultiKAssigner
from kdask.kmeans.nested import Assigner, ClusterLevel, NestedAssigner
from kdask.preprocessing.preprocessor import Preprocessor
from kdask.result.grouping import compute_group_ranks
from kdask.result.raster import RasterMap, build_raster_map
from kdask.result.sample_columns import extract_columns
from kdask.result.stored_sample import MISSING, SampleColumn, StoredSample
from kdask.sampling.priority import SampledRows, compute_sampling_weights
from kdask.sampling.rare_clusters import RareCluster
from kdask.sampling.sample import Sample
from kdask.sampling.summary import DataSummary

# An input of up to this many rows is stored completely, so that its profiles are exact.
MAX_STORED_ROWS = 10_000
# Sample size for larger inputs. With five equal clusters, a median is then within 8% of the
# cluster's standard deviation.
MIN_STORED_ROWS, ROWS_PER_CLUSTER = 5_000, 25
# Wide rows are stored as this many principal components.
MAX_COMPONENTS = 50
# Rows added for each rare cluster, which the sample may have missed.
MAX_RARE_CLUSTER_ROWS = 30


@dataclass(frozen=True)
class InputDescription:
    """The input metadata that `extract_sample` needs."""

    feature_names: tuple[str, ...]  # empty for an embedding or sparse input
    is_table: bool
    grid: Grid | None


def extract_sample(
    data_summary: DataSummary,
    sample: Sample,
    rare_clusters: list[RareCluster],
    preprocessor: Preprocessor,
    centers: dict[int, Floats],
    recommended_k: int,
    source: InputDescription,
    levels: Sequence[ClusterLevel] = (),
) -> tuple[StoredSample, RasterMap | None, dict[int, Floats]]:
    """Select sampled rows of `data_summary`, and label them for each candidate in `centers`.

    `levels` is the hierarchy of a nested candidate.
    Also return the raster map, and for each candidate those rows' distances to their centers.
    """
    batch = preprocessor.transform_batch(data_summary.sample.to_batch())
    usable = np.arange(batch.row_count) if batch.mask is None else np.flatnonzero(batch.mask)
    assert data_summary.sample.row_indices is not None
    features, row_indices = batch.features, data_summary.sample.row_indices[usable]
    weights = compute_sampling_weights(
        data_summary.sample.weights[usable], data_summary.priority_threshold
    )
    assigner: Assigner = (
        NestedAssigner(preprocessor.scaler, levels)
        if levels
        else MultiKAssigner(preprocessor.scaler, list(centers.values()))
    )

    def assign_labels(rows: Floats) -> dict[int, Ints]:
        return dict(zip(centers, assigner.predict(rows), strict=False))

    raster = None
    if source.grid is not None:
        fraction = (
            1.0
            if np.isinf(data_summary.priority_threshold)
            else len(usable) / data_summary.moments.row_count
        )
        raster = build_raster_map(
            source.grid, row_indices, fraction, lambda pixels: assign_labels(features[pixels])
        )
    selected: Ints = np.arange(len(features))
    if len(features) > MAX_STORED_ROWS:
        max_k = max(centers)
        # A large center set takes much memory, so none is indexed twice.
        if len(centers) <= 2:
            labels = assign_labels(features)
            coarse, fine = labels[recommended_k], labels[max_k]
        else:
            center_sets = [centers[recommended_k], centers[max_k]]
            coarse, fine = MultiKAssigner(preprocessor.scaler, center_sets).predict(features)
        selected, weights = _subsample(coarse.astype(np.int64) * max_k + fine, weights, max_k)
    columns = extract_columns(
        data_summary.sample.take(usable[selected]),
        preprocessor,
        source.feature_names,
        source.is_table,
    )
    rows, row_indices = features[selected], row_indices[selected]
    if added := _find_unsampled_rows(rare_clusters, rows):
        columns = _append_rows(
            columns, preprocessor.inverse_transform(preprocessor.scaler.transform(added.rows))
        )
        rows, weights = np.vstack([rows, added.rows]), np.append(weights, added.weights)
        row_indices = np.append(row_indices, [MISSING] * len(added.rows))
    points, residuals = _reduce_dimension(sample, rows)
    labels = assign_labels(rows)
    scaled = preprocessor.scaler.transform(rows)
    distances = {k: compute_assigned_distances(scaled, labels[k], centers[k]) for k in centers}
    return StoredSample(row_indices, weights, points, residuals, labels, columns), raster, distances


def _find_unsampled_rows(rare_clusters: list[RareCluster], sampled: Floats) -> SampledRows | None:
    """Return the rows of `rare_clusters` that are not in `sampled`."""
    seen = {row.tobytes() for row in sampled} if rare_clusters else set()
    parts = []
    for cluster in rare_clusters:
        is_new = [row.tobytes() not in seen for row in cluster.rows.astype(sampled.dtype)]
        if len(new := np.flatnonzero(is_new)[:MAX_RARE_CLUSTER_ROWS]):
            weights = cluster.weights[new] * (cluster.weights.sum() / cluster.weights[new].sum())
            parts.append(SampledRows(cluster.rows[new], weights, np.zeros(len(new))))
    return SampledRows.from_samples(parts) if parts else None


def _append_rows(columns: tuple[SampleColumn, ...], rows: Floats) -> tuple[SampleColumn, ...]:
    """Append `rows`, which have only the clustered numeric columns. Those come first in both."""
    extended = []
    for index, column in enumerate(columns):
        missing = np.full(len(rows), np.nan if column.is_numeric else MISSING, column.values.dtype)
        values = rows[:, index] if column.clustered and column.kind == "number" else missing
        values = np.append(column.values, values.astype(missing.dtype))
        extended.append(replace(column, values=values))
    return tuple(extended)


def _subsample(strata: Ints, weights: Floats, max_k: int) -> tuple[Ints, Floats]:
    """Return the indices and the weights of a stratified subsample.

    Half of it is allocated proportionally and half equally. The rows are in priority order, so
    the first rows of a stratum are an unbiased sample of it.
    """
    size = min(MAX_STORED_ROWS, max(MIN_STORED_ROWS, ROWS_PER_CLUSTER * max_k))
    _, strata, counts = np.unique(strata, return_inverse=True, return_counts=True)
    quotas = size / 2 * (counts / len(strata) + 1 / len(counts))
    indices = np.flatnonzero(compute_group_ranks(strata, np.arange(len(strata))) < quotas[strata])
    totals, selected = sum_by_group(strata, weights), strata[indices]
    # Rows of high weight come first, so each other row represents at least an equal fraction.
    new_weights = np.maximum(weights[indices], (totals / np.bincount(selected))[selected])
    return indices, new_weights * (totals / sum_by_group(selected, new_weights))[selected]


def _reduce_dimension(sample: Sample, rows: Floats) -> tuple[Floats, Floats]:
    """Return the PCA scores of `rows` and the norms of their residuals."""
    points, subspace = sample.from_feature_space(rows), sample.pca
    if subspace.axes is None:
        return points, np.zeros(len(points), np.float32)
    scores = subspace.transform(points)[:, :MAX_COMPONENTS].copy()
    return scores, np.sqrt(subspace.compute_reconstruction_error(points, scores))
