"""xarray `DataArray` and `Dataset` input: in memory, Dask-backed or lazily indexed."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from kdask.core.errors import DataError, import_optional
from kdask.core.formatting import format_quoted
from kdask.core.types import Ints
from kdask.io.arrays.axes import AxisMapping
from kdask.io.arrays.derived import get_fill_info, get_selection_encoding
from kdask.io.arrays.encoding import Encoding, replace_masked_attributes
from kdask.io.arrays.fill_rows import FillInfo
from kdask.io.arrays.references import find_references, find_zarr_arrays
from kdask.io.arrays.stored import (
    MemoryArray,
    ReadFunction,
    StoredArray,
    StoredTable,
    compute_chunk_bounds,
)
from kdask.io.arrays.table import ArrayTable
from kdask.io.collections import DaskArrayTable
from kdask.io.columns import convert_labels_to_names
from kdask.io.dtypes import is_real_dtype
from kdask.io.locations import call_with_retry
from kdask.io.table import OpenOptions, Table

DESCRIPTION = "xarray DataArray"
# The attributes that xarray applies when it decodes.
APPLIED_ATTRIBUTES = ("scale_factor", "add_offset", "_Unsigned", "_FillValue", "missing_value")


def open_xarray(data: Any, options: OpenOptions) -> Table:
    """Open the `DataArray` or `Dataset` `data`, keeping its names and coordinates."""
    if hasattr(data, "data_vars"):
        data = _stack_variables(data, options.feature_dim)
        options = replace(options, feature_dim=options.feature_dim if data.ndim > 2 else None)
    sources = _find_sources(data)
    encoding = _get_encoding(data, sources)
    table: ArrayTable
    if data.chunks is not None:
        table = DaskArrayTable(
            data.data, sources, options, description=DESCRIPTION, encoding=encoding, dims=data.dims
        )
    else:
        axis_mapping = AxisMapping.from_shape(
            data.shape, data.dims, options.feature_dim, DESCRIPTION
        )
        table = StoredTable(
            _open_array(data, sources), axis_mapping, encoding=encoding, dims=data.dims
        )
    return _attach_coordinates(table, data)


def open_decoded_array(
    array: StoredArray,
    dims: tuple[Hashable, ...],
    coordinates: dict[Any, Any],
    has_nodata: bool,
    options: OpenOptions,
) -> Table:
    """Open `array` as a `DataArray` with `dims` and `coordinates` would be. Its nodata is NaN."""
    placeholder = np.broadcast_to(np.False_, array.shape)
    template = import_optional("xarray").DataArray(placeholder, coordinates, dims)
    axis_mapping = AxisMapping.from_shape(array.shape, dims, options.feature_dim, array.description)
    encoding = Encoding(nodata=(np.nan,) if has_nodata else ())
    table = StoredTable(array, axis_mapping, encoding=encoding, dims=dims)
    return _attach_coordinates(table, template)


def _attach_coordinates(table: ArrayTable, data: Any) -> Table:
    """Set the column names and row coordinates of `table` from the `DataArray` `data`."""
    features = [data.dims[axis] for axis in table.axis_mapping.feature_axes]
    table.set_coordinates(lambda: data.isel(dict.fromkeys(features, 0), drop=True).coords)
    if len(features) == 1 and features[0] in data.coords:
        dim, labels = str(features[0]), data[features[0]].values
        # Dates are not used as column names, so that a fit on one year applies to the next.
        is_time = table.axis_mapping.is_multidimensional and dim.lower() in ("time", "t")
        table.names = None if is_time else convert_labels_to_names(labels.tolist())
        if table.grid:
            table.grid = replace(
                table.grid, feature_names=tuple(_format_coordinate(dim, x) for x in labels)
            )
    return table


@dataclass(frozen=True, eq=False, repr=False)
class LazyVariable(StoredArray):
    """A lazily indexed variable. xarray reads only each slice, and reopens files on workers."""

    variable: Any
    chunk_sizes: tuple[int, ...] | None
    sources: list[Any]  # the Zarr arrays that it reads

    @contextmanager
    def open_reader(self, *, find_unstored: bool = False) -> Iterator[ReadFunction]:
        """Yield a function that loads a selection, retrying transient errors."""
        yield lambda selection: (
            call_with_retry(self.variable[selection].to_numpy, self.description),
            None,
        )

    def get_chunk_bounds(self, axis: int, *, by_file: bool = False) -> Ints | None:
        """Return the preferred chunk boundaries along `axis`, or None if they are unknown."""
        return compute_chunk_bounds(self.shape, self.chunk_sizes, axis)

    def get_fill_info(self, axis_mapping: AxisMapping | None = None) -> FillInfo | None:
        """Return the `FillInfo` of the source Zarr arrays, if any."""
        return get_fill_info(self.sources, axis_mapping)


def _find_sources(data: Any) -> list[Any]:
    """Return the Zarr arrays that the `DataArray` `data` reads."""
    return find_zarr_arrays(data.variable if data.chunks is None else data.data.__dask_graph__())


def _is_in_memory(data: Any) -> bool:
    """Return whether the `DataArray` `data` is backed by a loaded NumPy array."""
    arrays = find_references(data.variable, np.ndarray) if data.chunks is None else []
    return any(array.size >= data.size for array in arrays)


def _get_encoding(data: Any, sources: list[Any]) -> Encoding:
    """Return the decoding that xarray has not applied, such as `nodata` and the valid range."""
    encoding = Encoding.from_attributes(data.attrs, data.dtype)
    if encoding.is_packed or not is_real_dtype(data.dtype):
        return encoding
    # xarray moves the attributes that it has applied to `encoding`.
    applied = replace_masked_attributes(data.encoding)
    stored_dtype = data.encoding.get("dtype")
    maybe_stale = stored_dtype is None and data.dtype.kind == "f"
    if stored_dtype is None and sources:
        # Most operations drop `encoding`, and some also drop the attributes.
        may_inherit = data.chunks is not None and not encoding.declares_nodata
        if may_inherit and (inherited := get_selection_encoding(data.data, sources)):
            return inherited
        if maybe_stale:
            source = max(sources, key=lambda source: source.size)
            applied = replace_masked_attributes(
                {key: source.attrs[key] for key in APPLIED_ATTRIBUTES if key in source.attrs}
            )
            stored_dtype = source.dtype
    dtype = data.dtype if stored_dtype is None else np.dtype(stored_dtype)
    encoding = Encoding.from_attributes({**applied, **data.attrs}, dtype)
    return replace(encoding, unpacked=True, maybe_stale=maybe_stale)


def _stack_variables(dataset: Any, feature_dim: Any) -> Any:
    """Return a `DataArray` with a column for each variable, decoded by its own attributes."""
    import dask.array as da
    import xarray as xr

    # A scalar, such as a coordinate reference system, is metadata.
    variables = {name: data for name, data in dataset.data_vars.items() if data.ndim}
    if len({frozenset(data.dims) for data in variables.values()}) != 1 or (
        len(variables) == 1 and feature_dim != "variable"
    ):
        raise _make_dataset_error(dataset)
    dims = next(iter(variables.values())).dims
    in_memory = all(map(_is_in_memory, variables.values()))
    columns, attributes = [], {}
    for name, data in variables.items():
        if not is_real_dtype(data.dtype):
            raise DataError(
                f"Variable {name!r} of the xarray Dataset has type {data.dtype}; expected numbers. "
                f"Pass ds.drop_vars({name!r})."
            )
        encoding = _get_encoding(data, _find_sources(data))
        dtype = np.result_type(encoding.get_decoded_dtype(data.dtype), np.float32)
        if not in_memory and data.chunks is None:
            data = data.chunk("auto")  # otherwise stacking would load it
        values, decode = data.transpose(*dims).data.astype(dtype), encoding.decode_values
        columns.append(decode(values) if in_memory else values.map_blocks(decode, dtype=dtype))
        if encoding.declares_nodata:
            attributes["nodata"] = np.nan
    stack: Any = np.stack if in_memory else da.stack
    coordinates = {**dataset[list(variables)].coords, "variable": list(variables)}
    stacked = xr.DataArray(stack(columns), coordinates, ("variable", *dims), attrs=attributes)
    stacked = stacked.transpose(..., "variable")
    stacked.encoding = {"dtype": stacked.dtype}  # nothing is left to decode
    return stacked


def _open_array(data: Any, sources: list[Any]) -> StoredArray:
    """Return a `StoredArray` for `data`, a `DataArray` that is not Dask-backed."""
    variable = data.variable
    if _is_in_memory(data):
        return MemoryArray.from_numpy(variable.to_numpy(), DESCRIPTION)
    local = False
    for source in sources:
        from kdask.io.arrays.zarr.array import ZarrArray

        array = ZarrArray.from_zarr(source)
        array.check_limits()
        local |= array.local
    preferred_chunks = data.encoding.get("preferred_chunks") or {}
    sizes = tuple(
        int(np.max(preferred_chunks[dim])) for dim in data.dims if dim in preferred_chunks
    )
    chunk_shape = sizes if len(sizes) == data.ndim else None
    return LazyVariable(data.shape, data.dtype, DESCRIPTION, local, variable, chunk_shape, sources)


def _format_coordinate(dim: str, label: Any) -> str:
    """Format the coordinate value `label` of dimension `dim` as a feature name."""
    if isinstance(label, np.datetime64):
        return str(np.datetime_as_string(label, unit="auto"))
    return f"{dim} {label:g}" if isinstance(label, Real) else str(label).removesuffix(" 00:00:00")


def _make_dataset_error(dataset: Any) -> DataError:
    """Return the error for a `dataset` whose variables cannot be stacked as columns."""
    names = sorted(dataset.data_vars, key=lambda name: -dataset[name].size)
    if not names:
        return DataError("This is an xarray Dataset that holds no variables.")
    compatible_names = [name for name in names if dataset[name].dims == dataset[names[0]].dims]
    expression = "ds" if compatible_names == names else f"ds[{compatible_names}]"
    hint = f", or make each a column: {expression} with feature_dim='variable'"
    return DataError(
        f"This is an xarray Dataset, which holds {format_quoted(names)}. Pass one of them, such as "
        f"ds[{names[0]!r}]{hint if len(compatible_names) > 1 else ''}."
    )
