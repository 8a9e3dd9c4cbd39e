"""`kdask.KMeans` against SuperKMeans, FAISS and dask-ml, and on workers with little memory.

    python -m benchmarks.large_k speed --peer-python /path/to/python3.13
    python -m benchmarks.large_k cluster

SuperKMeans has wheels only up to Python 3.13, so `--peer-python` names an interpreter that has
`superkmeans`, `faiss-cpu` and `zarr`. Times include reading the float32 Zarr array and labeling it.
"""

import argparse
import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
import zarr

import kdask
from benchmarks import large_k_peers
from benchmarks.harness import start_local_client

DOMAIN_COUNT, TOPICS_PER_DOMAIN = 40, 50
CHUNK_ROWS = 10_000
RESULT_CELLS = (
    "{seconds:.2f} | {cpu_seconds:.2f} | {mean_squared_distance:.4f} | {nearest_fraction:.2%}"
)
# FAISS and dask-ml take many minutes above this k, and SuperKMeans is the peer there.
MAX_SMALL_K = 256
# The worker is killed this long after the cells' stage begins.
KILL_DELAY_SECONDS = 5


def write_embeddings(path: Path, kind: str, row_count: int, d: int) -> None:
    """Write unit-length rows whose variances decay as those of text embeddings do.

    "nested" rows belong to topics within domains; "unstructured" rows are one Gaussian.
    """
    rng, topic_count = np.random.default_rng(5), DOMAIN_COUNT * TOPICS_PER_DOMAIN
    domains = rng.standard_normal((DOMAIN_COUNT, d), np.float32).repeat(TOPICS_PER_DOMAIN, axis=0)
    topics = domains + 0.7 * rng.standard_normal((topic_count, d), np.float32)
    probabilities = rng.dirichlet(np.full(topic_count, 3.0))
    rotation = np.linalg.qr(rng.standard_normal((d, d), np.float32))[0]
    mixing = np.arange(1, d + 1, dtype=np.float32)[:, None] ** -0.4 * rotation
    store = zarr.create_array(path, shape=(row_count, d), chunks=(CHUNK_ROWS, d), dtype="float32")
    for start in range(0, row_count, CHUNK_ROWS):
        rows = rng.standard_normal((min(CHUNK_ROWS, row_count - start), d), np.float32)
        if kind == "nested":
            rows = 0.8 * rows + topics[rng.choice(topic_count, len(rows), p=probabilities)]
        rows = rows @ mixing
        store[start : start + len(rows)] = rows / np.linalg.norm(rows, axis=1, keepdims=True)


def format_measurement(python: str, peer: str, path: Path, k: int, timeout: float) -> str:
    """Run `peer` in a new process of `python`, and return its cells of the results table."""
    command = [python, "-P", large_k_peers.__file__, peer, str(path), str(k)]
    try:
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=timeout).stdout
    except subprocess.TimeoutExpired:
        return f"over {timeout:.0f} | | |"
    result = json.loads(output.splitlines()[-1])
    return RESULT_CELLS.format_map(result)


def compare_speed(arguments: argparse.Namespace, directory: Path) -> None:
    """Print a Markdown table with a row per data set, k and implementation."""
    print("| Data | k | Library | Seconds | CPU-seconds | Mean squared distance | Nearest |")
    print("|---|---|---|---|---|---|---|")
    for kind in arguments.kinds:
        for d in arguments.columns:
            path = directory / f"{kind}-{d}.zarr"
            write_embeddings(path, kind, arguments.rows, d)
            for k in arguments.k:
                peers = ["faiss", "dask-ml"] if k <= MAX_SMALL_K else ["superkmeans"]
                for peer in ("kdask", *(peer for peer in peers if peer not in arguments.skip)):
                    is_external = peer in ("faiss", "superkmeans")
                    python = arguments.peer_python if is_external else sys.executable
                    cells = format_measurement(python, peer, path, k, arguments.timeout)
                    name = f"{kind}, {arguments.rows:,} × {d}"
                    print(f"| {name} | {k:,} | {peer} | {cells} |", flush=True)


class _WorkerKiller(logging.Handler):
    """Kills the process `pid` shortly after the stage that fits the cells begins."""

    def __init__(self, pid: int) -> None:
        super().__init__()
        self.timer = threading.Timer(KILL_DELAY_SECONDS, os.kill, (pid, signal.SIGKILL))

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "stage", None) == "cells":
            self.timer.start()


def check_cluster(arguments: argparse.Namespace, directory: Path) -> None:
    """Fit on two 1 GB workers: undisturbed, with a worker killed, and from the checkpoint."""
    path, logger = directory / "rows.zarr", logging.getLogger("kdask")
    write_embeddings(path, "nested", arguments.rows, arguments.columns)
    logger.setLevel(logging.INFO)

    def run(name: str, **options: Any) -> kdask.Recommendation:
        start = time.perf_counter()
        result = kdask.recommend(path, arguments.k, progress=False, **options)
        inertia = result.scores["inertia"][arguments.k]
        seconds = time.perf_counter() - start
        print(f"{name}: {seconds:.0f} s, {result.run.passes} passes, inertia {inertia:.6f}")
        return result

    with start_local_client("1GB") as client:
        pids = set(client.run(os.getpid).values())
        expected = run("undisturbed", checkpoint=directory / "checkpoint")
        print("workers restarted:", len(pids - set(client.run(os.getpid).values())))
        results = [run("resumed", checkpoint=directory / "checkpoint")]
        killer = _WorkerKiller(min(client.run(os.getpid).values()))
        logger.addHandler(killer)
        results.append(run("worker killed"))
        logger.removeHandler(killer)
        if killer.timer.is_alive():
            killer.timer.cancel()
            raise RuntimeError("The fit ended before the worker was killed; raise --rows.")
    for result in results:
        np.testing.assert_allclose(result.centers(), expected.centers(), atol=1e-9)
    expected.save(directory / "result.json")
    expected.to_html(directory / "report.html")
    for name in ("result.json", "report.html"):
        print(f"{name}: {(directory / name).stat().st_size / 1e6:.1f} MB")


def main() -> None:
    """Run the benchmark that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    speed = commands.add_parser("speed")
    speed.set_defaults(run=compare_speed)
    speed.add_argument("--peer-python", default=sys.executable)
    speed.add_argument("--rows", type=int, default=400_000)
    speed.add_argument("--columns", type=int, nargs="+", default=[128, 384, 768])
    speed.add_argument("--k", type=int, nargs="+", default=[8, 64, 256, 1_000, 10_000, 50_000])
    speed.add_argument("--kinds", nargs="+", default=["nested", "unstructured"])
    speed.add_argument("--skip", nargs="+", default=[], choices=list(large_k_peers.PEERS))
    speed.add_argument("--timeout", type=float, default=300, help="seconds for one measurement")
    cluster = commands.add_parser("cluster")
    cluster.set_defaults(run=check_cluster)
    cluster.add_argument("--rows", type=int, default=10_000_000)
    cluster.add_argument("--columns", type=int, default=256)
    cluster.add_argument("--k", type=int, default=20_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        arguments.run(arguments, Path(directory))


if __name__ == "__main__":
    main()
