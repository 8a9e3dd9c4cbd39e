"""Kill a worker at a random time in each run, and compare the result with a fault-free run."""

import argparse
import os
import signal
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import zarr
from distributed import Client

from benchmarks.blobs import Blobs
from benchmarks.harness import (
    WORKER_COUNT,
    StageRecorder,
    recommend,
    start_local_client,
    time_best_call,
    warm_up_cluster,
)
from benchmarks.tables import format_error, format_seconds, format_success_rate, print_table
from kdask import Recommendation

# A run that takes this much longer than the fault-free run has hung.
TIMEOUT_SECONDS = 120
ALL_RUNNING = ["running"] * WORKER_COUNT


@dataclass(frozen=True)
class FaultOutcome:
    """The outcome of one run in which a worker was killed after `delay` seconds."""

    stage: str  # running when the worker died
    delay: float
    seconds: float
    problem: str | None
    identical: bool


def find_difference(rec: Recommendation, expected: Recommendation) -> str | None:
    """Describe the first difference beyond rounding between `rec` and `expected`, if any."""
    for name in ("k", "confidence", "alternatives", "picks", "n_rows"):
        if getattr(rec, name) != getattr(expected, name):
            return f"{name} is {getattr(rec, name)}, not {getattr(expected, name)}"
    if not np.allclose(rec.scores, expected.scores, rtol=1e-5, atol=1e-6, equal_nan=True):
        return "scores differ"
    for k in expected.scores.index:
        if not np.array_equal(rec.sizes(k), expected.sizes(k)):
            return f"sizes differ at k = {k}"
        if not np.allclose(rec.centers(k), expected.centers(k), rtol=1e-5, atol=1e-6):
            return f"centers differ at k = {k}"
    return None


def run_with_worker_kill(
    client: Client, data: Any, expected: Recommendation, worker_pid: int, delay: float
) -> FaultOutcome | None:
    """Run on `data`, kill `worker_pid` after `delay` seconds, and compare with `expected`.

    Return None if the run finished before the kill.
    """
    kill_times: list[float] = []

    def kill_worker() -> None:
        kill_times.append(time.time())
        os.kill(worker_pid, signal.SIGKILL)

    timer = threading.Timer(delay, kill_worker)
    rec, problem = None, None
    with StageRecorder() as log:
        start = time.time()
        timer.start()
        signal.alarm(TIMEOUT_SECONDS + int(expected.run.seconds))
        try:
            rec = recommend(data, client=client)
        except Exception as error:
            problem = format_error(error)
        finally:
            end = time.time()
            signal.alarm(0)
            timer.cancel()
            timer.join()
    if not kill_times:
        os.kill(worker_pid, signal.SIGKILL)  # so that every run is followed by a replacement
    if problem is None and not (kill_times and kill_times[0] < end):
        return None
    stages = [
        "opening",
        *(stage for start_time, stage in log.starts if kill_times and start_time <= kill_times[0]),
    ]
    problem = problem or find_difference(rec, expected)
    identical = problem is None and rec.scores.equals(expected.scores)
    return FaultOutcome(
        stages[-1] if kill_times else "no kill yet", delay, end - start, problem, identical
    )


def _get_worker_pids(client: Client) -> list[int]:
    """Return the process ID of each worker of `client`."""
    return [nanny.pid for nanny in client.cluster.workers.values()]


def _get_worker_states(client: Client) -> list[str]:
    """Return the status name of each worker of `client`."""
    return [worker.status.name for worker in list(client.cluster.scheduler.workers.values())]


def _wait_for_replacement(client: Client, worker_pid: int) -> None:
    """Wait until the killed worker `worker_pid` is replaced, then warm up the cluster."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while {worker_pid, None}.intersection(_get_worker_pids(client)) or _get_worker_states(
        client
    ) != ALL_RUNNING:
        if time.monotonic() > deadline:
            raise TimeoutError("The killed worker was not replaced.")
        time.sleep(0.05)
    # A cold worker would lengthen the first stage, so most later kills would occur in it.
    warm_up_cluster(client)


def _raise_timeout(*_: object) -> None:
    """Raise `TimeoutError`, as the handler of SIGALRM."""
    raise TimeoutError("The run hung.")


def print_outcomes(title: str, outcomes: list[FaultOutcome]) -> None:
    """Print `outcomes` by stage under `title`, then any failures."""
    stages = defaultdict(list)
    for outcome in sorted(outcomes, key=lambda outcome: outcome.delay):
        stages[outcome.stage].append(outcome)
    print_table(
        title,
        ["Killed during", "Same answer", "Scores equal to the bit", "Median time", "Longest"],
        (
            [
                stage,
                format_success_rate(run.problem is None for run in group),
                format_success_rate(run.identical for run in group),
                format_seconds(np.median([run.seconds for run in group])),
                format_seconds(max(run.seconds for run in group)),
            ]
            for stage, group in {**stages, "**all**": outcomes}.items()
        ),
    )
    if failed := [
        [run.stage, format_seconds(run.delay), run.problem] for run in outcomes if run.problem
    ]:
        print_table("Failures", ["Killed during", "After", "What went wrong"], failed)


def main() -> None:
    """Parse the command line, run the benchmark and print its tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument(
        "--shape", type=Blobs.from_shape, default=Blobs(2_000_000, 16), metavar="NxD"
    )
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)
    signal.signal(signal.SIGALRM, _raise_timeout)

    outcomes: list[FaultOutcome] = []
    with TemporaryDirectory() as directory, start_local_client() as client:
        data = zarr.open_array(args.shape.write_store(Path(directory)), mode="r")
        warm_up_cluster(client)
        baseline_seconds, expected = time_best_call(2, recommend, data, client=client)
        while len(outcomes) < args.runs:
            worker_pid, delay = (
                int(rng.choice(_get_worker_pids(client))),
                rng.uniform(0, baseline_seconds),
            )
            if outcome := run_with_worker_kill(client, data, expected, worker_pid, delay):
                outcomes.append(outcome)
            _wait_for_replacement(client, worker_pid)
    baseline = format_seconds(baseline_seconds)
    title = f"A worker killed in each run ({args.shape}, {baseline} without a kill)"
    print_outcomes(title, outcomes)


if __name__ == "__main__":
    main()
