"""Array type aliases and two array utilities."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool_]


def sum_by_group(labels: Ints, values: Floats, min_length: int = 0) -> Floats:
    """Return the float64 sum of `values` (n,) for each of `labels` (n,), padded to `min_length`."""
    return np.bincount(labels, values, min_length).astype(np.float64, copy=False)


def normalize_signs(axes: Floats) -> Floats:
    """Return the eigenvectors `axes` (d, r) with each column's largest entry made positive.

    An eigensolver's signs are arbitrary and differ between machines.
    """
    largest = axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])]
    return np.ascontiguousarray(np.where(largest < 0, -axes, axes))
