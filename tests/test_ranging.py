"""Default candidates, and `k_values` that do or do not contain the estimate."""

import numpy as np
import pytest

from tests.metrics.shapes import (
    TRIANGLE_CENTERS,
    has_note,
    make_blobs_at,
    make_grid_centers,
    recommend_by_model,
)


@pytest.mark.parametrize(
    ("centers", "k"), [([[0, 0]], 1), (TRIANGLE_CENTERS, 3)], ids=["unimodal", "blobs"]
)
def test_few_clusters_need_few_candidates(centers, k):
    rec = recommend_by_model(make_blobs_at(centers, 3_000 // k), None)
    assert (rec.k, rec.confidence) == (k, "high")
    assert len(rec.scores) <= 20


@pytest.mark.parametrize("k", [19, 20, 21, 37])
def test_default_candidates_bracket_estimate(k):
    centers = 6 * np.random.default_rng(k).normal(size=(k, 8))
    rec = recommend_by_model(make_blobs_at(centers, 60), None)
    assert rec.k == k
    assert {k - 1, k + 1} <= set(rec.scores.index)
    assert not has_note(rec, "not a candidate")


def test_grid_of_100_blobs():
    rec = recommend_by_model(make_blobs_at(make_grid_centers(10), 60), None)
    assert rec.k == 100
    assert rec.confidence != "low"
    assert len(rec.scores) < 60


def test_256_clusters():
    assert recommend_by_model(make_blobs_at(make_grid_centers(16), 50), None).k == 256


def test_short_range_does_not_make_grid_unimodal():
    rec = recommend_by_model(make_blobs_at(make_grid_centers(10), 60), range(1, 11))
    assert rec.k > 1
    assert rec.confidence == "low"
    assert has_note(rec, "Widen k_values")


@pytest.mark.parametrize("k_values", [range(1, 10), range(9, 15), range(8, 13), [3, 9, 40], None])
def test_estimate_is_independent_of_range_that_contains_it(k_values):
    rec = recommend_by_model(make_blobs_at(make_grid_centers(3), 150), k_values)
    assert (rec.k, rec.confidence, rec.notes) == (9, "high", [])


@pytest.mark.parametrize(
    ("k_values", "k"), [(range(1, 5), 4), (range(1, 9), 8), (range(11, 15), 11)]
)
def test_range_without_estimate_gives_best_candidate_and_note(k_values, k):
    rec = recommend_by_model(make_blobs_at(make_grid_centers(3), 150), k_values)
    assert (rec.k, rec.confidence) == (k, "low")
    assert has_note(rec, "about 9 clusters, which is not a candidate")


def test_range_above_estimate_names_it():
    rec = recommend_by_model(make_blobs_at([[0, 0], [9, 0]], 300), range(3, 9))
    assert "about 2 clusters" in rec.reason


def test_sparse_range_with_estimate():
    centers = 6 * np.random.default_rng(0).normal(size=(30, 8))
    rec = recommend_by_model(make_blobs_at(centers, 60), range(10, 61, 10))
    assert rec.k == 30
    assert list(rec.scores.index) == [10, 20, 30, 40, 50, 60]
    assert set(rec.alternatives) <= {10, 20, 40, 50, 60}


def test_sparse_range_without_estimate():
    rec = recommend_by_model(make_blobs_at(make_grid_centers(3), 150), [2, 5, 10, 20])
    assert (rec.k, rec.confidence) == (10, "low")
    assert has_note(rec, "about 9 clusters")


def test_candidates_up_to_1000():
    rec = recommend_by_model(make_blobs_at(make_grid_centers(10), 50), [10, 100, 500, 1_000])
    assert rec.k == 100
    assert rec.centers(1_000).shape == (1_000, 2)
    assert rec.sizes(1_000).sum() == 5_000
    assert (np.diff(rec.scores["inertia"]) < 0).all()


def test_many_clusters_in_many_columns():
    centers = 0.5 * np.random.default_rng(1).normal(size=(60, 128))
    assert recommend_by_model(make_blobs_at(centers, 100), None).k == 60


def test_long_tail_of_many_rows_is_unimodal():
    rec = recommend_by_model(np.random.default_rng(0).lognormal(0, 1.5, 200_000), None)
    assert rec.k == 1
    assert len(rec.scores) <= 20


def test_range_below_estimate_gives_coarser_level_not_edge():
    rng = np.random.default_rng(0)
    centers = np.repeat(24 * np.eye(16)[:3], 12, axis=0) + 2.5 * rng.normal(size=(36, 16))
    rec = recommend_by_model(make_blobs_at(centers, 80), range(2, 9))
    assert (rec.k, rec.separated) == (3, True)
    assert "about 36 clusters" in rec.reason
