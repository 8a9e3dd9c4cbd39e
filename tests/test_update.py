"""`update` and `changes`, on generated data whose changes are known."""

import numpy as np
import pandas as pd
import pytest
import zarr
from click.testing import CliRunner

import kdask
from kdask.cli import main
from tests.result.released.inputs import CASES_BY_FORMAT, make_input
from tests.result.test_released_formats import load_case

CENTERS = np.random.default_rng(0).normal(size=(9, 24)) * 3
SHARES = [40, 30, 20, 10]
OPTIONS = {"criteria": ["bic"]}


def draw_rows(shares, seed, row_count=3_000):
    """Return rows around the first `len(shares)` centers, and each row's center."""
    rng = np.random.default_rng(seed)
    topics = rng.choice(len(shares), row_count, p=np.divide(shares, sum(shares)))
    return CENTERS[topics] + rng.normal(size=(row_count, 24)), topics


@pytest.fixture(scope="module")
def rec():
    return kdask.recommend(draw_rows(SHARES, 0)[0], [4], **OPTIONS)


@pytest.mark.parametrize("distribution", ["normal", "uniform", "lognormal", "poisson"])
def test_second_draw_keeps_labels_and_adds_no_cluster(distribution):
    first, second = getattr(np.random.default_rng(1), distribution)(size=(2, 1_000, 3))
    earlier = kdask.recommend(first, [5], **OPTIONS)
    updated = earlier.update(second)
    assert updated.changes["status"].tolist() == ["kept"] * 5
    assert np.mean(updated.predict(second) == earlier.predict(second)) >= 0.97
    assert earlier.changes is None


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_five_topics_of_one_percent_are_appended(metric):
    earlier = kdask.recommend(draw_rows(SHARES, 0)[0], [4], metric=metric, **OPTIONS)
    rows, topics = draw_rows([10, 20, 30, 35, 1, 1, 1, 1, 1], 1)
    updated = earlier.update(rows)
    assert updated.changes["status"].tolist() == ["kept"] * 4 + ["new"] * 5
    labels = updated.predict(rows)
    np.testing.assert_array_equal(labels[topics < 4], topics[topics < 4])
    assert len(set(zip(labels, topics, strict=True))) == 9
    np.testing.assert_allclose(updated.changes["share_after"], np.bincount(labels) / len(rows))


def test_new_clusters_near_each_other_and_far_from_the_data_are_found(rec):
    rows, topics = draw_rows([*SHARES, 1, 1, 1, 1, 1], 2)
    rows[topics > 3] += 10
    assert rec.update(rows).k == 9


def test_large_distant_cluster_does_not_hide_a_small_one():
    rng = np.random.default_rng(0)
    earlier = kdask.recommend(rng.normal(size=(400, 2)), [1], **OPTIONS)
    rows = rng.normal(np.repeat([[0, 0], [90, 0], [0, 12]], [300, 400, 40], axis=0))
    assert earlier.update(rows).sizes().tolist() == [300, 400, 40]


def test_scattered_noise_adds_no_cluster(rec):
    rows, _ = draw_rows(SHARES, 3)
    rows[:150] = np.random.default_rng(0).normal(size=(150, 24)) * 4
    rows[0] = 1e9
    assert rec.update(rows).changes["status"].tolist() == ["kept"] * 4


@pytest.mark.parametrize("shift", [2, 7])
def test_moved_and_gone_clusters_keep_numbers_and_names(rec, shift, tmp_path):
    rows, topics = draw_rows([40, 0, 20, 10, 5], 4)
    rows[topics == 2, 0] += shift
    earlier = rec.rename({1: "churned"})
    earlier.update(rows).save(tmp_path / "result.json")
    updated = kdask.load(tmp_path / "result.json")
    changes = updated.changes
    assert changes["status"].tolist() == ["kept", "gone", "moved", "kept", "new"]
    np.testing.assert_allclose(changes["shift"], [0, 0, shift, 0, np.nan], atol=0.2)
    np.testing.assert_allclose(changes["share_before"], [*rec.sizes() / 3_000, 0])
    np.testing.assert_array_equal(updated.sizes(), np.bincount(topics))
    assert updated.profile()["name"][:4].tolist() == earlier.profile()["name"].tolist()
    assert "churned" in updated.to_html()
    assert "Gone: cluster 1" in updated.explain()
    # The cluster is empty, not deleted, so its rows get their number back.
    assert updated.update(rows).changes["status"][1] == "gone"
    returned = updated.update(draw_rows([*SHARES, 5], 5)[0])
    assert returned.k == 5
    assert returned.changes["share_after"][1] == pytest.approx(30 / 105, abs=0.03)


def test_earlier_preprocessing_and_new_weights_apply():
    frame = pd.DataFrame(draw_rows(SHARES, 0)[0][:, :8] * np.logspace(0, 3, 8)).add_prefix("x")
    earlier = kdask.recommend(frame, [4], standardize=True, **OPTIONS)
    labels = earlier.predict(frame)
    new_frame = frame.assign(weight=1.0 + (labels == 3))[labels > 0].iloc[:, ::-1]
    updated = earlier.update(new_frame, sample_weight="weight")
    np.testing.assert_array_equal(updated.centers(), earlier.centers())
    expected = np.bincount(labels) * [0, 1, 1, 2]
    np.testing.assert_allclose(updated.changes["share_after"], expected / expected.sum())


def test_update_of_a_store_on_a_cluster_matches_memory(rec, client, tmp_path):
    rows, _ = draw_rows([*SHARES, 3], 6)
    store = zarr.create_array(tmp_path / "rows.zarr", data=rows, chunks=(700, 24))
    updated = rec.update(store, client=client)
    assert "Dask workers" in updated.run.executor
    pd.testing.assert_frame_equal(updated.changes, rec.update(rows).changes)


@pytest.mark.parametrize("row_count", [1, 12])
def test_update_on_few_rows_moves_no_center(rec, row_count):
    updated = rec.update(draw_rows(SHARES, 7, row_count)[0])
    np.testing.assert_array_equal(updated.centers(), rec.centers())


@pytest.mark.parametrize("version", [1, 2])
def test_released_formats_can_be_updated(version):
    case = next(iter(CASES_BY_FORMAT[version]))
    updated = load_case(version, case)[0].update(make_input(case)[0])
    assert set(updated.changes["status"]) == {"kept"}


def test_update_command_writes_a_result_and_labels(rec, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows, topics = draw_rows([*SHARES, 3], 6)
    rec.save("may.json")
    np.save("june.npy", rows)
    command = "update may.json june.npy --output june.json --labels june.parquet --distance"
    result = CliRunner().invoke(main, command)
    assert "New: cluster 4" in " ".join(result.stdout.split()), result.output
    assert kdask.load("june.json").changes["status"][4] == "new"
    np.testing.assert_array_equal(pd.read_parquet("june.parquet")["cluster"], topics)
