"""The NumPy types that hold real numbers, including bfloat16 and the other types of ml_dtypes."""

from typing import Any

import numpy as np

from kdask.core.errors import import_optional


def is_real_dtype(dtype: np.dtype[Any]) -> bool:
    """Return whether `dtype` holds booleans, integers or floats."""
    return dtype.kind in "biuf" or np.can_cast(dtype, np.float32)


def get_standard_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return float32 for an extension type such as bfloat16, and otherwise `dtype`."""
    return np.dtype(np.float32) if dtype.kind not in "biuf" and is_real_dtype(dtype) else dtype


def restore_bfloat16(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return bfloat16 for two opaque bytes, as which `numpy.save` writes it; otherwise `dtype`."""
    return np.dtype(import_optional("ml_dtypes").bfloat16) if dtype == np.dtype("V2") else dtype
