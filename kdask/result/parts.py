"""The value types of the fields of a `ResultRecord`."""

from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np

from kdask.core.types import Floats, Ints
from kdask.selection.estimate import Confidence

type ClusterStatus = Literal["kept", "moved", "new", "gone"]


@dataclass(frozen=True)
class RecommendedEstimate:
    """The estimate of the run, stored in a result for which the user has chosen another k."""

    k: int
    confidence: Confidence
    alternatives: list[int]
    reason: str


@dataclass(frozen=True, eq=False)
class CandidateClusters:
    """The centers, totals and names of one candidate's clusters."""

    centers: Floats  # (k, d) after preprocessing
    sizes: Ints  # (k,) rows nearest to each center
    weights: Floats | None = None  # (k,) totals of `sample_weight`; None if they equal `sizes`
    names: dict[int, str] = field(default_factory=dict)  # by cluster; they replace generated names

    @classmethod
    def from_totals(cls, centers: Floats, sizes: Floats, weights: Floats) -> Self:
        """Build the clusters from their row counts and total weights, keeping their order."""
        is_weighted = not np.array_equal(sizes, weights)
        return cls(centers, sizes.astype(np.int64), weights if is_weighted else None)

    @property
    def shares(self) -> Floats:
        """The (k,) fractions of the total weight."""
        totals = self.sizes if self.weights is None else self.weights
        shares: Floats = totals / totals.sum()
        return shares

    def argsort_by_share(self) -> Ints:
        """Return the cluster indices in descending order of share."""
        # Rounding to float32 makes ties independent of the order in which weights were summed.
        return np.lexsort((-self.sizes, -self.shares.astype(np.float32)))

    def sort_by_share(self) -> Self:
        """Return the clusters in descending order of share, without names."""
        order = self.argsort_by_share()
        weights = None if self.weights is None else self.weights[order]
        return type(self)(self.centers[order], self.sizes[order], weights)


@dataclass(frozen=True, eq=False)
class ClusterChanges:
    """The change in each of the k clusters of an updated result."""

    statuses: tuple[ClusterStatus, ...]
    earlier_shares: Floats  # (k,) 0 for a new cluster
    shifts: Floats  # (k,) distances in scaled space; NaN for a new cluster


@dataclass(frozen=True, eq=False)
class FeatureStatistics:
    """Names and moments of the clustered features, after the transforms and before scaling."""

    names: tuple[str, ...] | None  # where the input has names
    selection: tuple[str | int, ...] | None  # the `columns` argument
    mean: Floats  # (d,) over all rows used
    std: Floats  # (d,)


@dataclass(frozen=True)
class RunInfo:
    """The provenance and the cost of a run."""

    version: str
    data: str  # holds no credentials
    executor: str  # such as "2 local threads" or "4 Dask workers, 16 threads"
    sample_rows: int
    passes: int  # over all rows
    seconds: float
