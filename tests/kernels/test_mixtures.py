import numpy as np
import pytest
from scipy.special import logsumexp

from kdask.kernels.mixtures import compute_logsumexp


@pytest.mark.parametrize("spread", [0.1, 10, 1e6])
def test_logsumexp_matches_scipy(spread):
    sizes = np.array([1, 2, 7, 1, 40])
    log_terms = np.random.default_rng(0).normal(-5 * spread, spread, (sizes.sum(), 37))
    expected = [logsumexp(terms, axis=0) for terms in np.split(log_terms, sizes.cumsum()[:-1])]
    np.testing.assert_allclose(compute_logsumexp(log_terms, sizes), expected, rtol=0, atol=2e-6)
