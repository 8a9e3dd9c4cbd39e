"""The first stages: summarize the input, fit its preprocessor, and draw the sample."""

from dataclasses import dataclass, replace

import numpy as np
from dask.task_spec import TaskRef

from kdask.core.batch import Partition
from kdask.core.seeds import RandomStream, derive_seed
from kdask.pipeline.context import RunContext
from kdask.pipeline.preprocessor_fitting import (
    UnscaledPreprocessor,
    derive_preprocessed_summary,
    drop_unused_columns,
    fit_unscaled_preprocessor,
    requires_nonzero_rows,
)
from kdask.preprocessing.input_schema import InputSchema
from kdask.preprocessing.preprocessor import Preprocessor
from kdask.sampling import sample as sampling
from kdask.sampling.priority import compute_sampling_weights
from kdask.sampling.summary import (
    DataSummary,
    SamplingParams,
    check_total_weight,
    compute_priority_threshold,
    summarize_partition,
    summarize_preprocessed_partition,
)

# Where weights or dropped rows make batches unequal, each batch oversamples by this factor.
OVERSAMPLING = 2.0
# Otherwise it oversamples only enough to allow for the rounding of the priority threshold.
ROUNDING_OVERSAMPLING = 1.001


@dataclass(frozen=True, eq=False)
class RemoteSummary:
    """A `DataSummary` on the workers, and a copy without its sampled rows on the client."""

    task: TaskRef
    statistics: DataSummary


@dataclass(frozen=True, eq=False)
class RemoteSample:
    """A `Sample` on the workers, and its `SampleSummary` on the client."""

    task: TaskRef
    summary: sampling.SampleSummary


def summarize_input(
    context: RunContext, *, weighted: bool
) -> tuple[RemoteSummary, UnscaledPreprocessor]:
    """Read the input once, and fit the transforms on its sample.

    Returns the summary of the rows in input units, and the preprocessor without its scaler.
    """
    source = context.source
    schema = InputSchema(
        kind=source.kind,
        columns=source.columns,
        names=source.names,
        requested=source.requested,
        vector_column=source.vector_column,
        id_column=source.id_column,
        nodata=source.nodata,
        skipped_columns=source.skipped_columns,
    )

    def compute() -> tuple[RemoteSummary, UnscaledPreprocessor]:
        summary = read_summary(context, weighted=weighted)
        threshold = _compute_threshold(summary.statistics, _get_input_sample_size(context))
        inputs = summary.task, threshold, schema, context.options
        return summary, context.fetch(
            context.add_sample_task("prepare", fit_unscaled_preprocessor, *inputs)
        )

    def compute_for_checkpoint() -> tuple[DataSummary, UnscaledPreprocessor]:
        summary, unscaled = compute()
        inputs = summary.task, schema, context.runner.broadcast("preprocessor", unscaled)
        return context.fetch(
            context.add_sample_task("survey", drop_unused_columns, *inputs)
        ), unscaled

    context.progress.start_stage("survey")
    if context.checkpoint is None:
        return compute()
    summary, unscaled = context.load_or_compute("survey", compute_for_checkpoint)
    return _fetch_statistics(context, context.runner.broadcast("survey", summary)), unscaled


def fit_scaler(
    context: RunContext, input_summary: RemoteSummary, unscaled: UnscaledPreprocessor
) -> tuple[Preprocessor, RemoteSummary]:
    """Return the complete preprocessor, and the summary of the rows in feature space.

    This takes another pass if a transform modifies values.
    """
    add_task, options, n_features = (
        context.add_sample_task,
        context.options,
        len(unscaled.is_standardized),
    )
    options.check_size(n_features)
    context.passes.select_metadata_columns(unscaled.preprocessor.columns.metadata_columns)
    sample_size = _get_sample_size(context, n_features)
    shared = context.runner.broadcast("preprocessor", unscaled)
    inputs = input_summary.task, shared, sample_size, options
    derived = add_task("survey-features", derive_preprocessed_summary, *inputs, persist=True)
    statistics = context.fetch(add_task("survey-statistics", _drop_rows, derived))
    if statistics is not None:
        return unscaled.fit_scaler(statistics), RemoteSummary(derived, statistics)
    task = context.load_or_build_task(
        "feature-survey",
        lambda: _add_feature_summary_pass(context, input_summary, unscaled, shared, sample_size),
    )
    feature_summary = _fetch_statistics(context, task)
    return unscaled.fit_scaler(feature_summary.statistics), feature_summary


def draw_sample(
    context: RunContext, feature_summary: RemoteSummary, preprocessor: Preprocessor
) -> RemoteSample:
    """Build the `Sample` from the summary's rows, and persist it on worker 0."""
    inputs = feature_summary.task, preprocessor.scaler, context.options
    sample = context.add_sample_task("sample", sampling.build_sample, *inputs, persist=True)
    summary = context.add_sample_task("sample-summary", getattr, sample, "summary")
    return RemoteSample(sample, context.fetch(summary))


def read_summary(context: RunContext, *, weighted: bool) -> RemoteSummary:
    """Summarize the input in one pass, or in two if the first sampled too few rows."""
    source, options = context.source, context.options
    sample_size = _get_input_sample_size(context)
    may_drop_rows = "drop" in (options.missing, options.unwritten) or source.grid is not None
    oversampling = OVERSAMPLING if weighted or may_drop_rows else ROUNDING_OVERSAMPLING
    rate = np.inf if source.n_rows <= sample_size else sample_size / source.n_rows * oversampling

    def run_pass(params: SamplingParams) -> RemoteSummary:
        inputs = params, requires_nonzero_rows(options), source.kind == "table"
        merged = context.passes("survey", summarize_partition, *inputs)
        trimmed = context.add_sample_task(
            "survey-rows", _trim_summary, merged, sample_size, persist=True
        )
        return _fetch_statistics(context, trimmed)

    params = SamplingParams(derive_seed(options, RandomStream.SAMPLE), rate)
    summary = run_pass(params)
    # Batches of very unequal weight sample too few rows; the exact threshold is known afterward.
    threshold = _compute_threshold(summary.statistics, sample_size)
    if summary.statistics.priority_threshold < threshold:
        return run_pass(replace(params, priority_threshold=OVERSAMPLING * threshold))
    return summary


def _add_feature_summary_pass(
    context: RunContext,
    input_summary: RemoteSummary,
    unscaled: UnscaledPreprocessor,
    shared_unscaled: TaskRef,
    sample_size: int,
) -> TaskRef:
    """Add a pass that summarizes the transformed rows, and return its `DataSummary` task."""
    add_task, statistics = context.add_sample_task, input_summary.statistics
    # Principal components overfit the rows that they were fitted on, so other rows are sampled.
    is_reduced = unscaled.preprocessor.summary.reduced
    seed = derive_seed(
        context.options, RandomStream.REDUCED_SAMPLE if is_reduced else RandomStream.SAMPLE
    )
    usable_fraction = context.fetch(
        add_task("survey-check", _estimate_usable_fraction, input_summary.task, shared_unscaled)
    )
    oversampling = OVERSAMPLING if statistics.dropped_row_count else ROUNDING_OVERSAMPLING
    row_count = statistics.column_statistics.row_count * usable_fraction / oversampling
    weight = statistics.column_statistics.total_weight * usable_fraction / oversampling
    params = SamplingParams(
        seed, 1.0, compute_priority_threshold(sample_size, int(row_count), weight)
    )
    merged = context.passes("survey", _summarize_features, params, shared_unscaled)
    return add_task("survey-rows", _trim_feature_summary, merged, sample_size, persist=True)


def _summarize_features(
    partition: Partition, params: SamplingParams, unscaled: UnscaledPreprocessor
) -> DataSummary:
    """Summarize one partition's usable rows in feature space."""
    return summarize_preprocessed_partition(
        partition, params, unscaled.preprocessor.transform_batch
    )


def _estimate_usable_fraction(summary: DataSummary, unscaled: UnscaledPreprocessor) -> float:
    """Estimate, from the sample, the fraction of the weight in rows that are not dropped."""
    preprocessor = replace(unscaled.preprocessor, transforms=())
    if not summary.dropped_row_count or preprocessor.row_filter.missing != "drop":
        return 1.0
    is_used = preprocessor.transform_batch(summary.sample.to_batch()).mask
    if is_used is None:
        return 1.0
    weights = compute_sampling_weights(summary.sample.weights, summary.priority_threshold)
    return float(max(weights[is_used].sum(), weights.min()) / weights.sum())


def _get_sample_size(context: RunContext, n_features: int) -> int:
    """Return the number of rows to sample from data with `n_features` columns."""
    return sampling.choose_sample_size(max(n_features, 1), context.options.k_values)


def _get_input_sample_size(context: RunContext) -> int:
    """Return the number of rows to sample before any transform."""
    source = context.source
    # A sparse row counts by its stored values, at four bytes each.
    stored_values_per_row = source.nbytes // (4 * max(source.n_rows, 1))
    return _get_sample_size(context, stored_values_per_row if source.sparse else source.n_columns)


def _compute_threshold(summary: DataSummary, sample_size: int) -> float:
    """Return the priority threshold that samples `sample_size` of all rows, complete or not."""
    return compute_priority_threshold(
        sample_size, summary.column_statistics.row_count, summary.column_statistics.total_weight
    )


def _trim_summary(summary: DataSummary, sample_size: int) -> DataSummary:
    """Keep `sample_size` complete rows, or that many rows in all if few are complete."""
    check_total_weight(summary.column_statistics.row_count, summary.column_statistics.total_weight)
    threshold = _compute_threshold(summary, sample_size)
    if summary.moments.total_weight * OVERSAMPLING > summary.column_statistics.total_weight:
        threshold = summary.moments.get_priority_threshold(sample_size)
    return summary.trim_sample(min(summary.priority_threshold, threshold))


def _trim_feature_summary(summary: DataSummary, sample_size: int) -> DataSummary:
    """Validate the moments of the transformed rows, and keep `sample_size` of the rows."""
    summary.moments.check_range()
    return summary.trim_sample(
        min(summary.priority_threshold, summary.moments.get_priority_threshold(sample_size))
    )


def _fetch_statistics(context: RunContext, summary: TaskRef) -> RemoteSummary:
    """Compute the `DataSummary` task `summary`, and fetch all of it but its rows."""
    statistics = context.add_sample_task("survey-statistics", _drop_rows, summary)
    return RemoteSummary(summary, context.fetch(statistics))


def _drop_rows(summary: DataSummary | None) -> DataSummary | None:
    """Return `summary` without its sampled rows."""
    return summary and replace(summary, partial_samples=[])
