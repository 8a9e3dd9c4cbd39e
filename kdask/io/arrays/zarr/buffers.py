"""Zarr store, codec and buffer classes that read into NumPy memory with fewer copies.

Dask workers return freed memory to the operating system, so each chunk causes new page faults.
NumPy requests huge pages, unlike the `bytes` objects that Zarr allocates. Without this module, a
run on 24 MB chunks took about 50% more CPU time under a worker's memory settings.
"""

import asyncio
import os
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
import zarr
from numcodecs import Zstd
from zarr.buffer import cpu
from zarr.codecs import ZstdCodec
from zarr.storage import LocalStore, StorePath

from kdask.io.arrays.axes import Selection

# Written to the end of an output buffer. It survives only if the decoded chunk is too short.
SENTINEL = np.frombuffer(b"not decoded", np.uint8)
# Below this many bytes or values, dispatching to a thread costs more than the work.
MIN_THREADED_SIZE = 2**16


def use_numpy_buffers(array: Any) -> Any:
    """Return `array` with NumPy-backed reads if it is on disk or has the default codecs."""
    store, metadata = array.store, array.metadata.to_dict()
    if type(store) is LocalStore:
        store = NumpyLocalStore(store.root, read_only=True)
    if [codec["name"] for codec in metadata.get("codecs", ())] == ["bytes", "zstd"]:
        serializer, zstd = metadata["codecs"]
        metadata["codecs"] = [serializer, NumpyZstdCodec(**zstd["configuration"])]
    return zarr.Array.from_dict(StorePath(store, array.path), metadata)


def read_selection(array: Any, selection: Selection) -> Any:
    """Return `array[selection]`, without a copy if `selection` is exactly one chunk."""
    buffer: Any = np.empty(
        [axis_slice.stop - axis_slice.start for axis_slice in selection], array.dtype
    )
    out = OutputBuffer(buffer)
    array.get_basic_selection(selection, out=out)
    return out.as_numpy_array() if out.whole_chunk is None else out.whole_chunk


async def _dispatch_by_size(size: int, function: Callable[..., Any], *args: Any) -> Any:
    """Return `function(*args)`, in a thread if `size` is at least `MIN_THREADED_SIZE`."""
    return function(*args) if size < MIN_THREADED_SIZE else await asyncio.to_thread(function, *args)


class NumpyLocalStore(LocalStore):
    """A `LocalStore` that reads whole files into NumPy arrays."""

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        """Return the content of `key`, or None if the file does not exist."""
        if byte_range is not None:
            return await super().get(key, prototype, byte_range)
        try:
            path = f"{self.root}/{key}"
            return cpu.Buffer(
                await _dispatch_by_size(os.path.getsize(path), np.fromfile, path, np.uint8)
            )
        except FileNotFoundError, NotADirectoryError:
            return None


class NumpyZstdCodec(ZstdCodec):
    """A Zstandard codec that decompresses into NumPy arrays."""

    async def decode(self, chunks_and_specs: Any) -> Any:
        """Decompress each chunk of `chunks_and_specs`. A missing chunk stays None."""

        def decode_chunk(chunk: Any, spec: Any) -> Any:
            """Decompress `chunk`, whose shape and dtype are in `spec`."""
            out = np.empty(prod(spec.shape) * spec.dtype.to_native_dtype().itemsize, np.uint8)
            out[-len(SENTINEL) :] = SENTINEL[: len(out)]
            Zstd().decode(chunk.as_numpy_array(), out)
            is_short = np.array_equal(out[-len(SENTINEL) :], SENTINEL[: len(out)])
            # Return a short chunk at its true length, so that Zarr raises an error.
            return (
                cpu.Buffer.from_bytes(Zstd().decode(chunk.to_bytes()))
                if is_short
                else cpu.Buffer(out)
            )

        return [
            None
            if chunk is None
            else await _dispatch_by_size(prod(spec.shape), decode_chunk, chunk, spec)
            for chunk, spec in chunks_and_specs
        ]


class OutputBuffer(cpu.NDBuffer):
    """An output buffer that keeps a reference to a chunk that fills it, instead of a copy."""

    whole_chunk: Any = None  # set if one decoded chunk covers the selection

    def __setitem__(self, key: Any, value: Any) -> None:
        target = self.as_numpy_array()[key]
        chunk = value.as_numpy_array() if isinstance(value, cpu.NDBuffer) else value
        is_compatible = np.shape(chunk) == target.shape and chunk.dtype == target.dtype
        if is_compatible and target.shape == self.shape:
            self.whole_chunk = chunk
        elif is_compatible and chunk.strides[-1] == chunk.itemsize:
            # Default chunks are a few columns wide, and copy faster as one void item per row.
            row_dtype = f"V{chunk.shape[-1] * chunk.itemsize}"
            target.view(row_dtype)[...] = chunk.view(row_dtype)
        else:
            target[...] = chunk
