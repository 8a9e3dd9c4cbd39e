"""A result with one candidate, whose centers are given."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kdask.core.types import Floats
from kdask.kmeans.nested import ClusterLevel, NestedAssigner, score_finest_level
from kdask.kmeans.refinement import ScoredCenters
from kdask.pipeline.pipeline import Pipeline
from kdask.pipeline.result_building import build_record
from kdask.pipeline.scoring import Scores
from kdask.result.record import ResultRecord
from kdask.sampling.sample import Sample
from kdask.selection.decision import Selection
from kdask.selection.estimate import KEstimate


def score_levels(pipeline: Pipeline, levels: Sequence[ClusterLevel]) -> Scores:
    """Score the finest of `levels`, and k = 1, on all rows. One level is a flat clustering."""
    context, runner, centers = pipeline.context, pipeline.context.runner, levels[-1].centers

    def compute_scores() -> Scores:
        mean = context.fetch(context.add_sample_task("mean", _get_mean, pipeline.sample.task))
        shared = runner.broadcast("centers", levels)
        assigner = runner.add_task("assigner", NestedAssigner, pipeline.preprocessor.scaler, shared)
        inputs = runner.broadcast("preprocessor", pipeline.preprocessor), assigner, len(centers)
        statistics = context.fetch(context.passes("score", score_finest_level, *inputs, mean))
        inertia, total_inertia = statistics.inertia.tolist()
        sizes, mass = statistics.counts, statistics.mass
        by_k = {
            1: ScoredCenters(
                mean, total_inertia, sizes.sum(keepdims=True), mass.sum(keepdims=True)
            ),
            len(centers): ScoredCenters(centers, inertia, sizes, mass),
        }
        return Scores(by_k, {"inertia": np.array([inertia])}, outlier_count=0)

    context.progress.start_stage("score")
    return context.load_or_compute(f"score-level-{len(levels)}", compute_scores)


def build_single_result(
    pipeline: Pipeline,
    scores: Scores,
    estimate: KEstimate,
    *,
    keep_order: bool = False,
    levels: Sequence[ClusterLevel] = (),
) -> ResultRecord:
    """Return the result whose only candidate is `estimate.n_clusters`, with no criteria."""
    return build_record(
        pipeline.context,
        pipeline.input_summary,
        pipeline.preprocessor,
        pipeline.sample,
        Selection([estimate.n_clusters], estimate, replace(estimate, alternatives=[]), curves={}),
        scores,
        requested_columns=pipeline.requested_columns,
        keep_order=keep_order,
        levels=levels,
    )


def _get_mean(sample: Sample) -> Floats:
    """Return the (1, d) center at k = 1, in scaled space."""
    if sample.scaler.metric == "euclidean":
        return sample.scaler.transform(sample.moments.mean[None])
    mean = np.average(sample.points, axis=0, weights=sample.weights)
    return sample.scaler.project_to_sphere(sample.to_scaled_space(mean[None]))
