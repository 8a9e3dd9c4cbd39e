"""Arrays and non-finite numbers in strict JSON."""

import math
import zlib
from typing import Annotated, Any, Literal, cast

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from kdask.core.types import Floats, Ints

type Count = Annotated[int, Meta(ge=0)]
type Number = int | float | Literal["inf", "-inf"] | None  # None is NaN
type Shape = tuple[int | None, ...]  # None matches any length


class EncodedArray(Struct):
    """An array in C order, compressed with zlib. JSON holds `data` as base64."""

    dtype: Literal["|u1", "<i2", "<i4", "<i8", "<f2", "<f4", "<f8"]
    shape: tuple[Count, ...]
    data: bytes


def encode_number(value: float) -> Number:
    """Return `value` in a form that strict JSON allows."""
    if math.isfinite(value):
        return value
    return None if math.isnan(value) else "inf" if value > 0 else "-inf"


def decode_number(value: Number) -> float:
    """Invert `encode_number`."""
    return math.nan if value is None else float(value)


def encode_array(array: NDArray[Any]) -> EncodedArray:
    """Return `array` with its exact values and type."""
    dtype = array.dtype.newbyteorder("<")
    data = zlib.compress(array.astype(dtype, copy=False).tobytes(), level=1)
    return EncodedArray(cast(Any, dtype.str), array.shape, data)


def decode_floats(array: EncodedArray, name: str, shape: Shape, *, finite: bool = True) -> Floats:
    """Return a float array of `shape`, or raise a `ValueError` that includes `name`."""
    values = _decode_array(array, name, shape)
    if values.dtype.kind != "f" or (finite and not np.isfinite(values).all()):
        raise ValueError(f"{name} must be {'finite ' if finite else ''}floats")
    return values


def decode_positive_floats(array: EncodedArray, name: str, shape: Shape) -> Floats:
    """Return an array of finite floats that are greater than 0."""
    values = decode_floats(array, name, shape)
    if not (values > 0).all():
        raise ValueError(f"{name} must be positive")
    return values


def decode_integers(
    array: EncodedArray, name: str, shape: Shape, start: int = 0, stop: float = math.inf
) -> Ints:
    """Return an array of integers in [start, stop)."""
    values = _decode_array(array, name, shape)
    if values.dtype.kind == "f" or not ((values >= start) & (values < stop)).all():
        raise ValueError(f"{name} must be integers in [{start}, {stop})")
    return values


def encode_labels(labels: dict[int, Ints]) -> dict[str, EncodedArray]:
    """Return each candidate's labels, keyed by k as a string."""
    return {str(k): encode_array(values) for k, values in labels.items()}


def decode_labels(
    labels: dict[str, EncodedArray], name: str, shape: Shape, k_values: list[int], start: int = 0
) -> dict[int, Ints]:
    """Return the int32 labels of each of `k_values`."""
    if set(labels) != set(map(str, k_values)):
        raise ValueError(f"{name} must have one array for each candidate")
    return {
        k: decode_integers(labels[str(k)], f"{name} at k = {k}", shape, start, k).astype(np.int32)
        for k in k_values
    }


def _decode_array(array: EncodedArray, name: str, shape: Shape) -> NDArray[Any]:
    """Return the decompressed `array`, or raise `ValueError` unless it has `shape`."""
    if len(array.shape) != len(shape) or any(
        expected not in (None, length) for expected, length in zip(shape, array.shape, strict=True)
    ):
        raise ValueError(f"{name} has shape {array.shape}; expected {shape}")
    dtype, decompressor = np.dtype(array.dtype), zlib.decompressobj()
    byte_count = math.prod(array.shape) * dtype.itemsize
    try:
        # The limit stops damaged data from expanding beyond the declared shape.
        data = decompressor.decompress(array.data, byte_count + 1)
    except zlib.error as error:
        raise ValueError(f"{name} cannot be decompressed: {error}") from None
    if len(data) != byte_count or not decompressor.eof:
        raise ValueError(f"the data of {name} does not match its shape {array.shape}")
    return np.frombuffer(data, dtype).reshape(array.shape).astype(dtype.newbyteorder("="))
