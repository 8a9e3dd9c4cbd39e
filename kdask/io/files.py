"""Shared parts of file-based inputs: storage access, change detection and reading by fragment."""

import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from fsspec.implementations.local import LocalFileSystem

from kdask.core.batch import Batch
from kdask.io.locations import (
    call_with_retry,
    get_files_fingerprint,
    is_transient_error,
    make_modified_error,
    make_not_found_error,
)
from kdask.io.projection import BATCH_BYTES, Projection
from kdask.io.redaction import redact_urls
from kdask.io.table import Reader

# An object store sends this much in about the time that it takes to answer a request.
CACHE_BLOCK_BYTES = 2**20


@dataclass(frozen=True, eq=False, repr=False)
class StorageLocation:
    """The fsspec file system of an input, its redacted description, and its credentials."""

    fs: Any
    description: str
    secrets: tuple[Any, ...]  # the URL and storage options, to redact from errors

    @property
    def is_on_disk(self) -> bool:
        """Whether the files are on the local file system."""
        return isinstance(self.fs, LocalFileSystem)

    @property
    def is_in_memory(self) -> bool:
        """Whether the files are in fsspec's memory file system, which is local to a process."""
        return "memory" in self.fs.protocol

    def get_redacted_url(self, path: str) -> str:
        """Return `path` for messages: a local path, or a URL without credentials."""
        return path if self.is_on_disk else redact_urls(self.fs.unstrip_protocol(path))

    def format_missing_column(self, path: str, column: str) -> str:
        """Return the error message for a file at `path` that lacks `column`."""
        url = self.get_redacted_url(path)
        return f"{url} has no column {column!r}, unlike other files. Add it there."

    def has_file_system(self, fs: Any) -> bool:
        """Return whether `fs` has the same class and options as this file system."""
        return type(fs) is type(self.fs) and fs.storage_options == self.fs.storage_options

    def open(self, path: str, *, cache_blocks: bool = False) -> Any:
        """Open `path` for binary reading, fetching only the requested bytes.

        `cache_blocks` fetches whole blocks instead, for a library that makes many small reads.
        """
        # A file system with an `fs` attribute wraps another, and manages its own cache.
        if self.is_on_disk or hasattr(self.fs, "fs"):
            return self.fs.open(path, "rb")
        if cache_blocks:
            return self.fs.open(path, "rb", cache_type="blockcache", block_size=CACHE_BLOCK_BYTES)
        # A readahead cache would fetch most of a Parquet file again for each column.
        return self.fs.open(path, "rb", cache_type="none")

    @contextmanager
    def translate_not_found(self) -> Iterator[None]:
        """Raise a `DataError` if the block cannot find a file that the client has listed."""
        try:
            yield
        except FileNotFoundError as error:
            if is_transient_error(error):
                raise
            raise make_not_found_error(self.description) from None


class FileReader(Reader):
    """A reader that detects changes to the files at `paths` from their versions."""

    def __init__(self, storage: StorageLocation, paths: list[str]) -> None:
        """Record the current versions of `paths` in `storage`."""
        self.storage = storage
        self.paths = paths
        self.local = storage.is_in_memory
        self._fingerprint = self._fetch_fingerprint()

    def get_fingerprint(self) -> str | None:
        """Return the fingerprint that the files had when they were opened."""
        return self._fingerprint

    def check_unchanged(self) -> None:
        """Raise `DataError` if any file has been rewritten since it was opened."""
        if self._fetch_fingerprint() != self._fingerprint:
            raise make_modified_error(self.storage.description, "a file was rewritten")

    def _fetch_fingerprint(self) -> str | None:
        """Return the current fingerprint of the files, or None if they have no versions."""
        storage = self.storage
        return call_with_retry(
            lambda: get_files_fingerprint(storage.fs, self.paths),
            storage.description,
            *storage.secrets,
        )


class FileFragment(NamedTuple):
    """Rows of a file that can be read independently, such as a Parquet row group."""

    path: str
    n_rows: int
    nbytes: int  # approximate decoded size
    locator: Any  # format-specific position of the rows in the file


# `decode(storage, fragments, names, batch_rows)` yields the columns `names` of consecutive
# fragments of one file, as Arrow tables of about `batch_rows` rows.
type FragmentDecoder = Callable[
    [StorageLocation, Sequence[FileFragment], list[str], int], Iterator[Any]
]


def compute_file_starts(
    storage: StorageLocation, fragments: Sequence[FileFragment]
) -> dict[str, int]:
    """Return each file's first row index, by its path relative to the files' common directory."""
    if not fragments:
        return {}
    urls = {
        fragment.path: PurePosixPath(storage.get_redacted_url(fragment.path))
        for fragment in fragments
    }
    directory = posixpath.commonpath(path.parent for path in urls.values())
    starts, row = dict[str, int](), 0
    for fragment in fragments:
        starts.setdefault(str(urls[fragment.path].relative_to(directory)), row)
        row += fragment.n_rows
    return starts


class FragmentReader(FileReader):
    """A reader of a table that is stored as file fragments."""

    def __init__(
        self,
        storage: StorageLocation,
        fragments: Sequence[FileFragment],
        names: Sequence[str],
        decode: FragmentDecoder,
        projection: Projection,
    ) -> None:
        """Read the `projection` of the columns `names` from `fragments`, using `decode`."""
        super().__init__(storage, list(dict.fromkeys(fragment.path for fragment in fragments)))
        self.fragments = [fragment for fragment in fragments if fragment.n_rows]
        self.names, self.decode, self.projection = names, decode, projection
        self.boundaries = self.row_offsets = np.cumsum(
            [0, *(fragment.n_rows for fragment in self.fragments)]
        )
        self.n_rows = int(self.row_offsets[-1])
        self.read_bytes = sum(fragment.nbytes for fragment in fragments) // max(self.n_rows, 1)

    def get_partition(self, start: int, stop: int) -> FragmentPartition:
        """Return a partition that reads rows `start` to `stop` (exclusive)."""
        first = int(np.searchsorted(self.row_offsets, start, "right")) - 1
        last = int(np.searchsorted(self.row_offsets, stop, "left"))
        row_bytes = (fragment.nbytes // fragment.n_rows for fragment in self.fragments[first:last])
        return FragmentPartition(
            self.storage,
            list(
                zip(self.row_offsets[first:last].tolist(), self.fragments[first:last], strict=True)
            ),
            [self.names[position] for position in self.projection.read_positions],
            self.decode,
            self.projection.compact_positions(),
            max(1, BATCH_BYTES // max([self.projection.row_bytes, *row_bytes])),
            range(start, stop),
        )


@dataclass(frozen=True, eq=False, repr=False)
class FragmentPartition:
    """A serializable range of rows, with the file fragments that contain them."""

    storage: StorageLocation
    fragments: list[tuple[int, FileFragment]]  # each with the index of its first row
    names: list[str]
    decode: FragmentDecoder
    projection: Projection
    batch_rows: int
    rows: range

    def __iter__(self) -> Iterator[Batch]:
        """Yield the rows in batches, resuming at the next unread row after a transient error."""
        next_row = self.rows.start
        stream: Iterator[Any] | None = None

        def read_next_table() -> Any:
            nonlocal stream
            # `stream` stays None after a failure, so that the retry reopens the file.
            current, stream = stream or self._iterate_tables(next_row), None
            table = next(current, None)
            stream = current
            return table

        while True:
            description = f"{self.storage.description} from row {next_row:,}"
            if (
                table := call_with_retry(read_next_table, description, *self.storage.secrets)
            ) is None:
                return
            yield from self.projection.iter_batches(table, next_row)
            next_row += len(table)

    def _iterate_tables(self, start: int) -> Iterator[Any]:
        """Yield Arrow tables from row `start` to the end of the range, checking row counts."""
        remaining = [
            (row, fragment) for row, fragment in self.fragments if row + fragment.n_rows > start
        ]
        for _, members in groupby(remaining, lambda member: member[1].path):
            rows, fragments = zip(*members, strict=True)
            row = rows[0]
            with self.storage.translate_not_found():
                for table in self.decode(self.storage, fragments, self.names, self.batch_rows):
                    low, high = max(row, start), min(row + len(table), self.rows.stop)
                    if low < high:
                        yield table.slice(low - row, high - low)
                    row += len(table)
            if row != rows[-1] + fragments[-1].n_rows:
                raise make_modified_error(self.storage.description, "a file's row count differs")
