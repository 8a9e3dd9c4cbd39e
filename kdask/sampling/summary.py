"""The first pass: row counts, column moments and a sample that is independent of chunking.

The priority threshold depends on the total weight, so each batch estimates it from its own weight.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from kdask.core.batch import Batch, Partition
from kdask.core.errors import DataError
from kdask.core.types import Bools, Floats
from kdask.kernels.compile import as_readonly
from kdask.kernels.summary import add_moments
from kdask.preprocessing.column_statistics import ColumnStatistics
from kdask.preprocessing.rows import MaskedBatch, RowFilter
from kdask.preprocessing.scaler import MAX_MAGNITUDE, Scaler
from kdask.sampling.priority import SampledRows, compute_sampling_weights

# Products of weights, as in the criteria's sums over pairs, stay in float64 within this range.
MAX_TOTAL_WEIGHT, MIN_TOTAL_WEIGHT = 1e100, 1e-100
# A column whose standard deviation is below this fraction of its mean varies only by rounding.
CONSTANT_RTOL = 1e-13


@dataclass(frozen=True, eq=False)
class Moments:
    """Row counts, total weight and weighted column moments, in input units or feature space."""

    row_count: int
    nonzero_weight_count: int  # rows whose weight is not 0
    total_weight: float
    mean: Floats  # (d,)
    squared_deviations: Floats  # (d,) weighted sum of squared deviations from the mean

    def merge(self, other: Moments) -> Moments:
        """Return the moments of the rows of both `self` and `other`."""
        weight = self.total_weight + other.total_weight
        fraction = other.total_weight / weight if weight else 0.0
        with np.errstate(all="ignore"):
            delta = other.mean - self.mean
            squared_deviations = (
                self.squared_deviations
                + other.squared_deviations
                + delta * (self.total_weight * fraction) * delta
            )
            return Moments(
                self.row_count + other.row_count,
                self.nonzero_weight_count + other.nonzero_weight_count,
                weight,
                self.mean + delta * fraction,
                squared_deviations,
            )

    @property
    def effective_row_count(self) -> float:
        """The sample size n. Weights count as row repetitions unless their mean is below 1."""
        return max(self.total_weight, self.nonzero_weight_count)

    @property
    def std(self) -> Floats:
        """The (d,) weighted standard deviations."""
        return np.sqrt(self.squared_deviations / self.total_weight)

    def get_priority_threshold(self, sample_size: int) -> float:
        """Return the priority below which about `sample_size` rows fall."""
        return compute_priority_threshold(sample_size, self.row_count, self.total_weight)

    def select_columns(self, columns: tuple[int, ...]) -> Moments:
        """Return the moments of the columns at the indices `columns`."""
        return replace(
            self,
            mean=self.mean.take(columns),
            squared_deviations=self.squared_deviations.take(columns),
        )

    def check_range(self) -> None:
        """Raise `DataError` if there are no rows, or weights or distances are out of range."""
        check_total_weight(self.row_count, self.total_weight)
        with np.errstate(all="ignore"):
            _check_magnitude((np.abs(self.mean) + self.std).max())

    def fit_scaler(self, metric: str, is_standardized: Bools) -> Scaler:
        """Return the `Scaler` for `metric` that standardizes the `is_standardized` columns.

        For cosine, it also normalizes rows, and raises `DataError` if every row would be zero.
        """
        varies = self.std > CONSTANT_RTOL * np.abs(self.mean)
        if metric == "cosine" and is_standardized.all() and not varies.any():
            raise DataError(
                "No column varies, so every standardized row is zero and metric='cosine' is "
                "undefined. Pass standardize=False."
            )
        # Rounding makes the fits independent of the order in which batches were summed.
        scale = np.where(varies & is_standardized, _round_to_24_bits(self.std), 1.0)
        step = 2.0 ** (np.frexp(scale)[1] - 24)
        return Scaler(
            np.where(is_standardized, np.round(self.mean / step) * step, 0.0), scale, metric
        )


def compute_priority_threshold(sample_size: int, row_count: int, total_weight: float) -> float:
    """Return the priority below which about `sample_size` of `row_count` rows fall.

    `total_weight` is their sum of weights. The result is infinite if all rows fit in the sample.
    """
    return (
        np.inf
        if row_count <= sample_size
        else float(_round_to_24_bits(np.array(sample_size / total_weight)))
    )


def check_total_weight(row_count: int, total_weight: float) -> None:
    """Raise `DataError` if `row_count` is 0 or `total_weight` is outside the supported range."""
    if not row_count:
        raise DataError("No rows are left once missing and unwritten rows are dropped.")
    if not total_weight:
        raise DataError("Every row has a sample_weight of zero.")
    if not MIN_TOTAL_WEIGHT < total_weight < MAX_TOTAL_WEIGHT:
        raise DataError(
            f"sample_weight sums to {total_weight:g}; expected {MIN_TOTAL_WEIGHT:g} to "
            f"{MAX_TOTAL_WEIGHT:g}. Divide it by its largest value."
        )


def _check_magnitude(magnitude: float | np.floating) -> None:
    """Raise `DataError` if the square of `magnitude` could overflow float64."""
    if not magnitude < MAX_MAGNITUDE:
        raise DataError(
            f"Values of magnitude {magnitude:g} exceed {MAX_MAGNITUDE:g}, so squared distances "
            "overflow. Divide the data by a constant."
        )


def _round_to_24_bits(values: Floats) -> Floats:
    """Return `values` with their mantissas rounded to 24 bits."""
    fraction, exponent = np.frexp(values)
    rounded: Floats = np.ldexp(np.round(fraction * 2**24) / 2**24, exponent)
    return rounded


@dataclass(frozen=True, eq=False)
class DataSummary:
    """The result of a first pass, with every row whose priority is below `priority_threshold`.

    Moments and rows are in input units, or in feature space if the rows were preprocessed.
    """

    moments: Moments  # of the rows that need no imputation or dropping
    column_statistics: ColumnStatistics  # of all rows
    partial_samples: list[SampledRows]
    priority_threshold: float

    def merge(self, other: DataSummary) -> DataSummary:
        """Return the summary of the rows of both `self` and `other`."""
        return DataSummary(
            self.moments.merge(other.moments),
            self.column_statistics.merge(other.column_statistics),
            self.partial_samples + other.partial_samples,
            min(self.priority_threshold, other.priority_threshold),
        )

    @property
    def dropped_row_count(self) -> int:
        """The number of rows with invalid values."""
        return self.column_statistics.row_count - self.moments.row_count

    @property
    def sample(self) -> SampledRows:
        """The sampled rows, sorted by priority. The summary must have been trimmed."""
        (rows,) = self.partial_samples
        return rows

    def trim_sample(self, threshold: float) -> DataSummary:
        """Return the summary with one sorted sample of the rows below a lower `threshold`."""
        row_count = sum(
            int((sample.priorities < threshold).sum()) for sample in self.partial_samples
        )
        return replace(
            self,
            partial_samples=[SampledRows.from_samples(self.partial_samples, max(1, row_count))],
            priority_threshold=threshold,
        )

    def __sizeof__(self) -> int:
        return sum(sample.nbytes for sample in self.partial_samples)


@dataclass(frozen=True)
class SamplingParams:
    """The rows to sample: those below `priority_threshold`, or else about `fraction` of them."""

    seed: int
    fraction: float
    priority_threshold: float | None = None

    def get_batch_threshold(self, batch: Batch, batch_weight: float) -> float:
        """Return the priority threshold for `batch`, whose weights sum to `batch_weight`."""
        return self.priority_threshold or (
            self.fraction * batch.features.shape[0] / batch_weight if batch_weight else np.inf
        )


def summarize_partition(
    partition: Partition, sampling: SamplingParams, drop_zero_rows: bool, compute_min_max: bool
) -> DataSummary:
    """Summarize the rows of `partition` in input units, and sample them by `sampling`.

    Rows with invalid values are counted and sampled, but excluded from the moments. With
    `drop_zero_rows`, all-zero rows are invalid. `compute_min_max` adds each column's range.
    """
    row_filter, summaries = RowFilter("drop", drop_zero_rows), []
    assume_finite = not drop_zero_rows
    for batch in partition:
        rows = stored_rows = replace(row_filter, assume_finite=True)(batch)
        # Finite moments imply finite values, which saves a separate check.
        assume_finite = (
            assume_finite and batch.weights is None and isinstance(batch.features, np.ndarray)
        )
        if assume_finite:
            moments = _compute_moments(rows)
            assume_finite = bool(np.isfinite(moments.squared_deviations).all())
        if not assume_finite:
            rows = row_filter(batch)
            moments = _compute_moments(rows)
        statistics = ColumnStatistics.from_rows(stored_rows, rows, compute_min_max=compute_min_max)
        threshold = sampling.get_batch_threshold(batch, statistics.total_weight)
        summaries.append(
            DataSummary(
                moments,
                statistics,
                [SampledRows.from_rows(stored_rows, sampling.seed, threshold)],
                threshold,
            )
        )
    return reduce(DataSummary.merge, summaries)


def summarize_preprocessed_partition(
    partition: Partition, sampling: SamplingParams, preprocess: Callable[[Batch], MaskedBatch]
) -> DataSummary:
    """Summarize and sample the rows of `partition` that `preprocess` maps to feature space."""
    summaries = []
    for batch in partition:
        rows = preprocess(batch)
        moments = _compute_moments(rows)
        stored_rows = MaskedBatch(
            batch, None if batch.is_unwritten is None else ~batch.is_unwritten
        )
        statistics = ColumnStatistics.from_rows(stored_rows, stored_rows, compute_min_max=False)
        threshold = sampling.get_batch_threshold(batch, moments.total_weight)
        summaries.append(
            DataSummary(
                moments,
                statistics,
                [SampledRows.from_rows(rows, sampling.seed, threshold)],
                threshold,
            )
        )
    return reduce(DataSummary.merge, summaries)


def summarize_sample(rows: SampledRows, priority_threshold: float) -> DataSummary:
    """Estimate the summary of the population from which the sorted, finite `rows` were sampled."""
    weights = compute_sampling_weights(rows.weights, priority_threshold)
    row_count = round(float((weights / rows.weights).sum()))
    moments = _compute_moments(MaskedBatch(Batch(0, rows.rows, weights), None))
    moments = replace(moments, row_count=row_count, nonzero_weight_count=row_count)
    statistics = ColumnStatistics(row_count, moments.total_weight, {}, np.empty(0), np.empty(0))
    return DataSummary(moments, statistics, [rows], priority_threshold)


def _compute_moments(used_rows: MaskedBatch) -> Moments:
    """Return the weighted moments of `used_rows`, in their coordinate system."""
    weights, n = used_rows.weights, used_rows.row_count
    # Moments of sparse data are computed after dimensionality reduction; here only rows are
    # counted.
    rows = (
        used_rows.features if isinstance(used_rows.batch.features, np.ndarray) else np.empty((n, 0))
    )
    d = rows.shape[1]
    if weights is None:
        weights = np.ones(min(n, 1))
    elif rows.dtype == np.float64:
        # A row of negligible weight does not show in the moments, but its distances can overflow.
        _check_magnitude(max(rows.max(initial=0), -rows.min(initial=0)))
    with np.errstate(over="ignore"):
        weight, sums, square_sums = (
            float(weights.sum() * (n if len(weights) == 1 else 1)),
            np.zeros(d),
            np.zeros(d),
        )
    if not weight:
        return Moments(n, 0, 0.0, sums, square_sums)
    origin = rows[np.argmax(weights)].astype(np.float64)
    add_moments(as_readonly(rows), as_readonly(weights), origin, sums, square_sums)
    with np.errstate(all="ignore"):
        squared_deviations = np.maximum(square_sums - sums / weight * sums, 0)
        nonzero_count = n if len(weights) == 1 else int(np.count_nonzero(weights))
        return Moments(n, nonzero_count, weight, origin + sums / weight, squared_deviations)
