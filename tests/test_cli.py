"""The `kdask` command: options, outputs, exit statuses and clusters."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

import dask
import fsspec
import numpy as np
import pandas as pd
import psutil
import pytest
import zarr
from click.testing import CliRunner
from distributed import LocalCluster
from sklearn.datasets import make_blobs

import kdask
from kdask.cli import main, parameters
from kdask.core.options import Options
from tests.execution.support import TIMEOUT_SECONDS, wait_until

POINTS, _ = make_blobs([300, 200, 100], centers=[(0, 0), (12, 0), (0, 12)], random_state=0)
SCRIPT = Path(sys.executable).with_name("kdask")
RECOMMEND_COMMAND = "recommend points.zarr --k 1-5 --criteria separation,silhouette"
EARLIER_RESULT = '{"kind": "kdask.Recommendation", "format": 1}'
OUTPUT_FLAGS = "--output result.json --report report.html --labels labels.zarr"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Change to a temporary directory that contains `points.zarr`."""
    monkeypatch.chdir(tmp_path)
    zarr.create_array("points.zarr", data=POINTS, chunks=(250, 2))


@pytest.fixture
def forbid_recommend(monkeypatch):
    """Fail the test if the command calls `recommend`."""
    monkeypatch.setattr("kdask.api.recommend", lambda *_, **__: pytest.fail("recommend was called"))


def run_cli(line, *extra_arguments, status=0):
    """Run `kdask` with the arguments in `line`, assert its exit `status`, and return the result."""
    result = CliRunner().invoke(main, [*line.split(), *extra_arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    if status:
        assert result.stdout == ""
        assert "Traceback" not in result.stderr or "--debug" in line
    return result


def make_failing_function(error):
    """Return a function that raises `error` for any arguments."""

    def raise_error(*_, **__):
        raise error

    return raise_error


def test_recommend_show_and_predict_round_trip():
    first = run_cli(f"{RECOMMEND_COMMAND} {OUTPUT_FLAGS}")
    rec = kdask.load("result.json")
    assert first.stdout == f"{rec}\n" == run_cli("show result.json").stdout
    assert first.stderr.endswith("Wrote labels.zarr, report.html and result.json.\n")
    assert len(first.stderr.splitlines()) > 3
    np.testing.assert_array_equal(zarr.load("labels.zarr"), rec.predict(POINTS))

    assert run_cli("show result.json --explain 2").stdout.startswith("k = 2 merges")
    assert run_cli("show result.json --k 2").stdout == f"{rec.choose(2)}\n"
    assert "not a candidate" in run_cli("show result.json --k 99", status=2).stderr
    run_cli("show result.json --report again.html")
    assert Path("again.html").read_bytes() == Path("report.html").read_bytes()
    run_cli("predict result.json points.zarr --labels labels.zarr --k 2 --overwrite")
    np.testing.assert_array_equal(zarr.load("labels.zarr"), rec.predict(POINTS, 2))

    assert (
        "1-5" in run_cli("predict result.json points.zarr --labels x.zarr --k 9", status=2).stderr
    )
    np.save("wider.npy", np.ones((5, 3)))
    assert "columns" in run_cli("predict result.json wider.npy --labels x.zarr", status=2).stderr
    assert not os.path.exists("x.zarr")


def test_quiet_run_prints_only_json():
    result = run_cli(f"{RECOMMEND_COMMAND} --json --quiet")
    summary = json.loads(result.stdout, parse_constant=pytest.fail)
    assert (summary["k"], summary["sizes"], result.stderr) == (3, [300, 200, 100], "")
    assert summary["scores"]["k"] == [1, 2, 3, 4, 5]


def test_flags_set_library_options():
    frame = pd.DataFrame(POINTS, columns=["a", "2024"]).assign(name="x", weight=2.0)
    frame.to_parquet("table.parquet")
    run_cli(
        'recommend table.parquet --k 2-6:2,3 --columns "2024",a --sample-weight weight '
        "--standardize --criteria gap --gap-rows all --gap-references 2 --output result.json"
    )
    rec = kdask.load("result.json")
    assert rec.columns.names == ("2024", "a")
    assert rec.options == Options((2, 3, 4, 6), ("gap",), 0, True, gap_rows="all", gap_references=2)


def test_every_library_option_has_a_flag():
    flags = {option.name for option in main.commands["recommend"].params}
    assert {field.name for field in fields(Options)} <= flags


def test_parse_columns_accepts_names_and_positions():
    assert parameters.parse_columns('a b,-1,"7","x,y",3') == ["a b", -1, "7", "x,y", 3]


def test_outputs_may_be_urls(tmp_path):
    root = f"memory://{tmp_path.name}"
    line = f"{RECOMMEND_COMMAND} --output {root}/r.json --labels {root}/l.zarr"
    line += f" --checkpoint {root}/stages"
    run_cli(line)
    assert run_cli(f"show {root}/r.json").stdout.startswith("k = 3")
    assert np.bincount(zarr.open_array(f"{root}/l.zarr", mode="r")[:]).tolist() == [300, 200, 100]
    assert not [name for name in fsspec.filesystem("memory").find(root) if "probe" in name]
    assert "--overwrite" in run_cli(line, status=2).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *((f"--k {text}", "Expected a range") for text in ("5-1", "1-9:0", "a", "1,,2", "-3")),
        ("--k 0-3", "from 1 to 100,000"),
        ("--k 1-99999999999999", "from 1 to 100,000"),
        ("--criteria knee", "criteria must name"),
        ("--gap-rows many", "row count or 'all'"),
        ("--gap-references 1", "--gap-references must be"),
        ("--storage-option secret", "KEY=VALUE"),
        ("--workers 1 --scheduler tcp://127.0.0.1:1", "not both"),
        ("--workers 1 --wait-for-workers 2", "more than --workers"),
        ("--wait-for-workers 1", "needs --scheduler"),
        ("--output old.json", "never replaced"),
        ("--output=", "is empty"),
        ("--output papers --overwrite", "is a directory"),
        ("--output old.json/result.json", "Cannot write --output"),
        ("--output nonesuch://x/result.json", "Cannot write --output"),
        ("--checkpoint old.json", "Cannot write --checkpoint"),
        ("--output same --report ./same", "overlaps --output"),
        ("--labels papers --overwrite", "something other than labels"),
        ("--labels points.zarr/ --overwrite", "overlaps the input"),
        ("--labels link --overwrite", "overlaps the input"),
        ("--labels . --overwrite", "overlaps the input"),
        ("--output points.zarr/zarr.json --overwrite", "overlaps the input"),
        ("--checkpoint points.zarr/stages", "overlaps the input"),
        ("--sample-weight old.json --output old.json --overwrite", "overlaps --sample-weight"),
    ],
)
@pytest.mark.usefixtures("forbid_recommend")
def test_usage_error_exits_2_before_reading_data(options, message):
    Path("papers").mkdir()
    Path("papers/thesis.txt").write_text("user data")
    Path("old.json").write_text("user data")
    Path("link").symlink_to("points.zarr")
    before = sorted(Path().rglob("*"))
    assert message in run_cli(f"recommend points.zarr {options}", status=2).stderr
    assert sorted(Path().rglob("*")) == before


def test_bad_data_exits_2_and_keeps_earlier_outputs():
    Path("result.json").write_text(EARLIER_RESULT)
    np.save("with_nan.npy", np.vstack([POINTS, [np.nan, 0]]))
    result = run_cli("recommend with_nan.npy -q --output result.json --overwrite", status=2)
    assert result.stderr.startswith("Error: ")
    assert "600" in result.stderr
    assert Path("result.json").read_text() == EARLIER_RESULT
    assert "Cannot read" in run_cli("show nonesuch://x/result.json", status=2).stderr
    assert "no result file" in run_cli("show missing.json", status=2).stderr


def test_center_limit_exits_2():
    np.save("wide.npy", np.ones((5, 200)))
    assert "--k, such as 10-400:10" in run_cli("recommend wide.npy --k 1-1000", status=2).stderr


def test_stale_staging_directory_does_not_block_labels():
    Path(staging_directory := f"labels.zarr/kdask-draft-{0:032}/c").mkdir(parents=True)
    Path(f"{staging_directory}/0").write_bytes(b"partial")
    run_cli(f"{RECOMMEND_COMMAND} --labels labels.zarr")
    assert np.bincount(zarr.load("labels.zarr")).tolist() == [300, 200, 100]


@pytest.mark.usefixtures("forbid_recommend")
def test_demo_rejects_existing_store():
    assert "new path" in run_cli("demo --store points.zarr --overwrite", status=2).stderr


def test_errors_escape_control_characters_and_redact_credentials(monkeypatch):
    assert r"\x1b[2J" in run_cli("show", "a\x1b[2J.json", status=2).stderr
    monkeypatch.setattr(
        "kdask.api.recommend", make_failing_function(OSError("hunter2 at s3://u:pass@b/x"))
    )
    result = run_cli("recommend x --debug --storage-option secret=hunter2", status=1)
    assert "Traceback" in result.stderr
    assert "Error: OSError: *** at s3://b/x" in result.stderr
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize(("error", "status"), [(OSError("full"), 1), (KeyboardInterrupt(), 130)])
def test_failed_write_keeps_earlier_result(monkeypatch, error, status):
    Path("result.json").write_text(EARLIER_RESULT)
    monkeypatch.setattr("kdask.cli.outputs.encode_result", make_failing_function(error))
    run_cli(
        f"{RECOMMEND_COMMAND} --output result.json --labels labels.zarr --overwrite", status=status
    )
    assert sorted(os.listdir()) == ["points.zarr", "result.json"]
    assert Path("result.json").read_text() == EARLIER_RESULT


def test_sigterm_in_finalizer_stops_command(monkeypatch):
    class SignalOnDelete:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(
        "kdask.api.recommend", lambda *_, **__: bool(SignalOnDelete()) and time.sleep(10)
    )
    assert run_cli(RECOMMEND_COMMAND, status=143).stderr == "Stopped by SIGTERM.\n"


def test_scheduler_address_is_read_from_environment(client):
    environment = os.environ | {"DASK_SCHEDULER_ADDRESS": client.scheduler.address}
    flags = "--wait-for-workers 2 --output result.json --labels labels.zarr"
    arguments = f"{RECOMMEND_COMMAND} {flags}".split()
    completed = subprocess.run(
        [SCRIPT, *arguments], env=environment, capture_output=True, timeout=120
    )
    assert completed.returncode == 0, completed.stderr
    assert "2 Dask workers" in kdask.load("result.json").run.executor
    assert np.bincount(zarr.load("labels.zarr")).tolist() == [300, 200, 100]


def test_unreachable_scheduler_exits_1():
    with (
        socket.socket() as unlistening_socket,
        dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}),
    ):
        unlistening_socket.bind(("127.0.0.1", 0))
        line = (
            f"{RECOMMEND_COMMAND} --scheduler tcp://127.0.0.1:{unlistening_socket.getsockname()[1]}"
        )
        assert "Cannot reach the Dask scheduler" in run_cli(line, status=1).stderr


def test_wait_for_workers_timeout_exits_1():
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        line = f"{RECOMMEND_COMMAND} --scheduler {cluster.scheduler_address} --wait-for-workers 1"
        assert "0/1 workers" in run_cli(f"{line} --wait-timeout 0.2", status=1).stderr


def is_alive(process):
    """Return whether the psutil `process` exists and is not a zombie."""
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def test_local_workers_bind_loopback_and_exit_on_sigterm():
    arguments = f"recommend points.zarr --workers 1 --wait-for-workers 1 {OUTPUT_FLAGS}".split()
    with psutil.Popen([SCRIPT, *arguments], stderr=subprocess.PIPE, text=True) as process:
        assert any("Waiting" in line for line in process.stderr)
        children = process.children(recursive=True)
        connections = [
            connection for member in (process, *children) for connection in member.net_connections()
        ]
        process.send_signal(signal.SIGTERM)
        assert process.communicate(timeout=TIMEOUT_SECONDS)[1].endswith("Stopped by SIGTERM.\n")
    assert process.returncode == 143
    assert {connection.laddr.ip for connection in connections if connection.status == "LISTEN"} == {
        "127.0.0.1"
    }
    wait_until(lambda: not any(map(is_alive, children)))
    assert os.listdir() == ["points.zarr"]


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", SCRIPT, "recommend", "--help"]
    completed = subprocess.run(command, capture_output=True, text=True, check=True)
    imported_modules = {line.rpartition("|")[2].strip() for line in completed.stderr.splitlines()}
    assert "kdask" in imported_modules
    assert not imported_modules & {
        "numpy",
        "pandas",
        "dask",
        "zarr",
        "matplotlib",
        "sklearn",
        "numba",
    }


@pytest.mark.parametrize(("error", "status"), [(ConnectionResetError, 1), (PermissionError, 2)])
def test_only_permanent_read_errors_exit_2(tmp_path, monkeypatch, error, status):
    def raise_error(*_, **__):
        raise error("chunk read failed")

    store = str(tmp_path / "busy.zarr")
    zarr.create_array(store, data=POINTS)
    monkeypatch.setattr("zarr.Array.get_basic_selection", raise_error)
    completed = CliRunner().invoke(main, ["recommend", store, "--k", "1-3"])
    assert completed.exit_code == status
    assert "chunk read failed" in completed.stderr
