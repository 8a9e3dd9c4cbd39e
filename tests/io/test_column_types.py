"""IDs are read exactly, unused columns may have any type, and batches are sized when decoded."""

from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import kdask
from kdask.io.projection import BATCH_BYTES
from tests.io.reading import make_matrix, open_and_read, open_test_source, read_metadata_columns

ROW_COUNT = 60
X = make_matrix(ROW_COUNT, 2, "float64")
FRAME = pd.DataFrame(X, columns=["a", "b"])
DECIMALS = [Decimal(10**17 + index) + Decimal("0.25") for index in range(ROW_COUNT)]
WIDE_INTEGERS = [2**127 - 1 - index for index in range(ROW_COUNT)]
FAR_DATES = [datetime(9999, 12, 31) - timedelta(index) for index in range(ROW_COUNT)]
INT96 = {"use_deprecated_int96_timestamps": True, "store_schema": False}


def make_table(**columns):
    """Return `FRAME` as an Arrow table with the extra `columns`."""
    return pa.table({**columns, "a": X[:, 0], "b": X[:, 1]})


def recommend(data, **options):
    """Run a minimal `kdask.recommend` on `data`."""
    return kdask.recommend(data, [2], criteria=["silhouette"], **options)


@pytest.mark.parametrize(
    ("ids", "write_options"),
    [
        (pa.array(DECIMALS, pa.decimal128(38, 10)), {}),
        (pa.array([Decimal(10**30 + index) for index in range(ROW_COUNT)]), {}),
        (pa.array(FAR_DATES), INT96),
        (pa.array(10**18 + np.arange(ROW_COUNT), pa.timestamp("ns")), INT96),
    ],
    ids=["decimal", "wide decimal", "far INT96", "nanosecond INT96"],
)
def test_parquet_labels_have_exact_ids(ids, write_options, tmp_path):
    pq.write_table(make_table(key=ids), path := tmp_path / "a.parquet", **write_options)
    rec = recommend(path, id_column="key")
    assert rec.label(path).compute()["key"].tolist() == ids.to_pylist()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pa.array(FAR_DATES, pa.timestamp("ms")), pa.array(FAR_DATES, pa.timestamp("us"))),
        (pa.array(DECIMALS), pa.array(2**62 + np.arange(ROW_COUNT))),
        (pa.array([2**64 - 1] * ROW_COUNT, pa.uint64()), pa.array([-1] * ROW_COUNT)),
        (pa.array([2**62 + 1] * ROW_COUNT), pa.array([1.0] * ROW_COUNT)),
    ],
)
def test_ids_of_different_types_in_two_files(first, second, tmp_path):
    pq.write_table(make_table(key=first), tmp_path / "0.parquet")
    pq.write_table(make_table(key=second), tmp_path / "1.parquet")
    ids = read_metadata_columns(open_test_source(tmp_path, id_column="key"))["key"]
    assert ids.to_pylist() == first.to_pylist() + second.to_pylist()


@pytest.mark.parametrize("ids", [DECIMALS, WIDE_INTEGERS])
def test_ids_in_memory_are_exact(ids):
    series = pl.Series("key", ids, pl.Int128 if ids is WIDE_INTEGERS else None)
    for data in (FRAME.assign(key=ids), pl.from_pandas(FRAME).with_columns(series)):
        assert (
            read_metadata_columns(open_test_source(data, id_column="key"))["key"].to_pylist() == ids
        )
        assert len(recommend(data, id_column="key").label(data)) == ROW_COUNT


def test_stored_range_index(tmp_path, small_blocks):
    frame = FRAME.set_axis(pd.RangeIndex(2**60, 2**60 + 3 * ROW_COUNT, 3, name="customer"))
    frame[:35].to_parquet(tmp_path / "0.parquet", row_group_size=20)
    frame[35:].to_parquet(tmp_path / "1.parquet")
    labels = recommend(tmp_path).label(tmp_path).compute()
    assert labels["customer"].tolist() == frame.index.tolist()
    for data in (tmp_path, pa.table(frame)):
        source = open_test_source(data, id_column="customer")
        assert source.names == ("a", "b")
        assert read_metadata_columns(source)["customer"].to_pylist() == frame.index.tolist()
    assert open_test_source(pa.table(frame)[5:]).metadata_schema is None


def test_unusual_polars_types_that_are_not_clustered(tmp_path):
    frame = pl.from_pandas(FRAME).with_columns(
        wide=pl.Series(WIDE_INTEGERS, dtype=pl.Int128),
        unsigned=pl.Series(WIDE_INTEGERS, dtype=pl.UInt128),
        nested=pl.Series([[1]] * ROW_COUNT, dtype=pl.List(pl.Int128)),
    )
    frame.write_parquet(tmp_path / "a.parquet")
    objects = pl.Series("objects", [object()] * ROW_COUNT, pl.Object)
    for data in (frame.with_columns(objects), tmp_path / "a.parquet"):
        assert recommend(data, columns=["a", "b"]).n_rows == ROW_COUNT
    assert_array_equal(
        open_and_read(frame, columns=["wide"]).ravel(), np.array(WIDE_INTEGERS, float)
    )


def test_unusual_arrow_and_pandas_types_that_are_not_clustered():
    index = np.arange(ROW_COUNT)
    table = make_table(
        wide=pa.array([Decimal(10**30)] * ROW_COUNT),
        interval=pa.array([(1, 2, 3)] * ROW_COUNT, pa.month_day_nano_interval()),
        duration=pa.array(index, pa.duration("s")),
        time=pa.array(index, pa.time64("ns")),
        far=pa.array(index + 10**13, pa.timestamp("s")),
        runs=pa.RunEndEncodedArray.from_arrays([ROW_COUNT], ["x"]),
        views=pa.array([[1.0]] * ROW_COUNT, pa.list_view(pa.float64())),
        pairs=pa.array([[("x", 1)]] * ROW_COUNT, pa.map_(pa.string(), pa.int8())),
        codes=pa.array(index % 2).dictionary_encode(),
    )
    frame = FRAME.assign(
        wide=WIDE_INTEGERS,
        complex=index * 1j,
        period=pd.period_range("2020", periods=ROW_COUNT, freq="M"),
        interval=pd.interval_range(0, ROW_COUNT),
        sets=[{1}] * ROW_COUNT,
    )
    for data in (table, frame):
        assert recommend(data, columns=["a", "b"]).n_rows == ROW_COUNT
    with pytest.raises(kdask.DataError, match="'complex' holds complex numbers"):
        open_test_source(frame[["a", "complex"]])


def measure_peak_arrow_bytes(source):
    """Return the peak Arrow allocation while the batches of `source` are read."""
    baseline, peak, row_count = pa.total_allocated_bytes(), 0, 0
    for part in source.plan_partitions(1)[1]:
        for batch in part:
            peak = max(peak, pa.total_allocated_bytes() - baseline)
            row_count += len(batch.features)
    assert row_count == source.n_rows
    return peak


@pytest.mark.parametrize("store_schema", [False, True])
def test_repeated_text_is_decoded_in_bounded_batches(store_schema, tmp_path):
    codes = (np.arange(40_000) // 20_000).astype("int8")
    text = pa.DictionaryArray.from_arrays(codes, ["short", "long " * 2_000])  # 200 MB decoded
    table = pa.table({"x": codes, "text": text})
    pq.write_table(table, tmp_path / "a.parquet", store_schema=store_schema)
    for data in (tmp_path / "a.parquet", table):
        assert measure_peak_arrow_bytes(open_test_source(data)) < 4 * BATCH_BYTES


def test_list_past_the_column_limit_is_refused_from_the_footer(tmp_path, monkeypatch):
    zeros = pa.FixedSizeListArray.from_arrays(np.zeros(2**21, "float32"), 2**21)
    pq.write_table(pa.table({"vector": zeros}), tmp_path / "a.parquet")
    monkeypatch.delattr(pq.ParquetFile, "iter_batches")
    with pytest.raises(kdask.DataError, match="2,097,152 columns"):
        open_test_source(tmp_path / "a.parquet")
