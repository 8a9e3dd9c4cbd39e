"""Staged writes: Zarr labels are atomic and replace only kdask's; private files are 0600."""

import os
import stat
from collections import Counter
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

from kdask.io.output.label_arrays import check_label_array_target, stage_label_array
from kdask.io.output.staging import Transaction, write_atomically
from tests.io.reading import make_matrix

X = make_matrix(1_000, 3)
LABELS = X[:, 0].astype(np.int32)


def write_labels(labels, location, compute=None):
    """Check `location`, then write `labels` there as Zarr in one transaction."""
    check_label_array_target(location, None)
    labeler = SimpleNamespace(names=["cluster"], count_rows=lambda _: Counter())
    records = labels.astype([("cluster", np.int32)])
    with Transaction() as transaction:
        stage_label_array(transaction, records, labeler, location, compute=compute)


@pytest.fixture(params=["disk", "url"])
def target(request, tmp_path, monkeypatch):
    """Return a local or `memory://` location for labels, with chunks of 300 rows."""
    monkeypatch.setattr("kdask.io.output.label_arrays.CHUNK_ROWS", 300)
    return f"{'memory:/' if request.param == 'url' else ''}{tmp_path}/new/labels.zarr"


def test_shorter_labels_leave_no_old_chunk(target):
    write_labels(da.from_array(LABELS, ((1, 450, 549),)), target)
    assert_array_equal(zarr.open_array(target, mode="r")[:], LABELS, strict=True)
    write_labels(np.zeros(400, np.int32), target)
    rewritten = zarr.open_array(target, mode="r")
    assert_array_equal(rewritten[:], np.zeros(400))
    assert rewritten.nchunks_initialized == 2


def test_failed_write_keeps_earlier_state(target):
    def fail_last_block(block, block_id):
        if block_id == (3,):
            raise RuntimeError("lost")
        return block

    failing_labels = da.from_array(LABELS + 1, 300).map_blocks(fail_last_block, meta=LABELS[:0])
    with pytest.raises(RuntimeError, match="lost"):
        write_labels(failing_labels, target)
    with pytest.raises(FileNotFoundError):
        zarr.open_array(target, mode="r")
    write_labels(LABELS, target)
    with pytest.raises(RuntimeError, match="lost"):
        write_labels(failing_labels, target)
    assert_array_equal(zarr.open_array(target, mode="r")[:], LABELS)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX file modes")
@pytest.mark.parametrize(("private", "expected_mode"), [(True, 0o600), (False, 0o644)])
def test_private_overrides_mode_of_replaced_file(tmp_path, private, expected_mode):
    path = tmp_path / "survey.npz"
    path.write_bytes(b"old")
    path.chmod(0o644)
    write_atomically(path, b"new", private=private)
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"new", expected_mode)


def test_multidimensional_labels_keep_their_shape(target):
    labels = LABELS.reshape(10, 20, 5)
    for data in (labels, da.from_array(labels, (4, 20, 2))):
        write_labels(data, target)
        assert_array_equal(zarr.open_array(target, mode="r")[:], labels, strict=True)


def test_workers_overwrite_files_of_killed_run(tmp_path, client):
    for name in (f"kdask-draft-{0:032}/new/zarr.json", "c/0", "c/1"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("unfinished")
    write_labels(da.from_array(LABELS, 300), tmp_path, client.get)
    assert_array_equal(zarr.open_array(tmp_path)[:], LABELS)
    assert sorted(os.listdir(tmp_path)) == ["c", "zarr.json"]


def test_foreign_files_are_never_replaced(tmp_path):
    zarr.create_array(tmp_path / "points", data=X)
    zarr.create_array(tmp_path / "user labels", data=LABELS, fill_value=-1)
    for name in ("annotated", "numbered", "described"):
        write_labels(LABELS, tmp_path / name)
    zarr.open_array(tmp_path / "described").attrs["checked"] = True
    for name in ("years/c/2024", "annotated/NOTES.txt", "numbered/c/2024"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("user data")

    def read_files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = read_files()
    for path in (tmp_path, *tmp_path.iterdir(), tmp_path / "points/zarr.json"):
        with pytest.raises(FileExistsError, match="other than labels"):
            write_labels(LABELS, path)
    assert read_files() == before


def test_xarray_opens_group_that_contains_labels(tmp_path):
    xr.Dataset({"x": (("row", "column"), X)}).to_zarr(tmp_path, zarr_format=3, consolidated=False)
    write_labels(LABELS, tmp_path / "all")
    write_labels(LABELS[:10], tmp_path / "some")
    assert_array_equal(xr.open_zarr(tmp_path, consolidated=False, chunks=None)["all"], LABELS)


def test_array_with_other_dimension_names_is_never_replaced(tmp_path):
    write_labels(LABELS, path := tmp_path / "labels")
    metadata = path / "zarr.json"
    metadata.write_text(metadata.read_text().replace("labels_dim_0", "cell"))
    with pytest.raises(FileExistsError, match="something other than labels"):
        write_labels(LABELS[:10], path)
    assert_array_equal(zarr.open_array(path)[:], LABELS)
