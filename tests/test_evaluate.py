"""`kdask.evaluate` and `kdask evaluate`, against scikit-learn."""

import json

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner
from scipy import sparse
from sklearn import metrics
from sklearn.datasets import make_blobs
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import normalize, scale

import kdask
from kdask.cli import main

POINTS, LABELS = make_blobs([200, 150, 50], 4, cluster_std=4, random_state=0)
LABELS[::17] = -1
NAMES = np.array(["left", "right", "top", None], object)[LABELS]
FRAME = pd.DataFrame(POINTS, columns=list("abcd"))
EXACT = ["k", "n_rows", "inertia", "calinski_harabasz", "davies_bouldin"]


def compute_reference(points, labels):
    points, labels = points[labels >= 0], labels[labels >= 0]
    means = pd.DataFrame(points).groupby(labels).transform("mean").to_numpy()
    graph = kneighbors_graph(points, 15).tocoo()
    ends = labels[graph.row], labels[graph.col]
    degrees = np.bincount(np.concatenate(ends)) / (2 * graph.nnz)
    return pd.Series(
        {
            "k": len(set(labels)),
            "n_rows": len(labels),
            "inertia": ((points - means) ** 2).sum(),
            "calinski_harabasz": metrics.calinski_harabasz_score(points, labels),
            "davies_bouldin": metrics.davies_bouldin_score(points, labels),
            "silhouette": metrics.silhouette_score(points, labels),
            "modularity": np.mean(ends[0] == ends[1]) - degrees @ degrees,
        }
    )


def assert_matches(scores, points=POINTS, labels=LABELS):
    expected = compute_reference(points, labels)
    np.testing.assert_allclose(scores[EXACT], expected[EXACT], rtol=1e-6)
    np.testing.assert_allclose(scores[expected.index], expected, rtol=1e-3)
    assert scores["silhouette_se"] == scores["modularity_se"] == 0


@pytest.mark.parametrize(
    "labels",
    [
        LABELS,
        list(NAMES),
        np.where(LABELS < 0, np.nan, LABELS * 1e6),
        pd.Series(NAMES, dtype="category").sample(frac=1, random_state=0),
        pd.DataFrame({"cluster": LABELS, "distance": 0.5}),
        da.from_array(LABELS, chunks=90),
    ],
    ids=["integers", "strings", "floats", "reordered series", "frame", "dask"],
)
def test_scores_match_scikit_learn(labels):
    assert_matches(kdask.evaluate(FRAME, labels, standardize=False))


@pytest.mark.parametrize("labels", [LABELS, NAMES], ids=["integers", "strings"])
@pytest.mark.parametrize("columns", [None, [*"abcd", "topic"]])
def test_label_column_is_not_clustered(labels, columns):
    frame = FRAME.assign(topic=labels)
    assert_matches(kdask.evaluate(frame, "topic", columns=columns, standardize=False))


@pytest.mark.parametrize(
    ("options", "transform"),
    [
        ({"standardize": True}, scale),
        ({"metric": "cosine"}, normalize),
        ({"metric": "cosine", "standardize": True}, lambda points: normalize(scale(points))),
        ({"normalize": "zscore"}, lambda points: scale(points, axis=1)),
        ({"columns": [0, 2]}, lambda points: points[:, [0, 2]]),
    ],
)
def test_preprocessing_options_apply(options, transform):
    assert_matches(kdask.evaluate(POINTS + 40, LABELS, **options), transform(POINTS + 40))


def test_sparse_rows_raster_cells_and_dropped_rows():
    assert_matches(kdask.evaluate(sparse.csr_array(POINTS), LABELS))
    cube = xr.DataArray(POINTS.reshape(10, 40, 4), dims=("y", "x", "band")).chunk(y=3)
    labels = xr.DataArray(LABELS.reshape(10, 40), dims=("y", "x")).chunk(y=4)
    assert_matches(kdask.evaluate(cube, labels.T))
    points = np.where(np.arange(400)[:, None] < 9, np.nan, POINTS)
    assert_matches(kdask.evaluate(points, LABELS, missing="drop"), POINTS[9:], LABELS[9:])


def test_integer_weights_equal_repeated_rows():
    weights = np.arange(400) % 3 + 1
    scores = kdask.evaluate(POINTS, LABELS, sample_weight=weights)
    expected = compute_reference(POINTS.repeat(weights, axis=0), LABELS.repeat(weights))
    names = [*EXACT[2:], "silhouette"]
    np.testing.assert_allclose(scores[names], expected[names], rtol=1e-5)


@pytest.mark.parametrize("kind", ["store", "memory", "series", "column"])
def test_scores_on_a_cluster(client, tmp_path, kind):
    data = zarr.create_array(tmp_path / "points.zarr", data=POINTS, chunks=(150, 4))
    zarr.create_array(tmp_path / "labels.zarr", data=LABELS, chunks=(2,))
    frame = dd.from_pandas(FRAME.assign(topic=NAMES), npartitions=3)
    data, labels = {
        "store": (data, tmp_path / "labels.zarr"),
        "memory": (data, NAMES),
        "series": (frame[list("abcd")], frame["topic"]),
        "column": (frame, "topic"),
    }[kind]
    assert_matches(kdask.evaluate(data, labels, client=client, standardize=False))


@pytest.mark.usefixtures("cache_disabled")
@pytest.mark.parametrize("options", [{"standardize": True}, {"metric": "cosine"}])
def test_data_is_read_twice(options):
    reads = []

    def record_read(block):
        reads.append(len(block))
        return block

    data = da.from_array(POINTS, chunks=(100, 4)).map_blocks(record_read, meta=POINTS[:0])
    kdask.evaluate(data, LABELS, **options)
    assert sum(reads) == 2 * len(POINTS)


def test_sampled_silhouette_is_within_its_standard_error():
    points, labels = make_blobs([1_500, 500, 12], 4, cluster_std=4, random_state=1)
    scores = kdask.evaluate(points, labels, silhouette_rows=500)
    error = abs(scores["silhouette"] - metrics.silhouette_score(points, labels))
    assert 0 < error < 3 * scores["silhouette_se"] < 0.06


def test_one_cluster_has_only_inertia():
    scores = kdask.evaluate(POINTS, np.zeros(400, int))
    assert scores.dropna().to_dict() == pytest.approx(
        {"k": 1, "n_rows": 400, "inertia": 400 * POINTS.var(axis=0).sum()}
    )


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (LABELS[1:], "399 values"),
        (POINTS[:, 0], "not whole numbers"),
        (np.full(400, -1), "No usable row"),
        (FRAME, "one named 'cluster'"),
        ("topic", "topic"),
    ],
)
def test_unusable_labels_are_rejected(labels, message):
    with pytest.raises(kdask.DataError, match=message):
        kdask.evaluate(FRAME, labels)


def test_command_reads_a_column_or_a_file_and_replaces_only_scores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.assign(topic=NAMES).to_csv("data.csv", index=False)
    pd.DataFrame({"row": range(400), "cluster": LABELS}).to_parquet("labels.parquet")
    (tmp_path / "topic").mkdir()
    (tmp_path / "notes.json").write_text("{}")

    def run_evaluate(arguments):
        return CliRunner().invoke(main, f"evaluate data.csv --no-standardize --labels {arguments}")

    assert_matches(
        pd.Series(json.loads(run_evaluate("topic --json").stdout)).iloc[1:].astype(float)
    )
    for _ in range(2):
        assert "davies_bouldin" in run_evaluate("labels.parquet --output s.json --overwrite").stdout
    assert json.loads((tmp_path / "s.json").read_text())["k"] == 3
    assert run_evaluate("topic --output notes.json --overwrite").exit_code == 2
    assert run_evaluate("topic --k 3").exit_code == 2
