import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
import xarray as xr
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import normalize
from sklearn.utils.estimator_checks import parametrize_with_checks

from kdask import AutoKMeans, KMeans

POINTS, TRUTH = make_blobs(600, centers=[(0, 0, 0), (12, 0, 3), (0, 12, 6)], random_state=0)
NOISE = np.random.default_rng(0).normal(size=(1_000, 5))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([KMeans()])
def test_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("max_iter", [1, 3, 300])
@pytest.mark.parametrize("weights", [None, np.arange(1_000) % 4])
def test_array_init_matches_scikit_learn(max_iter, weights):
    parameters = {"n_clusters": 6, "init": NOISE[:6], "n_init": 1, "max_iter": max_iter}
    expected = sklearn.cluster.KMeans(**parameters).fit(NOISE, sample_weight=weights)
    model = KMeans(**parameters).fit(NOISE, sample_weight=weights)
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-9)
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    np.testing.assert_allclose(model.transform(NOISE), expected.transform(NOISE), atol=1e-7)
    assert model.n_iter_ == expected.n_iter_
    assert model.inertia_ == pytest.approx(expected.inertia_, rel=1e-5)
    assert model.score(NOISE, sample_weight=weights) == pytest.approx(-expected.inertia_, rel=1e-5)


@pytest.mark.parametrize("init", ["auto", "k-means++", "k-means||", "random"])
def test_each_init_recovers_separated_clusters(init):
    assert adjusted_rand_score(KMeans(3, init=init).fit_predict(POINTS), TRUTH) == 1


def test_empty_cluster_moves_to_a_distant_row():
    model = KMeans(3, init=[[0, 0, 0], [6, 6, 4], [1e3, 0, 0]]).fit(POINTS)
    assert adjusted_rand_score(model.labels_, TRUTH) == 1


@pytest.mark.parametrize("k", [5, 300])
def test_too_few_distinct_rows_warns(k):
    with pytest.warns(ConvergenceWarning, match="Only 3 of"):
        model = KMeans(k).fit(POINTS[:3].repeat(200, axis=0))
    assert model.cluster_centers_.shape == (k, 3)
    assert model.inertia_ == pytest.approx(0, abs=1e-9)


def test_cosine_metric_gives_unit_centers():
    model = KMeans(4, metric="cosine").fit(NOISE * np.arange(1, 1_001)[:, None])
    np.testing.assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)
    distances = cdist(normalize(NOISE), model.cluster_centers_)
    np.testing.assert_array_equal(model.labels_, distances.argmin(axis=1))


def test_dask_input_gives_aligned_lazy_labels():
    rows = da.from_array(POINTS, chunks=(250, 2))
    model = pickle.loads(pickle.dumps(KMeans(3).fit(rows)))
    assert model.labels_.chunks == rows.chunks[:1]
    np.testing.assert_array_equal(model.labels_, KMeans(3).fit(POINTS).labels_)
    assert model.score(rows, sample_weight=da.ones(600)) == pytest.approx(-model.inertia_)


def test_reads_embeddings_selected_columns_grids_and_sparse_rows(tmp_path):
    frame = pd.DataFrame({"id": range(600), "text": "a", "embedding": list(POINTS)})
    frame.to_parquet(tmp_path / "rows.parquet")
    columns = pd.DataFrame(POINTS, columns=["a", "b", "c"]).assign(text="a")
    for data, options in [
        (tmp_path / "rows.parquet", None),
        (frame, None),
        (columns, {"columns": ["a", "b", "c"]}),
        (xr.DataArray(POINTS.reshape(20, 30, 3), dims=("y", "x", "band")), None),
        (sparse.csr_array(POINTS), None),
    ]:
        for init in ("auto", POINTS[np.unique(TRUTH, return_index=True)[1]]):
            model = KMeans(3, init=init, options=options).fit(data)
            assert adjusted_rand_score(np.ravel(model.labels_), TRUTH) == 1
            np.testing.assert_array_equal(model.predict(data), model.labels_)


def test_dropped_rows_are_labeled_minus_one_and_not_scored():
    rows = np.vstack([[np.nan, 0, 0], POINTS])
    model = KMeans(3, options={"missing": "drop"}).fit(rows)
    assert model.labels_[0] == -1
    assert model.score(rows) == pytest.approx(-model.inertia_)


def test_transform_is_accurate_beside_a_distant_center():
    rows = np.vstack([NOISE * 1e-6, NOISE * 1e-6 + 1e3])
    model = KMeans(2).fit(rows)
    expected = cdist(rows, model.cluster_centers_)
    np.testing.assert_allclose(model.transform(rows), expected, rtol=1e-5)


def test_both_estimators_score_in_cross_validation():
    expected = cross_val_score(sklearn.cluster.KMeans(3, random_state=0), POINTS, cv=2)
    for model in (KMeans(3), AutoKMeans([3], criteria=["elbow"])):
        np.testing.assert_allclose(cross_val_score(model, POINTS, cv=2), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_clusters": 100_001}, "must be <= 100000"),
        ({"n_clusters": 601}, "n_samples=600"),
        ({"init": "best"}, "init must be"),
        ({"init": np.zeros((8, 2))}, r"shape \(8, 2\)"),
        ({"max_iter": 0}, "max_iter"),
        ({"options": {"criteria": []}}, "criteria"),
    ],
)
def test_invalid_parameters_are_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        KMeans(**parameters).fit(POINTS)


def test_oversized_centers_are_refused_before_reading():
    def fail(block):
        raise AssertionError("The data was read.")

    rows = da.zeros((200_000, 2_000)).map_blocks(fail, meta=np.empty((0, 0)))
    with pytest.raises(ValueError, match="200,000,000 values"):
        KMeans(100_000).fit(rows)
