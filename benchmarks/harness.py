"""Timing, process isolation and local clusters, shared by the benchmarks."""

import logging
import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

from distributed import Client

import kdask
from benchmarks.blobs import Blobs
from kdask.cli import cluster as cli

K_VALUES = range(1, 21)
WORKER_COUNT = 2


def recommend(data: Any, k_values: Any = K_VALUES, **options: Any) -> kdask.Recommendation:
    """Run `kdask.recommend` on `data` without a progress bar."""
    return kdask.recommend(data, k_values, progress=False, **options)


def time_call[T](call: Callable[..., T], *args: Any, **kwargs: Any) -> tuple[float, T]:
    """Return the wall-clock seconds and the result of `call(*args, **kwargs)`."""
    start = time.perf_counter()
    result = call(*args, **kwargs)
    return time.perf_counter() - start, result


def time_best_call[T](
    repeats: int, call: Callable[..., T], *args: Any, **kwargs: Any
) -> tuple[float, T]:
    """Return the seconds and the result of the fastest of `repeats` calls of `call`."""
    return min((time_call(call, *args, **kwargs) for _ in range(repeats)), key=lambda pair: pair[0])


def run_in_subprocess[T](call: Callable[..., T], *args: Any) -> T:
    """Return `call(*args)` from a new process, to isolate its thread pools, imports and memory."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(call, *args).result()


def warm_up() -> None:
    """Import kdask and load its kernels in this process."""
    recommend(Blobs(2_000, 4).to_numpy(), range(1, 4))


@contextmanager
def start_local_client(memory_limit: str = "auto") -> Iterator[Client]:
    """Yield a client of `WORKER_COUNT` loopback workers, each with `memory_limit`."""
    with (
        cli.start_local_cluster(
            WORKER_COUNT, memory_limit=memory_limit, silence_logs=logging.ERROR
        ) as cluster,
        Client(cluster, direct_to_workers=False) as client,
    ):
        yield client


def warm_up_cluster(client: Client) -> None:
    """Import kdask and load its kernels in this process and on the workers of `client`."""
    warm_up()
    client.run(_import_kdask)
    # Enough blocks that every worker gets some, and so loads the kernels.
    recommend(Blobs(40_000, 4, chunk_rows=2_500).to_dask(), range(1, 4), client=client)


def _import_kdask() -> str:
    """Trigger kdask's lazy imports in the calling process."""
    return kdask.recommend.__name__


class StageRecorder(logging.Handler):
    """A context manager that records the start time of each of kdask's stages."""

    def __init__(self) -> None:
        super().__init__()
        self.starts: list[tuple[float, str]] = []
        self._logger = logging.getLogger("kdask")

    def __enter__(self) -> StageRecorder:
        self._level = self._logger.level
        self._logger.setLevel(logging.INFO)
        self._logger.addHandler(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.starts.append((time.time(), "end"))
        self._logger.removeHandler(self)
        self._logger.setLevel(self._level)

    def emit(self, record: logging.LogRecord) -> None:
        """Record the time and stage name of `record`, if it starts a stage."""
        if hasattr(record, "stage"):
            self.starts.append((record.created, record.stage))
