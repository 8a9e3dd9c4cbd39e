import numpy as np
import pytest

import kdask
from tests.metrics.shapes import TRIANGLE_CENTERS, make_blobs_at, make_grid_centers


def recommend_by_elbow(data, k_values):
    return kdask.recommend(data, k_values, criteria=["elbow"])


@pytest.mark.parametrize("k_values", [range(1, 10), range(1, 40), range(9, 20)], ids=str)
def test_pick_is_independent_of_k_range(k_values):
    assert (
        recommend_by_elbow(make_blobs_at(make_grid_centers(3), 100), k_values).picks["elbow"] == 9
    )


def test_values_are_independent_of_k_range():
    data = make_blobs_at(TRIANGLE_CENTERS, 300)
    short, long = (
        recommend_by_elbow(data, range(1, end)).scores["elbow"].loc[2:4] for end in (8, 25)
    )
    np.testing.assert_allclose(short, long, rtol=0.1, equal_nan=False)


def test_value_is_ratio_of_log_inertia_slopes():
    scores = recommend_by_elbow(make_blobs_at(TRIANGLE_CENTERS, 300), range(1, 9)).scores
    slopes = -np.diff(np.log(scores["inertia"])) / np.diff(np.log(scores.index))
    expected = [slopes[k - 2] / max(slopes[k - 1], slopes[k]) for k in range(2, 7)]
    np.testing.assert_allclose(scores["elbow"].loc[2:6], expected)


def test_distant_cluster_does_not_move_elbow_to_two():
    assert (
        recommend_by_elbow(make_blobs_at([*TRIANGLE_CENTERS, [100, 100]], 300), range(1, 11)).picks[
            "elbow"
        ]
        == 4
    )


@pytest.mark.parametrize("d", [1, 2, 10])
def test_single_gaussian_has_no_elbow(d):
    data = np.random.default_rng(0).normal(size=(2_000, d))
    assert recommend_by_elbow(data, range(1, 11)).picks["elbow"] == 1
    assert recommend_by_elbow(data, range(2, 11)).picks["elbow"] is None
