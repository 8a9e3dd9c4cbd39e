"""Kernels of the summary pass: row hashes and column moments."""

import numpy as np

from kdask.core.types import Floats, Ints
from kdask.kernels.compile import jit_internal, jit_kernel


@jit_kernel
def hash_row_indices(seed: int, start: int, row_count: int) -> Floats:
    """Return (row_count,) float64 hashes in [0, 1) of the row indices from `start` on.

    Each depends only on `seed` and the row index, so partitioning does not affect it.
    """
    keys = np.empty(row_count)
    for i in range(row_count):
        keys[i] = _hash_to_uniform(seed, start + i)
    return keys


@jit_kernel
def generate_uniform_rows(seed: int, row_indices: Ints, side_lengths: Floats) -> Floats:
    """Return (n, d) float32 points, uniform in a box centered on the origin.

    Points are in the units of `side_lengths` (d,). Each depends only on `seed` and its entry of
    `row_indices` (n,).
    """
    points = np.empty((len(row_indices), len(side_lengths)), np.float32)
    for i in range(len(row_indices)):
        for f in range(len(side_lengths)):
            points[i, f] = (
                _hash_to_uniform(seed, row_indices[i] * len(side_lengths) + f) - 0.5
            ) * side_lengths[f]
    return points


@jit_internal
def _hash_to_uniform(seed: int, counter: int) -> float:
    """Return the SplitMix64 hash of `seed` and `counter` as a float in [0, 1)."""
    state = np.uint64(seed) * np.uint64(0xD1342543DE82EF95) + np.uint64(counter + 1)
    z = state * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53


@jit_kernel
def add_moments(
    rows: Floats, weights: Floats, origin: Floats, sums: Floats, squared_sums: Floats
) -> None:
    """Add weighted sums of (row - origin) and its square to `sums` and `squared_sums`, in place.

    `rows` (n, d) and `origin` (d,) are in the same, arbitrary units, and the outputs are (d,)
    float64. `weights` is (n,), or (1,) for one weight that applies to all rows.
    """
    for i in range(rows.shape[0]):
        weight = weights[min(i, len(weights) - 1)]
        for f in range(rows.shape[1]):
            offset = rows[i, f] - origin[f]
            sums[f] += weight * offset
            squared_sums[f] += weight * offset * offset
