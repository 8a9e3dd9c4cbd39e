"""Runs that must fail, with an error that names the cause and with no leaked tasks or state."""

import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client
from threadpoolctl import threadpool_info, threadpool_limits

import kdask
from kdask.execution.runner import Runner
from tests.execution.faults import KillOnPickle, list_remaining_tasks
from tests.execution.support import (
    FAST_OPTIONS,
    TIMEOUT_SECONDS,
    assert_same_result,
    call_at_stage,
    make_blobs,
    wait_until,
    write_zarr,
)

X = make_blobs(4_000)[0]
K_VALUES = range(1, 6)
SHORT_TIMEOUT = {"kdask.worker-timeout": "200ms"}
# Code that a worker runs at startup to simulate a different installation.
MISMATCHED_INSTALLATIONS = {
    "no kdask": "import sys; sys.modules['kdask'] = None",
    "kdask 0.0.1": "import kdask; kdask.__version__ = '0.0.1'",
}


@pytest.fixture(scope="module")
def client(make_cluster):
    with make_cluster(1) as connected:
        yield connected


@pytest.fixture(params=["threads", "cluster"])
def optional_client(request, client):
    return client if request.param == "cluster" else None


@pytest.fixture
def store(tmp_path):
    return write_zarr(tmp_path / "points.zarr", X)


def test_no_workers(make_cluster, store):
    with make_cluster(0) as client, dask.config.set(SHORT_TIMEOUT):
        with pytest.raises(kdask.ClusterError, match=r"no workers for 0\.2 s.*worker-timeout"):
            kdask.recommend(store, K_VALUES, client=client)
        wait_until(lambda: not list_remaining_tasks(client))
        assert kdask.recommend(X, K_VALUES, client=client, **FAST_OPTIONS).k == 3


def test_last_worker_leaves(make_cluster, store):
    with make_cluster(1) as client, dask.config.set(SHORT_TIMEOUT):

        def remove_workers():
            client.cluster.scale(0)
            wait_until(lambda: not client.nthreads())

        with (
            call_at_stage("search", remove_workers),
            pytest.raises(kdask.ClusterError, match="no workers"),
        ):
            kdask.recommend(store, K_VALUES, client=client)
        wait_until(lambda: not list_remaining_tasks(client))


def test_last_worker_dies_while_sending_result(make_cluster):
    with (
        make_cluster(0) as client,
        add_worker(client, "pass"),
        dask.config.set(SHORT_TIMEOUT),
        Runner(client) as runner,
    ):
        assert runner.resources.thread_count == 1  # as a run does, so that the worker has been seen
        with pytest.raises(kdask.ClusterError, match=r"no workers.*are gone, and their logs"):
            runner.compute(runner.add_task("fatal", KillOnPickle))


@contextmanager
def start_worker_process(client, prelude):
    """Start a worker that runs `prelude` first and has no nanny to restart it."""
    command = [
        sys.executable,
        "-c",
        f"{prelude}\nfrom distributed.cli import dask_worker as w\nw.main()",
    ]
    command += [client.scheduler.address, "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
    command += ["--no-nanny", "--no-dashboard", "--nthreads=1"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


@contextmanager
def add_worker(client, prelude):
    """Like `start_worker_process`, but wait for the worker to join and, on exit, to leave."""
    worker_count = len(client.nthreads())
    with start_worker_process(client, prelude):
        client.wait_for_workers(worker_count + 1, TIMEOUT_SECONDS)
        yield
    wait_until(lambda: len(client.nthreads()) == worker_count)


@pytest.mark.parametrize("installation", MISMATCHED_INSTALLATIONS)
def test_worker_with_mismatched_version_raises(installation, client, store):
    with (
        add_worker(client, MISMATCHED_INSTALLATIONS[installation]),
        pytest.raises(
            kdask.ClusterError, match=f"Worker tcp://.* has {installation}; the client has"
        ),
    ):
        kdask.recommend(store, K_VALUES, client=client)


@pytest.mark.parametrize("installation", MISMATCHED_INSTALLATIONS)
def test_late_worker_with_mismatched_version_raises(installation, make_cluster, store):
    with make_cluster(1) as client, ExitStack() as stack:

        def replace_worker():
            client.cluster.scale(0)
            wait_until(lambda: not client.nthreads())
            stack.enter_context(add_worker(client, MISMATCHED_INSTALLATIONS[installation]))

        with (
            call_at_stage("survey", replace_worker),
            pytest.raises(kdask.ClusterError, match=f"has {installation}; the client has"),
        ):
            kdask.recommend(store, K_VALUES, client=client)


def test_each_task_checks_the_version(client):
    """For a worker that joins in the middle of a computation."""

    def set_version(version):
        kdask.__version__ = version

    with Runner(client) as runner:
        runner.compute(runner.add_task("first", int))
        client.run(set_version, "0.0.1")
        try:
            with pytest.raises(kdask.ClusterError, match=r"A worker has kdask 0\.0\.1"):
                runner.compute(runner.add_task("second", int))
        finally:
            client.run(set_version, kdask.__version__)


def test_worker_without_kdask_joins_while_tasks_wait(make_cluster):
    """It gets a task before its version can be checked, and Dask closes it."""
    with (
        make_cluster(1, scheduler_kwargs={"allowed_failures": 0}) as client,
        dask.config.set({"kdask.worker-timeout": TIMEOUT_SECONDS}),
        Runner(client) as runner,
        ThreadPoolExecutor(1) as pool,
    ):
        runner.compute(runner.add_task("first", int))
        client.cluster.scale(0)
        wait_until(lambda: not client.nthreads())
        waiting = pool.submit(runner.compute, runner.add_task("second", int))
        wait_until(lambda: any("second" in key[0] for key in list_remaining_tasks(client)))
        with start_worker_process(client, MISMATCHED_INSTALLATIONS["no kdask"]):
            error = waiting.exception(TIMEOUT_SECONDS)
    assert isinstance(error, kdask.ClusterError)
    assert re.search("may lack kdask|has no kdask", str(error))


def test_closed_client_raises(client, store):
    with Client(client.scheduler.address, set_as_default=False) as closed:
        pass
    with pytest.raises(kdask.ClusterError, match="client is closed"):
        kdask.recommend(store, K_VALUES, client=closed)


def test_store_missing_on_worker_raises(client, store, tmp_path):
    """The client has opened it, and for the worker it is not there."""

    def unmount():
        (tmp_path / "points.zarr").rename(tmp_path / "elsewhere")

    with (
        call_at_stage("survey", unmount),
        pytest.raises(kdask.DataError, match=r"cannot see .*points"),
    ):
        kdask.recommend(store, K_VALUES, client=client)


def test_corrupt_chunk_raises(optional_client, store, tmp_path):
    (tmp_path / "points.zarr/c/7/0").write_bytes(b"not zstd")
    with pytest.raises(kdask.DataError, match=r"chunk c/7/0 .* corrupt"):
        kdask.recommend(store, K_VALUES, client=optional_client, **FAST_OPTIONS)


@pytest.mark.parametrize("is_cached", [True, False])
@pytest.mark.parametrize("change", ["grows", "shrinks", "values", "NaN"])
def test_store_modified_during_run_raises(change, is_cached, optional_client, store, request):
    def modify_store():
        writer = zarr.open_array(store.store.root, mode="r+")
        if change in ("grows", "shrinks"):
            writer.resize((5_000 if change == "grows" else 3_000, 4))
        else:
            writer[:100] = np.nan if change == "NaN" else 1e3

    if not is_cached:
        request.getfixturevalue("cache_disabled")
    with call_at_stage("score", modify_store), pytest.raises(kdask.DataError, match="changed"):
        kdask.recommend(store, K_VALUES, client=optional_client, **FAST_OPTIONS)


def test_rewritten_store_is_read_again(optional_client, store):
    assert kdask.recommend(store, K_VALUES, client=optional_client, **FAST_OPTIONS).k == 3
    store[:] = new = make_blobs(len(X), k=4, seed=1)[0]
    result = kdask.recommend(store, K_VALUES, client=optional_client, **FAST_OPTIONS)
    assert result.k == 4
    assert_same_result(result, kdask.recommend(new, K_VALUES, **FAST_OPTIONS))


def test_user_exception_propagates_without_retry(optional_client, tmp_path):
    def raise_not_found(block):
        with open(tmp_path / "tries", "a") as log:
            log.write("x")
        raise FileNotFoundError("my own file")

    x = da.from_array(X, X.shape).map_blocks(raise_not_found, meta=X[:0])
    with pytest.raises(FileNotFoundError, match="my own file") as exc_info:
        kdask.recommend(x, K_VALUES, client=optional_client, **FAST_OPTIONS)
    assert exc_info.traceback[-1].name == "raise_not_found"
    assert (tmp_path / "tries").read_text() == "x"


def raise_interrupt():
    raise KeyboardInterrupt


def test_finished_run_releases_tasks(client, store):
    keys_during_run = []
    with call_at_stage("score", lambda: keys_during_run.extend(list_remaining_tasks(client))):
        result = kdask.recommend(store, K_VALUES, client=client)
    assert keys_during_run
    wait_until(lambda: not list_remaining_tasks(client))
    assert result.k == 3


@pytest.mark.parametrize("stage", ["search", "score", "measure"])
def test_interrupt_between_stages_releases_tasks(stage, client, store):
    with call_at_stage(stage, raise_interrupt), pytest.raises(KeyboardInterrupt) as exc_info:
        kdask.recommend(store, K_VALUES, client=client, **FAST_OPTIONS)
    wait_until(lambda: not list_remaining_tasks(client))
    assert exc_info.tb  # keeps the traceback alive, as a notebook does


def wait_for_release(block, directory):
    """Create the file "started" in `directory`, and return `block` once "open" exists."""
    (directory / "started").touch()
    wait_until((directory / "open").exists)
    return block


def test_interrupt_during_task_releases_tasks(optional_client, client, tmp_path):
    x = da.from_array(X, (500, 4)).map_blocks(wait_for_release, tmp_path, meta=X[:0])

    def send_sigint():
        wait_until((tmp_path / "started").exists)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    # A shell starts its background jobs with SIGINT ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    interrupter, limits = threading.Thread(target=send_sigint), threadpool_info()
    interrupter.start()
    try:
        with pytest.raises(KeyboardInterrupt) as exc_info:
            kdask.recommend(x, K_VALUES, client=optional_client, **FAST_OPTIONS)
    finally:
        (tmp_path / "open").touch()
        interrupter.join()
        signal.signal(signal.SIGINT, previous)
    wait_until(
        lambda: not list_remaining_tasks(client) and threadpool_info()[: len(limits)] == limits
    )
    assert exc_info.tb
    assert kdask.recommend(x, K_VALUES, client=optional_client, **FAST_OPTIONS).k == 3


def test_error_releases_tasks_but_not_user_data(client):
    invalid = X.copy()
    invalid[3_000, 2] = np.inf
    x = client.persist(da.from_array(invalid, (500, 4)))
    user_keys = {key for keys in x.__dask_keys__() for key in keys}
    with pytest.raises(kdask.DataError, match="Row 3000, column 2") as exc_info:
        kdask.recommend(x, K_VALUES, client=client)
    wait_until(lambda: set(list_remaining_tasks(client)) == user_keys)
    assert exc_info.tb
    np.testing.assert_array_equal(client.compute(x).result(), invalid)
    client.cancel(x)


@pytest.mark.parametrize("fails", [False, True])
def test_process_state_is_restored(fails, optional_client, client, store):
    def get_state():
        threads = {library["filepath"]: library["num_threads"] for library in threadpool_info()}
        return repr(dask.config.config), dict(os.environ), threads, np.geterr()

    # Libraries add their defaults as they are first imported.
    kdask.recommend(store, K_VALUES, client=optional_client)
    if fails:
        store[0, 0] = np.nan
    with threadpool_limits(2):
        before = get_state(), client.run(get_state)
        with pytest.raises(kdask.DataError) if fails else nullcontext():
            kdask.recommend(store, K_VALUES, client=optional_client)
        assert get_state() == before[0]
        wait_until(lambda: client.run(get_state) == before[1])
