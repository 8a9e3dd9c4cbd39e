"""Prediction strength (Tibshirani and Walther 2005): agreement between fits on two halves."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kdask.core.seeds import RandomStream, derive_seed
from kdask.core.types import Floats, Ints, sum_by_group
from kdask.kernels.clusters import assign_points
from kdask.kmeans.assignment import MultiKAssigner
from kdask.kmeans.streaming import (
    STREAMED_ITERATIONS,
    MergeableList,
    RowHashRange,
    update_assigners,
)
from kdask.metrics.criterion import (
    Criterion,
    CriterionInput,
    Curve,
    FittedCriterionInput,
    Replicates,
    ScoreColumns,
    fit_k_values,
    get_refit_row_count,
)
from kdask.preprocessing.rows import MaskedBatch
from kdask.sampling.sample import Subsample, get_selection_row_count

# The threshold that the paper recommends.
MIN_STABLE_STRENGTH = 0.8
# Rows in both halves together. With fewer, even separated clusters in high dimensions are unstable.
MIN_SPLIT_ROWS = 2_000


@dataclass(frozen=True, eq=False)
class ContingencyTable:
    """For one k, the weight of test rows by (test cluster, nearest training center).

    Only nonzero cells are stored. Tables of disjoint rows can be merged.
    """

    k: int
    cells: Ints  # test label × k + training label
    weights: Floats
    squared_weights: Floats  # used to exclude each row's pair with itself

    @classmethod
    def from_labels(
        cls, k: int, test_labels: Ints, train_labels: Ints, weights: Floats
    ) -> ContingencyTable:
        """Tabulate `weights` (n,) by `test_labels` and `train_labels`, both (n,) in `range(k)`."""
        return cls._from_cells(
            k, test_labels.astype(np.int64) * k + train_labels, weights, weights**2
        )

    @classmethod
    def _from_cells(
        cls, k: int, cells: Ints, weights: Floats, squared_weights: Floats
    ) -> ContingencyTable:
        """Sum `weights` and `squared_weights` over equal `cells`, and drop the empty cells."""
        weights, squared_weights = (
            sum_by_group(cells, weights),
            sum_by_group(cells, squared_weights),
        )
        nonzero_cells = np.flatnonzero(weights)
        return cls(k, nonzero_cells, weights[nonzero_cells], squared_weights[nonzero_cells])

    def merge(self, other: ContingencyTable) -> ContingencyTable:
        """Return the table of the rows of both `self` and `other`."""
        return self._from_cells(
            self.k,
            np.concatenate([self.cells, other.cells]),
            np.concatenate([self.weights, other.weights]),
            np.concatenate([self.squared_weights, other.squared_weights]),
        )

    def compute_strength(self) -> float:
        """Return the lowest fraction of a test cluster's pairs that share a training label."""
        test_labels = self.cells // self.k
        squared_weights = sum_by_group(test_labels, self.squared_weights)
        agreeing_pairs = sum_by_group(test_labels, self.weights**2) - squared_weights
        pairs = sum_by_group(test_labels, self.weights) ** 2 - squared_weights
        has_pairs = pairs > 1e-9 * squared_weights
        return (
            float((agreeing_pairs[has_pairs] / pairs[has_pairs]).min())
            if has_pairs.any()
            else np.nan
        )


@dataclass(frozen=True, eq=False)
class SplitInput:
    """The subsample to split, as PCA scores, with the candidates and each split's seed."""

    subsample: Subsample
    k_values: Sequence[int]
    seeds: list[int]


def _build_split_input(inputs: CriterionInput, row_count: int | None = None) -> SplitInput:
    """Return the input for splits of the first `row_count` sample rows (None: the default)."""
    sample, k_values, options = inputs.sample, inputs.k_values, inputs.options
    row_count = row_count or max(
        MIN_SPLIT_ROWS, get_refit_row_count(sample.pca_scores.shape[1], 2 * k_values[-1])
    )
    seeds = [
        derive_seed(options, RandomStream.SPLIT, split_index)
        for split_index in range(options.strength_splits)
    ]
    return SplitInput(sample.get_subsample(row_count, use_pca=True), k_values, seeds)


def _split_in_half(subsample: Subsample, seed: int) -> list[Subsample]:
    """Return two random halves of `subsample`. A single row is in both."""
    order = np.random.default_rng(seed).permutation(len(subsample.points))
    halves = order[::2], order[1::2] if len(order) > 1 else order
    return [
        Subsample(
            subsample.points[indices],
            subsample.weights[indices],
            subsample.effective_counts[indices],
        )
        for indices in halves
    ]


def _evaluate_split(split_input: SplitInput, split_index: int) -> Floats:
    """Return each candidate's strength in split `split_index`, averaged over both directions."""
    k_values, halves = (
        split_input.k_values,
        _split_in_half(split_input.subsample, split_input.seeds[split_index]),
    )
    fits = [fit_k_values(half.points, half.weights, k_values) for half in halves]
    strengths = np.empty((2, len(k_values)))
    for test_index, half in enumerate(halves):
        predicted = assign_points(half.points, [fit.centers for fit in fits[1 - test_index]])
        weights = half.weights / half.weights.mean()
        for i, (k, fit) in enumerate(zip(k_values, fits[test_index], strict=True)):
            table = ContingencyTable.from_labels(k, fit.labels, predicted[i], weights)
            strengths[test_index, i] = table.compute_strength() if len(fit.centers) == k else np.nan
    return np.asarray(strengths.mean(axis=0))


def _compute_curve(k_values: Sequence[int], *splits: Floats) -> Curve:
    """Return the mean and standard error of the strengths in `splits`, and the largest stable k."""
    strengths = np.where(np.array(k_values) == 1, 1.0, splits)
    means = strengths.mean(axis=0)
    errors = strengths.std(axis=0) / (np.sqrt(len(splits) - 1) or np.nan)
    stable_k_values = [
        k for k, mean in zip(k_values, means, strict=True) if mean > MIN_STABLE_STRENGTH
    ]
    columns: ScoreColumns = {"prediction_strength": means, "prediction_strength_se": errors}
    return Curve(columns, max(stable_k_values, default=None))


@dataclass(frozen=True, eq=False)
class StreamedStrength:
    """Lloyd iterations on both halves of each split, then one pass for the contingency tables."""

    k_values: Sequence[int]
    halves: list[RowHashRange]  # two consecutive ranges per split
    assigners: list[MultiKAssigner]  # one per half, with centers in scaled space
    remaining_iterations: int = STREAMED_ITERATIONS

    def accumulate(self, batches: Iterable[MaskedBatch]) -> MergeableList:
        """Return cluster statistics of `batches` (feature space), or tables in the last pass."""
        no_labels = np.empty(0, np.int64)
        total = MergeableList(
            [assigner.make_empty_statistics() for assigner in self.assigners]
            if self.remaining_iterations
            else [
                ContingencyTable.from_labels(k, no_labels, no_labels, np.empty(0))
                for _ in self.halves
                for k in self.k_values
            ]
        )
        for rows in batches:
            total = total.merge(
                self._compute_statistics(rows)
                if self.remaining_iterations
                else self._count_tables(rows)
            )
        return total

    def _compute_statistics(self, rows: MaskedBatch) -> MergeableList:
        """Return the cluster statistics of each half of `rows`."""
        pairs = zip(self.assigners, (half.select_rows(rows) for half in self.halves), strict=True)
        return MergeableList(
            [
                assigner.compute_statistics(half_rows.features, half_rows.weights)
                for assigner, half_rows in pairs
            ]
        )

    def _count_tables(self, rows: MaskedBatch) -> MergeableList:
        """Return a contingency table of `rows` for each half and candidate."""
        tables = []
        for test_index, half in enumerate(self.halves):
            half_rows = half.select_rows(rows)
            values, weights = half_rows.features, half_rows.weights
            weights = np.ones(len(values)) if weights is None else weights
            test_labels, predicted = (
                self.assigners[side].predict(values) for side in (test_index, test_index ^ 1)
            )
            tables += [
                ContingencyTable.from_labels(k, test_labels[i], predicted[i], weights)
                for i, k in enumerate(self.k_values)
            ]
        return MergeableList(tables)

    def advance(self, total: MergeableList) -> StreamedStrength | ScoreColumns:
        """Apply a Lloyd update from `total`, or return the columns after the last pass."""
        if self.remaining_iterations:
            assigners = update_assigners(self.assigners, total.items)
            return replace(
                self, assigners=assigners, remaining_iterations=self.remaining_iterations - 1
            )
        strengths = np.array([table.compute_strength() for table in total.items])
        return _compute_curve(
            self.k_values, *strengths.reshape(-1, 2, len(self.k_values)).mean(axis=1)
        ).columns


def _recompute_on_more_rows(
    inputs: FittedCriterionInput, _: Curve
) -> StreamedStrength | ScoreColumns:
    """Return the columns for `strength_rows` rows if the sample has them, or start streaming."""
    sample, k_values, options = inputs.sample, inputs.k_values, inputs.options
    row_count, in_sample = inputs.resolve_row_count(options.strength_rows)
    split_input = _build_split_input(
        inputs, row_count if in_sample else get_selection_row_count(k_values[-1])
    )
    if in_sample:
        return _compute_curve(
            k_values,
            *(
                _evaluate_split(split_input, split_index)
                for split_index in range(len(split_input.seeds))
            ),
        ).columns
    fraction, halves, assigners = row_count / sample.moments.row_count / 2, [], []
    for seed in split_input.seeds:
        for side, half in enumerate(_split_in_half(split_input.subsample, seed)):
            center_sets = [
                sample.to_scaled_space(sample.pca.inverse_transform(fit.centers))
                for fit in fit_k_values(half.points, half.weights, k_values)
            ]
            halves.append(RowHashRange(seed, side * fraction, (side + 1) * fraction))
            assigners.append(MultiKAssigner(sample.scaler, center_sets, update_count=len(k_values)))
    return StreamedStrength(k_values, halves, assigners)


CRITERION = Criterion(
    lambda inputs, *splits: _compute_curve(inputs.k_values, *splits),
    replicates=Replicates(
        lambda options: options.strength_splits, _build_split_input, _evaluate_split
    ),
    recompute=_recompute_on_more_rows,
    should_recompute=lambda options: options.strength_rows is not None,
)
