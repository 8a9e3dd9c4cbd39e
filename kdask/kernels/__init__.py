"""Serial Numba kernels on NumPy arrays, with no dependency on Dask.

In shapes, `n` is the number of rows, `d` of features and `k` of centers. Labels are int32. A kernel
that takes `points` computes in float32, so they must be of about unit size: sample coordinates or
PCA scores, unless its docstring says otherwise. `kdask.kmeans` defines the coordinate systems.
"""
