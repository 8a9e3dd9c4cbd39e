import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.metrics import silhouette_score

import kdask
from tests.metrics.shapes import TRIANGLE_CENTERS, make_blobs_at


def recommend_by_silhouette(data, k_values, **options):
    return kdask.recommend(data, k_values, criteria=["silhouette"], **options)


@pytest.mark.parametrize("d", [1, 2, 40])
def test_small_data_matches_scikit_learn(d):
    data = make_blobs_at(8 * np.arange(3)[:, None] * np.ones(d) / d**0.5, [300, 150, 40])
    result = recommend_by_silhouette(data, range(1, 7))
    expected = [silhouette_score(data, result.predict(data, k)) for k in range(2, 7)]
    np.testing.assert_allclose(result.scores["silhouette"].loc[2:], expected, atol=1e-5)
    assert (result.scores["silhouette_se"].loc[2:] == 0).all()
    assert np.isnan(result.scores["silhouette"][1])
    assert result.picks["silhouette"] == 2 + np.argmax(expected)


def test_singleton_cluster_scores_zero():
    data = np.random.default_rng(0).normal(size=(11, 2))
    result = recommend_by_silhouette(data, [7])
    assert result.sizes(7).min() == 1
    expected = silhouette_score(data, result.predict(data, 7))
    assert result.scores["silhouette"][7] == pytest.approx(expected, abs=1e-5)


def test_iris_matches_r():
    result = recommend_by_silhouette(load_iris().data, range(1, 7))
    actual = result.scores["silhouette"]
    np.testing.assert_allclose(actual.loc[2:3], [0.681046, 0.552819], atol=1e-5)
    # From here on, several fits are within 0.1% of the best inertia.
    np.testing.assert_allclose(actual.loc[4:], [0.498051, 0.488749, 0.364834], atol=5e-3)
    assert result.picks["silhouette"] == 2


def test_standard_error_matches_variation_across_seeds():
    data = make_blobs_at(TRIANGLE_CENTERS, [1_500, 600, 50])
    result = recommend_by_silhouette(data, [3])
    exact = silhouette_score(data, result.predict(data, 3))
    runs = [
        recommend_by_silhouette(data, [3], silhouette_rows=300, random_state=seed)
        for seed in range(12)
    ]
    z = np.array(
        [(run.scores["silhouette"][3] - exact) / run.scores["silhouette_se"][3] for run in runs]
    )
    assert np.abs(z).max() < 3.5
    assert 0.5 < np.sqrt((z**2).mean()) < 1.5


def test_large_data_is_within_standard_error():
    data = make_blobs_at(TRIANGLE_CENTERS, [60_000, 30_000, 10_000])
    result = recommend_by_silhouette(data, range(2, 5))
    assert result.picks["silhouette"] == 3
    for k in (3, 4):
        expected = silhouette_score(data[:4_000], result.predict(data[:4_000], k))
        error = result.scores["silhouette_se"][k]
        assert 0 < error < 0.01
        # The reference is itself from a sample, of about the same size.
        assert result.scores["silhouette"][k] == pytest.approx(expected, abs=3 * 2**0.5 * error)
