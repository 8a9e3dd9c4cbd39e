"""The stages that fit k-means on the sample: the k grid, the candidates and rare clusters."""

from collections.abc import Sequence
from dataclasses import dataclass

from dask.task_spec import TaskRef

from kdask.core.options import Options
from kdask.kmeans import centers
from kdask.kmeans.path import KMeansFit, get_overshoot_k
from kdask.metrics.criterion import load_criterion
from kdask.pipeline.context import RunContext
from kdask.pipeline.grid_search import GridSearch
from kdask.pipeline.summarizing import RemoteSample
from kdask.sampling.rare_clusters import RareCluster
from kdask.sampling.sample import Sample, SampleSummary
from kdask.selection.decision import Selection, estimate_k, include_rare_clusters
from kdask.selection.estimate import KEstimate
from kdask.selection.grid import (
    GridRefinement,
    MetricsByK,
    drop_coarse,
    get_fits,
    list_default_candidates,
    merge_by_k,
    plan_initial_refinements,
)
from kdask.selection.refinement import RefinementFits, split_k_values

# Each task that refines centers reads the whole sample, so more would gain little.
MAX_REFINE_TASKS = 4


@dataclass(frozen=True, eq=False)
class RemoteFits:
    """The candidates' fits, as tasks on the workers."""

    k_values: list[int] | TaskRef
    fits: TaskRef  # `dict[int, Fit]`, which does not wait for `metrics`
    metrics: TaskRef | MetricsByK  # empty unless a criterion needs them
    centers: TaskRef  # `Centers`, refined on the whole sample
    estimate: TaskRef | KEstimate | None  # None if the criteria vote on k
    has_rare_clusters: bool = False


def fit_candidates(context: RunContext, sample: RemoteSample) -> RemoteFits:
    """Fit the k grid, estimate k from it, and fit the candidates that the grid lacks."""
    add_task, options, summary = context.add_sample_task, context.options, sample.summary
    initial, _ = plan_initial_refinements(summary)
    requested = (
        _cap_k_values(options.k_values, summary.distinct_row_count) if options.k_values else []
    )
    extra_k_values = tuple(k for k in requested if k not in initial.k_values)
    search = GridSearch.from_sample(context, sample.task, reserve_worker=bool(extra_k_values))

    context.progress.start_stage("search")
    k_values: list[int] | TaskRef = requested
    estimate = extra = None
    if options.selects_by_vote and requested:
        stages = [_evaluate_fits(search, "search", search.fit(initial), may_refit=True)]
    else:
        grid = context.load_or_build_task("search", lambda: search.build_grid(summary))
        measured_on = search.valley_sample, search.neighbor_graph
        estimate = add_task("estimate", estimate_k, sample.task, grid, *measured_on, persist=True)
        grid_metrics = add_task("metrics", drop_coarse, grid)
        stages = [(add_task("fits", get_fits, grid_metrics), grid_metrics)]
        if not requested:
            inputs = summary, estimate, grid, options
            k_values = add_task("candidates", _list_candidates, *inputs, persist=True)
            extra = search.fit(add_task("candidates", _plan_unfitted, grid_metrics, k_values))
    if extra_k_values:
        extra = search.fit_concurrently(GridRefinement(extra_k_values, refit_from_modes=False))
    if extra is not None:
        # First, so that the grid's fit is the one kept where both have a k.
        stages.insert(0, _evaluate_fits(search, "candidates", extra))

    fits = add_task("fits", merge_by_k, *(fits for fits, _ in stages), persist=True)
    return RemoteFits(
        k_values=k_values,
        fits=fits,
        metrics=add_task("metrics", merge_by_k, *(metrics for _, metrics in stages), persist=True),
        centers=_refine_centers(context, sample, fits, k_values),
        estimate=None if options.selects_by_vote else estimate,
    )


def fit_rare_clusters(
    context: RunContext,
    sample: RemoteSample,
    fitted: RemoteFits,
    selection: Selection,
    rare_clusters: list[RareCluster],
) -> tuple[RemoteSample, RemoteFits]:
    """Add the rows of `rare_clusters` to the sample, and a center for each to the candidates."""
    add_task, bulk_k = context.add_sample_task, selection.estimate.n_clusters
    sizes = [float(cluster.weights.sum()) for cluster in rare_clusters]
    estimate = include_rare_clusters(selection.estimate, sizes)
    k_values = selection.k_values
    if not context.options.k_values:
        k_values = sorted({*k_values, estimate.n_clusters})
    shared = context.runner.broadcast("rare", rare_clusters)
    enlarged = add_task("sample", Sample.add_rare_clusters, sample.task, shared, persist=True)
    inputs = sample.task, enlarged, fitted.fits, bulk_k, shared, k_values

    context.progress.start_stage("rare")
    center_sets = context.load_or_build_task(
        "rare", lambda: add_task("rare", _add_rare_centers, *inputs, persist=True)
    )
    fits = add_task(
        "fits", centers.convert_to_fits, enlarged, center_sets, k_values[-1], persist=True
    )
    metrics: TaskRef | MetricsByK = {}
    if _needs_metrics(context.options):
        search = GridSearch.from_sample(context, enlarged)
        refinement = GridRefinement(tuple(k_values), refit_from_modes=False)
        wrapped = add_task(
            "fits", RefinementFits.from_fits, enlarged, refinement, fits, search.seed
        )
        metrics = add_task("metrics", merge_by_k, search.measure(wrapped), persist=True)
    return (
        RemoteSample(enlarged, sample.summary),
        RemoteFits(k_values, fits, metrics, center_sets, estimate, has_rare_clusters=True),
    )


def _evaluate_fits(
    search: GridSearch, stage: str, fitted: TaskRef, *, may_refit: bool = False
) -> tuple[TaskRef, TaskRef | MetricsByK]:
    """Return tasks for the fits and metrics of the `RefinementFits` task `fitted`.

    They are checkpointed as `stage`. `may_refit` says that measuring can replace some fits.
    """
    context = search.context
    fits = context.add_sample_task("fits", getattr, fitted, "fits")
    if not _needs_metrics(context.options):
        return context.load_or_build_task(stage, lambda: fits), {}
    metrics = context.load_or_build_task(stage, lambda: search.measure(fitted))
    if may_refit or context.checkpoint:
        fits = context.add_sample_task("fits", get_fits, metrics)
    return fits, metrics


def _refine_centers(
    context: RunContext, sample: RemoteSample, fits: TaskRef, k_values: list[int] | TaskRef
) -> TaskRef:
    """Add tasks that refine each candidate's centers on the whole sample, in all columns."""
    shard_count = min(context.runner.resources.thread_count, MAX_REFINE_TASKS)
    shards = [
        context.add_sample_task(
            "refine", _refine_shard, sample.task, fits, k_values, i, shard_count
        )
        for i in range(shard_count)
    ]
    return context.add_sample_task("centers", merge_by_k, *shards, persist=True)


def _refine_shard(
    sample: Sample,
    fits: dict[int, KMeansFit],
    k_values: list[int],
    shard_index: int,
    shard_count: int,
) -> centers.CentersByK:
    """Return the refined centers of one shard of `k_values` and k = 1."""
    shard = split_k_values({1, *k_values}, shard_count)[shard_index]
    return centers.compute_refined_centers(sample, fits, k_values, only=shard)


def _needs_metrics(options: Options) -> bool:
    """Return whether any requested criterion reads `FitMetrics`."""
    return any(load_criterion(name).needs_metrics for name in options.criteria)


def _cap_k_values(k_values: Sequence[int], distinct_row_count: int) -> list[int]:
    """Return the `k_values` up to `distinct_row_count`, or that count if there are none."""
    return [k for k in k_values if k <= distinct_row_count] or [distinct_row_count]


def _list_candidates(
    summary: SampleSummary, estimate: KEstimate, grid: MetricsByK, options: Options
) -> list[int]:
    """Return the candidates for `k_values=None`."""
    k_values = list_default_candidates(estimate, grid, len(summary.cardinalities), options)
    return _cap_k_values(k_values, summary.distinct_row_count)


def _plan_unfitted(metrics: MetricsByK, k_values: list[int]) -> GridRefinement:
    """Return the refinement that fits the `k_values` that `metrics` lacks."""
    return GridRefinement(tuple(k for k in k_values if k not in metrics), refit_from_modes=False)


def _add_rare_centers(
    sample: Sample,
    enlarged_sample: Sample,
    fits: dict[int, KMeansFit],
    bulk_k: int,
    rare_clusters: list[RareCluster],
    k_values: list[int],
) -> centers.CentersByK:
    """Return centers for `k_values` that include the rare clusters beside the `bulk_k` others."""
    k_values = [*k_values, get_overshoot_k(k_values[-1])]
    bulk_k_values = sorted(
        {bulk_k, *(k - n for k in k_values for n in range(min(k, len(rare_clusters) + 1)))}
    )
    if unfitted := [k for k in bulk_k_values if k not in fits]:
        fits = fits | centers.fit_candidates(sample, unfitted)
    bulk_centers = centers.compute_refined_centers(sample, fits, bulk_k_values)
    return centers.add_rare_centers(enlarged_sample, bulk_centers, bulk_k, rare_clusters, k_values)
