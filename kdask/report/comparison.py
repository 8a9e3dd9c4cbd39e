"""The report's table that compares the leading candidates."""

from dataclasses import dataclass, replace

import numpy as np

from kdask.result.aggregation import get_stability
from kdask.result.record import ResultRecord

MAX_COMPARED = 8
# Stability costs more as k grows, so beside the shortlist only candidates up to this k, or up to
# twice the largest shortlisted k, are compared.
MAX_CHEAP_K = 20


@dataclass(frozen=True)
class CandidateRow:
    """One candidate's figures. NaN is unknown."""

    k: int
    is_separated: bool
    probability: float
    explained: float
    mean_stability: float  # weighted by share
    min_stability: float
    min_share: float
    min_row_count: int  # of the cluster with that share


def compare_candidates(rec: ResultRecord) -> list[CandidateRow]:
    """Return rows for k, its alternatives, and the most probable or else nearest candidates."""
    shortlist = [rec.k, *rec.alternatives]
    probabilities = rec.scores.reindex(columns=["probability"])["probability"]
    max_k = max(MAX_CHEAP_K, 2 * max(shortlist))
    others = sorted(
        (k for k in rec.clusters if k not in shortlist and k <= max_k),
        key=lambda k: (-np.nan_to_num(probabilities[k]), abs(k - rec.k)),
    )
    rows = []
    for k in sorted([*shortlist, *others][:MAX_COMPARED]):
        clusters, stability = rec.clusters[k], get_stability(rec, k)
        shares = clusters.shares
        is_known = np.isfinite(stability) & (shares > 0)
        mean, minimum = np.nan, np.nan
        if k > 1 and is_known.any():
            mean = float(np.average(stability[is_known], weights=shares[is_known]))
            minimum = float(stability[is_known].min())
        smallest = shares.argmin()
        rows.append(
            CandidateRow(
                k=k,
                is_separated=bool(replace(rec, k=k).separated),
                probability=probabilities[k],
                explained=rec.explained(k),
                mean_stability=mean,
                min_stability=minimum,
                min_share=shares[smallest],
                min_row_count=int(clusters.sizes[smallest]),
            )
        )
    return rows
