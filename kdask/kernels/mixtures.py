"""Log-sum-exp for many mixtures in a few large calls, which release the GIL."""

import numpy as np

from kdask.core.types import Floats, Ints
from kdask.kernels.clusters import add_rows_by_label
from kdask.kernels.compile import jit_kernel

# Terms below e^-40 of the largest are negligible, and their exponentials are slow.
MIN_LOG_RATIO = -40.0


def compute_logsumexp(log_terms: Floats, component_counts: Ints) -> Floats:
    """Return the (mixtures, n) float64 log-sum-exp over each mixture's rows of `log_terms`.

    `log_terms` is (components, n), with `component_counts[i]` consecutive rows for mixture i. Only
    ratios to the largest term are float32, which is several times faster than SciPy.
    """
    maxima = np.empty((len(component_counts), log_terms.shape[1]))
    log_ratios = np.empty(log_terms.shape, np.float32)
    _subtract_maxima(log_terms, component_counts, maxima, log_ratios)
    totals = np.zeros(maxima.shape, np.float32)
    mixture_indices = np.repeat(np.arange(len(component_counts)), component_counts)
    add_rows_by_label(
        np.exp(log_ratios, out=log_ratios),
        np.ones(len(log_ratios), np.float32),
        mixture_indices,
        totals,
    )
    maxima += np.log(totals, out=totals)
    return maxima


@jit_kernel
def _subtract_maxima(
    log_terms: Floats, component_counts: Ints, maxima: Floats, log_ratios: Floats
) -> None:
    """Write each mixture's largest term, and all terms relative to it, in place.

    `maxima` is (mixtures, n) float64. `log_ratios` is (components, n) float32.
    """
    first, point_count = 0, log_terms.shape[1]
    for mixture, size in enumerate(component_counts):
        maximum = maxima[mixture]
        for i in range(point_count):
            maximum[i] = log_terms[first, i]
        for row in range(first + 1, first + size):
            for i in range(point_count):
                maximum[i] = max(maximum[i], log_terms[row, i])
        for row in range(first, first + size):
            for i in range(point_count):
                log_ratios[row, i] = max(log_terms[row, i] - maximum[i], MIN_LOG_RATIO)
        first += size
