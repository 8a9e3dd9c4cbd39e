"""Reading in-memory arrays and frames: dtypes, column selection and fingerprints."""

import subprocess
import sys

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from dask import threaded
from numpy.testing import assert_array_equal

from kdask import DataError
from kdask.core.options import MAX_COLUMNS
from tests.io.reading import (
    make_matrix,
    open_and_read,
    open_test_source,
    read_batches,
    read_features,
)

FLOAT32_DTYPES = ["bool", "int8", "uint8", "int16", "uint16", "float16", "float32", ">f4"]
FLOAT64_DTYPES = ["int32", "uint32", "int64", "uint64", "float64", ">f8", "longdouble"]


@pytest.mark.parametrize("dtype", FLOAT32_DTYPES + FLOAT64_DTYPES)
@pytest.mark.parametrize("order", ["C", "F"])
def test_numeric_dtypes_convert_losslessly(dtype, order, small_blocks):
    x = np.asarray(make_matrix(dtype=dtype), order=order)
    rows = open_and_read(x)
    assert rows.dtype == (np.float32 if dtype in FLOAT32_DTYPES else np.float64)
    assert_array_equal(rows, x)


def test_float_arrays_are_split_into_views():
    x = make_matrix(300_000, 4)
    source = open_test_source(x)
    assert source.local
    assert source.nbytes == x.nbytes
    assert len(source.plan_partitions(2)[1]) == 4
    assert all(np.shares_memory(block.features, x) for block in read_batches(source))


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_lists_vectors_matrices_and_strided_views():
    assert_array_equal(open_and_read([[1, 2], [3, 4]]), [[1, 2], [3, 4]])
    assert_array_equal(open_and_read([1.5, 2.5]), [[1.5], [2.5]])
    assert_array_equal(open_and_read(pd.Series([1, 2], name="a")), [[1], [2]])
    assert_array_equal(open_and_read(np.matrix([[1.0, 2.0]])), [[1, 2]])
    assert_array_equal(open_and_read(make_matrix()[::-2, ::2]), make_matrix()[::-2, ::2])


def test_masked_values_become_nan():
    x = np.ma.masked_equal([[1, 2], [3, 4]], 3)
    assert_array_equal(open_and_read(x), [[1, 2], [np.nan, 4]])
    assert_array_equal(open_and_read(da.from_array(x, chunks=1)), [[1, 2], [np.nan, 4]])


def test_nullable_arrow_and_sparse_columns():
    frame = pd.DataFrame(
        {
            "a": pd.array([1, None], "Int8"),
            "b": pd.array([None, True], "boolean"),
            "c": pd.array([0.5, None], "float32[pyarrow]"),
            "d": pd.arrays.SparseArray([0, 2], dtype="int8"),
            "e": pd.array([True, None], "bool[pyarrow]"),
        }
    )
    rows = open_and_read(frame, columns=list(frame))
    assert rows.dtype == np.float32
    assert_array_equal(rows, [[1, np.nan, 0.5, 0, 1], [np.nan, 1, np.nan, 2, np.nan]])


def test_column_names_are_preserved():
    x = make_matrix(5, 2)
    data_array = xr.DataArray(x, dims=("row", "band"), coords={"band": ["a", "b"]})
    frame = pd.DataFrame(x, columns=["a", "b"])
    records = frame.to_records(index=False)
    for data in (frame, data_array, data_array.chunk(2), records, pa.table(frame)):
        source = open_test_source(data)
        assert source.names == ("a", "b")
        assert_array_equal(read_features(source), x)
    assert open_test_source(pd.DataFrame(x)).names is None


def test_columns_by_name_or_index():
    frame = pd.DataFrame({"id": ["x", "y"], "a": [1, 2], "b": [3.0, 4.0]}, index=[9, 5])
    for columns in (["b", "a"], [-1, 1], np.array([2, 1]), pd.Index(["b", "a"])):
        source = open_test_source(frame, columns=columns)
        assert source.names == ("b", "a")
        assert_array_equal(read_features(source), [[3, 1], [4, 2]])
    assert_array_equal(open_and_read(frame, columns="a"), [[1], [2]])
    with pytest.raises(TypeError, match="names or positions"):
        open_test_source(frame, columns=[True, False, True])


FRAME = pd.DataFrame({"a": [1.0], "b": ["x"]})


@pytest.mark.parametrize(
    ("data", "columns", "message"),
    [
        (FRAME, ["c"], "no column 'c'. The columns are 'a', 'b'"),
        (FRAME, ["a", 0], "twice"),
        (FRAME, [], "no columns"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "a", "more than one column"),
        (np.ones((2, 2)), [2], "no column 2"),
        (np.ones((2, 2)), ["a"], "no column names"),
        (np.array([["1"]]), None, r"astype\(float\)"),
        (np.ones((2, 2), complex), None, "x.real, x.imag"),
        (np.ones((2, 2, 2)), None, "3 dimensions.*feature_dim"),
        (np.ones((0, 2)), None, "no rows"),
        (np.ones((2, 0)), None, "no columns"),
        (np.ones((1, MAX_COLUMNS + 1)), None, "limit is 16,384"),
        ([[1, 2], [3]], None, "same length"),
        ({"a": [1]}, None, "cannot cluster a dict"),
        (xr.Dataset({"rain": ("row", [1])}), None, "holds 'rain'"),
    ],
)
def test_invalid_input_raises_with_cause(data, columns, message):
    with pytest.raises(DataError, match=message):
        open_test_source(data, columns=columns)


def test_fingerprint_depends_on_values_columns_and_weights():
    x = make_matrix()
    modified = x.copy()
    modified[500, 3] += 1
    ones = np.ones(len(x))
    sources = [
        open_test_source(x),
        open_test_source(modified),
        open_test_source(x, columns=[0, 1]),
        open_test_source(x, columns=[1, 0]),
    ]
    sources += [
        open_test_source(x, sample_weight=ones),
        open_test_source(x, sample_weight=2 * ones),
    ]
    fingerprints = [source.compute_fingerprint(threaded.get) for source in sources]
    assert len(set(fingerprints)) == len(fingerprints)
    assert open_test_source(x.copy()).compute_fingerprint(threaded.get) == fingerprints[0]


def test_numpy_input_imports_no_other_library():
    script = (
        "import sys, numpy, kdask.io;"
        "kdask.io.open_source(numpy.ones((2, 2)), compute=None).plan_partitions(1);"
        "print({'zarr', 'pandas', 'xarray', 'pyarrow', 'dask.array'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
