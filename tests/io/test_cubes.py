"""Arrays of three or more dimensions, and decoding by CF attributes."""

import ast
import re
from functools import partial

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import kdask
from kdask import DataError
from tests.io.reading import (
    QUERY_PLANNING,
    make_matrix,
    open_and_read,
    open_test_source,
    read_features,
    read_unwritten_mask,
    skip_if_query_planning,
)

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

RASTER = make_matrix(20 * 30, 4).reshape(20, 30, 4).transpose(2, 0, 1).copy()
ROWS = RASTER.reshape(4, -1).T
SCENE = xr.DataArray(
    RASTER, {"y": np.arange(20) * 0.5, "x": np.arange(30) + 7.0}, ("band", "y", "x"), name="scene"
)
NODATA_MASK = np.add.outer(np.arange(20), np.arange(30)) > 30


def save_npy(path, values):
    """Save `values` as a .npy file in the directory `path`, and return the file's path."""
    np.save(path / "a.npy", values)
    return path / "a.npy"


def upload_npy(path, values):
    """Save `values` as a .npy file in the memory file system, and return its URL."""
    from kdask.io.output.staging import write_atomically

    write_atomically(url := f"memory:/{path}/a.npy", save_npy(path, values).read_bytes())
    return url


CONVERTERS = {
    "numpy": lambda path, x, chunks: x,
    "lists": lambda path, x, chunks: x.tolist(),
    "dask": lambda path, x, chunks: da.from_array(x, chunks),
    "zarr": lambda path, x, chunks: zarr.create_array({}, data=x, chunks=chunks),
    "npy": lambda path, x, chunks: save_npy(path, x),
    "npy at a URL": lambda path, x, chunks: upload_npy(path, x),
    "fortran at a URL": lambda path, x, chunks: upload_npy(path, np.asfortranarray(x)),
}


@pytest.mark.parametrize("input_type", CONVERTERS)
@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    chunks=st.tuples(st.integers(1, 2), st.integers(3, 9), st.integers(8, 17), st.integers(4, 7)),
    axes=st.lists(st.integers(0, 3), min_size=1, max_size=2, unique=True).map(sorted),
)
def test_rows_follow_non_feature_axes_in_c_order(input_type, chunks, axes, tmp_path, small_blocks):
    x = make_matrix(2 * 9 * 17, 7).reshape(2, 9, 17, 7)
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    source = open_test_source(CONVERTERS[input_type](tmp_path, x, chunks), feature_dim=tuple(axes))
    assert source.grid.shape == moved.shape[: -len(axes)]
    assert_array_equal(read_features(source), moved.reshape(source.n_rows, -1))


def test_feature_dim_is_inferred_only_from_unambiguous_names(tmp_path):
    SCENE.to_zarr(tmp_path, mode="w")
    with_time_axis = SCENE.expand_dims(time=1)
    for data in (SCENE, SCENE.transpose("y", "x", "band"), with_time_axis, tmp_path / "scene"):
        assert_array_equal(open_and_read(data), ROWS)
        assert open_test_source(data).grid.y_ascending
    assert not open_test_source(SCENE[:, ::-1]).grid.y_ascending
    for data in (RASTER, SCENE.rename(y="person", x="day"), SCENE.expand_dims(time=2)):
        with pytest.raises(DataError, match="feature_dim") as error_info:
            open_test_source(data)
        suggestions = re.findall(
            r"feature_dim=(\S+) for (\S+) rows of (\d+)", str(error_info.value)
        )
        assert len(suggestions) == data.ndim
        for dim, n_rows, n_columns in suggestions:
            rows = open_and_read(data, feature_dim=ast.literal_eval(dim))
            assert (f"{len(rows):,}", rows.shape[1]) == (n_rows, int(n_columns))
    months = SCENE.rename(band="time").assign_coords(
        time=xr.date_range("2001", periods=4, freq="MS")
    )
    assert open_test_source(months).grid.feature_names[1] == "2001-02-01"
    with pytest.raises(DataError, match="no dimension 'time'"):
        open_test_source(SCENE, feature_dim="time")


def test_suggested_dataset_selection_is_readable():
    ds = SCENE.assign_coords(band=list("abcd")).to_dataset("band").assign(bounds=("y", np.ones(20)))
    with pytest.raises(DataError, match="Dataset") as error_info:
        open_test_source(ds)
    stacked = eval(re.search(r"column: (.*) with feature_dim='variable'", str(error_info.value))[1])
    assert_array_equal(open_and_read(stacked, feature_dim="variable"), ROWS)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [
        {"_FillValue": -9999.0},
        {"dtype": "i2", "scale_factor": 0.01, "add_offset": 100.0, "_FillValue": -32768},
        {},
    ],
    ids=["fill", "packed", "NaN"],
)
def test_path_and_xarray_decode_identically(encoding, zarr_format, tmp_path):
    masked = SCENE.where(~NODATA_MASK[None])
    dataset = xr.Dataset(
        {"cube": masked, "table": (("row", "column"), masked.values.reshape(4, -1).T)}
    )
    encodings = {"cube": {**encoding, "chunks": (4, 5, 5)}, "table": encoding}
    dataset.to_zarr(tmp_path, mode="w", zarr_format=zarr_format, encoding=encodings)
    decoded = xr.open_zarr(tmp_path)
    undecoded = xr.open_zarr(tmp_path, mask_and_scale=False, chunks=None)
    expected = xr.open_zarr(tmp_path, chunks=None)["table"].values
    for name in ("cube", "table"):
        for data in (tmp_path / name, decoded[name], undecoded[name]):
            source = open_test_source(data)
            assert_allclose(read_features(source), expected, rtol=1e-6)
            assert_array_equal(read_unwritten_mask(source), NODATA_MASK.ravel() & (name == "cube"))


@skip_if_query_planning
def test_dask_slice_inherits_nodata_and_rejects_packing(tmp_path):
    values = np.r_[ROWS.astype("i2"), np.full((1, 4), -999, "i2"), ROWS.astype("i2")]
    stored = zarr.create_array(tmp_path, data=values, attributes={"missing_value": -999})
    assert_array_equal(open_and_read(da.from_zarr(stored)[1:]), open_and_read(tmp_path)[1:])
    stored.attrs["scale_factor"] = 0.5
    with pytest.raises(DataError, match=r"packed.*astype"):
        open_and_read(da.from_zarr(stored)[1:])
    assert_array_equal(open_and_read(da.from_zarr(stored)[1:].astype(float)), values[1:])


def write_raster(path, codes, attributes):
    """Write `RASTER` as int16 with `codes` on `NODATA_MASK`, and return the Zarr array."""
    values = RASTER.astype("i2")
    values[:, NODATA_MASK] = np.resize(codes, NODATA_MASK.sum())
    return zarr.create_group(path).create_array(
        "v", data=values, dimension_names=SCENE.dims, attributes=attributes
    )


def read_variable(path, **options):
    """Open the variable that `write_raster` wrote, passing `options` to xarray."""
    return xr.open_zarr(path, consolidated=False, **options).v


PACKED = {"scale_factor": 0.01, "add_offset": 5.0}
NODATA_CASES = {
    "packed nodata": ([-9999], {"nodata": -9999, **PACKED}),
    "valid_range": ([32761, 32766, -7], {"valid_range": [1, 100]}),
    "packed valid_range": ([101, 0], {"valid_range": [1, 100], **PACKED}),
    "valid_range in unpacked units": ([101, 0], {"valid_range": [5.01, 6.0], **PACKED}),
    "valid_min": ([-1, -2], {"valid_min": 1}),
    "valid_max": ([101], {"valid_max": "100"}),
    "unsigned missing_value": ([-1], {"_Unsigned": "true", "missing_value": 65535}),
    "unsigned, signed nodata": ([-1], {"_Unsigned": "true", "nodata": -1, **PACKED}),
    "unsigned valid_range": ([-1, -2], {"_Unsigned": "true", "valid_range": [0, -3]}),
}


@pytest.mark.parametrize("name", NODATA_CASES)
def test_declared_nodata_is_masked_for_every_input_type(name, tmp_path):
    codes, attributes = NODATA_CASES[name]
    write_raster(tmp_path, codes, attributes)
    expected = np.where(NODATA_MASK.reshape(-1, 1), np.nan, ROWS.astype("i2"))
    expected = expected * attributes.get("scale_factor", 1) + attributes.get("add_offset", 0)
    open_variable = partial(read_variable, tmp_path)
    lazy = open_variable()
    inputs = [tmp_path / "v", lazy, lazy.compute(), open_variable(chunks=None), lazy.data]
    inputs += [open_variable(mask_and_scale=False), lazy.astype("f8")]
    if not QUERY_PLANNING:
        inputs.append(lazy.to_dataset().to_dataarray()[0])
    for data in inputs:
        source = open_test_source(data, feature_dim=0)
        assert_allclose(read_features(source), expected, rtol=1e-6)
        assert_array_equal(read_unwritten_mask(source), NODATA_MASK.ravel())


@skip_if_query_planning
def test_valid_range_applies_to_a_selection_but_not_after_arithmetic(tmp_path):
    array = write_raster(tmp_path, [32000], {"valid_range": [1, 100]})
    assert_array_equal(
        read_unwritten_mask(open_test_source(da.from_zarr(array)[1:], feature_dim=0)),
        NODATA_MASK.ravel(),
    )
    assert not read_unwritten_mask(open_test_source(da.from_zarr(array) - 200, feature_dim=0)).any()
    anomaly = (SCENE - SCENE.mean()).assign_attrs(valid_range=[1, 101])
    with pytest.raises(DataError, match=r"valid range.*drop_attrs"):
        open_and_read(anomaly)
    assert np.isfinite(open_and_read(anomaly.drop_attrs())).all()


@pytest.mark.parametrize("chunks", ["memory", None, {}], ids=str)
def test_each_variable_of_a_dataset_is_decoded_by_its_own_attributes(chunks, tmp_path):
    true_labels = np.random.default_rng(0).integers(3, size=NODATA_MASK.shape)
    dataset = xr.Dataset({"crs": 0})
    for name, band, code in zip(
        "abcd", SCENE / 100 + 20 * true_labels, (-1, -2, -3, -4), strict=True
    ):
        dataset[name] = band.where(~NODATA_MASK, code).assign_attrs(nodata=code)
    if chunks != "memory":
        dataset.to_zarr(tmp_path, mode="w")
        dataset = xr.open_zarr(tmp_path, chunks=chunks)
    rec = kdask.recommend(dataset, range(2, 5), criteria=["silhouette"])
    assert (rec.k, rec.n_rows, sorted(rec.preparation.names)) == (
        3,
        (~NODATA_MASK).sum(),
        list("abcd"),
    )
    assert_array_equal(rec.label(dataset).compute() == -1, NODATA_MASK)


def test_labels_have_raster_shape_and_coordinates(tmp_path):
    true_labels = np.random.default_rng(0).integers(3, size=NODATA_MASK.shape)
    scene = (
        (SCENE / 100 + 20 * true_labels)
        .where(~NODATA_MASK[None], -1)
        .assign_attrs(nodata=-1)
        .rename("scene")
    )
    scene.to_zarr(tmp_path, mode="w")
    rec = kdask.recommend(scene, [2, 3, 4], criteria=["silhouette"])
    assert (rec.k, rec.n_rows) == (3, (~NODATA_MASK).sum())
    labels = rec.predict(scene)
    assert_array_equal(labels == -1, NODATA_MASK)
    assert len(set(zip(labels[~NODATA_MASK], true_labels[~NODATA_MASK], strict=True))) == 3
    for data in (scene.chunk(y=7, x=11), tmp_path / "scene"):
        assert_array_equal(rec.predict(data).compute(), labels, strict=True)
    for data in (scene, scene.chunk(y=7), tmp_path / "scene"):
        expected = xr.DataArray(labels, SCENE.coords, ("y", "x"), name="cluster")
        xr.testing.assert_identical(rec.label(data).compute(), expected)
    masked = np.ma.masked_equal(scene.values, -1)
    rec = kdask.recommend(masked, [3], feature_dim=0, criteria=["silhouette"])
    assert_array_equal(rec.predict(masked), labels)
