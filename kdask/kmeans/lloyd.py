"""One Lloyd iteration on all rows: a function per partition, a merge and an update."""

from dataclasses import dataclass

import numpy as np

from kdask.core.batch import Partition
from kdask.core.types import Floats, Ints
from kdask.kmeans.assignment import ClusterStatistics, MultiKAssigner
from kdask.preprocessing.preprocessor import Preprocessor
from kdask.sampling.priority import SampledRows

# An iteration moves at most this many empty clusters, each to one of the farthest rows.
MAX_RELOCATIONS = 256


@dataclass(frozen=True, eq=False)
class Assignment:
    """The result of assigning some consecutive partitions to one center set."""

    statistics: ClusterStatistics
    farthest_rows: SampledRows  # in feature space, with -distance² as their priorities
    labels: list[Ints]  # per batch, with -1 for a dropped row; empty unless requested

    def merge(self, other: Assignment) -> Assignment:
        """Return the result for the rows of `self`, then those of `other`."""
        return Assignment(
            self.statistics.merge(other.statistics),
            SampledRows.from_samples([self.farthest_rows, other.farthest_rows], MAX_RELOCATIONS),
            self.labels + other.labels,
        )

    def __sizeof__(self) -> int:
        return self.statistics.sums.nbytes + sum(labels.nbytes for labels in self.labels)


def assign_partition(
    partition: Partition, preprocessor: Preprocessor, assigner: MultiKAssigner, keep_labels: bool
) -> Assignment:
    """Assign the rows of `partition` (input units) to the one center set of `assigner`."""
    statistics, empty = assigner.make_empty_statistics(), np.empty(0)
    batch_labels: list[Ints] = []
    farthest = SampledRows(np.empty((0, len(assigner.scaler.mean))), empty, empty)
    for batch in partition:
        rows = preprocessor.transform_batch(batch)
        used_labels = np.empty(rows.row_count, np.int32)
        for assigned in assigner.assign(rows.features, rows.weights):
            assigner.add(statistics, assigned)
            used_labels[assigned.span] = assigned.labels[0]
            if len(statistics.sums):
                is_full = len(farthest.rows) == MAX_RELOCATIONS
                is_farther = assigned.distances_sq > (-farthest.priorities[-1] if is_full else 0)
                indices = np.flatnonzero(is_farther & (assigned.weights > 0))
                order = np.argsort(-assigned.distances_sq[indices], kind="stable")
                indices = indices[order[:MAX_RELOCATIONS]]
                candidates = SampledRows(
                    rows.features[assigned.span][indices],
                    assigned.weights[indices],
                    -assigned.distances_sq[indices],
                )
                farthest = SampledRows.from_samples([farthest, candidates], MAX_RELOCATIONS)
        if keep_labels:
            batch_labels.append(np.full(batch.features.shape[0], -1, np.int32))
            batch_labels[-1][slice(None) if rows.mask is None else rows.mask] = used_labels
    return Assignment(statistics, farthest, batch_labels)


def update_centers(assigner: MultiKAssigner, assignment: Assignment) -> Floats:
    """Return the cluster means in scaled space. Empty clusters move to the farthest rows."""
    (centers,), _ = assigner.compute_lloyd_update(assignment.statistics)
    rows = assignment.farthest_rows.rows
    rows = rows[np.sort(np.unique(rows, axis=0, return_index=True)[1])]
    empty_clusters = np.flatnonzero(assignment.statistics.mass == 0)[: len(rows)]
    centers[empty_clusters] = assigner.scaler.transform(rows[: len(empty_clusters)])
    return centers
