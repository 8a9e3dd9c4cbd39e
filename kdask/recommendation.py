"""The result of `kdask.recommend`, and the functions that load a saved one."""

import warnings
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from kdask.core.formatting import format_percent
from kdask.report import explanation, tables, text
from kdask.result.changes import build_change_table
from kdask.result.parts import RecommendedEstimate
from kdask.result.record import ResultRecord

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Recommendation(ResultRecord):
    """The recommended number of clusters, its evidence, and the clusters of every candidate.

    It is immutable, holds no client or future, and can be pickled. `print` it for a summary.
    Clusters are numbered from 0, in descending order of share. A method's `k` may be any
    candidate; any other integer raises `ValueError`.

    Attributes
    ----------
    k : int
        The recommended number of clusters, or the argument of `choose`. 1 means that the data has
        no separate clusters.
    confidence : {"high", "medium", "low"}
        The strength of the evidence for `k`.
    reason : str
        Why `k` was recommended.
    alternatives : list of int
        Other defensible values of k, best first.
    picks : dict
        The k that each criterion selects by itself, or None.
    scores : pandas.DataFrame
        The criteria, indexed by k. :doc:`results` lists the columns.
    n_rows : int
        The number of rows used.
    preparation : mapping
        The preprocessing of each column, by name. Its `names` are those of the centers' columns.
    notes : list of str
        Warnings and remarks about this run.
    options : object
        The arguments of `recommend` that were in effect, as attributes.
    parent : Recommendation or None
        For a result of `split` or `depth`, the next coarser level.
    parents : ndarray of shape (k,) or None
        For such a result, each cluster's index in `parent`.
    run : object
        The `version`, `data`, `executor`, `sample_rows`, `passes` and `seconds` of the run.

    Examples
    --------
    >>> import kdask
    >>> from sklearn.datasets import make_blobs
    >>> X, _ = make_blobs(300, centers=[(0, 0), (10, 0), (0, 10)], random_state=0)
    >>> rec = kdask.recommend(X, range(1, 6))
    >>> rec.k, rec.n_rows
    (3, 300)
    """

    @classmethod
    def from_record(cls, record: ResultRecord) -> Self:
        """Return `record`, and its parents, with the methods of this class.

        :meta private:
        """
        return replace(cls(**vars(record)), parent=record.parent and cls.from_record(record.parent))

    def choose(self, k: int) -> Self:
        """Return the same result with another k, which every method, plot and report then uses.

        Parameters
        ----------
        k : int
            A candidate.

        Returns
        -------
        Recommendation
            The recommended k is its first alternative. Its `confidence` is "low", since the
            evidence favors another k.

        Examples
        --------
        >>> import numpy as np, kdask
        >>> X = np.array([[0.0], [1.0], [2.0], [10.0], [12.0]])
        >>> rec = kdask.recommend(X, [1, 2, 3])
        >>> rec.choose(3).sizes().tolist()
        [3, 1, 1]
        """
        k = self.resolve_k(k)
        estimate = self.recommended or RecommendedEstimate(
            self.k, self.confidence, self.alternatives, self.reason
        )
        original = replace(self, **vars(estimate), recommended=None)
        if k == estimate.k:
            return original
        return replace(
            self,
            k=k,
            confidence="low",
            alternatives=[other for other in (estimate.k, *estimate.alternatives) if other != k],
            reason=explanation.explain_choice(original, k),
            recommended=estimate,
        )

    def rename(self, names: Mapping[int, str]) -> Self:
        """Return the same result with your own names for clusters of `self.k`.

        The names appear in the summary, the profile and the report, and are saved. After `choose`,
        a cluster of another k has a name if it has nearly the same rows as the named cluster.

        Parameters
        ----------
        names : mapping of int to str
            The new name of each cluster. Other clusters keep their names.

        Returns
        -------
        Recommendation
            A copy; `self` is unchanged.

        Examples
        --------
        >>> import numpy as np, kdask
        >>> X = np.array([[0.0], [1.0], [2.0], [10.0], [12.0]])
        >>> rec = kdask.recommend(X, [2])
        >>> rec.rename({0: "small", 1: "large"}).profile()["name"].tolist()
        ['small', 'large']
        """
        if not hasattr(names, "items"):
            raise TypeError(f"names is a {type(names).__name__}; expected {{cluster: name}}.")
        clusters = self.clusters[self.k]
        merged = dict(clusters.names)
        for cluster, name in names.items():
            is_integer = isinstance(cluster, Integral) and not isinstance(cluster, bool)
            if not (is_integer and 0 <= cluster < self.k):
                raise ValueError(f"names has the key {cluster!r}; expected 0 to {self.k - 1}.")
            if not (isinstance(name, str) and name.strip()):
                raise ValueError(f"names[{cluster}] is {name!r}; expected a non-empty string.")
            merged[int(cluster)] = str(name)
        return replace(self, clusters=self.clusters | {self.k: replace(clusters, names=merged)})

    def profile(self, k: int | None = None) -> pd.DataFrame:
        """Return a table that describes each cluster in the data's units. See :doc:`profiles`.

        Parameters
        ----------
        k : int, optional
            A candidate. The default is `self.k`.

        Returns
        -------
        pandas.DataFrame
            A row per cluster: `size`, `share`, `stability`, a statistic of each column, and `name`.
            `attrs["statistics"]` names each statistic, and `attrs["basis"]` says which are exact.

        Examples
        --------
        >>> import numpy as np, kdask
        >>> X = np.array([[0.0], [1.0], [2.0], [10.0], [12.0]])
        >>> rec = kdask.recommend(X, [2])
        >>> rec.profile()["share"].tolist()
        [0.6, 0.4]
        """
        return tables.build_profile_table(self, self.resolve_k(k))

    def profile_error(self, k: int | None = None) -> pd.DataFrame:
        """Return the margin of error of each value in `profile`.

        Parameters
        ----------
        k : int, optional
            A candidate. The default is `self.k`.

        Returns
        -------
        pandas.DataFrame
            Three standard errors: 0 where the value is exact, and NaN where the error is unknown.

        Examples
        --------
        >>> import numpy as np, kdask
        >>> X = np.array([[0.0], [1.0], [2.0], [10.0], [12.0]])
        >>> rec = kdask.recommend(X, [2])
        >>> rec.profile_error()["size"].tolist()
        [0.0, 0.0]
        """
        return tables.build_error_table(self, self.resolve_k(k))

    def examples(self, k: int | None = None, *, n: int = 5) -> pd.DataFrame:
        """Return the sampled rows that are nearest to each cluster's mean.

        Parameters
        ----------
        k : int, optional
            A candidate. The default is `self.k`.
        n : int, default=5
            Rows per cluster. A result that was saved without its rows has at most 5.

        Returns
        -------
        pandas.DataFrame
            The columns `cluster`, `row` (the position in the data) and the non-numeric columns
            in `describe`. A result that was saved without its rows omits those, with a warning.

        Examples
        --------
        >>> import numpy as np, kdask
        >>> X = np.array([[0.0], [1.0], [2.0], [10.0], [12.0]])
        >>> rec = kdask.recommend(X, [2])
        >>> rec.examples(n=1).loc[0].to_dict()
        {'cluster': 0, 'row': 1}
        """
        if n < 1:
            raise ValueError(f"n={n!r}; expected at least 1.")
        table = tables.build_example_table(self, self.resolve_k(k), n)
        if message := tables.describe_missing_examples(self):
            warnings.warn(message, stacklevel=2)
        return table

    def predict(
        self, data: Any, k: int | None = None, *, storage_options: dict[str, Any] | None = None
    ) -> Any:
        """Return the index of each row's nearest center.

        The fitted preprocessing, `metric`, `missing` and `unwritten` apply.

        Parameters
        ----------
        data : array, frame or path
            Any input that `kdask.recommend` reads, with the fitted columns.
        k : int, optional
            A candidate. The default is `self.k`.
        storage_options : dict, optional
            fsspec settings for a URL.

        Returns
        -------
        array of shape (n_samples,)
            int32 labels, with -1 for a dropped row: a NumPy array for data in memory, and
            otherwise a lazy Dask array.

        Examples
        --------
        >>> import numpy as np, kdask
        >>> X = np.array([[0.0], [1.0], [2.0], [10.0], [12.0]])
        >>> rec = kdask.recommend(X, [2])
        >>> rec.predict(np.array([[3.0], [9.0]])).tolist()
        [0, 1]
        """
        from kdask.io.output.labels import predict_rows
        from kdask.result.labeling import build_fitted_input, build_labeler

        return predict_rows(build_fitted_input(self, data, storage_options), build_labeler(self, k))

    def label(
        self,
        data: Any,
        k: int | None = None,
        distance: bool = False,
        *,
        storage_options: dict[str, Any] | None = None,
    ) -> Any:
        """Return the labels of `predict`, named "cluster", in the container type of `data`.

        Parameters
        ----------
        data : array, frame or path
            Any input that `kdask.recommend` reads, with the fitted columns.
        k : int, optional
            A candidate. The default is `self.k`.
        distance : bool, default=False
            Add the columns `distance` and `outlier`. The distance to the center is Euclidean, after
            preprocessing; with `metric="cosine"`, it is `sqrt(2 - 2 cos)`. An outlier is far
            beyond the distances that its cluster had at fit time. A dropped row has NaN and False.
        storage_options : dict, optional
            fsspec settings for a URL.

        Returns
        -------
        series, DataArray, frame or Dataset
            A series with a frame's index, a Dask series that can be assigned to its frame, or a
            `DataArray` with its coordinates. For a table in files, a lazy frame with the ID column,
            or else with the file name and the row's index in that file. With `distance=True`, a
            frame replaces the series and a `Dataset` the `DataArray`. So it does for a nested
            result, whose coarser levels are the columns `level_1` (the top), `level_2` and so on.

        Examples
        --------
        >>> import pandas as pd, kdask
        >>> frame = pd.DataFrame({"x": [0.5, 1.0, 2.0, 10.0, 12.0]}, index=list("abcde"))
        >>> kdask.recommend(frame, [2]).label(frame).to_dict()
        {'a': 0, 'b': 0, 'c': 0, 'd': 1, 'e': 1}
        >>> new_rows = pd.DataFrame({"x": [11.5, 40.0]})
        >>> kdask.recommend(frame, [2]).label(new_rows, distance=True).round(2)
           cluster  distance  outlier
        0        1       0.5    False
        1        1      29.0     True
        """
        from kdask.io import label_rows
        from kdask.result.labeling import build_fitted_input, build_labeler

        labeler = build_labeler(self, k, distance=distance)
        return label_rows(build_fitted_input(self, data, storage_options), labeler)

    def split(
        self,
        data: Any,
        clusters: Iterable[int] | None = None,
        *,
        sample_weight: Any = None,
        client: Any = None,
        storage_options: dict[str, Any] | None = None,
        progress: bool | None = None,
    ) -> Recommendation:
        """Choose k inside each cluster, from a sample of that cluster's own rows.

        Levels nest exactly: a row gets its cluster in this result, and then the nearest of that
        cluster's children. A cluster with no substructure stays whole.

        Parameters
        ----------
        data : array, frame or path
            Any input that `kdask.recommend` reads, with the fitted columns.
        clusters : iterable of int, optional
            The clusters to split. The default is all of them.
        sample_weight, client, storage_options, progress : optional
            As in `kdask.recommend`.

        Returns
        -------
        Recommendation
            A result with one candidate, the finer level. Its `parent` is this result.

        Examples
        --------
        >>> import numpy as np, kdask
        >>> X = np.random.default_rng(0).normal(np.repeat([0, 10, 500], [300, 200, 100]))
        >>> finer = kdask.recommend(X, 2).split(X)
        >>> finer.sizes().tolist(), finer.parents.tolist()
        ([300, 200, 100], [0, 0, 1])
        """
        from kdask.pipeline.reopening import open_fitted_pipeline
        from kdask.pipeline.splitting import split_record, validate_clusters

        indices = validate_clusters(clusters, self.k)
        with open_fitted_pipeline(
            data,
            self,
            client=client,
            sample_weight=sample_weight,
            storage_options=storage_options,
            progress=progress,
        ) as pipeline:
            return Recommendation.from_record(split_record(pipeline, self, indices))

    def update(
        self,
        data: Any,
        *,
        sample_weight: Any = None,
        client: Any = None,
        storage_options: dict[str, Any] | None = None,
        progress: bool | None = None,
    ) -> Recommendation:
        """Refit the clusters on new data, keeping their numbers, names and preprocessing.

        A center moves only if its new rows' mean differs from it by more than sampling error.
        Groups that the earlier data did not have are appended as new clusters, and a cluster that
        has vanished keeps its number and its center. See `changes` for what happened.

        Parameters
        ----------
        data : array, frame or path
            Any input that `kdask.recommend` reads, with the fitted columns.
        sample_weight, client, storage_options, progress : optional
            As in `kdask.recommend`.

        Returns
        -------
        Recommendation
            A result for `data` with one candidate: `self.k` plus the number of new clusters.

        Examples
        --------
        >>> import numpy as np, kdask
        >>> rng = np.random.default_rng(0)
        >>> rec = kdask.recommend(rng.normal(np.repeat([0, 20], [300, 200])), [2])
        >>> updated = rec.update(rng.normal(np.repeat([0, 22, 50], [100, 300, 50])))
        >>> updated.changes["status"].tolist()
        ['kept', 'moved', 'new']
        """
        from kdask.pipeline.reopening import open_fitted_pipeline
        from kdask.pipeline.updating import update_result

        with open_fitted_pipeline(
            data,
            self,
            client=client,
            sample_weight=sample_weight,
            storage_options=storage_options,
            progress=progress,
        ) as pipeline:
            return Recommendation.from_record(update_result(pipeline, self))

    @property
    def changes(self) -> pd.DataFrame | None:
        """What `update` did to each cluster, or None for a result that is not from `update`.

        The frame has a row per cluster and these columns: `status` ("kept", "moved", "new" or
        "gone"), `share_before`, `share_after`, and `shift`, the distance by which the center moved
        after preprocessing.

        Examples
        --------
        >>> import numpy as np, kdask
        >>> rng = np.random.default_rng(0)
        >>> rec = kdask.recommend(rng.normal(np.repeat([0, 20], [300, 200])), [2])
        >>> changes = rec.update(rng.normal(np.repeat([0, 20], [100, 300]))).changes
        >>> changes[["share_before", "share_after"]].to_numpy().tolist()
        [[0.6, 0.25], [0.4, 0.75]]
        """
        return build_change_table(self)

    def explain(self, k: int | None = None) -> str:
        """Return why `self.k` was selected, or which of its clusters another k splits or merges.

        Parameters
        ----------
        k : int, optional
            A candidate. The default is `self.k`.

        Returns
        -------
        str
            Paragraphs, wrapped for a terminal.

        Examples
        --------
        >>> import numpy as np, kdask
        >>> X = np.array([[0.0], [1.0], [2.0], [10.0], [12.0]])
        >>> rec = kdask.recommend(X, [1, 2, 3])
        >>> print(rec.choose(2).explain(3))
        k = 3 splits cluster 1 (2 rows) into 2...
        """
        k = self.resolve_k(k)
        paragraphs = (
            explanation.explain_k(self) if k == self.k else explanation.compare_candidate(self, k)
        )
        return "\n\n".join(map(text.wrap_text, paragraphs))

    def k_explaining(self, share: float) -> int:
        """Return the smallest candidate that explains a fraction of the variance.

        Parameters
        ----------
        share : float
            The minimum of `explained`, from 0 to 1.

        Returns
        -------
        int
            A candidate.

        Raises
        ------
        ValueError
            If no candidate explains that much.

        Examples
        --------
        >>> import numpy as np, kdask
        >>> X = np.array([[0.0], [1.0], [2.0], [10.0], [12.0]])
        >>> rec = kdask.recommend(X, [1, 2, 3])
        >>> rec.k_explaining(0.95)
        2
        """
        if not 0 <= share <= 1:
            raise ValueError(f"share={share!r}; expected a fraction from 0 to 1, such as 0.95.")
        for k in self.clusters:
            if self.explained(k) >= share:
                return k
        largest = max(self.clusters)
        raise ValueError(
            f"No candidate explains {format_percent(share)} of the variance: the largest, k = "
            f"{largest}, "
            f"explains {format_percent(self.explained(largest))}. Run again with larger k_values."
        )

    def plot(self) -> "Figure":
        """Plot the clusters, their silhouettes and each criterion's curve.

        Returns
        -------
        matplotlib.figure.Figure
            A pyplot figure.

        Examples
        --------
        >>> import numpy as np, kdask
        >>> X = np.array([[0.0], [1.0], [2.0], [10.0], [12.0]])
        >>> rec = kdask.recommend(X, [1, 2, 3], criteria=["elbow"])
        >>> rec.plot().savefig("overview.png")
        """
        from kdask.report.plots import draw_overview

        return draw_overview(self)

    def to_html(
        self,
        path: str | PathLike[str] | None = None,
        title: str | None = None,
        *,
        storage_options: dict[str, Any] | None = None,
    ) -> str | None:
        """Write the report, a self-contained HTML page.

        Parameters
        ----------
        path : str or path-like, optional
            A path or URL, which is written atomically.
        title : str, optional
            The heading of the page. The default is the number of clusters.
        storage_options : dict, optional
            fsspec settings for a URL.

        Returns
        -------
        str or None
            The page if there is no `path`, and otherwise None.

        Raises
        ------
        FileExistsError
            If `path` is neither empty nor a report that kdask wrote.

        Examples
        --------
        >>> import numpy as np, kdask
        >>> X = np.array([[0.0], [1.0], [2.0], [10.0], [12.0]])
        >>> rec = kdask.recommend(X, [2], criteria=["elbow"])
        >>> rec.to_html("report.html", title="Customer segments")
        """
        from kdask.io.output.files import write_output
        from kdask.report.html import render_report

        page = render_report(self, title)
        if path is None:
            return page
        write_output(path, page.encode(), "report", storage_options)
        return None

    def save(
        self,
        path: str | PathLike[str],
        include_rows: bool = False,
        *,
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        """Write the result file, which `kdask.load` reads.

        By default the file holds only aggregates and what `predict` needs. See :doc:`results`.

        Parameters
        ----------
        path : str or path-like
            A path or URL, which is written atomically.
        include_rows : bool, default=False
            Also store up to 10,000 sampled rows, including the columns in `describe`. `examples`
            needs them for its text and for `n > 5`.
        storage_options : dict, optional
            fsspec settings for a URL.

        Raises
        ------
        FileExistsError
            If `path` is neither empty nor a result file that kdask wrote.

        Examples
        --------
        >>> import numpy as np, kdask
        >>> X = np.array([[0.0], [1.0], [2.0], [10.0], [12.0]])
        >>> rec = kdask.recommend(X, [2])
        >>> rec.save("result.json")
        """
        from kdask.io.output.files import write_output
        from kdask.result.storage import encode_result

        write_output(path, encode_result(self, include_rows), "result", storage_options)

    def to_sklearn(self, k: int | None = None) -> Any:
        """Return a fitted scikit-learn model that predicts the labels of `predict`.

        Parameters
        ----------
        k : int, optional
            A candidate. The default is `self.k`.

        Returns
        -------
        sklearn.cluster.KMeans or sklearn.pipeline.Pipeline
            A pipeline if preprocessing applies. :doc:`results` has the details.

        Examples
        --------
        >>> import numpy as np, kdask
        >>> X = np.array([[0.0], [1.0], [2.0], [10.0], [12.0]])
        >>> rec = kdask.recommend(X, [2])
        >>> rec.to_sklearn().predict(X).tolist()
        [0, 0, 0, 1, 1]
        """
        from kdask.result.export import export_sklearn_model

        return export_sklearn_model(self, self.resolve_k(k))

    def to_dask_ml(self, k: int | None = None) -> Any:
        """Return a fitted dask-ml model that predicts the labels of `predict`.

        Parameters
        ----------
        k : int, optional
            A candidate. The default is `self.k`.

        Returns
        -------
        dask_ml.cluster.KMeans or sklearn.pipeline.Pipeline
            A pipeline if preprocessing applies. :doc:`results` has the details.

        Examples
        --------
        >>> import numpy as np, kdask
        >>> X = np.array([[0.0], [1.0], [2.0], [10.0], [12.0]])
        >>> rec = kdask.recommend(X, [2])
        >>> rec.to_dask_ml().predict(X).compute().tolist()
        [0, 0, 0, 1, 1]
        """
        from kdask.result.export import export_dask_ml_model

        return export_dask_ml_model(self, self.resolve_k(k))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as the default result file, which holds no rows and which later releases read."""
        from kdask.result.storage import encode_result

        return loads, (encode_result(self),)

    # Without these two methods, `copy` would use `__reduce__` and drop the rows.
    def __copy__(self) -> Self:
        return replace(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return type(self)(**deepcopy(vars(self), memo))

    def __str__(self) -> str:
        return text.format_summary(self)

    def __repr__(self) -> str:
        return (
            f"Recommendation(k={self.k}, confidence={self.confidence!r}, "
            f"alternatives={self.alternatives})"
        )

    def _repr_html_(self) -> str:
        """Return the summary for a notebook."""
        from kdask.report.html import render_notebook_view

        return render_notebook_view(self)


def load(
    path: str | PathLike[str], *, storage_options: dict[str, Any] | None = None
) -> Recommendation:
    """Load the result that `Recommendation.save` wrote.

    Parameters
    ----------
    path : str or path-like
        A path or URL of a file in any released format.
    storage_options : dict, optional
        fsspec settings for a URL.

    Returns
    -------
    Recommendation
        It predicts, profiles, plots and reports without the data.

    Raises
    ------
    DataError
        If the file is missing, damaged or in a newer format.

    Examples
    --------
    >>> import numpy as np, kdask
    >>> X = np.array([[0.0], [1.0], [2.0], [10.0], [12.0]])
    >>> rec = kdask.recommend(X, [2])
    >>> rec.save("result.json")
    >>> kdask.load("result.json").predict(X).tolist()
    [0, 0, 0, 1, 1]
    """
    from kdask.result.storage import read_result

    return Recommendation.from_record(read_result(path, storage_options))


def loads(content: bytes) -> Any:
    """Load a result from the content of its file. Pickles of results and models call this.

    Parameters
    ----------
    content : bytes
        What `Recommendation.save` wrote, in any released format.

    Returns
    -------
    Recommendation
        For content from the pickle of an exported model, the part of that model instead.

    Raises
    ------
    DataError
        If the content is damaged or in a newer format.

    Examples
    --------
    >>> import pathlib, numpy as np, kdask
    >>> X = np.array([[0.0], [1.0], [2.0], [10.0], [12.0]])
    >>> rec = kdask.recommend(X, [2])
    >>> rec.save("result.json")
    >>> kdask.loads(pathlib.Path("result.json").read_bytes()).k
    2
    """
    from kdask.result.schema.documents import ResultDocument, decode_record
    from kdask.result.storage import parse_document, translate_errors

    name = "The content"
    document = parse_document(content, name)
    with translate_errors(name):
        if isinstance(document, ResultDocument):
            return Recommendation.from_record(decode_record(document))
        from kdask.result.export import decode_exported

        return decode_exported(document)


# Pickles refer to this function by its public name, which does not change between releases.
loads.__module__ = "kdask"
