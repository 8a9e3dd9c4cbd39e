"""`label(distance=True)` and `--distance`, against NumPy, in every container and label file."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.preprocessing import normalize

import kdask
from kdask.cli import main
from tests.result.released.inputs import CASES_BY_FORMAT, make_input
from tests.result.test_released_formats import load_case

CENTERS = [(0, 0, 0), (40, 0, 0), (0, 40, 0)]
POINTS, _ = make_blobs([300, 200, 100], centers=CENTERS, cluster_std=[0.2, 1, 3], random_state=0)
FRAME = pd.DataFrame(POINTS, np.arange(600) // 2 + 7, ["x", "y", "z"])
OPTIONS = {"criteria": ["calinski_harabasz"], "standardize": False, "missing": "drop"}
COLUMNS = ["cluster", "distance", "outlier"]


@pytest.fixture(scope="module")
def rec():
    return kdask.recommend(POINTS, [3], **OPTIONS)


def assert_matches_numpy(labels, rec, points=POINTS):
    distances = cdist(points, rec.centers())
    cluster, distance, outlier = (np.asarray(labels[name]).ravel() for name in COLUMNS)
    assert (cluster.dtype, distance.dtype, outlier.dtype) == (np.int32, np.float64, bool)
    np.testing.assert_array_equal(cluster, distances.argmin(axis=1))
    np.testing.assert_allclose(distance, distances.min(axis=1), rtol=1e-4)
    np.testing.assert_array_equal(outlier, rec.label(points, distance=True)["outlier"])


def test_frame_in_memory_keeps_its_index(rec):
    labels = rec.label(FRAME, distance=True)
    assert list(labels) == COLUMNS
    assert labels.index.equals(FRAME.index)
    assert_matches_numpy(labels, rec)


@pytest.mark.parametrize("container", ["frame", "array", "zarr", "parquet"])
def test_lazy_input_gives_a_dask_frame_on_a_cluster(rec, client, tmp_path, container):
    zarr.create_array(tmp_path / "points.zarr", data=POINTS, chunks=(250, 3))
    FRAME.to_parquet(tmp_path / "points.parquet", index=False)
    data = {
        "frame": dd.from_pandas(FRAME, npartitions=3),
        "array": da.from_array(POINTS, chunks=(250, 3)),
    }.get(container, str(tmp_path / f"points.{container}"))
    labels = rec.label(data, distance=True)
    assert list(labels.columns[-3:]) == COLUMNS
    assert_matches_numpy(client.compute(labels).result(), rec)
    if container == "frame":
        assert data.assign(far=labels["outlier"]).compute().index.equals(FRAME.index)


@pytest.mark.parametrize("chunks", [None, {"y": 7}])
def test_xarray_gives_a_dataset(rec, chunks):
    cube = xr.DataArray(POINTS.reshape(20, 30, 3), {"y": np.arange(20)}, ("y", "x", "band"))
    labels = rec.label(cube.chunk(chunks) if chunks else cube, distance=True)
    assert dict(labels.sizes) == {"y": 20, "x": 30}
    assert bool(labels.chunks) == bool(chunks)
    assert_matches_numpy(labels, rec)


@pytest.mark.parametrize("options", [{"metric": "cosine"}, {"standardize": True}])
def test_distances_are_measured_after_preprocessing(options):
    points = POINTS + 5
    rec = kdask.recommend(points, [3], **OPTIONS | options)
    scale = normalize if "metric" in options else lambda rows: rows / points.std(axis=0)
    expected = cdist(scale(points), scale(rec.centers())).min(axis=1)
    np.testing.assert_allclose(rec.label(points, distance=True)["distance"], expected, rtol=1e-4)


def test_outlier_threshold_is_per_cluster_and_survives_saving(rec, tmp_path):
    rec.save(tmp_path / "result.json")
    rows = np.vstack([np.add(CENTERS, [0, 0, 2.0]), [np.nan, 0, 0]])
    for result in (rec, kdask.load(tmp_path / "result.json")):
        labels = result.label(rows, distance=True)
        assert labels["outlier"].tolist() == [True, False, False, False]
        assert labels["cluster"].tolist() == [0, 1, 2, -1]
        assert np.isnan(labels["distance"][3])
        assert result.label(POINTS, distance=True)["outlier"].mean() < 0.03


def test_outliers_in_the_fitted_data_do_not_raise_the_threshold():
    points = np.random.default_rng(0).normal(size=(500, 20))
    points[:25] *= 3
    labels = kdask.recommend(points, [1], **OPTIONS).label(points, distance=True)
    assert labels["outlier"][:25].all()
    assert labels["outlier"][25:].mean() < 0.01


def test_repeated_rows_are_not_outliers():
    points = np.repeat([[0.1, 0.7], [5.3, 0.9]], 30, axis=0)
    rec = kdask.recommend(points, [2], **OPTIONS)
    assert not rec.label(points, distance=True)["outlier"].any()
    assert rec.label(points + 0.01, distance=True)["outlier"].all()


@pytest.mark.parametrize("version", [1, 2])
def test_released_formats_flag_distant_rows_only(version):
    case = next(iter(CASES_BY_FORMAT[version]))
    rec, data = load_case(version, case)[0], make_input(case)[0]
    if version == 1:
        with pytest.warns(UserWarning, match="format 1"):
            labels = [rec.label(rows, distance=True) for rows in (data, data + 1e4)]
    else:
        labels = [rec.label(rows, distance=True) for rows in (data, data + 1e4)]
    assert labels[0]["outlier"].mean() < 0.05
    assert labels[1]["outlier"].all()


@pytest.mark.parametrize("name", ["labels.csv", "labels.parquet", "labels.zarr"])
def test_predict_command_writes_distances_and_warns_of_outliers(rec, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rec.save("result.json")
    zarr.create_array("same.zarr", data=POINTS, chunks=(250, 3))
    np.save("shifted.npy", POINTS + 3)

    def run_predict(arguments):
        command = f"predict result.json {arguments} --labels {name} --overwrite"
        result = CliRunner().invoke(main, command)
        assert result.exit_code == 0, result.output
        return result.stderr

    assert "of the 600 rows are outliers" in run_predict("shifted.npy")
    assert "outliers" not in run_predict("same.zarr --distance")
    if name.endswith("zarr"):
        labels = xr.open_zarr(name, consolidated=False)
    else:
        labels = pd.read_csv(name) if name.endswith("csv") else pd.read_parquet(name)
    assert_matches_numpy({**labels, "cluster": labels["cluster"].astype(np.int32)}, rec)
    run_predict("same.zarr")
    if name.endswith("zarr"):
        assert sorted(path.name for path in (tmp_path / name).iterdir()) == ["c", "zarr.json"]
        np.testing.assert_array_equal(zarr.open_array(name), rec.predict(POINTS))
