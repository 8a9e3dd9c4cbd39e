"""Reading Zarr arrays with any chunking, codec and store, and errors for damaged stores."""

import os
import pickle
import shutil
from unittest.mock import patch

import dask.array
import numcodecs
import pytest
import xarray as xr
import zarr
from dask import threaded
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numcodecs import Zstd
from numpy.testing import assert_array_equal
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec
from zarr.storage import WrapperStore, ZipStore

from kdask import DataError, recommend
from kdask.io.output.staging import write_atomically
from tests.io.reading import (
    QUERY_PLANNING,
    make_matrix,
    open_and_read,
    open_test_source,
    read_batches,
    read_features,
    skip_if_query_planning,
)

X = make_matrix(1_000, 6)
ARRAY_OPTIONS = {
    "rows": {"chunks": (130, 6)},
    "columns": {"chunks": (300, 4)},
    "tall": {"chunks": (1_000, 1)},
    "larger than the array": {"chunks": (2_000, 8)},
    "shards": {"chunks": (50, 2), "shards": (400, 4)},
    "index first": {"chunks": (100, 6), "shards": {"shape": (300, 6), "index_location": "start"}},
    "raw": {"chunks": (130, 6), "compressors": None},
    "dotted keys": {"chunks": (500, 3), "chunk_key_encoding": {"name": "v2", "separator": "."}},
    "blosc": {"chunks": (130, 4), "compressors": [BloscCodec(), Crc32cCodec()]},
    "transposed big-endian gzip": {
        "chunks": (130, 4),
        "filters": [TransposeCodec(order=(1, 0))],
        "serializer": BytesCodec(endian="big"),
        "compressors": GzipCodec(),
    },
    "format 2": {"chunks": (130, 6), "zarr_format": 2},
    "format 2 fortran": {"chunks": (130, 4), "zarr_format": 2, "order": "F", "dtype": ">f4"},
    "format 2 filters": {"chunks": (130, 4), "zarr_format": 2, "filters": [numcodecs.Shuffle(4)]},
    "other codec": {
        "chunks": (300, 2),
        "compressors": {"name": "numcodecs.lz4", "configuration": {}},
    },
}
pytestmark = pytest.mark.filterwarnings("ignore:Numcodecs codecs are not in the Zarr")
with_and_without_shards = pytest.mark.parametrize(
    "options", [{"chunks": (100, 6)}, {"chunks": (100, 3), "shards": (400, 6)}], ids=str
)


def write_array(path, written=slice(None), **options):
    """Create a Zarr array at `path` with the shape of `X`, and write `X[written]` to it."""
    array = zarr.create_array(
        path, shape=X.shape, **{"dtype": X.dtype, "overwrite": True} | options
    )
    array[written] = X[written]
    return array


@pytest.mark.parametrize("name", ARRAY_OPTIONS)
def test_chunking_and_codecs_round_trip(name, tmp_path, small_blocks):
    array = write_array(tmp_path, **ARRAY_OPTIONS[name])
    assert_array_equal(open_and_read(array), X)
    assert_array_equal(open_and_read(tmp_path, columns=[5, 2]), X[:, [5, 2]])
    assert not open_test_source(array).local


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    chunks=st.tuples(st.integers(100, 1_100), st.integers(1, 7)),
    chunks_per_shard=st.none() | st.tuples(st.integers(1, 3), st.integers(1, 3)),
    columns=st.lists(st.integers(0, 5), min_size=1, unique=True),
)
def test_random_chunking_in_memory(small_blocks, chunks, chunks_per_shard, columns):
    shards = chunks_per_shard and (chunks[0] * chunks_per_shard[0], chunks[1] * chunks_per_shard[1])
    source = open_test_source(write_array({}, chunks=chunks, shards=shards), columns=columns)
    assert source.local
    assert_array_equal(read_features(source), X[:, columns])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "int64"])
def test_one_dimensional_array_of_each_dtype(dtype, tmp_path):
    x = X[:, 0].astype(dtype)
    assert_array_equal(
        open_and_read(zarr.create_array(tmp_path, data=x, chunks=(300,), shards=(600,)))[:, 0], x
    )


def test_large_chunk_row_is_read_in_windows(tmp_path, small_blocks):
    source = open_test_source(write_array(tmp_path, chunks=(1_000, 1)))
    get = zarr.Array.get_basic_selection
    with patch.object(zarr.Array, "get_basic_selection", autospec=True, side_effect=get) as get_spy:
        assert max(block.features.nbytes for block in read_batches(source)) <= 2_000
    assert sorted(call.args[1][0] for call in get_spy.call_args_list) == [
        slice(start, start + 250) for start in range(0, 1_000, 250)
    ]


@pytest.mark.parametrize("chunks", [(10**9, 1), (10**8, 100)])
def test_chunk_row_over_limit_raises(chunks):
    array = zarr.create_array({}, shape=(10**9, 100), chunks=chunks, dtype="f4")
    with pytest.raises(DataError, match="rechunk"):
        open_test_source(array)


@skip_if_query_planning
def test_suggested_rechunk_makes_array_readable(tmp_path, small_blocks, monkeypatch):
    monkeypatch.setattr("kdask.io.arrays.stored.MAX_WINDOWS_PER_CHUNK_ROW", 2)
    x = write_array(tmp_path / "tall", chunks=(1_000, 1))
    with pytest.raises(DataError, match="span 1,000 rows") as error_info:
        open_test_source(x)
    suggestion = str(error_info.value).partition("with row chunks: ")[2].removesuffix(".")
    eval(suggestion, {"dask": dask, "x": x, "new_path": tmp_path / "new"})
    assert_array_equal(open_and_read(tmp_path / "new"), X)


def test_partition_size_is_bounded_for_many_chunks(tmp_path):
    array = zarr.create_array(tmp_path, shape=(2**18 * 10_000, 16), chunks=(2**18, 16), dtype="f4")
    graph, parts = open_test_source(array, unwritten="keep").plan_partitions(8)
    assert not graph
    assert len(parts) == 10_000 // 16
    assert max(len(pickle.dumps(part)) for part in parts) < 3_000


def test_group_error_lists_arrays(tmp_path):
    group = zarr.create_group(tmp_path)
    group.create_array("inner/points", data=X, attributes={"columns": list("abcdef")})
    for data in (group, tmp_path, group.store):
        with pytest.raises(DataError, match="holds 'inner/points'"):
            open_test_source(data)
    for data in (group["inner/points"], tmp_path / "inner/points"):
        assert_array_equal(open_and_read(data, columns=["b"]), X[:, 1:2])


@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_stores_written_by_xarray(zarr_format, tmp_path):
    data = xr.DataArray(X, dims=("row", "band"), coords={"band": list("abcdef")}, name="x")
    data.to_zarr(tmp_path, zarr_format=zarr_format, mode="w")
    lazy = xr.open_zarr(tmp_path, chunks=None)["x"]
    for data in (tmp_path / "x", zarr.open_group(tmp_path)["x"], lazy):
        source = open_test_source(data)
        assert source.names == tuple("abcdef")
        assert not source.local
        assert_array_equal(read_features(source), X)


def test_zipped_stores(tmp_path, client):
    with ZipStore(tmp_path / "a.zip", mode="w") as archive:
        array = write_array(archive, name="points", overwrite=False, **ARRAY_OPTIONS["shards"])
    assert_array_equal(open_and_read(array, client.get), X)
    assert_array_equal(open_and_read(tmp_path / "a.zip/points"), X)
    with pytest.raises(DataError, match="holds 'points'"):
        open_test_source(tmp_path / "a.zip")
    with pytest.raises(DataError, match="does not exist"):
        open_test_source(tmp_path / "b.zip")


def test_zip_store_on_open_file(tmp_path, client):
    with ZipStore(tmp_path / "a.zip", mode="w") as archive:
        write_array(archive, overwrite=False, **ARRAY_OPTIONS["rows"])
    with open(tmp_path / "a.zip", "rb") as file, ZipStore(file) as archive:
        array = zarr.open_array(archive, mode="r")
        rec = recommend(array, k_values=[2], criteria=["silhouette"], client=client)
        with client.as_current():
            assert_array_equal(client.compute(rec.predict(array)).result(), rec.predict(X))
    assert rec.n_rows == len(X)


def test_workers_read_rectilinear_chunks(tmp_path, client):
    with zarr.config.set({"array.rectilinear_chunks": True}):
        write_array(tmp_path, chunks=[[100, 700, 200], [6]])
        assert_array_equal(open_and_read(tmp_path, client.get), X)


@pytest.mark.parametrize(("on_disk", "writable"), [(True, False), (True, True), (False, False)])
def test_icechunk_under_a_client(on_disk, writable, tmp_path, client):
    icechunk = pytest.importorskip("icechunk")
    repository = icechunk.Repository.create(
        icechunk.local_filesystem_storage(str(tmp_path))
        if on_disk
        else icechunk.in_memory_storage()
    )
    session = repository.writable_session("main")
    zarr.create_group(session.store).create_array("x", data=X, dimension_names=("row", "column"))
    session.commit("Write x")
    session = (repository.writable_session if writable else repository.readonly_session)("main")
    dataset = xr.open_zarr(session.store, consolidated=False, chunks=None)
    array = zarr.open_array(session.store, path="x", mode="r+" if writable else "r")
    on_workers = on_disk and not writable
    for data in (array, dataset.x):
        assert open_test_source(data).local != on_workers
        assert_array_equal(open_and_read(data, client.get if on_workers else threaded.get), X)
    if QUERY_PLANNING and writable:
        return  # Dask cannot tokenize a writable session, so it cannot chunk this array
    assert_array_equal(open_and_read(dataset.x.chunk()), X)
    if not on_workers:
        with pytest.raises(DataError, match="workers cannot open"):
            open_test_source(dataset.x.chunk(), client.get)


def test_inner_chunk_count_over_limit_raises():
    array = zarr.create_array(
        {}, shape=(10**5, 10**5, 3), chunks=(1, 1, 3), shards=(1_000, 1_000, 3), dtype="f4"
    )
    with pytest.raises(DataError, match="chunks, and the limit"):
        open_test_source(array, feature_dim=2)


@pytest.mark.parametrize("unwritten", ["raise", "keep"])
def test_chunk_limits_apply_through_xarray(unwritten):
    group = zarr.create_group({})
    group.create_array(
        "x", shape=(10**13, 3), chunks=(10, 3), dtype="f4", dimension_names=("a", "b")
    )
    data = xr.open_zarr(group.store, consolidated=False, chunks=None).x
    with pytest.raises(DataError, match="chunks, and the limit"):
        open_test_source(data, unwritten=unwritten)


def test_urls(tmp_path, small_blocks):
    url = f"memory://{tmp_path.name}"
    write_array(url, **ARRAY_OPTIONS["shards"])
    assert_array_equal(open_and_read(url), X)
    write_array(tmp_path, chunks=(100, 6))
    assert_array_equal(open_and_read(f"file://{tmp_path}", storage_options={}), X)
    with ZipStore(tmp_path / "a.zip", mode="w") as archive:
        write_array(archive, overwrite=False)
    write_atomically(f"{url}.zip", (tmp_path / "a.zip").read_bytes())
    assert open_test_source(f"{url}.zip").description.endswith(f"{tmp_path.name}.zip")
    assert_array_equal(open_and_read(f"{url}.zip"), X)


def test_workers_read_a_relative_path(tmp_path, monkeypatch, client):
    monkeypatch.chdir(tmp_path)
    array = write_array("a.zarr", chunks=(100, 6))
    assert_array_equal(open_and_read(array, client.get), X)
    assert_array_equal(open_and_read("a.zarr", client.get), X)


def test_missing_path_is_not_created(tmp_path):
    with pytest.raises(DataError, match="does not exist"):
        open_test_source(tmp_path / "typo.zarr")
    assert not os.listdir(tmp_path)


@with_and_without_shards
@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda path: shutil.rmtree(path), "cannot see"),
        (lambda path: (path / "c/1/0").unlink(), "were deleted"),
        (lambda path: (path / "c/1/0").write_bytes(b"junk" * 99), "c/1/0.*corrupt"),
        (lambda path: (path / "c/1/0").write_bytes(Zstd().encode(bytes(40))), "c/1/0.*corrupt"),
        (lambda path: os.truncate(path / "c/1/0", 200), "c/1/0.*corrupt"),
        (lambda path: zarr.open_array(path).resize((1_200, 6)), r"shape was \(1000, 6\)"),
    ],
)
def test_corruption_after_opening_raises_with_cause(options, corrupt, message, tmp_path):
    source = open_test_source(write_array(tmp_path / "a", **options))
    source.check_unchanged()
    corrupt(tmp_path / "a")
    with pytest.raises(DataError, match=message):
        read_features(source)
    with pytest.raises(DataError):
        source.check_unchanged()


def test_worker_raises_for_missing_store(tmp_path, client):
    source = open_test_source(write_array(tmp_path / "a"))
    (tmp_path / "a").rename(tmp_path / "b")
    with pytest.raises(DataError, match="cannot see"):
        read_features(source, client.get)


class FlakyStore(WrapperStore):
    """A store whose first read of one chunk raises a transient error."""

    def __init__(self, store):
        super().__init__(store)
        self.failed_keys = set()

    async def get(self, key, prototype, byte_range=None):
        if key == "c/3/0" and key not in self.failed_keys:
            self.failed_keys.add(key)
            raise ConnectionResetError
        return await super().get(key, prototype, byte_range)


def test_transient_read_error_is_retried(tmp_path, small_blocks):
    flaky_store = FlakyStore(write_array(tmp_path, chunks=(40, 6)).store)
    assert_array_equal(open_and_read(zarr.open_array(flaky_store)), X)
    assert flaky_store.failed_keys


@pytest.mark.parametrize("on_disk", [True, False])
def test_rewritten_store_changes_fingerprint_and_shape(on_disk, tmp_path):
    array = write_array(tmp_path if on_disk else {}, chunks=(100, 6), compressors=None)
    fingerprint = open_test_source(array).compute_fingerprint(threaded.get)
    assert open_test_source(array).compute_fingerprint(threaded.get) == fingerprint
    array[500, 0] = 0
    assert open_test_source(array).compute_fingerprint(threaded.get) != fingerprint
    zarr.open_array(array.store).append(X)
    assert open_test_source(array).n_rows == 2_000
