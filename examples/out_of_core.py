"""Generate, cluster and label a Zarr store on a LocalCluster, without loading it into memory.

    python examples/out_of_core.py [ROWS]

Writes points.zarr (64 bytes a row), labels.zarr and report.html in the working directory.
"""

import sys

import dask.array as da
import numpy as np
import zarr
from distributed import Client, LocalCluster

import kdask

CHUNK_ROWS = 250_000
CENTERS = np.random.default_rng(0).normal(scale=4, size=(6, 16)).astype("float32")


def generate_block(row_indices: np.ndarray) -> np.ndarray:
    """Return a random point near one of `CENTERS` for each of `row_indices`."""
    rng = np.random.default_rng(row_indices[0])
    centers = rng.choice(CENTERS, len(row_indices))
    return centers + rng.standard_normal(centers.shape, dtype="float32")


def main(n_rows: int = 10_000_000) -> None:
    """Write `n_rows` points, choose k, and save the labels and a report."""
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="1GB", **loopback) as cluster,
        Client(cluster),
    ):
        row_indices = da.arange(n_rows, chunks=CHUNK_ROWS)
        chunks = (row_indices.chunks[0], CENTERS.shape[1:])
        row_indices.map_blocks(generate_block, new_axis=1, chunks=chunks, meta=CENTERS).to_zarr(
            "points.zarr"
        )

        points = zarr.open_array("points.zarr", mode="r")
        rec = kdask.recommend(points, range(1, 13))
        print(rec)
        rec.predict(points).to_zarr("labels.zarr")
        rec.to_html("report.html")


# Worker processes import this file, so the cluster must start only under this guard.
if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
