"""Fill Numba's cache and Matplotlib's font list while the image is built.

Kernels are compiled for each argument type, so these runs cover each code path in both dtypes.
"""

import numpy as np
import pandas as pd
import scipy.sparse

import kdask
from kdask.core.options import CRITERIA

rng = np.random.default_rng(0)


def make_blobs(n: int, d: int, k: int) -> np.ndarray:
    """Return `n` rows with `d` columns, drawn from `k` well-separated Gaussians."""
    return rng.normal(size=(n, d)) + 10 * rng.normal(size=(k, d))[rng.integers(k, size=n)]


for dtype in (np.float32, np.float64):
    small, wide = make_blobs(600, 4, 3).astype(dtype), make_blobs(3_000, 100, 40).astype(dtype)
    larger_than_sample = make_blobs(100_000, 4, 3).astype(dtype)
    larger_than_sample[:20] += 1_000
    table = pd.DataFrame(small * np.logspace(0, 3, 4, dtype=dtype)).add_prefix("measure ")
    table.iloc[::10, 0] = np.nan
    for data, options in (
        (small, {"criteria": CRITERIA, "sample_weight": rng.random(len(small))}),
        (larger_than_sample, {"k_values": range(1, 6), "gap_rows": "all", "strength_rows": "all"}),
        (wide, {"metric": "cosine"}),
        (scipy.sparse.csr_array(wide * (wide > 5)), {"k_values": range(1, 6)}),
        (table.assign(plan=rng.choice(["a", "b"], len(table))), {"missing": "impute"}),
    ):
        rec = kdask.recommend(data, **options)
        rec.predict(data)
    rec.to_html()
