"""Opening a Zarr array, group, store, path or URL as a table."""

import posixpath
import re
from functools import partial
from typing import Any

import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore, WrapperStore, ZipStore

from kdask.core.errors import DataError
from kdask.core.formatting import format_quoted
from kdask.io.arrays.axes import AxisMapping
from kdask.io.arrays.stored import StoredTable
from kdask.io.arrays.zarr.array import ZarrArray
from kdask.io.arrays.zarr.bfloat16 import register_bfloat16
from kdask.io.arrays.zarr.location import ZarrLocation
from kdask.io.locations import StorageOptions, call_with_retry, is_url, open_filesystem
from kdask.io.redaction import redact_urls
from kdask.io.table import OpenOptions, Table

# Attributes that conventionally hold column names.
NAME_ATTRIBUTES = ("columns", "column_names", "feature_names")


def open_location(location: str, options: OpenOptions) -> Table | None:
    """Open the Zarr node at the path or URL `location`, or return None if there is none."""

    def open_once() -> Any:
        """Open the node without retries."""
        return _find_node(*_resolve_store(location, options.storage_options))

    node = call_with_retry(open_once, redact_urls(location), location, options.storage_options)
    return None if node is None else open_node(node, options)


def open_node(node: Any, options: OpenOptions) -> Table:
    """Open `node`, a Zarr array, group or store, with its column names and coordinates."""
    if isinstance(node, Store):
        store = node
        node = call_with_retry(lambda: _find_node(store, ""), "the Zarr store")
        if node is None:
            raise DataError("The Zarr store holds no array.")
    if isinstance(node, zarr.Group):
        return _open_group(node, options)
    array = ZarrArray.from_zarr(node)
    array.check_limits()
    dims = getattr(node.metadata, "dimension_names", None) or node.attrs.get("_ARRAY_DIMENSIONS")
    dims = tuple(dims) if dims and all(dims) else None
    axis_mapping = AxisMapping.from_shape(array.shape, dims, options.feature_dim, array.description)
    table = StoredTable(array, axis_mapping, encoding=array.encoding, dims=dims)
    table.names = call_with_retry(
        lambda: _read_column_names(array.location, axis_mapping, dims),
        array.description,
        *array.location.secrets,
    )
    if axis_mapping.is_multidimensional and (row_dims := table.row_dims):
        sizes = dict(zip(row_dims, axis_mapping.row_shape, strict=True))
        table.set_coordinates(partial(_read_coordinates, array.location, sizes))
    return table


class SignedStore(WrapperStore[FsspecStore]):
    """A store that appends a URL `query`, such as a signature, to every request."""

    def __init__(self, store: FsspecStore, query: str) -> None:
        super().__init__(store)
        self.query = query

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        """Return the content of `key`, requested with the query string."""
        return await super().get(f"{key}?{self.query}", prototype, byte_range)


def _resolve_store(location: str, storage_options: StorageOptions) -> tuple[Any, str]:
    """Return the store that contains `location`, and the path within the store."""
    signed = re.fullmatch(r"(.*https?://[^?]*)\?(.*)", location)
    base_url, query = signed.groups() if signed else (location, "")
    archive, zipped, inner_path = f"{base_url}/".partition(".zip/")
    if not is_url(location):
        store = (
            ZipStore(f"{archive}.zip", mode="r") if zipped else LocalStore(location, read_only=True)
        )
        return store, inner_path.strip("/")
    options = storage_options or {}
    if not zipped and query:
        return SignedStore(_open_url_store(base_url, options), query), ""
    if zipped and not location.startswith("zip:"):
        options = options if "::" in location else {location.partition("://")[0]: options}
        location = f"zip::{archive}.zip{'?' if query else ''}{query}"
    return _open_url_store(location, options), inner_path.strip("/")


def _open_url_store(url: str, options: dict[str, Any]) -> FsspecStore:
    """Return a read-only store for `url`, which may be chained. `options` go to fsspec."""
    if "::" not in url:
        return FsspecStore.from_url(url, options, read_only=True)
    # A caching file system reports its target's async support, but is synchronous.
    fs, path = open_filesystem(url, options)
    wrapped = AsyncFileSystemWrapper(fs, asynchronous=True)
    # Before fsspec 2026.9, a zip file raises KeyError for a member that it lacks.
    not_found_errors = (FileNotFoundError, IsADirectoryError, NotADirectoryError, KeyError)
    return FsspecStore(wrapped, read_only=True, path=path, allowed_exceptions=not_found_errors)


def _find_node(store: Any, path: str) -> Any:
    """Return the array or group at `path` in `store`, or None if there is none."""
    register_bfloat16()
    try:
        return zarr.open(store, path=path, mode="r" if store.read_only else "r+")
    except FileNotFoundError, NotADirectoryError:
        return None


def _open_group(group: Any, options: OpenOptions) -> Table:
    """Open a `group` that encodes an AnnData or a sparse matrix, or raise `DataError`."""
    location, encoding = ZarrLocation.from_node(group), group.attrs.get("encoding-type")
    if encoding not in ("anndata", "csr_matrix", "csc_matrix"):
        raise _make_group_error(group, location)
    from kdask.io.arrays import anndata

    if encoding == "anndata":
        open_table = partial(
            anndata.open_group, group, location.description, ZarrArray.from_zarr, options
        )
    else:
        open_table = partial(anndata.open_element, group, ZarrArray.from_zarr, options)
    return call_with_retry(open_table, location.description, *location.secrets)


def _make_group_error(group: Any, location: ZarrLocation) -> DataError:
    """Return the error for a plain `group`, which lists its arrays."""

    def list_arrays() -> list[str]:
        """Return the paths of the group's arrays, by descending ndim."""
        members = group.members(max_depth=None)
        entries = [(-node.ndim, name) for name, node in members if isinstance(node, zarr.Array)]
        return [name for _, name in sorted(entries)]

    names = call_with_retry(
        list_arrays, f"the members of the group {location.description}", *location.secrets
    )
    if not names:
        return DataError(f"{location.description} is a Zarr group that holds no arrays.")
    path = "" if location.local else f" or '{location.description}/{names[0]}'"
    return DataError(
        f"This is a Zarr group, not an array. It holds {format_quoted(names)}. Pass one of them, "
        "such "
        f"as group[{names[0]!r}]{path}."
    )


def _read_column_names(
    location: ZarrLocation, axis_mapping: AxisMapping, dims: tuple[str, ...] | None
) -> tuple[str, ...] | None:
    """Return column names from the array's attributes or a string coordinate, if any."""
    with location.open_array() as array:
        for attribute in NAME_ATTRIBUTES:
            labels = array.attrs.get(attribute)
            if isinstance(labels, list | tuple) and len(labels) == axis_mapping.n_columns:
                return tuple(map(str, labels))
        if not dims or len(axis_mapping.feature_axes) != 1:
            return None
        labels = _find_coordinate(location, array, dims[axis_mapping.feature_axes[0]])
        if (
            labels is None
            or labels.shape != (axis_mapping.n_columns,)
            or labels.dtype.kind not in "OSTU"
        ):
            return None
        return tuple(x.decode() if isinstance(x, bytes) else str(x) for x in labels[:].tolist())


def _read_coordinates(location: ZarrLocation, sizes: dict[str, int]) -> dict[str, Any]:
    """Return the coordinate values of the dimensions in `sizes` whose lengths match."""

    def read_once() -> dict[str, Any]:
        """Read the coordinates without retries."""
        with location.open_array() as array:
            coordinates = {dim: _find_coordinate(location, array, dim) for dim in sizes}
            return {
                dim: labels[:]
                for dim, labels in coordinates.items()
                if labels is not None and labels.shape == (sizes[dim],)
            }

    return call_with_retry(
        read_once, f"the coordinates of {location.description}", *location.secrets
    )


def _find_coordinate(location: ZarrLocation, array: Any, dim: str) -> Any:
    """Return the sibling of `array` named `dim`, xarray's coordinate array, or None."""
    store, path = array.store, posixpath.dirname(array.path)
    if not array.path and isinstance(store, LocalStore):
        store = LocalStore(store.root.parent, read_only=True)
    elif not array.path and isinstance(store, FsspecStore):
        store = FsspecStore(store.fs, read_only=True, path=posixpath.dirname(store.path))
    try:
        node = call_with_retry(
            partial(_find_node, store, posixpath.join(path, dim)),
            location.description,
            *location.secrets,
        )
    except DataError:
        return None  # access to an array may not include its siblings
    return node if isinstance(node, zarr.Array) else None
