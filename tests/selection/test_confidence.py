"""Misleading data gives the right k, or a lower confidence and a note that names the cause."""

import numpy as np
import pytest

from benchmarks.accuracy.unfiltered import draw_topic_rows
from tests.metrics.shapes import TRIANGLE_CENTERS, has_note, make_blobs_at, recommend_by_model

ROW_COUNT = 1_500


def insert_constant(data, value):
    data[: len(data) // 8, 0] = value
    return data


def make_gaussian(d, seed=0):
    return np.random.default_rng(seed).normal(size=(ROW_COUNT, d))


DIAGNOSTIC_CASES = {
    "zeros for missing": (insert_constant(make_gaussian(2) + 7, 0.0), "exactly the value 0 "),
    "mean imputation": (
        insert_constant(make_blobs_at(9 * np.eye(4), ROW_COUNT // 4), 2.25),
        "exactly the value 2.25",
    ),
    "rows of zeros": (
        np.r_[make_gaussian(80) + 3, np.zeros((ROW_COUNT // 4, 80))],
        "duplicates of one row",
    ),
    "high-variance noise columns": (
        np.c_[make_blobs_at(9 * np.eye(3), ROW_COUNT // 3), 9 * make_gaussian(6)],
        "higher variance mask",
    ),
    "replicates": (
        np.repeat(make_gaussian(4)[:60], 25, axis=0) + 1e-3 * make_gaussian(4, 1),
        "replicates",
    ),
    "a group under min_cluster_size": (
        make_blobs_at(14 * np.eye(100)[:4], [120, 90, 70, 8]),
        "min_cluster_size",
    ),
}


@pytest.mark.parametrize(("data", "cause"), DIAGNOSTIC_CASES.values(), ids=DIAGNOSTIC_CASES)
def test_note_names_cause_of_low_confidence(data, cause):
    result = recommend_by_model(data)
    assert result.confidence != "high"
    assert has_note(result, cause)


@pytest.mark.parametrize(
    ("data", "k"),
    [
        (np.clip(make_gaussian(2), -1, 1.2), 1),
        (np.maximum(make_gaussian(3), 0), 1),
        (np.repeat([[0.0, 5.0], [2.0, 1.0], [9.0, 8.0], [4.0, 4.0]], 100, axis=0), 4),
        (np.r_[make_blobs_at(40 * np.eye(80)[:2], 150), np.zeros((300, 80))], 3),
    ],
    ids=["clipped", "zero-inflated", "exact repeats", "rows of zeros, far from the rest"],
)
def test_point_masses(data, k):
    assert recommend_by_model(data).k == k


@pytest.mark.parametrize("seed", range(3))
def test_five_adjacent_uniform_segments(seed):
    rng = np.random.default_rng(seed)
    corners = [[-1, -1], [-1, 1], [1, -1], [1, 1]]
    means = np.repeat([[0, 0], *corners], [80, 25, 25, 35, 35], axis=0) * [28, 29]
    half_widths = np.where(means == 0, [16, 11], [13, 18])
    assert recommend_by_model(means + rng.uniform(-1, 1, means.shape) * half_widths).k == 5


@pytest.mark.parametrize("seed", range(3))
def test_rare_cluster_beyond_tail_is_found_for_each_seed(seed):
    data = make_blobs_at(
        np.r_[20 * np.eye(16)[:2], -8 * np.eye(16)[2:3] + 20 * np.eye(16)[0]], [50_000, 50_000, 70]
    )
    assert recommend_by_model(data, range(1, 5), random_state=seed).k == 3


def test_undersampled_third_cluster_is_offered():
    result = recommend_by_model(
        make_blobs_at([[0, 0, 0], [2.5, 0, 0], [7.5, 0, 0]], [110, 60, 100])
    )
    assert 3 in (result.k, *result.alternatives)
    assert recommend_by_model(make_blobs_at(TRIANGLE_CENTERS, 1_000)).alternatives == []


def test_nested_topics_offer_coarse_and_fine_k():
    rng = np.random.default_rng(0)
    centers = np.repeat(rng.normal(size=(4, 96)), 9, axis=0) + 0.7 * rng.normal(size=(36, 96))
    result = recommend_by_model(
        draw_topic_rows(rng, centers, rng.integers(36, size=2_500), 0.5), None, metric="cosine"
    )
    offered_k_values = [result.k, *result.alternatives]
    assert 4 in offered_k_values
    assert any(30 <= k <= 40 for k in offered_k_values)


def test_clusters_below_min_cluster_size_are_not_counted():
    assert recommend_by_model(make_blobs_at(12 * np.eye(6), 100), min_cluster_size=250).k < 5
