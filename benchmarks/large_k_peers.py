"""Time one k-means implementation on one Zarr array, and print the result as JSON.

`benchmarks.large_k` runs this file in a new process for each measurement. It imports only NumPy,
Zarr and the implementation, so that it also runs in an environment without kdask.
"""

import json
import sys
import time
from typing import Any

import numpy as np
import zarr

WARM_UP_ROWS, WARM_UP_MAX_K = 5_000, 1_000
SLICE_ROWS, CHECKED_ROWS = 20_000, 2_000


def fit_kdask(store: Any, k: int) -> tuple[Any, Any]:
    """Return the centers and labels from `kdask.KMeans`."""
    from kdask import KMeans

    model = KMeans(k).fit(store)
    return model.cluster_centers_, np.asarray(model.labels_)


def fit_superkmeans(store: Any, k: int) -> tuple[Any, Any]:
    """Return the centers and labels from SuperKMeans with its defaults."""
    from superkmeans import SuperKMeans

    rows = store[:]
    model = SuperKMeans(k, rows.shape[1])
    centers = model.train(rows)
    return centers, model.assign_training_points(rows, centers)


def fit_faiss(store: Any, k: int) -> tuple[Any, Any]:
    """Return the centers and labels from FAISS with its defaults."""
    import faiss

    rows = store[:]
    model = faiss.Kmeans(rows.shape[1], k, min_points_per_centroid=1)
    model.train(rows)
    return model.centroids, model.assign(rows)[1]


def fit_dask_ml(store: Any, k: int) -> tuple[Any, Any]:
    """Return the centers and labels from dask-ml with its defaults."""
    import dask.array as da
    from dask_ml.cluster import KMeans

    model = KMeans(k, random_state=0).fit(da.from_zarr(store).persist())
    return model.cluster_centers_, np.asarray(model.labels_)


PEERS = {
    "kdask": fit_kdask,
    "superkmeans": fit_superkmeans,
    "faiss": fit_faiss,
    "dask-ml": fit_dask_ml,
}


def measure_fit(peer: str, path: str, k: int) -> dict[str, float]:
    """Return the time to read, fit and label the array at `path`, and the quality of the result."""
    store, fit = zarr.open_array(path, mode="r"), PEERS[peer]
    # Imports and compiled kernels load here. Only kdask has kernels that depend on k.
    warm_up_k = min(k, WARM_UP_MAX_K) if peer == "kdask" else 2
    fit(zarr.create_array({}, data=store[:WARM_UP_ROWS]), warm_up_k)
    start, cpu_start = time.perf_counter(), time.process_time()
    centers, labels = fit(store, k)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start

    centers, inertia = np.asarray(centers, np.float64), 0.0
    for first in range(0, len(labels), SLICE_ROWS):
        span = slice(first, first + SLICE_ROWS)
        inertia += ((store[span] - centers[labels[span]]) ** 2).sum()
    norms_sq = (centers**2).sum(axis=1)
    nearest = [
        (norms_sq - 2 * rows @ centers.T).argmin(axis=1)
        for rows in np.array_split(store[:CHECKED_ROWS], 10)
    ]
    return {
        "seconds": seconds,
        "cpu_seconds": cpu_seconds,
        "mean_squared_distance": inertia / len(labels),
        "nearest_fraction": float(np.mean(np.concatenate(nearest) == labels[:CHECKED_ROWS])),
    }


if __name__ == "__main__":
    print(json.dumps(measure_fit(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
