"""The CF attributes that define an array's stored numbers: nodata, valid range, scale, offset."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kdask.core.batch import Batch
from kdask.core.errors import DataError
from kdask.core.types import Bools, Floats
from kdask.io.dtypes import get_standard_dtype, is_real_dtype

# The last two are rasterio's.
NODATA_ATTRIBUTES = ("_FillValue", "missing_value", "nodata", "nodatavals")
# Some writers give the number as text.
NUMBER_PATTERN = re.compile(r"(?i)[-+]?(nan|inf(inity)?|\d+\.?\d*(e[-+]?\d+)?)")
UNBOUNDED = (-np.inf, np.inf)
# Products define a few nodata codes. More distinct values than this are measurements.
MAX_NODATA_CODES = 32
# Rounding error of a 16-bit integer after unpacking to float32, in integer steps.
UNPACKING_TOLERANCE = 0.02
# Relative rounding error of a packed float after unpacking to float32.
UNPACKING_RTOL = 1e-6


@dataclass(frozen=True)
class Encoding:
    """How to decode stored values. `nodata` and `valid_range` are in stored (packed) units."""

    nodata: tuple[float, ...] = ()
    valid_range: tuple[float, float] = UNBOUNDED
    scale: float = 1.0
    offset: float = 0.0
    # The true range of integers that are stored with the opposite signedness.
    integer_range: tuple[int, int] | None = None
    stored_as_integers: bool = False
    unpacked: bool = False  # xarray has already applied `scale`, `offset` and `integer_range`
    maybe_stale: bool = False  # arithmetic may have changed the values and kept the attributes

    @classmethod
    def from_attributes(cls, attributes: Mapping[Any, Any], dtype: np.dtype[Any]) -> Encoding:
        """Parse the CF `attributes` of an array that is stored as `dtype`."""
        if not is_real_dtype(dtype):
            return cls()
        integer_range = None
        if (dtype.kind, attributes.get("_Unsigned")) in (("i", "true"), ("u", "false")):
            dtype = np.dtype(f"{'u' if dtype.kind == 'i' else 'i'}{dtype.itemsize}")
            integer_range = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        packing = cls(
            scale=np.asarray(attributes.get("scale_factor", 1), float).item(),
            offset=np.asarray(attributes.get("add_offset", 0), float).item(),
            integer_range=integer_range,
            stored_as_integers=dtype.kind in "iu",
        )
        nodata = packing._cast(np.array(_get_numbers(attributes, *NODATA_ATTRIBUTES), float), dtype)
        return replace(
            packing,
            nodata=tuple(np.unique(nodata).tolist()),
            valid_range=packing._parse_valid_range(attributes, dtype),
        )

    @classmethod
    def from_masked(cls, values: Any) -> Encoding:
        """Return the encoding of a masked array, whose nodata is NaN once converted to floats."""
        return cls(nodata=(np.nan,) if hasattr(values, "filled") else ())

    @property
    def declares_nodata(self) -> bool:
        """Whether a nodata value or a valid range is set."""
        return bool(self.nodata) or self.valid_range != UNBOUNDED

    @property
    def needs_masking(self) -> bool:
        """Whether any value other than NaN is nodata."""
        return self.valid_range != UNBOUNDED or not np.isnan(self.nodata).all()

    @property
    def is_packed(self) -> bool:
        """Whether a scale, an offset or a change of signedness applies."""
        return self.scale != 1 or self.offset != 0 or self.integer_range is not None

    def get_decoded_dtype(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """Return a type for decoded values. In float32, a large offset would absorb small steps."""
        needs_float64 = self.offset and dtype.kind in "iu"
        return np.dtype(np.float64) if needs_float64 else get_standard_dtype(dtype)

    def decode_values(self, values: Floats) -> Floats:
        """Return `values` unpacked, with NaN for nodata. The input is not modified."""
        if self.integer_range and not self.unpacked:
            values = self._wrap_integers(values)
        if self.needs_masking:
            values = np.where(self._find_nodata(values), np.nan, values)
        if (self.scale != 1 or self.offset) and not self.unpacked:
            values = values * self.scale + self.offset
        return values

    def decode_batch(self, batch: Batch, *, drop_nodata: bool) -> Batch:
        """Decode a batch. With `drop_nodata`, mark rows that hold only nodata as absent."""
        values, absent = self.decode_values(batch.features), batch.is_unwritten
        if drop_nodata and np.isnan(values[:, 0]).any():
            empty: Any = np.isnan(values).all(axis=1)
            absent = empty if absent is None else absent | empty
        return replace(batch, features=values, is_unwritten=absent)

    def _find_nodata(self, values: Floats) -> Bools:
        """Return a mask of the `values` that are nodata or outside `valid_range`."""
        absolute_tolerance = relative_tolerance = 0.0
        if self.unpacked and self.is_packed:
            values = (values.astype(np.float64) - self.offset) / self.scale
            if self.stored_as_integers:
                absolute_tolerance = UNPACKING_TOLERANCE if self.maybe_stale else 0.5
            else:
                relative_tolerance = UNPACKING_RTOL

        def get_tolerance(value: float) -> float:
            """Return the absolute tolerance for a comparison with `value`."""
            return absolute_tolerance + relative_tolerance * abs(value) if np.isfinite(value) else 0

        low, high = self.valid_range
        mask = (values < low - get_tolerance(low)) | (values > high + get_tolerance(high))
        if self.maybe_stale and len(np.unique(values[mask])) > MAX_NODATA_CODES:
            raise DataError(
                f"Many distinct values are outside the valid range [{low:g}, {high:g}] in the "
                "DataArray's attributes, which xarray keeps through arithmetic. If they are data, "
                "pass x.drop_attrs(). If they are nodata, mask them with x.where(...)."
            )
        for value in self.nodata:
            if tolerance := get_tolerance(value):
                mask |= np.abs(values - value) < tolerance
            else:
                mask |= values == value
        return mask

    def _wrap_integers(self, values: Any) -> Any:
        """Reinterpret integers with the signedness of `integer_range`."""
        assert self.integer_range is not None
        low, high = self.integer_range
        period = float(high - low + 1)
        if low == 0:
            return np.where(values < 0, values + period, values)
        return np.where(values > high, values - period, values)

    def _cast(self, numbers: Any, dtype: np.dtype[Any]) -> Any:
        """Return attribute values as they compare with stored values of `dtype`."""
        if dtype.kind not in "biu":
            # JSON keeps more digits than the values have.
            with np.errstate(over="ignore"):
                return numbers.astype(dtype).astype(float)
        return self._wrap_integers(numbers) if self.integer_range else numbers

    def _parse_valid_range(
        self, attributes: Mapping[Any, Any], dtype: np.dtype[Any]
    ) -> tuple[float, float]:
        """Return the (minimum, maximum) declared in `attributes`, in stored units."""
        pair = _get_numbers(attributes, "valid_range")
        lows = pair[:1] if len(pair) == 2 else _get_numbers(attributes, "valid_min")[:1]
        highs = pair[1:] if len(pair) == 2 else _get_numbers(attributes, "valid_max")[:1]
        bounds = np.array([*(lows or [-np.inf]), *(highs or [np.inf])], float)
        # CF requires packed units, but some products give unpacked bounds as floats.
        if self.stored_as_integers and any(isinstance(bound, float) for bound in lows + highs):
            packed = np.rint((bounds - self.offset) / self.scale)
            finite = packed[np.isfinite(packed)]
            is_representable = (np.abs(finite) <= 2.0 ** (8 * dtype.itemsize)).all()
            if (self.scale != 1 or self.offset) and (
                is_representable or (bounds != np.rint(bounds)).any()
            ):
                return float(packed.min()), float(packed.max())
        low, high = self._cast(bounds, dtype).tolist()
        return (low, high) if low <= high else UNBOUNDED


def replace_masked_attributes(attributes: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return `attributes` with NaN for the nodata values that xarray masks when it decodes."""
    # With `_Unsigned`, xarray can miss a `missing_value`.
    masked = () if "_Unsigned" in attributes else ("_FillValue", "missing_value")
    declared = {name: np.nan for name in masked if attributes.get(name) is not None}
    return {**attributes, **declared}


def _get_numbers(attributes: Mapping[Any, Any], *names: str) -> list[float]:
    """Return the numeric values of the named attributes. Integers stay `int`."""
    values = [value for name in names for value in np.ravel(attributes.get(name, ())).tolist()]
    return [
        value if isinstance(value, int | float) else (int if value.isdigit() else float)(value)
        for value in values
        if isinstance(value, int | float)
        or (isinstance(value, str) and NUMBER_PATTERN.fullmatch(value))
    ]
