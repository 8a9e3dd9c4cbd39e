"""Paused, heterogeneous and pending workers. They run in-process here, so they start quickly."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import dask
import dask.array as da
import pytest
from distributed import Client, Event, Scheduler, SpecCluster, Status, Worker, WorkerPlugin

import kdask
from kdask.execution import monitor, workers
from kdask.execution.runner import Runner
from tests.execution.conftest import NO_MEMORY_MANAGEMENT
from tests.execution.faults import (
    consume_trigger,
    count_passes,
    list_remaining_tasks,
    open_with_read_log,
)
from tests.execution.support import (
    FAST_OPTIONS,
    assert_same_result,
    call_at_stage,
    make_blobs,
    wait_until,
    write_zarr,
)

X = make_blobs(4_000)[0]
K_VALUES = range(1, 6)
LOOPBACK_OPTIONS = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def make_worker_spec(worker_class=Worker, **options):
    return {"cls": worker_class, "options": LOOPBACK_OPTIONS | {"nthreads": 1} | options}


@contextmanager
def start_spec_cluster(*specs, scaling_spec=None):
    scheduler = {"cls": Scheduler, "options": LOOPBACK_OPTIONS | {"dashboard": False}}
    with (
        dask.config.set(NO_MEMORY_MANAGEMENT),
        SpecCluster(dict(enumerate(specs)), scheduler, scaling_spec) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def short_timeouts(monkeypatch):
    monkeypatch.setattr(workers, "POLL_SECONDS", 0.02)
    for name in ("UNREQUESTED_TIMEOUT", "WARNING_DELAY_SECONDS", "MAX_PAUSE_SECONDS"):
        monkeypatch.setattr(monitor, name, 0.1)


@pytest.fixture
def store(tmp_path):
    return write_zarr(tmp_path / "points.zarr", X)


def pause_worker(dask_worker):
    dask_worker.status = Status.paused


def resume_worker(dask_worker):
    dask_worker.status = Status.running


@pytest.mark.parametrize("stage", [None, "search"])
def test_all_workers_paused_raises(stage, store):
    with start_spec_cluster(make_worker_spec(memory_limit="1GiB")) as client:
        if stage is None:
            client.run(pause_worker)
        with (
            call_at_stage(stage, lambda: client.run(pause_worker)),
            pytest.raises(kdask.ClusterError, match=r"paused.*memory_limit \(1\.00 GiB\)"),
        ):
            kdask.recommend(store, K_VALUES, client=client, **FAST_OPTIONS)
        wait_until(lambda: not list_remaining_tasks(client))


class PauseWithQueuedTask(WorkerPlugin):
    """Pauses the first worker to finish a `task_name` task, once its next task is ready."""

    name = "pauses"

    def __init__(self, task_name, trigger):
        self.task_name, self.trigger = task_name, trigger

    def setup(self, worker):
        self.worker = worker

    def transition(self, key, start, finish, **_):
        if finish == "memory" and self.task_name in key[0] and consume_trigger(self.trigger):
            self.worker.state.running = False
        elif finish == "ready" and not self.worker.state.running:
            self.worker.loop.add_callback(pause_worker, self.worker)


def test_tasks_on_paused_worker_are_resubmitted(store, tmp_path, caplog):
    (trigger := tmp_path / "trigger").touch()
    with start_spec_cluster(make_worker_spec(), make_worker_spec()) as client:
        client.register_plugin(PauseWithQueuedTask("survey", trigger))
        result = kdask.recommend(store, K_VALUES, client=client, **FAST_OPTIONS)
        wait_until(lambda: not list_remaining_tasks(client))
    assert "is paused or gone. Others take its tasks" in caplog.text
    assert_same_result(result, kdask.recommend(X, K_VALUES, **FAST_OPTIONS))


@pytest.mark.parametrize("worker_outcome", ["stays paused", "leaves"])
def test_task_does_not_hang_on_unavailable_preferred_worker(worker_outcome, monkeypatch):
    monkeypatch.setattr(monitor, "UNREQUESTED_TIMEOUT", 60)
    specs = make_worker_spec(memory_limit="2GiB"), make_worker_spec(memory_limit="1GiB")
    with (
        start_spec_cluster(*specs) as client,
        ThreadPoolExecutor(1) as pool,
        Runner(client) as runner,
    ):
        other = client.cluster.workers[1].address

        def has_task(state):
            return any(task.state == state for task in client.cluster.scheduler.tasks.values())

        gate = Event("gate", client)
        first = runner.add_task("first", gate.wait, runner.broadcast("seconds", 20), worker=1)
        result = pool.submit(runner.compute, runner.add_task("second", int, first, worker=0))
        try:
            wait_until(lambda: "first" in str(client.call_stack().get(other)))
            client.run(pause_worker)
            wait_until(lambda: not client.cluster.scheduler.running)
            gate.set()
            wait_until(lambda: has_task("no-worker"))
            if worker_outcome == "leaves":
                client.sync(client.cluster.workers[0].close)
            client.run(resume_worker, workers=[other])
            assert result.result(timeout=20) == [1]
        finally:
            client.close()


def test_queued_adaptive_cluster_is_awaited(store, caplog, monkeypatch):
    class QueuedWorker(Worker):
        async def start_unsafe(self):
            while "has no workers. Waiting up to" not in caplog.text:
                await asyncio.sleep(0.02)
            # From here on, only REQUESTED_TIMEOUT keeps the run from failing.
            monkeypatch.setattr(monitor, "UNREQUESTED_TIMEOUT", 0)
            monkeypatch.setattr(monitor, "DEFAULT_TIMEOUT", 0)
            await asyncio.sleep(0.2)
            return await super().start_unsafe()

    monkeypatch.setattr(monitor, "UNREQUESTED_TIMEOUT", 120)
    monkeypatch.setattr(monitor, "WARNING_DELAY_SECONDS", 0)
    with start_spec_cluster(scaling_spec=make_worker_spec(QueuedWorker)) as client:
        client.cluster.adapt(minimum=0, maximum=1, interval="20ms", wait_count=10_000)
        assert kdask.recommend(store, K_VALUES, client=client, **FAST_OPTIONS).k == 3


def test_missing_resource_raises():
    with dask.annotate(resources={"GPU": 1}):
        x = da.from_array(X, (2_000, 4)) + 1
    with (
        start_spec_cluster(make_worker_spec()) as client,
        pytest.raises(kdask.ClusterError, match="resource 'GPU'"),
    ):
        kdask.recommend(x, K_VALUES, client=client, **FAST_OPTIONS)


@pytest.mark.parametrize(("cache_ratio", "passes"), [(0.6, 1), (0.4, 2)])
def test_batches_are_cached_only_if_smallest_worker_has_capacity(cache_ratio, passes, store):
    small_limit = int(
        workers.WORKER_OVERHEAD_BYTES + workers.THREAD_OVERHEAD_BYTES + cache_ratio * X.nbytes
    )
    array = open_with_read_log(store.store.root)
    with start_spec_cluster(
        make_worker_spec(memory_limit=small_limit), make_worker_spec(memory_limit="4GB")
    ) as client:
        kdask.recommend(array, K_VALUES, client=client, **FAST_OPTIONS)
    assert count_passes(array) == passes
