"""Runs that lose workers or reads must give the same result as a run without faults."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import dask
import pytest

import kdask
from tests.execution.conftest import make_job
from tests.execution.faults import KillOnTrigger, list_remaining_tasks, open_with_read_log
from tests.execution.support import (
    TIMEOUT_SECONDS,
    assert_same_result,
    call_at_stage,
    make_blobs,
    wait_until,
    write_zarr,
)


@pytest.fixture(scope="module")
def job(small_sample, tmp_path_factory):
    return make_job(tmp_path_factory.mktemp("job"), 24_000)


@pytest.fixture(scope="module")
def module_client(make_cluster):
    with make_cluster(2) as client, dask.config.set({"kdask.worker-timeout": TIMEOUT_SECONDS}):
        yield client


@pytest.fixture
def client(module_client):
    wait_until(lambda: len(module_client.run(os.getpid, on_error="ignore")) == 2)
    return module_client


def find_sample_worker(client):
    return next(
        workers[0] for key, workers in client.who_has().items() if "sample" in key[0] and workers
    )


@pytest.mark.parametrize("stage", ["survey", "search", "score", "rare", "rescore", "measure"])
def test_worker_killed_during_task(stage, client, job, tmp_path):
    trigger, before = tmp_path / "trigger", set(client.nthreads())
    client.register_plugin(KillOnTrigger(trigger))
    with call_at_stage(stage, trigger.touch):
        result = kdask.recommend(job.path, client=client, **job.options)
    assert len(before - set(client.nthreads())) == 1
    assert_same_result(result, job.answer)


def test_sample_worker_killed_between_stages(client, job, cache_disabled):
    def kill():
        (pid,) = client.run(os.getpid, workers=[find_sample_worker(client)]).values()
        os.kill(pid, signal.SIGKILL)

    with call_at_stage("refine", kill) as stages:
        result = kdask.recommend(job.path, client=client, **job.options)
    assert "refine" in stages
    assert_same_result(result, job.answer)


def test_all_workers_killed_after_resume(client, job, tmp_path):
    """A sample loaded from a checkpoint cannot be redrawn, so it must survive the workers."""

    def kill():
        for pid in client.run(os.getpid).values():
            os.kill(pid, signal.SIGKILL)

    options = job.options | {"client": client, "checkpoint": tmp_path}
    with call_at_stage("search", lambda: 1 / 0), pytest.raises(ZeroDivisionError):
        kdask.recommend(job.path, **options)
    before = set(client.nthreads())
    with call_at_stage("score", kill):
        result = kdask.recommend(job.path, **options)
    assert not before & set(client.nthreads())
    assert_same_result(result, job.answer)


def test_workers_added_and_retired(make_cluster, job):
    with make_cluster(1) as client:
        (first,) = client.nthreads()

        def add_worker():
            client.cluster.scale(2)
            client.wait_for_workers(2, TIMEOUT_SECONDS)

        with (
            call_at_stage("search", add_worker),
            call_at_stage("rare", lambda: client.retire_workers([first])),
        ):
            result = kdask.recommend(job.path, client=client, **job.options)
        assert first not in client.nthreads()
    assert_same_result(result, job.answer)


def test_adaptive_cluster_starts_with_no_workers(make_cluster, job):
    with make_cluster(0) as client, dask.config.set({"kdask.worker-timeout": TIMEOUT_SECONDS}):
        client.cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=10_000)
        assert_same_result(kdask.recommend(job.path, client=client, **job.options), job.answer)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_transient_read_error_in_each_pass(on_cluster, client, job, cache_disabled):
    failure_trigger = job.path.parent / "fail-once"
    with (
        call_at_stage("survey", failure_trigger.touch),
        call_at_stage("score", failure_trigger.touch),
    ):
        result = kdask.recommend(
            open_with_read_log(job.path), client=client if on_cluster else None, **job.options
        )
    assert not failure_trigger.exists()
    assert_same_result(result, job.answer)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_concurrent_calls_are_independent(on_cluster, client, job, tmp_path):
    """Two of them are the same call, and a third fails."""
    other, _ = make_blobs(5_000, k=2, seed=3)
    invalid = other.copy()
    invalid[-1] = float("nan")
    paths = [
        job.path,
        job.path,
        write_zarr(tmp_path / "a", other),
        write_zarr(tmp_path / "b", invalid),
    ]
    options = job.options | {"client": client if on_cluster else None}
    with ThreadPoolExecutor(len(paths)) as pool:
        futures = [pool.submit(kdask.recommend, path, **options) for path in paths]
    assert_same_result(futures[0].result(), job.answer)
    assert_same_result(futures[1].result(), job.answer)
    assert_same_result(futures[2].result(), kdask.recommend(other, **job.options))
    assert isinstance(futures[3].exception(), kdask.DataError)
    wait_until(lambda: not list_remaining_tasks(client))
