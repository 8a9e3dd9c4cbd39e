"""The transform interface, and the configuration from which transforms are fitted."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from kdask.core.batch import Batch
from kdask.core.options import Options
from kdask.core.types import Bools, Floats
from kdask.preprocessing.column_statistics import ColumnStatistics

type Names = tuple[str, ...] | None


@dataclass(frozen=True)
class PreprocessingConfig:
    """Which transforms apply to which columns. Indices count the selected numeric columns."""

    options: Options
    standardize: bool = False
    log_indices: tuple[int, ...] = ()
    sphere_indices: tuple[int, int] | None = None  # latitude and longitude
    binary_indices: tuple[int, ...] = ()  # binary columns, which are weighted as categories
    categorical_columns: tuple[str, ...] = ()  # names of metadata columns
    numeric_count: int = 0  # including the binary columns
    multimodal_indices: tuple[int, ...] = ()  # small counts whose modes no other column shows
    missing_codes: tuple[tuple[int, float], ...] = ()  # pairs of a column and a value
    periods: dict[int, float] = field(default_factory=dict)  # of the cyclic columns
    normalize: str | None = None  # "counts" or "zscore"

    def get_standardized_mask(self, width: int) -> Bools:
        """Return which of `width` features, one-hot columns included, get unit variance."""
        mask = (np.arange(width) < self.numeric_count) & self.standardize
        mask[[*self.binary_indices, *self.periods]] = False
        return mask


class Transform(ABC):
    """A row-wise map, whose result is therefore independent of chunking.

    A subclass is a frozen dataclass of arrays and plain values, which are saved with the result.
    """

    # Whether outputs are combinations of inputs. If so, centers are reported in the input columns.
    combines_features: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def fit(cls, sample: Batch, config: PreprocessingConfig) -> Self | None:
        """Return the transform fitted on `sample`, or None if `config` does not require it."""

    @abstractmethod
    def __call__(self, batch: Batch) -> Batch:
        """Return `batch` with transformed features. NaN in a row must not affect other rows."""

    def modifies_values(self, statistics: ColumnStatistics) -> bool:
        """Return whether input with these `statistics` changes, which requires another pass."""
        return True

    def inverse_transform(self, values: Floats) -> Floats:
        """Return transformed `values`, such as centers, approximately in the input's units."""
        return values

    def get_feature_names(self, names: Names) -> Names:
        """Return the names of the output features, given the input's `names`."""
        return names

    def format_summary(self) -> str | None:
        """Return a sentence for the summary, if the per-column descriptions omit this step."""
        return None
