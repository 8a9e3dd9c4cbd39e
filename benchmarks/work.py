"""Compare kdask with a plain FAISS sweep on several workloads, each in its own process.

Both read the same float32 Zarr store. Times exclude imports, compilation and cluster startup.
"""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dask
import numpy as np
import zarr
from dask.callbacks import Callback
from numpy.random import Generator
from numpy.typing import NDArray

from benchmarks.accuracy.unfiltered import draw_topic_rows
from benchmarks.blobs import CHUNK_BYTES, Blobs, compute_inertias
from benchmarks.harness import (
    K_VALUES,
    recommend,
    run_in_subprocess,
    start_local_client,
    time_best_call,
    warm_up,
    warm_up_cluster,
)
from benchmarks.tables import format_seconds, print_table

# Tasks that read the data, whose number grows with it. All others work on the sample.
DATA_PASS_PREFIXES = ("kdask-survey-", "kdask-read-", "kdask-score-")
Centers = dict[int, NDArray]


@dataclass(frozen=True)
class Workload:
    """A data generator, with the k values and options to run on its rows."""

    title: str
    generate: Callable[[Generator], NDArray]
    k_values: Any = K_VALUES
    faiss_k_values: Any = K_VALUES
    options: dict[str, Any] = field(default_factory=dict)


def make_topics(rng: Generator, n: int, d: int, k: int) -> NDArray:
    """Return `n` embeddings with `d` columns, from `k` topics of unequal size."""
    proportions = rng.uniform(1, 4, k)
    labels = rng.choice(k, n, p=proportions / proportions.sum())
    return draw_topic_rows(rng, rng.standard_normal((k, d), np.float32), labels, noise=0.9)


def make_skewed(rng: Generator, n: int, d: int) -> NDArray:
    """Return `n` rows of `d` log-normal columns whose logarithms have a correlation of 0.5."""
    return np.exp(
        (rng.standard_normal((n, d), np.float32) + rng.standard_normal((n, 1), np.float32)) / 2
    )


LARGE_K = [250, 500, 1_000]
WORKLOADS = {
    "tall": Workload("8,000,000 × 20, 11 blobs", lambda _: Blobs(8_000_000, 20, k=11).to_numpy()),
    "skewed": Workload(
        "8,000,000 × 20, one skewed cloud", lambda rng: make_skewed(rng, 8_000_000, 20)
    ),
    "wide": Workload("1,000,000 × 128, 8 blobs", lambda _: Blobs(1_000_000, 128).to_numpy()),
    "wider": Workload("250,000 × 768, 8 blobs", lambda _: Blobs(250_000, 768).to_numpy()),
    "embeddings": Workload(
        "400,000 × 384, 100 topics, cosine, no k_values",
        lambda rng: make_topics(rng, 400_000, 384, 100),
        k_values=None,
        faiss_k_values=range(10, 201, 10),
        options={"metric": "cosine"},
    ),
    "large-k": Workload(
        "1,000,000 × 64, 300 topics, k = 250, 500, 1,000",
        lambda rng: make_topics(rng, 1_000_000, 64, 300),
        LARGE_K,
        LARGE_K,
    ),
    "many": Workload(
        "100,000 × 16, 1,000 blobs, no k_values",
        lambda _: Blobs(100_000, 16, k=1_000, center_distance=15).to_numpy(),
        None,
        (),
    ),
}


def write_store(name: str, directory: Path) -> Path:
    """Write workload `name` as a Zarr store in `directory`, unless it exists. Return its path."""
    path = directory.resolve() / f"{name}.zarr"
    if not path.exists():
        rows, temporary_path = (
            WORKLOADS[name].generate(np.random.default_rng(0)),
            path.with_suffix(".partial"),
        )
        chunks = min(len(rows), CHUNK_BYTES // rows[0].nbytes), rows.shape[1]
        zarr.create_array(temporary_path, data=rows, chunks=chunks, overwrite=True)
        temporary_path.rename(path)
    return path


def run_kdask(
    name: str, path: Path, repeats: int, on_workers: bool
) -> tuple[float, float, int, Centers]:
    """Return the best seconds, the mean CPU seconds, k and the centers for workload `name`."""
    workload = WORKLOADS[name]
    with start_local_client() if on_workers else nullcontext() as client:
        warm_up_cluster(client) if client else warm_up()
        cpu_seconds = time.process_time()
        best_seconds, rec = time_best_call(
            repeats, recommend, path, workload.k_values, **workload.options
        )
        cpu_seconds = (time.process_time() - cpu_seconds) / repeats
    return best_seconds, cpu_seconds, rec.k, {k: rec.centers(k) for k in rec.scores.index}


def run_faiss(name: str, path: Path, repeats: int) -> tuple[float, float, Centers]:
    """Return the best read seconds, the best read plus fit seconds, and the centers by k."""
    import faiss

    workload = WORKLOADS[name]

    def fit(rows: NDArray, k: int) -> NDArray:
        model = faiss.Kmeans(rows.shape[1], k, seed=0, spherical="metric" in workload.options)
        model.train(rows)
        model.index.search(rows, 1)[0].sum(dtype=np.float64)
        return model.centroids

    fit(Blobs(2_000, 4).to_numpy(), 3)
    read_seconds, rows = time_best_call(repeats, lambda: zarr.open_array(path, mode="r")[:])
    fit_seconds, centers = time_best_call(
        repeats, lambda: {k: fit(rows, k) for k in workload.faiss_k_values}
    )
    return read_seconds, read_seconds + fit_seconds, centers


def measure_critical_path(name: str, path: Path) -> tuple[float, float]:
    """Return the seconds of the critical path through tasks on the sample, and their total.

    The graph is built for eight threads. Its tasks run one at a time, so that each is timed alone.
    """
    finish_times: dict[Any, float] = {}
    clock = {"began": 0.0, "earlier graphs": 0.0, "total": 0.0}

    def record_task(key: Any, result: Any, graph: Any, state: Any, worker: Any) -> None:
        duration = (
            0.0
            if str(key[0]).startswith(DATA_PASS_PREFIXES)
            else time.perf_counter() - clock["began"]
        )
        dependency_times = (
            finish_times.get(dependency, 0.0) for dependency in state["dependencies"][key]
        )
        finish_times[key] = duration + max(clock["earlier graphs"], *dependency_times, 0.0)
        clock["total"] += duration

    callback = Callback(
        start=lambda _: clock.update({"earlier graphs": max(finish_times.values(), default=0.0)}),
        pretask=lambda *_: clock.update(began=time.perf_counter()),
        posttask=record_task,
    )
    warm_up()
    with ThreadPoolExecutor(1) as executor, dask.config.set(num_workers=8, pool=executor), callback:
        recommend(path, WORKLOADS[name].k_values, **WORKLOADS[name].options)
    return max(finish_times.values()), clock["total"]


def compare_workload(name: str, args: argparse.Namespace) -> list[object]:
    """Return the table row of workload `name`, with the columns that `args.parts` selects."""
    path = write_store(name, args.directory)
    thread_seconds, cpu_seconds, k, kdask_centers = run_in_subprocess(
        run_kdask, name, path, args.repeats, False
    )
    row: list[object] = [
        WORKLOADS[name].title,
        k,
        format_seconds(thread_seconds),
        format_seconds(cpu_seconds),
    ]
    if "workers" in args.parts:
        worker_seconds = run_in_subprocess(run_kdask, name, path, args.repeats, True)[0]
        row.append(f"{worker_seconds / thread_seconds:.2f}×")
    if "faiss" in args.parts:
        read_seconds, total, faiss_centers = run_in_subprocess(run_faiss, name, path, args.repeats)
        row += [
            format_seconds(read_seconds),
            *(
                [format_seconds(total), f"{total / thread_seconds:.1f}×"]
                if faiss_centers
                else [None, None]
            ),
        ]
        common_k_values, data = (
            sorted(kdask_centers.keys() & faiss_centers.keys()),
            zarr.open_array(path, mode="r"),
        )
        kdask_inertias, faiss_inertias = (
            compute_inertias(data, {k: centers[k] for k in common_k_values})
            if common_k_values
            else {}
            for centers in (kdask_centers, faiss_centers)
        )
        row.append(
            f"{max(kdask_inertias[k] / faiss_inertias[k] for k in common_k_values) - 1:+.2%}"
            if common_k_values
            else None
        )
    if "chain" in args.parts:
        row.append(
            "{:.1f} of {:.1f} s".format(*run_in_subprocess(measure_critical_path, name, path))
        )
    return row


def main() -> None:
    """Parse the command line, run the benchmark and print its tables."""
    columns = {
        "workers": ["Two workers, over threads"],
        "faiss": ["Bare read", "FAISS", "FAISS over kdask", "Inertia over FAISS's, worst k"],
        "chain": ["Critical path on the sample"],
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="keeps the stores between runs: about 3.5 GB")
    parser.add_argument("--work", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--parts", nargs="*", choices=columns, default=list(columns))
    parser.add_argument("--repeats", type=int, default=3, help="the fastest run is reported")
    args = parser.parse_args()
    header = ["Work", "k", "kdask", "Its CPU time"]
    header += [title for part, titles in columns.items() if part in args.parts for title in titles]
    print_table("Two cores", header, (compare_workload(name, args) for name in args.work))


if __name__ == "__main__":
    main()
