"""Calinski and Harabasz's ratio of the variance between clusters to that within them."""

import numpy as np

from kdask.core.types import Floats
from kdask.metrics.criterion import InertiaCurve
from kdask.metrics.formula import make_formula_criterion


def compute_calinski_harabasz(inertias: InertiaCurve) -> Floats:
    """Return each candidate's variance ratio, which is NaN at k = 1."""
    k, n, within = np.array(inertias.k_values), inertias.n_samples, inertias.inertia
    ratio = (inertias.total_inertia - within) / (k - 1) / (within / (n - k))
    return np.where(k > 1, ratio, np.nan)


CRITERION = make_formula_criterion(
    "calinski_harabasz", compute_calinski_harabasz, higher_is_better=True
)
