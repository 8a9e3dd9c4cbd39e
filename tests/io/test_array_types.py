"""bfloat16 in each container, and arrays that other libraries load lazily."""

import json

import dask.array as da
import ml_dtypes
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from kdask import DataError
from tests.io.reading import make_matrix, open_and_read, open_test_source

X = make_matrix(40, 4).astype(ml_dtypes.bfloat16)


@pytest.mark.parametrize(
    "convert", [np.asarray, np.asfortranarray, xr.DataArray, lambda x: da.from_array(x, (10, 2))]
)
def test_bfloat16_is_read_as_float32(convert):
    assert_array_equal(open_and_read(convert(X)), X.astype(np.float32), strict=True)


def test_saved_bfloat16(tmp_path):
    np.save(path := tmp_path / "a.npy", X)
    for data in (path, np.load(path)):
        assert_array_equal(open_and_read(data), X.astype(np.float32), strict=True)


ZARR_METADATA = {
    "zarr.json": {
        "zarr_format": 3,
        "node_type": "array",
        "data_type": "bfloat16",
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [20, 4]}},
        "chunk_key_encoding": {"name": "v2"},
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
    },
    ".zarray": {
        "zarr_format": 2,
        "dtype": "bfloat16",
        "chunks": [20, 4],
        "order": "C",
        "compressor": None,
        "filters": None,
    },
}


@pytest.mark.parametrize("fill_value", [0.0, "NaN"])
@pytest.mark.parametrize("name", ZARR_METADATA)
def test_bfloat16_zarr(tmp_path, name, fill_value):
    metadata = ZARR_METADATA[name] | {"shape": X.shape, "fill_value": fill_value}
    (tmp_path / name).write_text(json.dumps(metadata))
    (tmp_path / "1.0").write_bytes(X[20:].tobytes())
    with pytest.raises(DataError, match="unwritten="):
        open_and_read(tmp_path)
    (tmp_path / "0.0").write_bytes(X[:20].tobytes())
    assert_array_equal(open_and_read(tmp_path), X.astype(np.float32), strict=True)


class LazyArray:
    """An array like h5py's `Dataset`, which fails if it is loaded whole."""

    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype

    def __getitem__(self, selection):
        return self.values[selection]

    def __array__(self, *args, **kwargs):
        raise AssertionError("The array was loaded whole.")


def test_lazy_array_is_read_by_slice(small_blocks):
    assert_array_equal(open_and_read(LazyArray(make_matrix())), make_matrix())


@pytest.mark.parametrize("value", [1.0, "text"])
def test_lazy_array_past_limit_is_not_loaded(value):
    with pytest.raises(DataError, match="the limit is"):
        open_test_source(LazyArray(np.broadcast_to(value, (10**6, 10**7))))
