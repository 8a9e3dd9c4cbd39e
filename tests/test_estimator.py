import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
import zarr
from sklearn.datasets import make_blobs
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from kdask import AutoKMeans, DataError

POINTS, TRUTH = make_blobs(600, centers=[(0, 0, 0), (12, 0, 3), (0, 12, 6)], random_state=0)
FAST = {"k_values": (1, 2, 3, 4, 5), "criteria": ("separation", "silhouette", "elbow")}


@parametrize_with_checks([AutoKMeans(**FAST)])
def test_passes_scikit_learns_checks(estimator, check):
    check(estimator)


def test_fitted_attributes_describe_the_recommended_clusters():
    model = AutoKMeans(**FAST).fit(POINTS)
    assert model.n_clusters_ == model.recommendation_.k == 3
    assert len(set(zip(model.labels_, TRUTH, strict=True))) == 3
    distances = np.linalg.norm(POINTS[:, None] - model.cluster_centers_, axis=2)
    np.testing.assert_allclose(model.transform(POINTS), distances)
    assert model.inertia_ == pytest.approx((distances.min(axis=1) ** 2).sum(), rel=1e-5)


def test_transform_measures_in_the_space_of_the_fit():
    rows = POINTS * [1, 1_000, 1] + 5
    model = AutoKMeans(**FAST, standardize=True, metric="cosine").fit(rows)
    np.testing.assert_array_equal(model.transform(rows).argmin(axis=1), model.labels_)
    assert model.transform(rows).max() <= 2


def test_works_after_dask_ml_transformers_and_stays_lazy():
    from dask_ml.decomposition import PCA
    from dask_ml.preprocessing import StandardScaler

    rows = da.from_array(POINTS, chunks=(250, -1))
    pipeline = make_pipeline(StandardScaler(), PCA(2), AutoKMeans(**FAST)).fit(rows)
    labels, distances = pipeline.predict(rows), pipeline.transform(rows)
    assert isinstance(labels, da.Array)
    assert distances.shape == (600, 3)
    np.testing.assert_array_equal(distances.argmin(axis=1).compute(), labels.compute())
    assert len(set(zip(labels.compute(), TRUTH, strict=True))) == 3


def test_zarr_input_split_by_columns_equals_numpy():
    store = zarr.create_array({}, data=POINTS, chunks=(200, 2))
    model = AutoKMeans(**FAST).fit(store)
    np.testing.assert_allclose(model.transform(store).compute(), model.transform(POINTS))
    with pytest.raises(DataError, match="fitted on 3 columns"):
        model.transform(da.ones((5, 2)))


@pytest.mark.parametrize("lazy", [False, True])
def test_column_names_reach_the_result_and_are_checked(lazy):
    frame = pd.DataFrame(POINTS, columns=["a", "b", "c"])
    frame = dd.from_pandas(frame, npartitions=2) if lazy else frame
    model = AutoKMeans(**FAST).fit(frame)
    assert model.recommendation_.columns.names == tuple(model.feature_names_in_) == ("a", "b", "c")
    np.testing.assert_allclose(model.transform(frame[["c", "b", "a"]]), model.transform(frame))
    with pytest.raises(ValueError, match="lacks: 'c'"):
        model.transform(frame[["b", "a"]])
    assert not hasattr(model.fit(da.from_array(POINTS)), "feature_names_in_")


def make_anndata(frame, directory):
    return pytest.importorskip("anndata").AnnData(frame.rename(index=str))


def write_csv(frame, directory):
    frame.to_csv(directory / "rows.csv", index=False)
    return directory / "rows.csv"


CONTAINERS = {
    "pandas": lambda frame, directory: frame,
    "polars": lambda frame, directory: pl.from_pandas(frame),
    "arrow": lambda frame, directory: pa.table(frame),
    "xarray": lambda frame, directory: xr.DataArray(frame, dims=("row", "column")),
    "anndata": make_anndata,
    "csv": write_csv,
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_named_columns_match_by_name_in_every_container(container, tmp_path):
    convert, frame = CONTAINERS[container], pd.DataFrame(POINTS, columns=["a", "b", "c"])
    model = AutoKMeans([3], criteria=["silhouette"]).fit(convert(frame, tmp_path))
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    expected = np.linalg.norm(POINTS[:, None] - model.cluster_centers_, axis=2)
    reordered = frame[["b", "c", "a"]].assign(extra=1.0)
    for data in (reordered, convert(reordered, tmp_path)):
        np.testing.assert_allclose(np.asarray(model.transform(data)), expected)
        np.testing.assert_array_equal(np.asarray(model.predict(data)), expected.argmin(axis=1))
    with pytest.raises(DataError, match="lacks: 'c'"):
        model.predict(convert(frame.rename(columns={"c": "d"}), tmp_path))


def test_dropped_rows_get_minus_one():
    model = AutoKMeans(**FAST, missing="drop").fit(np.vstack([POINTS, [np.nan, 0, 0]]))
    assert (model.n_clusters_, model.labels_[-1]) == (3, -1)


def test_options_reach_recommend_but_cannot_drop_columns():
    model = AutoKMeans(**FAST, random_state=None, options={"silhouette_rows": 99}).fit(POINTS)
    assert model.recommendation_.options.silhouette_rows == 99
    with pytest.raises(ValueError, match="every column"):
        AutoKMeans(options={"columns": [0]}).fit(POINTS)
