"""The adaptive grid of k on which the number of clusters is estimated, whatever `k_values` is.

The grid starts with every k up to 22 and coarse fits far beyond. Each refinement then adds fits
where the earlier ones show structure.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from kdask.core.options import (
    DEFAULT_MAX_K,
    MAX_CENTER_VALUES,
    MAX_COVARIANCE_VALUES,
    MAX_K,
    Options,
)
from kdask.kmeans.path import KMeansFit
from kdask.metrics.criteria.elbow import compute_elbow_sharpness
from kdask.metrics.fit_metrics import FitMetrics, NeighborGraph, compute_fit_metrics
from kdask.metrics.valley_sample import ValleyTestSample
from kdask.sampling.sample import Sample, SampleSummary
from kdask.selection.estimate import KEstimate
from kdask.selection.mode_refit import ValleyTestResults, refit_from_modes

type MetricsByK = dict[int, FitMetrics]  # in ascending order of k

INITIAL_K_VALUES = tuple(range(1, DEFAULT_MAX_K + 3))
# A lattice of many clusters shows nothing at small k, so these are always fitted.
COARSE_K_VALUES = (32, 51, 82, 131, 210, 336)
# These follow if the largest coarse fit has more than MIN_MODE_FRACTION modes per cluster.
EXTENDED_K_VALUES = (540, 860, 1_376)
MIN_MODE_FRACTION = 0.55
# One refinement extends the grid, one narrows it, and two find the exact number of modes.
MAX_REFINEMENTS = 4
# The valley test has no power with fewer rows per cluster.
MIN_ROWS_PER_CLUSTER = 5
# A refinement's k are this ratio apart, and extend this ratio beyond the k that prompted it.
REFINEMENT_STEP, REFINEMENT_SPAN = 1.1, 1.35
# Fits within this tolerance of the best quality are refined. A coarse fit's is biased this low.
QUALITY_TOLERANCE, COARSE_QUALITY_BIAS = 0.04, 0.1
# With this many modes per cluster, a fit is close enough to separated to search for the exact k.
NEARLY_SEPARATED_FRACTION = 0.85
# That search fits every k from the number of modes upward, up to this many centers in all.
MAX_EXACT_SEARCH_CENTERS = 2_000
# Default candidates above DEFAULT_MAX_K are this ratio apart, up to one step past the estimate.
CANDIDATE_STEP = 1.4


@dataclass(frozen=True)
class GridRefinement:
    """The k that one k-means path fits, and how."""

    k_values: tuple[int, ...] = ()
    coarse: bool = False  # loose tolerance, ascending only
    refit_from_modes: bool = True


def plan_initial_refinements(summary: SampleSummary) -> tuple[GridRefinement, GridRefinement]:
    """Return the two refinements that start every grid: all small k, and coarse large k."""
    return (
        GridRefinement(_filter_feasible(INITIAL_K_VALUES, summary)),
        GridRefinement(_filter_feasible(COARSE_K_VALUES, summary), coarse=True),
    )


def plan_next_refinement(summary: SampleSummary, grid: MetricsByK) -> GridRefinement:
    """Return the next k to fit, which are none once the number of clusters is bracketed."""
    largest = grid[max(grid)]
    has_many_modes = largest.valleys.mode_count > MIN_MODE_FRACTION * largest.k
    extended = _filter_feasible(EXTENDED_K_VALUES, summary)
    if largest.k == COARSE_K_VALUES[-1] and has_many_modes and extended:
        return GridRefinement(extended, coarse=True)
    for list_k in (_list_k_near_best_quality, _list_k_near_mode_count, _list_k_near_mode_plateau):
        feasible = _filter_feasible(sorted(list_k(grid)), summary)
        if not drop_coarse(grid).keys() >= set(feasible):
            return GridRefinement(feasible)
    return GridRefinement()


def drop_coarse(grid: MetricsByK) -> MetricsByK:
    """Return the entries of `grid` whose fits are good enough to serve as candidates."""
    return {k: metrics for k, metrics in grid.items() if not metrics.coarse}


def get_fits(grid: MetricsByK) -> dict[int, KMeansFit]:
    """Return the k-means fit of each entry of `grid`."""
    return {k: metrics.fit for k, metrics in grid.items()}


def merge_by_k[T](*mappings: dict[int, T]) -> dict[int, T]:
    """Return the union of `mappings` in ascending order of k. Later entries take precedence."""
    merged = {k: value for mapping in mappings for k, value in mapping.items()}
    return {k: merged[k] for k in sorted(merged)}


def _filter_feasible(k_values: Iterable[int], summary: SampleSummary) -> tuple[int, ...]:
    """Return the `k_values` for which the sample has enough rows."""
    max_k = min(
        max(summary.row_count // MIN_ROWS_PER_CLUSTER, INITIAL_K_VALUES[-1]),
        summary.distinct_row_count,
    )
    return tuple(k for k in k_values if k <= max_k)


def _list_k_near_mode_count(grid: MetricsByK) -> set[int]:
    """If some fit is nearly separated, return every k that could be the exact number of modes."""
    richest = max(grid.values(), key=lambda metrics: metrics.valleys.mode_count)
    mode_count = richest.valleys.mode_count
    if mode_count < DEFAULT_MAX_K or mode_count < MIN_MODE_FRACTION * richest.k:
        return set()
    k_values = _list_geometric_k(mode_count / REFINEMENT_STEP, REFINEMENT_SPAN * mode_count)
    if richest.coarse and k_values - drop_coarse(grid).keys():
        return k_values
    nearly_separated = [
        metrics
        for metrics in grid.values()
        if metrics.valleys.mode_count >= NEARLY_SEPARATED_FRACTION * metrics.k
    ]
    closest = max(nearly_separated, key=lambda metrics: metrics.valleys.mode_count)
    if closest.valleys.mode_count * math.sqrt(REFINEMENT_STEP) < mode_count:
        return set()
    mode_count = closest.valleys.mode_count
    max_k = min(closest.k, mode_count + MAX_EXACT_SEARCH_CENTERS // mode_count)
    return set(range(mode_count - 1, max_k + 3))


def _list_k_near_mode_plateau(grid: MetricsByK) -> set[int]:
    """Return the k around an unfitted number of modes that consecutive fits agree on.

    With a finer level below it, that number is not the largest in `grid`.
    """
    fitted = drop_coarse(grid)
    counts = [
        count
        for metrics, following in pairwise(fitted.values())
        if (count := metrics.valleys.mode_count) == following.valleys.mode_count
        and count >= NEARLY_SEPARATED_FRACTION * metrics.k
    ]
    count = max(counts, default=0)
    return set(range(count - 1, count + 3)) if count and count not in fitted else set()


def _list_k_near_best_quality(grid: MetricsByK) -> set[int]:
    """Return the unfitted k near each fit with density valleys that could have the best quality."""
    upper_bounds = {
        k: metrics.compute_quality() + COARSE_QUALITY_BIAS * metrics.coarse
        for k, metrics in grid.items()
        if metrics.has_positive_pooled_z
    }
    threshold = (
        max((grid[k].compute_quality() for k in upper_bounds), default=0.0) - QUALITY_TOLERANCE
    )
    plausible = [
        k for k, bound in upper_bounds.items() if bound >= threshold and k >= DEFAULT_MAX_K
    ]
    if not plausible:
        return set()
    k_values = _list_geometric_k(plausible[0] / REFINEMENT_SPAN, plausible[-1] * REFINEMENT_SPAN)
    return k_values - drop_coarse(grid).keys()


def _list_geometric_k(low: float, high: float) -> set[int]:
    """Return the terms of one fixed geometric sequence of k that lie in [low, high]."""
    terms = np.rint(INITIAL_K_VALUES[-1] * REFINEMENT_STEP ** np.arange(1, 45)).astype(int)
    return {k for k in terms.tolist() if low <= k <= high}


def measure_refinement(
    sample: Sample,
    valley_sample: ValleyTestSample,
    graph: NeighborGraph,
    refinement: GridRefinement,
    tested: ValleyTestResults,
) -> MetricsByK:
    """Return the metrics of a refinement's fits, given their valley tests in `tested`."""
    if not tested.fits:
        return {}
    if refinement.refit_from_modes and not refinement.coarse:
        tested = refit_from_modes(sample, valley_sample, tested)
    fits = merge_by_k(tested.fits)
    inertias = np.array([fit.inertia for fit in fits.values()]) + sample.pca.residual_variance
    elbows = dict(
        zip(
            fits, np.nan_to_num(compute_elbow_sharpness(list(fits), inertias), nan=1.0), strict=True
        )
    )
    # Above this k, clusters have too few rows to test, or average half of min_cluster_size.
    max_k = min(len(valley_sample.points) / MIN_ROWS_PER_CLUSTER, valley_sample.max_k)
    cardinalities = sample.summary.cardinalities
    return {
        k: replace(
            metrics,
            elbow=float(elbows[k]),
            refitted_from_modes=k in tested.refitted_k_values,
            has_discrete_feature=bool(((cardinalities > 1) & (cardinalities <= k)).any()),
            undersampled=k > max_k,
            coarse=refinement.coarse,
        )
        for k, metrics in compute_fit_metrics(graph, fits, tested.valleys).items()
    }


def list_default_candidates(
    estimate: KEstimate, grid: MetricsByK, n_features: int, options: Options
) -> list[int]:
    """Return the candidates for `k_values=None`: all small k, and some around the estimate."""
    n_clusters = estimate.n_clusters
    candidates = {*range(1, DEFAULT_MAX_K + 1), min(n_clusters, MAX_K), *estimate.alternatives}
    target = n_clusters * CANDIDATE_STEP
    if target > DEFAULT_MAX_K and grid[n_clusters].valleys.separated:
        candidates |= {n_clusters - 1, n_clusters + 1}
    while target > DEFAULT_MAX_K:
        nearest = min(drop_coarse(grid), key=lambda k: abs(np.log(k / target)))
        is_close = abs(np.log(nearest / target)) < np.log(REFINEMENT_STEP)
        candidates.add(nearest if is_close else round(target))
        target /= CANDIDATE_STEP
    # If the centers of all candidates exceed the limits, those nearest to the estimate are kept.
    max_centers = MAX_CENTER_VALUES / n_features
    if "gmm_bic" in options.criteria:
        max_centers = min(max_centers, MAX_COVARIANCE_VALUES / n_features**2)
    ranked = sorted(
        (k for k in candidates if k <= MAX_K), key=lambda k: (k > 1, abs(k - n_clusters))
    )
    totals = accumulate(ranked)
    return sorted(k for k, total in zip(ranked, totals, strict=True) if total <= max_centers)
