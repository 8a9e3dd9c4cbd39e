import operator

import numpy as np
import pytest
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef
from distributed import Client, get_worker

import kdask
from kdask.execution.runner import Runner
from tests.execution.support import FAST_OPTIONS, make_blobs, write_zarr


@pytest.fixture(params=["threads", "cluster"])
def runner(request, client):
    with Runner(client if request.param == "cluster" else None) as opened:
        yield opened


def test_persisted_task_runs_once(runner, tmp_path):
    mkdir_task = runner.add_task("make", (tmp_path / "once").mkdir, persist=True)
    for _ in range(3):
        assert runner.compute(mkdir_task, runner.add_task("use", repr, mkdir_task)) == [
            None,
            "None",
        ]


def test_large_value_is_broadcast_without_warning(runner):
    value = np.arange(3_000_000)
    shared = runner.broadcast("value", {"rows": value})
    (actual,) = runner.compute(runner.add_task("use", operator.itemgetter("rows"), shared))
    np.testing.assert_array_equal(actual, value)


def test_input_annotations_reach_scheduler(client):
    def get_worker_address():
        return get_worker().address

    last = max(client.nthreads())
    tasks = {("where", i): Task(("where", i), get_worker_address) for i in range(12)}
    layer = MaterializedLayer(tasks, {"workers": lambda key: [last]})
    graph = HighLevelGraph({"where": layer}, {"where": set()})
    with Runner(client) as runner:
        runner.add_graph(graph)
        assert set(runner.compute(*(runner.add_task("use", str, TaskRef(k)) for k in tasks))) == {
            last
        }
        assert set(runner.compute_graph(graph, list(tasks))) == {last}


def test_task_is_colocated_with_persisted_task(client):
    def get_worker_address(*_):
        return get_worker().address

    with Runner(client) as runner:
        for worker_index in (0, 1):
            size = runner.add_task("size", int, 10**7)
            persisted = runner.add_task(
                "where", get_worker_address, size, persist=True, worker=worker_index
            )
            large = runner.add_task("large", bytes, size, worker=1 - worker_index)
            (holder,) = runner.compute(persisted)
            assert runner.compute(
                runner.add_task("use", get_worker_address, large, worker=persisted)
            ) == [holder]


class MergeableSequence(list):
    def merge(self, other):
        return MergeableSequence(self + other)


def test_partial_results_merge_in_order(runner):
    partials = [runner.add_task("part", MergeableSequence, [i]) for i in range(70)]
    assert runner.compute(runner.add_reduction("part", partials)) == [list(range(70))]


def test_executor_depends_on_client_and_input(client, tmp_path):
    x = make_blobs(500)[0]
    store = write_zarr(tmp_path / "points.zarr", x)

    def get_executor(data):
        return kdask.recommend(data, range(1, 5), **FAST_OPTIONS).run.executor

    assert "local thread" in get_executor(store)
    with Client(client.scheduler.address):
        assert get_executor(store) == "2 Dask workers, 2 threads"
        assert "local thread" in get_executor(x)
        assert "local thread" in get_executor(write_zarr({}, x))
