"""Structure that only many rows show: small clusters, and a level of many fine clusters.

The scoring pass samples three strata for it: the rows far from every center, each cluster's outer
rows, and one region of the data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import numpy as np

from kdask.core.options import DEFAULT_MAX_K, MAX_LARGE_K, Options
from kdask.core.types import Floats, sum_by_group
from kdask.kmeans.assignment import MultiKAssigner
from kdask.kmeans.nested import iter_groups
from kdask.kmeans.refinement import ScoredCenters
from kdask.kmeans.scoring import ScoringResult, Stratum
from kdask.pipeline.context import RunContext
from kdask.pipeline.lloyd import LloydResult
from kdask.pipeline.summarizing import RemoteSample
from kdask.sampling.outliers import compute_outlier_radii_sq
from kdask.sampling.rare_clusters import RareCluster
from kdask.sampling.sample import SELECTION_ROWS, Sample, build_sample, get_selection_row_count
from kdask.sampling.summary import summarize_sample
from kdask.selection.finer_level import (
    REGION_ROWS,
    FinerLevel,
    estimate_finer_level,
    merge_centers,
)
from kdask.selection.grid import MIN_ROWS_PER_CLUSTER
from kdask.selection.small_clusters import detect_isolated_clusters, detect_tail_clusters

# Limits on the sampled distant rows and outer rows, and on the rows × features of each sample.
MAX_DISTANT_ROWS, MAX_OUTER_ROWS, MAX_STRATUM_VALUES = 2_048, 8_192, 2**20
# The fraction of each cluster's rows that are its outer rows.
OUTER_FRACTION = 0.03
# With fewer rows, the strata would show little that the sample does not.
MIN_ROWS = 3 * SELECTION_ROWS
# To count fine clusters, this many times their estimated number are fitted and then merged. The
# count is accepted once merging leaves at most this fraction of them, within this many fits.
OVERCLUSTERING, MAX_MERGED_FRACTION, MAX_COUNT_FITS = 1.5, 0.75, 4


@dataclass(frozen=True, eq=False)
class HiddenStructure:
    """What the strata show."""

    rare_clusters: list[RareCluster]
    finer_level: FinerLevel | None = None


def estimate_outlier_radii_sq(sample: Sample, centers: Floats) -> Floats:
    """Return the (k,) squared outlier radii of `centers` (k, d), both in scaled space."""
    rows = sample.get_subsample_features(get_selection_row_count(len(centers)))
    (labels,), distances_sq = MultiKAssigner(sample.scaler, [centers]).predict_with_distances(rows)
    return compute_outlier_radii_sq(distances_sq, labels, len(centers))


def plan_strata(
    sample: Sample,
    center_sets: list[Floats],
    outlier_radii_sq: Floats,
    options: Options,
    is_separated: bool,
) -> dict[str, Stratum]:
    """Return the strata to sample while scoring `center_sets`, of which the first is the estimate.

    `is_separated` says that each of its clusters is one density mode.
    """
    max_rows, k_values = MAX_STRATUM_VALUES // sample.points.shape[1], list(map(len, center_sets))
    strata = {"distant": Stratum(outlier_radii_sq, min(MAX_DISTANT_ROWS, max_rows))}
    if sample.moments.row_count < MIN_ROWS:
        return strata
    # The region is the median-sized cluster at DEFAULT_MAX_K, which is a default candidate.
    region_sets = [k_values.index(DEFAULT_MAX_K)] if DEFAULT_MAX_K in k_values else []
    assigner = MultiKAssigner(sample.scaler, [center_sets[i] for i in (0, *region_sets)])
    labels, distances_sq = assigner.predict_with_distances(
        sample.get_subsample_features(SELECTION_ROWS)
    )
    if is_separated:
        radii_sq = np.full(k_values[0], np.inf)
        for cluster, indices in iter_groups(labels[0]):
            radii_sq[cluster] = np.quantile(distances_sq[indices], 1 - OUTER_FRACTION)
        row_count = min(MAX_OUTER_ROWS, max_rows)
        threshold = row_count / (OUTER_FRACTION * sample.moments.total_weight)
        strata["outer"] = Stratum(radii_sq, row_count, threshold)
    if region_sets and options.k_values is None and not options.selects_by_vote:
        weights = sum_by_group(
            labels[1], sample.get_subsample(SELECTION_ROWS).weights, DEFAULT_MAX_K
        )
        filled = np.flatnonzero(weights)
        region = filled[np.argsort(weights[filled], kind="stable")[len(filled) // 2]]
        bounds = np.where(np.arange(DEFAULT_MAX_K) == region, -1.0, np.inf)
        strata["region"] = Stratum(
            bounds, REGION_ROWS, REGION_ROWS / weights[region], region_sets[0]
        )
    return strata


def find_rare_clusters(
    sample: Sample,
    result: ScoringResult,
    centers: Floats,
    strata: dict[str, Stratum],
    finer_level: FinerLevel | None,
) -> list[RareCluster]:
    """Return the small clusters among the distant and outer rows of `result`, beside `centers`.

    If `finer_level` is finer than `centers`, modes among the outer rows belong to it instead.
    """
    if not strata:
        return []
    distant = result.samples["distant"].reweight_rows()
    clusters = detect_isolated_clusters(
        sample, distant, centers, strata["distant"].min_distances_sq
    )
    if finer_level and finer_level.is_finer_than(len(centers)):
        return clusters
    if "outer" in strata and len((outer := result.samples["outer"].reweight_rows()).rows):
        # An isolated cluster is among the outer rows too, and must not be found twice.
        all_centers = np.vstack([centers, *(cluster.center for cluster in clusters)])
        outer = outer.take(
            MultiKAssigner(sample.scaler, [all_centers]).predict(outer.rows)[0] < len(centers)
        )
        if len(outer.rows):
            clusters += detect_tail_clusters(
                sample, outer, centers, strata["outer"].min_distances_sq
            )
    return clusters


def find_finer_level(sample: Sample, result: ScoringResult, options: Options) -> FinerLevel | None:
    """Return the level of fine clusters that the region sample of `result` shows, if any."""
    region = result.samples.get("region")
    if region is None or not len(region.rows.rows):
        return None
    summary = summarize_sample(region.rows, region.priority_threshold)
    weight_fraction = summary.moments.total_weight / sample.moments.total_weight
    return estimate_finer_level(
        build_sample(summary, sample.scaler, options), weight_fraction, options
    )


def count_fine_clusters(
    context: RunContext,
    sample: RemoteSample,
    level: FinerLevel,
    fit_kmeans: Callable[[int], LloydResult],
    run_lloyd: Callable[[Floats], LloydResult],
) -> ScoredCenters | None:
    """Fit one center to each mode of `level`, or return None if their number does not converge.

    `fit_kmeans` and `run_lloyd` are those of the `Pipeline`.
    """
    n_clusters = level.n_clusters
    for _ in range(MAX_COUNT_FITS):
        k = ceil(OVERCLUSTERING * n_clusters)
        if k > min(MAX_LARGE_K, sample.summary.moments.row_count // MIN_ROWS_PER_CLUSTER):
            break
        scored = context.runner.broadcast("centers", fit_kmeans(k).scored)
        inputs = sample.task, scored, level.merge_distance_sq
        centers = context.fetch(context.add_sample_task("merge", merge_centers, *inputs))
        if (n_clusters := len(centers)) <= MAX_MERGED_FRACTION * k:
            # A count far below the estimate means that distinct modes were merged in chains.
            return run_lloyd(centers).scored if 2 * n_clusters > level.n_clusters else None
    return None
