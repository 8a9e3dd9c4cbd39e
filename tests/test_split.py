"""`split` and `depth`: k chosen inside each cluster, with levels that nest."""

import pickle

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

import kdask
from kdask.cli import main
from tests.execution.support import is_same_partition, write_zarr

SUBCLUSTER_COUNTS = (4, 1, 3)
PARENTS = np.repeat(np.arange(3), SUBCLUSTER_COUNTS)
OPTIONS = {"criteria": ["separation"]}


def make_nested_blobs(row_count, seed=0):
    """Return rows in three distant groups of 4, 1 and 3 blobs, and each row's blob."""
    rng = np.random.default_rng(seed)
    centers = 100 * np.eye(6)[PARENTS] + 9 * np.eye(6)[[0, 1, 2, 3, 0, 3, 4, 5]]
    labels = rng.integers(len(centers), size=row_count)
    return centers[labels] + rng.normal(size=(row_count, 6)), labels


X, TRUE_LABELS = make_nested_blobs(1_200)


@pytest.fixture(scope="module")
def top():
    return kdask.recommend(X, 3, **OPTIONS)


@pytest.fixture(scope="module")
def nested(top):
    return top.split(X)


def test_split_finds_subclusters_and_keeps_unimodal_cluster_whole(top, nested):
    assert (top.parent, top.parents) == (None, None)
    assert (nested.k, nested.separated) == (8, True)
    assert sorted(np.bincount(nested.parents)) == sorted(SUBCLUSTER_COUNTS)
    assert is_same_partition(nested.predict(X), TRUE_LABELS)
    assert isinstance(nested.parent, kdask.Recommendation)
    assert_array_equal(nested.parent.centers(), top.centers())


def test_levels_nest_exactly_where_another_parents_child_is_nearer(top, nested):
    rows = np.random.default_rng(1).uniform(-20, 120, (5_000, 6))
    labels, distances = nested.predict(rows), ((rows[:, None] - nested.centers()) ** 2).sum(axis=2)
    assert_array_equal(nested.parents[labels], top.predict(rows))
    assert (labels != distances.argmin(axis=1)).any()
    distances[nested.parents != top.predict(rows)[:, None]] = np.inf
    assert_array_equal(labels, distances.argmin(axis=1))


def test_sizes_and_inertia_are_those_of_the_labels(nested):
    labels = nested.predict(X)
    assert_array_equal(nested.sizes(), np.bincount(labels))
    assert (np.diff(nested.sizes()) <= 0).all()
    inertia = ((X - nested.centers()[labels]) ** 2).sum()
    assert nested.scores["inertia"][8] == pytest.approx(inertia)
    assert nested.explained() == pytest.approx(1 - inertia / (X.var(axis=0).sum() * len(X)))


def test_only_requested_clusters_are_split(top):
    partial = top.split(X, clusters=[1])
    assert np.bincount(partial.parents).tolist() == [1, 3, 1]


@pytest.mark.parametrize("clusters", [[3], [-1], ["a"], [], [True]])
def test_invalid_clusters_are_refused(top, clusters):
    with pytest.raises(ValueError, match="clusters"):
        top.split(X, clusters)


def test_depth_equals_split_on_workers(nested, client, tmp_path):
    store = write_zarr(tmp_path / "points.zarr", X)
    rec = kdask.recommend(store, 3, depth=2, client=client, **OPTIONS)
    assert_array_equal(rec.parents, nested.parents)
    np.testing.assert_allclose(rec.centers(), nested.centers())
    assert (rec.options.depth, rec.parent.options.depth, nested.options.depth) == (2, 1, 2)


def test_labels_carry_each_level():
    frame = pd.DataFrame(X).add_prefix("x")
    rec = kdask.recommend(frame, 3, depth=3, standardize=False, **OPTIONS)
    labels = rec.label(frame, distance=True)
    assert list(labels) == ["cluster", "level_1", "level_2", "distance", "outlier"]
    assert_array_equal(labels["level_1"], rec.parent.parent.predict(frame))
    assert_array_equal(labels["level_2"], rec.parents[labels["cluster"]])
    assert rec.k == rec.parent.k == 8


def test_saved_result_keeps_its_levels(nested, tmp_path):
    nested.save(tmp_path / "result.json")
    rows = np.random.default_rng(1).uniform(-20, 120, (500, 6))
    for loaded in (kdask.load(tmp_path / "result.json"), pickle.loads(pickle.dumps(nested))):
        assert_array_equal(loaded.predict(rows), nested.predict(rows))
        pd.testing.assert_frame_equal(loaded.profile(), nested.profile())
        pd.testing.assert_frame_equal(loaded.parent.profile(), nested.parent.profile())
        assert loaded.parent.sample is None
        assert "k = 8" in str(loaded)


def test_export_is_refused_since_kmeans_cannot_nest(nested):
    with pytest.raises(ValueError, match="nested"):
        nested.to_sklearn()


def test_unimodal_data_stays_one_cluster_at_depth_2():
    rows = np.random.default_rng(0).normal(size=(2_000, 4))
    assert kdask.recommend(rows, depth=2, **OPTIONS).k == 1


def test_depth_resumes_from_a_checkpoint(nested, tmp_path):
    kdask.recommend(X, 3, depth=2, checkpoint=tmp_path, **OPTIONS)
    resumed = kdask.recommend(X, 3, depth=2, checkpoint=tmp_path, **OPTIONS)
    assert resumed.run.passes == 0
    assert_array_equal(resumed.predict(X), nested.predict(X))


def test_command_writes_each_level(nested, tmp_path):
    np.save(tmp_path / "points.npy", X)
    arguments = ["--k=3", "--depth=2", "--criteria=separation", f"--labels={tmp_path}/labels.csv"]
    result = CliRunner().invoke(main, ["recommend", str(tmp_path / "points.npy"), *arguments])
    assert result.exit_code == 0, result.output
    labels = pd.read_csv(tmp_path / "labels.csv")
    assert_array_equal(labels["cluster"], nested.predict(X))
    assert_array_equal(labels["level_1"], nested.parent.predict(X))
