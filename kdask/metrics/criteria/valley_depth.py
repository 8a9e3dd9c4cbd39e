"""The mean ratio of the density between neighboring clusters to the density at their peaks."""

from kdask.metrics.criterion import make_metric_criterion

CRITERION = make_metric_criterion(
    "valley_depth", lambda metrics: metrics.valleys.mean_depth, higher_is_better=False
)
