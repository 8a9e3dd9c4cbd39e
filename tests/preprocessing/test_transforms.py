"""Logarithms, imputation, categories, the sphere and components, and their replay."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

import kdask
from benchmarks.accuracy.customers import make_customers

FAST_OPTIONS = {"k_values": [3], "criteria": "elbow"}
TABLE, SEGMENT = make_customers(1, rows=900)
K = len(set(SEGMENT))


@pytest.fixture(scope="module")
def rec():
    return kdask.recommend(TABLE, range(1, K + 4), missing="impute")


def test_customer_table_needs_only_imputation(rec):
    assert (rec.k, rec.n_rows) == (K, len(TABLE))
    labels = rec.predict(TABLE)
    assert adjusted_rand_score(SEGMENT, labels) > 0.9
    assert rec.preparation.logged
    medians = TABLE[list(rec.preparation.names)].groupby(labels).median()
    np.testing.assert_allclose(rec.centers(), medians, rtol=0.15)


def test_saved_and_exported_models_replay_preprocessing(rec, tmp_path):
    rec.save(tmp_path / "result.json")
    loaded = kdask.load(tmp_path / "result.json")
    new = TABLE.iloc[::-1, ::-1].assign(**{rec.preparation.logged[0]: np.resize([0, -5, 40], 900)})
    expected = rec.predict(new)
    assert expected.min() == 0
    assert dict(loaded.preparation) == dict(rec.preparation)
    np.testing.assert_array_equal(loaded.predict(new), expected)
    np.testing.assert_array_equal(rec.predict(new[:1]), expected[:1])
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(rec.to_sklearn())).predict(new), expected
    )
    np.testing.assert_array_equal(loaded.to_dask_ml().predict(new).compute(), expected)


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_chunking_changes_nothing(missing, monkeypatch):
    monkeypatch.setattr("kdask.sampling.sample.choose_sample_size", lambda d, k: 300)
    whole = kdask.recommend(TABLE, missing=missing, **FAST_OPTIONS)
    parts = kdask.recommend(dd.from_pandas(TABLE, npartitions=7), missing=missing, **FAST_OPTIONS)
    np.testing.assert_allclose(parts.centers(), whole.centers(), rtol=1e-6)
    complete = TABLE[list(whole.preparation.names)].dropna()
    assert whole.n_rows == len(complete if missing == "drop" else TABLE)
    assert whole.run.sample_rows < 400
    points = whole.to_sklearn()[:-1].transform(TABLE.loc[complete.index])
    assert whole.run.passes <= kdask.recommend(points, **FAST_OPTIONS).run.passes + 1


def test_missing_value_error_lists_columns_and_fractions():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["a", "b", "c"])
    frame.loc[7:16, "a"], frame.loc[100:149, "c"] = np.nan, np.inf
    with pytest.raises(kdask.DataError, match=r"Row 7, column 'a'.*'c' \(25.0%\), 'a' \(5.0%\)"):
        kdask.recommend(frame)


def test_imputed_values_lie_inside_clusters():
    points, truth = make_blobs(1_200, centers=np.eye(4) * 12, random_state=0)
    incomplete = np.where(np.random.default_rng(0).random(points.shape) < 0.1, np.nan, points)
    rec = kdask.recommend(incomplete, range(1, 9), missing="impute")
    assert rec.k == 4
    assert adjusted_rand_score(truth, rec.predict(incomplete)) > 0.9
    # Four columns of unit variance.
    assert rec.scores["inertia"][4] / len(points) == pytest.approx(4, rel=0.1)


def test_logarithms_do_not_depend_on_the_currency():
    amounts = np.random.default_rng(0).lognormal(size=(300, 2))
    cents, euros = (
        kdask.recommend(amounts * unit, log=[0, 1], **FAST_OPTIONS) for unit in (100, 1)
    )
    np.testing.assert_allclose(cents.centers(), euros.centers() * 100, rtol=1e-5)
    with pytest.raises(kdask.DataError, match="log names 5"):
        kdask.recommend(amounts, log=[5])


@pytest.mark.parametrize("dummies", [False, True])
def test_unrelated_categories_do_not_multiply_k(dummies):
    rng = np.random.default_rng(0)
    typical = rng.choice([(24, 21e3), (45, 78e3), (68, 33e3)], 600)
    frame = pd.DataFrame(rng.normal(typical, (3, 5e3)), columns=["age", "pay"])
    frame["plan"], frame["member"] = rng.choice(list("abc"), 600), rng.choice(list("ny"), 600)
    indicators = pd.get_dummies(frame).astype(float)
    data = indicators if dummies else frame
    rec = kdask.recommend(data, range(1, 11), columns=list(data))
    assert rec.k == 3
    np.testing.assert_allclose(rec.centers(), indicators.groupby(rec.predict(data)).mean(), 1e-4)


def test_categories_alone_are_clustered():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=600)
    codes = np.where(rng.random((600, 8)) < 0.9, truth[:, None], rng.integers(3, size=(600, 8)))
    frame = pd.DataFrame(np.array(list("xyz"))[codes]).add_prefix("answer ")
    rec = kdask.recommend(
        frame.assign(noise=["rare", *rng.choice(list("pq"), 599)]), **FAST_OPTIONS
    )
    assert rec.preparation.names[-3:] == ("answer 7=z", "noise=p", "noise=q")
    assert adjusted_rand_score(truth, rec.predict(frame.assign(noise="unseen"))) > 0.98


def test_sphere_transform_wraps_antimeridian():
    towns = np.array([[179.99, -16.8], [-171.8, -13.8], [174.8, -36.8]])
    rows = np.repeat(towns, [200, 150, 100], axis=0)
    rows += np.random.default_rng(0).normal(0, 0.1, rows.shape)
    rows[:, 0] = (rows[:, 0] + 180) % 360 - 180
    rec = kdask.recommend(pd.DataFrame(rows, columns=["pickup_lon", "pickup_lat"]), **FAST_OPTIONS)
    np.testing.assert_array_equal(rec.sizes(), [200, 150, 100])
    np.testing.assert_allclose((rec.centers() - towns + 180) % 360, 180, atol=0.05)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_components_match_pca(container, standardize):
    points, truth = make_blobs(300, 150, centers=3, random_state=0)
    rec = kdask.recommend(container(points), reduce=2, standardize=standardize, **FAST_OPTIONS)
    scale = points.std(axis=0) if standardize else 1
    pca = PCA(2).fit(points / scale)
    assert rec.total_inertia == pytest.approx(pca.explained_variance_.sum() * 299, rel=1e-5)
    means = pd.DataFrame(points).groupby(labels := rec.predict(container(points))).mean()
    np.testing.assert_allclose(rec.centers(), means, atol=0.1)
    assert adjusted_rand_score(truth, labels) == 1


def test_wide_sparse_input_is_reduced_under_cosine():
    rng = np.random.default_rng(0)
    topic = rng.integers(3, size=600)
    words = (topic[:, None] * 40 + rng.integers(40, size=(600, 20))) * 8_000
    counts = np.repeat(rng.lognormal(0, 2, 600), 20)
    rows = sparse.csr_array((counts, (np.arange(600).repeat(20), words.ravel())), (600, 10**6))
    rec = kdask.recommend(rows, metric="cosine", **FAST_OPTIONS)
    assert adjusted_rand_score(topic, rec.predict(rows)) == 1


def test_predict_accepts_zero_rows_when_standardized():
    rows = np.array([[1, 1], [-1, -1], [1, -1], [-1, 1], [2, 0], [-2, 0], [0, 2], [0, -2]] * 3)
    rows = np.vstack([rows, np.zeros((12, 2))])
    rec = kdask.recommend(rows, metric="cosine", standardize=True, **FAST_OPTIONS)
    np.testing.assert_array_equal(np.bincount(rec.predict(rows)), rec.sizes())


def test_random_seed_is_recorded():
    points = make_blobs(200, random_state=0)[0]
    rec = kdask.recommend(points, [2, 3], criteria="gap", random_state=None)
    again = kdask.recommend(points, [2, 3], criteria="gap", random_state=rec.options.random_state)
    pd.testing.assert_frame_equal(again.scores, rec.scores)
