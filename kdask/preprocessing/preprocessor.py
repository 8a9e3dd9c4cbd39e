"""The fitted preprocessing pipeline, which is saved with the result."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kdask.core.batch import Batch, Partition
from kdask.core.types import Floats
from kdask.io.matching import FittedColumns
from kdask.preprocessing.rows import MaskedBatch, RowFilter
from kdask.preprocessing.scaler import Scaler
from kdask.preprocessing.summary import REASON_TEXTS, PreprocessingSummary, Role
from kdask.preprocessing.transforms import Transform


@dataclass(frozen=True, eq=False, repr=False)
class Preprocessor(Mapping[str, str]):
    """Column selection, row filter, transforms and scaler, applied in that order.

    As a mapping, it gives what was done with each column, by name. `print` it for a summary.
    """

    columns: FittedColumns  # those that new data must have
    row_filter: RowFilter
    scaler: Scaler  # applies to the output of the transforms
    summary: PreprocessingSummary
    selected_indices: tuple[int, ...] | None = (
        None  # numeric columns of the fitted input; None is all
    )
    transforms: tuple[Transform, ...] = ()
    # The code and values of each note on how the input was interpreted. They are not saved here.
    diagnostics: tuple[tuple[str, dict[str, Any]], ...] = ()

    def transform_batch(self, batch: Batch) -> MaskedBatch:
        """Return `batch` filtered and transformed, but not scaled: the kernels apply the scaler."""
        if self.selected_indices is not None:
            batch = replace(batch, features=batch.features.take(self.selected_indices, axis=1))
        mask = self.row_filter(batch).mask
        with np.errstate(invalid="ignore"):
            for transform in self.transforms:
                batch = transform(batch)
        return MaskedBatch(replace(batch, metadata_columns=None), mask)

    def transform_partition(self, partition: Partition) -> Iterator[MaskedBatch]:
        """Yield each transformed batch of `partition` that has a usable row."""
        for batch in partition:
            rows = self.transform_batch(batch)
            if rows.row_count:
                yield rows

    def transform_and_scale(self, batch: Batch) -> Floats:
        """Return the scaled float64 features of `batch`, with NaN in rows that are dropped."""
        rows = self.transform_batch(batch)
        if rows.mask is None:
            return self.scaler.transform(rows.features)
        points = np.full(rows.batch.features.shape, np.nan)
        points[rows.mask] = self.scaler.transform(rows.features)
        return points

    def inverse_transform(self, points: Floats) -> Floats:
        """Return scaled `points`, such as centers, in the input's units."""
        values = self.scaler.inverse_transform(points)
        for transform in reversed(self.transforms):
            values = transform.inverse_transform(values)
        return values

    def for_new_data(self) -> Preprocessor:
        """Return a copy for batches that hold only `columns` and may have invalid rows."""
        return replace(
            self, selected_indices=None, row_filter=replace(self.row_filter, assume_finite=False)
        )

    @property
    def roles(self) -> dict[str, Role]:
        return self.summary.roles

    @property
    def reasons(self) -> dict[str, str]:
        """The evidence for each column's role."""
        return {name: REASON_TEXTS[code] for name, code in self.summary.reasons.items()}

    @property
    def names(self) -> tuple[str, ...] | None:
        """The names of the centers' columns, where the data has names."""
        return self.summary.names

    @property
    def clustered(self) -> tuple[str, ...]:
        return self.summary.clustered

    @property
    def described(self) -> tuple[str, ...]:
        return self.summary.described

    @property
    def logged(self) -> tuple[str, ...]:
        return self.summary.logged

    @property
    def id_column(self) -> str | None:
        return self.summary.id_column

    def format_lines(self) -> list[str]:
        """Return sentences that group the columns by their treatment."""
        steps = [transform.format_summary() for transform in self.transforms]
        return [*self.summary.format_lines(), *filter(None, steps)]

    def __getitem__(self, name: str) -> str:
        return self.summary.descriptions[str(name)]

    def __iter__(self) -> Iterator[str]:
        return iter(self.summary.descriptions)

    def __len__(self) -> int:
        return len(self.summary.descriptions)

    def __repr__(self) -> str:
        return "\n".join(self.format_lines())
