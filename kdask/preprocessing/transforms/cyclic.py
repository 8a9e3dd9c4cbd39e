"""Cyclic columns, such as hours and bearings, as points on a circle."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kdask.core.batch import Batch
from kdask.core.types import Floats, Ints
from kdask.preprocessing.transforms.base import Names, PreprocessingConfig, Transform


@dataclass(frozen=True, eq=False)
class Cyclic(Transform):
    """Replaces each of `columns` with the cosine of its angle, and appends the sines.

    A circle's circumference is its period, or else it is scaled to unit variance as a whole.
    """

    combines_features = True

    columns: Ints
    periods: Floats
    radii: Floats
    origins: Floats  # centers are reported from here: 0, or minus half a period

    @classmethod
    def fit(cls, sample: Batch, config: PreprocessingConfig) -> Self | None:
        if not config.periods:
            return None
        columns, periods = np.array(list(config.periods)), np.array(list(config.periods.values()))
        values, radii = sample.features[:, columns], periods / (2 * np.pi)
        if config.standardize:
            deviations = np.nanstd(np.exp(1j * values / radii), axis=0)
            radii = 1 / np.where(deviations > 1e-9, deviations, 1)
        return cls(columns, periods, radii, np.where((values < 0).any(axis=0), -periods / 2, 0))

    def __call__(self, batch: Batch) -> Batch:
        angles = 2 * np.pi / self.periods * batch.features[:, self.columns]
        values = np.hstack([batch.features, self.radii * np.sin(angles)])
        values[:, self.columns] = self.radii * np.cos(angles)
        return replace(batch, features=values)

    def inverse_transform(self, values: Floats) -> Floats:
        restored, sines = np.hsplit(values.copy(), [-len(self.columns)])
        positions = np.arctan2(sines, restored[:, self.columns]) * self.periods / (2 * np.pi)
        restored[:, self.columns] = (positions - self.origins) % self.periods + self.origins
        return restored

    def get_feature_names(self, names: Names) -> Names:
        return names and (*names, *(f"sin({names[column]})" for column in self.columns))
