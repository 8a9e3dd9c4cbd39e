"""Row-wise normalization: of counts by their total, and of curves by their level and amplitude."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kdask.core.batch import Batch
from kdask.core.errors import DataError
from kdask.core.types import Floats
from kdask.preprocessing.transforms.base import PreprocessingConfig, Transform

# A count matrix has at least this many columns: genes, species or words.
MIN_COUNT_COLUMNS = 100
# Its columns differ in abundance by at least this coefficient of variation, and its rows' totals
# by the second. Otherwise a row's total is no nuisance, and may be what separates the clusters.
MIN_COLUMN_VARIATION, MIN_TOTAL_VARIATION = 0.5, 0.1
# Its largest count is at least this, which ratings and survey answers do not reach.
MIN_LARGEST_COUNT = 11


def are_raw_counts(values: Any) -> bool:
    """Return whether sampled rows, dense or sparse, are counts whose totals differ.

    Among counts, 1 is more frequent than 2, and so on. Pixels and ratings do not have that decay.
    """
    if values.shape[1] < MIN_COUNT_COLUMNS:
        return False
    is_dense = isinstance(values, np.ndarray)
    if is_dense and (values[0] % 1 > 0).any():
        return False
    cells = values[values != 0] if is_dense else values.data[values.data != 0]
    cells = cells[np.isfinite(cells)]
    if cells.max(initial=0) < MIN_LARGEST_COUNT or cells.min() < 0 or (cells % 1).any():
        return False
    frequencies = np.bincount(np.minimum(cells, 1024).astype(np.intp))[1:1024]
    if frequencies.argmax() > 1 or frequencies[1] > 1.1 * frequencies[0] or not frequencies[1]:
        return False
    values = np.nan_to_num(values, posinf=0) if is_dense else values
    column_sums, totals = (values.sum(axis=axis, dtype=np.float64) for axis in (0, 1))
    column_sums, totals = column_sums[column_sums > 0], totals[totals > 0]
    return bool(
        column_sums.std() > MIN_COLUMN_VARIATION * column_sums.mean()
        and totals.std() > MIN_TOTAL_VARIATION * totals.mean()
    )


@dataclass(frozen=True, eq=False)
class NormalizeCounts(Transform):
    """Scales each row to the sum `total`, then takes log(1 + x). Sparse rows stay sparse."""

    total: float  # the sample's median

    @classmethod
    def fit(cls, sample: Batch, config: PreprocessingConfig) -> Self | None:
        if config.normalize != "counts":
            return None
        if (sample.features < 0).sum():
            raise DataError('normalize="counts" takes counts, and the data has negative values.')
        totals = sample.features.sum(axis=1, dtype=np.float64)
        totals = totals[np.isfinite(totals) & (totals > 0)]
        return cls(float(np.median(totals)) if len(totals) else 1.0)

    def __call__(self, batch: Batch) -> Batch:
        values: Any = batch.features.copy()
        totals = values.sum(axis=1, dtype=np.float64)
        factors = self.total / np.where(totals > 0, totals, 1)
        is_dense = isinstance(values, np.ndarray)
        cells = values if is_dense else values.data
        cells *= factors[:, None] if is_dense else np.repeat(factors, np.diff(values.indptr))
        np.log1p(np.maximum(cells, 0, out=cells), out=cells)
        return replace(batch, features=values)

    def inverse_transform(self, values: Floats) -> Floats:
        return np.expm1(np.maximum(values, 0))

    def format_summary(self) -> str:
        return (
            f"Each row's counts are scaled to a total of {self.total:,.0f}, then log-transformed. "
            "normalize=False clusters the raw counts."
        )


@dataclass(frozen=True, eq=False)
class NormalizeZScore(Transform):
    """Gives each row mean 0 and standard deviation 1. A constant row becomes zeros."""

    @classmethod
    def fit(cls, sample: Batch, config: PreprocessingConfig) -> Self | None:
        if config.normalize != "zscore":
            return None
        if not isinstance(sample.features, np.ndarray) or sample.features.shape[1] < 2:
            raise DataError('normalize="zscore" takes dense rows of at least two numeric columns.')
        return cls()

    def __call__(self, batch: Batch) -> Batch:
        # Subtracting the first value leaves a constant row exactly zero.
        values = np.subtract(batch.features, batch.features[:, :1], dtype=np.float64)
        values -= values.mean(axis=1, keepdims=True)
        deviations = values.std(axis=1, keepdims=True)
        return replace(batch, features=values / np.where(deviations > 0, deviations, 1))

    def format_summary(self) -> str:
        return "Each row is scaled to mean 0 and standard deviation 1."
