"""Compute resources, and graph execution on a monitored Dask cluster."""

import asyncio
import concurrent.futures
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef

import kdask
from kdask.core.errors import ClusterError
from kdask.core.formatting import format_count
from kdask.execution.monitor import WorkerInfo, WorkerMonitor
from kdask.execution.progress import logger

if TYPE_CHECKING:
    from distributed import Client, Future

# For each task that has any, its Dask annotations: resources, retries, workers, priority.
type Annotations = dict[Any, dict[str, Any]]
# For each task with a preferred worker: the worker's index, or a persisted task that it holds.
type Placements = dict[Any, int | TaskRef]

# Decoded batches are cached between passes in at most this fraction of memory; Dask spills at 0.6.
MAX_CACHE_FRACTION = 0.4
# Memory reserved for the worker process, and for each thread's current batches.
WORKER_OVERHEAD_BYTES, THREAD_OVERHEAD_BYTES = 300e6, 150e6
# Data of this size is always cached on local threads.
MIN_CACHE_BYTES = 64e6
# The interval at which a waiting client polls the workers. The scheduler's cost is negligible.
POLL_SECONDS = 0.5


@dataclass(frozen=True)
class ComputeResources:
    """The thread count, and the memory for cached batches (None: query the operating system)."""

    thread_count: int
    cache_bytes: float | None
    description: str

    def can_cache(self, nbytes: int) -> bool:
        """Return whether `nbytes` of decoded batches can stay in memory between passes."""
        if self.cache_bytes is not None:
            return nbytes <= self.cache_bytes
        if nbytes <= MIN_CACHE_BYTES:
            return True
        import psutil
        from distributed.system import MEMORY_LIMIT

        return bool(
            nbytes <= MAX_CACHE_FRACTION * min(MEMORY_LIMIT, psutil.virtual_memory().available)
        )


def get_local_resources(thread_count: int) -> ComputeResources:
    """Return the resources of `thread_count` threads in this process."""
    return ComputeResources(thread_count, None, format_count(thread_count, "local thread"))


class DistributedExecutor:
    """Computes graphs on the cluster of `client`, and monitors its workers meanwhile."""

    def __init__(self, client: "Client") -> None:
        from distributed import Client

        if not isinstance(client, Client) or client.asynchronous:
            raise TypeError(
                f"client must be a distributed.Client that is not asynchronous, not {client!r}."
            )
        self.client = client
        self._monitor = WorkerMonitor(client)
        self._persisted: list[Future[Any]] = []

    def inspect_resources(self) -> ComputeResources:
        """Wait for a worker, check every process's kdask version, and return the resources."""
        self._monitor.check_scheduler()
        while not (workers := self._list_available_workers()):
            # A waiting task is what makes an adaptive cluster start a worker.
            key = f"kdask-wait-{uuid.uuid4().hex}"
            self.compute_graph({key: Task(key, int)}, [key], [], {}, {})
        thread_count = sum(worker.thread_count for worker in workers)
        description = (
            f"{format_count(len(workers), 'Dask worker')}, {format_count(thread_count, 'thread')}"
        )
        # Dask distributes tasks by thread count, or evenly if reads hold the GIL; never by memory.
        cache_bytes = min(
            _get_cache_bytes(worker) * min(len(workers), thread_count / worker.thread_count)
            for worker in workers
        )
        return ComputeResources(thread_count, cache_bytes, description)

    def compute_graph(
        self,
        graph: dict[Any, Any],
        keys: list[Any],
        persisted_keys: list[Any],
        placements: Placements,
        annotations: Annotations,
    ) -> list[Any]:
        """Compute `keys` of `graph` and return their values.

        `persisted_keys` stay on the workers until `release`. `placements` are preferences: tasks
        that wait for a paused or departed worker are resubmitted once.
        """
        # A task without dependencies is ready even while there is no worker. If its preferred
        # worker has left, Dask then never reassigns it.
        placed_keys = (key for key in placements.keys() & graph.keys() if graph[key].dependencies)
        placements = {key: placements[key] for key in placed_keys}
        graph_annotations = {key: annotations[key] for key in annotations.keys() & graph.keys()}
        resources = {
            name
            for annotation in graph_annotations.values()
            for name in annotation.get("resources", ())
        }
        futures: list[Future[Any]] = []
        completed_futures: list[Future[Any]] = []
        evacuated: set[str] = set()
        try:
            while True:
                preferences = self._resolve_placements(placements)
                futures = self.client.get(
                    _annotate_graph(graph, graph_annotations, preferences),
                    keys + persisted_keys,
                    sync=False,
                )
                _release_futures(completed_futures)
                preferred_addresses = {
                    address
                    for preference in preferences.values()
                    for address in preference["workers"]
                }
                values, unavailable = self._gather(
                    futures[: len(keys)], graph, resources, preferred_addresses
                )
                if not unavailable:
                    self._persisted += futures[len(keys) :]
                    futures = [
                        future
                        for future in futures[: len(keys)]
                        if future.key not in persisted_keys
                    ]
                    return values
                if unavailable & evacuated:
                    raise ClusterError(
                        f"Worker {min(unavailable & evacuated)} holds tasks of this run, and "
                        "Dask keeps it paused for lack of memory. Raise its memory_limit, or "
                        "retire it."
                    )
                # Dask may never move these tasks. Resubmitted, they go to running workers.
                logger.warning(
                    "Worker %s is paused or gone. Others take its tasks.", min(unavailable)
                )
                evacuated |= unavailable
                completed_keys = [
                    key
                    for key, holders in self.client.who_has().items()
                    if holders and key in graph
                ]
                completed_futures = (
                    self.client.get(graph, completed_keys, sync=False) if completed_keys else []
                )
                _release_futures(futures)
        finally:
            _release_futures(futures + completed_futures)

    def release(self) -> None:
        """Release all persisted results."""
        _release_futures(self._persisted)

    def release_matching(self, prefixes: set[str]) -> None:
        """Release the persisted results whose keys start with one of `prefixes`."""
        keys: list[Any] = [future.key for future in self._persisted]
        pairs = list(zip(keys, self._persisted, strict=True))
        self._persisted = [future for key, future in pairs if key[0] not in prefixes]
        _release_futures([future for key, future in pairs if key[0] in prefixes])

    def _list_available_workers(self) -> list[WorkerInfo]:
        """Return the workers that are not stalled, by descending memory limit."""
        return [worker for worker in self._monitor.list_workers() if not worker.is_stalled]

    def _resolve_placements(self, placements: Placements) -> Annotations:
        """Convert `placements` to Dask annotations that prefer, but do not require, a worker."""
        workers = self._list_available_workers() if placements else []
        if len(workers) < 2:
            return {}
        largest, *others = (worker.address for worker in workers)
        has_colocation = any(isinstance(placement, TaskRef) for placement in placements.values())
        holders = self.client.who_has(self._persisted) if has_colocation else {}

        def get_addresses(placement: int | TaskRef) -> list[str]:
            """Return the addresses of the available workers that `placement` refers to."""
            if isinstance(placement, TaskRef):
                return [
                    address
                    for address in (largest, *others)
                    if address in holders.get(placement.key, ())
                ]
            return [others[placement % len(others)] if placement else largest]

        return {
            key: {"workers": preferred_addresses, "allow_other_workers": True}
            for key, placement in placements.items()
            if (preferred_addresses := get_addresses(placement))
        }

    def _gather(
        self,
        futures: "list[Future[Any]]",
        graph: dict[Any, Any],
        resources: set[str],
        preferred_addresses: set[str],
    ) -> tuple[list[Any], set[str]]:
        """Return the values of `futures`, or else the unavailable workers that block `graph`.

        The unused one of the two is empty. `resources` are those that the tasks require.
        """
        from distributed import KilledWorker

        # A blocking gather would hang if the last worker left during it.
        gathering = self.client.gather(futures, asynchronous=True)
        loop: Any = self.client.loop
        values = asyncio.run_coroutine_threadsafe(gathering, loop.asyncio_loop)
        self._monitor.reset_timeout()
        try:
            while not concurrent.futures.wait([values], POLL_SECONDS).done:
                unavailable = self._monitor.poll_workers(resources, preferred_addresses)
                if unavailable and (
                    blocking := self._find_blocking_workers(unavailable, graph, preferred_addresses)
                ):
                    return [], blocking
            return list(values.result()), set()
        except concurrent.futures.CancelledError as error:
            raise ClusterError(f"Dask gave up the run's tasks. {error}") from error
        except KilledWorker as error:
            last = error.last_worker.address
            # Dask closes a worker that cannot unpickle a task, without reporting that to the
            # client.
            hint = f" It had only just joined, and may lack kdask {kdask.__version__}."
            raise ClusterError(
                f"Workers kept dying on the task {error.task}. The log of the last, {last}, says "
                f"why.{'' if self._monitor.has_checked(last) else hint}"
            ) from error

    def _find_blocking_workers(
        self, unavailable: set[str], graph: dict[Any, Any], preferred_addresses: set[str]
    ) -> set[str]:
        """Return those of the `unavailable` addresses that the run's tasks are waiting for."""
        run_keys = {*graph, *(future.key for future in self._persisted)}
        assigned = {
            address for address, tasks in self.client.processing().items() if run_keys & set(tasks)
        }
        # A task that became ready while all workers were paused waits for its preferred worker.
        return unavailable & (assigned or preferred_addresses)


def extract_annotations(graph: Mapping[Any, Any]) -> Annotations:
    """Return each task's annotations, from the layers of `graph` if it is a `HighLevelGraph`."""
    layers = graph.layers.values() if isinstance(graph, HighLevelGraph) else ()
    return {
        key: {
            name: value(key) if callable(value) else value
            for name, value in layer.annotations.items()
        }
        for layer in layers
        if layer.annotations
        for key in layer
    }


def _annotate_graph(graph: dict[Any, Any], *annotations: Annotations) -> Mapping[Any, Any]:
    """Return `graph` in a form that carries the per-task `annotations` to the scheduler."""
    by_name: dict[str, dict[Any, Any]] = {}
    for key, task_annotations in chain.from_iterable(mapping.items() for mapping in annotations):
        for name, value in task_annotations.items():
            by_name.setdefault(name, {})[key] = value
    if not by_name:
        return graph
    layer = MaterializedLayer(graph, {name: by_key.get for name, by_key in by_name.items()})
    return HighLevelGraph({"kdask": layer}, {"kdask": set()})


def _release_futures(futures: "list[Future[Any]]") -> None:
    """Release `futures` and empty the list."""
    while futures:
        futures.pop().release()


def _get_cache_bytes(worker: WorkerInfo) -> float:
    """Return the bytes that `worker` can use for cached batches."""
    limit = worker.memory_limit
    return max(
        0.0,
        min(
            MAX_CACHE_FRACTION * limit,
            limit - WORKER_OVERHEAD_BYTES - THREAD_OVERHEAD_BYTES * worker.thread_count,
        ),
    )
