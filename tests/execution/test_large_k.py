"""Hierarchical fits and indexed assignment, against exhaustive float64 references."""

import os
import signal

import numpy as np
import pytest
import sklearn.cluster
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

import kdask
from kdask.execution.workers import ComputeResources
from kdask.kmeans.assignment import MultiKAssigner
from kdask.preprocessing.scaler import Scaler
from tests.execution.support import call_at_stage, normalize_rows, write_zarr

K = 1_200
FAST_OPTIONS = {"criteria": ["silhouette", "calinski_harabasz"], "silhouette_rows": 100}


def make_topics(row_count, d, topic_count=K, seed=0):
    rng = np.random.default_rng(seed)
    topics = rng.normal(size=(20, d))[np.arange(topic_count) % 20]
    topics += 0.7 * rng.normal(size=topics.shape)
    labels = rng.integers(topic_count, size=row_count)
    return (topics[labels] + 0.1 * rng.normal(size=(row_count, d))).astype("float32"), labels


ROWS, TOPICS = make_topics(12_000, 70)
SEARCH_CASES = {
    "isotropic": lambda rng: rng.normal(size=(1_500, 200)),
    "decaying": lambda rng: rng.normal(size=(1_500, 200)) / np.arange(1, 201),
    "nested": lambda rng: make_topics(1_500, 70, 300)[0],
    "one_feature": lambda rng: rng.normal(size=(1_500, 1)),
    "ties": lambda rng: rng.integers(3, size=(1_500, 5)).astype(float),
    "low_rank": lambda rng: rng.normal(size=(1_500, 2)) @ rng.normal(size=(2, 40)),
    "identical": lambda rng: np.ones((1_500, 20)),
    "tight": lambda rng: rng.integers(2, size=(1_500, 3)) * 1e6 + rng.normal(size=(1_500, 3)) / 1e3,
    "heavy_tails": lambda rng: rng.standard_cauchy(size=(1_500, 8)) ** 3,
    "tiny": lambda rng: rng.normal(size=(1_500, 8)) * 1e-100,
}


@pytest.mark.parametrize("case", SEARCH_CASES)
def test_indexed_labels_equal_exhaustive_search(case):
    values = SEARCH_CASES[case](np.random.default_rng(0))
    centers, rows = values[:K].astype(float), values[K - 50 :]
    center_sets = [centers, centers[:7], centers[::-1]]
    assigner = MultiKAssigner(Scaler.make_identity(rows.shape[1]), center_sets)
    distances_sq = [cdist(rows, center_set, "sqeuclidean") for center_set in center_sets]
    np.testing.assert_array_equal(assigner.predict(rows), [d.argmin(axis=1) for d in distances_sq])
    np.testing.assert_allclose(
        assigner.compute_statistics(rows, None).inertia,
        [d.min(axis=1).sum() for d in distances_sq],
        rtol=1e-5,
    )


def test_row_that_overflows_float32_gets_its_nearest_center():
    centers = np.random.default_rng(0).normal(size=(K, 4)) * 1e-30
    rows = centers[:20] * np.repeat([1, 1e10], 10)[:, None]
    rows[0] = 1e12
    assigner = MultiKAssigner(Scaler.make_identity(4), [centers])
    expected = cdist(rows, centers, "sqeuclidean").argmin(axis=1)
    np.testing.assert_array_equal(assigner.predict(rows)[0], expected)


@pytest.fixture(scope="module")
def model():
    return kdask.KMeans(K, max_iter=1).fit(ROWS)


def assert_same_fit(actual, expected):
    np.testing.assert_array_equal(actual.labels_, expected.labels_)
    np.testing.assert_allclose(actual.cluster_centers_, expected.cluster_centers_, atol=1e-9)


def test_hierarchical_fit_recovers_topics_and_beats_random_initialization(model):
    baseline = sklearn.cluster.KMeans(K, init="random", n_init=1, max_iter=3, random_state=0)
    assert model.inertia_ < baseline.fit(ROWS).inertia_ / 2
    assert adjusted_rand_score(TOPICS, model.labels_) > 0.9


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_weighted_fit_reports_inertia_of_nearest_centers(metric):
    rows, weights = ROWS[:4_000], np.arange(4_000) % 3
    rows = np.where(weights[:, None] == 0, rows + 100, rows)
    fitted = kdask.KMeans(K, metric=metric, max_iter=1).fit(rows, sample_weight=weights)
    points = normalize_rows(rows.astype(float)) if metric == "cosine" else rows
    distances_sq = cdist(points, fitted.cluster_centers_, "sqeuclidean")
    np.testing.assert_array_equal(fitted.labels_, distances_sq.argmin(axis=1))
    assert fitted.inertia_ == pytest.approx(distances_sq.min(axis=1) @ weights)
    assert distances_sq[weights > 0].min(axis=0).max() < distances_sq[weights == 0].min()


def test_sampled_fit_is_independent_of_chunks_and_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("kdask.kmeans.hierarchy.MAX_ROWS_PER_CENTER", 4)
    monkeypatch.setattr("kdask.kmeans.hierarchy.ROWS_PER_CENTER", 4)
    expected = kdask.KMeans(K, max_iter=1).fit(ROWS)
    monkeypatch.setattr(ComputeResources, "can_cache", lambda self, nbytes: False)
    store = write_zarr(tmp_path / "rows.zarr", ROWS, chunks=(1_700, 35))
    assert_same_fit(kdask.KMeans(K, max_iter=1).fit(store), expected)


def test_fit_resumes_from_checkpoint(model, tmp_path, monkeypatch):
    estimator = kdask.KMeans(K, max_iter=1, options={"checkpoint": tmp_path})
    with call_at_stage("score", lambda: 1 / 0), pytest.raises(ZeroDivisionError):
        estimator.fit(ROWS)
    monkeypatch.setattr("kdask.pipeline.large_k.fit_group", None)
    monkeypatch.setattr("kdask.pipeline.lloyd.update_centers", None)
    assert_same_fit(estimator.fit(ROWS), model)


def test_fit_survives_killed_worker(model, tmp_path, make_cluster):
    store = write_zarr(tmp_path / "rows.zarr", ROWS)
    with make_cluster(2) as client:
        pid = min(client.run(os.getpid).values())
        with call_at_stage("cells", lambda: os.kill(pid, signal.SIGKILL)) as stages:
            fitted = kdask.KMeans(K, max_iter=1, options={"client": client}).fit(store)
    assert "cells" in stages
    assert_same_fit(fitted, model)


def test_recommend_scores_small_and_large_candidates(tmp_path):
    rows = ROWS[:3_000, :10]
    kdask.recommend(rows, [20, K], **FAST_OPTIONS).save(tmp_path / "result.json")
    result = kdask.load(tmp_path / "result.json")
    assert list(result.scores.index) == [20, K]
    assert result.scores["silhouette"].isna().tolist() == [False, True]
    labels = result.predict(rows, K)
    np.testing.assert_array_equal(np.bincount(labels, minlength=K), result.sizes(K))
    expected = sklearn.metrics.calinski_harabasz_score(rows.astype(float), labels)
    assert result.scores["calinski_harabasz"][K] == pytest.approx(expected, rel=1e-2)


def test_fixed_large_k_has_a_profile_and_no_range_advice():
    result = kdask.recommend(np.random.default_rng(0).normal(size=(2_000, 3)), K)
    assert (result.k, list(result.scores.index)) == (K, [K])
    assert result.profile()["size"].sum() == 2_000
    assert "widen" not in str(result).lower()


@pytest.mark.parametrize("distinct_count", [30, 1_100])
def test_large_k_is_capped_at_the_distinct_rows(distinct_count):
    rows = np.tile(ROWS[:distinct_count, :3], (2, 1))
    assert kdask.recommend(rows, 5_000, **FAST_OPTIONS).k == distinct_count
