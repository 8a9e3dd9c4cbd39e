"""Latitude and longitude as Cartesian coordinates, which are continuous at the antimeridian."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kdask.core.batch import Batch
from kdask.core.types import Floats
from kdask.preprocessing.transforms.base import Names, PreprocessingConfig, Transform

# The mean radius, so that distances are in kilometers.
EARTH_RADIUS_KM = 6371.0


@dataclass(frozen=True, eq=False)
class Sphere(Transform):
    """Maps two columns of degrees to three of kilometers from the Earth's center."""

    combines_features = True

    latitude: int
    longitude: int
    min_longitude: float  # -180 or 0, the convention of the input

    @classmethod
    def fit(cls, sample: Batch, config: PreprocessingConfig) -> Self | None:
        if config.sphere_indices is None:
            return None
        latitude, longitude = config.sphere_indices
        return cls(
            latitude, longitude, 0.0 if (sample.features[:, longitude] > 180).any() else -180.0
        )

    def __call__(self, batch: Batch) -> Batch:
        angles = np.radians(batch.features, dtype=np.float64)
        latitude, longitude = angles[:, self.latitude], angles[:, self.longitude]
        axis_distance = np.cos(latitude)
        points = np.column_stack(
            [axis_distance * np.cos(longitude), axis_distance * np.sin(longitude), np.sin(latitude)]
        )
        return replace(batch, features=EARTH_RADIUS_KM * points)

    def inverse_transform(self, values: Floats) -> Floats:
        x, y, z = values.T
        degrees = np.empty((len(values), 2))
        degrees[:, self.latitude] = np.degrees(np.arctan2(z, np.hypot(x, y)))
        degrees[:, self.longitude] = (
            np.degrees(np.arctan2(y, x)) - self.min_longitude
        ) % 360 + self.min_longitude
        return degrees

    def get_feature_names(self, names: Names) -> Names:
        return "x (km)", "y (km)", "z (km)"
