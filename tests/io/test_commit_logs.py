"""Directories in which a Spark or Databricks log says which files are committed."""

import json
from urllib.parse import quote

import fsspec
import pandas as pd
import pytest

from kdask import DataError
from tests.io.reading import open_and_read


def write_file(path, text):
    """Write `text` to the path or URL `path`."""
    with fsspec.open(path, "w") as file:
        file.write(text)


def write_parts(directory, names):
    """Write one row to each file: its index in `names`."""
    for index, name in enumerate(names):
        with fsspec.open(f"{directory}/{name}", "wb") as file:
            file.write(pd.DataFrame({"index": [index]}).to_parquet())


def write_batch(directory, batch, added, deleted=()):
    """Write the Spark log file `batch`, which commits `added` and removes `deleted`."""
    entries = [
        json.dumps({"path": f"s3a://moved/since/{quote(name, '/=')}", "action": action})
        for action, names in (("add", added), ("delete", deleted))
        for name in names
    ]
    write_file(f"{directory}/_spark_metadata/{batch}", "\n".join(["v1", *entries]))


def read_indices(location):
    """Return the index that `write_parts` stored in each file that is read at `location`."""
    return sorted(open_and_read(location).ravel())


@pytest.fixture(params=["", "memory:/"], ids=["path", "url"])
def directory(request, tmp_path):
    return f"{request.param}{tmp_path}/base/sink"


def test_spark_log_with_compaction(directory):
    names = [f"day=a {index % 2}%/part-{index}.parquet" for index in range(6)]
    write_parts(directory, names)
    write_batch(directory, "8", [names[5]])  # superseded by the compact file
    write_batch(directory, "9.compact", names[:3])
    write_batch(directory, "10", [names[3]], deleted=[names[2]])
    write_batch(directory, ".11.tmp", [names[4]])
    base = directory.removesuffix("/sink")
    for location in (directory, base, f"{directory}/*/*.parquet", f"{base}/*/*/*.parquet"):
        assert read_indices(location) == [0, 1, 3]
    assert read_indices(f"{directory}/day=a 1%") == [1, 3]
    assert read_indices(f"{directory}/{names[4]}") == [4]


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ({"0": ["a.parquet", "gone.parquet"]}, r"lacks 1 of the files.*gone\.parquet"),
        ({"0": ["a.parquet"], "2": []}, "lacks a batch between 0 and 2"),
        ({"0": []}, "no committed files"),
    ],
)
def test_incomplete_spark_sink_is_refused(batches, message, directory):
    write_parts(directory, ["a.parquet"])
    for batch, added in batches.items():
        write_batch(directory, batch, added)
    with pytest.raises(DataError, match=message):
        open_and_read(directory)


def test_databricks_markers(directory):
    # Committed, its failed task attempt, never committed, overwritten, and with vacuumed markers.
    transactions = [2, 2, 3, 1, 0]
    names = [f"part-{index}-tid-{tid}-x-c000.parquet" for index, tid in enumerate(transactions)]
    partition = f"{directory}/day=1"
    write_parts(partition, names)
    for tid in (1, 2, 3):
        write_file(f"{partition}/_started_{tid}", "")
    write_file(f"{partition}/_committed_1", json.dumps({"added": [names[3]], "removed": []}))
    write_file(f"{partition}/_committed_2", json.dumps({"added": names[:1], "removed": names[3:4]}))
    for location in (directory, partition, f"{directory}/*/part-*"):
        assert read_indices(location) == [0, 4]
    write_file(f"{partition}/_committed_2", '{"added": [')
    with pytest.raises(DataError, match=r"commit log .*_committed_2"):
        open_and_read(directory)
