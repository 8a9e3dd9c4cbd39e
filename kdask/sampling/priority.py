"""Priority sampling, which selects the same rows under any chunking.

A row's priority is the hash of its index divided by its weight. The sample is every row whose
priority is below a threshold, and each has the sampling weight `max(weight, 1 / threshold)`.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from kdask.core.batch import Batch
from kdask.core.types import Floats, Ints
from kdask.preprocessing.rows import MaskedBatch

if TYPE_CHECKING:
    import pyarrow as pa

# Rows hashed at a time: small arrays are reused by the allocator, and large ones mapped anew.
SLICE_ROWS = 7_000
# Sampled strings are truncated, so that long documents do not exhaust a worker's memory.
MAX_TEXT_LENGTH = 1_000


@dataclass(frozen=True, eq=False)
class SampledRows:
    """Sampled rows, in the coordinate system of their batches: input units or feature space."""

    rows: Floats  # (n, d), sparse if the batches were
    weights: Floats  # (n,) the input's sample weights
    priorities: Floats  # (n,)
    row_indices: Ints | None = None  # (n,) each row's index in the input
    metadata_columns: "pa.Table | None" = None

    @classmethod
    def from_rows(cls, rows: MaskedBatch, seed: int, priority_threshold: float) -> SampledRows:
        """Return those of `rows` whose priority under `seed` is below `priority_threshold`."""
        batch, weights, index_slices = rows.batch, rows.weights, [np.empty(0, np.int64)]
        priority_slices: list[Floats] = [np.empty(0)]
        for start in range(0, rows.row_count, SLICE_ROWS):
            span = slice(start, start + SLICE_ROWS)
            priorities = rows.hash_rows(seed, span)
            if weights is not None:
                with np.errstate(all="ignore"):
                    priorities /= weights[span]
            selected = np.flatnonzero(priorities < priority_threshold)
            index_slices.append(start + selected)
            priority_slices.append(priorities[selected])
        indices: Ints = np.concatenate(index_slices)
        weights = np.ones(len(indices)) if weights is None else weights[indices]
        indices = indices if rows.mask is None else rows.batch_indices[indices]
        metadata = (
            None
            if batch.metadata_columns is None
            else _truncate_strings(batch.metadata_columns.take(indices))
        )
        features = batch.features[indices]
        return cls(
            features, weights, np.concatenate(priority_slices), batch.start + indices, metadata
        )

    @classmethod
    def from_samples(cls, samples: list[SampledRows], max_rows: int | None = None) -> SampledRows:
        """Concatenate `samples`, sort by priority, and keep the first `max_rows` (None: all)."""
        priorities = np.concatenate([sample.priorities for sample in samples])
        order = np.argsort(priorities, kind="stable")
        kept = order[:max_rows]
        row_indices = [sample.row_indices for sample in samples if sample.row_indices is not None]
        tables = [
            sample.metadata_columns for sample in samples if sample.metadata_columns is not None
        ]
        return cls(
            _concatenate_in_order([sample.rows for sample in samples], order)[:max_rows],
            np.concatenate([sample.weights for sample in samples])[kept],
            priorities[kept],
            np.concatenate(row_indices)[kept] if len(row_indices) == len(samples) else None,
            _concatenate_tables(tables).take(kept) if len(tables) == len(samples) else None,
        )

    def take(self, selection: Any) -> SampledRows:
        """Return the rows at `selection`: a slice, a mask or an index array."""
        return SampledRows(
            self.rows[selection],
            self.weights[selection],
            self.priorities[selection],
            None if self.row_indices is None else self.row_indices[selection],
            None
            if self.metadata_columns is None
            else self.metadata_columns.take(np.arange(len(self.weights))[selection]),
        )

    def take_below(self, priority_threshold: float) -> SampledRows:
        """Return the rows below `priority_threshold`, at least one, from a sorted sample."""
        return self.take(slice(max(1, int(np.searchsorted(self.priorities, priority_threshold)))))

    def to_batch(self) -> Batch:
        """Return the rows as a `Batch` that starts at index 0."""
        return Batch(0, self.rows, self.weights, None, self.metadata_columns)

    @property
    def nbytes(self) -> int:
        """The approximate memory used by the rows and their metadata columns."""
        rows: Any = self.rows
        feature_bytes = rows.nbytes if isinstance(rows, np.ndarray) else rows.data.nbytes * 2
        return feature_bytes + (
            0 if self.metadata_columns is None else self.metadata_columns.nbytes
        )


def compute_sampling_weights(weights: Floats, priority_threshold: float) -> Floats:
    """Return the inverse-probability weights, `max(weights, 1 / priority_threshold)`."""
    return np.maximum(weights, 1 / priority_threshold)


def _concatenate_in_order(arrays: list[Any], order: Ints) -> Floats:
    """Concatenate the dense or sparse `arrays` by row, and permute the rows by `order`."""
    if not isinstance(arrays[0], np.ndarray):
        from scipy import sparse

        return sparse.vstack(arrays, format="csr")[order]
    rows = np.empty(
        (len(order), arrays[0].shape[1]), np.result_type(*{array.dtype for array in arrays})
    )
    destinations = np.split(np.argsort(order), np.cumsum([len(array) for array in arrays]))
    for array, destination in zip(arrays, destinations, strict=False):
        rows[destination] = array
    return rows


def _truncate_strings(table: "pa.Table") -> "pa.Table":
    """Return `table` with string and dictionary columns as strings of bounded length."""
    import pyarrow as pa
    import pyarrow.compute as pc

    for index, field in enumerate(table.schema):
        # A dictionary column would retain the categories of every row in the batch.
        if pa.types.is_string(field.type) or pa.types.is_dictionary(field.type):
            text = pc.utf8_slice_codeunits(table.column(index).cast("string"), 0, MAX_TEXT_LENGTH)
            table = table.set_column(index, field.name, text)
    return table


def _concatenate_tables(tables: "list[pa.Table]") -> "pa.Table":
    """Concatenate `tables`, promoting column types that differ."""
    import pyarrow as pa

    return pa.concat_tables(tables, promote_options="permissive")
