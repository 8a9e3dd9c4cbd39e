"""NetCDF files, whose variables the workers read by slice with xarray."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from threading import Lock
from typing import Any

import numpy as np

from kdask.core.errors import DataError, import_optional
from kdask.core.formatting import format_quoted
from kdask.core.types import Ints
from kdask.io.arrays.axes import Selection
from kdask.io.arrays.encoding import Encoding
from kdask.io.arrays.npy import FileArray, locate_file
from kdask.io.arrays.stored import ReadFunction, compute_chunk_bounds
from kdask.io.arrays.xarray import open_decoded_array
from kdask.io.files import StorageLocation
from kdask.io.locations import call_with_retry, split_member
from kdask.io.redaction import redact_urls
from kdask.io.table import OpenOptions, Table

# The limit for a remote file that no library can read in pieces, which the client holds in memory.
MAX_DOWNLOAD_BYTES = 2**30
HDF5_SIGNATURE = b"\x89HDF"
# The NetCDF library is not thread-safe, and xarray's own lock does not cover opening a file.
LIBRARY_LOCK = Lock()


def open_netcdf(location: str, options: OpenOptions) -> Table | None:
    """Open the variables of `file.nc`, `file.nc/name` or `file.nc/a,b`. Decline a directory."""
    file_location, member = split_member(location, "nc4?")

    def open_once() -> Table | None:
        """Read the metadata without retries."""
        storage, path = locate_file(file_location, options)
        if storage.is_on_disk and storage.fs.isdir(path):
            return None
        content = _download_if_needed(storage, path)
        with _open_dataset(storage, path, content, decode_coords="all") as dataset:
            variables = _select_variables(dataset, member, storage.description)
            first, is_stacked = variables[0], len(variables) > 1
            encodings = {variable.name: _get_encoding(variable) for variable in variables}
            dtypes = [encodings[item.name].get_decoded_dtype(item.dtype) for item in variables]
            chunk_shape = first.encoding.get("chunksizes")
            array = NetCdfArray(
                first.shape + (len(variables),) * is_stacked,
                np.result_type(*dtypes, np.float32),
                redact_urls(location),
                storage.is_in_memory or content is not None,
                storage,
                path,
                content,
                encodings,
                chunk_shape and tuple(chunk_shape) + (1,) * is_stacked,
            )
            coordinates = _load_coordinates(first)
        dims = first.dims + ("variable",) * is_stacked
        if is_stacked:
            coordinates["variable"] = list(encodings)
        has_nodata = any(encoding.declares_nodata for encoding in encodings.values())
        return open_decoded_array(array, dims, coordinates, has_nodata, options)

    return call_with_retry(open_once, redact_urls(location), location, options.storage_options)


@dataclass(frozen=True, eq=False, repr=False)
class NetCdfArray(FileArray):
    """One decoded variable, or several of the same dimensions stacked along a last axis."""

    content: bytes | None  # of a file that had to be downloaded
    encodings: dict[str, Encoding]  # by variable name
    chunk_shape: tuple[int, ...] | None

    def get_chunk_bounds(self, axis: int, *, by_file: bool = False) -> Ints | None:
        """Return the chunk boundaries along `axis`, or None if the storage is contiguous."""
        return compute_chunk_bounds(self.shape, self.chunk_shape, axis)

    def get_fingerprint(self) -> str | None:
        """Return a fingerprint of the file's version and the selected variables, if available."""
        fingerprint = super().get_fingerprint()
        return fingerprint and repr((fingerprint, self.encodings))

    @contextmanager
    def open_reader(self, *, find_unstored: bool = False) -> Iterator[ReadFunction]:
        """Yield a function that reads a selection, retrying transient errors."""
        yield lambda selection: (self.read_with_retry(partial(self._read, selection)), None)

    def _read(self, selection: Selection) -> Any:
        """Return the decoded values of `selection`."""
        names, is_stacked = list(self.encodings), len(self.encodings) > 1
        if is_stacked:
            names, selection = names[selection[-1]], selection[:-1]
        with _open_dataset(self.storage, self.path, self.content, decode_cf=False) as dataset:
            stored = {name: dataset.variables[name][selection].to_numpy() for name in names}
        decoded = [
            self.encodings[name].decode_values(values.astype(self.dtype, copy=False))
            for name, values in stored.items()
        ]
        return np.stack(decoded, axis=-1) if is_stacked else decoded[0]


@contextmanager
def _open_dataset(
    storage: StorageLocation, path: str, content: bytes | None, **options: Any
) -> Iterator[Any]:
    """Open the file at `path`, or its downloaded `content`, without decoding values or times."""
    xarray = import_optional("xarray")
    import_optional("netCDF4")
    options |= {"mask_and_scale": False, "decode_times": False, "decode_timedelta": False}
    with LIBRARY_LOCK, ExitStack() as stack:
        source, engine = content or path, "netcdf4"
        if content is None and not storage.is_on_disk:
            source, engine = stack.enter_context(storage.open(path, cache_blocks=True)), "h5netcdf"
        yield stack.enter_context(
            xarray.open_dataset(source, engine=engine, create_default_indexes=False, **options)
        )


def _download_if_needed(storage: StorageLocation, path: str) -> bytes | None:
    """Return the content of a remote file, or None if it can be read in pieces."""
    if storage.is_on_disk:
        return None
    # Only h5netcdf reads slices of a file object, and only in the NetCDF-4 format.
    has_h5netcdf = find_spec("h5netcdf") and find_spec("h5py")
    if has_h5netcdf and storage.fs.cat_file(path, 0, len(HDF5_SIGNATURE)) == HDF5_SIGNATURE:
        return None
    if (size := storage.fs.size(path) or 0) > MAX_DOWNLOAD_BYTES:
        raise DataError(
            f"{storage.description} has {size:,} bytes, and the limit for a NetCDF file that is "
            f"downloaded whole is {MAX_DOWNLOAD_BYTES:,}. Copy it to a disk that the workers can "
            "read. A remote file is read in pieces only in the NetCDF-4 format, with h5netcdf "
            "and h5py installed."
        )
    return bytes(storage.fs.cat_file(path))


def _select_variables(dataset: Any, member: str, description: str) -> list[Any]:
    """Return the numeric variables that `member` lists, or all if it is empty."""
    numeric = {
        str(name): variable
        for name, variable in dataset.data_vars.items()
        if variable.ndim and variable.dtype.kind in "biuf"
    }
    if not numeric:
        raise DataError(f"{description} has no numeric variables in its root group.")
    names = list(dict.fromkeys(member.split(",") if member else numeric))
    if unknown := [name for name in names if name not in numeric]:
        raise DataError(
            f"{description} has no numeric variable {format_quoted(unknown)}. "
            f"It has {format_quoted(numeric)}."
        )
    if len({numeric[name].dims for name in names}) > 1:
        largest = max(names, key=lambda name: numeric[name].size)
        raise DataError(
            f"The variables {format_quoted(names)} of {description} differ in their dimensions. "
            f"Add one to the path, or several with commas: {f'{description}/{largest}'!r}."
        )
    return [numeric[name] for name in names]


def _get_encoding(variable: Any) -> Encoding:
    """Return the CF encoding of `variable`, including the format's default fill value."""
    defaults = {}
    # Unwritten elements hold this value. By convention, one-byte types have none.
    if variable.dtype.itemsize > 1:
        fill_values = import_optional("netCDF4").default_fillvals
        defaults["_FillValue"] = fill_values[variable.dtype.str[1:]]
    return Encoding.from_attributes(defaults | variable.attrs, variable.dtype)


def _load_coordinates(variable: Any) -> dict[Any, Any]:
    """Return the scalar and one-dimensional coordinates of `variable`, in memory."""
    large = [name for name, coordinate in variable.coords.items() if coordinate.ndim > 1]
    coordinates = variable.drop_vars(large).coords.to_dataset().load()
    # Units such as "months since" have no calendar dates, and stay numbers.
    with suppress(ValueError):
        coordinates = import_optional("xarray").decode_cf(coordinates).load()
    return dict(coordinates.variables)
