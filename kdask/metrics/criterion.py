"""The inputs, outputs and definition of a criterion, and utilities that criteria share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol

import numpy as np

from kdask.core.options import DEFAULT_MAX_K, Options, RowCount
from kdask.core.types import Floats
from kdask.kmeans.centers import CentersByK, choose_restart_count
from kdask.kmeans.path import KMeansFit, fit_coarse_path, fit_path
from kdask.metrics.fit_metrics import FitMetrics
from kdask.preprocessing.rows import MaskedBatch
from kdask.sampling.sample import Sample, get_selection_row_count

type ScoreColumns = dict[str, Floats]  # columns of `scores`, with one value per candidate

# Fits to reference data and to halves only feed an estimate, so they use a looser tolerance.
REFIT_TOL = 1e-3


@dataclass(frozen=True, eq=False)
class Curve:
    """A criterion's score columns and the k that it selects on its own."""

    columns: ScoreColumns
    pick: int | None
    models: Any = (
        None  # fitted models that the criterion needs to recompute its columns on all rows
    )


@dataclass(frozen=True, eq=False)
class CriterionInput:
    """Criterion inputs before the k-means search: the sample, the candidates and the options."""

    sample: Sample
    k_values: Sequence[int]
    options: Options

    def resolve_row_count(self, requested: RowCount) -> tuple[int, bool]:
        """Return `requested` capped at the input's row count, and whether the sample suffices."""
        total_row_count = self.sample.moments.row_count
        row_count = (
            min(requested, total_row_count) if isinstance(requested, int) else total_row_count
        )
        return row_count, row_count <= min(
            get_selection_row_count(self.k_values[-1]), self.sample.summary.row_count
        )


@dataclass(frozen=True, eq=False)
class FittedCriterionInput(CriterionInput):
    """Criterion inputs after the k-means search, which adds the fits and the refined centers."""

    fits: dict[int, KMeansFit]  # in PCA scores; includes intermediate k that are not candidates
    metrics: dict[int, FitMetrics]  # empty unless the criterion `needs_metrics`
    centers: CentersByK  # in scaled space, refined on the whole sample


@dataclass(frozen=True, eq=False)
class InertiaCurve:
    """Each candidate's inertia and cluster sizes, in scaled space or sample coordinates."""

    k_values: Sequence[int]
    inertia: Floats  # per unit weight
    total_inertia: float  # per unit weight, at k = 1
    cluster_fractions: Sequence[
        Floats
    ]  # for each candidate, the (k,) fractions of the total weight
    n_samples: float
    n_features: int


class StreamedCriterion(Protocol):
    """A criterion computation that needs one or more passes over all rows."""

    def accumulate(self, batches: Iterable[MaskedBatch]) -> Any:
        """Return a partial result with a `merge` method, for `batches` in feature space."""

    def advance(self, total: Any) -> StreamedCriterion | ScoreColumns:
        """Return the next pass's state, or the final columns, from the merged result `total`."""


@dataclass(frozen=True)
class Replicates:
    """A criterion's independent, parallel tasks: `run(setup(inputs), index)` for each index."""

    get_count: Callable[[Options], int]
    setup: Callable[[Any], Any]  # takes a `CriterionInput`, a fitted one if `needs_fits`
    run: Callable[[Any, int], Any]
    needs_fits: bool = False


@dataclass(frozen=True)
class Criterion:
    """A criterion: `compute_curve(inputs, *replicate_results)` scores the sample and selects k.

    Its columns can then be replaced: by `from_inertias`, a formula of the exact inertias, or by
    `recompute`, which uses more rows and runs if `should_recompute(options)`.
    """

    compute_curve: Callable[..., Curve]
    replicates: Replicates | None = None
    from_inertias: Callable[[InertiaCurve], ScoreColumns] | None = None
    recompute: Callable[[FittedCriterionInput, Curve], StreamedCriterion | ScoreColumns] | None = (
        None
    )
    should_recompute: Callable[[Options], bool] = lambda options: True
    needs_metrics: bool = False


def make_metric_criterion(
    name: str, get_value: Callable[[FitMetrics], float], *, higher_is_better: bool = True
) -> Criterion:
    """Return a criterion whose column `name` is `get_value` of each candidate's `FitMetrics`."""

    def compute_curve(inputs: FittedCriterionInput) -> Curve:
        """Return the metric of each candidate (NaN at k = 1) and the best k."""
        k_values, metrics = inputs.k_values, inputs.metrics
        values = np.array([get_value(metrics[k]) if k > 1 else np.nan for k in k_values])
        return Curve({name: values}, argmax_k(k_values, values if higher_is_better else -values))

    return Criterion(compute_curve, needs_metrics=True)


def load_criterion(name: str) -> Criterion:
    """Import and return the criterion `name`, a key of `options.CRITERIA`."""
    return import_module(f"kdask.metrics.criteria.{name}").CRITERION


def get_bic_sample_size(n_samples: float, max_k: int) -> float:
    """Return `n_samples` capped for selection by BIC among candidates up to `max_k`.

    Without a cap, any model misspecification outweighs the ln n penalty as n grows.
    """
    return min(n_samples, max(2_000, 20 * max_k))


def get_refit_row_count(n_features: int, max_k: int) -> int:
    """Return the default row count for the gap statistic and prediction strength."""
    return max(min(3_000, 12_000 // n_features), 1_000, 8 * max_k)


def fit_k_values(points: Floats, weights: Floats, k_values: Sequence[int]) -> list[KMeansFit]:
    """Return a k-means fit for each of `k_values`, in the coordinates of `points` (n, d).

    A k that exceeds the number of distinct rows gets the fit of the largest feasible k.
    """
    small_k_values, large_k_values = (
        [k for k in k_values if k <= DEFAULT_MAX_K],
        [k for k in k_values if k > DEFAULT_MAX_K],
    )
    fits = fit_coarse_path(points, weights, large_k_values) if large_k_values else {}
    if small_k_values:
        fits |= fit_path(
            points,
            weights,
            small_k_values,
            choose_restart_count(points, small_k_values, effort=0.2),
            REFIT_TOL,
        )
    return [fits.get(k) or fits[max(fits)] for k in k_values]


def argmax_k(k_values: Sequence[int], values: Floats) -> int | None:
    """Return the first of `k_values` with the largest of `values`, or None if all are NaN."""
    return None if np.isnan(values).all() else k_values[int(np.nanargmax(values))]
