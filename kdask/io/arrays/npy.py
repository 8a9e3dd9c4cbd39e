""".npy files: memory-mapped on disk, and read by byte range from a URL."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np

from kdask.core.errors import DataError
from kdask.core.types import Ints
from kdask.io.arrays.axes import AxisMapping, Selection
from kdask.io.arrays.stored import ReadFunction, StoredArray, StoredTable
from kdask.io.dtypes import get_standard_dtype, is_real_dtype, restore_bfloat16
from kdask.io.files import StorageLocation
from kdask.io.locations import (
    FILE_THREADS,
    call_with_retry,
    get_files_fingerprint,
    is_transient_error,
    make_modified_error,
    open_filesystem,
)
from kdask.io.redaction import redact_urls
from kdask.io.table import OpenOptions, Table


def open_npy(storage: StorageLocation, paths: list[str], options: OpenOptions) -> Table:
    """Open the .npy files at `paths` as one array, joined along their first row axis."""

    def open_file(path: str) -> NpyFile:
        """Read the header of one file, retrying transient errors."""
        url = storage.get_redacted_url(path)
        read_file = partial(NpyFile.from_file, replace(storage, description=url), path)
        return call_with_retry(read_file, url, *storage.secrets)

    with ThreadPoolExecutor(FILE_THREADS) as pool:
        files = list(pool.map(open_file, paths))
    axis_mapping = AxisMapping.from_shape(
        files[0].shape, None, options.feature_dim, files[0].description
    )
    if len(files) == 1:
        return StoredTable(files[0], axis_mapping)
    array = NpyShards.from_files(storage, files, axis_mapping.row_axes[0])
    return StoredTable(array, replace(axis_mapping, shape=array.shape))


def locate_file(location: str, options: OpenOptions) -> tuple[StorageLocation, str]:
    """Return the storage and path of the file at `location`, which must exist."""
    fs, path = open_filesystem(location, options.storage_options)
    try:
        fs.info(path)
    except FileNotFoundError as error:
        if is_transient_error(error):
            raise
        raise DataError(f"{redact_urls(location)} does not exist.") from None
    return StorageLocation(fs, redact_urls(location), (location, options.storage_options)), path


def read_header(file: Any) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Read the .npy header of `file`, and return `(shape, fortran_order, dtype)`."""
    npy_format = np.lib.format
    is_version_1 = npy_format.read_magic(file) == (1, 0)
    return (npy_format.read_array_header_1_0 if is_version_1 else npy_format.read_array_header_2_0)(
        file
    )


@dataclass(frozen=True, eq=False, repr=False)
class FileArray(StoredArray):
    """An array stored in the single file at `path` in `storage`."""

    storage: StorageLocation
    path: str

    def get_fingerprint(self) -> str | None:
        """Return a fingerprint of the file's metadata, or None if it is unavailable."""
        return self.read_with_retry(lambda: get_files_fingerprint(self.storage.fs, [self.path]))

    def read_with_retry(self, read: Any) -> Any:
        """Return `read()`, retrying transient errors and converting the rest to `DataError`."""

        def read_once() -> Any:
            """Call `read` without retries."""
            with self.storage.translate_not_found():
                return read()

        return call_with_retry(read_once, self.description, *self.storage.secrets)


@dataclass(frozen=True, eq=False, repr=False)
class NpyFile(FileArray):
    """An array in a .npy file."""

    fortran_order: bool
    offset: int  # byte offset of the first value
    file_size: int

    @classmethod
    def from_file(cls, storage: StorageLocation, path: str) -> NpyFile:
        """Parse the header of the file at `path`, and check that the file is not truncated."""
        with storage.open(path) as file:
            shape, fortran_order, dtype = read_header(file)
            offset = file.tell()
        size, description = storage.fs.size(path), storage.description
        if dtype.kind != "O" and size < offset + prod(shape) * dtype.itemsize:
            raise DataError(
                f"{description} is truncated: {size:,} bytes is too small for shape {shape}."
            )
        local, dtype = storage.is_in_memory, restore_bfloat16(dtype)
        return cls(shape, dtype, description, local, storage, path, fortran_order, offset, size)

    @contextmanager
    def open_reader(self, *, find_unstored: bool = False) -> Iterator[ReadFunction]:
        """Yield a function that reads a selection by memory map or by byte range."""
        read = self._read_memmap if self.storage.is_on_disk else self._read_byte_ranges
        yield lambda selection: (self.read_with_retry(partial(read, selection)), None)

    def _read_memmap(self, selection: Selection) -> Any:
        """Return a copy of `selection` from the memory-mapped file."""
        # Accessing a mapped page past the end of the file raises SIGBUS.
        if self.storage.fs.size(self.path) != self.file_size:
            raise make_modified_error(self.description, "its size differs")
        # Remap and copy on each read, or resident pages would count toward worker memory.
        order: Any = "F" if self.fortran_order else "C"
        return np.array(
            np.memmap(self.path, self.dtype, "r", self.offset, self.shape, order)[selection]
        )

    def _read_byte_ranges(self, selection: Selection) -> Any:
        """Return `selection`, with one request for each contiguous byte range."""
        step = -1 if self.fortran_order else 1
        shape, selection = self.shape[::step], selection[::step]
        lengths = [axis_slice.stop - axis_slice.start for axis_slice in selection]
        # Values are contiguous in the file from the last partially selected axis on.
        split_axis = max(
            (axis for axis in range(len(shape)) if lengths[axis] < shape[axis]), default=0
        )
        outer_indices = product(
            *(range(axis_slice.start, axis_slice.stop) for axis_slice in selection[:split_axis])
        )
        inner_index = [axis_slice.start for axis_slice in selection[split_axis:]]
        flat_indices = np.array(
            [
                np.ravel_multi_index((*outer_index, *inner_index), shape)
                for outer_index in outer_indices
            ]
        )
        starts = self.offset + flat_indices * self.dtype.itemsize
        stops = starts + prod(lengths[split_axis:]) * self.dtype.itemsize
        paths = [self.path] * len(starts)
        responses = self.storage.fs.cat_ranges(
            paths, starts.tolist(), stops.tolist(), on_error="raise"
        )
        for error in (response for response in responses if isinstance(response, BaseException)):
            raise error  # asynchronous file systems ignore `on_error`
        values = np.frombuffer(b"".join(responses), self.dtype).reshape(lengths)
        return values.T if self.fortran_order else values


@dataclass(frozen=True, eq=False, repr=False)
class NpyShards(StoredArray):
    """Several .npy `files`, joined along `axis`."""

    storage: StorageLocation
    files: list[NpyFile]
    axis: int
    bounds: Ints  # the offset of each file along `axis`, then the total length

    @classmethod
    def from_files(cls, storage: StorageLocation, files: list[NpyFile], axis: int) -> NpyShards:
        """Join `files`, or raise `DataError` if their other axes differ."""
        first = files[0]
        before, after = first.shape[:axis], first.shape[axis + 1 :]
        for file in files:
            has_rows = len(file.shape) > axis and is_real_dtype(file.dtype)
            if not has_rows or (file.shape[:axis], file.shape[axis + 1 :]) != (before, after):
                raise DataError(
                    f"{file.description} has shape {file.shape} and type {file.dtype}, and "
                    f"{first.description} has shape {first.shape}. To be joined, files must hold "
                    f"numbers and differ only in axis {axis}. Select such files with a pattern."
                )
        if len(first.shape) == 1 and all(file.shape == first.shape != (1,) for file in files):
            raise DataError(
                f"Each file of {storage.description} has shape {first.shape}, which may be one "
                "row or part of one column. Save them as one file, with numpy.stack for rows or "
                "numpy.concatenate for a column."
            )
        bounds = np.cumsum([0, *(file.shape[axis] for file in files)])
        dtype = np.result_type(*{get_standard_dtype(file.dtype) for file in files})
        shape = (*before, int(bounds[-1]), *after)
        return cls(shape, dtype, storage.description, first.local, storage, files, axis, bounds)

    def get_fingerprint(self) -> str | None:
        """Return a fingerprint of the files' metadata, or None if it is unavailable."""
        paths = [file.path for file in self.files]
        return self.files[0].read_with_retry(lambda: get_files_fingerprint(self.storage.fs, paths))

    @contextmanager
    def open_reader(self, *, find_unstored: bool = False) -> Iterator[ReadFunction]:
        """Yield a function that reads a selection from the files that it intersects."""
        yield lambda selection: (self._read(selection), None)

    def _read(self, selection: Selection) -> Any:
        """Return the values of `selection`."""
        start, stop, blocks = selection[self.axis].start, selection[self.axis].stop, []
        lows, highs = (np.clip(edges, start, stop) for edges in (self.bounds[:-1], self.bounds[1:]))
        for index in np.flatnonzero(lows < highs):
            offset, local_selection = self.bounds[index], list(selection)
            local_selection[self.axis] = slice(lows[index] - offset, highs[index] - offset)
            with self.files[index].open_reader() as read:
                values, _ = read(tuple(local_selection))
            blocks.append(values.astype(self.dtype, copy=False))
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, self.axis)
