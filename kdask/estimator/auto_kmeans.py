"""`AutoKMeans`: `kdask.recommend` as a scikit-learn estimator."""

from typing import Any

import kdask
from kdask.core.types import Floats
from kdask.estimator.base import BaseKMeans, convert_weights
from kdask.kmeans.labeling import BatchLabeler
from kdask.preprocessing.preprocessor import Preprocessor
from kdask.result.labeling import build_labeler


class AutoKMeans(BaseKMeans):
    """K-means that chooses its own number of clusters.

    Unlike `kdask.recommend`, it clusters every column (or a table's embedding), and scales none
    unless asked. It runs on the current Dask client, if there is one.

    Parameters
    ----------
    k_values, criteria, standardize, metric, min_cluster_size, missing, random_state
        As in `kdask.recommend`.
    options : dict, optional
        Other arguments of `kdask.recommend`, such as `{"gap_references": 20}`.

    Attributes
    ----------
    n_clusters_ : int
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        In the data's units.
    labels_ : ndarray or Dask array of shape (n_samples,)
        Lazy unless the data is in memory.
    inertia_ : float
    recommendation_ : kdask.Recommendation

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from kdask import AutoKMeans
    >>> X, _ = make_blobs(600, centers=[(0, 0), (12, 0), (0, 12)], random_state=0)
    >>> AutoKMeans(range(1, 7)).fit(X).n_clusters_
    3
    """

    def __init__(
        self,
        k_values: Any = None,
        *,
        criteria: Any = None,
        standardize: bool | None = False,
        metric: str = "euclidean",
        min_cluster_size: int | None = None,
        missing: str = "raise",
        random_state: Any = 0,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.k_values = k_values
        self.criteria = criteria
        self.standardize = standardize
        self.metric = metric
        self.min_cluster_size = min_cluster_size
        self.missing = missing
        self.random_state = random_state
        self.options = options

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> AutoKMeans:
        """Choose k, fit its centers and label the rows.

        Parameters
        ----------
        X, y, sample_weight
            As in `KMeans.fit`.

        Returns
        -------
        AutoKMeans
            This estimator.

        Examples
        --------
        >>> from kdask import AutoKMeans
        >>> AutoKMeans([2]).fit([[0], [1], [2], [10], [12]]).labels_.tolist()
        [0, 0, 0, 1, 1]
        """
        column_options = {"columns", "describe", "id_column"}.intersection(self.options or {})
        if column_options or isinstance(sample_weight, str):
            raise ValueError(
                "AutoKMeans clusters every column of X. Select columns before it, as with "
                "X[names], and give sample_weight as an array."
            )
        data = self._validate_input(X, reset=True)
        table = self._open_table(data)
        settings: dict[str, Any] = {"progress": False, "columns": self._choose_columns(table)}
        settings |= self.get_params(deep=False) | {"random_state": self._get_seed()}
        settings |= settings.pop("options") or {}
        result = kdask.recommend(data, sample_weight=convert_weights(sample_weight), **settings)

        self.recommendation_, self.n_clusters_ = result, result.k
        self.inertia_ = float(result.scores["inertia"][result.k])
        self._set_fitted_attributes(table, is_converted=data is not X)
        self.labels_ = self._predict(data)
        return self

    def _build_labeler(self) -> BatchLabeler:
        return build_labeler(self.recommendation_, k=None)

    def _get_model(self) -> tuple[Preprocessor, Floats]:
        result = self.recommendation_
        return result.preparation, result.clusters[result.k].centers
