"""Time each input format and feature on local threads, small and large, for k = 1..20."""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.blobs import Blobs
from benchmarks.features import s3
from benchmarks.features.jobs import BASELINE, JOBS, BenchmarkData, Call
from benchmarks.features.overheads import COMPARISONS
from benchmarks.harness import time_call, warm_up
from benchmarks.tables import format_error, format_seconds, print_table

SHAPES = (Blobs(10_000, 16), Blobs(2_000_000, 16))
# A first run this short may be mostly imports and kernel loading, so it is run again.
MAX_REPEATED_SECONDS = 4


def time_warm_call(call: Call) -> tuple[float, object]:
    """Return the seconds and the result of `call`, taking the better of two runs if it is short."""
    elapsed, result = time_call(call)
    return min(elapsed, time_call(call)[0]) if elapsed < MAX_REPEATED_SECONDS else elapsed, result


def iterate_overhead_rows(
    names: list[str], datasets: list[BenchmarkData]
) -> Iterator[list[object]]:
    """Yield a table row for each comparison in `names`, with cells for each of `datasets`."""
    for name in names:
        cells: list[object] = [name]
        for dataset in datasets:
            try:
                calls = COMPARISONS[name](dataset)
                total_seconds, io_seconds, in_memory_seconds = (
                    time_warm_call(call)[0] for call in vars(calls).values()
                )
            except Exception as error:
                cells += [format_error(error), None, None, None]
                continue
            cells += [
                *map(format_seconds, (total_seconds, io_seconds, in_memory_seconds)),
                f"{total_seconds / (io_seconds + in_memory_seconds):.2f}×",
            ]
        yield cells


def iterate_job_rows(names: list[str], datasets: list[BenchmarkData]) -> Iterator[list[object]]:
    """Yield a table row for each job in `names`, with cells for each of `datasets`."""
    baselines: dict[Blobs, float] = {}
    for name in names:
        cells: list[object] = [name]
        for dataset in datasets:
            try:
                elapsed, result = time_warm_call(JOBS[name](dataset))
            except Exception as error:
                cells += [format_error(error), None, None]
                continue
            if name == BASELINE:
                baselines[dataset.blobs] = elapsed
            ratio = (
                f"{elapsed / baselines[dataset.blobs]:.2f}×" if dataset.blobs in baselines else None
            )
            cells += [format_seconds(elapsed), ratio, getattr(result, "k", None)]
        yield cells


def main() -> None:
    """Parse the command line, run the benchmark and print its tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", type=Blobs.from_shape, default=SHAPES, metavar="NxD")
    parser.add_argument(
        "--only", nargs="+", default=[""], help="jobs whose name contains any of these"
    )
    server = parser.add_mutually_exclusive_group()
    server.add_argument("--minio", help="a MinIO binary, to start for the S3 row")
    server.add_argument(
        "--s3-endpoint",
        type=s3.parse_loopback_url,
        help="a MinIO on loopback, with its keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    )
    args = parser.parse_args()

    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory()))
        endpoint = (
            stack.enter_context(s3.start_minio(args.minio)) if args.minio else args.s3_endpoint
        )
        bucket = endpoint and stack.enter_context(s3.create_bucket(endpoint))
        requested = [
            name for name in JOBS if name == BASELINE or any(text in name for text in args.only)
        ]
        names = [name for name in requested if bucket or "S3" not in name]
        header = [cell for blobs in args.shapes for cell in (blobs, "Over the first row", "k")]
        warm_up()
        datasets = [BenchmarkData(blobs, directory, bucket) for blobs in args.shapes]
        print_table("Inputs and features", ["Job", *header], iterate_job_rows(names, datasets))
        names = [name for name in COMPARISONS if any(text in name for text in args.only)]
        parts = ("Bare read or write", "Run in memory", "Over their sum")
        header = [cell for blobs in args.shapes for cell in (blobs, *parts)]
        print_table(
            "Overhead over plain I/O", ["Job", *header], iterate_overhead_rows(names, datasets)
        )


if __name__ == "__main__":
    main()
