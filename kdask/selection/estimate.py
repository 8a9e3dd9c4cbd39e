"""An estimate of the number of clusters, with its evidence as codes."""

import math
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from kdask.selection.posterior import KPosterior

type Confidence = Literal["high", "medium", "low"]

# The probabilities that k is good from which confidence is "high" and "medium".
HIGH_PROBABILITY, MEDIUM_PROBABILITY = 0.9, 0.5


def get_confidence(probability: float) -> Confidence:
    """Return the confidence in a k that is good with `probability`; "low" for NaN."""
    if probability >= HIGH_PROBABILITY:
        return "high"
    return "medium" if probability >= MEDIUM_PROBABILITY else "low"


class Code(StrEnum):
    """Why an estimate has its k or its confidence. `kdask.report.messages` has the wording."""

    # Reasons for k.
    UNIMODAL = auto()
    SEPARATED = auto()
    BEST_RANKED = auto()
    DECIDING_EVIDENCE = auto()
    IDENTICAL_ROWS = auto()
    TOO_FEW_ROWS = auto()
    VOTE = auto()
    NO_VOTES = auto()
    RARE_CLUSTERS = auto()
    FINE_CLUSTERS = auto()
    SPLIT = auto()
    BEST_PARTITION_IN_RANGE = auto()
    BEST_IN_RANGE = auto()
    NEAREST_CANDIDATE = auto()
    # Diagnostics, which become notes.
    REFITTED_FROM_MODES = auto()
    LOW_SILHOUETTE = auto()
    MASKED_COLUMN_VALLEY = auto()
    MASKED_AXIS_VALLEY = auto()
    DUPLICATE_ROW_CLUSTERS = auto()
    DISCRETE_SPLIT = auto()
    POINT_MASS = auto()
    DUPLICATE_ROW_MASS = auto()
    NEAR_DUPLICATES = auto()
    BELOW_MIN_CLUSTER_SIZE = auto()
    UNIMODAL_OUTSIDE_RANGE = auto()
    OUTSIDE_RANGE = auto()
    FINER_LEVEL = auto()


@dataclass(frozen=True)
class Diagnostic:
    """A `Code` with the values that its message needs."""

    code: str
    values: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class KEstimate:
    """A number of clusters, with its confidence and the evidence for both."""

    n_clusters: int
    confidence: Confidence
    alternatives: list[int]
    reasons: list[Diagnostic]
    diagnostics: list[Diagnostic] = field(default_factory=list)
    probability: float = math.nan  # that `n_clusters` is good; NaN without the model
    mode_fraction: float = math.nan  # of its clusters that are density modes; NaN if untested
    posterior: KPosterior | None = field(default=None, compare=False, repr=False)

    @property
    def separated(self) -> bool:
        """Whether there are several clusters, and density valleys separate all of them."""
        return self.n_clusters > 1 and self.mode_fraction == 1

    def add_diagnostic(
        self, diagnostic: Diagnostic, max_confidence: Confidence = "medium"
    ) -> KEstimate:
        """Return a copy with `diagnostic` appended and confidence capped at `max_confidence`."""
        confidence = min(self.confidence, max_confidence, key=("low", "medium", "high").index)
        return replace(self, confidence=confidence, diagnostics=[*self.diagnostics, diagnostic])
