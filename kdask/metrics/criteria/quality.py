"""The combined score that selects among overlapping clusters: `FitMetrics.compute_quality`."""

from kdask.metrics.criterion import make_metric_criterion

CRITERION = make_metric_criterion("quality", lambda metrics: metrics.compute_quality())
