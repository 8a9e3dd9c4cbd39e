import io
import os

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from dask import threaded
from numpy.testing import assert_array_equal

from kdask import DataError
from tests.io.reading import make_matrix, open_and_read, open_test_source, read_features

X = make_matrix(1_200, 3)
FRAME = pd.DataFrame(X, columns=list("abc"), index=np.arange(1_200)[::-1] ** 2)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("remote", [False, True])
def test_npy_column_selection(order, remote, tmp_path, small_blocks):
    location = f"{'memory:/' if remote else ''}{tmp_path}/a.npy"
    with fsspec.open(location, "wb") as file:
        np.save(content := io.BytesIO(), np.asarray(X, order=order))
        file.write(content.getvalue())
    assert_array_equal(open_and_read(location), X)
    assert_array_equal(open_and_read(location, columns=[2, 0]), X[:, [2, 0]])


def test_npy_truncation_is_detected(tmp_path, client):
    path = tmp_path / "a.npy"
    np.save(path, X[:, 0])
    source = open_test_source(path)
    assert not source.local
    assert_array_equal(read_features(source, client.get), X[:, :1])
    os.truncate(path, 1_000)
    for operation in (source.check_unchanged, lambda: read_features(source)):
        with pytest.raises(DataError, match="changed during the run"):
            operation()
    with pytest.raises(DataError, match="truncated"):
        open_test_source(path)


def test_parquet_index_is_not_a_feature(tmp_path, small_blocks, client):
    FRAME.to_parquet(tmp_path / "a.parquet", row_group_size=500)
    source = open_test_source(tmp_path / "a.parquet")
    assert source.names == ("a", "b", "c")
    assert_array_equal(read_features(source), X)
    assert_array_equal(
        open_and_read(tmp_path / "a.parquet", client.get, columns=["c", "a"]), X[:, [2, 0]]
    )


def test_parquet_directory_is_read_in_natural_order(tmp_path, small_blocks):
    for index in range(13):
        FRAME[index * 100 : index * 100 + 100].to_parquet(tmp_path / f"part.{index}.parquet")
    (tmp_path / "_temporary").mkdir()
    FRAME.to_parquet(tmp_path / "_temporary/part.0.parquet")
    assert_array_equal(open_and_read(tmp_path), X)
    assert_array_equal(open_and_read(tmp_path / "part.1*.parquet"), np.r_[X[100:200], X[1_000:]])


def test_parquet_types_and_nulls(tmp_path):
    first = {"a": pa.array([1, None], "int8"), "b": [True, None], "text": ["x", "y"]}
    pq.write_table(pa.table(first), tmp_path / "0.parquet")
    pq.write_table(pa.table({"b": [False], "a": [0.1]}), tmp_path / "1.parquet")
    assert_array_equal(
        open_and_read(tmp_path, columns=["a", "b"]), [[1, 1], [np.nan, np.nan], [0.1, 0]]
    )
    with pytest.raises(DataError, match=r"1\.parquet has no column 'text'"):
        open_test_source(tmp_path)
    pq.write_table(pa.table({"a": [1]}), tmp_path / "2.parquet")
    with pytest.raises(DataError, match=r"2\.parquet has no column 'b'"):
        open_test_source(tmp_path, columns=["a", "b"])


def test_parquet_resumes_after_a_failed_read(tmp_path, small_blocks, monkeypatch):
    FRAME.to_parquet(url := f"memory:/{tmp_path}/a.parquet", row_group_size=500)
    failures = [ConnectionResetError("connection reset")]
    original_iter_batches = pq.ParquetFile.iter_batches

    def iter_batches_with_failure(*args, **options):
        for batch in original_iter_batches(*args, **options):
            yield batch
            if failures:
                raise failures.pop()

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", iter_batches_with_failure)
    assert_array_equal(open_and_read(url), X)
    assert not failures


def test_modified_corrupt_or_deleted_parquet_raises(tmp_path):
    FRAME.to_parquet(path := tmp_path / "a.parquet")
    source = open_test_source(path)
    FRAME[:10].to_parquet(path)
    assert open_test_source(path).compute_fingerprint(threaded.get) != source.compute_fingerprint(
        threaded.get
    )
    with pytest.raises(DataError, match="changed during the run"):
        read_features(source)
    path.write_bytes(b"junk")
    with pytest.raises(DataError, match="Could not read the Parquet file"):
        open_test_source(path)
    path.unlink()
    with pytest.raises(DataError, match="cannot see"):
        read_features(source)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.npz", "numpy.load"),
        ("a.npy", "does not exist"),
        ("a.parquet", "does not exist"),
        ("notes", "Could not read the Parquet file"),
    ],
)
def test_unreadable_path_raises(name, message, tmp_path):
    for existing_name in ("notes", "a.npz"):
        (tmp_path / existing_name).write_text("hello")
    with pytest.raises(DataError, match=message):
        open_test_source(tmp_path / name)
