"""The base table for arrays: axis mapping, CF decoding and the check for unwritten rows."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kdask.core.batch import Batch, ComputeFunction, Partition
from kdask.io.arrays.axes import AxisMapping
from kdask.io.arrays.encoding import Encoding
from kdask.io.arrays.fill_rows import FillInfo
from kdask.io.arrays.mapped import MappedReader
from kdask.io.arrays.unwritten import check_unwritten_rows
from kdask.io.columns import check_stored_column_count
from kdask.io.grid import Grid
from kdask.io.projection import Projection
from kdask.io.table import Reader, Table


class ArrayTable(Table):
    """A table over an array, with optional CF `encoding` and dimension names `dims`."""

    def __init__(
        self,
        description: str,
        axis_mapping: AxisMapping,
        dtype: np.dtype[Any],
        *,
        encoding: Encoding | None = None,
        dims: tuple[Hashable, ...] | None = None,
    ) -> None:
        check_stored_column_count(axis_mapping.n_columns)
        self.description = description
        self.axis_mapping = axis_mapping
        self.encoding = encoding or Encoding()
        self.n_columns = axis_mapping.n_columns
        self.dtype = self.encoding.get_decoded_dtype(dtype)
        # With one or two dimensions, nodata is an ordinary missing value.
        self.nodata = axis_mapping.is_multidimensional and self.encoding.declares_nodata
        self.row_dims = tuple(str(dims[axis]) for axis in axis_mapping.row_axes) if dims else None
        self._get_coordinates: Callable[[], Any] | None = None
        if axis_mapping.is_multidimensional:
            features = None
            if dims and len(axis_mapping.feature_axes) == 1:
                dim = dims[axis_mapping.feature_axes[0]]
                features = tuple(f"{dim} {index}" for index in range(self.n_columns))
            self.grid = Grid(axis_mapping.row_shape, self.row_dims, feature_names=features)

    @property
    def has_named_axes(self) -> bool:
        """Whether `wrap_labels` returns an xarray `DataArray`."""
        return self._get_coordinates is not None or bool(self.grid and self.grid.dims)

    def wrap_labels(self, labels: Any) -> Any:
        """Reshape flat `labels` to the row axes, with their coordinates if there are any."""
        if self._get_coordinates is None:
            return super().wrap_labels(labels)
        return Grid(
            self.axis_mapping.row_shape, self.row_dims, self._get_coordinates()
        ).reshape_rows(labels, "cluster")

    def set_coordinates(self, get_coordinates: Callable[[], Any]) -> None:
        """Set the function that returns the xarray coordinates of the row axes, for labels."""
        self._get_coordinates = get_coordinates
        if self.grid and self.row_dims and len(self.row_dims) > 1:
            y_values = np.asarray(dict(get_coordinates()).get(self.row_dims[-2], ()))
            is_ascending = (
                y_values.dtype.kind == "f" and len(y_values) > 1 and y_values[-1] > y_values[0]
            )
            self.grid = replace(self.grid, y_ascending=bool(is_ascending))

    @abstractmethod
    def create_raw_reader(self, projection: Projection, unwritten: str) -> Reader:
        """Return a reader of the undecoded columns in `projection`."""

    @abstractmethod
    def get_fill_info(self) -> FillInfo | None:
        """Return the `FillInfo` of the Zarr array that the values come from, if any."""

    def open_reader(
        self, projection: Projection, unwritten: str, compute: ComputeFunction
    ) -> Reader:
        """Return a reader of decoded values that applies the `unwritten` policy."""
        reader = self.create_raw_reader(projection, unwritten)
        if unwritten != "keep" and reader.n_rows and (fill := self.get_fill_info()):
            reader = check_unwritten_rows(reader, fill, unwritten, compute, nodata=self.nodata)
        if not (self.encoding.declares_nodata or self.encoding.is_packed):
            return reader
        decode = partial(DecodedPartition, encoding=self.encoding, drop_nodata=self.nodata)
        return MappedReader(reader, decode, fingerprint_data=self.encoding)


@dataclass(frozen=True, eq=False, repr=False)
class DecodedPartition:
    """A partition whose batches are decoded with `encoding`."""

    partition: Partition
    encoding: Encoding
    drop_nodata: bool

    def __iter__(self) -> Iterator[Batch]:
        return (
            self.encoding.decode_batch(batch, drop_nodata=self.drop_nodata)
            for batch in self.partition
        )
