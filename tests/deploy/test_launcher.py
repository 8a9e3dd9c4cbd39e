"""The lease on the output directory, and validation of a Pod's settings."""

import os
import socket
import subprocess
import sys

import click
import fsspec
import pytest

from kdask.cli.lease import acquire_lease
from kdask.io.locations import location_exists, read_bytes
from kdask.io.output.staging import write_atomically
from tests.deploy.processes import TIMEOUT_SECONDS, wait_until

pytestmark = pytest.mark.deploy


@pytest.fixture(params=["s3", "volume"])
def directory(request, bucket, tmp_path):
    """Return an output directory on S3 or on the local disk."""
    return f"{bucket if request.param == 's3' else tmp_path}/clusters"


def write_text_file(url):
    """Write "text" to `url`."""
    with fsspec.open(url, "w") as file:
        file.write("text")


@pytest.fixture(autouse=True)
def short_renewal_interval(monkeypatch):
    """Renew leases every 50 ms."""
    monkeypatch.setattr("kdask.cli.lease.RENEWAL_INTERVAL_SECONDS", 0.05)


def write_stale_lease(directory):
    """Leave a running lease in `directory`, as a leader does that receives SIGKILL."""
    with acquire_lease(directory, "first"):
        content = read_bytes(f"{directory}/run-id")
    write_atomically(f"{directory}/run-id", content)


@pytest.mark.parametrize("successor", ["first", "applied again"])
def test_evicted_run_resumes_without_deleting_files(directory, successor):
    names = ("checkpoint/stage", "labels.zarr/c/0", "report.html")
    with acquire_lease(directory, "first"):
        for name in names:
            write_text_file(f"{directory}/{name}")
    with acquire_lease(directory, successor) as lease:
        assert (lease.finished, lease.resumed) == (False, True)
        assert all(location_exists(f"{directory}/{name}") for name in names)


def test_existing_result_finishes_same_run_and_rejects_others(directory):
    with acquire_lease(directory, "first"):
        write_text_file(f"{directory}/result.json")
    with acquire_lease(directory, "first") as lease:
        assert lease.finished
    with (
        pytest.raises(click.UsageError, match="contains result"),
        acquire_lease(directory, "second"),
    ):
        pass


def test_active_lease_rejects_other_runs(directory):
    with acquire_lease(directory, "first") as lease:
        for _ in range(2):  # a rejected run does not modify the lease
            with (
                pytest.raises(click.UsageError, match="active run"),
                acquire_lease(directory, "second"),
            ):
                pass
        assert not lease.lost.is_set()


def test_expired_lease_can_be_acquired(directory, monkeypatch):
    monkeypatch.setattr("kdask.cli.lease.EXPIRY_SECONDS", 0.2)
    write_stale_lease(directory)
    with acquire_lease(directory, "second"):
        assert read_bytes(f"{directory}/run-id").startswith(b"second\n")


def test_refused_state_applies_only_to_same_run(directory):
    with acquire_lease(directory, "first") as lease:
        lease.refused = True
    for run_id in ("first", "first", "second"):
        with acquire_lease(directory, run_id) as lease:
            assert lease.refused == (run_id == "first")


@pytest.mark.parametrize("name", ["result.json", "report.html", "labels.zarr/zarr.json", "run-id"])
def test_files_that_no_job_wrote_are_kept(directory, name):
    write_text_file(f"{directory}/{name}")
    with (
        pytest.raises(click.UsageError, match=name.split("/")[0]),
        acquire_lease(directory, "first"),
    ):
        pass
    assert read_bytes(f"{directory}/{name}") == b"text"


def run_client_role(bucket, **overrides):
    """Run the `client` role with `overrides` to its environment and no reachable scheduler."""
    settings = {
        "INPUT_URL": f"{bucket}/points.zarr",
        "OUTPUT_URL": f"{bucket}/clusters",
        "DASK_SCHEDULER_ADDRESS": "tls://127.0.0.1:0",
        "RUN_ID": "first",
        "PATH": os.path.dirname(sys.executable),
    }
    command = [sys.executable, "-m", "kdask.job", "client"]
    env = os.environ | settings | overrides
    completed = subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )
    assert env["AWS_SECRET_ACCESS_KEY"] not in completed.stderr
    return completed


@pytest.mark.parametrize("name", ["report.html", "labels.zarr/notes.txt"])
def test_resumed_run_keeps_user_files_at_output_paths(bucket, name):
    write_stale_lease(f"{bucket}/clusters")
    write_text_file(f"{bucket}/clusters/{name}")
    completed = run_client_role(bucket)
    assert completed.returncode == 2
    assert name.split("/")[0] in completed.stderr
    assert read_bytes(f"{bucket}/clusters/{name}") == b"text"


def test_unreachable_store_exits_1(bucket):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        completed = run_client_role(
            bucket, AWS_ENDPOINT_URL=f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}"
        )
    assert completed.returncode == 1
    assert "Traceback" not in completed.stderr


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"INPUT_URL": ""}, "INPUT_URL is not set"),
        ({"OPTIONS": "--columns 'a"}, "OPTIONS cannot be split"),
        ({"LABELS": "../labels.csv"}, "LABELS must be a name"),
        ({"OUTPUT_URL": "s3://no-such-bucket/clusters"}, "bucket does not exist"),
        ({"OUTPUT_URL": "typo://bucket/clusters"}, "Protocol not known"),
        ({"AWS_SECRET_ACCESS_KEY": "not-the-key"}, "Cannot write to OUTPUT_URL"),
    ],
)
def test_bad_settings_exit_2_with_the_cause(bucket, overrides, cause):
    completed = run_client_role(bucket, **overrides)
    assert completed.returncode == 2
    (line,) = completed.stderr.splitlines()
    assert cause in line


def test_replaced_leader_detects_lost_lease(directory):
    with acquire_lease(directory, "first") as old:
        with acquire_lease(directory, "first") as new:
            # Each may have been in the middle of a renewal, but exactly one loses the lease.
            wait_until(
                lambda: old.lost.is_set() or new.lost.is_set(), "a lost lease", interval=0.02
            )
        assert old.lost.is_set() != new.lost.is_set()
