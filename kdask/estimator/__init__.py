"""scikit-learn estimators: `KMeans` for a given k, and `AutoKMeans`, which chooses k."""

from kdask.estimator.auto_kmeans import AutoKMeans
from kdask.estimator.kmeans import KMeans

__all__ = ["AutoKMeans", "KMeans"]
