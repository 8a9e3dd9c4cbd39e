import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal

from kdask import DataError
from tests.io.reading import (
    QUERY_PLANNING,
    make_matrix,
    open_test_source,
    read_batches,
    read_features,
    read_unwritten_mask,
)

X = make_matrix(1_000, 3)
WEIGHTS = np.random.default_rng(1).random(1_000)


def read_weights(source, *compute):
    """Return the sample weights of all rows of `source`."""
    return np.concatenate([batch.weights for batch in read_batches(source, *compute)])


@pytest.mark.parametrize("container", ["numpy", "zarr", "dask"])
def test_weights_align_with_rows_in_every_container(container, tmp_path, small_blocks):
    data = {
        "numpy": X,
        "zarr": zarr.create_array(tmp_path / "x", data=X, chunks=(170, 3)),
        "dask": da.from_array(X, (170, 3)),
    }[container]
    stored = zarr.create_array(tmp_path / "w", data=WEIGHTS, chunks=(230,))
    np.save(tmp_path / "w.npy", WEIGHTS)
    pd.DataFrame({"w": WEIGHTS}).to_parquet(tmp_path / "w.parquet", row_group_size=300)
    lazy = da.from_array(WEIGHTS, 230)
    unknown_sizes = lazy if QUERY_PLANNING else lazy[lazy > 0]
    for weights in (
        *(
            WEIGHTS,
            WEIGHTS[:, None],
            list(WEIGHTS),
            pd.Series(WEIGHTS),
            lazy,
            unknown_sizes,
            stored,
        ),
        *(str(tmp_path / name) for name in ("w", "w.npy", "w.parquet")),
    ):
        source = open_test_source(data, sample_weight=weights)
        assert_array_equal(read_weights(source), WEIGHTS)
    assert_array_equal(read_features(source), X)


def test_distributed_weights_with_in_memory_rows(client):
    source = open_test_source(
        X, client.get, sample_weight=client.persist(da.from_array(WEIGHTS, 300))
    )
    assert source.local
    assert_array_equal(read_weights(source), WEIGHTS)


def test_in_memory_weights_are_sliced_per_partition(tmp_path, small_blocks, client):
    data = zarr.create_array(tmp_path, data=X, chunks=(100, 3))
    for weights in (WEIGHTS, zarr.create_array({}, data=WEIGHTS)):
        source = open_test_source(data, sample_weight=weights)
        assert_array_equal(read_weights(source, client.get), WEIGHTS)
        assert (
            max(len(pickle.dumps(part)) for part in source.plan_partitions(2)[1])
            < WEIGHTS.nbytes * 0.7
        )


def test_weight_column_is_not_a_feature():
    frame = pd.DataFrame(X, columns=list("abc"))
    frame.insert(1, "w", WEIGHTS)
    for data in (frame, dd.from_pandas(frame, npartitions=3)):
        source = open_test_source(data, sample_weight="w")
        assert source.names == ("a", "b", "c")
        assert read_features(source).dtype == np.float32
        assert_array_equal(read_features(source), X)
        assert_array_equal(read_weights(source), WEIGHTS)
    with pytest.raises(DataError, match="no column 'weight'"):
        open_test_source(frame, sample_weight="weight")


@pytest.mark.parametrize("invalid_weight", [-1, np.nan, np.inf])
def test_invalid_weight_error_names_the_row(invalid_weight, small_blocks):
    with pytest.raises(DataError, match="in row 777"):
        read_features(
            open_test_source(
                X, sample_weight=np.where(np.arange(1_000) == 777, invalid_weight, WEIGHTS)
            )
        )


@pytest.mark.parametrize(("weights", "message"), [(WEIGHTS[1:], "999 rows"), (X, "one column")])
def test_wrong_weight_shape_raises(weights, message):
    with pytest.raises(DataError, match=message):
        open_test_source(X, sample_weight=weights)


def test_rows_with_unwritten_weights_are_dropped(tmp_path):
    weights = zarr.create_array(
        tmp_path / "w", shape=1_000, chunks=(100,), dtype="f8", fill_value=np.nan
    )
    weights[:800] = WEIGHTS[:800]
    data = zarr.create_array(tmp_path / "x", data=X)
    source = open_test_source(data, sample_weight=weights, unwritten="drop")
    assert_array_equal(read_unwritten_mask(source), np.arange(1_000) >= 800)
    assert_array_equal(read_weights(source)[800:], 0)


def test_pandas_weights_are_aligned_by_index():
    frame = pd.DataFrame(X, index=np.arange(1_000) * 3)
    shuffled = pd.Series(WEIGHTS, frame.index).sample(frac=1, random_state=0)
    for data in (frame, dd.from_pandas(frame, npartitions=3)):
        assert_array_equal(read_weights(open_test_source(data, sample_weight=shuffled)), WEIGHTS)
    assert_array_equal(
        read_weights(open_test_source(frame, sample_weight=pd.Series(WEIGHTS))), WEIGHTS
    )
    with pytest.raises(DataError, match="labels repeat"):
        open_test_source(
            frame.rename(lambda i: i // 6), sample_weight=shuffled.rename(lambda i: i // 6)
        )
