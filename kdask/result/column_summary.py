"""Per-cluster statistics of one column, with margins of error and effect sizes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from kdask.core.privacy import MIN_GROUP_ROWS
from kdask.core.types import Floats, Ints, sum_by_group
from kdask.result.grouping import WEIGHT_RTOL, compute_group_quantiles, compute_group_sums
from kdask.result.stored_sample import MISSING, SampleColumn

type Statistic = Literal["median", "mean", "share", "commonest", "center"]
# Margins are this many standard errors, so that they usually hold for a whole table.
MARGIN_STANDARD_ERRORS = 3.0
# Up to this cardinality a median hides most differences, so the mean is reported. So it is for
# integers within this range, such as ratings from 0 to 10.
MAX_MEAN_CARDINALITY, MAX_RATING_RANGE = 5, 10
# Pairs of numbers that encode two categories, beside 0 and 1. Their mean has no meaning.
BINARY_CODES = ((1, 2), (-1, 1))
# The interquartile range of a standard normal distribution, and the largest standardized rank.
NORMAL_IQR, MAX_RANK_SCORE = 1.349, 3**0.5


@dataclass(frozen=True, eq=False)
class CategoryShares:
    """The fraction of rows that have one value of a categorical column."""

    name: str
    shares: Floats  # (k,) in each cluster
    overall: float  # in all rows
    pooled: bool  # it represents all rare values

    @property
    def effect_sizes(self) -> Floats:
        """The (k,) differences from the overall share, in standard deviations of the indicator."""
        deviation = np.sqrt(self.overall * (1 - self.overall))
        return (self.shares - self.overall) / (deviation or np.inf)


@dataclass(frozen=True, eq=False)
class ColumnSummary:
    """One column of a profile."""

    name: str
    statistic: Statistic
    clustered: bool
    values: NDArray[Any]  # (k,)
    margins: Floats  # (k,) 0 where exact; for a categorical column, of the mode's share
    overall: Any
    effect_sizes: Floats  # (k,) standardized difference between each cluster and all rows
    spread: float = 0.0  # the interquartile range, which sets the displayed precision
    categories: tuple[CategoryShares, ...] = ()
    codes: tuple[int, int] | None = None  # one of BINARY_CODES; `values` are the second's shares


class _Clustering:
    """Weighted rows with the labels of one candidate, and each cluster's mean of `scores`."""

    def __init__(
        self, labels: Ints, weights: Floats, scores: Floats, unsampled_fractions: Floats
    ) -> None:
        self.labels, self.weights, self.k = labels, weights, len(unsampled_fractions)
        row_counts, totals, squares, sums = compute_group_sums(labels, weights, scores, self.k)
        self.is_suppressed = row_counts < MIN_GROUP_ROWS
        self.totals = np.where(row_counts > 0, totals, np.nan)
        self.mean_scores = sums / self.totals
        variances = unsampled_fractions * squares
        # The margin of a mean of values with unit standard deviation.
        self.unit_margins = MARGIN_STANDARD_ERRORS * np.sqrt(variances) / self.totals

    def compute_means(self, values: Floats) -> Floats:
        """Return the (k,) weighted means of `values`, which has one element per row."""
        return sum_by_group(self.labels, self.weights * values, self.k) / self.totals

    def compute_wilson_margins(self, variances: Floats) -> Floats:
        """Return Wilson's bound, which is positive even where all sampled rows are equal."""
        unit = self.unit_margins
        margins: Floats = unit * np.sqrt(variances + unit**2 / 4) + unit**2 / 2
        return margins

    def suppress(self, values: Floats) -> Floats:
        """Return `values` (k, ...) with NaN for clusters of fewer than MIN_GROUP_ROWS rows."""
        return np.where(self.is_suppressed, np.nan, values.T).T


def summarize_column(
    column: SampleColumn, weights: Floats, candidates: Sequence[tuple[Ints, Floats]]
) -> list[ColumnSummary]:
    """Summarize a numeric or categorical column for several candidates, sorting it only once.

    Each of `candidates` is the sample's labels and each cluster's unsampled fraction. The result
    is empty if the column has fewer than MIN_GROUP_ROWS values.
    """
    is_valid = np.isfinite(column.values) if column.is_numeric else column.values != MISSING
    indices = np.flatnonzero(is_valid)
    if len(indices) < MIN_GROUP_ROWS:
        return []
    indices = indices[np.argsort(column.values[indices])]
    values, weights = column.values[indices], weights[indices]
    summarize: Callable[[_Clustering], ColumnSummary]
    if column.is_numeric:
        numeric = _NumericColumn(column, values.astype(np.float64), weights)
        summarize, rank_scores = numeric.summarize, numeric.rank_scores
    else:
        summarize, rank_scores = partial(_summarize_categories, column, values), weights
    return [
        summarize(_Clustering(labels.take(indices), weights, rank_scores, unsampled))
        for labels, unsampled in candidates
    ]


def fill_suppressed(column: ColumnSummary, centers: Floats) -> ColumnSummary:
    """Return a numeric `column` in which each suppressed cluster is described by its center.

    `centers` is (k,), in the column's units. The effect size also comes from the center, because
    the few sampled rows of a large cluster do not represent it.
    """
    low, high = column.codes or (0, 1)
    is_suppressed, values = np.isnan(column.values), (centers - low) / (high - low)
    scores = NORMAL_IQR * (values - column.overall) / (column.spread or np.inf)
    scores = np.clip(scores, -MAX_RANK_SCORE, MAX_RANK_SCORE)
    return replace(
        column,
        values=np.where(is_suppressed, values, column.values),
        effect_sizes=np.where(is_suppressed, scores, column.effect_sizes),
    )


def build_category_summary(
    name: str,
    clustered: bool,
    categories: Sequence[str],
    pooled: bool,
    shares: Floats,
    overall_shares: Floats,
    margins: Floats,
) -> ColumnSummary:
    """Return the summary of a categorical column from its (k, category count) `shares`."""
    items = tuple(
        CategoryShares(
            category, shares[:, i], overall_shares[i], pooled and i == len(categories) - 1
        )
        for i, category in enumerate(categories)
    )
    modes = _find_modes(shares, pooled)
    names = np.array(categories, object)[modes]
    names[np.isnan(shares[:, 0])] = None
    effect_sizes = np.column_stack([item.effect_sizes for item in items])
    return ColumnSummary(
        name=name,
        statistic="commonest",
        clustered=clustered,
        values=names,
        margins=margins,
        overall=categories[_find_modes(overall_shares[None], pooled)[0]],
        effect_sizes=effect_sizes[np.arange(len(modes)), modes],
        categories=items,
    )


class _NumericColumn:
    """The sorted finite values of a column, and the statistics that do not depend on k."""

    def __init__(self, column: SampleColumn, values: Floats, weights: Floats) -> None:
        is_new = np.append(True, values[1:] != values[:-1])
        distinct, indices = values[is_new], np.cumsum(is_new) - 1
        self.codes = next((pair for pair in BINARY_CODES if np.array_equal(pair, distinct)), None)
        if self.codes:
            values, distinct = indices.astype(np.float64), np.array([0.0, 1.0])
        self.column, self.values = column, values
        # Effect sizes are computed from mid-ranks, so that a long tail does not dominate them.
        totals = sum_by_group(indices, weights)
        ranks = ((np.cumsum(totals) - totals / 2) / totals.sum())[indices]
        ranks -= np.average(ranks, weights=weights)
        deviation = np.sqrt(np.average(ranks**2, weights=weights)) if len(distinct) > 1 else np.inf
        self.rank_scores = ranks / deviation
        low, median, high = compute_group_quantiles(
            values, np.zeros(len(values), np.int32), weights, np.array([[0.25], [0.5], [0.75]])
        )[:, 0]
        self.value_range = float(np.ptp(distinct))
        self.spread = float(high - low) or self.value_range
        self.statistic: Statistic = "median"
        self.overall = float(median)
        is_rating = self.value_range <= MAX_RATING_RANGE and not (distinct % 1).any()
        if is_rating or len(distinct) <= MAX_MEAN_CARDINALITY:
            self.statistic = "share" if column.kind == "boolean" or self.codes else "mean"
            self.overall = float(np.average(values, weights=weights))

    def summarize(self, clustering: _Clustering) -> ColumnSummary:
        """Return the column's statistic for each cluster of `clustering`."""
        if self.statistic == "median":
            # Woodruff's interval, which is undefined for very few rows.
            half_widths = clustering.unit_margins / 2
            quantiles = 0.5 + np.outer([-1, 0, 1], half_widths)
            lower, values, upper = compute_group_quantiles(
                self.values, clustering.labels, clustering.weights, quantiles, clustering.totals
            )
            margins = np.maximum(upper - values, values - lower)
            margins[~(half_widths < 0.5)] = np.nan
        else:
            values, scale = clustering.compute_means(self.values), self.value_range or 1.0
            squares = ((self.values - values[clustering.labels]) / scale) ** 2
            margins = scale * clustering.compute_wilson_margins(clustering.compute_means(squares))
        effect_sizes = clustering.mean_scores
        clustered = self.column.clustered
        return ColumnSummary(
            name=self.column.name,
            statistic=self.statistic,
            clustered=clustered,
            values=clustering.suppress(values),
            margins=clustering.suppress(margins),
            overall=self.overall,
            # For a clustered column, the center already shows where a small cluster lies.
            effect_sizes=effect_sizes if clustered else clustering.suppress(effect_sizes),
            spread=self.spread,
            codes=self.codes,
        )


def _summarize_categories(
    column: SampleColumn, codes: Ints, clustering: _Clustering
) -> ColumnSummary:
    """Return the share of each category in each cluster. `codes` has no missing value."""
    k, width = clustering.k, len(column.categories)
    cells = clustering.labels.astype(np.int64) * width + codes
    totals = sum_by_group(cells, clustering.weights, k * width).reshape(k, width)
    shares = np.minimum(clustering.suppress(totals / clustering.totals[:, None]), 1)
    mode_shares = shares[np.arange(k), _find_modes(shares, column.pooled)]
    overall = totals.sum(axis=0)
    return build_category_summary(
        column.name,
        column.clustered,
        column.categories,
        column.pooled,
        shares,
        overall / overall.sum(),
        clustering.compute_wilson_margins(mode_shares * (1 - mode_shares)),
    )


def _find_modes(shares: Floats, pooled: bool) -> Ints:
    """Return each row's most frequent category. The pooled one wins only if it is alone."""
    preferences = np.ones(shares.shape[1])
    preferences[-1] = WEIGHT_RTOL if pooled else 1
    modes: Ints = (shares * preferences).argmax(axis=1)
    return modes
