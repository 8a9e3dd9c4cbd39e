"""GeoTIFF and NetCDF files by path and URL."""

import pickle

import fsspec
import numpy as np
import pytest
import rasterio
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from kdask import DataError
from tests.io.reading import open_and_read, open_test_source, read_features, read_unwritten_mask

CUBE = np.random.default_rng(0).integers(1, 1_000, (3, 20, 32), np.int16)
CUBE[:, :2, :5] = -9999
ROWS = np.where(CUBE == -9999, np.nan, CUBE).reshape(3, -1).T
DIMS = ("time", "lat", "lon")


@pytest.fixture(params=["path", "url"])
def locate(request, tmp_path):
    """Return a function that gives a file's path, or copies it to a URL."""
    fs = fsspec.filesystem("memory")
    fs.makedirs(str(tmp_path))

    def copy_to_url(path):
        fs.pipe_file(str(path), path.read_bytes())
        return f"memory://{path}"

    yield str if request.param == "path" else copy_to_url
    fs.rm(str(tmp_path), recursive=True)


def write_geotiff(path, scales=(1, 1, 1), **options):
    grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500, 0, -10, 900)}
    with rasterio.open(path, "w", "GTiff", 32, 20, 3, dtype="int16", **grid, **options) as file:
        file.write(CUBE)
        file.scales = scales
        if "nodata" not in options:
            file.write_mask(CUBE[0] != -9999)
    return path


@pytest.mark.parametrize(
    "options", [{"nodata": -9999, "tiled": True, "blockxsize": 16, "blockysize": 16}, {}]
)
def test_geotiff_applies_nodata_mask_and_scales(tmp_path, locate, small_blocks, options):
    source = open_test_source(locate(write_geotiff(tmp_path / "a.tif", (1, 0.5, 2), **options)))
    assert_array_equal(read_features(source), ROWS * [1, 0.5, 2])
    assert_array_equal(read_unwritten_mask(source), np.isnan(ROWS[:, 0]))


def test_geotiff_driver_is_fixed(tmp_path):
    (tmp_path / "a.tif").write_text(
        '<VRTDataset rasterXSize="2" rasterYSize="2"><VRTRasterBand band="1"/></VRTDataset>'
    )
    with pytest.raises(DataError, match="Could not read"):
        open_test_source(tmp_path / "a.tif")


@pytest.mark.parametrize("file_format", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_netcdf_applies_encoding(tmp_path, locate, file_format):
    attributes = {"_FillValue": np.int16(-9999), "scale_factor": 0.5, "add_offset": 273.0}
    dataset = xr.Dataset(
        {"heat": (DIMS, CUBE, attributes), "edges": (("time", "side"), np.ones((3, 2)))},
        {"time": ("time", [0, 1, 2], {"bounds": "edges", "units": "months since 2000-01-01"})},
    )
    dataset.to_netcdf(tmp_path / "a.nc", format=file_format, engine="netcdf4")
    source = open_test_source(locate(tmp_path / "a.nc"))
    assert_allclose(read_features(source), ROWS * 0.5 + 273)
    assert_array_equal(read_unwritten_mask(source), np.isnan(ROWS[:, 0]))


def test_netcdf_variables_are_selected_by_path(tmp_path, small_blocks):
    default_fill = np.where(CUBE[1] == -9999, np.int16(-32767), CUBE[1])
    variables = {"a": (DIMS[1:], CUBE[0], {"missing_value": -9999}), "b": (DIMS[1:], default_fill)}
    xr.Dataset(variables | {"c": (DIMS, CUBE)}).to_netcdf(
        path := tmp_path / "a.nc", encoding={"a": {"chunksizes": (4, 8)}}
    )
    with pytest.raises(DataError, match=r"differ in their dimensions.*a\.nc/c"):
        open_test_source(path)
    with pytest.raises(DataError, match="no numeric variable 'd'"):
        open_test_source(path / "d")
    assert_array_equal(open_and_read(path / "a,b"), ROWS[:, :2])
    assert_array_equal(open_and_read(path / "a,b", columns=["b"]), ROWS[:, 1:2])


def test_downloaded_netcdf_has_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("kdask.io.arrays.netcdf.MAX_DOWNLOAD_BYTES", 100)
    xr.Dataset({"a": (DIMS, CUBE)}).to_netcdf(tmp_path / "a.nc", format="NETCDF3_CLASSIC")
    with pytest.raises(DataError, match="downloaded whole is 100"):
        open_test_source(f"asyncwrapper::file://{tmp_path}/a.nc")


def test_partition_holds_no_pixels_and_detects_removal(tmp_path):
    path = write_geotiff(tmp_path / "a.tif", nodata=-9999)
    _, (partition,) = open_test_source(path).plan_partitions(1)
    payload = pickle.dumps(partition)
    assert len(payload) < CUBE.nbytes
    path.unlink()
    with pytest.raises(DataError, match="cannot see"):
        list(pickle.loads(payload))


def test_ambiguous_cube_offers_row_per_pixel():
    cube = xr.DataArray(np.ones((3, 4, 5, 6)), dims=("time", "band", "y", "x"))
    with pytest.raises(DataError, match=r"feature_dim=\('time', 'band'\) for 30 rows of 12"):
        open_test_source(cube)
