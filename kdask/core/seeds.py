"""Independent seeds derived from `random_state`."""

from enum import IntEnum

import numpy as np

from kdask.core.options import Options


class RandomStream(IntEnum):
    """The consumers of random numbers. Changing a value changes the results for a given seed."""

    SAMPLE = 0
    SILHOUETTE = 1
    GAP_REFERENCE = 2
    GAP_ROWS = 3
    SPLIT = 4
    VALLEYS = 5
    DISTANT_ROWS = 8
    REDUCED_SAMPLE = 20
    UPDATE = 30
    EVALUATION = 31
    CELL_SAMPLE = 30
    INITIALIZATION = 31


def derive_seed(options: Options, stream: RandomStream, *indices: int) -> int:
    """Return a seed that depends only on `options.random_state`, `stream` and `indices`."""
    return int(
        np.random.SeedSequence([options.random_state, stream, *indices]).generate_state(1)[0]
    )
