"""Arrays that are read by slicing, in windows of consecutive rows.

A chunk row is a range of rows that shares no chunk with other rows. A read window is the range of
rows that a task holds in memory at once.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from kdask.core.batch import Batch
from kdask.core.errors import DataError
from kdask.core.types import Bools, Ints
from kdask.io.arrays.axes import AxisMapping, Selection
from kdask.io.arrays.encoding import Encoding
from kdask.io.arrays.fill_rows import FillInfo, IncompleteBatch
from kdask.io.arrays.table import ArrayTable
from kdask.io.dtypes import is_real_dtype
from kdask.io.locations import make_modified_error
from kdask.io.projection import BATCH_BYTES, Projection, split_range
from kdask.io.table import OpenOptions, Reader, Table

# Returns the values of a selection, and a mask of those in missing chunks (None if there are none).
type ReadFunction = Callable[[Selection], tuple[Any, Bools | None]]

# Maximum size of a read window. A window and its batches fit in a 1 GB worker.
WINDOW_BYTES = 256 * 2**20
# A chunk row is decoded once per window. Above this, rechunking is faster than one pass.
MAX_WINDOWS_PER_CHUNK_ROW = 32
# The client holds an offset for every chunk of rows, and lists every Zarr file at some 300 bytes.
MAX_CHUNKS = 10_000_000
# A row of shards up to this many batches is read whole, with one request per shard.
MAX_BATCHES_PER_SHARD_ROW = 4


@dataclass(frozen=True, eq=False, repr=False)
class StoredArray(ABC):
    """A picklable handle to an array that workers read by slicing."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    description: str
    local: bool  # only this process can read it

    @abstractmethod
    def open_reader(self, *, find_unstored: bool = False) -> AbstractContextManager[ReadFunction]:
        """Return a context manager that yields a function to read a selection.

        With `find_unstored`, the function also returns a mask of the values in missing chunks.
        """

    def get_chunk_bounds(self, axis: int, *, by_file: bool = False) -> Ints | None:
        """Return the chunk offsets along `axis`, then its length, or None if unchunked.

        With `by_file`, a sharded array returns the boundaries of its shards.
        """
        return None

    def check_limits(self) -> None:  # noqa: B027
        """Raise `DataError` if the chunks cannot be read in bounded time and memory."""

    def get_fill_info(self, axis_mapping: AxisMapping | None = None) -> FillInfo | None:
        """Return the array's `FillInfo`, or None if its format has no fill value."""
        return None

    def get_fingerprint(self) -> str | None:
        """Return a string that changes with the values, or None if metadata cannot show that."""
        return None

    def check_metadata(self) -> None:  # noqa: B027
        """Raise `DataError` if the array was removed or its metadata changed."""


@dataclass(frozen=True, eq=False, repr=False)
class MemoryArray(StoredArray):
    """A `StoredArray` over a NumPy array in this process."""

    values: Any

    @classmethod
    def from_numpy(cls, values: Any, description: str) -> MemoryArray:
        """Wrap `values` without copying. `description` names it in messages."""
        return cls(values.shape, values.dtype, description, True, values)

    def open_reader(self, *, find_unstored: bool = False) -> AbstractContextManager[ReadFunction]:
        """Return a context manager that yields a function to slice the array."""
        return nullcontext(lambda selection: (self.values[selection], None))


@dataclass(frozen=True, eq=False, repr=False)
class SliceableArray(MemoryArray):
    """A `StoredArray` over an object that loads only what is sliced, such as an h5py `Dataset`."""

    def open_reader(self, *, find_unstored: bool = False) -> AbstractContextManager[ReadFunction]:
        """Return a context manager that yields a function to load a selection."""
        return nullcontext(lambda selection: (np.asanyarray(self.values[selection]), None))

    def get_chunk_bounds(self, axis: int, *, by_file: bool = False) -> Ints | None:
        """Return the chunk boundaries along `axis`, if the object has a regular chunk shape."""
        chunks = getattr(self.values, "chunks", None)
        is_regular = isinstance(chunks, tuple) and all(isinstance(size, int) for size in chunks)
        return compute_chunk_bounds(self.shape, chunks if is_regular else None, axis)


def open_sliceable(data: Any, options: OpenOptions) -> Table | None:
    """Open a numeric array of another library without loading it, or return None for any other."""
    dtype, shape = getattr(data, "dtype", None), getattr(data, "shape", ())
    is_numeric = isinstance(dtype, np.dtype) and is_real_dtype(dtype)
    # A one-dimensional object, such as a pandas index, may not accept a tuple of slices.
    is_sliceable = hasattr(data, "__getitem__") and (len(shape) > 1 or hasattr(data, "chunks"))
    if isinstance(data, np.ndarray) or not (is_numeric and is_sliceable):
        return None
    name = f"{type(data).__module__.partition('.')[0]} {type(data).__name__}"
    array = SliceableArray.from_numpy(data, name)
    return StoredTable(array, AxisMapping.from_shape(shape, None, options.feature_dim, name))


def compute_chunk_bounds(
    shape: tuple[int, ...], chunk_shape: tuple[int, ...] | None, axis: int
) -> Ints | None:
    """Return the boundaries along `axis` for a uniform `chunk_shape`, or None without one."""
    if chunk_shape is None:
        return None
    check_chunk_count(-(-shape[axis] // chunk_shape[axis]), "The array")
    return np.append(np.arange(0, shape[axis], chunk_shape[axis]), shape[axis])


def check_chunk_count(chunk_count: int, description: str) -> None:
    """Raise `DataError` if `chunk_count` exceeds `MAX_CHUNKS`."""
    if chunk_count > MAX_CHUNKS:
        raise DataError(
            f"{description} has {chunk_count:,} chunks, and the limit is {MAX_CHUNKS:,}. "
            "Write it with larger chunks or with shards."
        )


def open_nd_array(values: Any, options: OpenOptions) -> Table | None:
    """Open a NumPy array that needs an axis mapping: with `feature_dim`, or with ndim > 2.

    Returns None for any other array.
    """
    if values.ndim <= 2 and options.feature_dim is None:
        return None
    array = MemoryArray.from_numpy(values, "NumPy array")
    axis_mapping = AxisMapping.from_shape(array.shape, None, options.feature_dim, array.description)
    return StoredTable(array, axis_mapping, encoding=Encoding.from_masked(values))


class StoredTable(ArrayTable):
    """A table whose values are sliced from a `StoredArray`."""

    def __init__(
        self,
        array: StoredArray,
        axis_mapping: AxisMapping,
        *,
        encoding: Encoding | None = None,
        dims: tuple[Hashable, ...] | None = None,
    ) -> None:
        super().__init__(array.description, axis_mapping, array.dtype, encoding=encoding, dims=dims)
        self.array = array
        self.lazy = not isinstance(array, MemoryArray)

    def create_raw_reader(self, projection: Projection, unwritten: str) -> Reader:
        """Return a reader of the undecoded columns in `projection`."""
        return WindowReader(
            self.array, self.axis_mapping, projection, find_unstored=unwritten != "keep"
        )

    def get_fill_info(self) -> FillInfo | None:
        """Return the `FillInfo` of the underlying array, if any."""
        return self.array.get_fill_info(self.axis_mapping)


class WindowReader(Reader):
    """A reader that slices `array` in chunk-aligned windows of bounded size."""

    def __init__(
        self,
        array: StoredArray,
        axis_mapping: AxisMapping,
        projection: Projection,
        *,
        find_unstored: bool,
    ) -> None:
        self.array, self.axis_mapping, self.projection = array, axis_mapping, projection
        self.find_unstored = find_unstored
        self.n_rows = axis_mapping.n_rows
        self.local = array.local
        self.columns = slice(0, axis_mapping.n_columns)
        if not self.n_rows:
            return
        array.check_limits()
        is_chunked = array.get_chunk_bounds(0) is not None
        if is_chunked and len(axis_mapping.feature_axes) == 1:
            self.columns = slice(min(projection.positions), max(projection.positions) + 1)
        self.read_bytes = (self.columns.stop - self.columns.start) * array.dtype.itemsize
        self.batch_row_count = max(1, BATCH_BYTES // max(self.read_bytes, projection.row_bytes))
        self.boundaries = self._compute_window_bounds() if is_chunked else None
        self._fingerprint = array.get_fingerprint()

    def get_partition(self, start: int, stop: int) -> WindowedPartition:
        """Return the partition of rows `start` to `stop`."""
        return WindowedPartition(
            self.array,
            self.axis_mapping,
            self.projection,
            self.columns,
            self._split_into_windows(start, stop),
            self.batch_row_count,
            self.find_unstored,
        )

    def get_fingerprint(self) -> str | None:
        """Return a fingerprint of the array and its axis mapping, if available."""
        return self._fingerprint and repr((self._fingerprint, self.axis_mapping))

    def check_unchanged(self) -> None:
        """Raise `DataError` if the array changed since it was opened."""
        self.array.check_metadata()
        if self._fingerprint and self.array.get_fingerprint() not in (self._fingerprint, None):
            reason = "its files were written or removed, as by a checkpoint in its directory"
            raise make_modified_error(self.array.description, reason)

    def _get_chunk_row_bounds(self, *, by_file: bool) -> Ints:
        """Return the first row index of each chunk row, then `n_rows`."""
        starts = np.zeros(1, np.int64)
        for axis in self.axis_mapping.row_axes:
            bounds = self.array.get_chunk_bounds(axis, by_file=by_file)
            assert bounds is not None
            check_chunk_count(len(starts) * (len(bounds) - 1), self.array.description)
            starts = np.add.outer(
                starts, bounds[:-1] * self.axis_mapping.get_row_stride(axis)
            ).ravel()
            if len(bounds) <= self.axis_mapping.shape[axis]:
                break  # chunks span several indices of this axis, so later axes cannot split
        return np.append(starts, self.n_rows)

    def _compute_window_bounds(self) -> Ints:
        """Return the chunk row boundaries, splitting chunk rows larger than `WINDOW_BYTES`."""
        chunk_row_bounds = self._get_chunk_row_bounds(by_file=True)
        # A whole shard needs only one request, so only large shards are read by inner chunk.
        if np.diff(chunk_row_bounds).max() > MAX_BATCHES_PER_SHARD_ROW * self.batch_row_count:
            chunk_row_bounds = self._get_chunk_row_bounds(by_file=False)
        row_counts = np.diff(chunk_row_bounds)
        bounds: list[Any] = [
            self.array.get_chunk_bounds(axis) for axis in range(len(self.array.shape))
        ]
        max_chunk_shape = [np.diff(axis_bounds).max() for axis_bounds in bounds]
        chunk_bytes = prod(map(int, max_chunk_shape)) * self.array.dtype.itemsize
        window_row_count = max(1, max(WINDOW_BYTES, chunk_bytes) // self.read_bytes)
        if (max_row_count := int(row_counts.max())) > MAX_WINDOWS_PER_CHUNK_ROW * window_row_count:
            feature_chunks = dict.fromkeys(self.axis_mapping.feature_axes, -1)
            chunks = tuple(feature_chunks.get(axis, "auto") for axis in range(len(max_chunk_shape)))
            raise DataError(
                f"The chunks of {self.array.description} span {max_row_count:,} rows, so reading "
                f"one row decodes {max_row_count * self.read_bytes / 1e9:,.1f} GB. Rewrite it "
                f"with row chunks: dask.array.from_array(x).rechunk({chunks}).to_zarr(new_path)."
            )
        inner_bounds = [
            range_start
            for index in np.flatnonzero(row_counts > window_row_count)
            for range_start, _ in split_range(
                int(chunk_row_bounds[index]), int(chunk_row_bounds[index + 1]), window_row_count
            )
        ]
        return np.union1d(chunk_row_bounds, np.array(inner_bounds, np.int64))

    def _split_into_windows(self, start: int, stop: int) -> list[tuple[int, int]]:
        """Split rows `start` to `stop` into windows, merging small chunk rows to batch size."""
        row_ranges = split_range(start, stop, self.batch_row_count)
        if self.boundaries is None:
            return row_ranges
        aligned_starts = self.boundaries[
            np.searchsorted(self.boundaries, [range_start for range_start, _ in row_ranges])
        ]
        return list(
            pairwise(np.union1d(aligned_starts[aligned_starts < stop], [start, stop]).tolist())
        )


@dataclass(frozen=True, eq=False, repr=False)
class WindowedPartition:
    """A partition that reads one window at a time and yields its batches."""

    array: StoredArray
    axis_mapping: AxisMapping
    projection: Projection
    columns: slice  # the columns to read
    row_ranges: list[tuple[int, int]]
    batch_row_count: int
    find_unstored: bool

    def __iter__(self) -> Iterator[Batch]:
        with self.array.open_reader(find_unstored=self.find_unstored) as read:
            for range_start, range_stop in self.row_ranges:
                for start, selection in self.axis_mapping.iter_selections(
                    range_start, range_stop, self.columns
                ):
                    yield from self._iter_batches(start, *read(selection))

    def _iter_batches(self, start: int, values: Any, unstored: Bools | None) -> Iterator[Batch]:
        """Yield the batches of a selection's `values`, whose first row index is `start`."""
        rows = self.axis_mapping.reshape_to_rows(values)
        unstored_rows = None if unstored is None else self.axis_mapping.reshape_to_rows(unstored)
        indices = [index - self.columns.start for index in self.projection.positions]
        projection = Projection.from_positions(indices, self.projection.dtype)
        row_ranges = split_range(0, len(rows), 2 * self.batch_row_count)
        for range_start, range_stop in row_ranges:
            # Copy, since a view would keep this window in memory while the next is read.
            block = rows[range_start:range_stop].copy(order="K") if len(row_ranges) > 1 else rows
            for batch in projection.iter_batches(block, start + range_start):
                if unstored_rows is None:
                    yield batch
                else:
                    mask = unstored_rows[batch.start - start :][: len(batch.features)]
                    yield IncompleteBatch(**vars(batch), unstored=mask[:, projection.positions])
