"""Candidates above `MAX_K`, which are fitted and scored one at a time, after the others.

Only the criteria that are formulas of inertia have values for them.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from kdask.core.options import Options
from kdask.kmeans.refinement import ScoredCenters
from kdask.pipeline.context import RunContext
from kdask.pipeline.lloyd import LloydResult
from kdask.pipeline.scoring import Scores, compute_inertia_columns
from kdask.sampling.summary import Moments
from kdask.selection.decision import Selection
from kdask.selection.estimate import Code, Diagnostic, KEstimate


def drop_large_candidates(context: RunContext) -> RunContext:
    """Return `context` with only the candidates that the sample can evaluate."""
    options = context.options
    return replace(context, options=replace(options, k_values=options.small_k_values))


def add_large_candidates(
    context: RunContext,
    moments: Moments,
    fit_kmeans: Callable[[int], LloydResult],
    selection: Selection,
    scores: Scores,
) -> tuple[Selection, Scores]:
    """Return `selection` and `scores`, which lack the large candidates, with those added.

    `fit_kmeans` is `Pipeline.fit_kmeans`, and `moments` are those of its rows.
    """
    options = context.options
    if not (options.k_values and options.large_k_values):
        return selection, scores

    def score_candidate(k: int) -> ScoredCenters:
        """Fit `k` centers, or one per distinct row if there are fewer of those."""
        result = fit_kmeans(k)
        scored = result.scored
        kept = scored.sizes > 0 if result.lacks_distinct_rows else slice(None)
        return replace(
            scored, centers=scored.centers[kept], sizes=scored.sizes[kept], mass=scored.mass[kept]
        )

    large = [
        context.load_or_compute(f"score-{k}", partial(score_candidate, k))
        for k in sorted({min(k, moments.nonzero_weight_count) for k in options.large_k_values})
    ]
    has_small = options.k_values[0] not in options.large_k_values
    small_k_values = selection.k_values if has_small else []
    k_values, scores = _insert_candidates(options, moments, small_k_values, scores, large)
    curves = selection.curves
    if not has_small:
        curves = {name: replace(curve, pick=None) for name, curve in curves.items()}
        # These outliers were counted for centers that are not in the result.
        scores = replace(scores, outlier_count=0)
    choice = _choose_candidate(selection, small_k_values, k_values, options)
    return replace(selection, k_values=k_values, choice=choice, curves=curves), scores


def add_fine_clusters(
    options: Options, moments: Moments, scored: ScoredCenters, selection: Selection, scores: Scores
) -> tuple[Selection, Scores]:
    """Return `selection` and `scores` with `scored`, a center per density mode, as the answer."""
    k = len(scored.centers)
    estimate = KEstimate(k, "medium", [], [Diagnostic(Code.FINE_CLUSTERS, {"k": k})])
    k_values, scores = _insert_candidates(options, moments, selection.k_values, scores, [scored])
    # The model's probabilities come from the sample, which could not show this level.
    scores = replace(
        scores, columns=scores.columns | {"probability": np.full(len(k_values), np.nan)}
    )
    return replace(selection, k_values=k_values, estimate=estimate, choice=estimate), scores


def _insert_candidates(
    options: Options,
    moments: Moments,
    k_values: list[int],
    scores: Scores,
    added: list[ScoredCenters],
) -> tuple[list[int], Scores]:
    """Return `k_values` and their `scores` with the `added` candidates, whose criteria are NaN."""
    by_k = {len(scored.centers): scored for scored in added} | scores.by_k
    all_k_values = sorted({*k_values, *(len(scored.centers) for scored in added)})
    columns = {name: np.full(len(all_k_values), np.nan) for name in scores.columns}
    if k_values:
        for name, values in scores.columns.items():
            columns[name][np.searchsorted(all_k_values, k_values)] = values
    columns |= compute_inertia_columns(by_k, all_k_values, moments, options.criteria)
    return all_k_values, replace(scores, by_k=by_k, columns=columns)


def _choose_candidate(
    selection: Selection, small_k_values: list[int], k_values: list[int], options: Options
) -> KEstimate:
    """Return the choice of `selection`, unless another of `k_values` is nearer to its estimate."""
    estimate = selection.estimate
    k = min(k_values, key=lambda k: abs(math.log(k / estimate.n_clusters)))
    if k in small_k_values:
        return selection.choice
    if options.selects_by_vote:
        return KEstimate(k, "low", [], [Diagnostic(Code.NO_VOTES)])
    reason = Diagnostic(Code.NEAREST_CANDIDATE, {"k": k, "n_clusters": estimate.n_clusters})
    if estimate.n_clusters == 1 and len(k_values) == 1:
        reason = Diagnostic(Code.BEST_PARTITION_IN_RANGE, {"k": k})
    return KEstimate(k, "low", [], [reason])
