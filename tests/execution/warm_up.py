"""Preloaded by the fork server, so that forked workers start with imports and kernels loaded."""

from concurrent.futures import ThreadPoolExecutor

import dask

import kdask
from tests.execution.support import make_blobs

# The pool is private and joined on exit, since a process that forks must have no other threads.
with ThreadPoolExecutor(1) as pool, dask.config.set(pool=pool):
    for dtype in ("float32", "float64"):
        kdask.recommend(make_blobs(300)[0].astype(dtype), range(1, 4), progress=False)
