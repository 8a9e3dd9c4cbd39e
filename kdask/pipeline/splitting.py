"""The stage that adds a level to a hierarchy, by choosing k inside each cluster."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from kdask.core.errors import DataError
from kdask.core.options import MAX_LARGE_K, Options
from kdask.core.types import Floats, Ints
from kdask.kmeans.nested import ClusterLevel
from kdask.kmeans.refinement import ScoredCenters
from kdask.pipeline.given_centers import build_single_result, score_levels
from kdask.pipeline.pipeline import Pipeline
from kdask.result.parts import CandidateClusters
from kdask.result.record import ResultRecord
from kdask.sampling.sample import Sample
from kdask.selection.estimate import Code, Diagnostic, KEstimate, get_confidence
from kdask.selection.search import estimate_clusters


@dataclass(frozen=True, eq=False)
class ClusterSplit:
    """The subclusters of one cluster."""

    estimate: KEstimate
    centers: Floats  # (estimate.n_clusters, d) in scaled space


def validate_clusters(clusters: Iterable[int] | None, k: int) -> Ints:
    """Return the `clusters` argument of `split` as sorted, distinct indices below `k`."""
    indices = (
        np.arange(k)
        if clusters is None
        else np.array([*clusters] if isinstance(clusters, Iterable) else [clusters])
    )
    if indices.dtype.kind not in "iu" or not ((indices >= 0) & (indices < k)).all():
        raise ValueError(f"clusters must list integers from 0 to {k - 1}, not {clusters!r}.")
    return np.unique(indices)


def add_levels(pipeline: Pipeline, record: ResultRecord, level_count: int) -> ResultRecord:
    """Return `record`, fitted on the input of `pipeline`, with `level_count` finer levels."""
    record, clusters = _set_depth(record), np.arange(record.k)
    for _ in range(level_count):
        record = split_record(pipeline, record, clusters)
        assert record.parents is not None
        # A cluster that stayed whole would stay whole again.
        clusters = np.flatnonzero(np.bincount(record.parents)[record.parents] > 1)
    return record


def split_record(pipeline: Pipeline, parent: ResultRecord, clusters: Ints) -> ResultRecord:
    """Return the level below `parent`, with k chosen inside each of its `clusters`."""
    context, levels = pipeline.context, parent.get_levels(parent.k)
    context.progress.start_stage("split")
    splits = context.load_or_compute(
        f"split-{len(levels)}",
        lambda: pipeline.map_clusters(_split_cluster, levels, clusters) if len(clusters) else {},
    )
    children = [
        splits[cluster].centers if cluster in splits else center[None]
        for cluster, center in enumerate(levels[-1].centers)
    ]
    centers = np.concatenate(children)
    parents = np.repeat(np.arange(parent.k, dtype=np.int32), [len(group) for group in children])
    k = len(centers)
    if k > MAX_LARGE_K:
        raise DataError(
            f"The finer level has {k:,} clusters, and the limit is {MAX_LARGE_K:,}. Split fewer "
            "clusters."
        )
    scores = score_levels(pipeline, [*levels, ClusterLevel(centers, parents)])
    scored = scores.by_k[k]
    order = CandidateClusters.from_totals(centers, scored.sizes, scored.mass).argsort_by_share()
    level = ClusterLevel(centers[order], parents[order])
    estimate = _combine_estimates(parent, splits, k)
    scores = replace(
        scores,
        by_k=scores.by_k
        | {
            k: ScoredCenters(level.centers, scored.inertia, scored.sizes[order], scored.mass[order])
        },
        columns=scores.columns
        | {
            "probability": np.array([estimate.probability]),
            "separation": np.round([estimate.mode_fraction * k]),
        },
    )
    record = build_single_result(
        pipeline, scores, estimate, keep_order=True, levels=[*levels, level]
    )
    return _set_depth(replace(record, parent=parent, parents=level.parents))


def _set_depth(record: ResultRecord) -> ResultRecord:
    """Return `record` with the number of its levels as `options.depth`."""
    return replace(record, options=replace(record.options, depth=len(record.get_levels(record.k))))


def _combine_estimates(parent: ResultRecord, splits: dict[int, ClusterSplit], k: int) -> KEstimate:
    """Return the estimate of the level of `k` clusters that `splits` make of those of `parent`.

    Its probability is the mean of theirs, weighted by share, and at most that of an earlier split.
    """
    estimates = [split.estimate for split in splits.values()]
    probability = parent.scores["probability"][parent.k] if parent.parent else 1.0
    if splits:
        shares = parent.clusters[parent.k].shares[list(splits)] + np.finfo(float).tiny
        probability = min(
            probability, np.average([item.probability for item in estimates], weights=shares)
        )
    divided = [item for item in estimates if item.n_clusters > 1]
    # Clusters that are not density modes, in the parent's level and in each split.
    excess = sum(item.n_clusters * (1 - item.mode_fraction) for item in divided)
    excess += parent.k - (
        parent.scores["separation"][parent.k] if "separation" in parent.scores else np.nan
    )
    values = {"k": k, "parent_k": parent.k, "split_count": len(divided)}
    return KEstimate(
        k,
        get_confidence(probability),
        alternatives=[],
        reasons=[Diagnostic(Code.SPLIT, values)],
        probability=float(probability),
        mode_fraction=1 - excess / k,
    )


def _split_cluster(sample: Sample, options: Options) -> ClusterSplit:
    """Choose k on the `sample` of one cluster."""
    estimate, centers = estimate_clusters(sample, options)
    return ClusterSplit(replace(estimate, posterior=None), centers)
