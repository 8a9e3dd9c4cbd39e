"""List the files at a path, in a directory or matching a glob, without silently skipping any."""

import fnmatch
import os
import posixpath
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kdask.core.errors import DataError
from kdask.io.files import StorageLocation
from kdask.io.locations import (
    FILE_THREADS,
    StorageOptions,
    call_with_retry,
    is_transient_error,
    is_url,
    open_filesystem,
)
from kdask.io.redaction import redact_urls

# Temporary files, logs, checksums and documentation that are commonly stored next to data.
NON_DATA_PATH = re.compile(
    r"/(_temporary|_spark_metadata|_delta_log|__MACOSX|\.ipynb_checkpoints|\.git|\.cache)/"
    r"|/(\._|\.~lock|~\$)[^/]*$|\.(crc|md)$|/(readme|license)(\.txt)?$|_\$folder\$$|/$"
    r"|/(thumbs\.db|desktop\.ini)$",
    re.IGNORECASE,
)
# Parquet readers skip names that start with _ or ., except partitions such as _source=web.
HIDDEN_PATH = re.compile(r"/[_.][^/=]*(/|$)")


@dataclass(frozen=True, repr=False)
class Listing:
    """The files that a location resolves to."""

    storage: StorageLocation
    root: str  # the file, the directory, or the directory before a pattern's first wildcard
    paths: list[str]  # in natural order: part.2 before part.10
    is_pattern: bool

    def get_relative_name(self, path: str) -> str:
        """Return `path` relative to the root: lowercase, with a leading slash and no URL query."""
        name = (
            path.removeprefix(self.root.rstrip("/")) or f"/{posixpath.basename(redact_urls(path))}"
        )
        return name.lower()

    @cached_property
    def directories(self) -> dict[str, set[str]]:
        """The entry names of each directory that may hold a log for the listed files.

        Those are the directories from the root down to each file. If the root is a partition or
        Iceberg's data directory, they include its ancestors up to the table's directory.
        """
        root = self.root.rstrip("/")
        entries = defaultdict[str, set[str]](set)
        for path in self.paths:
            while len(path) > len(root):
                path, _, name = path.rpartition("/")
                entries[path].add(name)
        # A pattern lists only its matches, and no listing has empty directories.
        incomplete = list(entries) if self.is_pattern else [root] if self.storage.is_on_disk else []
        while re.search(r"/(data|[^/]*=[^/]*)$", root):
            incomplete.append(root := posixpath.dirname(root))
        with ThreadPoolExecutor(FILE_THREADS) as pool:
            listings = pool.map(self.list_names, incomplete)
            for directory, names in zip(incomplete, listings, strict=True):
                entries[directory].update(names)
        return dict(entries)

    def list_names(self, directory: str) -> list[str]:
        """Return the names of the entries in `directory`, or none if it cannot be listed."""

        def list_directory() -> list[str]:
            try:
                paths = self.storage.fs.ls(directory or "/", detail=False)
            except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
                if is_transient_error(error):
                    raise
                return []
            return [posixpath.basename(path.rstrip("/")) for path in paths]

        return call_with_retry(list_directory, self.storage.description, *self.storage.secrets)

    def select_data_files(self, suffix_pattern: str) -> list[str]:
        """Return the paths that may contain rows.

        Raise `DataError` for a hidden file that matches the regular expression `suffix_pattern`.
        """
        if self.paths == [self.root]:
            return self.paths
        data_paths = []
        for path in self.paths:
            name = self.get_relative_name(path)
            if NON_DATA_PATH.search(name):
                continue
            if not HIDDEN_PATH.search(name):
                data_paths.append(path)
            elif re.search(suffix_pattern, name):
                raise DataError(
                    f"{self.storage.get_redacted_url(path)} may be data or a temporary file: names "
                    "that "
                    "start with _ or . are hidden. Rename it to include it, or move it."
                )
        return data_paths


def list_files(location: str, storage_options: StorageOptions) -> Listing:
    """List the files at the absolute `location`. The listing is empty if it does not exist."""
    options = storage_options if is_url(location) else None

    def list_once() -> Listing:
        fs, path = open_filesystem(location, options)
        storage = StorageLocation(fs, redact_urls(location), (location, options))
        # In an HTTP URL, "?" starts the query.
        wildcard = re.search(r"\*" if is_url(path) else r"[*?[]", redact_urls(path))
        entry_type = None if wildcard and not storage.is_on_disk else _get_entry_type(fs, path)
        if entry_type is None and wildcard:
            root = path[: wildcard.start()].rpartition("/")[0]
            return Listing(storage, root, _sort_naturally(_expand_glob(storage, root, path)), True)
        if entry_type == "directory":
            return Listing(storage, path, _sort_naturally(_list_recursively(storage, path)), False)
        return Listing(storage, path, [path] if entry_type else [], False)

    return call_with_retry(list_once, redact_urls(location), location, options)


def _get_entry_type(fs: Any, path: str) -> str | None:
    """Return the fsspec type of `path` ("file" or "directory"), or None if it does not exist."""
    # Not `exists` or `isfile`, which return False when the store is busy or access is denied.
    try:
        return str(fs.info(os.path.realpath(path) if "local" in fs.protocol else path)["type"])
    except (FileNotFoundError, NotADirectoryError) as error:
        if is_transient_error(error) or getattr(error.__cause__, "status", 404) != 404:
            raise
        return None


def _list_recursively(storage: StorageLocation, directory: str) -> list[str]:
    """Return the paths of all files under `directory`, following symbolic links."""
    if not storage.is_on_disk:
        return list(storage.fs.find(directory))

    def raise_unless_ignored(error: OSError) -> None:
        if not NON_DATA_PATH.search(f"{error.filename.removeprefix(directory)}/."):
            raise error

    # fsspec and Arrow silently skip linked directories, broken links or unreadable directories.
    walk = os.walk(directory, onerror=raise_unless_ignored, followlinks=True)
    return [f"{parent}/{name}".replace(os.sep, "/") for parent, _, names in walk for name in names]


def _expand_glob(storage: StorageLocation, root: str, pattern: str) -> list[str]:
    """Return the files that match the glob `pattern`, and those in directories that match it."""
    from fsspec.utils import glob_translate

    if not storage.is_on_disk:
        matches = storage.fs.glob(pattern, detail=True)
        directories = [path for path, info in matches.items() if info["type"] == "directory"]
        files = set(matches).difference(directories)
        return list(
            files.union(*(_list_recursively(storage, directory) for directory in directories))
        )
    # One path segment at a time, since `glob` silently skips unreadable directories.
    matched_paths = [root]
    segments = pattern.removeprefix(root).strip("/").split("/")
    for segment in segments:
        directories = [path for path in matched_paths if os.path.isdir(path or "/")]
        if segment == "**":
            matches = re.compile(glob_translate(pattern)).match
            return [
                path
                for directory in directories
                for path in _list_recursively(storage, directory)
                if matches(path)
            ]
        matched_paths = [
            f"{directory}/{name}"
            for directory in directories
            for name in fnmatch.filter(os.listdir(directory or "/"), segment)
            if segment.startswith(".") or not name.startswith(".")
        ]
    return [
        file
        for path in matched_paths
        for file in (_list_recursively(storage, path) if os.path.isdir(path) else [path])
    ]


def _sort_naturally(paths: list[str]) -> list[str]:
    """Return `paths` sorted with runs of digits compared as numbers."""
    return sorted(paths, key=lambda path: (re.sub(r"\d+", lambda m: m[0].zfill(20), path), path))
