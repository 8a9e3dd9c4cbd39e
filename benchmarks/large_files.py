"""Measure time and peak memory on Parquet, CSV and sparse data larger than worker memory."""

import argparse
from collections.abc import Callable
from pathlib import Path

from dask.utils import format_bytes

from benchmarks import files
from benchmarks.blobs import Blobs
from benchmarks.harness import run_in_subprocess, time_call
from benchmarks.memory import LARGE_CENTER_DISTANCE, measure_run
from benchmarks.tables import format_seconds, print_table

HEADER = (
    *("Data", "On disk", "Bare read", "Time", "Passes", "Worker peak", "Held between tasks"),
    *("Client peak", "Workers lost", "k", "Right k and exact sizes"),
)
PARTS = ("lists", "csv", "sparse")


def get_size_on_disk(path: Path) -> int:
    """Return the total bytes of the file or directory at `path`."""
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def main() -> None:
    """Parse the command line, run the benchmark and print its tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="keeps the files between runs: about 7 GB")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every row count")
    parser.add_argument("--limit", default="1GB", help="each worker's memory")
    args = parser.parse_args()
    args.directory.mkdir(parents=True, exist_ok=True)

    # Row groups of 150 MB, near what Spark writes.
    lists = Blobs(
        round(1_300_000 * args.scale), 768, center_distance=LARGE_CENTER_DISTANCE, chunk_rows=50_000
    )
    table = Blobs(round(17_000_000 * args.scale), 16, center_distance=LARGE_CENTER_DISTANCE)
    topics = files.Topics(round(2_000_000 * args.scale), 50_000)
    cases = {
        "lists": ("Parquet lists", lists, files.write_parquet_lists, files.read_parquet),
        "csv": ("CSV", table, files.write_csv, files.read_csv),
        "sparse": ("sparse AnnData", topics, files.Topics.write_store, files.read_sparse),
    }

    def measure_case(
        name: str, dataset: Blobs | files.Topics, write: Callable, read: Callable
    ) -> list:
        path = write(dataset, args.directory)
        read_seconds, n_rows = time_call(read, path)
        assert n_rows == dataset.n
        run = run_in_subprocess(measure_run, dataset, path, args.limit)
        return [
            f"{dataset}, {name}",
            format_bytes(get_size_on_disk(path)),
            format_seconds(read_seconds),
            *run.cells,
        ]

    rows = (measure_case(*cases[part]) for part in args.parts)
    print_table(f"Large files on two workers of {args.limit}", HEADER, rows)


if __name__ == "__main__":
    main()
