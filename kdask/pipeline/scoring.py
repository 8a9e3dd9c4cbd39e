"""The stages that read all rows again: exact scores, rare clusters and the final curves."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.task_spec import TaskRef

from kdask.core.batch import Partition
from kdask.core.errors import DataError
from kdask.core.options import DEFAULT_MAX_K
from kdask.core.seeds import RandomStream, derive_seed
from kdask.core.types import Floats
from kdask.kmeans import refinement, scoring
from kdask.kmeans.assignment import MultiKAssigner
from kdask.kmeans.centers import CentersByK, compute_refined_centers
from kdask.kmeans.path import KMeansFit
from kdask.kmeans.refinement import FirstPassResult, ScoredCenters
from kdask.kmeans.scoring import Stratum
from kdask.kmeans.streaming import RowHashRange
from kdask.metrics.criterion import (
    Curve,
    FittedCriterionInput,
    InertiaCurve,
    ScoreColumns,
    StreamedCriterion,
    load_criterion,
)
from kdask.pipeline.context import RunContext
from kdask.pipeline.fitting import RemoteFits
from kdask.pipeline.hidden_structure import (
    HiddenStructure,
    estimate_outlier_radii_sq,
    find_finer_level,
    find_rare_clusters,
    plan_strata,
)
from kdask.pipeline.selecting import add_criterion_input_task
from kdask.pipeline.summarizing import RemoteSample
from kdask.preprocessing.preprocessor import Preprocessor
from kdask.sampling.sample import Sample
from kdask.sampling.summary import Moments
from kdask.selection.decision import Selection


@dataclass(frozen=True, eq=False)
class Scores:
    """Each candidate's final centers with their exact statistics, and every criterion's columns."""

    by_k: dict[int, ScoredCenters]  # includes k = 1, whether or not it is a candidate
    columns: ScoreColumns
    outlier_count: int


def score_candidates(
    context: RunContext,
    preprocessor: Preprocessor,
    sample: RemoteSample,
    fitted: RemoteFits,
    selection: Selection,
) -> tuple[FirstPassResult, HiddenStructure]:
    """Score every candidate on all rows, and search for structure that the sample missed."""
    add_task, n_clusters = context.add_sample_task, selection.estimate.n_clusters

    def compute_scores() -> tuple[FirstPassResult, HiddenStructure]:
        inputs = sample.task, fitted.fits, fitted.centers, selection.k_values, n_clusters
        # The client holds the centers: refitted on another processor after a worker is lost, they
        # could differ from those that some rows were already scored with.
        centers = context.fetch(add_task("centers", _list_centers_to_score, *inputs))
        primary_k = min(centers, key=lambda k: abs(k - n_clusters))
        primary_centers = context.runner.broadcast("centers", centers[primary_k])
        radii = add_task(
            "radii", estimate_outlier_radii_sq, sample.task, primary_centers, persist=True
        )
        undersampled, row_fraction = refinement.find_undersampled_ks(
            centers, primary_k, sample.summary
        )
        if undersampled:
            shared = context.runner.broadcast("centers", [centers[k] for k in undersampled])
            assigner, result = _add_scoring_pass(
                context, preprocessor, shared, radii, len(undersampled), row_fraction=row_fraction
            )
            updated = context.fetch(add_task("lloyd", _apply_lloyd_step, assigner, result))
            centers |= zip(undersampled, updated, strict=True)
        center_sets = [centers[k] for k in sorted(centers, key=lambda k: k != primary_k)]
        update_count = int(
            not undersampled and refinement.is_update_worthwhile(primary_k, sample.summary)
        )
        shared = context.runner.broadcast("centers", center_sets)
        strata: TaskRef | dict[str, Stratum] = {}
        if not fitted.has_rare_clusters and primary_k == n_clusters:
            planning = shared, radii, context.options, selection.mode_fraction == 1
            strata = add_task("strata", plan_strata, sample.task, *planning, persist=True)
        assigner, result = _add_scoring_pass(
            context, preprocessor, shared, radii, update_count, strata
        )
        level = add_task("finer-level", find_finer_level, sample.task, result, context.options)
        first_pass, *structure = context.runner.compute(
            add_task("totals", refinement.summarize_first_pass, shared, assigner, result),
            add_task(
                "rare", find_rare_clusters, sample.task, result, primary_centers, strata, level
            ),
            level,
        )
        return first_pass, HiddenStructure(*structure)

    return context.run_stage("rescore" if fitted.has_rare_clusters else "score", compute_scores)


def finalize_scores(
    context: RunContext,
    preprocessor: Preprocessor,
    sample: RemoteSample,
    fitted: RemoteFits,
    selection: Selection,
    first_pass: FirstPassResult,
) -> Scores:
    """Rescore the centers that a Lloyd step on all rows improved, and complete the curves."""
    moments, k_values = sample.summary.moments, selection.k_values

    def rescore_updated_centers() -> dict[int, ScoredCenters]:
        rescored: list[ScoredCenters] = []
        if center_sets := list(first_pass.updated_centers.values()):
            no_outliers = np.full(len(center_sets[0]), np.inf)
            shared = context.runner.broadcast("centers", center_sets)
            tasks = shared, *_add_scoring_pass(context, preprocessor, shared, no_outliers)
            rescored = context.fetch(
                context.add_sample_task("totals", refinement.split_scores, *tasks)
            )
        for scored in (*first_pass.scored.values(), *rescored):
            if scored.sizes.sum() != moments.row_count or not np.isfinite(scored.inertia):
                raise DataError(
                    f"The input changed between two passes: expected {moments.row_count:,} finite "
                    f"rows, got {scored.sizes.sum():,.0f} rows with inertia {scored.inertia:g}. "
                    "Rerun when no process is writing to it."
                )
        return first_pass.scored | {len(scored.centers): scored for scored in rescored}

    by_k = context.run_stage("refine", rescore_updated_centers)

    def compute_columns() -> ScoreColumns:
        exact_columns = compute_inertia_columns(by_k, k_values, moments, selection.curves)
        columns = {"inertia": exact_columns["inertia"]}
        for name, curve in selection.curves.items():
            definition = load_criterion(name)
            columns |= curve.columns
            if definition.recompute and definition.should_recompute(context.options):
                inputs = add_criterion_input_task(context, sample, fitted)
                columns |= _stream_criterion(context, preprocessor, name, inputs, curve)
        return columns | exact_columns

    return Scores(by_k, context.run_stage("measure", compute_columns), first_pass.outlier_count)


def compute_inertia_columns(
    by_k: dict[int, ScoredCenters], k_values: list[int], moments: Moments, criteria: Iterable[str]
) -> ScoreColumns:
    """Return the inertia of each of `k_values`, and those of `criteria` that follow from it."""
    columns = {"inertia": np.array([by_k[k].inertia for k in k_values])}
    inertias = InertiaCurve(
        k_values=k_values,
        inertia=columns["inertia"] / moments.total_weight,
        total_inertia=by_k[1].inertia / moments.total_weight,
        cluster_fractions=[by_k[k].mass / moments.total_weight for k in k_values],
        n_samples=moments.effective_row_count,
        n_features=len(moments.mean),
    )
    for name in criteria:
        if from_inertias := load_criterion(name).from_inertias:
            columns |= from_inertias(inertias)
    return columns


def _add_scoring_pass(
    context: RunContext,
    preprocessor: Preprocessor,
    center_sets: TaskRef,
    outlier_radii_sq: TaskRef | Floats,
    update_count: int = 0,
    strata: TaskRef | dict[str, Stratum] | None = None,
    row_fraction: float = 1.0,
) -> tuple[TaskRef, TaskRef]:
    """Add a pass that scores `center_sets` on `row_fraction` of the rows, and samples `strata`.

    The first `update_count` sets also get the sums for a Lloyd step, and `outlier_radii_sq` are of
    the first set. Returns tasks for the `MultiKAssigner` and the `ScoringResult`.
    """
    runner, scaler = context.runner, preprocessor.scaler
    assigner = runner.add_task("assigner", MultiKAssigner, scaler, center_sets, update_count)
    rows = RowHashRange(derive_seed(context.options, RandomStream.DISTANT_ROWS), 0.0, row_fraction)
    inputs = runner.broadcast("preprocessor", preprocessor), assigner, outlier_radii_sq
    return assigner, context.passes("score", scoring.score_partition, *inputs, strata or {}, rows)


def _apply_lloyd_step(assigner: MultiKAssigner, result: scoring.ScoringResult) -> list[Floats]:
    """Return the assigner's center sets after one Lloyd step."""
    return assigner.compute_lloyd_update(result.statistics)[0]


def _list_centers_to_score(
    sample: Sample,
    fits: dict[int, KMeansFit],
    centers: CentersByK,
    k_values: list[int],
    n_clusters: int,
) -> CentersByK:
    """Return the centers of k = 1, of `k_values` and, if it is cheap, of the estimate."""
    # Rare clusters are searched for at the estimated k, even if that is not a candidate.
    if n_clusters not in centers and n_clusters <= max(sum(k_values) / 10, 2 * DEFAULT_MAX_K):
        centers = compute_refined_centers(sample, fits, [n_clusters], only=[n_clusters]) | centers
    return {k: centers[k] for k in sorted({1, n_clusters, *k_values}) if k in centers}


def _stream_criterion(
    context: RunContext, preprocessor: Preprocessor, name: str, inputs: TaskRef, curve: Curve
) -> ScoreColumns:
    """Recompute the columns of the criterion `name`, in as many passes as it asks for."""
    runner = context.runner
    shared_preprocessor = runner.broadcast("preprocessor", preprocessor)
    state = runner.add_task(
        name, _start_stream, name, inputs, runner.broadcast(name, curve), persist=True
    )
    while (columns := context.fetch(runner.add_task(name, _get_finished_columns, state))) is None:
        total = context.passes(name, _accumulate_stream, shared_preprocessor, state)
        state = runner.add_task(name, _advance_stream, state, total, persist=True)
    return dict(columns)


def _start_stream(
    name: str, inputs: FittedCriterionInput, curve: Curve
) -> StreamedCriterion | ScoreColumns | None:
    """Return the first state of a streamed criterion."""
    remeasure = load_criterion(name).recompute
    return remeasure(inputs, curve) if remeasure else None


def _get_finished_columns(state: StreamedCriterion | ScoreColumns) -> ScoreColumns | None:
    """Return `state` if it is the finished columns, and None if another pass is needed."""
    return state if isinstance(state, dict) else None


def _accumulate_stream(
    partition: Partition, preprocessor: Preprocessor, stream: StreamedCriterion
) -> Any:
    """Return the partial result of `stream` on one partition."""
    return stream.accumulate(preprocessor.transform_partition(partition))


def _advance_stream(stream: StreamedCriterion, total: Any) -> StreamedCriterion | ScoreColumns:
    """Return the state that follows a pass whose merged result is `total`."""
    return stream.advance(total)
