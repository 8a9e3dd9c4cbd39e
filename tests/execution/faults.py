"""Stores and worker plugins that count reads or inject faults, triggered through files."""

import os
import signal
from pathlib import Path

import zarr
from distributed import WorkerPlugin
from zarr.storage import LocalStore


def consume_trigger(path):
    """Delete the file `path` and return whether it existed. Only one caller gets True."""
    try:
        os.unlink(path)
    except FileNotFoundError:
        return False
    return True


class LoggingStore(LocalStore):
    """Logs each chunk read, and fails one read for each `fail-*` file beside the store."""

    async def get(self, key, prototype=None, byte_range=None):
        if key.startswith("c/"):
            if any(map(consume_trigger, self.root.parent.glob("fail-*"))):
                raise ConnectionResetError("injected connection reset")
            with open(self.root.parent / "reads", "a") as log:
                log.write(f"{key}\n")
        return await super().get(key, prototype, byte_range)


def open_with_read_log(path):
    """Open the Zarr array at `path` through a `LoggingStore`."""
    return zarr.open_array(LoggingStore(path, read_only=True), mode="r")


def count_passes(array):
    """Return the mean number of reads per chunk of `array` since the last call."""
    log = Path(array.store.root).parent / "reads"
    reads = log.read_text().split() if log.exists() else []
    log.unlink(missing_ok=True)
    return len(reads) / array.nchunks


class KillOnTrigger(WorkerPlugin):
    """Sends SIGKILL to the first worker that starts a task once the file `trigger` exists."""

    name = "kill-on-trigger"

    def __init__(self, trigger):
        self.trigger = trigger

    def transition(self, key, start, finish, **_):
        if finish == "executing" and consume_trigger(self.trigger):
            os.kill(os.getpid(), signal.SIGKILL)


class KillOnPickle:
    """Sends SIGKILL to the worker that serializes it."""

    def __reduce__(self):
        os.kill(os.getpid(), signal.SIGKILL)


def list_remaining_tasks(client):
    """Return the task keys that the scheduler or any worker of `client` still has."""
    scheduler_keys = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))
    worker_keys = client.run(lambda dask_worker: [*dask_worker.state.tasks, *dask_worker.data])
    return scheduler_keys + [key for keys in worker_keys.values() for key in keys]
