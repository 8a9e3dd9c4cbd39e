import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.mixture import GaussianMixture

import kdask
from kdask.metrics.criteria import gmm_bic as mixture
from tests.metrics.shapes import TRIANGLE_CENTERS, make_blobs_at


def to_sklearn_mixture(fitted):
    """Return the scikit-learn mixture with the parameters of `fitted`, in input units."""
    model = GaussianMixture(len(fitted.means), covariance_type=fitted.covariance_type)
    model.weights_ = fitted.weights
    model.means_ = fitted.means * fitted.unit + fitted.shift
    model.precisions_cholesky_ = fitted.precisions_cholesky / fitted.unit
    return model


@pytest.mark.parametrize("size", [100, 23_000])
def test_gmm_bic_matches_scikit_learn_for_same_parameters(size, monkeypatch):
    fitted, fit_mixture = [], mixture.fit_mixture

    def fit_and_record(*arguments):
        fitted.append(fit_mixture(*arguments))
        return fitted[-1]

    monkeypatch.setattr(mixture, "fit_mixture", fit_and_record)
    data = make_blobs_at(TRIANGLE_CENTERS, size) * [30, 20] + 500
    result = kdask.recommend(data, range(1, 5), criteria=["gmm_bic"])
    assert len(fitted) == 4 * 4
    for model in map(to_sklearn_mixture, fitted):
        actual = result.scores[f"gmm_bic_{model.covariance_type}"][model.n_components]
        assert actual == pytest.approx(model.bic(data), rel=1e-6)
    by_covariance_type = result.scores.filter(like="gmm_bic_")
    np.testing.assert_array_equal(result.scores["gmm_bic"], by_covariance_type.min(axis=1))
    assert result.picks["gmm_bic"] == 3


def test_iris_matches_mclust():
    result = kdask.recommend(load_iris().data, range(1, 5), criteria=["gmm_bic"])
    # The model "VVV", with the sign reversed.
    expected = [829.978, 574.018, 580.840]
    np.testing.assert_allclose(result.scores["gmm_bic_full"].loc[:3], expected, atol=0.5)
    assert result.picks["gmm_bic"] == 2


def test_oversized_covariances_raise():
    with pytest.raises(ValueError, match="gmm_bic's covariances"):
        kdask.recommend(np.zeros((50, 768)), range(1, 21), criteria=["gmm_bic"])
