"""Assignment of rows to clusters that are nested in coarser clusters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from kdask.core.batch import Partition
from kdask.core.types import Floats, Ints, sum_by_group
from kdask.kmeans.assignment import ClusterStatistics, MultiKAssigner
from kdask.preprocessing.preprocessor import Preprocessor
from kdask.preprocessing.scaler import Scaler


@dataclass(frozen=True, eq=False)
class ClusterLevel:
    """One level of a cluster hierarchy."""

    centers: Floats  # (k, d) in scaled space
    parents: Ints | None = None  # (k,) each cluster's index in the level above; None at the top


class NestedAssigner:
    """Assigns each row to the nearest top-level center, then to the nearest of its children.

    `levels` run from the top down. Like a `MultiKAssigner`, it takes rows in feature space and
    returns one row of labels per center set; the finest level comes first.
    """

    def __init__(self, scaler: Scaler, levels: Sequence[ClusterLevel]) -> None:
        self._top = MultiKAssigner(scaler, [levels[0].centers])
        self._children = [
            {
                parent: (children, MultiKAssigner(scaler, [level.centers[children]]))
                for parent, children in iter_groups(level.parents)
            }
            for level in levels[1:]
            if level.parents is not None
        ]

    def predict_with_distances(self, rows: Floats) -> tuple[Ints, Floats]:
        """Return the (levels, n) labels of `rows`, and the finest level's squared distances."""
        labels, distances_sq = self._top.predict_with_distances(rows)
        for children_by_parent in self._children:
            finer = np.empty(len(rows), np.int32)
            for parent, indices in iter_groups(labels[0]):
                children, assigner = children_by_parent[parent]
                (nearest,), distances_sq[indices] = assigner.predict_with_distances(rows[indices])
                finer[indices] = children[nearest]
            labels = np.vstack([finer, labels])
        return labels, distances_sq

    def predict(self, rows: Floats) -> Ints:
        """Return the (levels, n) int32 labels of `rows` (n, d), the finest level first."""
        return self.predict_with_distances(rows)[0]


type Assigner = MultiKAssigner | NestedAssigner


def iter_groups(labels: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each distinct value of `labels` (n,) with the ascending indices at which it occurs."""
    order = np.argsort(labels, kind="stable")
    values, starts = np.unique(labels[order], return_index=True)
    for value, (start, stop) in zip(values.tolist(), pairwise([*starts, len(order)]), strict=True):
        yield value, order[start:stop]


def score_finest_level(
    partition: Partition, preprocessor: Preprocessor, assigner: NestedAssigner, k: int, mean: Floats
) -> ClusterStatistics:
    """Return the statistics of the `k` finest clusters on `partition`, which is in input units.

    The inertia has two entries: that of the clusters, and that around `mean` (1, d).
    """
    inertia, counts, mass = np.zeros(2), np.zeros(k), np.zeros(k)
    overall = MultiKAssigner(preprocessor.scaler, [mean])
    for batch in preprocessor.transform_partition(partition):
        weights = np.ones(batch.row_count) if batch.weights is None else batch.weights
        (labels, *_), distances_sq = assigner.predict_with_distances(batch.features)
        inertia += (
            weights @ distances_sq,
            weights @ overall.predict_with_distances(batch.features)[1],
        )
        counts += np.bincount(labels, minlength=k)
        mass += sum_by_group(labels, weights, k)
    return ClusterStatistics(inertia, counts, mass, np.empty((0, 0)))
