"""Measure the load on the scheduler, the network and the client as the block count grows.

The blocks are small, so that 10,000 of them run on one machine. kdask would pack many such blocks
into one task, so the first tables cap a task at one block: the graph is then that of real data
with as many full tasks. The last table shows the same blocks as kdask packs them.

Tasks this short leave workers waiting on the scheduler, which counts as serial time. For the
serial fraction of real data, pass full blocks: `--blocks 10 40 --block 250000x16`.
"""

import argparse
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any
from unittest.mock import patch

from dask.utils import format_bytes
from distributed import Client, SchedulerPlugin, Worker
from distributed.protocol import serialize_bytelist

from benchmarks.blobs import Blobs
from benchmarks.harness import (
    StageRecorder,
    recommend,
    run_in_subprocess,
    start_local_client,
    time_call,
    warm_up_cluster,
)
from benchmarks.tables import format_seconds, print_table
from kdask.io.collections import BlockReader

HEADER = (
    "Blocks",
    "Tasks",
    "Graphs sent",
    "Large-graph warnings",
    "Scheduler time",
    "Between workers",
    "To the client",
    "Time",
    "Work in tasks",
    "Serial time",
    "Serial fraction",
    "k",
)


@dataclass(frozen=True)
class Measurement:
    """The table cells of one run, and the seconds of each stage."""

    cells: list[object]
    stages: dict[str, float]


class SchedulerMetricsPlugin(SchedulerPlugin):
    """Records task times, and the bytes sent and gathered, on an in-process scheduler."""

    def __init__(self) -> None:
        self.graph_bytes = 0
        self.client_bytes = 0
        self.compute_intervals: list[tuple[float, float]] = []

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        """Record the compute intervals of a task that has finished."""
        if (start, finish) == ("processing", "memory"):
            steps = [step for step in kwargs["startstops"] if step["action"] == "compute"]
            self.compute_intervals += [(step["start"], step["stop"]) for step in steps]

    @contextmanager
    def instrument(self, client: Client) -> Iterator[None]:
        """Record the traffic between `client` and its scheduler within the block."""
        scheduler = client.cluster.scheduler
        submit, gather = scheduler.stream_handlers["update-graph"], client.gather

        async def counted_submit(expr_ser: Any, **message: Any) -> None:
            self.graph_bytes += _get_serialized_bytes(expr_ser)
            await submit(expr_ser=expr_ser, **message)

        async def counted_gather(futures: Any, asynchronous: bool) -> Any:
            values = await gather(futures, asynchronous=asynchronous)
            self.client_bytes += _get_serialized_bytes(values)
            return values

        scheduler.add_plugin(self)
        with (
            patch.dict(scheduler.stream_handlers, {"update-graph": counted_submit}),
            patch.object(client, "gather", counted_gather),
        ):
            yield

    def compute_parallel_seconds(self) -> float:
        """Return the seconds during which two or more tasks were running."""
        events = sorted(
            [(start, 1) for start, _ in self.compute_intervals]
            + [(stop, -1) for _, stop in self.compute_intervals]
        )
        running, total = 0, 0.0
        for (now, change), (later, _) in pairwise(events):
            running += change
            total += (later - now) * (running > 1)
        return total


def _get_serialized_bytes(value: Any) -> int:
    """Return the size of `value` once serialized by Dask, without compression."""
    return sum(memoryview(frame).nbytes for frame in serialize_bytelist(value, compression=None))


def _get_received_bytes(dask_worker: Worker) -> int:
    """Return the total bytes that `dask_worker` has received from other workers."""
    return sum(transfer["total"] for transfer in dask_worker.transfer_incoming_log)


def _unbound_transfer_log(dask_worker: Worker) -> None:
    """Replace the bounded transfer log of `dask_worker` with an unbounded list."""
    dask_worker.transfer_incoming_log = []


def measure_run(block_count: int, block: Blobs, one_per_task: bool) -> Measurement:
    """Run on `block_count` blocks shaped like `block`. `one_per_task` disables block merging."""
    data = Blobs(block_count * block.n, block.d, chunk_rows=block.n).to_dask()
    metrics = SchedulerMetricsPlugin()
    with start_local_client() as client, ExitStack() as stack:
        warm_up_cluster(client)
        client.run(_unbound_transfer_log)
        if one_per_task:
            stack.enter_context(
                patch.object(BlockReader, "partition_bytes", data.nbytes // block_count)
            )
        stack.enter_context(metrics.instrument(client))
        caught = stack.enter_context(warnings.catch_warnings(record=True))
        warnings.simplefilter("always")
        # The scheduler's thread also carries the client's messages, so this is an upper bound.
        before = client.run_on_scheduler(time.thread_time)
        with StageRecorder() as log:
            elapsed, rec = time_call(recommend, data, client=client)
        scheduler_seconds = client.run_on_scheduler(time.thread_time) - before
        transferred_bytes = sum(client.run(_get_received_bytes).values())

    stages: dict[str, float] = defaultdict(float)
    for (start, stage), (stop, _) in pairwise(log.starts):
        stages[stage] += stop - start
    serial_seconds = elapsed - metrics.compute_parallel_seconds()
    cells = [
        f"{block_count:,}",
        f"{len(metrics.compute_intervals):,}",
        format_bytes(metrics.graph_bytes),
        sum("large graph" in str(warning.message) for warning in caught),
        format_seconds(scheduler_seconds),
        format_bytes(transferred_bytes),
        format_bytes(metrics.client_bytes),
        format_seconds(elapsed),
        format_seconds(sum(stop - start for start, stop in metrics.compute_intervals)),
        format_seconds(serial_seconds),
        f"{serial_seconds / elapsed:.0%}",
        rec.k,
    ]
    return Measurement(cells, dict(stages))


def main() -> None:
    """Parse the command line, run the benchmark and print its tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", type=int, nargs="+", default=[100, 1_000, 10_000])
    parser.add_argument("--block", type=Blobs.from_shape, default=Blobs(1_000, 16), metavar="NxD")
    args = parser.parse_args()

    runs = [
        run_in_subprocess(measure_run, block_count, args.block, True) for block_count in args.blocks
    ]
    title = f"One block of {args.block} to a task (serial: fewer than two tasks running)"
    print_table(title, HEADER, (run.cells for run in runs))
    stages = dict.fromkeys(stage for run in runs for stage in run.stages)
    print_table(
        "Time by stage",
        ["Stage", *(f"{block_count:,} blocks" for block_count in args.blocks)],
        ([stage, *(format_seconds(run.stages.get(stage, 0)) for run in runs)] for stage in stages),
    )
    packed = (
        run_in_subprocess(measure_run, block_count, args.block, False).cells
        for block_count in args.blocks
    )
    print_table("The same blocks as kdask packs them", HEADER, packed)


if __name__ == "__main__":
    main()
