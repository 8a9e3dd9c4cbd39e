"""The number of passes over the store, and peak memory."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest

import kdask
from kdask.execution import workers
from tests.execution.faults import count_passes, open_with_read_log
from tests.execution.support import (
    FAST_OPTIONS,
    assert_exact_scores,
    assert_same_result,
    call_at_stage,
    make_blobs,
    write_zarr,
)

X = make_blobs(100_000, 8)[0].astype(np.float32) + 3
K_VALUES = range(1, 6)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_zarr(tmp_path_factory.mktemp("passes") / "points.zarr", X).store.root


@pytest.fixture
def store(path):
    array = open_with_read_log(path)
    count_passes(array)
    return array


@pytest.mark.parametrize("k_values", [K_VALUES, range(1, 31), None], ids=["5", "30", "automatic"])
def test_at_most_three_passes(k_values, store, cache_disabled):
    result = kdask.recommend(store, k_values)
    assert 2 <= count_passes(store) == result.run.passes <= 3
    assert result.k == 3


@pytest.mark.parametrize(
    "options",
    [
        {"columns": [0, 1, 2, 5]},
        {"sample_weight": np.random.default_rng(0).integers(1, 5, len(X))},
        {"standardize": True},
        {"metric": "cosine"},
        {"metric": "cosine", "standardize": True},
        {"missing": "drop", "unwritten": "keep"},
    ],
    ids="+".join,
)
def test_options_add_no_pass(options, store, cache_disabled):
    kdask.recommend(store, K_VALUES, **FAST_OPTIONS, **options)
    assert count_passes(store) == 2


def test_batches_are_cached_locally_only_if_they_fit(store, monkeypatch):
    cached = kdask.recommend(store, K_VALUES, **FAST_OPTIONS)
    assert count_passes(store) == 1
    monkeypatch.setattr(workers, "MIN_CACHE_BYTES", 0)
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 2 * X.nbytes)
    assert_same_result(kdask.recommend(store, K_VALUES, **FAST_OPTIONS), cached)
    assert count_passes(store) == 2


@pytest.mark.parametrize(("cache_ratio", "passes"), [(1.5, 1), (0.9, 2)])
def test_batches_are_cached_on_workers_only_if_they_fit(cache_ratio, passes, store, make_cluster):
    limit = int(
        workers.WORKER_OVERHEAD_BYTES + workers.THREAD_OVERHEAD_BYTES + cache_ratio * X.nbytes
    )
    bytes_by_task = {}
    with (
        make_cluster(1, memory_limit=limit) as client,
        call_at_stage("score", lambda: bytes_by_task.update(client.nbytes())),
    ):
        result = kdask.recommend(store, K_VALUES, client=client, **FAST_OPTIONS)
    assert count_passes(store) == passes
    cached_bytes = sum(size for name, size in bytes_by_task.items() if "read" in name)
    assert cached_bytes == pytest.approx(X.nbytes if passes == 1 else 0, rel=0.01)
    assert_exact_scores(result, X)


def make_repeated_array(block_count):
    """Return a Dask array of `block_count` blocks the size of X, generated inside the tasks."""
    shape = X.shape

    def make_block(_):
        return make_blobs(*shape)[0].astype(np.float32)

    chunks = (len(X),) * block_count, (8,)
    return da.zeros((block_count, 1), chunks=1).map_blocks(make_block, chunks=chunks, meta=X[:0])


def measure_peak_bytes(data, **options):
    tracemalloc.start()
    try:
        assert kdask.recommend(data, range(1, 5), **options).n_rows == len(data)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_client_holds_less_than_one_block(client):
    kdask.recommend(make_repeated_array(1), K_VALUES, client=client, **FAST_OPTIONS)
    assert measure_peak_bytes(make_repeated_array(6), client=client, **FAST_OPTIONS) < X.nbytes


def test_memory_is_independent_of_row_count(cache_disabled):
    options = {"criteria": ["gap", "prediction_strength"], "gap_rows": "all", "gap_references": 2}
    options |= {"strength_rows": "all", "strength_splits": 1}
    with dask.config.set(num_workers=1):
        kdask.recommend(X, range(1, 5), **options)
        small, large = (
            measure_peak_bytes(make_repeated_array(block_count), **options)
            for block_count in (2, 6)
        )
    assert large - small < 2 * X.nbytes
