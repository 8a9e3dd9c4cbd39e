"""Compare kdask with other libraries for k = 1..20, each in its own process, on one Zarr store.

Times include reading, and exclude imports, compilation and cluster startup. FAISS and
scikit-learn-intelex come with `pip install -e ".[bench]"`.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import zarr

from benchmarks.blobs import Blobs, compute_inertias
from benchmarks.harness import K_VALUES, run_in_subprocess
from benchmarks.speed import small
from benchmarks.speed.implementations import IMPLEMENTATIONS, time_implementation
from benchmarks.tables import format_error, format_seconds, print_table

SHAPES = (Blobs(10_000_000, 16), Blobs(1_000_000, 128), Blobs(250_000, 768))
PARTS = ("stores", "small", "first-call")
LABELS = {
    "kdask": "kdask, threads",
    "kdask-cluster": "kdask, two worker processes",
    "kdask-ranging": "kdask, threads, k_values=None",
    "read": "bare read",
    "faiss": "FAISS",
    "intelex": "scikit-learn-intelex",
    "sklearn": "scikit-learn",
    "recipe": "four criteria by hand, on a sample",
    "dask-ml": "dask-ml, two worker processes",
}
HEADER = ("Implementation", "Time", "Over kdask", "k", "kdask's inertia over its, at the worst k")


def compare_implementations(
    blobs: Blobs, names: list[str], args: argparse.Namespace
) -> Iterator[list[object]]:
    """Yield a table row for each implementation in `names`, timed on a store of `blobs`."""
    store = blobs.write_store(args.directory)
    small_store = Blobs(2_000, blobs.d, chunk_rows=500).write_store(args.directory)
    kdask_seconds, kdask_inertias = None, {}
    for name in names:
        try:
            result = run_in_subprocess(
                time_implementation, name, store, small_store, args.time_limit, args.repeats
            )
        except Exception as error:
            yield [LABELS[name], format_error(error), None, None, None]
            continue
        inertia = result.centers and compute_inertias(
            zarr.open_array(store, mode="r"), result.centers
        )
        time = format_seconds(result.seconds)
        if result.extrapolated:
            time += f", extrapolated from {len(result.centers)} of {len(K_VALUES)} fits"
        ratio = kdask_seconds and f"{result.seconds / kdask_seconds:,.2f}×"
        yield [LABELS[name], time, ratio, result.k, _format_worst_inertia(kdask_inertias, inertia)]
        if name == "kdask":
            kdask_seconds, kdask_inertias = result.seconds, inertia


def _format_worst_inertia(
    kdask_inertias: dict[int, float], other_inertias: dict[int, float]
) -> str | None:
    """Format kdask's largest relative excess of inertia over `other_inertias`, with its k."""
    excess = {
        k: kdask_inertias[k] / other_inertias[k] - 1 for k in other_inertias if k in kdask_inertias
    }
    if not excess:
        return None
    worst = max(excess, key=excess.__getitem__)
    return f"{excess[worst]:+.3%} at k = {worst}"


def main() -> None:
    """Parse the command line, run the benchmark and print its tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="keeps the stores between runs: about 2 GB")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--shapes", nargs="+", type=Blobs.from_shape, default=SHAPES, metavar="NxD")
    parser.add_argument(
        "--implementations",
        nargs="+",
        choices=IMPLEMENTATIONS,
        help="default: all, but dask-ml on the first shape only, as one fit can take a minute",
    )
    parser.add_argument(
        "--time-limit", type=float, default=10, help="seconds, then no new fit starts"
    )
    parser.add_argument("--repeats", type=int, default=3, help="the fastest run is reported")
    args = parser.parse_args()
    if args.time_limit <= 0:
        parser.error("--time-limit must be above 0")

    for index, blobs in enumerate(args.shapes if "stores" in args.parts else ()):
        requested = args.implementations or [
            name for name in IMPLEMENTATIONS if name != "dask-ml" or index == 0
        ]
        names = [
            name for name in IMPLEMENTATIONS if name in requested
        ]  # kdask first, for the ratios
        print_table(
            f"{blobs} float32, {blobs.k} clusters",
            HEADER,
            compare_implementations(blobs, names, args),
        )
    if "small" in args.parts:
        small.print_small_table()
    if "first-call" in args.parts:
        small.print_first_calls()


if __name__ == "__main__":
    main()
