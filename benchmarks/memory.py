"""Measure time and peak memory on data larger than worker memory. Requires Linux."""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from dask.utils import format_bytes
from distributed import Scheduler, SchedulerPlugin

from benchmarks.blobs import Blobs
from benchmarks.harness import (
    recommend,
    run_in_subprocess,
    start_local_client,
    time_call,
    warm_up_cluster,
)
from benchmarks.tables import format_boolean, format_seconds, print_table

PARTS = ("store", "stream", "billion")
# One row in 10^23 is then nearer to another center, so the drawn sizes are the expected sizes.
LARGE_CENTER_DISTANCE = 20
HEADER = (
    "Data",
    "Size",
    "Limit per worker",
    "Time",
    "Passes",
    "Worker peak",
    "Held between tasks",
    "Client peak",
    "Workers lost",
    "k",
    "Right k and exact sizes",
)


@dataclass(frozen=True)
class Measurement:
    """The duration of one run, and its table cells."""

    seconds: float
    cells: list[object]


class PeakResultBytesPlugin(SchedulerPlugin):
    """Tracks the peak bytes of task results on workers: near the data's size unless it streams."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.peak = 0

    def transition(self, *args: Any, **kwargs: Any) -> None:
        """Update the peak after a task changes state."""
        self.peak = max(self.peak, sum(worker.nbytes for worker in self.scheduler.workers.values()))


def get_peak_rss_bytes() -> int:
    """Return the peak resident memory of this process, in bytes."""
    # Not getrusage, whose peak is inherited from the parent process.
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.split("VmHWM:")[1].split()[0])


def measure_run(dataset: Any, store: Path | None, memory_limit: str) -> Measurement:
    """Run with `memory_limit` per worker, reading `store` or else generating `dataset`."""
    with start_local_client(memory_limit) as client:
        warm_up_cluster(client)
        plugin = PeakResultBytesPlugin(client.cluster.scheduler)
        plugin.scheduler.add_plugin(plugin)
        initial_pids = set(client.run(os.getpid).values())
        data = store or dataset.to_dask()
        elapsed, rec = time_call(recommend, data, client=client)
        lost_pids = initial_pids - set(client.run(os.getpid).values())
        peaks = max(client.run(get_peak_rss_bytes).values()), plugin.peak, get_peak_rss_bytes()
    is_exact = rec.k == dataset.k and np.array_equal(rec.sizes(), dataset.compute_sizes())
    cells = [format_seconds(elapsed), rec.run.passes, *map(format_bytes, peaks), len(lost_pids)]
    return Measurement(elapsed, [*cells, rec.k, format_boolean(is_exact)])


def main() -> None:
    """Parse the command line, run the benchmark and print its tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="keeps the stores between runs: about 14 GB")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every row count")
    parser.add_argument("--stream-limit", default="750MB", help="too small to keep 10M × 16")
    args = parser.parse_args()

    def measure_blobs(n: int, d: int, limit: str, is_stored: bool = True) -> Measurement:
        blobs = Blobs(round(n * args.scale), d, center_distance=LARGE_CENTER_DISTANCE)
        measurement = run_in_subprocess(
            measure_run, blobs, blobs.write_store(args.directory) if is_stored else None, limit
        )
        name, size = f"{blobs}, {'Zarr' if is_stored else 'lazy'}", f"{4e-9 * blobs.n * d:.3g} GB"
        return Measurement(measurement.seconds, [name, size, limit, *measurement.cells])

    if "store" in args.parts:
        print_table(
            "A store larger than memory", HEADER, [measure_blobs(125_000_000, 16, "1GB").cells]
        )
    if "stream" in args.parts:
        small, large = (measure_blobs(n, 16, args.stream_limit) for n in (10_000_000, 100_000_000))
        print_table("Ten times the rows", HEADER, [small.cells, large.cells])
        print(f"\nThe larger took {large.seconds / small.seconds:.1f} times as long.")
    if "billion" in args.parts:
        print_table(
            "Rows that are never stored", HEADER, [measure_blobs(10**9, 8, "1GB", False).cells]
        )


if __name__ == "__main__":
    main()
