"""`KMeans`: k-means for a given k, with the interface of scikit-learn's and dask-ml's."""

import warnings
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_scalar

from kdask.core.batch import Batch
from kdask.core.options import MAX_K, MAX_LARGE_K, Options
from kdask.core.types import Floats, Ints
from kdask.estimator.base import BaseKMeans, convert_weights, is_lazy
from kdask.pipeline.fixed_k import DEFAULT_MAX_ITER, DEFAULT_TOL
from kdask.pipeline.lloyd import LloydResult
from kdask.pipeline.pipeline import Pipeline, open_pipeline
from kdask.preprocessing.preprocessor import Preprocessor

INIT_METHODS = {"auto": "auto", "k-means++": "auto", "k-means||": "auto", "random": "random"}
# scikit-learn's number of runs for `init="random"` and `n_init="auto"`.
DEFAULT_RANDOM_RUNS = 10
# Up to this many rows (256 MB of labels), `labels_` comes from the pass that measures inertia.
MAX_STORED_LABELS = 2**26
# The arguments of `recommend` that `options` may hold: fields of `Options`, and the others.
DATA_OPTIONS = (
    *("standardize", "log", "normalize", "period", "reduce"),
    *("feature_dim", "missing", "unwritten"),
)
RUN_OPTIONS = ("columns", "client", "storage_options", "checkpoint", "progress")


class KMeans(BaseKMeans):
    """K-means for up to 100,000 clusters, on data of any size.

    It replaces `sklearn.cluster.KMeans` and `dask_ml.cluster.KMeans`, reads every input that
    `kdask.recommend` reads, and runs on the current Dask client if there is one. It clusters every
    column, or a table's embedding. Each label is the nearest center, and a seed gives the same
    result under any chunking and on any number of workers.

    Parameters
    ----------
    n_clusters : int, default=8
        From 1 to 100,000.
    init : {"auto", "k-means++", "k-means||", "random"} or array, default="auto"
        "auto" fits a sample by repeatedly splitting the clusters that reduce inertia most, within
        about √k coarse cells if k exceeds 256. "k-means++" and "k-means||" mean "auto". "random"
        starts from random rows. An array of shape (n_clusters, n_features) gives the centers, in
        the data's units.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" scales rows and centers to unit length.
    n_init : int or "auto", default="auto"
        The number of fits on the sample, of which the best continues. "auto" is 10 for
        `init="random"`, and otherwise as many as are cheap. An array, and a fit within cells, run
        once.
    max_iter : int, optional
        The maximum number of Lloyd iterations on all rows, each of which reads the data. The
        default is 300 if `init` is an array. Otherwise small data iterates to convergence, and
        large data gets up to two iterations if its sample was small for k.
    tol : float, default=1e-4
        Iterations stop once the squared shifts of the centers sum to at most `tol` times the mean
        variance of the features, as in scikit-learn.
    random_state : int, RandomState or None, default=0
    verbose : int, default=0
        If nonzero, show a progress bar.
    options : dict, optional
        These arguments of `kdask.recommend`: `columns`, `standardize`, `log`, `reduce`,
        `feature_dim`, `missing`, `unwritten`, `client`, `storage_options`, `checkpoint` and
        `progress`.
    algorithm, copy_x, init_max_iter, oversampling_factor
        Accepted for scikit-learn's and dask-ml's callers, and ignored.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        In the data's units.
    labels_ : ndarray or Dask array of shape (n_samples,)
        A Dask array unless the data is in memory.
    inertia_ : float
        The weighted sum of squared distances from the rows to the centers of `labels_`.
    n_iter_ : int
        The number of Lloyd iterations on all rows, or 1 if they were only assigned.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if the columns have names.

    Examples
    --------
    >>> import dask.array as da
    >>> from kdask import KMeans
    >>> X = da.random.default_rng(0).standard_normal((20_000, 16), chunks=(5_000, 16))
    >>> model = KMeans(n_clusters=2_000).fit(X)
    >>> model.cluster_centers_.shape
    (2000, 16)
    >>> bool((model.predict(X) == model.labels_).all())
    True
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "auto",
        metric: str = "euclidean",
        n_init: int | str = "auto",
        max_iter: int | None = None,
        tol: float = DEFAULT_TOL,
        random_state: Any = 0,
        verbose: int = 0,
        options: dict[str, Any] | None = None,
        algorithm: str = "lloyd",
        copy_x: bool = True,
        init_max_iter: int | None = None,
        oversampling_factor: float = 2,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.metric = metric
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.verbose = verbose
        self.options = options
        self.algorithm = algorithm
        self.copy_x = copy_x
        self.init_max_iter = init_max_iter
        self.oversampling_factor = oversampling_factor

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> KMeans:
        """Fit the centers, and label the rows.

        Parameters
        ----------
        X : array, table or path
            Anything that `kdask.recommend` reads.
        y : ignored
        sample_weight : array of shape (n_samples,), optional

        Returns
        -------
        KMeans
            This estimator.

        Examples
        --------
        >>> from kdask import KMeans
        >>> model = KMeans(2).fit([[0], [2], [10], [12]])
        >>> model.cluster_centers_.tolist()
        [[1.0], [11.0]]
        """
        self._check_parameters()
        k, settings = int(self.n_clusters), self.options or {}
        data_options: dict[str, Any] = {"standardize": False}
        data_options |= {name: settings[name] for name in DATA_OPTIONS if name in settings}
        options = Options(
            # Only a large k can exceed the size limits, and no k needs a larger sample.
            k_values=(k,) if k > MAX_K else None,
            random_state=self._get_seed(),
            metric=self.metric,
            min_cluster_size=1,
            **data_options,
        )
        data = self._validate_input(X, reset=True)
        table = self._open_table(data)
        run_options: dict[str, Any] = {
            "columns": self._choose_columns(table),
            "progress": bool(self.verbose),
        }
        run_options |= {name: settings[name] for name in RUN_OPTIONS if name in settings}
        weights = convert_weights(sample_weight)
        with open_pipeline(data, options, sample_weight=weights, **run_options) as pipeline:
            result = self._fit_pipeline(pipeline)
            pipeline.context.source.check_unchanged()

        self._model = pipeline.preprocessor, result.scored.centers
        self.inertia_, self.n_iter_ = result.scored.inertia, max(1, result.iteration_count)
        self._set_fitted_attributes(table, is_converted=data is not X)
        labels = result.labels
        self.labels_ = self._predict(data) if labels is None else _wrap_labels(labels, data)
        if result.lacks_distinct_rows:
            warnings.warn(
                f"Only {np.count_nonzero(result.scored.sizes):,} of n_clusters={k:,} clusters "
                "have rows, because X has too few distinct rows.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def _get_model(self) -> tuple[Preprocessor, Floats]:
        return self._model

    def _check_parameters(self) -> None:
        """Raise `TypeError` or `ValueError` for an invalid parameter."""
        check_scalar(self.n_clusters, "n_clusters", Integral, min_val=1, max_val=MAX_LARGE_K)
        check_scalar(self.tol, "tol", Real, min_val=0)
        if self.max_iter is not None:
            check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        if self.n_init != "auto":
            check_scalar(self.n_init, "n_init", Integral, min_val=1)
        if callable(self.init) or (isinstance(self.init, str) and self.init not in INIT_METHODS):
            raise ValueError(
                f"init must be an array or one of {tuple(INIT_METHODS)}, not {self.init!r}."
            )
        if unknown := set(self.options or ()) - {*DATA_OPTIONS, *RUN_OPTIONS}:
            raise ValueError(
                f"options has {sorted(unknown)}; expected any of {DATA_OPTIONS + RUN_OPTIONS}."
            )

    def _fit_pipeline(self, pipeline: Pipeline) -> LloydResult:
        """Fit the centers on the opened input of `pipeline`."""
        source, k = pipeline.context.source, int(self.n_clusters)
        if (row_count := pipeline.sample.summary.moments.row_count) < k:
            raise ValueError(f"n_samples={row_count} should be >= n_clusters={k}.")
        keep_labels = source.grid is None and source.n_rows <= MAX_STORED_LABELS
        if not isinstance(self.init, str):
            centers = _convert_centers(self.init, k, pipeline.preprocessor)
            max_iter = self.max_iter or DEFAULT_MAX_ITER
            return pipeline.run_lloyd(
                centers, max_iter=max_iter, tol=self.tol, keep_labels=keep_labels
            )
        init = INIT_METHODS[self.init]
        default_runs = DEFAULT_RANDOM_RUNS if init == "random" else 1
        return pipeline.fit_kmeans(
            k,
            init=init,
            n_init=default_runs if self.n_init == "auto" else int(self.n_init),
            max_iter=self.max_iter,
            tol=self.tol,
            keep_labels=keep_labels,
        )


def _convert_centers(init: Any, k: int, preprocessor: Preprocessor) -> Floats:
    """Return the `k` centers `init`, given in input units, in scaled space."""
    centers = check_array(np.asarray(init), dtype=np.float64, order="C", input_name="init")
    if centers.shape != (expected := (k, preprocessor.columns.width)):
        raise ValueError(
            f"init has shape {centers.shape}; expected (n_clusters, n_features) = {expected}."
        )
    points = preprocessor.for_new_data().transform_and_scale(Batch(0, centers))
    return np.nan_to_num(points)


def _wrap_labels(labels: Ints, data: Any) -> Any:
    """Return `labels` as a Dask array if `data` is lazy, with its chunks if it has known ones."""
    if not is_lazy(data):
        return labels
    import dask.array as da

    has_chunks = isinstance(data, da.Array) and not np.isnan(data.shape[0])
    return da.from_array(labels, chunks=data.chunks[:1] if has_chunks else "auto")
