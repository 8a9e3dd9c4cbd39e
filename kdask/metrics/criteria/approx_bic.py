"""The approximate BIC that is commonly derived from inertia alone."""

import numpy as np

from kdask.core.types import Floats
from kdask.metrics.criterion import InertiaCurve
from kdask.metrics.formula import make_formula_criterion


def compute_approx_bic(inertias: InertiaCurve) -> Floats:
    """Return `n ln(inertia / n) + k (d + 1) ln n` for each candidate."""
    k, n, d = np.array(inertias.k_values), inertias.n_samples, inertias.n_features
    return n * np.log(inertias.inertia) + k * (d + 1) * np.log(n)


CRITERION = make_formula_criterion("approx_bic", compute_approx_bic, higher_is_better=False)
