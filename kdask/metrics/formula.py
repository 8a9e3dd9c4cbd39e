"""Criteria that are formulas of inertia and cluster sizes."""

from collections.abc import Callable

import numpy as np

from kdask.core.types import Floats
from kdask.metrics.criterion import (
    Criterion,
    Curve,
    FittedCriterionInput,
    InertiaCurve,
    argmax_k,
    get_bic_sample_size,
)


def make_formula_criterion(
    name: str, formula: Callable[[InertiaCurve], Floats], *, higher_is_better: bool
) -> Criterion:
    """Return a criterion whose column `name` is `formula` of the candidates' inertias."""

    def evaluate_formula(inertias: InertiaCurve) -> Floats:
        """Return `formula(inertias)`, with NaN where it is not finite or the inertia is zero."""
        with np.errstate(all="ignore"):
            scores = formula(inertias)
        has_residual = inertias.inertia > 1e-24 * inertias.total_inertia
        return np.where(np.isfinite(scores) & has_residual, scores, np.nan)

    def compute_curve(inputs: FittedCriterionInput) -> Curve:
        """Evaluate the formula on the sample, in sample coordinates, and select the best k."""
        sample, k_values, fits = inputs.sample, inputs.k_values, inputs.fits
        weights = {k: sample.get_labeled_subsample(fits[k].labels).weights for k in k_values}
        residual = sample.pca.residual_variance
        scores = evaluate_formula(
            InertiaCurve(
                k_values=k_values,
                inertia=np.array([fits[k].inertia for k in k_values]) + residual,
                total_inertia=fits[1].inertia + residual,
                cluster_fractions=[
                    np.bincount(fits[k].labels, weights[k]) / weights[k].sum() for k in k_values
                ],
                n_samples=get_bic_sample_size(sample.moments.effective_row_count, k_values[-1]),
                n_features=sample.points.shape[1],
            )
        )
        return Curve({name: scores}, argmax_k(k_values, scores if higher_is_better else -scores))

    return Criterion(
        compute_curve, from_inertias=lambda inertias: {name: evaluate_formula(inertias)}
    )
