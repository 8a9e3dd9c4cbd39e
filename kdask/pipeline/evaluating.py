"""`evaluate`: one pass for the means of the labels' clusters, and one for distances to them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from dask.task_spec import TaskRef

from kdask.core.batch import Batch, Partition
from kdask.core.errors import DataError
from kdask.core.options import Options
from kdask.core.seeds import RandomStream, derive_seed
from kdask.core.types import Floats, sum_by_group
from kdask.execution.passes import PassRunner
from kdask.execution.progress import Progress
from kdask.execution.runner import Runner
from kdask.io.columns import as_list
from kdask.io.locations import StorageOptions
from kdask.io.opening import open_source
from kdask.io.row_labels import LabeledBatch, LabeledSource, find_label_column, open_labels
from kdask.io.table import OpenOptions
from kdask.kernels.clusters import compute_assigned_distances
from kdask.kernels.compile import limit_blas_threads
from kdask.metrics.given_labels import (
    LabelDistances,
    LabeledClusters,
    LabelSums,
    SampledPoints,
    compute_label_scores,
)
from kdask.pipeline.context import RunContext
from kdask.pipeline.preprocessor_fitting import requires_nonzero_rows
from kdask.pipeline.summarizing import fit_scaler, summarize_input
from kdask.preprocessing.preprocessor import Preprocessor
from kdask.preprocessing.rows import MaskedBatch, RowFilter
from kdask.preprocessing.scaler import Scaler, normalize_l2

# Returns the usable rows of a batch, in the space in which they are summed.
type BatchTransform = Callable[[Batch], MaskedBatch]
EMPTY_SUMS = LabelSums(np.empty(0), np.empty((0, 2)), np.empty((0, 0)))


@dataclass(frozen=True, eq=False)
class ResultWithSums:
    """The result of a pass, and the label sums that were computed alongside."""

    result: Any
    sums: LabelSums

    def merge(self, other: ResultWithSums) -> ResultWithSums:
        """Return the result for the rows of both `self` and `other`."""
        return ResultWithSums(self.result.merge(other.result), self.sums.merge(other.sums))


class SummingPassRunner(PassRunner):
    """Adds the label sums to the next pass, so that they need no pass of their own.

    Set `transform` to request them. That pass then sets `sums`, and resets `transform`.
    """

    transform: BatchTransform | TaskRef | None = None
    sums: TaskRef | None = None

    def __call__(
        self, name: str, function: Callable[..., Any], *args: Any, **options: Any
    ) -> TaskRef:
        """Add the pass `name`; return a task for the merged `function(partition, *args)`."""
        if self.transform is None:
            return super().__call__(name, function, *args, **options)
        both = super().__call__(name, _apply_and_sum, self.transform, function, *args, **options)
        self.sums = self._runner.add_task("sums", getattr, both, "sums", persist=True, worker=0)
        self.transform = None
        return self._runner.add_task(f"{name}-result", _get_result, both, self.sums, worker=0)


def evaluate_labels(
    runner: Runner,
    progress: Progress,
    data: Any,
    labels: Any,
    options: Options,
    *,
    columns: Any,
    sample_weight: Any,
    storage_options: StorageOptions,
) -> pd.Series:
    """Return the scores of `labels` on `data`. See `kdask.evaluate` for the arguments."""
    compute = runner.compute_graph
    open_options = OpenOptions(storage_options, options.feature_dim, options.id_column, compute)
    if (column := find_label_column(labels, data, open_options)) is not None:
        options = replace(options, describe=(*(options.describe or ()), column))
        if columns is not None:
            columns = [name for name in as_list(columns) if name != column]
    source = open_source(
        data,
        columns=columns,
        sample_weight=sample_weight,
        feature_dim=options.feature_dim,
        id_column=options.id_column,
        describe=options.describe,
        unwritten=options.unwritten,
        storage_options=storage_options,
        compute=compute,
    )
    if column is not None and column in (source.requested or ()):
        raise DataError(f"{column!r} is both the labels and one of the columns to cluster.")
    labels = (
        open_labels(labels, data, source, storage_options, compute) if column is None else column
    )
    source = LabeledSource(source, labels)
    if source.local:
        runner.use_local_threads()
    passes = SummingPassRunner(source, runner)
    context = RunContext(source, options, runner, passes, progress, checkpoint=None)
    preprocessor, clusters = _find_clusters(context, passes, weighted=sample_weight is not None)

    progress.start_stage("score")
    seed = derive_seed(options, RandomStream.EVALUATION)
    inputs = runner.broadcast("preprocessor", preprocessor), clusters, seed
    distances = passes("score", _measure_partition, *inputs)
    scores = context.fetch(context.add_sample_task("measure", _compute_scores, clusters, distances))
    source.check_unchanged()
    return pd.Series(scores, dtype=np.float64)


def _find_clusters(
    context: RunContext, passes: SummingPassRunner, *, weighted: bool
) -> tuple[Preprocessor, TaskRef]:
    """Fit the preprocessor, and return it with a task for the `LabeledClusters`.

    Sums commute with standardization, so they are taken before the scaler is known: in the first
    pass if the preprocessor turns out to change no value, and otherwise in the scaler's pass.
    """
    options, broadcast = context.options, context.runner.broadcast
    is_cosine = options.metric == "cosine"
    row_filter = RowFilter("drop", requires_nonzero_rows(options))
    if not context.source.sparse:
        passes.transform = partial(_transform_batch, row_filter, is_cosine)
    summary, unscaled = summarize_input(context, weighted=weighted)
    transform = partial(_transform_batch, unscaled.preprocessor.transform_batch, is_cosine)
    passes.transform = broadcast("transform", transform)
    preprocessor, _ = fit_scaler(context, summary, unscaled)
    scaler, indices = preprocessor.scaler, None
    # A summary in feature space that needed no pass has the same rows and values as the first.
    if is_first_pass := passes.transform is not None:
        indices, passes.transform = preprocessor.selected_indices, None
    is_normalized_early = is_cosine and (unscaled.is_standardized.any() or indices is not None)
    if is_normalized_early or (is_first_pass and context.source.sparse):
        transform = partial(_scale_batch, preprocessor)
        sums = passes("sums", _sum_partition, broadcast("transform", transform))
        scaler, indices = Scaler.make_identity(len(scaler.mean)), None
    else:
        assert passes.sums is not None
        sums = passes.sums
    inputs = sums, replace(scaler, metric="euclidean"), indices, options.silhouette_rows
    clusters = context.add_sample_task("clusters", _build_clusters, *inputs, persist=True)
    return preprocessor, clusters


def _transform_batch(transform: BatchTransform, normalize: bool, batch: Batch) -> MaskedBatch:
    """Return `transform(batch)`, with rows of unit length if `normalize`."""
    rows = transform(batch)
    if not normalize:
        return rows
    features = normalize_l2(rows.batch.features.astype(np.float64))
    return MaskedBatch(replace(rows.batch, features=features), rows.mask)


def _scale_batch(preprocessor: Preprocessor, batch: Batch) -> MaskedBatch:
    """Return `batch` in scaled space."""
    rows = preprocessor.transform_batch(batch)
    features = preprocessor.scaler.transform(rows.batch.features)
    return MaskedBatch(replace(rows.batch, features=features), rows.mask)


def _select_labeled(batch: Batch, transform: BatchTransform) -> tuple[MaskedBatch, Any, Floats]:
    """Return the usable, labeled rows of positive weight in `batch`, their labels and weights."""
    assert isinstance(batch, LabeledBatch)
    with limit_blas_threads(), np.errstate(invalid="ignore", over="ignore"):
        rows = transform(batch)
    weights = np.ones(len(batch.labels)) if batch.weights is None else batch.weights
    mask = batch.labels.is_valid().to_numpy(zero_copy_only=False) & (weights > 0)
    mask = mask if rows.mask is None else mask & rows.mask
    labels = batch.labels.filter(mask).to_numpy(zero_copy_only=False)
    return MaskedBatch(rows.batch, None if mask.all() else mask), labels, weights[mask]


def _sum_batch(batch: Batch, transform: BatchTransform) -> LabelSums:
    """Return the label sums of `batch` after `transform`."""
    rows, labels, weights = _select_labeled(batch, transform)
    return LabelSums.from_rows(labels, rows.features, weights) if len(labels) else EMPTY_SUMS


def _sum_partition(partition: Partition, transform: BatchTransform) -> LabelSums:
    """Return the label sums of `partition` after `transform`."""
    return _apply_and_sum(partition, transform, lambda batches: sum(1 for _ in batches)).sums


def _apply_and_sum(
    partition: Partition, transform: BatchTransform, function: Callable[..., Any], *args: Any
) -> ResultWithSums:
    """Return `function(partition, *args)`, and the label sums from the same read."""
    sums = EMPTY_SUMS

    def iter_and_sum() -> Iterator[Batch]:
        """Yield each batch, and add it to `sums`."""
        nonlocal sums
        for batch in partition:
            sums = sums.merge(_sum_batch(batch, transform))
            yield batch

    result = function(iter_and_sum(), *args)
    return ResultWithSums(result, sums)


def _get_result(both: ResultWithSums, _: LabelSums) -> Any:
    """Return the pass's own result. The dependency on the sums makes Dask persist them."""
    return both.result


def _build_clusters(
    sums: LabelSums, scaler: Scaler, indices: tuple[int, ...] | None, silhouette_rows: int
) -> LabeledClusters:
    """Return the clusters of `sums`, whose columns at `indices` `scaler` maps to scaled space."""
    if not len(sums.labels):
        raise DataError("No usable row has a label: every label is -1 or missing.")
    counts, weights = np.ascontiguousarray(sums.totals.T)
    means = (sums.sums if indices is None else sums.sums.take(indices, axis=1)) / weights[:, None]
    labels = pd.Index(sums.labels)
    return LabeledClusters(labels, counts, weights, scaler.transform(means), silhouette_rows)


def _measure_partition(
    partition: Partition, preprocessor: Preprocessor, clusters: LabeledClusters, seed: int
) -> LabelDistances:
    """Return the distances from the rows of `partition` to their means, and sample the rows."""
    k, rates = len(clusters.means), np.maximum(clusters.silhouette_rates, clusters.graph_rate)
    result = LabelDistances(0.0, np.zeros(k), [])
    for batch in partition:
        rows, values, weights = _select_labeled(batch, preprocessor.transform_batch)
        if not len(values):
            continue
        codes, distinct = pd.factorize(values)
        labels = clusters.labels.get_indexer(distinct)[codes]
        if labels.min() < 0:
            raise DataError("labels changed between two passes. Store them first.")
        points, hashes = preprocessor.scaler.transform(rows.features), rows.hash_rows(seed)
        distances = compute_assigned_distances(points, labels, clusters.means)
        used = hashes < rates[labels]
        sample = SampledPoints(points[used], labels[used], weights[used], hashes[used])
        sums = sum_by_group(labels, weights * distances, k)
        result = result.merge(LabelDistances(float((weights * distances**2).sum()), sums, [sample]))
    return result


def _compute_scores(clusters: LabeledClusters, distances: LabelDistances) -> dict[str, float]:
    """Return `compute_label_scores`, computed on one thread."""
    with limit_blas_threads():
        return compute_label_scores(clusters, distances)
