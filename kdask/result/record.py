"""The immutable record of a run, from which the text, plots, report and result file are made."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import pandas as pd

from kdask.core.formatting import format_ranges
from kdask.core.options import Options
from kdask.core.types import Floats, Ints
from kdask.kmeans.nested import ClusterLevel
from kdask.preprocessing.preprocessor import Preprocessor
from kdask.preprocessing.scaler import Scaler
from kdask.result.aggregates import Aggregates
from kdask.result.parts import (
    CandidateClusters,
    ClusterChanges,
    FeatureStatistics,
    RecommendedEstimate,
    RunInfo,
)
from kdask.result.stored_sample import StoredSample
from kdask.selection.estimate import Confidence


@dataclass(frozen=True, eq=False, repr=False)
class ResultRecord:
    """The contents of a `Recommendation`, which adds the methods that present them."""

    k: int
    confidence: Confidence
    alternatives: list[int]
    picks: dict[str, int | None]
    scores: pd.DataFrame
    n_rows: int
    notes: list[str]
    reason: str  # why k was recommended
    total_inertia: float  # at k = 1, whether or not 1 is a candidate
    clusters: dict[int, CandidateClusters]
    columns: FeatureStatistics
    preparation: Preprocessor
    options: Options
    run: RunInfo
    aggregates: Aggregates
    sample: StoredSample | None  # None if the result was saved without its rows
    recommended: RecommendedEstimate | None = None  # set by `choose`
    cluster_changes: ClusterChanges | None = None  # set by `update`
    parent: ResultRecord | None = None  # the coarser result; set by `split`
    parents: Ints | None = None  # (k,) each cluster's index in `parent`

    @property
    def separated(self) -> bool | None:
        """Whether `k` > 1 and a density valley separates each cluster from its neighbors.

        It is None if the valley test was not run for `k`, as without the criterion "separation".

        Examples
        --------
        >>> import numpy as np, kdask
        >>> X = np.random.default_rng(0).normal(np.repeat([0, 20], [300, 200]))
        >>> rec = kdask.recommend(X, [1, 2, 3])
        >>> rec.separated, rec.choose(3).separated
        (True, False)
        """
        if "separation" not in self.scores or pd.isna(self.scores["separation"][self.k]):
            return None
        return bool(1 < self.k == self.scores["separation"][self.k])

    @property
    def scaler(self) -> Scaler:
        """The fitted scaler.

        :meta private:
        """
        return self.preparation.scaler

    @property
    def n_columns(self) -> int:
        """The number of clustered input columns. An embedding counts by its length.

        :meta private:
        """
        columns = self.preparation.columns
        return columns.width + len(columns.metadata_columns)

    def get_levels(self, k: int) -> list[ClusterLevel]:
        """Return the hierarchy of candidate `k` from the top down, which is one level if flat.

        :meta private:
        """
        coarser = self.parent.get_levels(self.parent.k) if self.parent else []
        return [*coarser, ClusterLevel(self.clusters[k].centers, self.parents)]

    def centers(self, k: int | None = None) -> Floats:
        """Return the cluster centers in the data's units.

        Parameters
        ----------
        k : int, optional
            A candidate. The default is `self.k`.

        Returns
        -------
        ndarray of shape (k, n_features)
            With `metric="cosine"`, each center is a direction.

        Examples
        --------
        >>> import numpy as np, kdask
        >>> X = np.array([[0.0], [1.0], [2.0], [10.0], [12.0]])
        >>> rec = kdask.recommend(X, [2])
        >>> rec.centers().round(3).tolist()
        [[1.0], [11.0]]
        """
        return self.preparation.inverse_transform(self.clusters[self.resolve_k(k)].centers)

    def sizes(self, k: int | None = None) -> Ints:
        """Return the exact number of rows that are nearest to each center.

        Parameters
        ----------
        k : int, optional
            A candidate. The default is `self.k`.

        Returns
        -------
        ndarray of shape (k,)
            Row counts, which ignore `sample_weight`.

        Examples
        --------
        >>> import numpy as np, kdask
        >>> X = np.array([[0.0], [1.0], [2.0], [10.0], [12.0]])
        >>> rec = kdask.recommend(X, [2])
        >>> rec.sizes().tolist()
        [3, 2]
        """
        return self.clusters[self.resolve_k(k)].sizes.copy()

    def explained(self, k: int | None = None) -> float:
        """Return the fraction of the variance that the centers explain.

        Parameters
        ----------
        k : int, optional
            A candidate. The default is `self.k`.

        Returns
        -------
        float
            One minus the ratio of the inertia to that at k = 1.

        Examples
        --------
        >>> import numpy as np, kdask
        >>> X = np.array([[0.0], [1.0], [2.0], [10.0], [12.0]])
        >>> rec = kdask.recommend(X, [2])
        >>> round(rec.explained(), 2)
        0.97
        """
        inertia = float(self.scores["inertia"][self.resolve_k(k)])
        return max(0.0, 1 - inertia / self.total_inertia) if self.total_inertia else 1.0

    def resolve_k(self, k: Any) -> int:
        """Return `k` as an int, or `self.k` for None. Raise an error if it is not a candidate.

        :meta private:
        """
        if k is None:
            return self.k
        if isinstance(k, bool) or not isinstance(k, Integral):
            raise TypeError(f"k={k!r}; expected an integer or None.")
        if int(k) not in self.clusters:
            raise ValueError(
                f"k = {k} was not a candidate; the candidates were {format_ranges(self.clusters)}. "
                "Run again with it in k_values."
            )
        return int(k)

    def get_column_name(self, index: int) -> str:
        """Return the name of a column of `centers`; for an array, from its index in the input.

        :meta private:
        """
        names = self.aggregates.feature_names or self.preparation.names
        indices = self.preparation.columns.positions
        return names[index] if names else f"column {indices[index] if indices else index}"
