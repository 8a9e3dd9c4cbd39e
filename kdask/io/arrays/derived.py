"""Fill values and encodings that Dask and xarray objects inherit from their Zarr sources."""

from dataclasses import replace
from typing import Any

from dask.tokenize import TokenizationError
from dask.utils import key_split

from kdask.core.batch import ComputeFunction
from kdask.core.errors import DataError
from kdask.io.arrays.axes import AxisMapping
from kdask.io.arrays.encoding import Encoding
from kdask.io.arrays.fill_rows import FillInfo
from kdask.io.arrays.references import find_references
from kdask.io.lazy import build_map_graph

# Prefixes of the names of Dask operations that read or rearrange values and change none.
SELECTION_PREFIXES = (
    *("original", "array", "fromarray", "from-zarr", "open_dataset", "getitem", "rechunk"),
    *("transpose", "reshape", "stack", "concatenate", "broadcast_to", "shuffle"),
)


def get_fill_info(sources: list[Any], axis_mapping: AxisMapping | None = None) -> FillInfo | None:
    """Return the `FillInfo` of the Zarr array in `sources` most likely to have unwritten rows."""
    candidates = []
    for source in sources:
        from kdask.io.arrays.zarr.array import ZarrArray

        array = ZarrArray.from_zarr(source)
        array.check_limits()
        candidates.append(array.get_fill_info(axis_mapping, is_derived=True))
    return max(
        candidates,
        key=lambda fill: (fill.has_missing_chunks, fill.ends_with_fill, fill.chunks_unknown),
        default=None,
    )


def check_workers_can_read(sources: list[Any], compute: ComputeFunction) -> None:
    """Raise `DataError` if `compute` runs in other processes and a store cannot be sent there."""
    for source in sources:
        from kdask.io.arrays.zarr.array import ZarrArray
        from kdask.io.arrays.zarr.location import ZarrLocation

        if ZarrLocation.from_node(source).local:
            array = ZarrArray.from_zarr(source)
            try:
                compute(*build_map_graph("open", ZarrArray.check_metadata, [array]))
            except (TokenizationError, TypeError, ValueError) as error:
                raise DataError(
                    f"The Dask array reads {array.description}, which workers cannot open. Pass "
                    "the Zarr array itself, open it in xarray with chunks=None, or use a store "
                    "that other processes can read, such as a read-only Icechunk session on disk."
                ) from error


def get_selection_encoding(array: Any, sources: list[Any]) -> Encoding | None:
    """Return the encoding of `sources` if the Dask `array` only selects from them, else None."""
    if not sources:
        return None
    from kdask.io.arrays.zarr.array import get_encoding

    graph = array.__dask_graph__()
    operations = {key_split(key) for key in getattr(graph, "layers", graph)}
    if not all(operation.startswith(SELECTION_PREFIXES) for operation in operations):
        return None
    # xarray decodes to floats, unless it was asked not to decode.
    is_read_by_xarray = not find_references(graph, type(sources[0]), libraries=("dask",))
    unpacked = is_read_by_xarray and array.dtype.kind == "f"
    encodings = [get_encoding(source, unpacked=unpacked) for source in sources]
    # Compared as text, since NaN differs from NaN.
    if len(set(map(repr, encodings))) == 1:
        return replace(encodings[0], unpacked=unpacked)
    if any(encoding.needs_masking for encoding in encodings):
        raise DataError(
            "The array joins Zarr arrays with different nodata, valid_range or packing attributes. "
            "Pass an xarray Dataset with one variable for each, or mask each one first."
        )
    return None


def infer_encoding(array: Any, sources: list[Any]) -> Encoding | None:
    """Return the encoding of a Dask `array` that is computed from the Zarr arrays `sources`."""
    nodata: list[float] = []
    for source in sources:
        from kdask.io.arrays.zarr.array import get_encoding

        if source.dtype != array.dtype:
            continue
        encoding = get_encoding(source)
        if source.dtype.kind in "iu" and encoding.is_packed:
            raise DataError(
                "The Dask array is computed from a Zarr array that is packed, as with "
                "scale_factor, and Dask does not unpack it. Compute it from what xarray.open_zarr "
                "returns, or use the packed values: x.astype(float)."
            )
        nodata += encoding.nodata
    return get_selection_encoding(array, sources) or (Encoding(tuple(nodata)) if nodata else None)
