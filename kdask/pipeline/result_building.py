"""The last stage: from the scores to a `ResultRecord`."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

import kdask
from kdask.io.source import Source
from kdask.kmeans.nested import ClusterLevel
from kdask.pipeline.context import RunContext
from kdask.pipeline.scoring import Scores
from kdask.pipeline.summarizing import RemoteSample, RemoteSummary
from kdask.preprocessing.preprocessor import Preprocessor
from kdask.report.messages import format_data_notes, format_diagnostics
from kdask.report.preprocessing_notes import format_preprocessing_notes
from kdask.result.aggregates import Aggregates, FeatureKind
from kdask.result.distances import summarize_distances
from kdask.result.parts import CandidateClusters, FeatureStatistics, RunInfo
from kdask.result.record import ResultRecord
from kdask.result.sample_extraction import InputDescription, extract_sample
from kdask.sampling.rare_clusters import RareCluster
from kdask.selection.decision import Selection


def build_record(
    context: RunContext,
    input_summary: RemoteSummary,
    preprocessor: Preprocessor,
    sample: RemoteSample,
    selection: Selection,
    scores: Scores,
    *,
    requested_columns: tuple[str | int, ...] | None,
    rare_clusters: Sequence[RareCluster] = (),
    keep_order: bool = False,
    levels: Sequence[ClusterLevel] = (),
) -> ResultRecord:
    """Assemble the result from `selection` and `scores`, and extract its stored sample.

    Clusters are sorted by share unless `keep_order`. If the only candidate is nested, `levels`
    is its hierarchy.
    """
    source, options, summary = context.source, context.options, sample.summary
    k_values, choice, moments = selection.k_values, selection.choice, summary.moments
    clusters = {}
    for k in k_values:
        scored = scores.by_k[k]
        unsorted = CandidateClusters.from_totals(scored.centers, scored.sizes, scored.mass)
        clusters[k] = unsorted if keep_order else unsorted.sort_by_share()
    broadcast, feature_names = context.runner.broadcast, _get_feature_names(source)
    task = context.add_sample_task(
        "stored-sample",
        extract_sample,
        input_summary.task,
        sample.task,
        broadcast("rare", list(rare_clusters)),
        broadcast("preprocessor", preprocessor),
        broadcast("centers", {k: item.centers for k, item in clusters.items()}),
        choice.n_clusters,
        broadcast("input", InputDescription(feature_names, source.kind == "table", source.grid)),
        broadcast("levels", levels),
    )
    stored, raster, distances = context.fetch(task)
    described = options.describe or ()
    aggregates = Aggregates(
        sampled_row_count=len(stored.weights),
        feature_kind=_get_feature_kind(source),
        feature_names=feature_names
        if source.grid and preprocessor.selected_indices is None
        else (),
        example_columns=tuple(
            column.name
            for column in stored.columns
            if column.name in described and not column.is_numeric
        ),
        raster=raster,
        distances={
            k: summarize_distances(
                distances[k], stored.labels[k], stored.weights, scored.centers, scored.sizes
            )
            for k, scored in clusters.items()
        },
    )
    if preprocessor.diagnostics and choice.confidence == "high":
        choice = replace(choice, confidence="medium")
    source.check_unchanged()
    return ResultRecord(
        k=choice.n_clusters,
        confidence=choice.confidence,
        alternatives=choice.alternatives,
        picks=selection.picks,
        scores=pd.DataFrame(scores.columns, pd.Index(k_values, name="k")),
        n_rows=moments.row_count,
        notes=[
            *format_preprocessing_notes(preprocessor),
            *format_diagnostics(choice.diagnostics, preprocessor.scaler.names),
            *format_data_notes(
                source, preprocessor, summary, options, k_values, scores.outlier_count
            ),
        ],
        reason=" ".join(format_diagnostics(choice.reasons, preprocessor.scaler.names)),
        total_inertia=float(scores.by_k[1].inertia),
        clusters=clusters,
        columns=FeatureStatistics(
            preprocessor.scaler.names, requested_columns, moments.mean, moments.std
        ),
        preparation=preprocessor,
        options=options,
        aggregates=aggregates,
        sample=stored,
        run=RunInfo(
            version=kdask.__version__,
            data=source.description,
            executor=context.runner.resources.description,
            sample_rows=summary.row_count,
            passes=context.passes.pass_count,
            seconds=context.progress.elapsed_seconds,
        ),
    )


def _get_feature_kind(source: Source) -> FeatureKind:
    """Return how the clustered columns of `source` relate to each other."""
    if source.kind == "embedding":
        return "embedding"
    return "sparse" if source.sparse else "series" if source.grid else "columns"


def _get_feature_names(source: Source) -> tuple[str, ...]:
    """Return a name for each feature, or none for an embedding or sparse input."""
    if source.kind == "embedding" or source.sparse:
        return ()
    indices = source.columns.positions or range(source.n_columns)
    if source.grid and source.grid.feature_names:
        return tuple(source.grid.feature_names[index] for index in indices)
    prefix = "" if source.kind == "table" else "column "
    return source.names or tuple(f"{prefix}{index}" for index in indices)
