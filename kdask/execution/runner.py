"""Builds a run's Dask graph and computes it, on a client or on local threads."""

import pickle
import sys
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import dask.config
import dask.threaded
from dask.optimization import cull
from dask.system import CPU_COUNT
from dask.task_spec import DataNode, Task, TaskRef

import kdask

# A new worker unpickles tasks in two threads, and two first imports of `kdask.io` can deadlock.
# Every task's pickle starts with this module, so the import ends before any task runs.
import kdask.io
from kdask.core.errors import ClusterError
from kdask.execution import workers
from kdask.kernels.compile import limit_blas_threads

if TYPE_CHECKING:
    from distributed import Client

# Partial results merged by one task of a reduction tree.
FAN_IN = 8
# Larger values are sent in chunks, since Dask warns about graphs over 10 MB.
MAX_CHUNK_BYTES = 4_000_000


def get_default_client() -> "Client | None":
    """Return this process's default Dask client, or None if there is none."""
    if "distributed" not in sys.modules:
        return None
    from distributed import default_client

    try:
        return default_client()
    except ValueError:
        return None


class Runner:
    """One run's task graph, on `client` or local threads. Exiting releases persisted results."""

    def __init__(self, client: "Client | None") -> None:
        self._executor = None if client is None else workers.DistributedExecutor(client)
        self._run_id = uuid.uuid4().hex[:12]
        self._task_count = 0
        self._graph: dict[Any, Any] = {}
        self._annotations: workers.Annotations = {}
        self._keys_to_persist: set[Any] = set()
        self._placements: workers.Placements = {}
        self._resources: workers.ComputeResources | None = None

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, *_: object) -> None:
        self._graph.clear()
        if self._executor:
            self._executor.release()

    @property
    def resources(self) -> workers.ComputeResources:
        """The available threads and memory. The first access checks the cluster."""
        if self._resources is None:
            self._resources = (
                self._executor.inspect_resources()
                if self._executor
                else workers.get_local_resources(_get_thread_count())
            )
        return self._resources

    def use_local_threads(self) -> None:
        """Run all later tasks on local threads, for data that is not worth sending to workers."""
        self._executor, self._resources = None, None

    def add_graph(self, graph: Mapping[Any, Any]) -> None:
        """Add the tasks of an input's `graph`, with its annotations if it is a `HighLevelGraph`."""
        self._graph.update(graph)
        self._annotations.update(workers.extract_annotations(graph))

    def add_task(
        self,
        name: str,
        function: Callable[..., Any],
        *args: Any,
        persist: bool = False,
        worker: int | TaskRef | None = None,
        high_priority: bool = False,
    ) -> TaskRef:
        """Add the task `function(*args)` to the graph and return a reference to it.

        Parameters
        ----------
        name
            Part of the task's key, shown in the Dask dashboard.
        function, args
            The call. An argument that is a `TaskRef` is replaced by that task's result.
        persist
            Keep the result where it is computed, for the rest of the run.
        worker
            The preferred worker; by default Dask runs a task beside its input even if other workers
            are idle. 0 is the worker with the most memory, which holds the sample, and other
            indices cycle through the rest. A persisted task means the worker that holds it.
        high_priority
            Run before other tasks on the same worker, because other workers depend on it.
        """
        self._task_count += 1
        key = (f"kdask-{name}-{self._run_id}", self._task_count)
        self._graph[key] = Task(key, _run_task, kdask.__version__, function, *args)
        if persist:
            self._keys_to_persist.add(key)
        if worker is not None:
            self._placements[key] = worker
        if high_priority:
            self._annotations[key] = {"priority": 1}
        return TaskRef(key)

    def add_reduction(
        self, name: str, partials: Sequence[TaskRef], fan_in: int = FAN_IN
    ) -> TaskRef:
        """Add tasks that merge `partials`, and return the task for the total, on worker 0.

        The reduction tree is fixed, so that every run sums in the same order. Each task holds
        `fan_in` partial results at once.
        """
        partial_tasks = list(partials)
        while len(partial_tasks) > fan_in:
            groups = [partial_tasks[i : i + fan_in] for i in range(0, len(partial_tasks), fan_in)]
            partial_tasks = [self.add_task(f"{name}-merge", _merge_all, *group) for group in groups]
        return self.add_task(f"{name}-merge", _merge_all, *partial_tasks, worker=0)

    def broadcast(self, name: str, value: Any) -> TaskRef:
        """Return a persisted task for `value`. Unlike scattered data, it survives a lost worker."""
        if self._executor is None:
            return self.add_task(name, _identity, DataNode(None, value), persist=True)
        payload = pickle.dumps(value, protocol=5)
        if len(payload) <= MAX_CHUNK_BYTES:
            return self.add_task(name, _unpickle, payload, persist=True)
        chunks = [
            self.add_task(
                f"{name}-chunk", _identity, payload[i : i + MAX_CHUNK_BYTES], persist=True
            )
            for i in range(0, len(payload), MAX_CHUNK_BYTES)
        ]
        for chunk in chunks[1:]:
            self.compute(self.add_task(f"{name}-chunk", len, chunk))
        return self.add_task(name, _unpickle, *chunks, persist=True)

    def release_broadcast(self, name: str) -> None:
        """Free the values that were broadcast as `name`. No later task may refer to them."""
        prefixes = {f"kdask-{name}{suffix}-{self._run_id}" for suffix in ("", "-chunk")}
        for key in [key for key in self._graph if isinstance(key, tuple) and key[0] in prefixes]:
            del self._graph[key]
        if self._executor is not None:
            self._executor.release_matching(prefixes)

    def compute(self, *tasks: TaskRef) -> list[Any]:
        """Compute `tasks` and return their values."""
        keys = [ref.key for ref in tasks]
        graph, _ = cull(self._graph, [key for key in keys if key in self._graph])
        persisted_keys = [key for key in graph if key in self._keys_to_persist]
        self._keys_to_persist.difference_update(persisted_keys)
        if self._executor is None:
            values = self.compute_graph(graph, keys + persisted_keys)
            for key, value in zip(persisted_keys, values[len(keys) :], strict=True):
                self._graph[key] = DataNode(key, value)
            return values[: len(keys)]
        values = self._executor.compute_graph(
            graph, keys, persisted_keys, self._placements, self._annotations
        )
        for key in persisted_keys:
            del self._graph[key]
        return values

    def compute_graph(self, graph: Mapping[Any, Any], keys: list[Any]) -> list[Any]:
        """Compute `keys` of an external `graph`, with its annotations, and return their values."""
        if self._executor is not None:
            # Opening an input can compute before the cluster has been checked.
            self._resources = self.resources
            return self._executor.compute_graph(
                dict(graph), keys, [], {}, workers.extract_annotations(graph)
            )
        return list(dask.threaded.get(dict(graph), keys))


def _get_thread_count() -> int:
    """Return the thread count of Dask's threaded scheduler."""
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def _run_task(client_version: str, function: Callable[..., Any], *args: Any) -> Any:
    """Call `function(*args)` with one BLAS thread, after checking `client_version`."""
    # Checked by each task, since a worker may join after the run has begun.
    if client_version != kdask.__version__:
        raise ClusterError(
            f"A worker has kdask {kdask.__version__}; the client has {client_version}."
        )
    with limit_blas_threads():
        return function(*args)


def _merge_all(first: Any, *others: Any) -> Any:
    """Merge `others` into `first` in order, with their `merge` method."""
    for other in others:
        first = first.merge(other)
    return first


def _identity(value: Any) -> Any:
    """Return `value`."""
    return value


def _unpickle(*chunks: bytes) -> Any:
    """Unpickle the concatenation of `chunks`."""
    return pickle.loads(b"".join(chunks))
