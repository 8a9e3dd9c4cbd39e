"""The elbow: the k at which log inertia, against log k, stops falling steeply.

Each value depends only on neighboring k, so it is independent of where the range ends.
"""

from collections.abc import Sequence

import numpy as np

from kdask.core.types import Floats
from kdask.metrics.criterion import Criterion, Curve, FittedCriterionInput, argmax_k

# Uniform data has a sharpness of 1 at every k. If none reaches this, k = 1 is selected.
MIN_ELBOW_SHARPNESS = 1.7
# Smaller slopes are rounding error.
MIN_SLOPE = 1e-4


def compute_elbow_sharpness(k_values: Sequence[int], inertia: Floats) -> Floats:
    """Return the log-log slope of `inertia` before each k over the steeper of the next two.

    The values at the first and last of `k_values` are NaN.
    """
    log_inertia = np.log(np.maximum(inertia, max(1e-14 * inertia[0], np.finfo(float).tiny)))
    slopes = np.maximum(-np.diff(log_inertia) / np.diff(np.log(k_values)), MIN_SLOPE)
    next_slopes = np.maximum(slopes[1:], np.append(slopes[2:], 0.0)[: len(slopes[1:])])
    values = np.full(len(k_values), np.nan)
    values[1:-1] = slopes[:-1] / next_slopes
    return values


def _compute_curve(inputs: FittedCriterionInput) -> Curve:
    """Return each candidate's elbow sharpness on the sample, and the k of the sharpest elbow."""
    k_values, fits = inputs.k_values, inputs.fits
    # The search goes past both ends of the range, so the first and last candidates can be picked.
    below, above = [k for k in fits if k < k_values[0]], sorted(k for k in fits if k > k_values[-1])
    padded = [*sorted(below)[-1:], *k_values, *above[:2]]
    values = compute_elbow_sharpness(
        padded, np.array([fits[k].inertia for k in padded]) + inputs.sample.pca.residual_variance
    )
    values = values[bool(below) :][: len(k_values)]
    pick = argmax_k(k_values, np.where(values >= MIN_ELBOW_SHARPNESS, values, np.nan))
    return Curve({"elbow": values}, pick or (1 if k_values[0] == 1 else None))


CRITERION = Criterion(
    _compute_curve,
    from_inertias=lambda exact: {"elbow": compute_elbow_sharpness(exact.k_values, exact.inertia)},
)
