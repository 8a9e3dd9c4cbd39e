"""Mapping the axes of an N-dimensional array to rows and feature columns."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from numbers import Integral
from typing import Any

from kdask.core.errors import DataError

type Selection = tuple[slice, ...]

# Lowercase dimension names that identify a raster's spatial and feature axes.
Y_DIMS = {"y", "lat", "latitude", "rlat", "northing"}
X_DIMS = {"x", "lon", "long", "longitude", "rlon", "easting"}
FEATURE_DIMS = {"band", "bands", "channel", "channels", "c", "wavelength", "variable", "time", "t"}


@dataclass(frozen=True)
class AxisMapping:
    """The `feature_axes` of an array form its columns, and the others its rows, in C order."""

    shape: tuple[int, ...]
    feature_axes: tuple[int, ...]

    @classmethod
    def from_shape(
        cls,
        shape: Sequence[int],
        dims: Sequence[Hashable] | None,
        feature_dim: Any,
        description: str,
    ) -> AxisMapping:
        """Resolve `feature_dim`: an axis, a name in `dims`, several of these, or None to infer.

        `description` names the array in the `DataError` for an invalid or ambiguous `feature_dim`.
        """
        if not shape:
            raise DataError(f"{description} is a scalar; expected at least 1 dimension.")
        if feature_dim is None:
            return cls(tuple(shape), _infer_feature_axes(shape, dims, description))
        requested = feature_dim if isinstance(feature_dim, list | tuple) else [feature_dim]
        axes = sorted({_resolve_axis(dim, len(shape), dims, description) for dim in requested})
        if len(axes) == len(shape):
            raise DataError(
                f"feature_dim={feature_dim!r} leaves {description} no axis for its rows."
            )
        return cls(tuple(shape), tuple(axes))

    @property
    def row_axes(self) -> tuple[int, ...]:
        """The axes that index rows."""
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.feature_axes)

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The lengths of the row axes."""
        return tuple(self.shape[axis] for axis in self.row_axes)

    @property
    def n_rows(self) -> int:
        """The product of the lengths of the row axes."""
        return prod(self.row_shape)

    @property
    def n_columns(self) -> int:
        """The product of the lengths of the feature axes."""
        return prod(self.shape[axis] for axis in self.feature_axes)

    @property
    def is_multidimensional(self) -> bool:
        """Whether the array has more than two dimensions."""
        return len(self.shape) > 2

    def get_row_stride(self, axis: int) -> int:
        """Return the difference in row index between adjacent indices of the row axis `axis`."""
        return prod(self.shape[inner_axis] for inner_axis in self.row_axes if inner_axis > axis)

    def iter_selections(
        self, start: int, stop: int, columns: slice
    ) -> Iterator[tuple[int, Selection]]:
        """Yield `(first_row_index, selection)` pairs that cover rows `start` to `stop`.

        `columns` slices the feature axis if there is only one.
        """
        strides = {axis: self.get_row_stride(axis) for axis in self.row_axes}
        while start < stop:
            selection = [slice(0, size) for size in self.shape]
            if len(self.feature_axes) == 1:
                selection[self.feature_axes[0]] = columns
            for axis, stride in strides.items():
                index = start // stride % self.shape[axis]
                length = (
                    0 if start % stride else min((stop - start) // stride, self.shape[axis] - index)
                )
                selection[axis] = slice(index, index + max(length, 1))
                if length:
                    yield start, tuple(selection)
                    start += length * stride
                    break

    def reshape_to_rows(self, values: Any) -> Any:
        """Reshape the `values` of a selection to (n_rows, n_columns), as a view if possible."""
        if self.row_axes == (0,) and values.ndim == 2:
            return values
        n_columns = prod(values.shape[axis] for axis in self.feature_axes)
        return values.transpose(self.row_axes + self.feature_axes).reshape(-1, n_columns)


def _resolve_axis(dim: Any, ndim: int, dims: Sequence[Hashable] | None, description: str) -> int:
    """Return the non-negative axis for `dim`, a name in `dims` or an index within `ndim`."""
    if dims and dim in dims:
        return list(dims).index(dim)
    if isinstance(dim, Integral) and not isinstance(dim, bool) and -ndim <= int(dim) < ndim:
        return int(dim) % ndim
    choices = f"one of {tuple(dims)}" if dims else f"an axis from 0 to {ndim - 1}"
    raise DataError(f"{description} has no dimension {dim!r}. Set feature_dim to {choices}.")


def _infer_feature_axes(
    shape: Sequence[int], dims: Sequence[Hashable] | None, description: str
) -> tuple[int, ...]:
    """Infer the feature axes from `shape` and `dims`, or raise `DataError` if ambiguous."""
    if len(shape) <= 2:
        return tuple(range(1, len(shape)))
    names = [str(dim).lower() for dim in dims or ()]
    nonspatial_axes = [axis for axis, name in enumerate(names) if name not in Y_DIMS | X_DIMS]
    # Ignore axes of length 1, such as a single date or a single band.
    candidates = [axis for axis in nonspatial_axes if shape[axis] > 1] or nonspatial_axes[:1]
    is_raster = Y_DIMS.intersection(names) and X_DIMS.intersection(names)
    if is_raster and len(candidates) == 1 and names[candidates[0]] in FEATURE_DIMS:
        return (candidates[0],)
    dim_names = list(dims or range(len(shape)))
    choices: list[tuple[int, ...]] = [(axis,) for axis in range(len(shape))]
    if is_raster and len(candidates) > 1:
        choices.insert(0, tuple(candidates))  # one row per pixel

    def format_choice(axes: tuple[int, ...]) -> str:
        """Return the argument that selects the feature `axes`, and the resulting shape."""
        mapping, selected = AxisMapping(tuple(shape), axes), tuple(dim_names[i] for i in axes)
        argument = f"feature_dim={selected if len(axes) > 1 else selected[0]!r}"
        return f"{argument} for {mapping.n_rows:,} rows of {mapping.n_columns:,} values"

    raise DataError(
        f"{description} has {len(shape)} dimensions, {tuple(shape)}. Set feature_dim to the "
        f"feature axes: {'; '.join(map(format_choice, choices))}. For one row per index of the "
        f"first axis, pass feature_dim={tuple(dim_names[1:])}."
    )
