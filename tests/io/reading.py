"""Helpers that read a source as the engine does, and assert the invariants of its batches."""

import dask.config
import numpy as np
import pyarrow as pa
import pytest
from dask import threaded
from scipy.sparse import csr_array

from kdask.io import open_source
from kdask.io.lazy import build_map_graph

QUERY_PLANNING = bool(dask.config.get("array.query-planning", None))
skip_if_query_planning = pytest.mark.skipif(
    QUERY_PLANNING, reason="With query planning, Dask cannot make this array."
)


def make_matrix(n=1_000, d=6, dtype="float32"):
    """Return a seeded (n, d) matrix of uniform values between 1 and 101."""
    return (np.random.default_rng(0).random((n, d)) * 100 + 1).astype(dtype)


def open_test_source(data, compute=threaded.get, **options):
    """Open `data` with the options of `open_source`, on local threads by default."""
    return open_source(data, compute=compute, **options)


def read_batches(source, compute=threaded.get, threads=2):
    """Return all batches of `source`, asserting that they are contiguous and well typed."""
    graph, parts = source.plan_partitions(threads)
    read_parts = compute(*build_map_graph("test", list, parts, graph=graph))
    batches = [batch for part in read_parts for batch in part]
    next_row = 0
    for batch in batches:
        assert batch.start == next_row
        assert batch.features.shape[0] > 0
        assert type(batch.features) is (csr_array if source.sparse else np.ndarray)
        assert batch.features.shape[1] == source.n_columns
        assert batch.features.dtype in (np.dtype("=f4"), np.dtype("=f8"))
        assert source.sparse or batch.features.flags.c_contiguous
        next_row += batch.features.shape[0]
    assert next_row == source.n_rows
    return batches


def read_features(source, compute=threaded.get):
    """Return the feature matrix of the dense `source`."""
    return np.concatenate([batch.features for batch in read_batches(source, compute)])


def open_and_read(data, compute=threaded.get, **options):
    """Open `data` and return its feature matrix."""
    return read_features(open_test_source(data, compute, **options), compute)


def read_unwritten_mask(source):
    """Return a mask of the unwritten rows of `source`."""
    masks = [
        np.zeros(len(batch.features), bool) if batch.is_unwritten is None else batch.is_unwritten
        for batch in read_batches(source)
    ]
    return np.concatenate(masks)


def read_metadata_columns(source):
    """Return the metadata columns of `source` as one Arrow table."""
    return pa.concat_tables(batch.metadata_columns for batch in read_batches(source))
