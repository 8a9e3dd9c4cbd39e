"""A separate priority sample of each cluster's rows, taken partition by partition."""

from collections import defaultdict

import numpy as np

from kdask.core.batch import Partition
from kdask.core.types import Floats, Ints, sum_by_group
from kdask.kmeans.nested import Assigner, iter_groups
from kdask.preprocessing.preprocessor import Preprocessor
from kdask.sampling.priority import SampledRows
from kdask.sampling.sample import Sample

# For each cluster that has sampled rows, its partial samples, in feature space.
type ClusterSamples = dict[int, list[SampledRows]]


def estimate_row_counts(sample: Sample, assigner: Assigner, k: int) -> tuple[Floats, Floats]:
    """Return the (k,) row counts and total weights of the clusters, estimated from `sample`.

    A cluster with no sampled rows is estimated as if it had one.
    """
    labels, weights = assigner.predict(sample.sampled_rows.rows)[0], sample.weights
    multiplicities = weights / sample.sampled_rows.weights
    row_counts = np.maximum(sum_by_group(labels, multiplicities, k), multiplicities.min())
    return row_counts, np.maximum(sum_by_group(labels, weights, k), weights.min())


def sample_clusters(
    partition: Partition,
    preprocessor: Preprocessor,
    assigner: Assigner,
    priority_thresholds: Floats,
    seed: int,
) -> ClusterSamples:
    """Return the rows of `partition` whose priority is below their cluster's threshold (k,)."""
    samples: ClusterSamples = defaultdict(list)
    for batch in preprocessor.transform_partition(partition):
        weights = np.ones(batch.row_count) if batch.weights is None else batch.weights
        with np.errstate(all="ignore"):
            priorities = batch.hash_rows(seed) / weights
        rows = SampledRows(batch.features, weights, priorities, batch.row_indices)
        if not (may_be_sampled := priorities < priority_thresholds.max()).all():
            rows = rows.take(may_be_sampled)
        labels = assigner.predict(rows.rows)[0]
        sampled = np.flatnonzero(rows.priorities < priority_thresholds[labels])
        for cluster, indices in iter_groups(labels[sampled]):
            samples[cluster].append(rows.take(sampled[indices]))
    return dict(samples)


def select_clusters(clusters: Ints, *samples: ClusterSamples) -> ClusterSamples:
    """Return the partial samples of `clusters` in all of `samples`."""
    return {
        cluster: [rows for sample in samples for rows in sample.get(cluster, ())]
        for cluster in clusters.tolist()
    }
