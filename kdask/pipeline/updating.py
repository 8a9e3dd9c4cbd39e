"""`update`: an earlier result refitted on new data, with its numbering and names."""

from dataclasses import replace

import numpy as np

from kdask.core.seeds import RandomStream, derive_seed
from kdask.kmeans.nested import ClusterLevel
from kdask.pipeline.given_centers import build_single_result, score_levels
from kdask.pipeline.pipeline import Pipeline
from kdask.report.changes import describe_changes
from kdask.report.tables import build_profile_table
from kdask.result.labeling import estimate_distances
from kdask.result.parts import CandidateClusters, ClusterChanges, ClusterStatus
from kdask.result.record import ResultRecord
from kdask.selection.center_update import MAX_VACATED_FRACTION, UpdatedCenters, update_centers
from kdask.selection.estimate import KEstimate
from kdask.selection.new_clusters import EarlierClusters

# A cluster has moved if its center has shifted by more than this fraction of its median distance.
MIN_RELATIVE_SHIFT = 0.25


def update_result(pipeline: Pipeline, rec: ResultRecord) -> ResultRecord:
    """Return `rec` at its k, refitted on the input of `pipeline`, which has its preprocessor."""
    context, earlier = pipeline.context, _summarize_clusters(rec)
    context.progress.start_stage("search")
    seed = derive_seed(context.options, RandomStream.UPDATE)
    preprocessor = context.runner.broadcast("preprocessor", pipeline.preprocessor)
    shared = context.runner.broadcast("centers", earlier)
    inputs = pipeline.input_summary.task, preprocessor, pipeline.sample.task, shared, seed
    updated: UpdatedCenters = context.fetch(
        context.add_sample_task("update", update_centers, *inputs)
    )
    k = len(updated.centers)
    scores = score_levels(pipeline, [ClusterLevel(updated.centers)])
    estimate = KEstimate(k, rec.confidence, alternatives=[], reasons=[])
    result = build_single_result(pipeline, scores, estimate, keep_order=True)
    names = dict(enumerate(build_profile_table(rec, rec.k)["name"]))
    clusters = replace(result.clusters[k], names=names)
    changes = _compare_clusters(earlier, clusters, updated)
    return replace(
        result,
        clusters={k: clusters},
        cluster_changes=changes,
        reason=describe_changes(changes, clusters.shares),
    )


def _summarize_clusters(rec: ResultRecord) -> EarlierClusters:
    """Return the aggregates of `rec` at its k, in scaled space."""
    clusters, distances = rec.clusters[rec.k], estimate_distances(rec, rec.k)
    return EarlierClusters(
        centers=clusters.centers,
        shares=clusters.shares,
        row_count=rec.run.sample_rows,
        median_distances=distances.medians,
        outlier_radii=distances.outlier_radii,
        tail_radii=distances.tail_radii,
        tail_fractions=distances.tail_fractions,
        distance_row_count=rec.aggregates.sampled_row_count or rec.run.sample_rows,
    )


def _compare_clusters(
    earlier: EarlierClusters, clusters: CandidateClusters, updated: UpdatedCenters
) -> ClusterChanges:
    """Return the changes from `earlier` to `clusters`, which have the centers of `updated`."""
    k, new_count = len(earlier.centers), len(clusters.centers) - len(earlier.centers)
    shifts = np.linalg.norm(clusters.centers[:k] - earlier.centers, axis=1)
    has_moved = shifts > MIN_RELATIVE_SHIFT * earlier.median_distances
    # A cluster that the sample missed can still have its rows in the whole input.
    has_shrunk = clusters.shares[:k] <= MAX_VACATED_FRACTION * earlier.shares
    is_gone = (clusters.sizes[:k] == 0) | (updated.is_gone & (has_shrunk | (earlier.shares == 0)))
    statuses: list[ClusterStatus] = [
        "gone" if is_gone[label] else "moved" if has_moved[label] else "kept" for label in range(k)
    ]
    statuses += ["new"] * new_count
    return ClusterChanges(
        tuple(statuses),
        np.append(earlier.shares, np.zeros(new_count)),
        np.append(shifts, np.full(new_count, np.nan)),
    )
