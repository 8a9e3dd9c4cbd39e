"""GeoTIFF files, which the workers read by window with rasterio."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import Any

import numpy as np

from kdask.core.errors import import_optional
from kdask.core.types import Ints
from kdask.io.arrays.axes import Selection
from kdask.io.arrays.npy import FileArray, locate_file
from kdask.io.arrays.stored import ReadFunction, compute_chunk_bounds
from kdask.io.arrays.xarray import open_decoded_array
from kdask.io.files import StorageLocation
from kdask.io.locations import call_with_retry
from kdask.io.redaction import redact_urls
from kdask.io.table import OpenOptions, Table

DIMS = ("band", "y", "x")
# The name under which GDAL requests a remote file, so that it never sees the URL's credentials.
REMOTE_NAME = "raster.tif"
# `warnings.catch_warnings` changes the state of the whole process.
WARNINGS_LOCK = Lock()


def open_geotiff(location: str, options: OpenOptions) -> Table:
    """Open the GeoTIFF at the path or URL `location` as a (band, y, x) array."""
    masks = import_optional("rasterio.enums").MaskFlags

    def open_once() -> Table:
        """Read the metadata without retries."""
        storage, path = locate_file(location, options)
        with _open_raster(storage, path) as raster:
            has_nodata = any(masks.all_valid not in flags for flags in raster.mask_flag_enums)
            is_packed = set(raster.scales) != {1} or set(raster.offsets) != {0}
            array = GeoTiffArray(
                (raster.count, *raster.shape),
                np.result_type(*raster.dtypes, np.float64 if is_packed else np.float32),
                storage.description,
                storage.is_in_memory,
                storage,
                path,
                (1, *raster.block_shapes[0]),
            )
            coordinates = _compute_coordinates(raster)
        return open_decoded_array(array, DIMS, coordinates, has_nodata, options)

    return call_with_retry(open_once, redact_urls(location), location, options.storage_options)


@dataclass(frozen=True, eq=False, repr=False)
class GeoTiffArray(FileArray):
    """The bands of a GeoTIFF, after scale and offset, with NaN for nodata and masked pixels."""

    chunk_shape: tuple[int, ...]

    def get_chunk_bounds(self, axis: int, *, by_file: bool = False) -> Ints | None:
        """Return the boundaries of the tiles or strips along `axis`."""
        return compute_chunk_bounds(self.shape, self.chunk_shape, axis)

    @contextmanager
    def open_reader(self, *, find_unstored: bool = False) -> Iterator[ReadFunction]:
        """Yield a function that reads a selection, retrying transient errors."""
        yield lambda selection: (self.read_with_retry(partial(self._read, selection)), None)

    def _read(self, selection: Selection) -> Any:
        """Return the decoded values of `selection`."""
        bands, *window = selection
        # Closing the file after each window also frees its blocks in GDAL's cache.
        with _open_raster(self.storage, self.path) as raster:
            values = raster.read(
                raster.indexes[bands],
                window=tuple((axis_slice.start, axis_slice.stop) for axis_slice in window),
                masked=True,
            )
            values = values.astype(self.dtype).filled(np.nan)
            values *= np.array(raster.scales[bands], self.dtype)[:, None, None]
            values += np.array(raster.offsets[bands], self.dtype)[:, None, None]
        return values


@contextmanager
def _open_raster(storage: StorageLocation, path: str) -> Iterator[Any]:
    """Open the file at `path` in `storage` as a rasterio dataset."""
    rasterio = import_optional("rasterio")

    def open_remote(name: str, mode: str = "rb") -> Any:
        """Open the remote file. GDAL also asks for sidecar files, which are not read."""
        if name != REMOTE_NAME:
            raise FileNotFoundError(name)
        return storage.open(path, cache_blocks=True)

    storage.fs.info(path)  # GDAL would report a missing file or a busy store as a corrupt file
    name, opener = (path, None) if storage.is_on_disk else (REMOTE_NAME, open_remote)
    with ExitStack() as stack:
        with WARNINGS_LOCK, warnings.catch_warnings():
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            # Under another driver, such as VRT, the file could refer to other files and URLs.
            raster = stack.enter_context(rasterio.open(name, driver="GTiff", opener=opener))
        yield raster


def _compute_coordinates(raster: Any) -> dict[str, Any]:
    """Return the bands, pixel centers and reference system of `raster`, in rioxarray's form."""
    coordinates: dict[str, Any] = {"band": list(raster.indexes)}
    transform = raster.transform
    if not (transform.is_identity or transform.b or transform.d):
        coordinates["y"] = transform.f + transform.e * (np.arange(raster.height) + 0.5)
        coordinates["x"] = transform.c + transform.a * (np.arange(raster.width) + 0.5)
    if raster.crs:
        geotransform = " ".join(map(str, transform.to_gdal()))
        attributes = {"crs_wkt": raster.crs.to_wkt(), "GeoTransform": geotransform}
        coordinates["spatial_ref"] = ((), 0, attributes)
    return coordinates
