"""The scoring pass: one read scores every center set, and samples rows that the sample lacks."""

from dataclasses import dataclass, replace

import numpy as np

from kdask.core.batch import Partition
from kdask.core.types import Floats, Ints
from kdask.kmeans.assignment import AssignedSlice, ClusterStatistics, MultiKAssigner
from kdask.kmeans.streaming import RowHashRange
from kdask.preprocessing.preprocessor import Preprocessor
from kdask.sampling.priority import SampledRows, compute_sampling_weights

# A row is an outlier beyond this multiple of its cluster's outlier radius.
OUTLIER_RADIUS_FACTOR = 3.0


@dataclass(frozen=True, eq=False)
class Stratum:
    """A subset of the rows, of which the scoring pass keeps a bounded priority sample.

    A row belongs to it if its squared distance in the first center set, in scaled space, exceeds
    the entry of `min_distances_sq` for its cluster in the set at index `center_set`.
    """

    min_distances_sq: Floats
    max_rows: int
    priority_threshold: float = np.inf
    center_set: int = 0

    def find_rows(self, assigned: AssignedSlice, priorities: Floats) -> Ints:
        """Return the indices in `assigned` of the stratum's rows below its priority threshold."""
        indices = np.flatnonzero(
            (priorities < self.priority_threshold)
            & (assigned.distances_sq > self.min_distances_sq.min())
        )
        bounds = self.min_distances_sq[assigned.labels[self.center_set, indices]]
        return indices[assigned.distances_sq[indices] > bounds]


@dataclass(frozen=True, eq=False)
class StratumSample:
    """Every row of a stratum whose priority is below `priority_threshold`, in feature space."""

    rows: SampledRows  # sorted by priority
    priority_threshold: float
    max_rows: int

    def add_rows(self, samples: list[SampledRows]) -> StratumSample:
        """Return this sample with the rows of `samples`, lowering the threshold to fit them."""
        rows = SampledRows.from_samples([self.rows, *samples], self.max_rows + 1)
        threshold = rows.priorities[self.max_rows :].min(initial=self.priority_threshold)
        count = np.searchsorted(rows.priorities, threshold)
        return replace(self, rows=rows.take(slice(count)), priority_threshold=float(threshold))

    def merge(self, other: StratumSample) -> StratumSample:
        """Return the sample of the rows behind both `self` and `other`."""
        threshold = min(self.priority_threshold, other.priority_threshold)
        return replace(self, priority_threshold=threshold).add_rows([other.rows])

    def reweight_rows(self) -> SampledRows:
        """Return the rows with their sampling weights in place of their input weights."""
        weights = compute_sampling_weights(self.rows.weights, self.priority_threshold)
        return replace(self.rows, weights=weights)


@dataclass(frozen=True, eq=False)
class ScoringResult:
    """A pass's statistics, its number of outliers, and a sample of each stratum."""

    statistics: ClusterStatistics
    outlier_count: int
    samples: dict[str, StratumSample]

    def merge(self, other: ScoringResult) -> ScoringResult:
        """Return the result for the rows of both `self` and `other`."""
        return ScoringResult(
            self.statistics.merge(other.statistics),
            self.outlier_count + other.outlier_count,
            {name: sample.merge(other.samples[name]) for name, sample in self.samples.items()},
        )


def score_partition(
    partition: Partition,
    preprocessor: Preprocessor,
    assigner: MultiKAssigner,
    outlier_radii_sq: Floats,
    strata: dict[str, Stratum],
    hash_range: RowHashRange,
) -> ScoringResult:
    """Score the rows of `partition` (input units) that are in `hash_range`, and sample `strata`.

    `outlier_radii_sq` (k,) are those of the first center set of `assigner`, in scaled space.
    Outliers count toward inertia and sizes but not toward the Lloyd update.
    """
    statistics, outlier_count = assigner.make_empty_statistics(), 0
    bounds_sq, empty = OUTLIER_RADIUS_FACTOR**2 * outlier_radii_sq, np.empty(0)
    no_rows = SampledRows(
        np.empty((0, len(preprocessor.scaler.mean)), np.float32),
        empty,
        empty,
        np.empty(0, np.int64),
    )
    samples = {
        name: StratumSample(no_rows, stratum.priority_threshold, stratum.max_rows)
        for name, stratum in strata.items()
    }
    for batch in map(hash_range.select_rows, preprocessor.transform_partition(partition)):
        new_rows: dict[str, list[SampledRows]] = {name: [] for name in strata}
        for assigned in assigner.assign(batch.features, batch.weights):
            indices: Ints = np.flatnonzero(assigned.distances_sq > bounds_sq.min())
            is_outlier = assigned.distances_sq[indices] > bounds_sq[assigned.labels[0, indices]]
            outliers, update_mask = indices[is_outlier & (assigned.weights[indices] > 0)], None
            if len(outliers):
                outlier_count += len(outliers)
                update_mask = np.ones(len(assigned.rows), np.bool_)
                update_mask[outliers] = False
            assigner.add(statistics, assigned, update_mask)
            priorities = batch.hash_rows(hash_range.seed, assigned.span)
            if assigned.is_weighted:
                with np.errstate(all="ignore"):
                    priorities /= assigned.weights
            for name, stratum in strata.items():
                if len(indices := stratum.find_rows(assigned, priorities)):
                    positions = assigned.span.start + indices
                    new_rows[name].append(
                        SampledRows(
                            batch.features[positions],
                            assigned.weights[indices],
                            priorities[indices],
                            batch.row_indices[positions],
                        )
                    )
        samples = {name: sample.add_rows(new_rows[name]) for name, sample in samples.items()}
    return ScoringResult(statistics, outlier_count, samples)
