"""The entry point of a Kubernetes Pod: `python -m kdask.job ROLE`.

Settings are environment variables, which docs/kubernetes.md lists.
"""

import logging
import os
import shlex
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from subprocess import Popen

import click

from kdask.cli.console import EXIT_BAD_INPUT, EXIT_FAILURE, EXIT_SIGNAL_BASE
from kdask.cli.lease import DEFAULT_LABELS_NAME, LEASE_NAME, REPORT_NAME, RESULT_NAME, acquire_lease
from kdask.io.redaction import format_redacted_error

logger = logging.getLogger("kdask.job")

# The manifests' NetworkPolicy opens these two ports.
SCHEDULER_PORT = 8786
WORKER_PORT = 8788
# Sufficient for a new node to start and pull the image.
SCHEDULER_TIMEOUT = "900s"
# Dask's HTTP pages have no authentication, so they listen on loopback only.
LOOPBACK_HTTP_FLAGS = ("--no-dashboard", "--dashboard-address=127.0.0.1:0")

CHECKPOINT_NAME = "checkpoint"
RESERVED_NAMES = (".", "..", RESULT_NAME, REPORT_NAME, CHECKPOINT_NAME, LEASE_NAME)
POLL_INTERVAL_SECONDS = 0.2
# The output options of each value of COMMAND.
COMMAND_OUTPUTS = {
    "recommend": ("checkpoint", "output", "report", "labels"),
    "update": ("output", "report", "labels"),
    "evaluate": ("output",),
}

type Process = Popen[bytes]


def run_indexed_pod() -> int:
    """Run a Pod of the Indexed Job: the leader at index 0, else a worker. Return its status."""
    if _get_setting("JOB_COMPLETION_INDEX") != "0":
        return run_worker()
    with _start_scheduler() as scheduler:
        # Not the leader's DNS name, which may still point to the Pod that this one replaces.
        return _run_command(f"tls://{_get_pod_host()}:{SCHEDULER_PORT}", scheduler)


def run_scheduler() -> int:
    """Run the DaskJob's scheduler, and return its exit status."""
    with _start_scheduler() as scheduler:
        return _wait_for_exit(scheduler)


def run_client() -> int:
    """Run the COMMAND on the scheduler at DASK_SCHEDULER_ADDRESS; return its status."""
    return _run_command(_get_setting("DASK_SCHEDULER_ADDRESS"))


def run_worker() -> int:
    """Run a Dask worker, restarting it after each clean exit; return the first nonzero status.

    A worker exits cleanly when its scheduler stops. It fails if it crashes, or if no scheduler is
    reachable within `SCHEDULER_TIMEOUT`.
    """
    command = [
        *("dask", "worker", _get_setting("DASK_SCHEDULER_ADDRESS"), *LOOPBACK_HTTP_FLAGS),
        f"--host={_get_pod_host()}",
        f"--worker-port={WORKER_PORT}",
        f"--nthreads={_get_setting('CPUS')}",
        f"--memory-limit={_get_setting('MEMORY_BYTES')}",
        f"--death-timeout={SCHEDULER_TIMEOUT}",
        "--no-nanny",  # Kubernetes replaces a worker that crashes
    ]
    while True:
        with _start_process(command) as worker:
            if status := _wait_for_exit(worker):
                return status
        logger.info("The scheduler stopped. Waiting for its replacement.")


def _run_command(address: str, scheduler: Process | None = None) -> int:
    """Run the COMMAND on the scheduler at `address`, and return its exit status.

    The command runs under the lease on OUTPUT_URL. It is killed if the lease is lost or the
    `scheduler` process exits.
    """
    input_url, output_directory = _get_setting("INPUT_URL"), _get_setting("OUTPUT_URL").rstrip("/")
    try:
        options = shlex.split(os.environ.get("OPTIONS", ""))
    except ValueError as error:
        raise click.UsageError(f"OPTIONS cannot be split into arguments: {error}.") from None
    labels_name = os.environ.get("LABELS", DEFAULT_LABELS_NAME)
    if "/" in labels_name or labels_name in RESERVED_NAMES:
        raise click.UsageError(
            f"LABELS must be a name such as labels.parquet, not {labels_name!r}."
        )
    outputs = {
        "checkpoint": CHECKPOINT_NAME,
        "output": RESULT_NAME,
        "report": REPORT_NAME,
        "labels": labels_name,
    }
    subcommand = os.environ.get("COMMAND") or "recommend"
    if subcommand not in COMMAND_OUTPUTS:
        raise click.UsageError(
            f"COMMAND must be one of {', '.join(COMMAND_OUTPUTS)}, not {subcommand!r}."
        )
    outputs = {option: outputs[option] for option in COMMAND_OUTPUTS[subcommand]}
    inputs = [_get_setting("RESULT_URL"), input_url] if subcommand == "update" else [input_url]
    client_env = {**os.environ, "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": SCHEDULER_TIMEOUT}
    with acquire_lease(
        output_directory, _get_setting("RUN_ID"), outputs.get("labels", "")
    ) as lease:
        if lease.finished:
            logger.info("An earlier leader of this run has already stored the result.")
            return 0
        if lease.refused:
            raise click.UsageError("This run's input was rejected. See the first leader's log.")
        command = [
            *("kdask", subcommand, *options, f"--scheduler={address}"),
            *(f"--{option}={output_directory}/{name}" for option, name in outputs.items() if name),
            # With --overwrite, the command still replaces only kdask's own outputs.
            *(["--overwrite"] if lease.resumed else []),
            *("--", *inputs),
        ]

        def get_abort_reason() -> str | None:
            """Return why the command must be killed, or None."""
            if scheduler is not None and scheduler.poll() is not None:
                return "The scheduler exited before the run finished."
            return "Another leader has taken over OUTPUT_URL." if lease.lost.is_set() else None

        with _start_process(command, client_env) as client:
            status = _wait_for_exit(client, get_abort_reason)
        lease.refused = status == EXIT_BAD_INPUT
        return status


@contextmanager
def _start_scheduler() -> Iterator[Process]:
    """Yield a Dask scheduler process that listens with TLS on the Pod's address."""
    address = f"--host=tls://{_get_pod_host()}:{SCHEDULER_PORT}"
    with _start_process(["dask", "scheduler", address, *LOOPBACK_HTTP_FLAGS]) as process:
        yield process


@contextmanager
def _start_process(command: list[str], env: Mapping[str, str] | None = None) -> Iterator[Process]:
    """Yield a process that runs `command` in the environment `env`, and kill it on exit."""
    with Popen(command, env=env) as process:
        try:
            yield process
        finally:
            # No role has state to save, and a graceful close can wait on a disconnected peer.
            process.kill()


def _wait_for_exit(
    process: Process, get_abort_reason: Callable[[], str | None] = lambda: None
) -> int:
    """Return the exit status of `process`, or 128 plus the number of the signal that killed it.

    If `get_abort_reason()` returns a message first, log it and return `EXIT_FAILURE`.
    """
    while (status := process.poll()) is None:
        if reason := get_abort_reason():
            logger.error("%s", reason)
            return EXIT_FAILURE
        time.sleep(POLL_INTERVAL_SECONDS)
    return status if status >= 0 else EXIT_SIGNAL_BASE - status


def _get_pod_host() -> str:
    """Return POD_IP as the host of a URL, in brackets if it is an IPv6 address."""
    ip = _get_setting("POD_IP")
    return f"[{ip}]" if ":" in ip else ip


def _get_setting(name: str) -> str:
    """Return the environment variable `name`; raise `click.UsageError` if it is unset or empty."""
    if not os.environ.get(name):
        raise click.UsageError(f"{name} is not set. See docs/kubernetes.md.")
    return os.environ[name]


ROLE_FUNCTIONS: dict[str, Callable[[], int]] = {
    "indexed": run_indexed_pod,
    "scheduler": run_scheduler,
    "worker": run_worker,
    "client": run_client,
}


@click.command()
@click.argument("role", type=click.Choice(list(ROLE_FUNCTIONS)))
def main(role: str) -> None:
    """Run ROLE in a Pod of a kdask job. Exit status 2 means that a retry cannot succeed."""
    logging.basicConfig(format="%(asctime)s - %(name)s - %(levelname)s - %(message)s")
    logger.setLevel(logging.INFO)
    # A container's first process ignores SIGTERM unless it has a handler.
    signal.signal(
        signal.SIGTERM, lambda signal_number, _: sys.exit(EXIT_SIGNAL_BASE + signal_number)
    )
    try:
        sys.exit(ROLE_FUNCTIONS[role]())
    except click.UsageError as error:
        logger.error("%s", error.message)
        sys.exit(EXIT_BAD_INPUT)
    except Exception as error:  # possibly transient, such as a throttled store
        logger.error("%s", format_redacted_error(error, os.environ.get("OUTPUT_URL")))
        sys.exit(EXIT_FAILURE)


if __name__ == "__main__":
    main()
