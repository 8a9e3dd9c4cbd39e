"""Outliers, and clusters that are too small to appear in the sample."""

import numpy as np
import pytest

import kdask
from tests.metrics.shapes import TRIANGLE_CENTERS, has_note, make_blobs_at, recommend_by_model

K_VALUES = range(1, 9)
DISTANT_CENTER = [80, 80]


@pytest.fixture(scope="module")
def inliers():
    """Return so many rows that the sample has only one or two of a cluster of 25."""
    return make_blobs_at(TRIANGLE_CENTERS, 350_000).astype(np.float32)


def make_outliers(count, radius):
    angles = 2 * np.pi * np.arange(count) / count
    lengths = radius * np.random.default_rng(0).uniform(1, 3, (count, 1))
    return lengths * np.c_[np.cos(angles), np.sin(angles)]


def test_distant_cluster_of_one_row_in_20_000(inliers):
    rec = kdask.recommend(np.r_[inliers, make_blobs_at([DISTANT_CENTER], 50)], K_VALUES)
    assert rec.k == 4
    assert rec.sizes()[-1] == 50
    np.testing.assert_allclose(rec.centers()[-1], DISTANT_CENTER, atol=0.5)
    assert rec.alternatives[0] == 3
    assert rec.scores["probability"].idxmax() == 4
    assert rec.scores["probability"][4] > 0.9
    assert rec.separated
    assert (np.diff(rec.scores["inertia"]) <= 0).all()


def test_several_rare_clusters_among_outliers_with_default_range(inliers):
    rare = make_blobs_at([DISTANT_CENTER, [-90, 0], [0, -70]], [25, 60, 120])
    rec = recommend_by_model(np.r_[inliers, rare, make_outliers(12, 300)], None)
    assert rec.k == 6
    assert len(set(rec.alternatives)) == len(rec.alternatives)
    for center in (DISTANT_CENTER, [-90, 0], [0, -70]):
        assert np.linalg.norm(rec.centers() - center, axis=1).min() < 1


def test_rare_cluster_beside_unimodal_data():
    rec = recommend_by_model(make_blobs_at([[0] * 8, [30] * 8], [300_000, 30]), K_VALUES)
    assert rec.sizes().tolist() == [300_000, 30]


def test_rare_cluster_beyond_range_is_reported(inliers):
    rec = recommend_by_model(np.r_[inliers, make_blobs_at([DISTANT_CENTER], 50)], range(1, 4))
    assert (rec.k, rec.confidence) == (3, "low")
    assert has_note(rec, "about 4 clusters")


@pytest.mark.parametrize("row_count", [1_500, 300_000])
@pytest.mark.parametrize("radius", [60, 1e5])
def test_scattered_outliers_neither_form_nor_hide_clusters(inliers, row_count, radius):
    data = np.r_[inliers[:row_count], make_outliers(12, radius)]
    rec = recommend_by_model(data, K_VALUES)
    assert rec.k == 3
    for center in TRIANGLE_CENTERS:
        assert np.linalg.norm(rec.centers() - center, axis=1).min() < 0.3
    assert has_note(rec, "12 rows were far from every cluster")
    assert rec.sizes().sum() == len(data)
    inertia = ((data[:, None] - rec.centers()) ** 2).sum(axis=2).min(axis=1).sum()
    assert rec.scores["inertia"][3] == pytest.approx(inertia, rel=1e-5)


def test_heavy_tails_contain_no_rare_clusters():
    tails = np.random.default_rng(0).standard_t(3, (300_000, 2))
    assert recommend_by_model(np.repeat(TRIANGLE_CENTERS, 100_000, axis=0) + tails, K_VALUES).k == 3


@pytest.mark.parametrize("row_count", [1_500, 300_000])
@pytest.mark.parametrize(
    ("size", "min_cluster_size", "k"),
    [(9, None, 3), (10, None, 4), (5, 5, 4), (40, 41, 3), (40, 40, 4)],
)
def test_min_cluster_size_distinguishes_outliers_from_clusters(
    inliers, row_count, size, min_cluster_size, k
):
    data = np.r_[inliers[:row_count], make_blobs_at([DISTANT_CENTER], size)]
    rec = recommend_by_model(data, range(1, 7), min_cluster_size=min_cluster_size)
    assert rec.k == k
    assert has_note(rec, "outliers") == (k == 3)


@pytest.mark.parametrize(("row_count", "noise"), [(6_000, 60), (6_000, 300), (300_000, 300)])
def test_background_noise_is_not_a_cluster(inliers, row_count, noise):
    background = np.random.default_rng(0).uniform(-100, 100, (noise, 2))
    rec = recommend_by_model(np.r_[inliers[:row_count], background], None)
    assert rec.k == 3
    for center in TRIANGLE_CENTERS:
        assert np.linalg.norm(rec.centers() - center, axis=1).min() < 1


def test_rare_cluster_is_added_to_estimate_outside_candidates():
    data = np.r_[make_blobs_at(TRIANGLE_CENTERS, 30_000), make_blobs_at([[90, 90]], 12, seed=1)]
    rec = recommend_by_model(data, [2, 4, 8])
    assert rec.k == 4
    assert rec.sizes()[-1] == 12


def test_tail_of_many_rows_is_not_a_rare_cluster():
    data = np.random.default_rng(0).standard_normal(8_000_000, np.float32)
    data[::2] += 20
    assert recommend_by_model(data, range(1, 5)).k == 2


def test_zero_weight_rows_do_not_count_toward_min_cluster_size():
    data = np.r_[
        make_blobs_at(TRIANGLE_CENTERS, 300),
        make_blobs_at([[90, 90]], 20, seed=1),
        np.zeros((9_000, 2)),
    ]
    weights = np.arange(len(data)) < 920
    assert recommend_by_model(data, range(1, 7), sample_weight=weights).k == 4
    assert recommend_by_model(data, range(1, 7), sample_weight=weights, min_cluster_size=50).k == 3
