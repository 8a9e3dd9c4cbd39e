"""The stage that fits a large k hierarchically, from a sample that stays partitioned by cell."""

import numpy as np

from kdask.core.types import Floats
from kdask.kmeans.assignment import MultiKAssigner
from kdask.kmeans.hierarchy import fit_group, plan_cells
from kdask.kmeans.initialization import pad_centers
from kdask.pipeline.cluster_sampling import GroupCall, run_group_calls
from kdask.pipeline.context import RunContext
from kdask.pipeline.summarizing import RemoteSample
from kdask.preprocessing.preprocessor import Preprocessor
from kdask.sampling.sample import Sample


def fit_hierarchically(
    context: RunContext, preprocessor: Preprocessor, sample: RemoteSample, k: int
) -> Floats:
    """Return `k` centers in scaled space. Each finished group of cells is checkpointed."""
    runner, checkpoint = context.runner, context.checkpoint
    context.progress.start_stage("cells")
    plan = context.load_or_compute(
        f"cells-{k}",
        lambda: context.fetch(context.add_sample_task("cells", plan_cells, sample.task, k)),
    )
    groups = {f"cells-{k}-{index}": group for index, group in enumerate(plan.groups)}
    centers = {name: checkpoint.load(name) if checkpoint else None for name in groups}
    coordinates = context.add_sample_task("coordinates", Sample.copy_points, sample.task, 0)
    args = coordinates, runner.broadcast("cells", plan)
    calls = {
        name: GroupCall(group.cells, group.nbytes, fit_group, (*args, group.k))
        for name, group in groups.items()
        if centers[name] is None
    }
    assigner = runner.add_task(
        "assigner",
        MultiKAssigner,
        runner.broadcast("scaler", preprocessor.scaler),
        runner.broadcast("centroids", [plan.centroids]),
        persist=True,
    )
    results = run_group_calls(
        context, preprocessor, assigner, plan.priority_thresholds, list(calls.values())
    )
    for name, group_centers in zip(calls, results, strict=True):
        centers[name] = group_centers
        if checkpoint:
            checkpoint.save(name, group_centers)
    merged = np.concatenate([array for array in centers.values() if array is not None])
    if len(merged) == k:
        return merged
    shared = runner.broadcast("centers", merged)
    padded: Floats = context.fetch(
        context.add_sample_task("pad", pad_centers, sample.task, shared, k)
    )
    return padded
