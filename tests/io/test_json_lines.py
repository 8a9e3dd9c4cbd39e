"""JSON Lines files: types, embeddings, nested keys, compression and errors."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from kdask import DataError
from tests.io.reading import (
    make_matrix,
    open_and_read,
    open_test_source,
    read_features,
    read_metadata_columns,
)

X = make_matrix(60, 3, "float64")
RECORDS = pd.DataFrame(X, columns=list("abc")).to_dict("records")


def encode_lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()


@pytest.fixture
def write_lines(tmp_path):
    def write(records):
        (path := tmp_path / "a.jsonl").write_bytes(encode_lines(records))
        return path

    return write


@pytest.mark.parametrize(
    ("name", "convert"),
    [
        ("a.ndjson", bytes),
        ("a.json", lambda text: text.rstrip()),
        ("a.jsonl.gz", gzip.compress),
        ("a.jsonl", lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n")),
        ("a.jsonl", lambda text: text.decode().encode("utf-16")),
    ],
)
def test_encodings_give_same_rows(tmp_path, name, convert):
    (tmp_path / name).write_bytes(convert(encode_lines(RECORDS)))
    assert_array_equal(open_and_read(tmp_path / name), X)


@pytest.mark.parametrize("scan_bytes", [1, 6, 7, 8, 50])
def test_each_line_belongs_to_one_range(write_lines, monkeypatch, scan_bytes):
    monkeypatch.setattr("kdask.io.tables.json_lines.SCAN_BYTES", scan_bytes)
    monkeypatch.setattr("kdask.io.tables.json_lines.BLOCK_BYTES", 10)
    rows = [[i, 1] for i in range(12)]
    assert open_and_read(write_lines(rows)).tolist() == rows


def test_embedding_lists_are_clustered(write_lines, monkeypatch):
    monkeypatch.setattr("kdask.io.tables.json_lines.BLOCK_BYTES", 1)
    vectors = [[0, 0, 1], *X.tolist(), None]
    records = [
        {"vector": vector, "tokens": [7] * (i + 1), "tags": ["x"], "extra": [1, "x", {}][i % 3]}
        for i, vector in enumerate(vectors)
    ]
    assert_array_equal(open_and_read(write_lines(records)), [*vectors[:-1], [np.nan] * 3])


def test_quoted_embedding_is_parsed_and_quoted_keys_are_not(write_lines):
    records = [{"v": ["0.5", "2"], "keys": ["1", "2"]}, {"v": ["n/a", 1.5], "keys": ["3", "4"]}]
    assert_array_equal(open_and_read(write_lines(records)), [[0.5, 2], [np.nan, 1.5]])


def test_nested_absent_and_quoted_numbers(write_lines):
    records = [
        {"a": "1.5", "point": {"x": 1}},
        {"point": {"x": float("nan")}, "a": "n/a"},
        {"a": 2, "point": None, "late": 3},
    ]
    source = open_test_source(write_lines(records))
    assert source.names == ("a", "point.x", "late")
    expected = [[1.5, 1, np.nan], [np.nan] * 3, [2, np.nan, 3]]
    assert_array_equal(read_features(source), expected)


@pytest.mark.parametrize("ids", [[2**53 + 1, 5], ["007", "NA"], ["2024-01-02", "2024-01-03"]])
def test_ids_are_exact(write_lines, ids):
    source = open_test_source(write_lines({"id": i, "x": 0.5} for i in ids), id_column="id")
    assert read_metadata_columns(source)["id"].to_pylist() == ids


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", encode_lines(RECORDS)[:-9], "is not JSON Lines: .* in the line"),
        ("a.jsonl", json.dumps(RECORDS).encode(), "array of objects"),
        ("a.json", pd.DataFrame(X).to_json().encode(), "one JSON document"),
        ("a.jsonl", encode_lines([*RECORDS, {"a": "12 kg"}]), "'a' .* but also '12 kg'"),
        ("a.jsonl", encode_lines([*RECORDS, {"a": [1, "x"]}]), "'a' .* both lists and"),
        ("a.jsonl", encode_lines([{"v": [0.5]}, {"v": [1.5]}, {"v": "x"}]), "list of numbers"),
        ("a.jsonl", b"\n\n", "has no rows"),
    ],
    ids=["truncated", "array", "document", "text", "list", "embedding", "empty"],
)
def test_error_names_cause(tmp_path, name, text, message):
    (tmp_path / name).write_bytes(text)
    with pytest.raises(DataError, match=message):
        open_and_read(tmp_path / name)
