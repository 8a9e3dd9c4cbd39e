"""Monitoring of a cluster's workers while the client waits, so that no run hangs silently."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import dask.config
from dask.utils import format_bytes, parse_timedelta

from kdask.core.errors import ClusterError
from kdask.execution.progress import logger

if TYPE_CHECKING:
    from distributed import Client

# Seconds to wait for an available worker, unless `kdask.worker-timeout` is set. This one applies if
# the cluster has requested no worker.
UNREQUESTED_TIMEOUT = 15
# If a worker may be starting: a process that restarts, or a cluster known only by its address.
DEFAULT_TIMEOUT = 45
# If the cluster has requested a worker, which a job queue or cloud provider may be slow to start.
REQUESTED_TIMEOUT = 3600
# Shorter waits are not logged.
WARNING_DELAY_SECONDS = 2
# A worker that pauses to spill to disk usually resumes within this time.
MAX_PAUSE_SECONDS = 5


@dataclass(frozen=True)
class WorkerInfo:
    """A worker's state as last reported by the scheduler."""

    address: str
    thread_count: int
    memory_limit: int  # 0 if it has none
    resources: Collection[str]
    is_stalled: bool  # paused for lack of memory, with no running task that could free some

    @classmethod
    def from_scheduler_info(cls, address: str, info: Mapping[str, Any]) -> WorkerInfo:
        """Parse `info`, the entry for `address` in `Client.scheduler_info()["workers"]`."""
        executing_count = info["metrics"].get("task_counts", {}).get("executing")
        is_stalled = info["status"] == "paused" and not executing_count
        return cls(
            address, info["nthreads"], info["memory_limit"] or 0, info["resources"], is_stalled
        )


class WorkerMonitor:
    """Tracks the availability and kdask version of a client's workers during a run."""

    def __init__(self, client: "Client") -> None:
        self._client = client
        self._checked: set[str] = set()
        self.reset_timeout()

    def reset_timeout(self) -> None:
        """Restart the timers, at the start of a wait."""
        self._last_available_at = time.monotonic()
        self._stalled_since: dict[str, float] = {}
        self._has_warned = False

    def list_workers(self) -> list[WorkerInfo]:
        """Return the workers by descending memory limit, checking new ones' kdask version."""
        infos = self._client.scheduler_info(n_workers=-1)["workers"]
        if unchecked := sorted(infos.keys() - self._checked):
            versions = self._client.run(
                _make_version_getter(), workers=unchecked, on_error="ignore"
            )
            _check_versions({f"Worker {address}": version for address, version in versions.items()})
            self._checked.update(unchecked)
        workers = [WorkerInfo.from_scheduler_info(address, info) for address, info in infos.items()]
        return sorted(workers, key=lambda worker: (-worker.memory_limit, worker.address))

    def check_scheduler(self) -> None:
        """Raise `ClusterError` if the client is closed or the scheduler's kdask version differs."""
        if self._client.scheduler is None:
            raise ClusterError("The Dask client is closed. Connect a new one.")
        _check_versions({"The scheduler": self._client.run_on_scheduler(_make_version_getter())})

    def has_checked(self, address: str) -> bool:
        """Return whether the kdask version of the worker at `address` has been checked."""
        return address in self._checked

    def poll_workers(self, resources: set[str], preferred_addresses: set[str]) -> set[str]:
        """Return the addresses of workers that stay paused, and `preferred_addresses` that left.

        Raises `ClusterError` if no worker with `resources` is available within the timeout.
        """
        workers, now = self.list_workers(), time.monotonic()
        self._stalled_since = {
            worker.address: self._stalled_since.get(worker.address, now)
            for worker in workers
            if worker.is_stalled
        }
        blocking_reason = self._get_blocking_reason(workers, resources)
        if blocking_reason is None:
            self._last_available_at, self._has_warned = now, False
            departed = preferred_addresses.difference(worker.address for worker in workers)
            return departed | {
                address
                for address, since in self._stalled_since.items()
                if now - since > MAX_PAUSE_SECONDS
            }
        state, remedy = blocking_reason
        timeout = self._get_worker_timeout(len(workers))
        if now - self._last_available_at > timeout:
            raise ClusterError(
                f"The Dask cluster has had {state} for {timeout:g} s. {remedy}, or wait longer "
                "with dask.config.set({'kdask.worker-timeout': '2h'})."
            )
        if now - self._last_available_at > WARNING_DELAY_SECONDS and not self._has_warned:
            logger.warning("The Dask cluster has %s. Waiting up to %g s for one.", state, timeout)
            self._has_warned = True
        return set()

    def _get_blocking_reason(
        self, workers: list[WorkerInfo], resources: set[str]
    ) -> tuple[str, str] | None:
        """Return why no task that needs `resources` can run, and the remedy; otherwise None."""
        if not workers and self._checked:
            return "no workers", "Those that it had are gone, and their logs say why. Start others"
        if not workers:
            return "no workers", "Start some"
        if all(worker.is_stalled for worker in workers):
            limit = format_bytes(workers[0].memory_limit)
            return (
                "no worker that is not paused",
                f"Dask pauses a worker that nears its memory_limit ({limit}). Raise that",
            )
        if missing_resources := resources.difference(*(worker.resources for worker in workers)):
            return f"no worker with the data's resource {min(missing_resources)!r}", "Start one"
        return None

    def _get_worker_timeout(self, n_workers: int) -> float:
        """Return the seconds to wait for an available worker, given `n_workers` connected ones."""
        from distributed import LocalCluster

        if (configured := dask.config.get("kdask.worker-timeout", None)) is not None:
            return float(parse_timedelta(configured))
        cluster = self._client.cluster
        if cluster is None:
            return DEFAULT_TIMEOUT
        # A cluster that publishes no plan, as one behind a gateway, may still be scaling up.
        if hasattr(cluster, "plan") and len(cluster.plan) <= n_workers:
            return UNREQUESTED_TIMEOUT
        return DEFAULT_TIMEOUT if isinstance(cluster, LocalCluster) else REQUESTED_TIMEOUT


def _make_version_getter() -> Callable[[], str]:
    """Return a function that describes the kdask version of the process that calls it."""

    # A nested function is pickled by value, so it also runs where kdask is not installed.
    def get_version() -> str:
        """Return "kdask <version>", or "no kdask" if it is not installed."""
        try:
            return "kdask " + str(__import__("kdask").__version__)
        except ImportError:
            return "no kdask"

    return get_version


def _check_versions(versions: dict[str, str]) -> None:
    """Raise `ClusterError` unless all `versions`, keyed by process, equal the client's."""
    client_version = _make_version_getter()()
    for process, version in versions.items():
        if version != client_version:
            raise ClusterError(
                f"{process} has {version}; the client has {client_version}. Install the same "
                "version everywhere."
            )
