"""Nearest-neighbor imputation from donors, each the mean of a small group of similar rows.

Imputing a column's mean or median puts the imputed rows on one line between the clusters, where
they form false clusters. A donor's value puts each row inside an existing cluster. Donors are
saved with the result, so they are aggregates and not single rows.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kdask.core.batch import Batch
from kdask.core.errors import DataError
from kdask.core.privacy import MIN_GROUP_ROWS
from kdask.core.types import Floats
from kdask.preprocessing.column_statistics import ColumnStatistics
from kdask.preprocessing.transforms.base import PreprocessingConfig, Transform

# The number of sampled rows from which the donors are built, within a budget of values.
MIN_SOURCE_ROWS, MAX_SOURCE_ROWS, MAX_SOURCE_VALUES = 640, 1024, 2**19
# Up to this cardinality a column is discrete, and a mean is rounded to one of its values.
MAX_DISCRETE_CARDINALITY = 12
# Distances that are held at once, few enough for the processor's cache.
BATCH_VALUES = 2**17


@dataclass(frozen=True, eq=False)
class Impute(Transform):
    """Fills a row's missing values from the donor that is nearest in its other columns."""

    donors: Floats  # (n, d) the most typical first, which fills rows that have no values
    scale: Floats  # (d,) divides each column in the distance

    @classmethod
    def fit(cls, sample: Batch, config: PreprocessingConfig) -> Self | None:
        d = sample.features.shape[1]
        is_needed = config.options.missing == "impute" or config.missing_codes
        if not (is_needed and d and isinstance(sample.features, np.ndarray)):
            return None
        count = int(np.clip(MAX_SOURCE_VALUES // d, MIN_SOURCE_ROWS, MAX_SOURCE_ROWS))
        is_finite = np.isfinite(sample.features)
        if not is_finite.any():
            raise DataError("Every value is missing, so there are none to impute from.")
        # A column that is nearly empty still needs one row that has it.
        selected = np.union1d(
            np.flatnonzero(is_finite.any(axis=1))[:count], is_finite.argmax(axis=0)
        )
        rows = np.where(is_finite[selected], sample.features[selected], np.nan).astype(np.float64)
        rows[:, ~is_finite.any(axis=0)] = 0  # an empty column becomes a constant one
        spread = np.nanstd(rows, axis=0)
        scale = np.where(spread > 0, spread, 1.0) if config.standardize else np.ones(d)
        return cls(_aggregate_neighbors(_complete_rows(rows, scale), scale), scale)

    def __call__(self, batch: Batch) -> Batch:
        incomplete = np.flatnonzero(~np.isfinite(batch.features).all(axis=1))
        if not len(incomplete):
            return batch
        values, origin = batch.features.copy(), self.donors[0]
        donors = (self.donors - origin) / self.scale
        # Summed over the is_finite columns, donor² - 2 row donor orders donors as distance does.
        terms = np.vstack([-2 * donors.T, donors.T**2])
        step = max(1, BATCH_VALUES // len(donors))
        for start in range(0, len(incomplete), step):
            indices = incomplete[start : start + step]
            is_finite = np.isfinite(values[indices])
            rows = np.where(is_finite, (values[indices] - origin) / self.scale, 0)
            # Rounded, so that ties go to the first donor however the product was summed.
            nearest = (np.hstack([rows, is_finite]) @ terms).astype(np.float32).argmin(axis=1)
            values[indices] = np.where(is_finite, values[indices], self.donors[nearest])
        return replace(batch, features=values)

    def modifies_values(self, statistics: ColumnStatistics) -> bool:
        return bool(statistics.missing_counts)

    def format_summary(self) -> str:
        return "Missing values are filled in from the most similar rows."


def _aggregate_neighbors(rows: Floats, scale: Floats) -> Floats:
    """Return the means of disjoint groups of MIN_GROUP_ROWS nearest rows (microaggregation)."""
    points = (rows - rows[0]) / scale
    # Squared distances, up to a constant in each row.
    distances = (points**2).sum(axis=1) - 2 * points @ points.T
    remaining, means = np.arange(len(rows)), []
    for _ in range(max(1, len(rows) // MIN_GROUP_ROWS)):
        nearest = np.argsort(distances[remaining[0], remaining], kind="stable")[:MIN_GROUP_ROWS]
        means.append(rows[remaining[nearest]].mean(axis=0))
        remaining = np.delete(remaining, nearest)
    donors = np.array(means)
    for index, column in enumerate(rows.T):
        values, counts = np.unique(column, return_counts=True)
        frequent = values[counts >= MIN_GROUP_ROWS]
        if len(values) <= MAX_DISCRETE_CARDINALITY and counts.max() >= MIN_GROUP_ROWS:
            donors[:, index] = frequent[np.abs(donors[:, [index]] - frequent).argmin(axis=1)]
    return donors


def _complete_rows(rows: Floats, scale: Floats) -> Floats:
    """Return `rows` imputed from each other: complete rows first, then by descending density."""
    is_finite = np.isfinite(rows)
    points = np.where(is_finite, (rows - np.nanmedian(rows, axis=0)) / scale, 0)
    squares, shared = points**2 @ is_finite.T, is_finite.astype(np.float64) @ is_finite.T
    # The mean over the columns that both rows have.
    distances = (squares + squares.T - 2 * points @ points.T) / np.maximum(shared, 1)
    distances[shared == 0] = distances.max() + 1
    # Penalize incomplete rows, which may be near by chance.
    distances += (~is_finite).mean(axis=1) * np.median(distances)
    completed = rows.copy()
    for column in np.flatnonzero(~is_finite.all(axis=0)):
        sources, targets = (
            np.flatnonzero(is_finite[:, column]),
            np.flatnonzero(~is_finite[:, column]),
        )
        nearest = sources[distances[np.ix_(targets, sources)].argmin(axis=1)]
        completed[targets, column] = rows[nearest, column]
    radii = np.quantile(distances, 0.05, axis=1)
    return completed[np.lexsort((radii, ~is_finite.all(axis=1)))]
