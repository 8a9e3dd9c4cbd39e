"""`Grid`: the spatial or temporal axes whose cells are an array's rows."""

from dataclasses import dataclass
from typing import Any

from kdask.core.errors import import_optional
from kdask.io.lazy import reshape_rows


@dataclass(frozen=True, eq=False)
class Grid:
    """The non-feature axes of an array with three or more dimensions, flattened in C order."""

    shape: tuple[int, ...]
    dims: tuple[str, ...] | None = None
    coords: Any = None  # the `coords` argument of `xarray.DataArray`
    feature_names: tuple[str, ...] | None = None  # display name of each column
    y_ascending: bool = (
        False  # the y coordinate increases with the line index, as from south to north
    )

    def reshape_rows(self, row_values: Any, name: str) -> Any:
        """Reshape `row_values` (n,) to `shape`, as a `DataArray` called `name` if `dims` is set."""
        values = reshape_rows(row_values, self.shape)
        if self.dims is None:
            return values
        return import_optional("xarray").DataArray(values, self.coords, self.dims, name=name)
