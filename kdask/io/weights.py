"""Partitions that attach sample weights to batches, from a column or from a separate input."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kdask.core.batch import Batch, Partition
from kdask.core.errors import DataError
from kdask.core.types import Bools, Floats
from kdask.io.table import is_instance_of


def align_to_index(weights: Any, index: Any, name: str) -> Any:
    """Return pandas `weights` reordered to match the data's `index`, if the labels are equal.

    `name` is the argument that they were passed as, for the error message.
    """
    if index is None or not is_instance_of(weights, "pandas", "Series", "DataFrame"):
        return weights
    # A Dask frame's index is no larger than these weights, which are in memory.
    index = index.compute() if hasattr(index, "compute") else index
    if len(index) != len(weights) or weights.index.equals(index):
        return weights
    if not index.isin(weights.index).all():
        return weights
    if not weights.index.is_unique:
        raise DataError(
            f"{name} has the data's index in another order, and its labels repeat. Put the "
            f"values in the order of the rows, and pass {name}.to_numpy()."
        )
    return weights.reindex(index) if index.is_unique else weights


@dataclass(frozen=True, eq=False, repr=False)
class TrailingColumnsPartition:
    """A partition that moves an array's last columns from the features to metadata columns.

    `names` has the name of each such column: sample weights, IDs and described columns.
    """

    partition: Partition
    names: tuple[str, ...]

    def __iter__(self) -> Iterator[Batch]:
        import pyarrow as pa

        for batch in self.partition:
            features: Any = batch.features[:, : -len(self.names)]
            trailing: Any = batch.features[:, -len(self.names) :]
            if hasattr(features, "toarray"):
                trailing = trailing.toarray()
            else:
                features = np.ascontiguousarray(features)
            columns = dict(zip(self.names, trailing.T.astype(np.float64), strict=True))
            if batch.metadata_columns is not None:
                metadata = batch.metadata_columns
                columns = dict(zip(metadata.column_names, metadata.columns, strict=True)) | columns
            yield replace(batch, features=features, metadata_columns=pa.table(columns))


@dataclass(frozen=True, eq=False, repr=False)
class ColumnWeightedPartition:
    """A partition that takes its sample weights from the metadata column `name`."""

    partition: Partition
    name: str

    def __iter__(self) -> Iterator[Batch]:
        from kdask.io.tables.arrow import convert_to_floats, is_number

        for batch in self.partition:
            assert batch.metadata_columns is not None
            column, others = (
                batch.metadata_columns[self.name],
                batch.metadata_columns.drop_columns(self.name),
            )
            if not is_number(column.type) and column.type != "bool":
                raise DataError(
                    f"sample_weight={self.name!r} has type {column.type}; expected numbers."
                )
            batch = replace(batch, metadata_columns=others if others.num_columns else None)
            yield _attach_weights(
                batch, convert_to_floats(column, np.dtype(np.float64)), batch.is_unwritten
            )


@dataclass(frozen=True, eq=False, repr=False)
class WeightedPartition:
    """A partition that takes its sample weights from the one-column partition `weights`.

    Both partitions cover the same rows, but their batch boundaries may differ.
    """

    partition: Partition
    weights: Partition

    def __iter__(self) -> Iterator[Batch]:
        weight_batches = iter(self.weights)
        current = next(weight_batches)
        for batch in self.partition:
            row_count = batch.features.shape[0]
            weights = np.empty(row_count)
            is_unwritten = (
                np.zeros(row_count, bool)
                if batch.is_unwritten is None
                else batch.is_unwritten.copy()
            )
            filled = 0
            while filled < row_count:
                if batch.start + filled == current.start + len(current.features):
                    current = next(weight_batches)
                offset = batch.start + filled - current.start
                count = min(row_count - filled, len(current.features) - offset)
                weights[filled : filled + count] = current.features[offset : offset + count, 0]
                if current.is_unwritten is not None:
                    is_unwritten[filled : filled + count] |= current.is_unwritten[
                        offset : offset + count
                    ]
                filled += count
            yield _attach_weights(batch, weights, is_unwritten if is_unwritten.any() else None)


def _attach_weights(batch: Batch, weights: Floats, is_unwritten: Bools | None) -> Batch:
    """Return `batch` with validated `weights`, which are zero where `is_unwritten` is true."""
    weights = np.ascontiguousarray(weights, np.float64)
    if is_unwritten is not None:
        weights = np.where(is_unwritten, 0.0, weights)
    is_valid = np.isfinite(weights) & (weights >= 0)
    if not is_valid.all():
        row = int(is_valid.argmin())
        raise DataError(
            f"sample_weight is {weights[row]} in row {batch.start + row:,}. Weights must be finite "
            "and non-negative; a weight of 0 excludes a row."
        )
    return replace(batch, weights=weights, is_unwritten=is_unwritten)
