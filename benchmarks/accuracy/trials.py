"""One call of `recommend` on one case, reduced to what the tables need."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import kdask
from benchmarks.accuracy.case import Case
from benchmarks.tables import format_error


@dataclass(frozen=True)
class Trial:
    """The answer to one case. A call that raised an error has no k, and counts as incorrect."""

    name: str
    family: str
    accepted: tuple[int, ...]
    k: int | None = None
    confidence: str | None = None
    alternatives: tuple[int, ...] = ()
    picks: dict[str, int | None] = field(default_factory=dict)
    seconds: float = 0.0
    error: str | None = None

    @property
    def is_correct(self) -> bool:
        """Whether `k` is accepted."""
        return self.k in self.accepted

    @property
    def is_shortlisted(self) -> bool:
        """Whether `k` or one of the first three alternatives is accepted."""
        return any(k in self.accepted for k in (self.k, *self.alternatives[:3]))

    @property
    def vote(self) -> int | None:
        """The most frequent pick of the criteria; ties go to the smallest k."""
        # approx_bic usually picks an end of the range, so its vote would weaken this baseline.
        votes = Counter(k for name, k in self.picks.items() if k and name != "approx_bic")
        return min(votes, key=lambda k: (-votes[k], k), default=None)

    @property
    def answers(self) -> dict[str, int | None]:
        """The k of kdask, of the vote and of each criterion."""
        return {"kdask": self.k, "vote": self.vote, **self.picks}


def run_trial(case: Case, **options: Any) -> Trial:
    """Call `recommend` on `case`, with `options` overriding those of the case."""
    trial = Trial(case.name, case.family, case.accepted)
    try:
        rec = kdask.recommend(
            case.X, **{"k_values": case.k_values, "progress": False, **case.options, **options}
        )
    except Exception as error:
        return replace(trial, error=format_error(error))
    return replace(
        trial,
        k=rec.k,
        confidence=rec.confidence,
        alternatives=tuple(rec.alternatives),
        picks=dict(rec.picks),
        seconds=rec.run.seconds,
    )
