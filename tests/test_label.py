"""`Recommendation.label` and --labels: row identity, alignment and output files."""

import os
import uuid

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs

import kdask
from kdask.cli import main

X, TRUE_LABELS = make_blobs(
    [60, 40, 20], centers=[(0, 0, 20), (15, 0, 0), (0, 15, 5)], random_state=0
)
IDS = ["=1+1", "@x", *(f"C{i:03}" for i in range(118))]
NUMERIC_FRAME = pd.DataFrame(X, columns=list("abc"))
FRAME = NUMERIC_FRAME.assign(customer=IDS)
FAST_OPTIONS = {"k_values": [2, 3], "criteria": ["calinski_harabasz"], "standardize": False}


@pytest.fixture(scope="module")
def rec():
    """Return a recommendation fitted on `FRAME`, with `customer` as the ID column."""
    return kdask.recommend(FRAME, id_column="customer", **FAST_OPTIONS)


@pytest.fixture
def working_directory(rec, tmp_path, monkeypatch):
    """Change to a temporary directory with `result.json` and a two-file Parquet dataset, `data`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("kdask.io.output.label_tables.PARTITION_ROWS", 10)
    monkeypatch.setattr("kdask.io.output.label_tables.PARTITIONS_PER_COMPUTE", 4)
    os.mkdir("data")
    FRAME[:50].to_parquet("data/a.parquet", row_group_size=10)
    FRAME[50:].to_parquet("data/b.parquet", row_group_size=10)
    rec.save("result.json")


def run_cli(line, status=0):
    """Run `kdask` with the arguments in `line`, assert its exit `status`, and return its output."""
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_label_returns_series_aligned_with_frame(rec):
    frame = FRAME.set_axis(np.arange(120) * 7)
    expected = pd.Series(TRUE_LABELS, frame.index, "int32", "cluster")
    pd.testing.assert_series_equal(rec.label(frame[::-1]), expected[::-1])
    dask_frame = dd.from_pandas(frame, npartitions=4)
    dask_frame = dask_frame[dask_frame.a > 0]
    assigned = dask_frame.assign(cluster=rec.label(dask_frame)).compute()
    pd.testing.assert_series_equal(assigned.cluster, expected[frame.a > 0])


@pytest.mark.parametrize(
    "select",
    [
        lambda frame: frame,
        lambda frame: frame[["a", "b", "c"]],
        lambda frame: frame[frame.truth != 1],
        lambda frame: frame[["a", "b", "c"]].optimize(),
    ],
    ids=["all", "projected", "filtered", "fused"],
)
def test_labels_align_with_parquet_frame(rec, select, tmp_path):
    frame = FRAME.assign(truth=TRUE_LABELS, cluster="old", unused=0, text="x")
    for index in range(6):
        frame[index::6].to_parquet(tmp_path / f"{index}.parquet", index=False)
    expected = dict(zip(frame.a, TRUE_LABELS, strict=True))
    dask_frame = select(dd.read_parquet(tmp_path))
    labels = rec.label(dask_frame)
    for result in (
        dask_frame.assign(cluster=labels),
        dask_frame.assign(cluster=labels)[["a", "cluster"]],
    ):
        result = result.compute()
        assert len(result) == len(dask_frame)
        assert_array_equal(result.cluster, result.a.map(expected))
    assert sorted(dask_frame[labels == 0].a.compute()) == sorted(frame.a[frame.truth == 0])


def test_labels_align_with_nondeterministic_row_order(rec):
    dask_frame = dd.from_pandas(FRAME, npartitions=3)
    dask_frame = dask_frame.map_partitions(
        lambda partition: partition.sample(frac=1), meta=FRAME[:0]
    )
    assert_array_equal(rec.label(dask_frame).compute().sort_index(), TRUE_LABELS)


def test_file_labels_have_ids_or_file_and_row(rec, working_directory):
    labels = rec.label("data").compute()
    assert labels.to_dict("list") == {"customer": IDS, "cluster": TRUE_LABELS.tolist()}
    NUMERIC_FRAME[:50].to_csv("1.csv", index=False)
    NUMERIC_FRAME[50:].to_csv("2.csv", index=False)
    assert rec.label("*.csv").compute().to_dict("list") == {
        "file": ["1.csv"] * 50 + ["2.csv"] * 70,
        "row": [*range(50), *range(70)],
        "cluster": TRUE_LABELS.tolist(),
    }


@pytest.mark.parametrize("name", ["labels.parquet", "labels.csv", "memory://labels.parquet"])
def test_label_format_follows_suffix_and_replacement_needs_overwrite(name, working_directory):
    run_cli(f"predict result.json data --labels {name} --k 2")
    assert "--overwrite" in run_cli(f"predict result.json data --labels {name}", status=2)
    run_cli(f"predict result.json data --labels {name} --overwrite")
    is_csv = name.endswith("csv")
    written = pd.read_csv(name) if is_csv else pd.read_parquet(name)
    ids = ["'=1+1", "'@x", *IDS[2:]] if is_csv else IDS
    assert (written.customer.tolist(), written.cluster.tolist()) == (ids, TRUE_LABELS.tolist())


def test_csv_ids_that_cannot_run_as_formulas_are_unchanged(working_directory):
    ids = ["-Kx1_b", "+49 30 1234", "'a", "007", 'a\\b"c', " a,\nb", *IDS[6:]]
    FRAME.assign(customer=ids).to_parquet("new.parquet")
    assert "apostrophe" not in run_cli("predict result.json new.parquet --labels memory://ids.csv")
    assert pd.read_csv("memory://ids.csv").to_dict("list") == {
        "customer": ids,
        "cluster": TRUE_LABELS.tolist(),
    }


@pytest.mark.parametrize("formula", ["=A1", "@x", "-cmd|a!b", "+SUM(A1)", " =1", "\t1"])
def test_escaped_csv_ids_have_an_exact_join_key(formula, working_directory):
    ids = ["'a", *IDS[2:], formula]
    FRAME.assign(customer=ids).to_parquet("new.parquet", row_group_size=10)
    assert "'file', 'row'" in run_cli("predict result.json new.parquet --labels labels.csv --quiet")
    written = pd.read_csv("labels.csv")
    assert written.customer.iloc[-1] == f"'{formula}"
    assert written.customer.str.removeprefix("'").tolist() == ids
    assert written.row.tolist() == list(range(len(ids)))


def test_failed_predict_keeps_earlier_labels(working_directory):
    run_cli("predict result.json data --labels out/labels.csv")
    FRAME.assign(a=np.nan).to_parquet("data/c.parquet")
    run_cli("predict result.json data --labels out/labels.csv --overwrite", status=2)
    assert sorted(os.listdir("out")) == [".labels.csv.kdask", "labels.csv"]
    assert_array_equal(pd.read_csv("out/labels.csv").cluster, TRUE_LABELS)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("data --labels labels.xlsx", "must end in"),
        ("data/*.parquet --output data/a.parquet", "one of the files"),
        ("data/*.parquet --labels data/new.parquet", "would become"),
        ("d*a --labels data/new.parquet", "would become"),
        ("links --labels data/a.parquet", "one of the files"),
        ("data/a.parquet --labels data/b.parquet", "not provably labels"),
        ("data --labels user.csv", "not provably labels"),
        ("data --output user.csv", "not provably a result"),
        ("data --report result.json", "not provably a report"),
    ],
)
def test_only_earlier_outputs_are_replaced(line, message, working_directory):
    os.mkdir("links")
    os.symlink("../data/a.parquet", "links/a.parquet")
    FRAME.assign(cluster=TRUE_LABELS)[["customer", "cluster"]].to_csv("user.csv", index=False)
    assert message in run_cli(f"recommend {line} --overwrite", status=2)


def test_stored_index_identifies_rows(tmp_path):
    FRAME.set_index("customer").to_parquet(path := tmp_path / "a.parquet")
    labels = kdask.recommend(X, **FAST_OPTIONS).label(path).compute()
    assert labels.to_dict("list") == {"customer": IDS, "cluster": TRUE_LABELS.tolist()}


def test_uuids_identify_rows(tmp_path):
    ids = [uuid.UUID(int=row) for row in range(len(X))]
    NUMERIC_FRAME.assign(customer_id=ids).to_parquet(path := tmp_path / "a.parquet")
    labels = kdask.recommend(path, **FAST_OPTIONS).label(path).compute()
    assert labels["customer_id"].tolist() == list(map(str, ids))


def test_predict_matches_columns_or_raises():
    numbered = pd.DataFrame(X)
    rec = kdask.recommend(numbered, **FAST_OPTIONS)
    assert_array_equal(rec.predict(numbered[[2, 0, 1]]), TRUE_LABELS)
    with pytest.raises(kdask.DataError, match="lacks: '0'"):
        rec.predict(numbered.set_axis([1, 2, 3], axis=1))
    with pytest.raises(kdask.DataError, match="by label or by position"):
        kdask.recommend(X, **FAST_OPTIONS).predict(numbered[[2, 0, 1]])
    rec = kdask.recommend(NUMERIC_FRAME, columns=list("cba"), **FAST_OPTIONS)
    with pytest.raises(kdask.DataError, match="could be in either"):
        rec.predict(X)
