"""Frames, embedding columns, directories and table formats."""

import os

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from kdask import DataError
from tests.io.reading import (
    make_matrix,
    open_and_read,
    open_test_source,
    read_batches,
    read_features,
    read_metadata_columns,
)

X = make_matrix(40, 3)
FRAME = pd.DataFrame(X, columns=list("abc"))
MIXED = FRAME.assign(
    id=np.arange(40) + 2**60,
    text=["x", None] * 20,
    band=pd.cut(X[:, 0], 2).astype(str),
    flag=X[:, 0] > 50,
    day=pd.date_range("2020", periods=40),
).astype({"band": "category"})
EMBEDDED = pd.DataFrame({"n": range(40), "tokens": [[1], [2, 3]] * 20, "vector": list(X)})
SPARK = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


def convert_to_each_format(frame, directory):
    """Return `frame` as pandas, Dask, Arrow, polars and a Parquet file in `directory`."""
    frame.to_parquet(directory / "a.parquet", row_group_size=15)
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = dd.from_pandas(frame, npartitions=3)
    return frame, lazy, pa.table(frame), pl.from_pandas(frame), directory / "a.parquet"


def test_numeric_columns_are_features_and_others_metadata(tmp_path, small_blocks):
    for data in convert_to_each_format(MIXED, tmp_path):
        source = open_test_source(data, id_column="id", describe=["b"])
        assert (source.kind, source.names) == ("table", ("a", "c"))
        assert_array_equal(read_features(source), X[:, [0, 2]])
        assert (
            read_metadata_columns(source).to_pydict()
            == pa.table(MIXED).drop(["a", "c"]).to_pydict()
        )


def test_embedding_column_is_selected_by_default(tmp_path, small_blocks):
    fixed = pa.table({"vector": pa.FixedSizeListArray.from_arrays(X.ravel(), 3), "n": range(40)})
    for data in (
        *convert_to_each_format(EMBEDDED, tmp_path),
        fixed,
        dd.read_parquet(tmp_path / "a.parquet"),
    ):
        source = open_test_source(data)
        assert (source.kind, source.vector_column) == ("embedding", "vector")
        assert_array_equal(read_features(source), X, strict=True)
        assert read_metadata_columns(source).column_names == ["n"]
    assert_array_equal(open_and_read(EMBEDDED, columns=["vector", "n"]), np.c_[X, np.arange(40)])
    assert_array_equal(open_and_read(pa.table({"v": [None, [1.0], []]})), [[np.nan], [1], [np.nan]])


@pytest.mark.parametrize("width", [4, 5_000])
def test_spark_vectors(width, tmp_path):
    expected = np.zeros((4, width))
    expected[0, [1, 3]], expected[1] = (5, 6), np.arange(width)
    rows = [
        {"type": 0, "size": width, "indices": [1, 3], "values": [5, 6]},
        {"type": 1, "values": expected[1].tolist()},
        *[{"type": 0, "size": width, "indices": [], "values": []}] * 2,
    ]
    pq.write_table(pa.table({"v": pa.array([*rows, None], SPARK)}), path := tmp_path / "a.parquet")
    for data in (path, pd.read_parquet(path)):
        (batch,) = read_batches(source := open_test_source(data))
        assert source.sparse == (width > 4)
        values = batch.features.toarray() if source.sparse else batch.features
        assert_array_equal(values[:4], expected)
        assert np.isnan(values[4]).any()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (EMBEDDED.assign(other=list(X)), r"several embedding columns.*columns=\['vector'\]"),
        (pd.DataFrame({"v": [[1.0, 2.0], [1.0, 2.0], [3.0]]}), "row 2 has 1 values"),
        (FRAME.assign(b=[1.5, "?"] * 19 + [2, 3]), "'b' holds numbers.*to_numeric"),
        (dd.from_pandas(EMBEDDED), "lists of numbers as text.*convert-string"),
    ],
)
def test_malformed_columns_raise(data, message):
    with pytest.raises(DataError, match=message):
        open_and_read(data)


def test_suggested_conversion_of_unsupported_object_works(tmp_path):
    FRAME.to_parquet(tmp_path / "a.parquet")
    for data, conversion in [
        (FRAME.to_dict("list"), "pandas.DataFrame(data)"),
        (pl.from_pandas(FRAME).lazy(), "data.collect()"),
        (ds.dataset(tmp_path), "data.to_table()"),
        (pa.table(FRAME).to_reader(), "data.read_all()"),
    ]:
        with pytest.raises(DataError) as raised:
            open_test_source(data)
        assert conversion in str(raised.value)
        assert_array_equal(open_and_read(eval(conversion, {"pandas": pd, "data": data})), X)


@pytest.mark.parametrize("suffix", ["json", "feather", "orc"])
def test_suggested_conversion_of_unsupported_file_works(suffix, tmp_path):
    getattr(FRAME, f"to_{suffix}")(tmp_path / f"a.{suffix}")
    with pytest.raises(DataError) as raised:
        open_test_source(tmp_path / f"a.{suffix}")
    conversion = str(raised.value).partition("Pass ")[2].partition(", or save")[0]
    assert open_and_read(eval(conversion, {"pandas": pd})) == pytest.approx(X)


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "data").mkdir()
    FRAME[:10].to_parquet(tmp_path / "data/0.parquet")
    return tmp_path / "data"


def test_every_data_file_in_directory_is_read(directory, tmp_path):
    FRAME[10:20].to_parquet(directory / "1.parquet.gzip")
    FRAME[20:30].to_parquet(directory / "000002_0")
    (tmp_path / "linked").mkdir()
    FRAME[30:].to_parquet(tmp_path / "linked/3.PARQUET")
    (directory / "_source=web").symlink_to(tmp_path / "linked")
    for name in ("_SUCCESS", ".0.parquet.crc", "._0.parquet", "README.md"):
        (directory / name).write_text("no rows")
    assert_array_equal(open_and_read(directory), X)
    assert_array_equal(open_and_read(tmp_path / "d*"), X)


@pytest.mark.parametrize(
    ("name", "create_file"),
    [
        ("_2024.parquet", FRAME.to_parquet),
        ("1.csv", FRAME.to_csv),
        ("1.xlsx", FRAME.to_csv),
        ("1.parquet", lambda path: path.symlink_to("gone")),
        ("1.parquet", FRAME.assign(d=1).to_parquet),
        ("1.parquet", FRAME.astype({"a": str}).to_parquet),
        pytest.param(
            "unreadable",
            lambda path: path.mkdir(mode=0),
            marks=pytest.mark.skipif(os.geteuid() == 0, reason="root reads every directory"),
        ),
    ],
)
def test_error_names_the_unreadable_file(name, create_file, directory):
    create_file(directory / name)
    with pytest.raises(DataError, match=f"{name}|0.parquet has no column 'd'"):
        open_test_source(directory)


@pytest.mark.parametrize(
    ("kind", "log"), [("Iceberg", "metadata/v1.metadata.json"), ("Hudi", ".hoodie/1.commit")]
)
def test_unsupported_table_formats_raise(kind, log, directory, tmp_path):
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).write_text("{}")
    for path in (tmp_path, directory):
        with pytest.raises(DataError, match=kind):
            open_test_source(path)
