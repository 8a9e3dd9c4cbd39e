"""Row batches: the common representation of every input, grouped into one partition per task."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from kdask.core.types import Bools, Floats

if TYPE_CHECKING:
    import pyarrow as pa

# The value of a dropped row in a label column, by dtype kind.
FILL_VALUES = {"i": -1, "f": float("nan"), "b": False}

# A dict of tasks, or a `HighLevelGraph` where a Dask collection's annotations are to be kept.
type TaskGraph = Mapping[Any, Any]
# Dask's `get(graph, keys)`, bound to the run's client or threads.
type ComputeFunction = Callable[[Any, list[Any]], list[Any]]


@dataclass(frozen=True)
class Batch:
    """One or more consecutive rows: in input units, or in feature space after the transforms."""

    start: int  # index of the first row in the input
    features: Floats  # (n, d) float32 or float64, C-contiguous or a `csr_array`; read-only
    weights: Floats | None = None  # (n,) float64, finite and not negative
    is_unwritten: Bools | None = None  # (n,) rows that were never stored and are dropped
    metadata_columns: "pa.Table | None" = None  # IDs, categories, dates and text


# A partition is picklable and can be iterated repeatedly. It may read its batches lazily.
type Partition = Iterable[Batch]


class Labeler(Protocol):
    """Computes the named label columns that every container and label file receives."""

    @property
    def dtypes(self) -> Mapping[str, Any]:
        """The NumPy dtype of each computed column: an integer, a float or bool."""

    @property
    def names(self) -> Sequence[str]:
        """The columns to output, in order, "cluster" among them. The others are only counted."""

    def __call__(self, batch: Batch) -> Any:
        """Return the column "cluster" of `batch`."""

    def compute_columns(self, batch: Batch) -> Mapping[str, Any]:
        """Return an (n,) array for each of `dtypes`."""

    def count_rows(self, columns: Any) -> Counter[str]:
        """Return counts for `columns`, a mapping or a structured array, which writers add up."""


def concatenate_columns(labeler: Labeler, batches: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the output columns of `labeler`, concatenated over zero or more `batches`."""
    return {
        name: np.concatenate([np.empty(0, labeler.dtypes[name]), *(item[name] for item in batches)])
        for name in labeler.names
    }
