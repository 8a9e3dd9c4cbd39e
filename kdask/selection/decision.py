"""Selection of k: estimate the number of clusters, then choose the candidate that matches it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kdask.core.types import Floats
from kdask.metrics.criterion import Curve, FittedCriterionInput
from kdask.metrics.fit_metrics import NeighborGraph
from kdask.metrics.valley_sample import ValleyTestSample
from kdask.sampling.sample import Sample
from kdask.selection.diagnostics import add_diagnostics
from kdask.selection.estimate import Code, Confidence, Diagnostic, KEstimate
from kdask.selection.features import compute_feature_table
from kdask.selection.grid import MIN_ROWS_PER_CLUSTER, MetricsByK, get_fits
from kdask.selection.inference import infer_k
from kdask.selection.networks import load_model
from kdask.selection.posterior import MAX_ALTERNATIVES

# A smaller inertia at k = 1, in sample coordinates, is below the resolution of float32.
MIN_INERTIA = 1e-12


@dataclass(frozen=True, eq=False)
class Selection:
    """The outcome of selection on the sample."""

    k_values: list[int]
    estimate: KEstimate  # of the data; its `n_clusters` need not be in `k_values`
    choice: KEstimate  # its `n_clusters` is in `k_values`
    curves: dict[str, Curve]

    @property
    def picks(self) -> dict[str, int | None]:
        """The k that each criterion selects by itself."""
        return {name: curve.pick for name, curve in self.curves.items()}

    @property
    def mode_fraction(self) -> float:
        """The density modes per cluster at the chosen k; NaN without the separation criterion."""
        if "separation" not in self.curves:
            return np.nan
        k = self.choice.n_clusters
        return float(self.curves["separation"].columns["separation"][self.k_values.index(k)] / k)


def estimate_k(
    sample: Sample, grid: MetricsByK, valley_sample: ValleyTestSample, graph: NeighborGraph
) -> KEstimate:
    """Estimate the number of clusters from `grid`, independently of `k_values`.

    `valley_sample` and `graph` are those on which `grid` was measured.
    """
    # Duplicates of a row are one point of the test, and are no evidence for more clusters.
    max_k = min(valley_sample.max_k, 2 * len(valley_sample.points) / MIN_ROWS_PER_CLUSTER)
    if len(grid) == 1 or grid[1].fit.inertia < MIN_INERTIA:
        estimate = KEstimate(1, "medium", [], [Diagnostic(Code.IDENTICAL_ROWS)], [], 1.0, 1.0)
    elif not len(graph.neighbors) or max_k < 2:
        estimate = KEstimate(1, "low", list(grid)[1:2], [Diagnostic(Code.TOO_FEW_ROWS)])
    else:
        table = compute_feature_table(sample, grid, valley_sample, graph)
        estimate = infer_k(load_model(), table.truncate(max_k))
    return add_diagnostics(estimate, sample, get_fits(grid), grid)


def include_rare_clusters(estimate: KEstimate, sizes: Sequence[float]) -> KEstimate:
    """Return `estimate` with one more cluster for each of the rare clusters' `sizes`."""
    bulk_k = estimate.n_clusters
    alternatives = dict.fromkeys([bulk_k, *(k + len(sizes) for k in estimate.alternatives)])
    reason = Diagnostic(Code.RARE_CLUSTERS, {"sizes": sorted(sizes, reverse=True), "k": bulk_k})
    return replace(
        estimate,
        n_clusters=bulk_k + len(sizes),
        alternatives=list(alternatives)[:MAX_ALTERNATIVES],
        reasons=[reason, *estimate.reasons] if bulk_k > 1 else [reason],
        mode_fraction=(round(estimate.mode_fraction * bulk_k, 6) + len(sizes))
        / (bulk_k + len(sizes)),
        posterior=estimate.posterior and estimate.posterior.add_clusters(len(sizes)),
    )


def select_candidate(
    candidates: FittedCriterionInput, estimate: KEstimate | None, *curves: Curve
) -> Selection:
    """Choose the candidate for `estimate`, or for the criteria's vote if it is None.

    `curves` has one curve for each of `candidates.options.criteria`.
    """
    named_curves = dict(zip(candidates.options.criteria, curves, strict=True))
    if estimate is None:
        vote = _estimate_by_vote(candidates.k_values, named_curves)
        estimate = add_diagnostics(vote, candidates.sample, candidates.fits, grid={})
    choice = _restrict_to_candidates(estimate, candidates)
    if curve := named_curves.get("separation"):
        probabilities = _compute_probabilities(estimate, choice.n_clusters, candidates.k_values)
        columns = {"probability": probabilities} | curve.columns
        named_curves["separation"] = replace(curve, columns=columns)
    return Selection(list(candidates.k_values), estimate, choice, named_curves)


def _estimate_by_vote(k_values: Sequence[int], curves: dict[str, Curve]) -> KEstimate:
    """Return the most frequent pick of the criteria; ties go to the smallest k."""
    votes = Counter(
        curve.pick for name, curve in curves.items() if curve.pick and name != "approx_bic"
    )
    if not votes:
        return KEstimate(k_values[0], "low", [], [Diagnostic(Code.NO_VOTES)])
    k, *others = sorted(votes, key=lambda pick: (-votes[pick], pick))
    confidence: Confidence = "medium" if votes[k] > max(1, votes.total() / 2) else "low"
    reason = Diagnostic(Code.VOTE, {"k": k, "votes": votes[k], "total": votes.total()})
    return KEstimate(k, confidence, others[:MAX_ALTERNATIVES], [reason])


def _compute_probabilities(estimate: KEstimate, chosen_k: int, k_values: Sequence[int]) -> Floats:
    """Return the probability that each of `k_values` is good. No k > 1 exceeds `chosen_k`'s."""
    candidates = np.array(k_values)
    if estimate.posterior is None:
        return np.where(candidates == estimate.n_clusters, 1, 0) * estimate.probability
    *probabilities, bound = estimate.posterior.interpolate_probabilities([*k_values, chosen_k])
    return np.where(candidates > 1, np.minimum(probabilities, bound), probabilities)


def _restrict_to_candidates(estimate: KEstimate, candidates: FittedCriterionInput) -> KEstimate:
    """Return `estimate` with its k and its alternatives replaced by candidates."""
    k_values, n_clusters, posterior = candidates.k_values, estimate.n_clusters, estimate.posterior
    if n_clusters in k_values:
        alternatives = [k for k in estimate.alternatives if k in k_values]
        if posterior and alternatives != estimate.alternatives:
            alternatives += posterior.list_alternatives(n_clusters, k_values)
        return replace(estimate, alternatives=list(dict.fromkeys(alternatives))[:MAX_ALTERNATIVES])
    if posterior is None:
        k, probability = min(k_values, key=lambda k: abs(k - n_clusters)), np.nan
    else:
        k = posterior.choose_candidate(k_values, n_clusters)
        probability = float(posterior.interpolate_probabilities([k])[0])
    reason, diagnostic = (
        (Code.BEST_PARTITION_IN_RANGE, Code.UNIMODAL_OUTSIDE_RANGE)
        if n_clusters == 1
        else (Code.BEST_IN_RANGE, Code.OUTSIDE_RANGE)
    )
    values = {
        "k": k,
        "n_clusters": n_clusters,
        "has_k_values": len(candidates.options.k_values or ()) > 1,
    }
    metrics = candidates.metrics.get(k)
    choice = replace(
        estimate,
        n_clusters=k,
        alternatives=posterior.list_alternatives(k, k_values) if posterior else [],
        reasons=[Diagnostic(reason, values)],
        probability=probability,
        mode_fraction=metrics.valleys.mode_count / k if metrics else np.nan,
    )
    return choice.add_diagnostic(Diagnostic(diagnostic, values), max_confidence="low")
