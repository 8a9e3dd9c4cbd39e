"""Export of one candidate as a fitted scikit-learn or dask-ml model.

The kdask objects in these models pickle as a call of `kdask.loads` on a document of the result
schema, so a pickle names no internal module, class or field.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import dask.array as da
import numpy as np
from sklearn.cluster import KMeans
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler
from toolz import compose  # type: ignore[import-untyped]

import kdask
from kdask.core.batch import Batch
from kdask.core.types import Floats
from kdask.io import map_rows
from kdask.preprocessing.preprocessor import Preprocessor
from kdask.result.record import ResultRecord
from kdask.result.schema import FORMAT_VERSION
from kdask.result.schema.documents import KMeansDocument, PreprocessorDocument
from kdask.result.schema.preprocessing import decode_preprocessing, encode_preprocessing
from kdask.result.storage import serialize_document

type Library = Literal["sklearn", "dask_ml"]


@dataclass(frozen=True)
class FittedPreprocessor:
    """Matches the fitted columns in any input as `predict` does, and transforms them to float64.

    For scikit-learn it returns unscaled NumPy rows, and for dask-ml a scaled Dask array.
    """

    preparation: Preprocessor
    unwritten: Any
    feature_dim: Any
    library: Library

    def __call__(self, X: Any) -> Any:
        """Return the preprocessed rows of `X`, with shape (n_samples, n_features)."""
        for_dask = self.library == "dask_ml"
        rows = map_rows(
            X,
            partial(_transform_batch, self.preparation, for_dask),
            columns=self.preparation.columns,
            width=len(self.preparation.scaler.mean),
            dtype=np.float64,
            unwritten=self.unwritten,
            feature_dim=self.feature_dim,
        )
        return da.asarray(rows) if for_dask else np.asarray(rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return kdask.loads, (serialize_document(_encode_preprocessor(self)),)


class Float64KMeans(KMeans):  # type: ignore[misc]
    """`KMeans` that matches columns and converts rows to float64, the type of its centers."""

    preprocessor_: FittedPreprocessor | None = None  # None in a pipeline, where it is a step

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Refit on `X`, discarding the fitted column matching."""
        self.preprocessor_ = None
        return super().fit(self._convert_rows(X), y, sample_weight)

    def predict(self, X: Any) -> Any:
        """Return the index of each row's nearest center."""
        return super().predict(self._convert_rows(X))

    def transform(self, X: Any) -> Any:
        """Return the (n_samples, k) distances to the centers."""
        return super().transform(self._convert_rows(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Return the negative inertia of `X`."""
        return super().score(self._convert_rows(X), y, sample_weight)

    def __reduce__(self) -> tuple[Any, ...]:
        state = dict(vars(self))
        preprocessor = state.pop("preprocessor_", None)
        document = KMeansDocument(
            FORMAT_VERSION, preprocessor and _encode_preprocessor(preprocessor)
        )
        return kdask.loads, (serialize_document(document),), state

    def _convert_rows(self, X: Any) -> Any:
        """Return `X` as float64, in the fitted column order."""
        if self.preprocessor_ is not None:
            return self.preprocessor_(X)
        return X.astype(np.float64) if hasattr(X, "astype") else X


def export_sklearn_model(rec: ResultRecord, k: int) -> Any:
    """Return candidate `k` as a scikit-learn `KMeans`, in a pipeline if preprocessing applies."""
    centers, fitted_scaler = rec.clusters[k].centers, rec.preparation.scaler
    preprocessor = _build_preprocessor(rec, "sklearn")
    # Fitting on the centers initializes scikit-learn's private attributes.
    model = Float64KMeans(k, init=centers.copy(), n_init=1).fit(centers)
    model.cluster_centers_, model.inertia_ = centers.copy(), float(rec.scores["inertia"][k])
    del model.labels_
    if not _needs_pipeline(rec.preparation):
        model.preprocessor_ = preprocessor
        return model
    steps = [("prepare", FunctionTransformer(preprocessor))]
    if rec.preparation.summary.standardized:
        scaler = StandardScaler().fit(centers)
        scaler.mean_, scaler.scale_ = fitted_scaler.mean.copy(), fitted_scaler.scale.copy()
        scaler.var_, scaler.n_samples_seen_ = fitted_scaler.scale**2, rec.n_rows
        steps.append(("standardize", scaler))
    if fitted_scaler.metric == "cosine":
        steps.append(("normalize", Normalizer().fit(centers)))
    return Pipeline([*steps, ("kmeans", model)])


def export_dask_ml_model(rec: ResultRecord, k: int) -> Any:
    """Return candidate `k` as a dask-ml `KMeans`, in a pipeline if preprocessing applies."""
    from dask_ml.cluster import KMeans as DaskKMeans

    centers, preprocessor = rec.clusters[k].centers, _build_preprocessor(rec, "dask_ml")
    model = DaskKMeans(k, init=centers.copy())
    model.cluster_centers_, model.inertia_ = centers.copy(), float(rec.scores["inertia"][k])
    model.n_features_in_ = centers.shape[1]
    if _needs_pipeline(rec.preparation):
        # dask-ml has no normalizer, and its scaler modifies NumPy input, so one step does both.
        return Pipeline([("prepare", FunctionTransformer(preprocessor)), ("kmeans", model)])
    # dask-ml matches a frame's columns by position, whatever their names.
    for method in (DaskKMeans.predict, DaskKMeans.transform):
        setattr(model, method.__name__, compose(partial(method, model), preprocessor))
    return model


def decode_exported(document: PreprocessorDocument | KMeansDocument) -> Any:
    """Return the object that was pickled as `document`."""
    if isinstance(document, KMeansDocument):
        model = Float64KMeans()
        if document.preprocessor:
            model.preprocessor_ = decode_exported(document.preprocessor)
        return model
    preparation = decode_preprocessing(document.preprocessing)
    return FittedPreprocessor(
        preparation, document.unwritten, document.feature_dim, document.library
    )


def _encode_preprocessor(preprocessor: FittedPreprocessor) -> PreprocessorDocument:
    """Return the document as which `preprocessor` is pickled."""
    return PreprocessorDocument(
        format=FORMAT_VERSION,
        preprocessing=encode_preprocessing(preprocessor.preparation),
        unwritten=preprocessor.unwritten,
        feature_dim=preprocessor.feature_dim,
        library=preprocessor.library,
    )


def _build_preprocessor(rec: ResultRecord, library: Library) -> FittedPreprocessor:
    """Return the preprocessing of `rec` as a callable for a model of `library`."""
    if rec.parent is not None:
        raise ValueError(
            "A KMeans model assigns the nearest of all centers, so it cannot reproduce the labels "
            "of a nested result. Use predict, or export the top level."
        )
    preparation, options = rec.preparation.for_new_data(), rec.options
    return FittedPreprocessor(preparation, options.unwritten, options.feature_dim, library)


def _transform_batch(preparation: Preprocessor, scale: bool, batch: Batch) -> Floats:
    """Return the transformed features, scaled if `scale`, with NaN in unwritten rows."""
    values = preparation.transform_batch(batch).batch.features
    if batch.is_unwritten is not None:
        values = np.where(batch.is_unwritten[:, None], np.nan, values)
    return preparation.scaler.transform(values) if scale else values


def _needs_pipeline(preparation: Preprocessor) -> bool:
    """Return whether the centers have other columns or units than the input."""
    selects = preparation.columns.positions is not None
    rescales = preparation.summary.standardized or preparation.scaler.metric == "cosine"
    return selects or rescales or bool(preparation.transforms)
