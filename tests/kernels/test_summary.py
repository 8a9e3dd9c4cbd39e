from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from kdask.core.batch import Batch
from kdask.kernels.summary import hash_row_indices
from kdask.sampling.priority import SampledRows
from kdask.sampling.summary import SamplingParams, summarize_partition


@pytest.mark.parametrize("start", [0, 2**31 - 5, 2**32 - 5, 2**50])
def test_row_hash_depends_only_on_seed_and_index(start):
    keys = hash_row_indices(7, start, 10)
    np.testing.assert_array_equal(keys, [hash_row_indices(7, start + i, 1)[0] for i in range(10)])
    assert not set(keys) & set(hash_row_indices(7, start + 2**32, 10))


def test_row_hashes_are_uniform_and_uncorrelated():
    a, b = hash_row_indices(0, 0, 100_000), hash_row_indices(1, 0, 100_000)
    assert 0 <= a.min() <= a.max() < 1
    assert stats.kstest(a, "uniform").pvalue > 0.01
    assert np.abs(np.corrcoef([a[1:], a[:-1], b[1:], b[:-1]]) - np.eye(4)).max() < 0.015


@given(st.sets(st.integers(1, 499), max_size=8), st.booleans(), st.sampled_from([0, 1e9]))
def test_moments_and_sample_are_independent_of_batching(boundaries, weighted, offset):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 3)) + offset
    w = rng.integers(0, 3, 500).astype(float) if weighted else np.ones(500)
    edges = [0, *sorted(boundaries), 500]
    blocks = [
        Batch(low, x[low:high], w[low:high] if weighted else None) for low, high in pairwise(edges)
    ]
    summary = summarize_partition(
        blocks, SamplingParams(11, np.inf, 0.1), drop_zero_rows=False, compute_min_max=True
    )
    mean = np.average(x - offset, 0, w)
    assert (summary.moments.row_count, summary.moments.total_weight) == (500, w.sum())
    np.testing.assert_allclose(summary.moments.mean - offset, mean, atol=1e-6)
    np.testing.assert_allclose(
        summary.moments.squared_deviations, w @ (x - offset - mean) ** 2, rtol=1e-6
    )
    np.testing.assert_array_equal(
        [summary.column_statistics.minimum, summary.column_statistics.maximum], [x.min(0), x.max(0)]
    )
    expected = x[hash_row_indices(11, 0, 500) < 0.1 * w]
    assert sorted(map(tuple, SampledRows.from_samples(summary.partial_samples).rows)) == sorted(
        map(tuple, expected)
    )
