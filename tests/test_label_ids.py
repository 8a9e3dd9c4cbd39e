"""IDs in labels equal the input's IDs, in the lazy frame and in Parquet and CSV files."""

import csv
from datetime import date, datetime, timedelta
from decimal import Decimal

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from sklearn.datasets import make_blobs

import kdask
from kdask.cli import main

POINTS, EXPECTED = make_blobs([40, 20], centers=[(0, 0), (15, 0)], random_state=0)
FRAME = pd.DataFrame(POINTS, columns=["x", "y"])
ROWS = range(len(FRAME))
FAR_TIMES = [datetime(9999, 12, 31) - timedelta(days=row, microseconds=row) for row in ROWS]
IDS = {
    "decimal": pa.array([Decimal(10**17 + row) for row in ROWS], pa.decimal128(38, 10)),
    "wide integer": pa.array([Decimal(10**30 + row) for row in ROWS], pa.decimal128(38, 0)),
    "uint64": pa.array([2**64 - 1 - row for row in ROWS], pa.uint64()),
    "nullable int64": pa.array([2**62 + row if row else None for row in ROWS]),
    "leading zeros": pa.array([f"{row:05}" for row in ROWS]),
    "date": pa.array([date(1, 1, 1) + timedelta(row) for row in ROWS]),
    "far timestamp": pa.array(FAR_TIMES),
    "time zone": pa.array([10**18 + row for row in ROWS], pa.timestamp("ns", "Asia/Tokyo")),
}


@pytest.fixture(scope="module")
def rec():
    """Return a recommendation whose ID column is `key`."""
    frame = FRAME.assign(key=[f"k{row}" for row in ROWS])
    return kdask.recommend(frame, [2], criteria=["calinski_harabasz"], id_column="key")


@pytest.fixture(autouse=True)
def working_directory(rec, tmp_path, monkeypatch):
    """Change to a temporary directory that contains `result.json`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("kdask.io.output.label_tables.PARTITION_ROWS", 20)
    rec.save("result.json")


def write_input(ids, **options):
    """Write `FRAME` with `ids` as its `key` column to `data.parquet`, with writer `options`."""
    table = pa.table({"key": ids, **FRAME})
    pq.write_table(table, "data.parquet", row_group_size=20, **options)


def write_labels(input_name, labels_name):
    """Run `kdask predict` on `input_name`, writing to `labels_name`."""
    result = CliRunner().invoke(
        main, ["predict", "result.json", input_name, "--labels", labels_name]
    )
    assert result.exit_code == 0, result.output


def read_csv_ids():
    """Return the `key` column of `labels.csv` as unparsed text."""
    with open("labels.csv", newline="") as file:
        return [row["key"] for row in csv.DictReader(file)]


@pytest.mark.parametrize("ids", IDS.values(), ids=IDS)
def test_parquet_ids_are_exact(rec, ids):
    write_input(ids)
    lazy_ids = rec.label("data.parquet").compute()["key"]
    assert pa.array(lazy_ids).to_pylist() == ids.to_pylist()
    write_labels("data.parquet", "labels.parquet")
    assert pq.read_table("labels.parquet")["key"].to_pylist() == ids.to_pylist()
    write_labels("data.parquet", "labels.csv")
    text = pa.array([value or None for value in read_csv_ids()])
    assert text.cast(ids.type).equals(ids)


@pytest.mark.parametrize(
    "dtype", [pd.ArrowDtype(IDS["decimal"].type), object], ids=["arrow", "object"]
)
def test_decimal_ids_of_dask_frame_are_exact_in_examples(dtype):
    # Later partitions need more digits than the first, from which the type is inferred.
    ids = [Decimal(10 ** (17 + row // 30) + row) + Decimal("0.5") for row in ROWS]
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_pandas(FRAME.assign(key=pd.Series(ids, dtype=dtype)), npartitions=2)
        rec = kdask.recommend(
            frame, [2], criteria=["calinski_harabasz"], id_column="key", describe=["key"]
        )
    examples = rec.examples()
    assert len(examples) > 0
    assert list(map(Decimal, examples["key"])) == [ids[row] for row in examples["row"]]


def test_int96_ids_are_exact(rec):
    write_input(FAR_TIMES, use_deprecated_int96_timestamps=True, store_schema=False)
    assert rec.label("data.parquet").compute()["key"].tolist() == FAR_TIMES


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(1_000, 1_120, 2), pd.Index([bytes([255, row]) for row in ROWS])]
)
def test_a_stored_index_is_exact(rec, index):
    FRAME.set_axis(index.rename("key")).to_parquet("data.parquet", row_group_size=20)
    labels = rec.label("data.parquet").compute()
    assert labels.to_dict("list") == {"key": index.tolist(), "cluster": EXPECTED.tolist()}
    write_labels("data.parquet", "labels.csv")
    assert read_csv_ids() == [key.hex() if type(key) is bytes else str(key) for key in index]


@pytest.mark.parametrize("pattern", ["CORP\\user{}", "00{}", "1{:025}", "1.{}0", "{}e3"])
def test_csv_ids_are_exact(pattern):
    ids = [pattern.format(row) for row in ROWS]
    with open("data.csv", "w") as file:
        file.write("key,note,x,y\n")
        for key, (x, y) in zip(ids, POINTS, strict=True):
            file.write(f'{key},"a \\"b\\", c",{x},{y}\n')
    write_labels("data.csv", "labels.csv")
    assert read_csv_ids() == ids
