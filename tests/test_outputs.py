"""Outputs replace only kdask's own files of the same kind, and a failed run changes nothing."""

import os
import stat
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from click.testing import CliRunner
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.spec import AbstractBufferedFile
from sklearn.datasets import make_blobs

import kdask
from kdask.cli import main

POINTS, EXPECTED = make_blobs([60, 40, 20], centers=[(0, 0), (15, 0), (0, 15)], random_state=0)
FRAME = pd.DataFrame(POINTS, columns=["x", "y"])
LABEL_NAMES = ["labels.csv", "labels.parquet", "labels.zarr"]
RECOMMEND = "recommend data.parquet --criteria calinski_harabasz --overwrite"
REPORT = '<!doctype html><html lang="en"><head><meta name="generator" content="kdask 1">'


class BlobFile(AbstractBufferedFile):
    """Commits on close, even after an error, as Azure's files do."""

    def _initiate_upload(self):
        self.blocks = []

    def _upload_chunk(self, final=False):
        self.blocks.append(self.buffer.getvalue())
        if final:
            MemoryFileSystem().pipe_file(self.path, b"".join(self.blocks))


class BlobFileSystem(MemoryFileSystem):
    protocol = "blob"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("blob://"))

    def _open(self, path, mode="rb", **options):
        if "w" in mode and "data" not in options:
            return BlobFile(self, path, mode)
        return super()._open(path, mode, **options)


fsspec.register_implementation("blob", BlobFileSystem)


@pytest.fixture(scope="module")
def rec():
    """Return the recommendation that the tests write."""
    return kdask.recommend(FRAME, [2, 3], criteria=["calinski_harabasz"])


@pytest.fixture(autouse=True)
def working_directory(rec, tmp_path, monkeypatch):
    """Change to a temporary directory that contains the input and a saved result."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("kdask.io.output.label_arrays.CHUNK_ROWS", 50)
    FRAME.to_parquet("data.parquet")
    rec.save("result.json")


def run_command(line, status=0):
    """Run `kdask` with the arguments in `line`, assert its exit `status`, and return its output."""
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def write_labels(location, options="", status=0):
    """Run `kdask predict` into `location`, assert its exit `status`, and return its output."""
    return run_command(
        f"predict result.json data.parquet --labels {location} --overwrite {options}", status
    )


def read_files(location="."):
    """Return the content of every file under `location`, keyed by path."""
    fs, root = fsspec.url_to_fs(location)
    return {path: fs.cat_file(path) for path in fs.find(root)}


def assert_refused(location):
    """Assert that writing labels to `location` exits with status 2 and changes no file."""
    before = read_files()
    assert "never replaced" in write_labels(location, status=2)
    assert read_files() == before


@pytest.mark.parametrize(
    "content",
    [
        "x,y\n1,2\n",
        '{"x": {"0": 1.5}, "kind": "kdask.Recommendation"}',
        '<!doctype html><html lang="en"><head><title>Notes · kdask</title>',
    ],
)
def test_save_and_to_html_keep_other_files(rec, content):
    Path("data.txt").write_text(content)
    for write in (rec.save, rec.to_html):
        with pytest.raises(FileExistsError, match="never replaced"):
            write("data.txt")
    assert Path("data.txt").read_text() == content


def test_results_and_reports_replace_only_their_own_kind(rec):
    Path("report.html").touch()
    rec.to_html("report.html")
    run_command("show result.json --report report.html --overwrite")
    with pytest.raises(FileExistsError, match="not provably a report"):
        rec.to_html("result.json")
    with pytest.raises(FileExistsError, match="not provably a result"):
        rec.save("report.html")


@pytest.mark.parametrize("name", ["result.json", *LABEL_NAMES])
def test_replaced_files_keep_their_permissions(rec, name):
    write = rec.save if name == "result.json" else write_labels
    write(name)
    paths = list(read_files(name))
    for path in paths:
        os.chmod(path, 0o640)
    write(name)
    assert {stat.S_IMODE(os.stat(path).st_mode) for path in paths} == {0o640}


def test_save_writes_through_a_symbolic_link(rec):
    Path("latest.json").symlink_to("result.json")
    rec.choose(2).save("latest.json")
    assert kdask.load("result.json").k == 2


def test_csv_that_resembles_labels_is_kept():
    Path("mine.csv").write_text('"file","row","cluster"\n"data.parquet",0,2\n')
    assert_refused("mine.csv")
    write_labels("labels.csv")
    with open("labels.csv", "a") as file:
        file.write('"added.parquet",0,1\n')
    assert_refused("labels.csv")


def test_rewritten_parquet_labels_are_kept():
    write_labels("labels.parquet")
    table, metadata = pq.read_table("labels.parquet"), pq.read_metadata("labels.parquet").metadata
    del metadata[b"ARROW:schema"]
    pq.write_table(table.slice(1).replace_schema_metadata(metadata), "labels.parquet")
    assert_refused("labels.parquet")


def test_parquet_labels_of_0_2_0_are_replaced_unless_rewritten():
    table = pa.table({"row": [0, 1], "cluster": pa.array([0, 0], pa.int32())})
    table = table.replace_schema_metadata({"kdask": "labels"})
    pq.write_table(table, "labels.parquet", use_dictionary=["file", "cluster"])
    pq.write_table(pq.read_table("labels.parquet"), "mine.parquet")
    assert_refused("mine.parquet")
    write_labels("labels.parquet")
    assert pd.read_parquet("labels.parquet").cluster.tolist() == EXPECTED.tolist()


def test_edited_zarr_labels_are_kept():
    write_labels("labels.zarr")
    zarr.open_array("labels.zarr")[0] = 7
    assert_refused("labels.zarr")


def test_a_file_that_appears_during_the_run_is_kept(rec, monkeypatch):
    def recommend(*_, **__):
        Path("new.json").write_text("mine")
        return rec

    monkeypatch.setattr("kdask.api.recommend", recommend)
    run_command(f"{RECOMMEND} --output new.json", status=2)
    assert Path("new.json").read_text() == "mine"


@pytest.mark.parametrize("name", ["labels.csv", "labels.parquet"])
def test_failed_labeling_commits_nothing_to_a_blob_store(name, tmp_path):
    root = f"blob://{tmp_path.name}"
    write_labels(f"{root}/{name}")
    before = read_files(root)
    FRAME.assign(x=np.nan).to_parquet("data.parquet")
    assert "NaN" in write_labels(f"{root}/{name}", status=2)
    assert read_files(root) == before


@pytest.mark.parametrize("name", LABEL_NAMES)
@pytest.mark.parametrize("protocol", ["file", "memory"])
def test_failed_publication_restores_every_output(rec, name, protocol, tmp_path, monkeypatch):
    root = f"{protocol}://{tmp_path}/out"
    line = f"{RECOMMEND} --labels {root}/{name} --report {root}/r.html --output {root}/r.json"
    monkeypatch.setattr("kdask.api.recommend", lambda *_, **__: rec)
    monkeypatch.setattr(kdask.Recommendation, "to_html", lambda self, title: f"{REPORT}{self.k}")
    run_command(line)
    before = read_files(root)

    owner, method = (os, "replace") if protocol == "file" else (MemoryFileSystem, "cp_file")
    transfer = getattr(owner, method)

    def fail_on_result(*arguments):
        if str(arguments[-1]).endswith("/r.json"):
            raise OSError("no space left")
        return transfer(*arguments)

    monkeypatch.setattr(owner, method, fail_on_result)
    monkeypatch.setattr("kdask.api.recommend", lambda *_, **__: rec.choose(2))
    assert "no space left" in run_command(line, status=1)
    assert read_files(root) == before


@pytest.mark.parametrize("name", LABEL_NAMES)
@pytest.mark.parametrize("protocol", ["file", "memory"])
def test_output_paths_are_not_glob_patterns(name, protocol, tmp_path):
    root = f"{protocol}://{tmp_path}"
    write_labels(f"{root}/run1/{name}")
    expected = read_files(f"{root}/run1")
    write_labels(f"{root}/run[1]/{name}", "--k 2")
    write_labels(f"{root}/run[1]/{name}")
    assert read_files(f"{root}/run1") == expected
    assert len(read_files(f"{root}/run[1]")) == len(expected)


def test_azure_containers_and_accounts_are_separate_locations(monkeypatch):
    # The in-memory file system takes Azure's protocol, so the input is merely missing.
    monkeypatch.setattr("fsspec.core.filesystem", lambda *_, **__: MemoryFileSystem())
    monkeypatch.setattr("fsspec.core.get_filesystem_class", lambda _: MemoryFileSystem)
    line = "predict missing.json abfss://raw@a.invalid/t --labels abfss://{}.invalid/t/l.parquet"
    assert "overlaps" in run_command(line.format("raw@a"), status=2)
    for authority in ("gold@a", "raw@b"):
        assert "missing.json" in run_command(line.format(authority), status=2)


def test_include_rows_reaches_the_result_file(rec, monkeypatch):
    monkeypatch.setattr("kdask.api.recommend", lambda *_, **__: rec)
    for option, include_rows in (("", False), ("--include-rows", True)):
        run_command(f"{RECOMMEND} --output cli.json {option}")
        rec.save("result.json", include_rows=include_rows)
        assert Path("cli.json").read_bytes() == Path("result.json").read_bytes()
    assert "needs --output" in run_command(f"{RECOMMEND} --include-rows", status=2)
