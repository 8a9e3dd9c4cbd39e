"""The registry of input formats. Each reader is imported only when an input needs it."""

import fnmatch
import os
import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Any, NoReturn

import numpy as np

from kdask.core.errors import DataError
from kdask.core.formatting import format_count, format_quoted
from kdask.io.arrays.axes import AxisMapping
from kdask.io.arrays.stored import open_nd_array, open_sliceable
from kdask.io.columns import check_stored_column_count
from kdask.io.commit_logs import select_committed_files
from kdask.io.dtypes import restore_bfloat16
from kdask.io.files import StorageLocation
from kdask.io.listing import Listing, list_files
from kdask.io.locations import (
    FILE_THREADS,
    disable_http_retries,
    get_format_name,
    is_location_list,
    redact_errors,
    resolve_location,
)
from kdask.io.memory import MemoryTable
from kdask.io.redaction import redact_urls
from kdask.io.table import OpenOptions, Table, is_instance_of

# In-memory objects, as (module, class names, `opener(data, options)`).
OBJECT_FORMATS = (
    ("zarr.abc.store", ("Store",), "kdask.io.arrays.zarr.opening:open_node"),
    ("zarr", ("Array", "Group"), "kdask.io.arrays.zarr.opening:open_node"),
    ("dask.array", ("Array",), "kdask.io.collections:open_array"),
    ("dask.dataframe", ("DataFrame", "Series"), "kdask.io.tables.dask_frames:open_frame"),
    ("xarray", ("DataArray", "Dataset"), "kdask.io.arrays.xarray:open_xarray"),
    ("scipy.sparse", ("sparray", "spmatrix"), "kdask.io.arrays.sparse:open_matrix"),
    ("sparse", ("SparseArray",), "kdask.io.arrays.sparse:open_matrix"),
    ("anndata", ("AnnData",), "kdask.io.arrays.anndata:open_object"),
    ("pandas", ("DataFrame", "Series"), "kdask.io.tables.frames:open_pandas"),
    (
        "pyarrow",
        ("Table", "RecordBatch", "Array", "ChunkedArray"),
        "kdask.io.tables.frames:open_arrow",
    ),
    ("polars", ("DataFrame", "Series"), "kdask.io.tables.frames:open_polars"),
    ("datasets", ("Dataset",), "kdask.io.tables.frames:open_hugging_face"),
)
# Paths and URLs of one file or store, as (name pattern, `opener(location, options)`). An opener
# returns None to decline.
SINGLE_FORMATS = (
    (r"\.npz$", "kdask.io.arrays.npz:open_npz"),
    (r"\.h5ad$", "kdask.io.arrays.anndata:open_h5ad"),
    (r"\.(tiff?|geotiff)$", "kdask.io.arrays.geotiff:open_geotiff"),
    (r"\.nc4?(/[^/]*)?$", "kdask.io.arrays.netcdf:open_netcdf"),
    (r"\.xls[xm]/[^/]*$", "kdask.io.tables.excel:open_sheet"),
)
# Tried next, unless the name matches `FILE_FORMATS`.
ZARR_OPENER = "kdask.io.arrays.zarr.opening:open_location"
# Rows in one or more files, as (name pattern, `opener(storage, paths, options)`). Files with no
# extension use the first entry.
COMPRESSION = r"(\.(gz|bz2|xz|zst|lz4|zip))?$"
FILE_FORMATS = (
    (r"\.(parquet|parq|pq)(\.(?!npy$|zarr$)\w+)?$", "kdask.io.tables.parquet:open_parquet"),
    (rf"\.(csv|tsv|tab|txt){COMPRESSION}", "kdask.io.tables.csv.table:CsvTable"),
    (rf"\.(jsonl|ndjson|json){COMPRESSION}", "kdask.io.tables.json_lines:JsonLinesTable"),
    (r"\.xls[xm]$", "kdask.io.tables.excel:ExcelTable"),
    (r"\.npy$", "kdask.io.arrays.npy:open_npy"),
)
# A hidden file of these formats may be data. One of another format is data only next to its like.
HIDDEN_DATA_PATTERN = "|".join(pattern for pattern, _ in FILE_FORMATS[:2])
# Tables whose transaction log determines the live files, as (format name, glob of the log,
# `opener(listing, options)`). The opener is None if the format is unsupported.
LOGGED_TABLES = (
    ("Delta", "_delta_log/*", "kdask.io.tables.delta:open_delta"),
    ("Iceberg", "metadata/*.metadata.json*", None),
    ("Hudi", ".hoodie/*", None),
)
# A directory that contains one of these files is a Zarr store.
ZARR_FILES = ("zarr.json", ".zarray", ".zgroup")

# Unsupported inputs, each with the conversion that its error message suggests.
UNSUPPORTED_FILES = {
    r"\.npz$": "numpy.load({!r})[name]",
    r"\.(h5|hdf5)$": "h5py.File({!r})[name]",
    r"\.jp2$": "rioxarray.open_rasterio({!r})",
    r"\.(xls|ods)$": "pandas.read_excel({!r})",
    r"\.(feather|arrow|ipc)$": "pandas.read_feather({!r})",
    r"\.orc$": "pandas.read_orc({!r})",
}
UNSUPPORTED_OBJECTS = (
    ("builtins", ("dict",), "pandas.DataFrame(data), if it holds columns"),
    ("polars", ("LazyFrame",), "data.collect(), or the path of the files that it scans"),
    ("pyarrow.dataset", ("Dataset",), "data.to_table(), or the path of its files"),
    ("pyarrow", ("RecordBatchReader",), "data.read_all()"),
    ("duckdb", ("DuckDBPyRelation",), "data.df()"),
    ("deltalake", ("DeltaTable",), "data.to_pyarrow_table(), or its path for its last version"),
    ("datasets", ("DatasetDict",), "one of its splits, such as data['train']"),
    ("datasets", ("IterableDataset",), "datasets.Dataset.from_list(list(data))"),
    ("pyspark.sql", ("DataFrame",), "the path that data.write.parquet(path) wrote"),
)
SUPPORTED_INPUTS = (
    "an array (NumPy, Dask, Zarr, xarray, sparse, AnnData), a table (pandas, Dask, Arrow, polars), "
    "or the path or URL of Zarr, Parquet, Delta, CSV, JSON Lines, .xlsx, GeoTIFF, NetCDF, .npy or "
    ".h5ad data"
)


def open_table(data: Any, options: OpenOptions) -> Table:
    """Open `data`, any supported object, path or URL, as a `Table`."""
    if isinstance(data, str | os.PathLike) or is_location_list(data):
        items = data if isinstance(data, list | tuple) else [data]
        locations = list(map(resolve_location, items))
        storage_options = disable_http_retries(locations[0], options.storage_options)
        options = replace(options, storage_options=storage_options)
        with redact_errors(*locations, storage_options):
            if len(locations) > 1:
                return _open_location_list(locations, options)
            return _open_location(locations[0], options)
    for module, classes, opener in OBJECT_FORMATS:
        if is_instance_of(data, module, *classes) and (
            table := resolve_name(opener)(data, options)
        ):
            return table
    for module, classes, conversion in UNSUPPORTED_OBJECTS:
        if is_instance_of(data, module, *classes):
            raise DataError(f"kdask cannot cluster a {type(data).__name__}. Pass {conversion}.")
    return open_sliceable(data, options) or _open_array(data, options)


def _open_array(data: Any, options: OpenOptions) -> Table:
    """Open a NumPy array, or a sequence or array-like that converts to one."""
    # NumPy would iterate over any other object, which can take hours.
    if not (isinstance(data, Sequence) or hasattr(data, "__array__")):
        raise DataError(f"kdask cannot cluster a {type(data).__name__}. Pass {SUPPORTED_INPUTS}.")
    if shape := getattr(data, "shape", None):
        # The conversion may load the values from a file.
        mapping = AxisMapping.from_shape(shape, None, options.feature_dim, type(data).__name__)
        check_stored_column_count(mapping.n_columns)
    try:
        values = data if hasattr(data, "filled") else np.asarray(data)
    except ValueError as error:
        raise DataError(f"The rows must all have the same length. {error}") from None
    if values.dtype.names and values.ndim == 1:
        import pandas as pd

        return open_table(pd.DataFrame(values), options)
    if (dtype := restore_bfloat16(values.dtype)) is not values.dtype:
        values = values.view(dtype)
    return open_nd_array(values, options) or MemoryTable(values, "NumPy array")


def _open_location(location: str, options: OpenOptions) -> Table:
    """Open the array store, table format or table files at the absolute `location`."""
    name = get_format_name(location)
    openers = [opener for pattern, opener in SINGLE_FORMATS if re.search(pattern, name)]
    if openers and "*" in name:
        _raise_single_format_error(redact_urls(location))
    if name.endswith(".zip") or not any(re.search(pattern, name) for pattern, _ in FILE_FORMATS):
        openers.append(ZARR_OPENER)
    for opener in openers:
        if table := resolve_name(opener)(location, options):
            return table
    listing = _list_existing(location, options)
    return _open_logged_table(listing, options) or _open_files(listing.storage, [listing], options)


def _open_location_list(locations: list[str], options: OpenOptions) -> Table:
    """Open the files, directories and patterns at `locations`, in that order, as one table."""
    with ThreadPoolExecutor(FILE_THREADS) as pool:
        listings = list(pool.map(partial(_list_existing, options=options), locations))
    first = listings[0].storage
    for listing in listings:
        is_zarr = any(f"{listing.root}/{name}" in listing.paths for name in ZARR_FILES)
        if is_zarr or _open_logged_table(listing, options):
            _raise_single_format_error(listing.storage.description)
        if not first.has_file_system(listing.storage.fs):
            raise DataError(
                f"{first.description} and {listing.storage.description} are in different stores. "
                "Copy the files to one store."
            )
    description = f"{first.description} and {format_count(len(locations) - 1, 'other path')}"
    secrets = (*locations, options.storage_options)
    return _open_files(replace(first, description=description, secrets=secrets), listings, options)


def _list_existing(location: str, options: OpenOptions) -> Listing:
    """Return the listing of `location`, or raise `DataError` if it has no files."""
    listing = list_files(location, options.storage_options)
    if not listing.paths:
        raise DataError(
            f"{redact_urls(location)} does not exist, or is empty. Pass {SUPPORTED_INPUTS}."
        )
    return listing


def _raise_single_format_error(url: str) -> NoReturn:
    """Raise the error for `url`, one of several inputs in a format that is not joined."""
    raise DataError(
        f"{url} cannot be joined with other files. Pass one path: a directory, pattern or list "
        "may hold only Parquet, CSV, JSON Lines, .xlsx or .npy files."
    )


def _open_logged_table(listing: Listing, options: OpenOptions) -> Table | None:
    """Open `listing` through its transaction log, or return None if it has none.

    Raise `DataError` if the format is unsupported, or if `listing` is not exactly one table's
    directory.
    """
    if listing.paths == [listing.root]:
        return None
    storage = listing.storage
    for format_name, log, opener in LOGGED_TABLES:
        log_directory, log_pattern = log.split("/")
        tables = {
            directory
            for directory, names in listing.directories.items()
            if log_directory in names
            and fnmatch.filter(listing.list_names(f"{directory}/{log_directory}"), log_pattern)
        }
        if tables and opener is None:
            raise DataError(
                f"{storage.get_redacted_url(min(tables))} is an Apache {format_name} table, which "
                "kdask does not read: its directory also contains deleted rows. Export it as "
                "Parquet, or pass the Arrow table that its own library reads."
            )
        if opener and tables == {listing.root.rstrip("/")} and not listing.is_pattern:
            return resolve_name(opener)(listing, options)
        if tables:
            raise DataError(
                f"{storage.description} includes files of a {format_name} table, whose log "
                "determines the live files. Pass the table's own directory: "
                f"{format_quoted(map(storage.get_redacted_url, tables))}."
            )
    return None


def _find_opener(name: str) -> str | None:
    """Return the opener in `FILE_FORMATS` of the file called `name`, if there is one."""
    if not re.search(r"\.[a-z]\w*$", name.removesuffix(".snappy")):
        return FILE_FORMATS[0][1]
    return next((opener for pattern, opener in FILE_FORMATS if re.search(pattern, name)), None)


def _open_files(storage: StorageLocation, listings: list[Listing], options: OpenOptions) -> Table:
    """Open the committed data files in `listings`, which must have one format, as a table."""
    paths_by_opener: dict[str | None, list[str]] = {}
    for listing in listings:
        paths = select_committed_files(listing, listing.select_data_files(HIDDEN_DATA_PATTERN))
        if not paths:
            raise DataError(
                f"{listing.storage.description} holds no data. Pass {SUPPORTED_INPUTS}."
            )
        for path in paths:
            opener = _find_opener(listing.get_relative_name(path))
            paths_by_opener.setdefault(opener, []).append(path)
        for pattern, opener in FILE_FORMATS[2:]:
            if opener in paths_by_opener:
                listing.select_data_files(pattern)  # raises for a hidden file of this format
    if len(paths_by_opener) > 1:
        majority, minority, *_ = sorted(paths_by_opener.values(), key=len, reverse=True)
        raise DataError(
            f"{storage.description} has files of different formats, such as "
            f"{storage.get_redacted_url(majority[0])} and {storage.get_redacted_url(minority[0])}. "
            "Select one format with a pattern, such as directory/*.parquet."
        )
    ((opener, paths),) = paths_by_opener.items()
    url = storage.get_redacted_url(paths[0])
    if repeated := [path for path, count in Counter(paths).items() if count > 1]:
        raise DataError(f"{storage.get_redacted_url(repeated[0])} is listed twice. List it once.")
    if opener is not None:
        return resolve_name(opener)(storage, paths, options)
    for pattern, conversion in UNSUPPORTED_FILES.items():
        if re.search(pattern, get_format_name(url)):
            raise DataError(
                "kdask does not read this type of file. "
                f"Pass {conversion.format(url)}, or save that as "
                "Parquet or Zarr, which the workers read themselves."
            )
    if any(re.search(pattern, get_format_name(url)) for pattern, _ in SINGLE_FORMATS):
        _raise_single_format_error(url)
    raise DataError(f"kdask does not read files such as {url}. Pass {SUPPORTED_INPUTS}.")
