"""Task graphs for the k grid: each refinement is a k-means path, valley tests and metrics."""

from dataclasses import dataclass, replace

from dask.task_spec import TaskRef

from kdask.core.seeds import RandomStream, derive_seed
from kdask.metrics.fit_metrics import build_neighbor_graph
from kdask.metrics.valley_sample import build_valley_test_sample
from kdask.pipeline.context import RunContext
from kdask.sampling.sample import SELECTION_ROWS, Sample, SampleSummary, get_selection_row_count
from kdask.selection.grid import (
    MAX_REFINEMENTS,
    GridRefinement,
    MetricsByK,
    merge_by_k,
    plan_initial_refinements,
    plan_next_refinement,
)
from kdask.selection.refinement import compute_grid_metrics, fit_refinement, run_valley_tests

# A refinement's valley tests are split into one task per thread, up to this many.
MAX_VALLEY_TASKS = 8


@dataclass(frozen=True, eq=False)
class GridSearch:
    """Builds the tasks that fit and measure refinements on one sample."""

    context: RunContext
    sample: TaskRef
    seed: int
    valley_sample: TaskRef
    neighbor_graph: TaskRef
    shard_count: int  # of a refinement's valley tests; shard i runs on worker i
    grid_shard_count: int  # one fewer, if that leaves the last worker to `fit_concurrently`

    @classmethod
    def from_sample(
        cls, context: RunContext, sample: TaskRef, *, reserve_worker: bool = False
    ) -> GridSearch:
        """Start a search. `reserve_worker` keeps the last worker free for `fit_concurrently`."""
        seed = derive_seed(context.options, RandomStream.VALLEYS)
        shard_count = min(context.runner.resources.thread_count, MAX_VALLEY_TASKS)
        grid_shard_count = max(1, shard_count - 1) if reserve_worker else shard_count
        valley_sample = context.add_sample_task(
            "valley-sample",
            build_valley_test_sample,
            sample,
            SELECTION_ROWS,
            seed,
            persist=True,
            high_priority=True,
        )
        graph = context.runner.add_task(
            "graph", build_neighbor_graph, valley_sample, persist=True, worker=grid_shard_count - 1
        )
        return cls(context, sample, seed, valley_sample, graph, shard_count, grid_shard_count)

    def fit(self, refinement: GridRefinement | TaskRef) -> TaskRef:
        """Add a task for the `RefinementFits` of `refinement`."""
        return self.context.add_sample_task(
            "search", fit_refinement, self.sample, refinement, self.seed
        )

    def fit_concurrently(self, refinement: GridRefinement) -> TaskRef:
        """Like `fit`, on the last worker, for a refinement that does not depend on the grid."""
        row_count = get_selection_row_count(refinement.k_values[-1])
        points = self.context.add_sample_task(
            "points", Sample.copy_points, self.sample, row_count, high_priority=True
        )
        return self.context.runner.add_task(
            "search", fit_refinement, points, refinement, self.seed, worker=self.shard_count - 1
        )

    def measure(self, fitted: TaskRef, grid: TaskRef | None = None) -> TaskRef:
        """Add tasks for the metrics of the `RefinementFits` in `fitted`, merged into `grid`."""
        valley_tests = [
            self.context.runner.add_task(
                "valleys",
                run_valley_tests,
                self.valley_sample,
                fitted,
                i,
                self.shard_count,
                worker=i,
            )
            for i in range(self.shard_count)
        ]
        inputs = self.sample, self.valley_sample, self.neighbor_graph, fitted, grid
        return self.context.add_sample_task("metrics", compute_grid_metrics, *inputs, *valley_tests)

    def build_grid(self, summary: SampleSummary) -> TaskRef:
        """Add tasks for the whole grid's `MetricsByK`. Unneeded refinements are empty."""
        add_task = self.context.add_sample_task
        measure = replace(self, shard_count=self.grid_shard_count).measure
        initial = (
            measure(self.fit(refinement)) for refinement in plan_initial_refinements(summary)
        )
        grid = add_task("grid", merge_by_k, *initial, persist=True)
        # Most data needs no refinement, and one round trip to the client shows that sooner than
        # empty refinements do. But a concurrent fit could not start until the client had the reply.
        if self.grid_shard_count == self.shard_count:
            refinement = self.context.fetch(add_task("grid", _plan_refinement, self.sample, grid))
            if not refinement.k_values:
                return grid
        for _ in range(MAX_REFINEMENTS):
            grid = measure(self.fit(add_task("grid", _plan_refinement, self.sample, grid)), grid)
        return grid


def _plan_refinement(sample: Sample, grid: MetricsByK) -> GridRefinement:
    """Return the refinement that follows `grid`."""
    return plan_next_refinement(sample.summary, grid)
