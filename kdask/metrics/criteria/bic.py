"""The k-means BIC of Foglia and Hancock: one shared variance, and hard assignments."""

import numpy as np
from scipy.special import xlogy

from kdask.core.types import Floats
from kdask.metrics.criterion import InertiaCurve
from kdask.metrics.formula import make_formula_criterion


def compute_bic(inertias: InertiaCurve) -> Floats:
    """Return each candidate's BIC as a mixture of spherical Gaussians with one variance."""
    k, n, d = np.array(inertias.k_values), inertias.n_samples, inertias.n_features
    variance = n * inertias.inertia / (d * (n - k))
    mixing = n * np.array(
        [xlogy(fractions, fractions).sum() for fractions in inertias.cluster_fractions]
    )
    log_likelihood = mixing - n * d / 2 * np.log(2 * np.pi * variance) - d * (n - k) / 2
    return -2 * log_likelihood + k * (d + 1) * np.log(n)


CRITERION = make_formula_criterion("bic", compute_bic, higher_is_better=False)
