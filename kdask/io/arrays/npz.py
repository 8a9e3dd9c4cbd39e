"""Sparse matrices in the .npz format of `scipy.sparse.save_npz`."""

import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from kdask.core.errors import DataError
from kdask.io.arrays.axes import Selection
from kdask.io.arrays.npy import FileArray, locate_file, read_header
from kdask.io.arrays.sparse import CompressedMatrix, SparseTable
from kdask.io.arrays.stored import ReadFunction
from kdask.io.files import StorageLocation
from kdask.io.locations import call_with_retry
from kdask.io.redaction import redact_urls
from kdask.io.table import OpenOptions, Table

# The members `format` and `shape` hold three letters and two integers.
MAX_METADATA_BYTES = 1024


def open_npz(location: str, options: OpenOptions) -> Table | None:
    """Open the sparse matrix at `location`, or return None if the file is not one."""
    description = redact_urls(location)

    def open_once() -> Table | None:
        """Open the archive without retries."""
        storage, path = locate_file(location, options)
        with storage.fs.open(path, "rb") as file:
            if not zipfile.is_zipfile(file):
                return None
            file.seek(0)
            archive = np.load(file)
            if not {"format", "shape", "data"} <= set(archive.files):
                return None
            for name in ("format", "shape"):
                member = NpzMember.from_archive(storage, path, f"{name}.npy")
                if prod(member.shape) * member.dtype.itemsize > MAX_METADATA_BYTES:
                    raise DataError(f"{description} is corrupt: {name!r} has shape {member.shape}.")
            if (sparse_format := archive["format"].astype(str).item()) not in ("csr", "csc"):
                raise DataError(
                    f"{description} has sparse format {sparse_format!r}; expected 'csr' or 'csc'. "
                    f"Pass scipy.sparse.load_npz({description!r})."
                )
            minor_size = int(archive["shape"][1 if sparse_format == "csr" else 0])
        arrays = (
            NpzMember.from_archive(storage, path, f"{name}.npy")
            for name in ("indptr", "indices", "data")
        )
        return SparseTable(
            CompressedMatrix(minor_size, *arrays),
            description,
            options,
            by_column=sparse_format == "csc",
        )

    return call_with_retry(open_once, description, location, options.storage_options)


@dataclass(frozen=True, eq=False, repr=False)
class NpzMember(FileArray):
    """A 1-D array in an .npz archive. If it is compressed, only sequential reads are fast."""

    name: str
    offset: int  # byte offset of the first value

    @classmethod
    def from_archive(cls, storage: StorageLocation, path: str, name: str) -> NpzMember:
        """Parse the header of the member `name` of the archive at `path`."""
        with _open_member(storage, path, name) as member:
            shape, _, dtype = read_header(member)
            local = storage.is_in_memory
            return cls(shape, dtype, storage.description, local, storage, path, name, member.tell())

    @contextmanager
    def open_reader(self, *, find_unstored: bool = False) -> Iterator[ReadFunction]:
        """Open the member and yield a function that reads a selection."""
        with ExitStack() as stack:
            open_member = partial(_open_member, self.storage, self.path, self.name)
            member = self.read_with_retry(lambda: stack.enter_context(open_member()))
            yield lambda selection: (
                self.read_with_retry(partial(self._read_selection, member, selection)),
                None,
            )

    def _read_selection(self, member: Any, selection: Selection) -> Any:
        """Read `selection` from the open file `member`."""
        (axis_slice,), itemsize = selection, self.dtype.itemsize
        member.seek(self.offset + axis_slice.start * itemsize)
        return np.frombuffer(
            member.read((axis_slice.stop - axis_slice.start) * itemsize), self.dtype
        )


@contextmanager
def _open_member(storage: StorageLocation, path: str, name: str) -> Iterator[Any]:
    """Open the member `name` of the zip file at `path`."""
    with (
        storage.fs.open(path, "rb") as file,
        zipfile.ZipFile(file) as archive,
        archive.open(name) as member,
    ):
        yield member
