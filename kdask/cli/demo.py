"""Synthetic data for `kdask demo`."""

import numpy as np
import zarr

CLUSTER_FRACTIONS = (0.4, 0.25, 0.2, 0.14, 0.01)
COLUMN_COUNT = 8
# Distance between any two centers, in standard deviations.
CENTER_DISTANCE = 9.0
CHUNK_ROWS = 100_000


def write_demo_store(location: str, n_rows: int, storage_options: dict[str, object] | None) -> None:
    """Write `n_rows` rows from five Gaussian clusters of unequal size to a Zarr array.

    The array at `location` is float32 with `COLUMN_COUNT` columns, and is written by chunk.
    """
    rng = np.random.default_rng(0)
    directions = np.linalg.qr(rng.standard_normal((COLUMN_COUNT, len(CLUSTER_FRACTIONS))))[0].T
    centers = directions * CENTER_DISTANCE / np.sqrt(2)
    store = zarr.create_array(
        location,
        shape=(n_rows, COLUMN_COUNT),
        chunks=(min(n_rows, CHUNK_ROWS), COLUMN_COUNT),
        dtype="float32",
        storage_options=storage_options,
    )
    for start in range(0, n_rows, CHUNK_ROWS):
        labels = rng.choice(
            len(CLUSTER_FRACTIONS), min(CHUNK_ROWS, n_rows - start), p=CLUSTER_FRACTIONS
        )
        noise = rng.standard_normal((len(labels), COLUMN_COUNT))
        store[start : start + len(labels)] = centers[labels] + noise
