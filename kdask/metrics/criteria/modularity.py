"""Newman's modularity of the k-means labels, on the graph of nearest neighbors."""

from kdask.metrics.criterion import make_metric_criterion

CRITERION = make_metric_criterion("modularity", lambda metrics: metrics.modularity)
