"""The public functions."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from kdask.core.options import DEFAULT_CRITERIA, Options, RowCount, is_selection_option
from kdask.execution.progress import Progress
from kdask.execution.runner import Runner, get_default_client
from kdask.pipeline.pipeline import open_pipeline
from kdask.pipeline.splitting import add_levels
from kdask.recommendation import Recommendation

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client


def recommend(
    data: Any,
    k_values: int | Iterable[int] | None = None,
    *,
    depth: int = Options.depth,
    criteria: Iterable[str] | None = None,
    client: "Client | None" = None,
    random_state: int | None = Options.random_state,
    columns: Sequence[str | int] | None = None,
    sample_weight: Any = None,
    standardize: bool | None = None,
    log: Sequence[str | int] | bool | None = None,
    normalize: str | Literal[False] | None = None,
    period: Mapping[str | int, float] | None = None,
    reduce: int | None = None,
    feature_dim: str | int | Sequence[str | int] | None = None,
    id_column: str | None = None,
    describe: Sequence[str] | None = None,
    metric: str = Options.metric,
    min_cluster_size: int | None = Options.min_cluster_size,
    missing: str = Options.missing,
    unwritten: str = Options.unwritten,
    storage_options: dict[str, Any] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    silhouette_rows: int = Options.silhouette_rows,
    gap_references: int = Options.gap_references,
    gap_rows: RowCount = Options.gap_rows,
    gap_box: str = Options.gap_box,
    gap_rule: str = Options.gap_rule,
    strength_splits: int = Options.strength_splits,
    strength_rows: RowCount = Options.strength_rows,
) -> Recommendation:
    """Estimate the number of clusters in `data`, and fit k-means for every candidate.

    Parameters
    ----------
    data : array, frame, path or list of paths
        Rows × columns: an array (NumPy, Zarr, Dask, xarray, sparse, AnnData), a table (pandas,
        Dask, Arrow, polars, Hugging Face), or the path or URL of one. See :doc:`inputs` and
        :doc:`arrays`.
    k_values : int or iterable of int, optional
        The candidates, from 1 to 100,000, such as `range(1, 21)`. By default they are 1 to 20 and
        some around the estimate.
    depth : int, default=1
        The number of levels. From 2 on, k is also chosen inside each cluster, as
        `Recommendation.split` does, and `k_values` applies to the top level.
    criteria : iterable of str, optional
        Any of "separation", "quality", "modularity", "valley_depth", "elbow", "silhouette", "gap",
        "prediction_strength", "calinski_harabasz", "davies_bouldin", "bic", "approx_bic" and
        "gmm_bic". The default is all but "gmm_bic". Without "separation", k is the most frequent
        of their picks.
    client : distributed.Client, optional
        The default is the current client, or local threads if there is none. Data in this
        process's memory always uses local threads.
    random_state : int or None, default=0
        The same seed gives the same result under any chunking and on any cluster. None draws a
        seed, which the result records in `options.random_state`.
    columns : sequence of str or int, optional
        The names or positions of the columns to cluster, which may include categories. By default
        they are inferred: see :doc:`preparation`.
    sample_weight : array of shape (n_samples,) or str, optional
        A weight for each row, or the name of a column of weights.
    standardize : bool, optional
        Scale each column to mean 0 and variance 1. By default, only a table of mixed units is.
    log : sequence of str or int, or bool, optional
        The columns to take logarithms of. True selects the long-tailed, non-negative ones, and
        False none. By default, such columns of a table that `standardize=None` scales.
    normalize : {"counts", "zscore", False}, optional
        A transform of each row. "counts" scales it to the median total and takes log(1 + x);
        "zscore" gives it mean 0 and variance 1, which clusters curves by shape. By default, raw
        counts get "counts".
    period : mapping of str or int to float, optional
        The length of the cycle of each cyclic column, such as `{"hour": 24}`.
    reduce : int, optional
        Cluster this many principal components, at most 1,024. By default only sparse data is
        reduced.
    feature_dim : str, int or a sequence of them, optional
        For an array of three or more dimensions, the axes that hold a row's values.
    id_column : str, optional
        The column that identifies rows in written labels. By default it is inferred.
    describe : sequence of str, optional
        Columns to profile but not cluster. The default is the other numbers and categories.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" fits spherical k-means.
    min_cluster_size : int, optional
        Distant groups of fewer rows are outliers, which get no center. The default is 10, or
        n_samples / 20 if that is less, and at least 2.
    missing : {"raise", "drop", "impute"}, default="raise"
        How to handle rows with NaN or infinity and, under the cosine metric, rows of zeros.
        "impute" fills missing values from the most similar rows.
    unwritten : {"raise", "drop", "keep"}, default="raise"
        How to handle rows in Zarr chunks that were never stored.
    storage_options : dict, optional
        fsspec settings for URLs.
    checkpoint : str or path-like, optional
        A directory or URL in which each finished stage is saved, so that the same call resumes
        after a crash.
    progress : bool, optional
        Show a progress bar. By default, terminals and notebooks get one. Stages are always logged
        at INFO level on the `kdask` logger.
    silhouette_rows : int, default=3000
        The silhouette is exact up to this many rows, at most 16,384. Larger data is sampled to
        this size, or to half of it above 100 columns.
    gap_references : int, default=8
        The number of reference sets of the gap statistic.
    gap_rows : int or "all", optional
        The rows in the data's fit and in each reference set of the gap curve. The default, which
        the criterion's pick always uses, is a few thousand.
    gap_box : {"pca", "plain"}, default="pca"
        Draw references in the bounding box of the principal axes, or of the columns.
    gap_rule : str, default="globalSEmax"
        Or another method of R's `maxSE`: "globalmax", "firstSEmax", "firstmax", "Tibs2001SEmax".
    strength_splits : int, default=3
        The number of train/test splits of prediction strength.
    strength_rows : int or "all", optional
        The rows that each split divides. The default, which the criterion's pick always uses, is
        a few thousand.

    Returns
    -------
    Recommendation
        The recommended k with its evidence, and the clusters of every candidate.

    Raises
    ------
    ValueError, TypeError
        If an option is invalid.
    DataError
        If the data cannot be used. The message gives the cause and a remedy.
    ClusterError
        If the Dask cluster has no workers, or they lack this version of kdask.

    Examples
    --------
    >>> import kdask
    >>> from sklearn.datasets import make_blobs
    >>> X, _ = make_blobs(300, centers=[(0, 0), (10, 0), (0, 10)], random_state=0)
    >>> rec = kdask.recommend(X)
    >>> rec.k, rec.sizes().tolist()
    (3, [100, 100, 100])
    """
    arguments: dict[str, Any] = locals() | {
        "criteria": DEFAULT_CRITERIA if criteria is None else criteria
    }
    options = Options(**{name: arguments[name] for name in Options.__dataclass_fields__})
    with open_pipeline(
        data,
        options,
        client=client,
        columns=columns,
        sample_weight=sample_weight,
        storage_options=storage_options,
        checkpoint=checkpoint,
        progress=progress,
    ) as pipeline:
        record = pipeline.recommend()
        return Recommendation.from_record(add_levels(pipeline, record, options.depth - 1))


def evaluate(
    data: Any,
    labels: Any,
    *,
    client: "Client | None" = None,
    columns: Sequence[str | int] | None = None,
    sample_weight: Any = None,
    storage_options: dict[str, Any] | None = None,
    progress: bool | None = None,
    **options: Any,
) -> "pd.Series":
    """Score a clustering of `data` that came from any method.

    The data is preprocessed as `recommend` would, and is read twice: for the clusters' means, and
    for the distances to them. Preprocessing that has to be fitted first, such as logarithms or
    principal components, takes one more pass.

    Parameters
    ----------
    data : array, frame or path
        Any input that `kdask.recommend` reads.
    labels : array, series, str or path
        An integer or a string for each row: in memory, lazy, at a path or URL, or as the name of a
        column of `data`, which is then not clustered. Rows with -1 or a missing label are left out.
    client, columns, sample_weight, storage_options, progress : optional
        As in `kdask.recommend`.
    **options
        As in `kdask.recommend`: `metric`, `standardize`, `log`, `normalize`, `period`, `reduce`,
        `missing`, `unwritten`, `feature_dim`, `id_column`, `describe`, `silhouette_rows` and
        `random_state`.

    Returns
    -------
    pandas.Series
        `k` and `n_rows`, the numbers of clusters and of scored rows. `inertia`, `calinski_harabasz`
        and `davies_bouldin`, which are exact. `silhouette` and `modularity`, which are sampled, and
        their standard errors `silhouette_se` and `modularity_se`, which are 0 for small data.

    Raises
    ------
    DataError
        If `data` or `labels` cannot be used, or their lengths differ.

    Examples
    --------
    >>> import numpy as np, kdask
    >>> X = np.array([[0.0], [1.0], [2.0], [10.0], [12.0], [99.0]])
    >>> scores = kdask.evaluate(X, ["a", "a", "a", "b", "b", None])
    >>> scores[["k", "n_rows", "inertia", "silhouette"]].round(2).to_dict()
    {'k': 2.0, 'n_rows': 5.0, 'inertia': 4.0, 'silhouette': 0.84}
    """
    from kdask.pipeline.evaluating import evaluate_labels

    for name in options:
        if name not in Options.__dataclass_fields__ or is_selection_option(name):
            raise TypeError(f"evaluate() got an unexpected keyword argument {name!r}")
    with Runner(client or get_default_client()) as runner, Progress(progress) as progress_bar:
        return evaluate_labels(
            runner,
            progress_bar,
            data,
            labels,
            Options(**options),
            columns=columns,
            sample_weight=sample_weight,
            storage_options=storage_options,
        )
