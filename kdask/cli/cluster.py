"""Start or connect to the Dask cluster that the command-line options specify."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import click

from kdask.core.errors import ClusterError

if TYPE_CHECKING:
    from distributed import Client, LocalCluster

logger = logging.getLogger("kdask")

# Dask's ports execute code without authentication, so a local cluster binds to loopback.
LOOPBACK = "127.0.0.1"
# Dask starts this timer at each lost worker and never cancels it. If the worker is restarting when
# it fires, even after a later loss, its process is never restarted. The default is 15 s.
WORKER_RESTART_CONFIG = {"distributed.deploy.lost-worker-timeout": "7d"}


@contextmanager
def start_local_cluster(worker_count: int, **options: Any) -> Iterator["LocalCluster"]:
    """Yield a loopback cluster of `worker_count` processes, which are restarted if they exit.

    The workers divide the machine's cores equally. `options` are passed to `LocalCluster`.
    """
    import dask
    from dask.system import CPU_COUNT
    from distributed import LocalCluster

    with (
        dask.config.set(WORKER_RESTART_CONFIG),
        LocalCluster(
            n_workers=worker_count,
            threads_per_worker=max(1, CPU_COUNT // worker_count),
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            **options,
        ) as cluster,
    ):
        yield cluster


@contextmanager
def connect_client(
    scheduler: str | None = None,
    workers: int | None = None,
    wait_for_workers: int | None = None,
    wait_timeout: float | None = None,
) -> Iterator["Client | None"]:
    """Yield a client of `scheduler` or of `workers` new processes, or None for local threads.

    If `wait_for_workers` is set, first wait up to `wait_timeout` seconds for that many workers. TLS
    settings come from Dask's configuration.
    """
    import dask

    if scheduler and workers:
        raise click.UsageError("Give --scheduler or --workers, not both.")
    if workers and (wait_for_workers or 0) > workers:
        raise click.UsageError("--wait-for-workers is more than --workers will start.")
    address = scheduler or dask.config.get("scheduler-address", None)
    if not address and not workers:
        if wait_for_workers:
            raise click.UsageError("--wait-for-workers needs --scheduler.")
        yield None
        return

    from distributed import Client

    with ExitStack() as stack:
        if workers:
            logger.info("Starting %d worker processes", workers)
            client = stack.enter_context(Client(stack.enter_context(start_local_cluster(workers))))
        else:
            try:
                client = stack.enter_context(Client(address))
            except OSError as error:
                raise ClusterError(f"Cannot reach the Dask scheduler: {error}") from error
            except (TypeError, ValueError) as error:
                raise click.UsageError(
                    f"Cannot use the scheduler address {address}: {error}"
                ) from error
        if wait_for_workers:
            logger.info("Waiting until the cluster has %d or more workers", wait_for_workers)
            try:
                client.wait_for_workers(wait_for_workers, timeout=wait_timeout)
            except TimeoutError as error:
                raise ClusterError(str(error)) from error
        yield client
