"""Separation: the number of density modes that the valley test finds."""

import numpy as np

from kdask.metrics.criterion import Criterion, Curve, FittedCriterionInput


def _compute_curve(inputs: FittedCriterionInput) -> Curve:
    """Return each candidate's mode count, and the largest k whose clusters are all separated."""
    k_values = inputs.k_values
    valleys = {k: inputs.metrics[k].valleys for k in k_values}
    mode_counts = np.array([valleys[k].mode_count for k in k_values], np.float64)
    return Curve(
        {"separation": mode_counts},
        max((k for k in k_values if valleys[k].separated), default=None),
    )


CRITERION = Criterion(_compute_curve, needs_metrics=True)
