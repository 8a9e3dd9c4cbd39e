"""What the estimators share: input validation, `predict`, `transform` and `score`."""

import os
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from dask.base import is_dask_collection
from scipy.sparse import issparse
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from kdask.core.batch import Batch
from kdask.core.types import Floats
from kdask.io import map_rows
from kdask.io.formats import OBJECT_FORMATS, open_table
from kdask.io.lazy import get_current_scheduler
from kdask.io.locations import is_location_list
from kdask.io.table import OpenOptions, Table, is_instance_of
from kdask.kmeans.labeling import BatchLabeler, compute_center_distances
from kdask.kmeans.nested import ClusterLevel
from kdask.preprocessing.preprocessor import Preprocessor


class BaseKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """A k-means estimator. Subclasses implement `fit` and `_get_model`."""

    options: dict[str, Any] | None
    random_state: Any

    def predict(self, X: Any) -> Any:
        """Return the index of each row's nearest center.

        Parameters
        ----------
        X : array, table or path
            Anything that `fit` reads. Named columns are matched by name.

        Returns
        -------
        ndarray or Dask array of shape (n_samples,)
            Int32 labels, with -1 for a dropped row. They are lazy unless `X` is in memory.

        Examples
        --------
        >>> from kdask import KMeans
        >>> model = KMeans(2).fit([[0], [2], [10], [12]])
        >>> model.predict([[3], [9]]).tolist()
        [0, 1]
        """
        check_is_fitted(self)
        return self._predict(self._validate_input(X, reset=False))

    def transform(self, X: Any) -> Any:
        """Return each row's distance to each center, after any standardization or normalization.

        Parameters
        ----------
        X : array, table or path
            As in `predict`.

        Returns
        -------
        ndarray or Dask array of shape (n_samples, n_clusters)

        Examples
        --------
        >>> from kdask import KMeans
        >>> model = KMeans(2).fit([[0], [2], [10], [12]])
        >>> model.transform([[3]]).tolist()
        [[2.0, 8.0]]
        """
        check_is_fitted(self)
        data, (preprocessor, centers) = self._validate_input(X, reset=False), self._get_model()
        function = partial(compute_center_distances, preprocessor.for_new_data(), centers)
        dtype = np.float32 if _is_float32(data) else np.float64
        return self._map_rows(data, function, width=len(centers), dtype=dtype)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the negative inertia of `X`, so that higher is better.

        Parameters
        ----------
        X : array, table or path
            As in `predict`. Dropped rows do not count.
        y : ignored
        sample_weight : array of shape (n_samples,), optional

        Returns
        -------
        float

        Examples
        --------
        >>> from kdask import KMeans
        >>> model = KMeans(2).fit([[0], [2], [10], [12]])
        >>> round(model.score([[3], [9]]), 3)
        -8.0
        """
        check_is_fitted(self)
        data = self._validate_input(X, reset=False)
        function = self._build_labeler().compute_distances_sq
        distances_sq = self._map_rows(data, function, dtype=np.float64).ravel()
        if sample_weight is not None:
            if is_dask_collection(sample_weight) and hasattr(sample_weight, "chunks"):
                weights = sample_weight.compute_chunk_sizes()
            else:
                weights = np.asarray(sample_weight, np.float64)
            if weights.ndim and weights.size != distances_sq.size:
                raise ValueError(
                    f"sample_weight has {weights.size:,} values, and X has "
                    f"{distances_sq.size:,} rows."
                )
            distances_sq = distances_sq * weights.ravel()
        return -float(np.nansum(distances_sq))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._get_option("missing", "raise") != "raise"
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _build_labeler(self) -> BatchLabeler:
        """Return the labeler of the fitted model."""
        preprocessor, centers = self._get_model()
        return BatchLabeler(preprocessor, [ClusterLevel(centers)])

    def _get_model(self) -> tuple[Preprocessor, Floats]:
        """Return the fitted preprocessor, and the centers in its scaled space."""
        raise NotImplementedError

    def _get_option(self, name: str, default: Any = None) -> Any:
        """Return the `recommend` argument `name`, from `options` or else from the parameters."""
        options = self.options if isinstance(self.options, dict) else {}
        return options.get(name, getattr(self, name, default))

    def _get_seed(self) -> Any:
        """Return `random_state` as an integer, drawing one from a generator or None."""
        if self.random_state is None or isinstance(self.random_state, np.random.RandomState):
            return check_random_state(self.random_state).randint(2**31)
        return self.random_state

    def _predict(self, data: Any) -> Any:
        """Return the labels of the validated input `data`."""
        return self._map_rows(data, self._build_labeler())

    def _map_rows(self, data: Any, function: Callable[[Batch], Any], **output: Any) -> Any:
        """Apply `function` to the fitted columns of `data`. `output` gives its width and type."""
        return map_rows(
            data,
            function,
            columns=self._get_model()[0].columns,
            unwritten=self._get_option("unwritten", "raise"),
            storage_options=self._get_option("storage_options"),
            feature_dim=self._get_option("feature_dim"),
            **output,
        )

    def _validate_input(self, X: Any, reset: bool) -> Any:
        """Validate plain arrays with scikit-learn, and return other inputs for kdask to check.

        When fitting (`reset`), scikit-learn also converts pandas and polars frames to numbers,
        unless only some of their columns are clustered.
        """
        is_frame = is_instance_of(X, "pandas", "DataFrame", "Series") or is_instance_of(
            X, "polars", "DataFrame"
        )
        is_converted = reset and is_frame and self._get_option("columns") is None
        has_reader = is_lazy(X) or any(
            is_instance_of(X, module, *classes) for module, classes, _ in OBJECT_FORMATS
        )
        if has_reader and not issparse(X) and not (is_converted and not _has_list_values(X)):
            if reset and hasattr(self, "feature_names_in_"):
                del self.feature_names_in_
            return X
        finite = self._get_option("missing", "raise") == "raise"
        rows = validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=finite)
        # The column labels are restored, so that the report has them and integer labels match.
        labels = getattr(X, "columns", getattr(self, "feature_names_in_", None))
        if labels is None or issparse(rows):
            return rows
        return pd.DataFrame(rows, columns=labels, copy=False)

    def _open_table(self, data: Any) -> Table:
        """Open the validated input `data` to read its schema."""
        settings = self._get_option("storage_options"), self._get_option("feature_dim")
        return open_table(data, OpenOptions(*settings, compute=get_current_scheduler()))

    def _choose_columns(self, table: Table) -> range | None:
        """Return the `columns` argument that clusters every column of `table`, or its embedding."""
        if table.schema is not None:
            has_embedding = any(hasattr(field.type, "value_field") for field in table.schema)
            return None if has_embedding else range(table.n_columns)
        # Of an array's columns, only a row number is omitted, and only if `standardize` is None.
        may_omit = self._get_option("standardize", False) is None and not table.grid
        return range(table.n_columns) if may_omit else None

    def _set_fitted_attributes(self, table: Table, *, is_converted: bool) -> None:
        """Set the attributes that follow from the model. `is_converted`: scikit-learn read X."""
        preprocessor, centers = self._get_model()
        self.cluster_centers_, self._n_features_out = (
            preprocessor.inverse_transform(centers),
            len(centers),
        )
        columns = preprocessor.columns
        self.n_features_in_ = columns.width + len(columns.metadata_columns)
        is_complete = self.n_features_in_ == table.n_columns
        if not is_converted and table.names and preprocessor.names is not None and is_complete:
            self.feature_names_in_ = np.array(table.names[: table.n_columns], dtype=object)


def is_lazy(X: Any) -> bool:
    """Return whether `X` is a Dask collection, a Zarr array, a path or a list of paths."""
    return (
        is_dask_collection(X)
        or isinstance(X, str | os.PathLike)
        or is_location_list(X)
        or is_instance_of(X, "zarr", "Array")
    )


def convert_weights(sample_weight: Any) -> Any:
    """Return `sample_weight` as a NumPy array, unless it is None or is read lazily."""
    is_readable = sample_weight is None or is_lazy(sample_weight)
    return sample_weight if is_readable else np.asarray(sample_weight)


def _has_list_values(frame: Any) -> bool:
    """Return whether the first row of the pandas or polars `frame` holds a list or an array."""
    head = frame.head(1)
    values = (
        chain(*head.rows())
        if is_instance_of(frame, "polars", "DataFrame")
        else head.to_numpy().flat
    )
    return any(isinstance(value, list | np.ndarray) for value in values)


def _is_float32(data: Any) -> bool:
    """Return whether all values of the array or frame `data` are float32."""
    dtypes = getattr(data, "dtypes", None) if hasattr(data, "columns") else None
    dtypes = [getattr(data, "dtype", None)] if dtypes is None else dtypes
    return all(str(dtype).lower() == "float32" for dtype in dtypes)
