"""Reported inertia is exact and as low as scikit-learn's."""

import numpy as np
import pytest
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

import kdask
from tests.execution.support import (
    FAST_OPTIONS,
    assert_exact_scores,
    compute_reference_distances_sq,
    make_blobs,
    make_blobs_with_rare_cluster,
)

TRUE_K = 5


@pytest.mark.parametrize(("n", "d"), [(3_000, 2), (3_000, 16), (1_500, 128), (600, 768)])
def test_inertia_matches_scikit_learn_with_ten_starts(n, d):
    x = make_blobs(n, d, TRUE_K)[0].astype(np.float32)
    rec = kdask.recommend(x, range(1, 9), **FAST_OPTIONS)
    assert_exact_scores(rec, x)
    excess = {}
    for k, inertia in rec.scores["inertia"].items():
        with threadpool_limits(1):  # on a busy machine its threads spin for minutes
            best = KMeans(k, n_init=10, random_state=0).fit(x).cluster_centers_
        excess[k] = inertia / compute_reference_distances_sq(x, best).min(axis=1).sum() - 1
    assert excess[TRUE_K] < 0.001
    assert np.mean(list(excess.values())) < 0.005


@pytest.mark.parametrize(("n", "d"), [(150_000, 2), (100_000, 16), (25_000, 128), (18_000, 768)])
def test_inertia_is_exact_when_data_exceeds_sample(n, d):
    x, true_labels = make_blobs(n, d, TRUE_K)
    x = x.astype(np.float32)
    rec = kdask.recommend(x, range(4, 8), **FAST_OPTIONS)
    assert rec.run.sample_rows < n
    assert_exact_scores(rec, x)
    groups = [x[true_labels == j].astype(np.float64) for j in range(TRUE_K)]
    assert rec.scores["inertia"][TRUE_K] < 1.001 * sum(g.var(axis=0).sum() * len(g) for g in groups)


@pytest.mark.parametrize(("n", "d"), [(2_000, 2), (80_000, 3), (500, 768)])
@pytest.mark.parametrize(("count", "size"), [(1, 1e3), (4, 1e6), (5, 1e9), (2, 1e30)])
def test_outliers_add_to_inertia_and_get_no_center(n, d, count, size):
    x, true_labels = make_blobs(n, d, center_distance=30)
    x = x.astype(np.float32)
    x[:count] = size * np.random.default_rng(count).normal(size=(count, d))
    rec = kdask.recommend(x, range(1, 11), **FAST_OPTIONS)
    assert_exact_scores(rec, x, decreasing=False)
    assert rec.k == 3
    means = np.array([x[count:][true_labels[count:] == j].mean(axis=0) for j in range(3)])
    assert compute_reference_distances_sq(means, rec.centers()).min(axis=1).max() < 0.01


@pytest.mark.parametrize("seed", range(4))
def test_inertia_is_exact_for_heavy_tails(seed):
    x = np.random.default_rng(seed).standard_cauchy((3_000, 1 + seed))
    assert_exact_scores(
        kdask.recommend(x, [1, 2, 3, 4, 5, 6, 9, 10, 20], **FAST_OPTIONS), x, decreasing=False
    )


def test_inertia_is_exact_with_rare_cluster():
    x, _ = make_blobs_with_rare_cluster(100_000)
    assert_exact_scores(kdask.recommend(x, range(1, 9), **FAST_OPTIONS), x)


@pytest.mark.parametrize("n", [2_000, 80_000])
def test_inertia_is_exact_with_sentinel_cluster(n):
    x = make_blobs(n)[0].astype(np.float32)
    x[::10] = 9.96921e36
    rec = kdask.recommend(x, range(1, 7), **FAST_OPTIONS)
    assert_exact_scores(rec, x)
    assert rec.scores["inertia"][4] == pytest.approx(0.9 * x.size, rel=0.05)
