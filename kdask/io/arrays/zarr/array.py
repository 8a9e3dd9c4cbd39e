"""Reading selections of a Zarr array, and detecting the values in missing chunks."""

import base64
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product
from math import prod
from typing import Any

import numpy as np
import zarr

from kdask.core.errors import DataError
from kdask.core.types import Bools, Ints
from kdask.io.arrays.axes import AxisMapping, Selection
from kdask.io.arrays.encoding import Encoding, replace_masked_attributes
from kdask.io.arrays.fill_rows import MIN_RUN_ROWS, FillInfo, find_fill_values
from kdask.io.arrays.stored import ReadFunction, StoredArray, check_chunk_count
from kdask.io.arrays.zarr.buffers import read_selection, use_numpy_buffers
from kdask.io.arrays.zarr.location import StoreListing, ZarrLocation
from kdask.io.locations import call_with_retry, make_modified_error, make_not_found_error

# A chunk is decoded whole, and most codecs have the same limit.
MAX_CHUNK_BYTES = 2 * 2**30

# Chunk lengths along one axis: one length if regular, or one per chunk.
type ChunkSizes = int | tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class ZarrArray(StoredArray):
    """A handle to a Zarr array, with a snapshot of its metadata from when it was opened."""

    location: ZarrLocation
    metadata: dict[str, Any]  # without the attributes
    file_sizes: tuple[ChunkSizes, ...]  # shards, or else chunks
    chunk_sizes: tuple[ChunkSizes, ...]
    fill_value: Any
    encoding: Encoding

    @classmethod
    def from_zarr(cls, array: Any) -> ZarrArray:
        """Create a handle from the currently stored metadata of the `zarr.Array` `array`."""
        # Reopen, since the caller's object may have a stale shape.
        location = ZarrLocation.from_node(array)
        with _open_with_retry(location) as current:
            metadata = _get_metadata(current)
            file_sizes = _get_file_sizes(current, metadata)
            return cls(
                shape=current.shape,
                dtype=current.dtype,
                description=location.description,
                local=location.local,
                location=location,
                metadata=metadata,
                file_sizes=file_sizes,
                chunk_sizes=_get_inner_chunk_shape(metadata.get("codecs", ())) or file_sizes,
                fill_value=0 if current.fill_value is None else current.fill_value,
                encoding=get_encoding(current),
            )

    def check_limits(self) -> None:
        """Raise `DataError` if the chunk count or the chunk size exceeds its limit."""
        file_count = prod(map(_count_chunks, self.shape, self.file_sizes, strict=True))
        chunk_count = max(
            file_count, *map(_count_chunks, self.shape, self.chunk_sizes, strict=True)
        )
        chunk_bytes = prod(int(np.max(size)) for size in self.chunk_sizes) * self.dtype.itemsize
        check_chunk_count(chunk_count, self.description)
        if chunk_bytes > MAX_CHUNK_BYTES:
            raise DataError(
                f"A chunk of {self.description} is {chunk_bytes / 2**30:,.1f} GiB, and the limit "
                f"is {MAX_CHUNK_BYTES // 2**30} GiB. Write it with smaller chunks, or rechunk it."
            )

    def get_chunk_bounds(self, axis: int, *, by_file: bool = False) -> Ints:
        """Return the chunk boundaries along `axis`, or the shard boundaries if `by_file`."""
        sizes = (self.file_sizes if by_file else self.chunk_sizes)[axis]
        length = self.shape[axis]
        starts = np.arange(0, length, sizes) if isinstance(sizes, int) else np.cumsum((0, *sizes))
        return np.append(starts[starts < length], length)

    @contextmanager
    def open_reader(self, *, find_unstored: bool = False) -> Iterator[ReadFunction]:
        """Open the array, check its metadata, and yield a function that reads a selection."""
        # Without the metadata check, a missing store would read as fill values.
        with _open_with_retry(self.location) as array:
            self._compare_metadata(array)
            yield partial(self._read_with_mask, use_numpy_buffers(array), find_unstored)

    def get_fingerprint(self) -> str | None:
        """Return a fingerprint of the metadata and file versions, or None without a listing."""
        listing = self.location.list_files()
        file_fingerprint = listing and listing.fingerprint
        return (
            repr((self.description, self.metadata, file_fingerprint)) if file_fingerprint else None
        )

    def check_metadata(self) -> None:
        """Reopen the array, and raise `DataError` if it is missing or its metadata changed."""
        with _open_with_retry(self.location) as array:
            self._compare_metadata(array)

    def get_fill_info(
        self, axis_mapping: AxisMapping | None = None, *, is_derived: bool = False
    ) -> FillInfo:
        """Return the `FillInfo`, confirming with a read that an unlisted file is missing.

        `axis_mapping` gives the row axes. If its ndim differs from the array's, axis 0 is assumed.
        """
        listing = self.location.list_files()
        is_sharded = self.chunk_sizes != self.file_sizes
        ends_with_fill, unstored = False, None
        with _open_with_retry(self.location) as array:
            if is_derived or is_sharded:
                ends_with_fill, unstored = self._inspect_last_chunk(array)
            if (
                unstored is None
                and listing
                and (selection := self._find_unlisted_file(array, listing))
            ):
                _, unstored = self._read_with_mask(array, True, selection)
        if axis_mapping is None or len(axis_mapping.shape) != len(self.shape):
            axis_mapping = AxisMapping(self.shape, tuple(range(1, len(self.shape))))
        # Leading axes of length 1, such as a single date, do not divide the rows.
        row_axis = next(
            (i for i in axis_mapping.row_axes if axis_mapping.shape[i] > 1),
            axis_mapping.row_axes[0],
        )
        row_file_count = _count_chunks(self.shape[row_axis], self.file_sizes[row_axis])
        is_sparse_listing = listing is not None and len(listing.keys) < row_file_count
        decoded_fill = self.encoding.decode_values(np.array([self.fill_value], float))
        return FillInfo(
            value=self.fill_value,
            description=self.description,
            is_missing_value=bool(np.isnan(decoded_fill[0])),
            has_missing_chunks=unstored is not None,
            has_missing_rows=unstored is not None and is_sparse_listing and not is_derived,
            ends_with_fill=ends_with_fill,
            chunk_row_count=int(np.diff(self.get_chunk_bounds(row_axis)).max())
            * axis_mapping.get_row_stride(row_axis),
            is_derived=is_derived,
            is_listed=listing is not None and not is_sharded,
        )

    def _inspect_last_chunk(self, array: Any) -> tuple[bool, Bools | None]:
        """Return whether the array ends with fill values, and the last chunk's unstored mask."""
        selection = tuple(
            slice(*self.get_chunk_bounds(axis)[-2:].tolist()) for axis in range(array.ndim)
        )
        values, unstored = self._read_with_mask(array, True, selection)
        # Rows may run along either axis. In more dimensions, only the last value is checked.
        tails = [values[-MIN_RUN_ROWS:], values.T[-MIN_RUN_ROWS:]]
        tails = tails if values.ndim <= 2 else [values[(-1,) * values.ndim]]
        return any(self._is_fill(tail).all() for tail in tails), unstored

    def _compare_metadata(self, array: Any) -> None:
        """Raise `DataError` if the metadata of the open `array` differs from the snapshot."""
        if array.shape != self.shape:
            raise make_modified_error(
                self.description, f"its shape was {self.shape} and is {array.shape}"
            )
        if repr(_get_metadata(array)) != repr(self.metadata):  # as text, since NaN differs from NaN
            raise make_modified_error(self.description, "its metadata differs")

    def _read_with_mask(
        self, array: Any, find_unstored: bool, selection: Selection
    ) -> tuple[Any, Bools | None]:
        """Return the values of `selection` and, if `find_unstored`, a mask of missing chunks.

        The mask is None if no chunk is missing.
        """
        values = self._read_values(array, selection)
        if not (find_unstored and self._has_fill_chunk(values, selection)):
            return values, None
        # Read again with another fill value: only missing chunks change, with any sharding.
        probe_fill_value = self.dtype.type(self.fill_value != 1)
        metadata = {**array.metadata.to_dict(), "fill_value": probe_fill_value.item()}
        probe_values = self._read_values(
            zarr.Array.from_dict(array.store_path, metadata), selection
        )
        unstored = self._is_fill(values) & (probe_values == probe_fill_value)
        if not unstored.any():
            return values, None
        self.check_metadata()
        return values, unstored

    def _read_values(self, array: Any, selection: Selection) -> Any:
        """Read `selection` with retries. On failure, raise an error that names the chunk."""
        try:
            return call_with_retry(
                partial(read_selection, array, selection), self.description, *self.location.secrets
            )
        except DataError:
            self.check_metadata()
            # Zarr's error does not name the file, so read each file separately.
            for file_index, intersection in self._iter_files(selection):
                description = (
                    f"chunk {array.metadata.encode_chunk_key(file_index)} of {self.description}"
                )
                read = partial(read_selection, array, intersection)
                call_with_retry(
                    read, f"{description}, which may be corrupt", *self.location.secrets
                )
            raise

    def _is_fill(self, values: Any) -> Bools:
        """Return a mask of the `values` that equal the fill value."""
        return find_fill_values(values, self.fill_value)

    def _has_fill_chunk(self, values: Any, selection: Selection) -> bool:
        """Return whether any chunk's part of `selection` holds only the fill value."""
        starts = [
            _clip_bounds(self.get_chunk_bounds(axis), axis_slice)[:-1] - axis_slice.start
            for axis, axis_slice in enumerate(selection)
        ]
        if not self._is_fill(values[np.ix_(*starts)]).any():
            return False
        is_fill = self._is_fill(values)
        for axis, index in enumerate(starts):
            is_fill = np.logical_and.reduceat(is_fill, index, axis=axis)
        return bool(is_fill.any())

    def _iter_files(self, selection: Selection) -> Iterator[tuple[tuple[int, ...], Selection]]:
        """Yield the grid index of each file in `selection`, and their intersection."""
        axis_files = []
        for axis, axis_slice in enumerate(selection):
            bounds = self.get_chunk_bounds(axis, by_file=True)
            first = int(np.searchsorted(bounds, axis_slice.start, "right")) - 1
            slices = (slice(*pair) for pair in pairwise(_clip_bounds(bounds, axis_slice).tolist()))
            axis_files.append(list(enumerate(slices, first)))
        for axis_entries in product(*axis_files):
            yield tuple(zip(*axis_entries, strict=True))

    def _find_unlisted_file(self, array: Any, listing: StoreListing) -> Selection | None:
        """Return a one-element selection in the first file absent from `listing`, if any."""
        for file_index in np.ndindex(*map(_count_chunks, self.shape, self.file_sizes, strict=True)):
            if array.metadata.encode_chunk_key(file_index) not in listing.keys:
                starts = [
                    self.get_chunk_bounds(axis, by_file=True)[index]
                    for axis, index in enumerate(file_index)
                ]
                return tuple(slice(int(start), int(start) + 1) for start in starts)
        return None


@contextmanager
def _open_with_retry(location: ZarrLocation) -> Iterator[Any]:
    """Open the array at `location`, retrying transient errors."""

    def open_once() -> Any:
        """Open the array without retries, or raise `DataError` if it does not exist."""
        with suppress(FileNotFoundError):
            return stack.enter_context(location.open_array())
        raise make_not_found_error(location.description)

    with ExitStack() as stack:
        yield call_with_retry(open_once, location.description, *location.secrets)


def _get_metadata(array: Any) -> dict[str, Any]:
    """Return the metadata of `array` as a dict, without its attributes."""
    return {**array.metadata.to_dict(), "attributes": None}


def _get_file_sizes(array: Any, metadata: dict[str, Any]) -> tuple[ChunkSizes, ...]:
    """Return the lengths of the stored files (shards, or else chunks) along each axis."""
    if "chunk_grid" not in metadata:
        return tuple(metadata["chunks"])
    # A rectilinear grid has no `chunk_shape`.
    return tuple(
        metadata["chunk_grid"]["configuration"].get("chunk_shape") or array.write_chunk_sizes
    )


def _get_inner_chunk_shape(codecs: Any) -> tuple[ChunkSizes, ...]:
    """Return the innermost chunk shape of the sharding `codecs`, or () if unsharded."""
    for codec in codecs:
        if codec["name"] == "sharding_indexed":
            inner = codec["configuration"]
            return _get_inner_chunk_shape(inner["codecs"]) or tuple(inner["chunk_shape"])
    return ()


def _count_chunks(length: int, sizes: ChunkSizes) -> int:
    """Return the number of chunks of `sizes` along an axis of `length`."""
    return -(-length // sizes) if isinstance(sizes, int) else len(sizes)


def _clip_bounds(bounds: Ints, axis_slice: slice) -> Ints:
    """Return the start of `axis_slice`, the `bounds` inside it, and its stop."""
    low, high = np.searchsorted(bounds, [axis_slice.start + 1, axis_slice.stop])
    return np.concatenate([[axis_slice.start], bounds[low:high], [axis_slice.stop]])


def get_encoding(array: Any, *, unpacked: bool = False) -> Encoding:
    """Parse the CF attributes of a Zarr array. `unpacked`: xarray has decoded its values."""
    attributes = dict(array.attrs)
    if "_ARRAY_DIMENSIONS" in attributes and array.metadata.zarr_format == 2:
        attributes.setdefault("_FillValue", array.fill_value)
    text = attributes.get("_FillValue")
    if isinstance(text, str) and text.endswith("="):
        attributes["_FillValue"] = np.frombuffer(base64.b64decode(text), "<f8")
    return Encoding.from_attributes(
        replace_masked_attributes(attributes) if unpacked else attributes, array.dtype
    )
