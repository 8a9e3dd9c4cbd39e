"""Finding the arrays that a Dask graph or an xarray variable reads."""

import gc
import sys
from functools import partial
from typing import Any

from kdask.io.dtypes import is_real_dtype

# Only these libraries' objects and plain containers are inspected, never a user's own objects.
LIBRARIES = ("dask", "xarray")
CONTAINERS = (dict, list, tuple, partial)


def find_references(
    root: Any, target_type: type, libraries: tuple[str, ...] = LIBRARIES
) -> list[Any]:
    """Return the instances of `target_type` that a Dask or xarray object refers to.

    xarray has no public accessor for the array behind a variable, and records no `source` for
    Zarr. Following references needs no attribute names, and copies and serializes nothing.
    """
    matches, pending, visited = [], [root], {id(root)}
    while pending:
        value = pending.pop()
        library = str(type(value).__module__).partition(".")[0]
        if isinstance(value, target_type):
            matches.append(value)
        elif library in libraries or isinstance(value, CONTAINERS):
            children = {id(child): child for child in gc.get_referents(value)}
            pending += [child for key, child in children.items() if key not in visited]
            visited.update(children)
    return matches


def find_zarr_arrays(root: Any) -> list[Any]:
    """Return the non-empty numeric Zarr arrays that a Dask graph or an xarray variable reads."""
    zarr = sys.modules.get("zarr")
    arrays = find_references(root, zarr.Array) if zarr else []
    return [array for array in arrays if array.ndim and array.size and is_real_dtype(array.dtype)]
