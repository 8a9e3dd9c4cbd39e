"""Tests of checkpoints: resuming, invalidation, corruption and what the files contain."""

import io
import json
import logging
import signal
import subprocess
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.sparse import csr_array

import kdask
from kdask.core.options import Options
from kdask.execution.checkpoint import Checkpoint
from kdask.execution.progress import STAGES
from kdask.result.storage import encode_result
from tests.execution.support import (
    FAST_OPTIONS,
    assert_same_result,
    call_at_stage,
    make_blobs,
    write_zarr,
)

X = make_blobs(2_000)[0]
K_VALUES = range(1, 6)
KILLED_RUN_SCRIPT = """
import os, signal, sys, kdask
from kdask.execution.progress import STAGES
from tests.execution.support import call_at_stage
with call_at_stage("rescore", lambda: os.kill(os.getpid(), signal.SIGKILL)):
    kdask.recommend(sys.argv[1], checkpoint=sys.argv[2], **{options})
"""


@pytest.fixture
def pop_resumed_stages(caplog):
    """Return a function that lists the stages resumed since its previous call."""
    caplog.set_level(logging.INFO, "kdask")

    def pop_stages():
        stages = [line.partition(":")[0] for line in caplog.messages if "resumed" in line]
        caplog.clear()
        return stages

    return pop_stages


def test_run_resumes_after_sigkill(job, tmp_path, pop_resumed_stages, client):
    command = [
        sys.executable,
        "-c",
        KILLED_RUN_SCRIPT.format(options=job.options),
        job.path,
        tmp_path,
    ]
    assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == -signal.SIGKILL
    rec = kdask.recommend(job.path, checkpoint=tmp_path, client=client, **job.options)
    assert {"survey", "search", "score"} <= set(pop_resumed_stages()) - {"rescore"}
    assert_same_result(rec, job.answer)


def test_run_resumes_from_every_stage(job, tmp_path, pop_resumed_stages):
    def run_job():
        return kdask.recommend(job.path, checkpoint=tmp_path, **job.options)

    def decode_document(rec):
        return {**json.loads(encode_result(rec, include_rows=True)), "run": None}

    with call_at_stage(None, None) as stages:
        first = run_job()
    assert_same_result(first, job.answer)
    assert run_job().run.passes == 0
    pop_resumed_stages()
    for completed_count in range(len(stages), 0, -1):
        for stage in stages[completed_count:]:
            (tmp_path / f"{stage}.npz").unlink()
        assert decode_document(run_job()) == decode_document(first)
        assert [stage for stage in pop_resumed_stages() if stage in STAGES] == stages[
            :completed_count
        ]


@pytest.mark.parametrize(
    "change",
    [
        {"k_values": range(1, 5)},
        {"random_state": 1},
        {"columns": [1, 0, 2, 3]},
        {"sample_weight": np.linspace(1, 2, len(X))},
        {"standardize": True},
        {"metric": "cosine"},
        {"criteria": ["elbow"]},
    ],
    ids="".join,
)
def test_changed_options_invalidate_checkpoint(change, tmp_path, pop_resumed_stages):
    store = write_zarr(tmp_path / "points.zarr", X)
    options = FAST_OPTIONS | {"k_values": K_VALUES, "checkpoint": tmp_path / "checkpoint"}
    kdask.recommend(store, **options)
    kdask.recommend(store, **options | change)
    assert pop_resumed_stages() == []
    kdask.recommend(store, **options | change)
    assert "measure" in pop_resumed_stages()


@pytest.mark.parametrize("kind", ["zarr", "dask", "numpy"])
def test_changed_data_invalidates_checkpoint(kind, tmp_path, pop_resumed_stages):
    """One value differs. The path, the metadata, the chunks' sizes and the Dask token do not."""
    x = X.copy()
    store = write_zarr(tmp_path / "points.zarr", x, compressors=None)
    data = {"zarr": store, "dask": da.from_zarr(store), "numpy": x}[kind]
    kdask.recommend(data, K_VALUES, checkpoint=tmp_path / "checkpoint", **FAST_OPTIONS)
    x[1_500, 1] = store[1_500, 1] = 5.0
    rec = kdask.recommend(data, K_VALUES, checkpoint=tmp_path / "checkpoint", **FAST_OPTIONS)
    assert pop_resumed_stages() == []
    assert_same_result(rec, kdask.recommend(x, K_VALUES, **FAST_OPTIONS))


def test_changed_version_invalidates_checkpoint(tmp_path, pop_resumed_stages, monkeypatch):
    kdask.recommend(X, K_VALUES, checkpoint=tmp_path, **FAST_OPTIONS)
    monkeypatch.setattr(kdask, "__version__", "99.0")
    kdask.recommend(X, K_VALUES, checkpoint=tmp_path, **FAST_OPTIONS)
    assert pop_resumed_stages() == []


@pytest.mark.parametrize("stage", ["survey", "search", "score"])
def test_corrupt_stage_is_recomputed(stage, tmp_path, caplog):
    first = kdask.recommend(X, K_VALUES, checkpoint=tmp_path, **FAST_OPTIONS)
    path = tmp_path / f"{stage}.npz"
    path.write_bytes(path.read_bytes()[:-100])
    assert_same_result(kdask.recommend(X, K_VALUES, checkpoint=tmp_path, **FAST_OPTIONS), first)
    assert caplog.messages == [f"{stage}: the checkpoint is damaged; ignoring it"]


def test_bit_flip_never_loads_wrong_value(tmp_path):
    value, path = np.arange(3_000.0), tmp_path / "stage.npz"
    checkpoint = Checkpoint(tmp_path, None, "data", Options())
    checkpoint.save("stage", value)
    original = path.read_bytes()
    values_offset = original.index(value.tobytes())
    for offset in [*range(values_offset + 8), *range(values_offset + value.nbytes, len(original))]:
        path.write_bytes(original[:offset] + bytes([original[offset] ^ 1]) + original[offset + 1 :])
        loaded = checkpoint.load("stage")
        assert loaded is None or np.array_equal(loaded, value), offset


def test_foreign_files_are_ignored(tmp_path):
    checkpoint, path = Checkpoint(tmp_path, None, "data", Options()), tmp_path / "stage.npz"
    npy_buffer = io.BytesIO()
    np.save(npy_buffer, X)
    for content in (b"", b"text", npy_buffer.getvalue()):
        path.write_bytes(content)
        assert checkpoint.load("stage") is None
    checkpoint.save("stage", Options())
    key, marker_path = np.load(path)["key"], tmp_path / "marker"
    np.savez(path, key=key, outline=json.dumps({"record": ["os", "mkdir", [str(marker_path)]]}))
    assert checkpoint.load("stage") is None
    assert not marker_path.exists()


def test_values_round_trip(tmp_path):
    checkpoint = Checkpoint(tmp_path, None, "data", Options())
    value = {(1, 2): [None, ("a", float("inf"))], 3: Options(k_values=(2, 3))}
    checkpoint.save("stage", value)
    assert checkpoint.load("stage") == value
    table = pa.table({"id": ["a", None], "plan": pa.array(["x", "y"]).dictionary_encode()})
    checkpoint.save("stage", [table, csr_array(np.eye(2, 3))])
    loaded, sparse = checkpoint.load("stage")
    assert loaded.equals(table)
    np.testing.assert_array_equal(sparse.toarray(), np.eye(2, 3))


def test_checkpoint_accepts_url(tmp_path, pop_resumed_stages):
    for _ in range(2):
        kdask.recommend(X, K_VALUES, checkpoint=tmp_path.as_uri(), **FAST_OPTIONS)
    assert "measure" in pop_resumed_stages()
    assert (tmp_path / "measure.npz").exists()


def test_unwritable_directory_fails_before_first_stage(tmp_path):
    (tmp_path / "file").touch()
    with (
        call_at_stage(None, None) as stages,
        pytest.raises((OSError, kdask.DataError), match="file"),
    ):
        kdask.recommend(X, K_VALUES, checkpoint=tmp_path / "file/checkpoint")
    assert stages == []


@pytest.mark.parametrize("name", ["start.npz", "survey.npz"])
def test_foreign_archive_is_never_replaced(name, tmp_path):
    np.savez(tmp_path / name, answers=X)
    with pytest.raises(kdask.DataError, match=f"holds {name}"):
        kdask.recommend(X, K_VALUES, checkpoint=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / name)["answers"], X)


@pytest.fixture
def customers():
    rng = np.random.default_rng(0)
    return pd.DataFrame(X[:, :2], columns=["x", "y"]).assign(
        account_id=7_000_000.0 + rng.permutation(len(X)),
        salary=rng.normal(50_000, 9_000, len(X)),
        email=[f"user{i}@example.com" for i in range(len(X))],
        plan=rng.choice(["platinum", "basic"], len(X)),
    )


@pytest.mark.parametrize("describe", [None, []])
def test_checkpoint_holds_only_clustered_and_described_columns(customers, describe, tmp_path):
    options = FAST_OPTIONS | {"columns": ["x", "y"], "describe": describe}
    expected = kdask.recommend(customers, K_VALUES, **options).profile()
    for _ in range(2):
        rec = kdask.recommend(customers, K_VALUES, checkpoint=tmp_path, **options)
        pd.testing.assert_frame_equal(rec.profile(), expected)
    content = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert customers["x"][0].tobytes() in content
    assert b"@example.com" not in content
    assert customers["account_id"][0].tobytes() not in content
    assert (customers["salary"][0].tobytes() in content) == (describe is None)
    assert (b"platinum" in content) == (describe is None)


def test_checkpoint_zeroes_ids_that_were_read_as_numbers(customers, tmp_path):
    rec = kdask.recommend(customers, K_VALUES, checkpoint=tmp_path, **FAST_OPTIONS)
    assert rec.preparation.names == ("x", "y", "salary")
    content = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert not any(value.tobytes() in content for value in customers["account_id"].to_numpy())


def test_checkpoint_is_readable_only_by_owner(tmp_path):
    directory = tmp_path / "checkpoint"
    kdask.recommend(X, K_VALUES, checkpoint=directory, **FAST_OPTIONS)
    assert directory.stat().st_mode & 0o777 == 0o700
    assert {path.stat().st_mode & 0o777 for path in directory.iterdir()} == {0o600}


@pytest.mark.parametrize("kind", ["directory", "pattern", "zarr path", "zarr array"])
def test_checkpoint_inside_input_is_refused(kind, customers, tmp_path):
    root = tmp_path / "data"
    if kind.startswith("zarr"):
        array = write_zarr(root, X)
        data = array if kind == "zarr array" else root
    else:
        root.mkdir()
        customers.to_parquet(root / "part.parquet")
        data = root if kind == "directory" else f"{root}/*"
    files = sorted(root.rglob("*"))
    with pytest.raises(kdask.DataError, match="inside the input"):
        kdask.recommend(data, K_VALUES, checkpoint=root / "checkpoint", **FAST_OPTIONS)
    assert sorted(root.rglob("*")) == files


def test_checkpoint_directory_may_contain_the_input(tmp_path):
    write_zarr(tmp_path / "points.zarr", X)
    assert (
        kdask.recommend(tmp_path / "points.zarr", K_VALUES, checkpoint=tmp_path, **FAST_OPTIONS).k
        == 3
    )
