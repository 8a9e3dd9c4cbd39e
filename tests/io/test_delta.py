"""Delta tables, compared with what deltalake's own engine reads."""

import base64
import json
import struct
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from dask import threaded
from deltalake import DeltaTable, WriterProperties, write_deltalake
from numpy.testing import assert_array_equal

from kdask import DataError
from kdask.core.errors import UnreachableError
from tests.io.reading import make_matrix, open_and_read, open_test_source

FRAME = pd.DataFrame(make_matrix(200, 3), columns=["a", "b", "c d"]).assign(
    year=np.arange(200) // 100
)


def assert_same_rows(path, row_count):
    """Assert that kdask and deltalake read the same `row_count` rows at `path`."""
    expected = pa.table(DeltaTable(path).scan()).to_pandas().to_numpy()
    assert len(expected) == row_count
    assert_array_equal(sorted(open_and_read(path).tolist()), sorted(expected.tolist()))


def read_actions(path):
    """Return the actions in the first commit of the Delta table at `path`."""
    return list(map(json.loads, (path / f"_delta_log/{0:020}.json").read_text().splitlines()))


def write_actions(path, version, actions):
    """Write `actions` as commit `version` of the Delta table at `path`."""
    (path / "_delta_log").mkdir(parents=True, exist_ok=True)
    (path / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def encode_deletion_vector(rows):
    """Return an inline deletion vector: a 64-bit Roaring bitmap with one array container."""
    header = struct.pack("<IQIIIHHI", 1681511377, 1, 0, 12346, 1, 0, len(rows) - 1, 16)
    bitmap = header + struct.pack(f"<{len(rows)}H", *rows)
    return {
        "storageType": "i",
        "pathOrInlineDv": base64.z85encode(bitmap + bytes(-len(bitmap) % 4)).decode(),
        "sizeInBytes": len(bitmap),
        "cardinality": len(rows),
    }


def test_only_live_files_are_read(tmp_path):
    write_deltalake(tmp_path / "t", FRAME.assign(a=FRAME.a + 1), partition_by="year")
    write_deltalake(tmp_path / "t", FRAME, mode="overwrite", partition_by="year")
    DeltaTable(tmp_path / "t").delete("year = 1")
    assert_same_rows(tmp_path / "t", 100)
    for inside in ("", "t/year=0", "t/*/*.parquet", "*/*/*.parquet"):
        with pytest.raises(DataError, match=r"Delta table.*own directory"):
            open_test_source(tmp_path / inside)


def test_deletion_vectors(tmp_path, small_blocks):
    (tmp_path / "real dir%").mkdir()
    (path := tmp_path / "link").symlink_to(tmp_path / "real dir%")
    write_deltalake(
        path,
        FRAME.rename(columns={"year": "the year"}),
        partition_by="the year",
        configuration={"delta.enableDeletionVectors": "true"},
        writer_properties=WriterProperties(max_row_group_size=30),
    )
    assert_same_rows(path, 200)
    actions = read_actions(path)
    add = next(action["add"] for action in actions if "add" in action)
    fingerprints = set()
    for first_row in (0, 1):
        add["deletionVector"] = encode_deletion_vector([first_row, 29, *range(30, 60), 70])
        write_actions(path, 0, actions)
        assert_same_rows(path, 167)
        fingerprints.add(open_test_source(path).compute_fingerprint(threaded.get))
    assert len(fingerprints) == 2


@pytest.mark.parametrize("mode", ["name", "id"])
def test_column_mapping(mode, tmp_path):
    configuration = {"delta.columnMapping.mode": mode}
    write_deltalake(tmp_path, FRAME, partition_by="year", configuration=configuration)
    assert open_test_source(tmp_path).names == tuple(FRAME.columns)
    assert_same_rows(tmp_path, 200)


def test_shallow_clone_with_absolute_paths(tmp_path):
    write_deltalake(source := tmp_path / "the source", FRAME)
    actions = read_actions(source)
    add = next(action["add"] for action in actions if "add" in action)
    add["path"] = (source / add["path"]).as_uri()
    write_actions(tmp_path / "clone", 0, actions)
    assert_array_equal(open_and_read(tmp_path / "clone"), FRAME)
    add["path"] = "memory://elsewhere/a.parquet"
    write_actions(tmp_path / "clone", 0, actions)
    with pytest.raises(DataError, match="in another store"):
        open_test_source(tmp_path / "clone")


def test_reader_features(tmp_path):
    def require_feature(name):
        features = {"readerFeatures": [name], "writerFeatures": [name]}
        protocol = {"minReaderVersion": 3, "minWriterVersion": 7, **features}
        write_actions(tmp_path, 1, [{"protocol": protocol}])

    write_deltalake(tmp_path, FRAME)
    require_feature("vacuumProtocolCheck")
    assert_array_equal(open_and_read(tmp_path), FRAME)
    require_feature("futureFeature")
    with pytest.raises(DataError, match="futureFeature"):
        open_test_source(tmp_path)


def test_install_hint_names_the_library(tmp_path, monkeypatch):
    write_deltalake(tmp_path, FRAME)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install deltalake$"):
        open_test_source(tmp_path)


class LogHandler(BaseHTTPRequestHandler):
    """An S3 endpoint that lists a Delta log, and answers `server.status` to each read of it."""

    def do_GET(self):
        if "/_delta_log/" in self.path.partition("?")[0]:
            self.server.request_count += 1
            return self.send_error(self.server.status)
        if "list-type" not in self.path:
            return self.send_error(404)
        key = f"<Key>t/_delta_log/{0:020}.json</Key><Size>1</Size>"
        body = f"<ListBucketResult><Contents>{key}</Contents></ListBucketResult>".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_HEAD(self):
        self.send_error(404)

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    ("status", "error_class", "request_count"), [(503, UnreachableError, 11), (403, DataError, 1)]
)
def test_s3_endpoint_from_the_environment(status, error_class, request_count, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), LogHandler) as server:
        server.status, server.request_count = status, 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "dummy-key",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        with pytest.raises(error_class, match=f"Delta table.*{status}"):
            open_test_source("s3://bucket/t", storage_options={"skip_instance_cache": True})
        server.shutdown()
    assert server.request_count == request_count  # deltalake's 10 retries are not multiplied
