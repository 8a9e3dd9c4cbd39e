"""The library against MinIO: reading from s3://, and checkpointing to it."""

import logging

import numpy as np
import pandas as pd
import pytest
import zarr
from click.testing import CliRunner
from distributed import Client

import kdask
from kdask.cli import main
from tests.conftest import start_cluster

pytestmark = pytest.mark.deploy

K_VALUES = range(1, 9)
RESUMED_MESSAGE = "resumed from the checkpoint"


@pytest.fixture
def rows(points):
    """Return the first 6,000 rows of `points`."""
    return points[:6_000]


@pytest.fixture
def store(bucket, rows):
    """Write `rows` to `bucket` as Zarr, and return the URL."""
    url = f"{bucket}/points.zarr"
    zarr.create_array(url, data=rows, chunks=(1_000, 8))
    return url


def assert_same_scores(rec, expected):
    """Assert that `rec` has the k, picks and scores of `expected`."""
    assert (rec.k, rec.picks) == (expected.k, expected.picks)
    np.testing.assert_allclose(rec.scores, expected.scores, rtol=1e-6)


def test_workers_use_credentials_from_their_environment(points_url, points, local_result):
    with start_cluster() as cluster, Client(cluster) as client:
        rec = kdask.recommend(points_url, K_VALUES, client=client)
        labels = rec.predict(points_url).compute()
    assert rec.k == 5
    assert_same_scores(rec, local_result)
    np.testing.assert_array_equal(labels, local_result.predict(points))


def test_parquet_and_npy_match_in_memory_result(s3, bucket, rows):
    with s3.open(f"{bucket}/points.parquet", "wb") as file:
        pd.DataFrame(rows, columns=list("abcdefgh")).to_parquet(file, row_group_size=1_000)
    with s3.open(f"{bucket}/points.npy", "wb") as file:
        np.save(file, rows)
    expected = kdask.recommend(rows, K_VALUES)
    for name in ("points.parquet", "points.npy"):
        assert_same_scores(kdask.recommend(f"{bucket}/{name}", K_VALUES), expected)


def test_checkpoint_is_invalidated_by_changed_chunk(bucket, store, rows, caplog):
    caplog.set_level(logging.INFO, "kdask")

    def run_recommend():
        caplog.clear()
        return kdask.recommend(store, K_VALUES, checkpoint=f"{bucket}/checkpoint")

    first = run_recommend()
    assert RESUMED_MESSAGE not in caplog.text
    assert_same_scores(run_recommend(), first)
    assert RESUMED_MESSAGE in caplog.text

    zarr.open_array(store, mode="r+")[:1_000] = rows[:1_000] / 4 - 30
    assert run_recommend().k > first.k
    assert RESUMED_MESSAGE not in caplog.text


def test_store_with_missing_chunk_raises(s3, store):
    s3.rm(f"{store}/c/2/0")
    with pytest.raises(kdask.DataError, match=r"1,000 .*never"):
        kdask.recommend(store, K_VALUES)


def test_keys_in_storage_options_are_used_and_never_stored(
    s3, bucket, store, storage_env, monkeypatch, caplog
):
    caplog.set_level(logging.DEBUG, "kdask")
    secret = storage_env["AWS_SECRET_ACCESS_KEY"]
    options = {"key": storage_env["AWS_ACCESS_KEY_ID"], "secret": secret}
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-key")
    rec = kdask.recommend(store, K_VALUES, storage_options=options, checkpoint=f"{bucket}/out")
    rec.save(f"{bucket}/out/result.json", storage_options=options)
    assert kdask.load(f"{bucket}/out/result.json", storage_options=options).k == 5
    assert secret not in caplog.text + rec.to_html()
    assert not any(secret.encode() in s3.cat_file(path) for path in s3.find(f"{bucket}/out"))


def test_wrong_key_raises_permission_error_without_key(store, storage_env):
    options = {"key": storage_env["AWS_ACCESS_KEY_ID"], "secret": "not-the-key"}
    with pytest.raises(kdask.DataError, match="PermissionError") as error_info:
        kdask.recommend(store, K_VALUES, storage_options=options)
    assert "not-the-key" not in str(error_info.value)


@pytest.mark.parametrize("name", ["labels.csv", "labels.parquet", "labels.zarr"])
def test_labels_are_replaced_at_a_literal_path(s3, bucket, store, local_result, tmp_path, name):
    local_result.save(result := str(tmp_path / "result.json"))
    for directory in ("run1", "run[1]", "run[1]"):
        arguments = ["predict", result, store, f"--labels={bucket}/{directory}/{name}"]
        outcome = CliRunner().invoke(main, [*arguments, "--overwrite"])
        assert outcome.exit_code == 0, outcome.output
    assert len(s3.find(f"{bucket}/run1")) == len(s3.find(f"{bucket}/run[1]")) > 0
