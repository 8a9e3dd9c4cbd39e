"""Logarithms of long-tailed amounts."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kdask.core.batch import Batch
from kdask.core.types import Floats, Ints
from kdask.preprocessing.transforms.base import PreprocessingConfig, Transform


@dataclass(frozen=True, eq=False)
class Logarithm(Transform):
    """Maps x to sign(x) log(1 + |x| / offset), which zeros and negative amounts also have.

    The offset is a small value of the column itself, so its unit does not matter.
    """

    columns: Ints
    offsets: Floats

    @classmethod
    def fit(cls, sample: Batch, config: PreprocessingConfig) -> Self | None:
        if not config.log_indices:
            return None
        offsets = [_estimate_offset(sample.features[:, column]) for column in config.log_indices]
        return cls(np.array(config.log_indices), np.array(offsets))

    def __call__(self, batch: Batch) -> Batch:
        values = batch.features.astype(np.float64)
        amounts = values[:, self.columns]
        values[:, self.columns] = np.copysign(np.log1p(np.abs(amounts) / self.offsets), amounts)
        return replace(batch, features=values)

    def inverse_transform(self, values: Floats) -> Floats:
        restored, logs = values.copy(), values[:, self.columns]
        restored[:, self.columns] = np.copysign(np.expm1(np.abs(logs)) * self.offsets, logs)
        return restored


def _estimate_offset(values: Floats) -> float:
    """Return the offset for a sampled column: the value below which the map is about linear."""
    positive = values[np.isfinite(values) & (values > 0)]
    if not len(positive):
        return 1.0
    # Zeros must land beside the small amounts: far below them, they would be a cluster.
    # The more of them there are, the less of the small amounts is stretched.
    if zero_count := np.count_nonzero(values <= 0):
        return float(np.quantile(positive, np.clip(2 * zero_count / len(values), 0.1, 0.75)))
    return float(np.quantile(positive, 0.01)) / 4
