"""CSR and CSC matrices whose `indptr`, `indices` and `data` are in memory or in storage."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from kdask.core.batch import Batch, ComputeFunction
from kdask.core.errors import DataError
from kdask.io.arrays.axes import AxisMapping
from kdask.io.arrays.stored import MAX_WINDOWS_PER_CHUNK_ROW, MemoryArray, ReadFunction, StoredArray
from kdask.io.columns import check_stored_column_count
from kdask.io.locations import make_modified_error
from kdask.io.projection import BATCH_BYTES, INDEX_BYTES, Projection, split_range
from kdask.io.table import OpenOptions, Reader, Table

# Size of the rows that one task collects from a CSC matrix. Transposing makes three copies.
CSC_PARTITION_BYTES = 128 * 2**20
# Conversion to CSR allocates an offset for every row, however few entries the matrix has.
MAX_CONVERTED_ROWS = 2**28


def open_matrix(matrix: Any, options: OpenOptions) -> Table:
    """Open an in-memory SciPy or pydata/sparse `matrix`, converting it to CSR."""
    if matrix.ndim > 2:
        raise DataError(
            f"The sparse array has {matrix.ndim} dimensions; expected 1 or 2. "
            "To use the last axis as features, pass x.reshape((-1, x.shape[-1]))."
        )
    if matrix.ndim == 1:
        matrix = matrix.reshape((-1, 1))
    check_stored_column_count(matrix.shape[1])
    if getattr(matrix, "format", None) != "csr" and matrix.shape[0] > MAX_CONVERTED_ROWS:
        raise DataError(
            f"The sparse matrix has {matrix.shape[0]:,} rows, and the limit for conversion to CSR "
            f"is {MAX_CONVERTED_ROWS:,}. Pass x.tocsr(), or a Dask array of sparse blocks."
        )
    rows, description = convert_to_csr(matrix), "sparse matrix"
    arrays = (
        MemoryArray.from_numpy(array, description)
        for array in (rows.indptr, rows.indices, rows.data)
    )
    table = SparseTable(CompressedMatrix(rows.shape[1], *arrays), description, options)
    table.lazy = False
    return table


def convert_to_csr(matrix: Any) -> Any:
    """Return `matrix` as a `csr_array` with sorted indices and no duplicate entries."""
    if getattr(matrix, "fill_value", 0) != 0:
        raise DataError("The sparse array's fill value is not 0. Pass x.todense().")
    rows = sparse.csr_array(matrix.to_scipy_sparse() if hasattr(matrix, "fill_value") else matrix)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


@dataclass(frozen=True, eq=False, repr=False)
class CompressedMatrix:
    """The three arrays of a CSR or CSC matrix. The major axis is rows in CSR, columns in CSC."""

    minor_size: int
    indptr: StoredArray
    indices: StoredArray
    data: StoredArray

    @property
    def major_size(self) -> int:
        """The length of the major axis."""
        return self.indptr.shape[0] - 1

    def get_fingerprint(self) -> str | None:
        """Return a fingerprint of the three arrays, or None if one of them has none."""
        fingerprints = [array.get_fingerprint() for array in (self.indptr, self.indices, self.data)]
        return None if None in fingerprints else repr(fingerprints)

    def iter_major_slices(
        self, start: int, stop: int, *, check_unwritten: bool
    ) -> Iterator[tuple[int, Any]]:
        """Yield `(first_index, csr_array)` batches for major indices `start` to `stop`.

        Raises `DataError` for invalid structure and, with `check_unwritten`, for missing chunks.
        """
        max_entry_count = BATCH_BYTES // (self.data.dtype.itemsize + INDEX_BYTES)
        with ExitStack() as stack:
            indptr, indices, data = (
                stack.enter_context(
                    array.open_reader(find_unstored=check_unwritten and array is not self.indptr)
                )
                for array in (self.indptr, self.indices, self.data)
            )
            entry_offsets = self._read_slice(indptr, start, stop + 1).astype(np.int64)
            if (
                (np.diff(entry_offsets) < 0).any()
                or entry_offsets[0] < 0
                or entry_offsets[-1] > self.data.shape[0]
            ):
                raise self.make_corruption_error("indptr is decreasing or out of bounds")
            if np.diff(entry_offsets).max(initial=0) > max(self.minor_size, max_entry_count):
                raise self.make_corruption_error(
                    "a row or column has more entries than its shape allows"
                )
            splits = np.searchsorted(
                entry_offsets, np.arange(entry_offsets[0], entry_offsets[-1], max_entry_count)
            )
            for low, high in pairwise(np.union1d(splits, [0, stop - start]).tolist()):
                first, last = int(entry_offsets[low]), int(entry_offsets[high])
                values = self._read_slice(data, first, last)
                # SciPy supports neither float16 nor non-native byte order.
                values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
                columns = self._read_slice(indices, first, last)
                if len(columns) and not 0 <= columns.min() <= columns.max() < self.minor_size:
                    raise self.make_corruption_error("an index is outside its shape")
                offsets = (entry_offsets[low : high + 1] - first).astype(np.int32)
                shape = (high - low, self.minor_size)
                csr_arrays = (values, columns.astype(np.int32, copy=False), offsets)
                yield start + low, convert_to_csr(sparse.csr_array(csr_arrays, shape=shape))

    def make_corruption_error(self, reason: str) -> DataError:
        """Return the error for an incomplete or corrupt matrix, which states `reason`."""
        return DataError(
            f"The sparse matrix at {self.data.description} is incomplete or corrupt: {reason}. "
            "Write it again."
        )

    def _read_slice(self, read: ReadFunction, start: int, stop: int) -> Any:
        """Return elements `start` to `stop` through `read`, raising if a chunk is missing."""
        values, unstored = read((slice(start, stop),)) if start < stop else (np.empty(0), None)
        # Zarr may omit a last chunk that holds only the index 0, so allow one missing element.
        if unstored is not None and unstored.sum() > 1:
            raise self.make_corruption_error("some of its entries were never stored")
        return values


class SparseTable(Table):
    """A table over a compressed `matrix`. `by_column` is true for CSC storage."""

    sparse = True

    def __init__(
        self,
        matrix: CompressedMatrix,
        description: str,
        options: OpenOptions,
        *,
        by_column: bool = False,
    ) -> None:
        self.matrix, self.description = matrix, description
        shape = matrix.major_size, matrix.minor_size
        transposed = AxisMapping.from_shape(
            shape, None, options.feature_dim, description
        ).feature_axes == (0,)
        self.by_column = by_column != transposed
        self.n_rows, self.n_columns = shape[::-1] if self.by_column else shape
        check_stored_column_count(self.n_columns)
        self.dtype = matrix.data.dtype
        self.entries_per_row = 1 + matrix.data.shape[0] // max(1, self.n_rows)

    def open_reader(
        self, projection: Projection, unwritten: str, compute: ComputeFunction
    ) -> Reader:
        """Validate the entry counts, and return a reader of the columns in `projection`."""
        matrix, check_unwritten = self.matrix, unwritten != "keep"
        for array in (matrix.indices, matrix.data, matrix.indptr):
            array.check_limits()
        with matrix.indptr.open_reader() as read:
            (n_entries,), _ = read((slice(matrix.major_size, matrix.major_size + 1),))
        if not n_entries == matrix.data.shape[0] == matrix.indices.shape[0]:
            raise matrix.make_corruption_error(
                "indptr, indices and data disagree on the number of entries"
            )
        if (
            check_unwritten
            and n_entries
            and (fill := matrix.data.get_fill_info())
            and fill.ends_with_fill
        ):
            raise matrix.make_corruption_error("its last entries were never stored")
        return SparseReader(self, projection, check_unwritten)


class SparseReader(Reader):
    """A reader of CSR batches. For CSC storage, each task scans the whole matrix."""

    def __init__(self, table: SparseTable, projection: Projection, check_unwritten: bool) -> None:
        self.matrix, self.by_column = table.matrix, table.by_column
        self.description, self.n_rows = table.description, table.n_rows
        self.projection, self.check_unwritten = projection, check_unwritten
        self.local = self.matrix.data.local
        self._fingerprint = self.matrix.get_fingerprint()
        if self.by_column and self.n_rows:
            partition_row_count = max(1, CSC_PARTITION_BYTES // projection.row_bytes)
            if (
                partition_count := -(-self.n_rows // partition_row_count)
            ) > MAX_WINDOWS_PER_CHUNK_ROW:
                raise DataError(
                    f"{self.description} is stored by column, so each of its "
                    f"{partition_count:,} tasks would read all of it. Store it as CSR: x.tocsr()."
                )
            spans = split_range(0, self.n_rows, partition_row_count)
            self.boundaries = np.append([start for start, _ in spans], self.n_rows)
            self.partition_bytes = CSC_PARTITION_BYTES // 2

    def get_partition(self, start: int, stop: int) -> SparsePartition:
        """Return the partition of rows `start` to `stop`."""
        return SparsePartition(
            self.matrix, start, stop, self.projection, self.by_column, self.check_unwritten
        )

    def get_fingerprint(self) -> str | None:
        """Return a fingerprint of the matrix's files and orientation, if available."""
        return self._fingerprint and repr((self._fingerprint, self.by_column))

    def check_unchanged(self) -> None:
        """Raise `DataError` if the matrix's files changed since it was opened."""
        if self._fingerprint and self.matrix.get_fingerprint() not in (self._fingerprint, None):
            raise make_modified_error(self.description, "its files were written or removed")


@dataclass(frozen=True, eq=False, repr=False)
class SparsePartition:
    """Rows `start` to `stop` of a compressed matrix, iterable as CSR batches."""

    matrix: CompressedMatrix
    start: int
    stop: int
    projection: Projection
    by_column: bool
    check_unwritten: bool

    def __iter__(self) -> Iterator[Batch]:
        if self.by_column:
            columns = self.matrix.iter_major_slices(
                0, self.matrix.major_size, check_unwritten=self.check_unwritten
            )
            rows = sparse.vstack(
                [block[:, self.start : self.stop] for _, block in columns]
            ).T.tocsr()
            yield from self.projection.iter_batches(rows, self.start)
        else:
            for start, rows in self.matrix.iter_major_slices(
                self.start, self.stop, check_unwritten=self.check_unwritten
            ):
                yield Batch(start, self.projection.extract_features(rows))
