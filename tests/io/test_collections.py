"""Reading Dask arrays and frames, with local threads and on a cluster."""

import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from dask import threaded
from numpy.testing import assert_allclose, assert_array_equal

from kdask import DataError
from kdask.execution.runner import Runner
from tests.io.reading import (
    QUERY_PLANNING,
    make_matrix,
    open_and_read,
    open_test_source,
    read_features,
    skip_if_query_planning,
)

X = make_matrix(1_000, 4, "float64")
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(text="x")


@pytest.mark.parametrize("chunks", [(1_000, 4), (70, 3), ((0, 400, 0, 600, 0), (1, 3))])
def test_any_chunking(chunks, small_blocks):
    assert_array_equal(open_and_read(da.from_array(X, chunks)), X)
    assert_array_equal(open_and_read(da.from_array(X, chunks)[:, 1]), X[:, 1:2])


@skip_if_query_planning
def test_unknown_chunk_sizes_and_empty_blocks(client):
    x = da.from_array(X, (100, 2))
    mask = (np.arange(1_000) % 3 == 0) & (np.arange(1_000) // 200 != 1)
    assert_array_equal(open_and_read(x[da.from_array(mask, 100)], client.get), X[mask])
    with pytest.raises(DataError, match="no rows"):
        open_test_source(x[x[:, 0] < 0])


def test_frames_and_series(client):
    frame = dd.from_pandas(FRAME, npartitions=5)
    source = open_test_source(frame[frame.a > 50], client.get, columns=["d", "a"])
    assert source.names == ("d", "a")
    assert_array_equal(read_features(source, client.get), X[X[:, 0] > 50][:, [3, 0]])
    assert_array_equal(open_and_read(frame.b), X[:, 1:2])
    if not QUERY_PLANNING:
        assert_array_equal(open_and_read(frame[["a", "b"]].to_dask_array()), X[:, :2])


def test_persisted_and_shuffled_collections(client):
    x = da.from_array(X, (100, 4))
    assert_array_equal(open_and_read(client.persist(x + 1), client.get), X + 1)
    frame = dd.from_pandas(FRAME[list("abcd")], npartitions=3)
    assert_array_equal(open_and_read(client.persist(frame), client.get), X)
    with client.as_current():
        if not QUERY_PLANNING:
            assert_array_equal(
                open_and_read(x.rechunk((250, 1), method="p2p") + 1, client.get), X + 1
            )
        rows = open_and_read(frame.shuffle("a", shuffle_method="p2p"), client.get)
    assert_array_equal(np.sort(rows, axis=0), np.sort(X, axis=0))


@skip_if_query_planning
def test_output_of_dask_ml():
    from dask_ml.decomposition import PCA
    from dask_ml.preprocessing import StandardScaler

    x = da.from_array(X, (250, 4))
    frame = dd.from_pandas(FRAME[list("abcd")], npartitions=3)
    for output in (
        StandardScaler().fit_transform(x),
        StandardScaler().fit_transform(frame),
        PCA(2, svd_solver="full").fit_transform(x),
    ):
        assert_allclose(open_and_read(output), output.compute())


@skip_if_query_planning
def test_annotations_reach_the_scheduler(client):
    def fail_once(block):
        from distributed import Event

        if not (event := Event("failed once")).is_set():
            event.set()
            raise KeyError("once")
        return block

    with dask.annotate(retries=1):
        x = da.from_array(X, (500, 4)).map_blocks(fail_once, meta=X[:0])
    with Runner(client) as runner:
        assert_array_equal(open_and_read(x + 1, runner.compute_graph), X + 1)


def test_graph_size_is_linear_in_block_count():
    def get_graph_size(n_blocks):
        x = da.ones((n_blocks * 2**18, 8), chunks=(2**18, 8)) * 2
        return len(pickle.dumps(open_test_source(x).plan_partitions(4)))

    assert get_graph_size(300) < 11 * get_graph_size(30)


def test_user_exception_propagates_unchanged(client):
    def raise_key_error(block):
        return {}["my key"]

    x = da.from_array(X, (500, 4)).map_blocks(raise_key_error, meta=X[:0])
    for compute in (threaded.get, client.get):
        with pytest.raises(KeyError, match="my key") as error_info:
            open_and_read(x, compute)
        assert error_info.traceback[-1].name == "raise_key_error"


def test_wrong_chunk_sizes_raise():
    with pytest.raises(DataError, match="compute_chunk_sizes"):
        open_and_read(da.from_array(X, (500, 4)).map_blocks(lambda block: block[1:], meta=X[:0]))


@skip_if_query_planning
def test_rewritten_store_bypasses_stale_blocks(tmp_path, client):
    array = zarr.create_array(tmp_path, data=X, chunks=(250, 4))
    lazy = da.from_zarr(array) + 1
    stale = client.persist(lazy)
    assert_array_equal(client.compute(stale).result(), X + 1)
    before = open_test_source(lazy).compute_fingerprint(client.get)
    assert open_test_source(lazy).compute_fingerprint(threaded.get) == before
    array[:] = 2 * X
    assert_array_equal(open_and_read(lazy, client.get), 2 * X + 1)
    assert open_test_source(lazy).compute_fingerprint(client.get) != before
