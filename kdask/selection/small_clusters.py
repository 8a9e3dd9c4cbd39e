"""Detection of small clusters that the sample missed, from rows that the scoring pass sampled."""

import numpy as np

from kdask.core.types import Floats, Ints
from kdask.kmeans.assignment import MultiKAssigner
from kdask.kmeans.nested import iter_groups
from kdask.metrics.tail_modes import find_tail_mode
from kdask.sampling.priority import SampledRows
from kdask.sampling.rare_clusters import RareCluster, find_isolated_groups
from kdask.sampling.sample import Sample, get_selection_row_count

# More modes than this in the clusters' tails are the outer members of a finer level.
MAX_TAIL_CLUSTERS = 4


def detect_isolated_clusters(
    sample: Sample, distant: SampledRows, centers: Floats, outlier_radii_sq: Floats
) -> list[RareCluster]:
    """Return the compact, isolated groups among the `distant` rows, which are in feature space.

    Their weights are sampling weights. `centers` (k, d) and `outlier_radii_sq` (k,) are in scaled
    space.
    """
    if not len(distant.rows):
        return []
    subsample = sample.get_subsample(get_selection_row_count(len(centers)))
    (labels,), distances_sq = MultiKAssigner(sample.scaler, [centers]).predict_with_distances(
        sample.sampled_rows.rows[: len(subsample.points)]
    )
    moments = sample.moments
    groups = find_isolated_groups(
        distant_points=sample.from_scaled_space(sample.scaler.transform(distant.rows)),
        weights=distant.weights,
        inliers=subsample.points,
        inlier_weights=subsample.weights * (distances_sq <= outlier_radii_sq[labels]),
        centers=sample.from_scaled_space(centers),
        outlier_radii_sq=outlier_radii_sq / sample.unit**2,
        min_cluster_weight=sample.min_cluster_weight,
        min_rows=round(
            sample.min_cluster_weight / moments.total_weight * moments.effective_row_count
        ),
    )
    return [_make_cluster(sample, distant, indices) for indices in groups]


def detect_tail_clusters(
    sample: Sample, outer: SampledRows, centers: Floats, outer_radii_sq: Floats
) -> list[RareCluster]:
    """Return the density modes among the `outer` rows: those beyond `outer_radii_sq` of `centers`.

    The coordinates and weights are as for `detect_isolated_clusters`.
    """
    assigner, center_points = (
        MultiKAssigner(sample.scaler, [centers]),
        sample.from_scaled_space(centers),
    )
    (labels,), distances_sq = assigner.predict_with_distances(sample.sampled_rows.rows)
    is_inner, weights = distances_sq <= outer_radii_sq[labels], sample.weights
    inner_indices = dict(iter_groups(np.where(is_inner, labels, -1)))
    outer_points, clusters = sample.from_feature_space(outer.rows), []
    for cluster, indices in iter_groups(assigner.predict(outer.rows)[0]):
        inner, center = inner_indices.get(cluster, indices[:0]), center_points[cluster]
        mask = find_tail_mode(
            outer_points[indices] - center,
            outer.weights[indices],
            sample.points[inner] - center,
            weights[inner],
        )
        if mask is not None and outer.weights[indices[mask]].sum() >= sample.min_cluster_weight:
            clusters.append(_make_cluster(sample, outer, indices[mask]))
    return clusters if len(clusters) <= MAX_TAIL_CLUSTERS else []


def _make_cluster(sample: Sample, sampled: SampledRows, indices: Ints) -> RareCluster:
    """Return the cluster of the rows of `sampled` at `indices`."""
    rows = sampled.take(indices)
    mean = np.average(sample.scaler.transform(rows.rows), 0, rows.weights)
    center = sample.scaler.project_to_sphere(mean[None])[0]
    return RareCluster(center, rows.rows, rows.weights, rows.row_indices)
