"""Passes that sample each cluster separately, and leave the samples partitioned on the workers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from math import ceil
from typing import Any

import numpy as np
from dask.task_spec import TaskRef

from kdask.core.options import Options
from kdask.core.seeds import RandomStream, derive_seed
from kdask.core.types import Floats, Ints
from kdask.kmeans.cluster_samples import (
    ClusterSamples,
    estimate_row_counts,
    sample_clusters,
    select_clusters,
)
from kdask.kmeans.nested import ClusterLevel, NestedAssigner
from kdask.pipeline.context import RunContext
from kdask.pipeline.summarizing import RemoteSample
from kdask.preprocessing.preprocessor import Preprocessor
from kdask.preprocessing.scaler import Scaler
from kdask.sampling.priority import SampledRows
from kdask.sampling.sample import SELECTION_ROWS, Sample, build_sample
from kdask.sampling.summary import summarize_sample

# Sampled rows are held once where they were read and once where they are fitted, and the fit
# copies them again.
MEMORY_FACTOR = 3
# The partitions' rows are merged into at most this many shards, which bounds the shuffle's tasks.
MAX_SHARDS = 32
# Each cluster's sample shrinks from SELECTION_ROWS, to no fewer than this many rows, so that all
# samples together hold at most this many values.
MIN_CLUSTER_SAMPLE_ROWS, MAX_SAMPLED_VALUES = 2_000, 2**26
# Clusters are grouped into this many tasks per thread, so that the threads finish together.
TASKS_PER_THREAD = 8


@dataclass(frozen=True, eq=False)
class GroupCall:
    """The call `function(*args, clusters, *shards)`, where `shards` hold the sampled rows."""

    clusters: Ints
    nbytes: int  # expected size of the sampled rows
    function: Callable[..., Any]
    args: tuple[Any, ...]


def run_group_calls(
    context: RunContext,
    preprocessor: Preprocessor,
    assigner: TaskRef,
    priority_thresholds: Floats,
    calls: Sequence[GroupCall],
) -> Iterator[Any]:
    """Sample each cluster under its entry of `priority_thresholds`, and yield each call's result.

    Each pass over the input serves as many of `calls` as the workers' memory holds.
    """
    runner, seed = context.runner, derive_seed(context.options, RandomStream.CELL_SAMPLE)
    while calls:
        count, totals = 1, np.cumsum([call.nbytes for call in calls])
        while count < len(calls) and runner.resources.can_cache(MEMORY_FACTOR * totals[count]):
            count += 1
        pass_calls, calls = calls[:count], calls[count:]
        thresholds = np.zeros(len(priority_thresholds))
        for call in pass_calls:
            thresholds[call.clusters] = priority_thresholds[call.clusters]
        samples, verification = context.passes.map_partitions(
            "cluster-rows",
            sample_clusters,
            runner.broadcast("preprocessor", preprocessor),
            assigner,
            runner.broadcast("thresholds", thresholds),
            seed,
        )
        shards = list(batched(samples, ceil(len(samples) / MAX_SHARDS), strict=False))
        tasks = []
        for worker, call in enumerate(pass_calls):
            rows = [
                runner.add_task("group-rows", select_clusters, call.clusters, *shard)
                for shard in shards
            ]
            arguments = *call.args, call.clusters, *rows
            tasks.append(runner.add_task("group-fit", call.function, *arguments, worker=worker))
        yield from runner.compute(*tasks, verification)[:-1]


def map_cluster_samples[T](
    context: RunContext,
    preprocessor: Preprocessor,
    sample: RemoteSample,
    function: Callable[[Sample, Options], T],
    levels: Sequence[ClusterLevel],
    clusters: Ints,
) -> dict[int, T]:
    """Implement `Pipeline.map_clusters`."""
    runner, scaler, (k, d) = context.runner, preprocessor.scaler, levels[-1].centers.shape
    shared_levels = runner.broadcast("centers", levels)
    assigner = runner.add_task("assigner", NestedAssigner, scaler, shared_levels, persist=True)
    row_counts, weights = context.fetch(
        context.add_sample_task("cluster-sizes", estimate_row_counts, sample.task, assigner, k)
    )
    sample_size = np.clip(MAX_SAMPLED_VALUES // (k * d), MIN_CLUSTER_SAMPLE_ROWS, SELECTION_ROWS)
    thresholds = np.where(row_counts > sample_size, sample_size / weights, np.inf)
    nbytes = np.minimum(row_counts, sample_size) * d * 8
    group_count = min(len(clusters), TASKS_PER_THREAD * runner.resources.thread_count)
    args = function, runner.broadcast("scaler", scaler), thresholds, context.options
    calls = [
        GroupCall(group, int(nbytes[group].sum()), _apply_to_clusters, args)
        for group in (clusters[index::group_count] for index in range(group_count))
    ]
    results = run_group_calls(context, preprocessor, assigner, thresholds, calls)
    return {cluster: value for result in results for cluster, value in result.items()}


def _apply_to_clusters[T](
    function: Callable[[Sample, Options], T],
    scaler: Scaler,
    thresholds: Floats,
    options: Options,
    clusters: Ints,
    *shards: ClusterSamples,
) -> dict[int, T]:
    """Apply `function` to each of `clusters` with rows in `shards`, sampled under `thresholds`."""
    results = {}
    for cluster, partial_samples in select_clusters(clusters, *shards).items():
        if partial_samples:
            rows = SampledRows.from_samples(partial_samples)
            summary = summarize_sample(rows, thresholds[cluster])
            results[cluster] = function(build_sample(summary, scaler, options), options)
    return results
