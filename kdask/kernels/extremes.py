"""Per-column minimum and maximum."""

from kdask.core.types import Floats
from kdask.kernels.compile import jit_kernel


@jit_kernel
def update_min_max(rows: Floats, minimum: Floats, maximum: Floats) -> None:
    """Update `minimum` and `maximum` (d,) in place with `rows` (n, d) in any units. Skip NaN."""
    for i in range(rows.shape[0]):
        for f in range(rows.shape[1]):
            value = rows[i, f]
            minimum[f] = value if value < minimum[f] else minimum[f]
            maximum[f] = value if value > maximum[f] else maximum[f]
