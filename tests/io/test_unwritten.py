"""Partially written Zarr stores raise through every input type, and complete stores do not."""

import threading
from itertools import product

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from zarr.codecs import ShardingCodec

from kdask import DataError
from tests.io.reading import (
    make_matrix,
    open_and_read,
    open_test_source,
    read_features,
    read_unwritten_mask,
    skip_if_query_planning,
)

X = make_matrix(1_000, 6)
RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(0.15, X.shape).astype("f4")


def write_array(path, written=slice(None), data=X, **options):
    """Create a Zarr array at `path` like `data`, and write only the `written` selections."""
    dims = ("row", "column") if data.ndim == 2 else ("y", "x", "band")
    array = zarr.create_group(path).create_array(
        "x", shape=data.shape, dtype=data.dtype, dimension_names=dims, **options
    )
    for selection in written if isinstance(written, list) else [written]:
        array[selection] = data[selection]
    return array


def wrap_in_dask(array):
    """Return a Dask array over the Zarr `array`, with the same chunks."""
    return da.from_array(array, array.chunks)


def open_with_xarray(array, chunks):
    """Open the Zarr `array` with xarray, passing `chunks`."""
    return xr.open_zarr(array.store, consolidated=False, chunks=chunks)["x"]


CONVERTERS = {
    "array": lambda array: array,
    "xarray": lambda array: open_with_xarray(array, {}),
    "xarray without Dask": lambda array: open_with_xarray(array, None),
    "inline": lambda array: da.from_array(array, array.chunks, inline_array=True),
    "arithmetic": lambda array: wrap_in_dask(array) * 2 + 1,
    "frame": lambda array: dd.from_dask_array(wrap_in_dask(array)),
}
ALL_BUT_ONE_CHUNK = [np.s_[:300], np.s_[400:]]
NESTED_SHARDING = ShardingCodec(chunk_shape=(500, 6), codecs=[ShardingCodec(chunk_shape=(100, 6))])
PARTIAL_STORES = {
    "chunks": (np.s_[:700], {"chunks": (100, 6)}),
    "NaN": (np.s_[:700], {"chunks": (100, 6), "fill_value": np.nan}),
    "partial chunk": (np.s_[:850], {"chunks": (250, 6)}),
    "missing chunk": (ALL_BUT_ONE_CHUNK, {"chunks": (100, 6)}),
    "missing inner chunk": (ALL_BUT_ONE_CHUNK, {"chunks": (100, 6), "shards": (500, 6)}),
    "nested shards": (
        np.s_[:700],
        {"chunks": (1_000, 6), "serializer": NESTED_SHARDING, "compressors": None},
    ),
    "missing column": (np.s_[:, :5], {"chunks": (1_000, 1)}),
}


def make_zeroed_copy(rows, columns=slice(None)):
    """Return a copy of `X` with zeros in `rows` and `columns`."""
    values = X.copy()
    values[rows, columns] = 0
    return values


def make_padded_image(*borders):
    """Return the pixels of a 25 x 40 image as rows, with zeros in each of `borders`."""
    image = (make_matrix(1_000, 6).reshape(25, 40, 6)).astype("u1")
    for border in borders:
        image[border] = 0
    return image.reshape(-1, 6)


COMPLETE_STORES = {
    "zeros inside a chunk": (make_zeroed_copy(np.s_[300:450]), {"chunks": (500, 6)}),
    "zeros across chunks": (make_zeroed_copy(np.s_[100:400]), {}),
    "zeros inside a shard": (make_zeroed_copy(np.s_[300:450]), {"shards": (500, 6)}),
    "zeros at the start": (make_zeroed_copy(np.s_[:200]), {}),
    "zeros inside and at the end": (make_zeroed_copy(np.r_[300:400, 900:1_000]), {}),
    "scattered zero rows": (make_zeroed_copy(np.append(RNG.random(995) < 0.6, [True] * 5)), {}),
    "counts": (COUNTS, {}),
    "counts, sorted": (COUNTS[np.argsort(COUNTS.sum(axis=1))], {"chunks": (500, 6)}),
    "a constant column": (make_zeroed_copy(slice(None), 5), {}),
    "letterbox": (make_padded_image(np.s_[:3], np.s_[-3:]), {}),
    "padding": (make_padded_image(np.s_[:, -4:], np.s_[-3:]), {}),
    "stored zeros": (make_zeroed_copy(np.s_[500:]), {"config": {"write_empty_chunks": True}}),
}


CASES = [
    *product(["chunks", "partial chunk", "missing inner chunk"], CONVERTERS),
    *product(["NaN", "missing chunk", "nested shards", "missing column"], ["array", "xarray"]),
]


@pytest.mark.parametrize(("name", "input_type"), CASES)
def test_partially_written_store_raises(name, input_type, tmp_path):
    written, options = PARTIAL_STORES[name]
    data = CONVERTERS[input_type](write_array(tmp_path, written, **options))
    with pytest.raises(DataError, match=r'never stored.*"drop".*"keep"'):
        open_and_read(data)


@pytest.mark.parametrize("input_type", ["array", "xarray"])
@pytest.mark.parametrize("name", COMPLETE_STORES)
def test_complete_data_is_read(name, input_type, tmp_path, small_blocks):
    values, options = COMPLETE_STORES[name]
    array = write_array(tmp_path, data=values, **{"chunks": (250, 6)} | options)
    assert_array_equal(open_and_read(CONVERTERS[input_type](array)), values)


@pytest.mark.parametrize("input_type", ["array", "xarray", "frame"])
@pytest.mark.parametrize("shards", [None, (400, 6)])
def test_drop_and_keep_policies(shards, input_type, tmp_path, small_blocks):
    array = write_array(tmp_path, np.s_[:650], chunks=(100, 3), shards=shards, fill_value=7)
    data = CONVERTERS[input_type](array)
    with pytest.raises(DataError, match=r"350 were never stored, starting at row 650"):
        open_test_source(data)
    dropped = open_test_source(data, unwritten="drop")
    assert_array_equal(read_unwritten_mask(dropped), np.arange(1_000) >= 650)
    assert "Dropped 350 rows" in dropped.notes[0]
    assert_array_equal(open_and_read(data, unwritten="keep"), array[:])


def test_slice_of_written_rows_is_accepted(tmp_path, monkeypatch, client):
    monkeypatch.chdir(tmp_path)
    x = wrap_in_dask(write_array("relative.zarr", np.s_[:650], chunks=(100, 6)))
    assert_array_equal(open_and_read(x[:650] * 2, client.get), X[:650] * 2)


def test_rows_stored_in_some_columns_are_not_dropped(tmp_path):
    array = write_array(tmp_path, chunks=(100, 2))
    (tmp_path / "x/c/3/1").unlink()
    with pytest.raises(DataError, match="100 were never stored in some columns"):
        open_test_source(array)
    assert_array_equal(open_and_read(array, columns=[0, 5]), X[:, [0, 5]])
    source = open_test_source(array, unwritten="drop")
    assert not read_unwritten_mask(source).any()
    assert "only some columns" in source.notes[0]


def test_sparse_counts_may_have_columns_of_zeros(tmp_path):
    values = np.column_stack([COUNTS, np.zeros(1_000, "f4")])
    assert_array_equal(
        read_features(open_test_source(write_array(tmp_path, data=values, chunks=(500, 1)))), values
    )


@pytest.mark.parametrize("input_type", ["array", "xarray"])
@pytest.mark.parametrize("written", [np.s_[:10], np.s_[:22], np.s_[..., :3]])
def test_partially_written_3d_array_raises(written, input_type, tmp_path):
    array = write_array(
        tmp_path, written, X.reshape(25, 40, 6), chunks=(5, 20, 3), shards=(25, 40, 3)
    )
    with pytest.raises(DataError, match="never stored"):
        open_and_read(CONVERTERS[input_type](array))


@pytest.mark.parametrize("input_type", ["array", "xarray"])
def test_drop_keeps_zero_rows_inside_stored_chunks(input_type, tmp_path, small_blocks):
    values = make_zeroed_copy(np.s_[120:125])
    array = write_array(tmp_path, np.s_[:650], values, chunks=(100, 6))
    absent = read_unwritten_mask(open_test_source(CONVERTERS[input_type](array), unwritten="drop"))
    assert_array_equal(absent, np.arange(1_000) >= 650)


@skip_if_query_planning
def test_unpicklable_graph_is_checked(tmp_path):
    array = write_array(tmp_path, np.s_[:700], chunks=(100, 6))
    with pytest.raises(DataError, match="never stored"):
        open_and_read(da.from_array(array, array.chunks, lock=threading.Lock()) + 1)


def test_large_unwritten_store_raises_without_scan(tmp_path):
    array = zarr.create_array(tmp_path, shape=(10**9, 6), chunks=(10**5, 6), dtype="f4")
    array[:1_000] = X
    with pytest.raises(DataError, match=r"^Some rows of .* never stored"):
        open_test_source(array)


def test_empty_stores_raise():
    with pytest.raises(DataError, match="None of the 1,000 rows"):
        open_test_source(write_array({}, slice(0)), unwritten="drop")
    with pytest.raises(DataError, match="no rows"):
        open_test_source(zarr.create_array({}, shape=(0, 3), dtype="f4"))
