"""Zarr's `bfloat16` extension type, which TensorStore writes and zarr-python does not include."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from zarr.dtype import Float16, data_type_registry
from zarr.errors import DataTypeValidationError

from kdask.core.errors import import_optional

NAME = "bfloat16"


@dataclass(frozen=True, kw_only=True)
class BFloat16(Float16):
    """The type in Zarr's extension interface. Size and byte order are those of float16."""

    _zarr_v3_name = NAME

    @classmethod
    def from_native_dtype(cls, dtype: Any) -> Self:
        """Return the Zarr type of the NumPy `dtype`, which must be bfloat16."""
        return cls._from_json_v3(dtype.name)

    def to_native_dtype(self) -> Any:
        """Return the NumPy type, from ml_dtypes."""
        dtype = np.dtype(import_optional("ml_dtypes").bfloat16)
        return dtype if self.endianness == "little" else dtype.newbyteorder(">")

    @classmethod
    def _from_json_v2(cls, data: Any) -> Self:
        """Return the type that format 2 metadata `data` names, which must be bfloat16."""
        return cls._from_json_v3(data["name"] if isinstance(data, dict) else None)

    @classmethod
    def _from_json_v3(cls, data: Any) -> Self:
        """Return the type that format 3 metadata `data` names, which must be bfloat16."""
        if data != NAME:
            raise DataTypeValidationError(f"Expected the data type {NAME!r}, got {data!r}.")
        return cls()

    def to_json(self, zarr_format: Any) -> Any:
        """Return the type's entry in the metadata of `zarr_format`."""
        return {"name": NAME, "object_codec_id": None} if zarr_format == 2 else NAME

    def cast_scalar(self, data: Any) -> Any:
        """Return the number `data` as a bfloat16 scalar."""
        return self.to_native_dtype().type(float(data))

    def from_json_scalar(self, data: Any, *, zarr_format: Any) -> Any:
        """Return the fill value `data`: a number, a name such as "NaN", or hexadecimal bits."""
        if isinstance(data, str) and data.startswith("0x"):
            return np.uint16(int(data, 16)).view(self.to_native_dtype().type)
        return self.cast_scalar(data)


@cache
def register_bfloat16() -> None:
    """Add `BFloat16` to Zarr's registry in this process, unless the name is already registered."""
    if NAME not in data_type_registry.contents:
        data_type_registry.register(NAME, BFloat16)
