import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import calinski_harabasz_score

import kdask
from tests.metrics.shapes import make_blobs_at

K_VALUES = range(1, 6)
FORMULAS = ["calinski_harabasz", "bic", "approx_bic"]


@pytest.fixture(scope="module", params=[300, 72_000], ids=["all rows sampled", "some rows sampled"])
def data_and_result(request):
    data = make_blobs_at(9 * np.eye(3), np.array([3, 2, 1]) * request.param // 6)
    return data, kdask.recommend(data, K_VALUES, criteria=FORMULAS)


def compute_residuals(data, result, k):
    return data - result.centers(k)[result.predict(data, k)]


def test_calinski_harabasz_matches_scikit_learn(data_and_result):
    data, result = data_and_result
    expected = [calinski_harabasz_score(data, result.predict(data, k)) for k in K_VALUES[1:]]
    # scikit-learn measures from the cluster means, which is one more Lloyd iteration.
    np.testing.assert_allclose(result.scores["calinski_harabasz"].loc[2:], expected, rtol=2e-3)
    assert np.isnan(result.scores["calinski_harabasz"][1])
    assert result.picks["calinski_harabasz"] == 3


def test_bic_matches_hard_assignment_likelihood(data_and_result):
    data, result = data_and_result
    n, d = data.shape
    for k in K_VALUES:
        offsets, labels = compute_residuals(data, result, k), result.predict(data, k)
        std = np.sqrt((offsets**2).sum() / (d * (n - k)))
        fractions = np.bincount(labels) / n
        log_likelihood = norm.logpdf(offsets, scale=std).sum() + np.log(fractions[labels]).sum()
        expected = -2 * log_likelihood + k * (d + 1) * np.log(n)
        assert result.scores["bic"][k] == pytest.approx(expected, rel=1e-5)
    assert result.picks["bic"] == 3


def test_approx_bic_matches_formula(data_and_result):
    data, result = data_and_result
    n, d = data.shape
    for k in K_VALUES:
        expected = n * np.log((compute_residuals(data, result, k) ** 2).sum() / n) + k * (
            d + 1
        ) * np.log(n)
        assert result.scores["approx_bic"][k] == pytest.approx(expected, rel=1e-5)


def test_zero_inertia_gives_nan():
    data = np.repeat([[0.0, 0.0], [1.0, 5.0], [7.0, 2.0]], 20, axis=0)
    scores = kdask.recommend(data, range(1, 4), criteria=FORMULAS).scores[FORMULAS]
    assert scores.loc[2].notna().all()
    assert scores.loc[3].isna().all()
