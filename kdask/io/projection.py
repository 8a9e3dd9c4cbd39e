"""The columns to read, and the conversion of an array, frame or Arrow table into batches."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from kdask.core.batch import Batch

if TYPE_CHECKING:
    import pyarrow as pa

# Large enough to hide the cost of a call, small enough that a worker holds several with ease.
BATCH_BYTES = 16 * 2**20
# Copies between layouts go in tiles that stay in the second-level cache.
TILE_BYTES = 2**18
# The estimated size of one metadata value, between a number and a short string.
METADATA_VALUE_BYTES = 32
# A sparse matrix stores a column number with each value.
INDEX_BYTES = 4


@dataclass(frozen=True)
class Projection:
    """The feature columns in order, the float dtype that holds them, and the metadata columns."""

    positions: Sequence[int]  # a range when they are consecutive, so that taking them is a view
    dtype: np.dtype[Any]
    fields: "tuple[pa.Field, ...]" = ()  # of the feature columns, if any of them is an embedding
    metadata_columns: "tuple[tuple[int, pa.Field], ...]" = ()  # each with its position
    entries_per_row: int | None = None  # about how many values a sparse row stores; None is dense
    # The index in `positions` and the name of each feature column that holds numbers as text.
    text_columns: tuple[tuple[int, str], ...] = ()

    @classmethod
    def from_positions(cls, positions: Sequence[int], dtype: Any, **kwargs: Any) -> Projection:
        """Build a projection, storing consecutive `positions` as a range."""
        if not isinstance(positions, range):
            contiguous = (
                range(positions[0], positions[0] + len(positions)) if positions else range(0)
            )
            positions = contiguous if list(positions) == list(contiguous) else tuple(positions)
        return cls(positions, np.dtype(dtype), **kwargs)

    @property
    def width(self) -> int:
        """The number of features in a row."""
        if self.fields:
            return sum(getattr(field.type, "list_size", 1) for field in self.fields)
        return len(self.positions)

    @property
    def row_bytes(self) -> int:
        """The approximate decoded size of one row."""
        if self.entries_per_row is None:
            values = self.width * self.dtype.itemsize
        else:
            values = self.entries_per_row * (self.dtype.itemsize + INDEX_BYTES)
        return max(1, values + METADATA_VALUE_BYTES * len(self.metadata_columns))

    @property
    def batch_rows(self) -> int:
        """The number of rows in a batch of `BATCH_BYTES`."""
        return max(1, BATCH_BYTES // self.row_bytes)

    @property
    def metadata_names(self) -> list[str]:
        """The names of the metadata columns."""
        return [field.name for _, field in self.metadata_columns]

    @property
    def read_positions(self) -> list[int]:
        """The position of every column that has to be read: the features, then the metadata."""
        return list(
            dict.fromkeys([*self.positions, *(index for index, _ in self.metadata_columns)])
        )

    def compact_positions(self) -> Projection:
        """Return this projection for a table that holds only the columns at `read_positions`."""
        compact_index = {position: i for i, position in enumerate(self.read_positions)}
        attributes = tuple(
            (compact_index[position], field) for position, field in self.metadata_columns
        )
        return replace(self, positions=range(len(self.positions)), metadata_columns=attributes)

    def select_metadata_columns(self, names: Collection[str]) -> Projection:
        """Return this projection with only the metadata columns in `names`."""
        attributes = tuple(
            (index, field) for index, field in self.metadata_columns if field.name in names
        )
        return replace(self, metadata_columns=attributes)

    def extract_features(self, values: Any) -> Any:
        """Return the feature columns of a dense or sparse array, copying only if necessary."""
        positions = self.positions
        selector = (
            slice(positions.start, positions.stop)
            if isinstance(positions, range)
            else list(positions)
        )
        if hasattr(values, "tocsr"):
            from scipy.sparse import csr_array

            matrix = csr_array(values, dtype=self.dtype)
            return matrix if positions == range(matrix.shape[1]) else matrix[:, selector]
        values = values.reshape(len(values), -1)
        values = (
            values[:, selector] if isinstance(selector, slice) else values.take(selector, axis=1)
        )
        if hasattr(values, "filled"):
            values = values.astype(self.dtype).filled(np.nan)
        return to_row_major(values, self.dtype)

    def iter_batches(self, data: Any, start: int) -> Iterator[Batch]:
        """Yield the batches of an array, pandas frame or Arrow table whose first row is `start`."""
        rows = getattr(data, "iloc", data)
        for low, high in split_range(0, data.shape[0], 2 * self.batch_rows):
            if hasattr(data, "columns"):
                yield self._convert_table(rows[low:high], start + low)
            else:
                yield Batch(start + low, self.extract_features(rows[low:high]))

    def _convert_table(self, table: Any, start: int) -> Batch:
        """Convert a pandas frame or Arrow table, whose first row index is `start`, to a batch."""
        from kdask.io.tables import arrow, numeric_text, vectors

        if self.fields:
            columns = [arrow.get_arrow_column(table, position) for position in self.positions]
            sparse = self.entries_per_row is not None
            values = vectors.stack_columns(columns, self.fields, self.dtype, sparse, start)
        elif hasattr(table, "iloc") and not self.text_columns:
            positions = self.positions
            selected = table.iloc[
                :,
                slice(positions.start, positions.stop)
                if isinstance(positions, range)
                else list(positions),
            ]
            values = to_row_major(selected.to_numpy(dtype=self.dtype, na_value=np.nan), self.dtype)
        else:
            by_column = np.empty((len(self.positions), len(table)), self.dtype)
            text_names = dict(self.text_columns)
            for index, position in enumerate(self.positions):
                column = arrow.get_arrow_column(table, position)
                if index in text_names:
                    column = numeric_text.convert_numeric_column(column, text_names[index])
                by_column[index] = arrow.convert_to_floats(column, self.dtype)
            values = to_row_major(by_column.T, self.dtype)
        return Batch(
            start, values, metadata_columns=arrow.build_metadata_table(table, self.metadata_columns)
        )


def to_row_major(values: Any, dtype: np.dtype[Any]) -> Any:
    """Return `values` as a C-contiguous array of `dtype`, faster than NumPy's transposing copy."""
    if values.strides[0] == values.itemsize and not values.flags.c_contiguous:
        values = interleave_blocks(values.T[:, :, None])
    return np.require(values, dtype, ["C", "A", "E"])


def interleave_blocks(blocks: Any) -> Any:
    """Convert column blocks of shape (blocks, rows, width) to shape (rows, blocks × width)."""
    count, n_rows, width = blocks.shape
    if count == 1:
        return blocks[0]
    # Viewed as one void item, each block's part of a row is copied in a single operation.
    items = blocks.view(f"V{width * blocks.itemsize}")[:, :, 0]
    rows = np.empty((n_rows, count), items.dtype)
    step = max(16, TILE_BYTES // rows.strides[0])
    for low in range(0, n_rows, step):
        rows[low : low + step] = items[:, low : low + step].T
    return rows.view(blocks.dtype)


def split_range(start: int, stop: int, max_length: int) -> list[tuple[int, int]]:
    """Split [start, stop) into the fewest near-equal ranges of at most `max_length`."""
    count = -(-(stop - start) // max_length)
    return list(pairwise(start + (stop - start) * i // max(count, 1) for i in range(count + 1)))
