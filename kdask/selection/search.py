"""The whole choice of k on one sample, in one task. The pipeline runs the same steps as many."""

from kdask.core.options import Options
from kdask.core.seeds import RandomStream, derive_seed
from kdask.core.types import Floats
from kdask.kmeans.centers import compute_refined_centers
from kdask.metrics.fit_metrics import NeighborGraph, build_neighbor_graph
from kdask.metrics.valley_sample import ValleyTestSample, build_valley_test_sample
from kdask.sampling.sample import SELECTION_ROWS, Sample
from kdask.selection.decision import estimate_k
from kdask.selection.estimate import KEstimate
from kdask.selection.grid import (
    MAX_REFINEMENTS,
    GridRefinement,
    MetricsByK,
    get_fits,
    plan_initial_refinements,
    plan_next_refinement,
)
from kdask.selection.refinement import compute_grid_metrics, fit_refinement, run_valley_tests


def estimate_clusters(sample: Sample, options: Options) -> tuple[KEstimate, Floats]:
    """Return the estimate of k for `sample`, and that fit's (k, d) centers in scaled space."""
    grid, valley_sample, graph = build_grid(sample, options)
    estimate = estimate_k(sample, grid, valley_sample, graph)
    k = estimate.n_clusters
    return estimate, compute_refined_centers(sample, get_fits(grid), [k], only=[k])[k]


def build_grid(
    sample: Sample, options: Options
) -> tuple[MetricsByK, ValleyTestSample, NeighborGraph]:
    """Fit the adaptive grid of k on `sample`. Return it with its test rows and their graph."""
    seed = derive_seed(options, RandomStream.VALLEYS)
    valley_sample = build_valley_test_sample(sample, SELECTION_ROWS, seed)
    graph = build_neighbor_graph(valley_sample)

    def extend_grid(grid: MetricsByK, refinement: GridRefinement) -> MetricsByK:
        fitted = fit_refinement(sample, refinement, seed)
        valley_tests = run_valley_tests(valley_sample, fitted, shard_index=0, shard_count=1)
        return compute_grid_metrics(sample, valley_sample, graph, fitted, grid, valley_tests)

    grid: MetricsByK = {}
    for refinement in plan_initial_refinements(sample.summary):
        grid = extend_grid(grid, refinement)
    for _ in range(MAX_REFINEMENTS):
        grid = extend_grid(grid, plan_next_refinement(sample.summary, grid))
    return grid, valley_sample, graph
