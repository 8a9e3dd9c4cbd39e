"""Lloyd updates on a fraction of all rows, for criteria configured to exceed the sample size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kdask.kmeans.assignment import ClusterStatistics, MultiKAssigner
from kdask.preprocessing.rows import MaskedBatch

# After a fit on the sample, further iterations on all rows change inertia by 0.01% or less.
STREAMED_ITERATIONS = 2


@dataclass(frozen=True)
class RowHashRange:
    """The rows whose hash under `seed` lies in [low, high)."""

    seed: int
    low: float = 0.0
    high: float = 1.0

    def select_rows(self, rows: MaskedBatch) -> MaskedBatch:
        """Return the subset of `rows` in this range."""
        if self.high - self.low >= 1:
            return rows
        hashes, used = rows.hash_rows(self.seed), np.zeros(len(rows.batch.features), np.bool_)
        is_in_range = (hashes >= self.low) & (hashes < self.high)
        used[slice(None) if rows.mask is None else rows.mask] = is_in_range
        return MaskedBatch(rows.batch, used)


@dataclass(frozen=True, eq=False)
class MergeableList:
    """A sequence of partial results that merge elementwise."""

    items: Sequence[Any]

    def merge(self, other: MergeableList) -> MergeableList:
        """Return the elementwise merge of `self` and `other`."""
        return MergeableList([a.merge(b) for a, b in zip(self.items, other.items, strict=True)])


def update_assigners(
    assigners: Sequence[MultiKAssigner], statistics: Sequence[ClusterStatistics]
) -> list[MultiKAssigner]:
    """Return `assigners` after one Lloyd update from `statistics`. All their sets must update."""
    updated = [
        assigner.compute_lloyd_update(sums)[0]
        for assigner, sums in zip(assigners, statistics, strict=True)
    ]
    return [
        MultiKAssigner(assigner.scaler, center_sets, len(center_sets))
        for assigner, center_sets in zip(assigners, updated, strict=True)
    ]
