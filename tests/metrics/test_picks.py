"""Each criterion's selected k must not deteriorate as the row count grows."""

import numpy as np
import pytest

import kdask
from tests.metrics.shapes import TRIANGLE_CENTERS, make_blobs_at

# Smaller and larger than the sample.
ROW_COUNTS = [600, 72_000]
K_VALUES = range(1, 9)


@pytest.mark.parametrize("row_count", ROW_COUNTS)
def test_criteria_select_three_blobs(row_count):
    picks = dict(kdask.recommend(make_blobs_at(TRIANGLE_CENTERS, row_count // 3), K_VALUES).picks)
    # On their own, these two overestimate k.
    del picks["approx_bic"], picks["modularity"]
    assert picks == dict.fromkeys(picks, 3)


@pytest.mark.parametrize("row_count", ROW_COUNTS)
def test_distant_cluster_does_not_mask_others(row_count):
    result = kdask.recommend(
        make_blobs_at([*TRIANGLE_CENTERS, [100, 100]], row_count // 4), K_VALUES
    )
    names = ["separation", "elbow", "gap", "prediction_strength", "calinski_harabasz", "bic"]
    assert {name: result.picks[name] for name in names} == dict.fromkeys(names, 4)
    assert result.k == 4


@pytest.mark.parametrize("row_count", ROW_COUNTS)
@pytest.mark.parametrize("distribution", ["normal", "uniform"])
def test_anisotropic_distribution_is_one_cluster(row_count, distribution):
    data = getattr(np.random.default_rng(0), distribution)(size=(row_count, 2)) * [2, 1]
    result = kdask.recommend(data, K_VALUES)
    assert (result.k, result.picks["separation"], result.picks["gap"]) == (1, 1, 1)


@pytest.mark.parametrize("row_count", ROW_COUNTS)
def test_three_ellipses_are_three_clusters(row_count):
    result = kdask.recommend(
        make_blobs_at([[0, 0], [0, 14], [8, 7]], row_count // 3) * [2, 1], K_VALUES
    )
    names = ["separation", "elbow", "silhouette", "gap", "calinski_harabasz"]
    assert {name: result.picks[name] for name in names} == dict.fromkeys(names, 3)
    assert result.k == 3


def test_bic_pick_is_stable_when_full_data_curve_decreases_monotonically():
    result = kdask.recommend(
        make_blobs_at(12 * np.eye(3, 20), 40_000), K_VALUES, criteria=["approx_bic"]
    )
    assert result.scores["approx_bic"].idxmin() == K_VALUES[-1]
    assert result.picks["approx_bic"] == 3
