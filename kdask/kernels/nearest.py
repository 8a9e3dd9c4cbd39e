"""The two smallest values in each column of a distance table."""

import numpy as np

from kdask.core.types import Floats, Ints
from kdask.kernels.compile import jit_internal
from kdask.kernels.simd import LANES, broadcast, load, store, where_less


@jit_internal
def find_two_smallest(
    table: Floats, row_indices: Ints, smallest: Floats, second_smallest: Floats, argmin: Ints
) -> None:
    """Find the two smallest values in each column of `table[row_indices]`.

    `table` is (k, TILE_ROWS) float32. Three (TILE_ROWS,) arrays are written in place: float32
    `smallest` and `second_smallest`, and int32 `argmin`, the first index into `row_indices` of the
    minimum. Indices are held in float32 lanes, which is exact up to 2**24.
    """
    width = table.shape[1]
    for column in range(0, width, LANES):
        minimum = second_minimum = broadcast(np.inf)
        minimum_index = broadcast(0)
        for index in range(len(row_indices)):
            values = load(table, row_indices[index] * width + column)
            larger = where_less(values, minimum, minimum, values)
            second_minimum = where_less(larger, second_minimum, larger, second_minimum)
            minimum_index = where_less(values, minimum, broadcast(index), minimum_index)
            minimum = where_less(values, minimum, values, minimum)
        store(smallest, column, minimum)
        store(second_smallest, column, second_minimum)
        store(argmin, column, minimum_index)
