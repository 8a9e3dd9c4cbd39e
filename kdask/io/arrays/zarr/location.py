"""Picklable locations of Zarr arrays and groups, and listings of their files."""

import hashlib
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import cloudpickle
import zarr
from zarr.storage import FsspecStore, LocalStore, MemoryStore, WrapperStore, ZipStore

from kdask.core.errors import DataError
from kdask.io.arrays.zarr.bfloat16 import register_bfloat16
from kdask.io.locations import call_with_retry, get_file_version, resolve_location
from kdask.io.redaction import redact_urls

RECTILINEAR_FLAG = "array.rectilinear_chunks"


@dataclass(frozen=True)
class StoreListing:
    """The keys that a store lists. A listing may be incomplete, so it proves no file missing."""

    keys: frozenset[str]
    fingerprint: str | None  # changes with any file; None if a file has no version


@dataclass(frozen=True, eq=False, repr=False)
class ZarrLocation:
    """The store and path of a Zarr array or group, from which it can be reopened."""

    store: Any  # a Zarr store, or the path of a zip file
    path: str  # within the store
    zarr_format: Any
    description: str
    local: bool = False  # only this process can read it
    rectilinear: bool = False  # its chunks vary in size

    @classmethod
    def from_node(cls, node: Any) -> ZarrLocation:
        """Return the location of the Zarr array or group `node`."""
        store, local = node.store, False
        inner = _unwrap_store(store)
        if isinstance(inner, LocalStore):
            # In another working directory, a relative path would read as fill values.
            inner.root = inner.root.absolute()
            root = resolve_location(inner.root)
        elif isinstance(inner, ZipStore) and inner.path is not None:
            root = resolve_location(inner.path)
            # A zip file has no central directory until it is closed, so workers cannot open it.
            local = not zipfile.is_zipfile(root)
            store = store if local else root
        elif isinstance(inner, FsspecStore):
            fs = getattr(inner.fs, "sync_fs", inner.fs)
            is_zip = fs.protocol == "zip"
            root = redact_urls(fs.of.full_name if is_zip else fs.unstrip_protocol(inner.path))
            local = root.startswith("memory://")
        else:
            in_memory = isinstance(inner, MemoryStore)
            local = in_memory or not _is_serializable(node)
            root = "in-memory Zarr array" if in_memory else f"Zarr array in {type(inner).__name__}"
        description = f"{root}/{node.path}" if node.path else root
        chunk_grid = node.metadata.to_dict().get("chunk_grid", {})
        rectilinear = chunk_grid.get("name") == "rectilinear"
        return cls(store, node.path, node.metadata.zarr_format, description, local, rectilinear)

    @property
    def secrets(self) -> tuple[Any, ...]:
        """The values that may hold credentials, to redact from errors."""
        inner = _unwrap_store(self.store)
        options = getattr(getattr(inner, "fs", None), "storage_options", None)
        return options, getattr(inner, "path", None)

    @contextmanager
    def open_array(self) -> Iterator[Any]:
        """Open the array with its currently stored metadata."""
        register_bfloat16()
        if self.rectilinear:
            # The caller enabled this to open the array, but Zarr's config does not reach workers.
            zarr.config.set({RECTILINEAR_FLAG: True})
        is_zip = isinstance(self.store, str)
        store = ZipStore(self.store, mode="r") if is_zip else self.store
        # Zarr would copy a writable store to open it with "r", which not every store can do.
        mode: Any = "r" if store.read_only else "r+"
        array = zarr.open_array(store, path=self.path, mode=mode, zarr_format=self.zarr_format)
        try:
            yield array
        finally:
            if is_zip:
                store.close()

    def list_files(self) -> StoreListing | None:
        """List the array's files, or return None if listing is unsupported or denied."""
        try:
            versions = call_with_retry(
                self._get_file_versions, f"the list of files in {self.description}", *self.secrets
            )
        except DataError:
            return None
        if not versions:
            return None
        digest = hashlib.sha256()
        for key in sorted(versions):
            digest.update(f"{key} {versions[key]}".encode())
        return StoreListing(
            frozenset(versions), None if None in versions.values() else digest.hexdigest()
        )

    def _get_file_versions(self) -> dict[str, str | None]:
        """Return a version (CRC, mtime or ETag) for each key, which Zarr's listing omits."""
        inner = _unwrap_store(self.store)
        prefix = f"{self.path}/" if self.path else ""
        if isinstance(self.store, str):
            with zipfile.ZipFile(self.store) as archive:
                files = [file for file in archive.infolist() if file.filename.startswith(prefix)]
            return {file.filename.removeprefix(prefix): str(file.CRC) for file in files}
        if isinstance(inner, LocalStore):
            root = os.path.join(inner.root, prefix)
            paths = (
                os.path.join(directory, name)
                for directory, _, names in os.walk(root, followlinks=True)
                for name in names
            )
            return {path.removeprefix(root): _format_file_version(os.stat(path)) for path in paths}
        # A web server's index pages, where it has any, need not list every file.
        if not isinstance(inner, FsspecStore) or re.search("https?://", self.description):
            return {}
        fs = getattr(inner.fs, "sync_fs", None) or type(inner.fs)(
            *inner.fs.storage_args, **{**inner.fs.storage_options, "asynchronous": False}
        )
        fs.invalidate_cache()
        root = f"{inner.path.rstrip('/')}/{prefix}"
        entries = fs.find(root, detail=True)
        return {
            name.removeprefix(root): get_file_version(details) for name, details in entries.items()
        }


def _unwrap_store(store: Any) -> Any:
    """Return `store` without its `WrapperStore` layers."""
    while isinstance(store, WrapperStore):
        store = store._store  # the accessor that WrapperStore documents
    return store


def _is_serializable(node: Any) -> bool:
    """Return whether a pickled copy of the store, as a worker receives it, still holds `node`.

    An open file or a writable Icechunk session cannot be pickled, and the copy of an in-memory
    Icechunk repository is empty.
    """
    try:
        store = cloudpickle.loads(cloudpickle.dumps(node.store))
        zarr.open(store, path=node.path, mode="r" if store.read_only else "r+")
    except Exception:  # each store raises its own error type
        return False
    return True


def _format_file_version(status: os.stat_result) -> str:
    """Return a version string from the size and modification time in `status`."""
    return f"{status.st_size} {status.st_mtime_ns}"
