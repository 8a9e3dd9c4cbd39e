"""The SIMD kernels against NumPy and SciPy in float64."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from kdask.kernels.clusters import rank_nearest_centers
from kdask.kernels.distances import compute_squared_distances, make_tiles
from kdask.kernels.simd import LANES
from kdask.kernels.splits import SplitBuffers, evaluate_splits
from kdask.kernels.valleys import (
    BIN_COUNT,
    BINS_BETWEEN_CENTERS,
    CenterPairs,
    compute_pair_histograms,
)

# Sizes on both sides of the block, vector and tile boundaries.
ROWS = st.sampled_from([1, 15, 16, 17, 63, 65, 127, 128, 129, 300])
COLUMNS = st.sampled_from([1, 2, 15, 16, 17, 33, 100])


def draw_normal(seed, *shape):
    """Return a float32 standard normal array of `shape`."""
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@settings(max_examples=40)
@given(m=ROWS, d=COLUMNS, k=st.integers(2, 11), seed=st.integers(0, 99))
def test_distances_and_nearest_centers_match_scipy(m, d, k, seed):
    points, centers = draw_normal(seed, m, d), draw_normal(seed + 100, k, d)
    expected, tiles = cdist(centers, points, "sqeuclidean"), make_tiles(points)
    np.testing.assert_allclose(compute_squared_distances(tiles, m, centers), expected, rtol=1e-5)
    actual = np.take_along_axis(expected, rank_nearest_centers(tiles, m, centers, 2), axis=0)
    np.testing.assert_allclose(actual, np.sort(expected, axis=0)[:2], rtol=1e-5)


@pytest.mark.parametrize("d", [1, 5, 40])
def test_split_separates_two_groups_of_any_size(d):
    sizes = [2, 17, 64, 65, 400]
    points, offsets = draw_normal(0, sum(sizes), d), np.cumsum([0, *sizes])
    weights = np.random.default_rng(1).uniform(0.5, 2, len(points))
    is_moved = np.arange(len(points)) % 3 == 0
    points[is_moved] += 30
    gains, child_centers = np.zeros(len(sizes)), np.zeros((len(sizes), 2, d), np.float32)
    rows, clusters = np.arange(len(points)), np.arange(len(sizes))
    evaluate_splits(
        points, weights, rows, offsets, clusters, SplitBuffers.allocate(d), gains, child_centers
    )
    for j, indices in enumerate(np.split(rows, offsets[1:-1])):
        groups = indices[~is_moved[indices]], indices[is_moved[indices]]
        means = np.array([np.average(points[group], 0, weights[group]) for group in groups])
        fraction = weights[groups[0]].sum() / weights[indices].sum()
        np.testing.assert_allclose(np.sort(child_centers[j], axis=0), means, atol=1e-3)
        gain = fraction * (1 - fraction) * ((means[0] - means[1]) ** 2).sum()
        assert gains[j] == pytest.approx(gain, rel=1e-4)


@pytest.mark.parametrize(("m", "d", "k"), [(5, 1, 2), (700, 2, 9), (300, 20, 40)])
def test_pair_histogram_counts_points_with_no_competing_center(m, d, k):
    points, centers = draw_normal(0, m, d), draw_normal(1, k, d)
    weights, nearest = np.linspace(1, 2, m), cdist(points, centers).argmin(axis=1)
    pairs = np.column_stack(np.triu_indices(k, 1))
    lines = centers[pairs[:, 1]] - centers[pairs[:, 0]]
    directions = lines / (lines**2).sum(axis=1, keepdims=True)
    expected = np.zeros((len(pairs), BIN_COUNT))
    for p, (a, b) in enumerate(pairs):
        for i in np.flatnonzero((nearest == a) | (nearest == b)):
            projection = (points[i] - centers[a]).astype(float) @ directions[p]
            distances_sq = ((points[i] + (0.5 - projection) * lines[p] - centers) ** 2).sum(axis=1)
            is_at_boundary = distances_sq.min() > distances_sq[a] - 1e-4 * (lines[p] ** 2).sum()
            if (
                is_at_boundary
                and 0 <= (position := (1 + projection) * BINS_BETWEEN_CENTERS) < BIN_COUNT
            ):
                expected[p, int(position)] += weights[i]
    center_distances_sq = cdist(centers, centers, "sqeuclidean").astype(np.float32)
    actual = compute_pair_histograms(
        CenterPairs(centers, center_distances_sq, pairs, directions), points, weights, nearest
    )
    assert expected.sum() > m / 2
    np.testing.assert_allclose(actual, expected)


@pytest.mark.skipif(LANES == 16, reason="the other tests already use 16 lanes")
def test_kernels_pass_without_avx512(tmp_path):
    generic_cpu = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__],
        env=os.environ | generic_cpu,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout
    assert "1 skipped" in process.stdout
