"""Conversion of sparse input with few columns to dense rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kdask.core.batch import Batch
from kdask.preprocessing.rows import to_dense
from kdask.preprocessing.transforms.base import PreprocessingConfig, Transform

# Up to this many columns, PCA would save little time and lose information.
MAX_DENSE_COLUMNS = 128


@dataclass(frozen=True, eq=False)
class Densify(Transform):
    """Converts one batch at a time to a dense array."""

    @classmethod
    def fit(cls, sample: Batch, config: PreprocessingConfig) -> Self | None:
        sparse = not isinstance(sample.features, np.ndarray)
        return cls() if sparse and sample.features.shape[1] <= MAX_DENSE_COLUMNS else None

    def __call__(self, batch: Batch) -> Batch:
        return replace(batch, features=to_dense(batch.features))
