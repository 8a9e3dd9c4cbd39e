"""Conversion of codes for a missing value, such as 99 on a scale of 1 to 5, to NaN."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kdask.core.batch import Batch
from kdask.core.types import Floats, Ints
from kdask.preprocessing.transforms.base import PreprocessingConfig, Transform


@dataclass(frozen=True, eq=False)
class MissingCodes(Transform):
    """Replaces `codes[i]` in column `columns[i]` with NaN, which `Impute` then fills."""

    columns: Ints
    codes: Floats

    @classmethod
    def fit(cls, sample: Batch, config: PreprocessingConfig) -> Self | None:
        if not config.missing_codes:
            return None
        return cls(*map(np.array, zip(*config.missing_codes, strict=True)))

    def __call__(self, batch: Batch) -> Batch:
        values = batch.features.copy()
        for column, code in zip(self.columns, self.codes, strict=True):
            values[values[:, column] == code, column] = np.nan
        return replace(batch, features=values)
