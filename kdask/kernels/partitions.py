"""Kernels for the features of a partition: mixture likelihoods, graph cuts and pair counts."""

import numpy as np

from kdask.core.types import Floats, Ints
from kdask.kernels.compile import jit_kernel

# A mixture term this far below the largest one, in natural log, adds under 0.1% and is skipped.
MIN_LOG_TERM = -7


@jit_kernel
def sum_mixture_terms(
    distances_sq: Floats, log_priors: Floats, precision: float
) -> tuple[Floats, Floats]:
    """Return each row's largest log term, and the sum of all its terms relative to that one.

    The log terms are `log_priors` (k,) minus `precision` times `distances_sq` (k, n).
    """
    k, row_count = distances_sq.shape
    maxima, totals = np.full(row_count, -np.inf), np.zeros(row_count)
    for j in range(k):
        for i in range(row_count):
            maxima[i] = max(maxima[i], log_priors[j] - precision * distances_sq[j, i])
    for j in range(k):
        for i in range(row_count):
            term = log_priors[j] - precision * distances_sq[j, i] - maxima[i]
            if term > MIN_LOG_TERM:
                totals[i] += np.exp(np.float32(term))
    return maxima, totals


@jit_kernel
def sum_edge_weights(neighbors: Ints, weights: Floats, labels: Ints, k: int) -> Floats:
    """Return the symmetric (k, k) weight of the edges in `neighbors` (n, degree), by cluster."""
    edges = np.zeros((k, k))
    for i in range(len(neighbors)):
        for j in neighbors[i]:
            weight = weights[i] * weights[j]
            edges[labels[i], labels[j]] += weight
            edges[labels[j], labels[i]] += weight
    return edges


@jit_kernel
def sum_shared_pairs(labels: Ints, weights: Floats, max_k: int) -> Floats:
    """Return the (fits, fits) weight of the row pairs that share a cluster in both fits.

    `labels` (fits, n) are less than `max_k`.
    """
    pairs, cells = np.zeros((len(labels), len(labels))), np.zeros((max_k, max_k))
    for a in range(len(labels)):
        for b in range(a + 1):
            total = 0.0
            for i in range(len(weights)):
                total += weights[i] * cells[labels[a, i], labels[b, i]]
                cells[labels[a, i], labels[b, i]] += weights[i]
            for i in range(len(weights)):
                cells[labels[a, i], labels[b, i]] = 0.0
            pairs[a, b] = pairs[b, a] = total
    return pairs
