"""Zarr and .npy on an HTTP server that requires a signature and can return 503."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from zarr.storage import ZipStore

from kdask import DataError
from kdask.core.errors import UnreachableError
from tests.io.reading import make_matrix, open_and_read, open_test_source

X = make_matrix(300, 2)
SIGNATURE = "?sig=a-secret"


class SignedRequestHandler(SimpleHTTPRequestHandler):
    """Serves files to signed requests, with one 503 for each entry in `server.failing_paths`."""

    def send_head(self):
        path, _, query = self.path.partition("?")
        if f"?{query}" != SIGNATURE:
            return self.send_error(403)
        if path in self.server.failing_paths:
            self.server.failing_paths.remove(path)
            return self.send_error(503)
        return super().send_head()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=X, chunks=(100, 2))
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SignedRequestHandler, directory=tmp_path)
    ) as server:
        server.failing_paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_signed_and_chained_urls(server, tmp_path):
    np.save(tmp_path / "a.npy", X)
    with ZipStore(tmp_path / "a.zip", mode="w") as archive:
        zarr.create_array(archive, data=X)
    assert_array_equal(open_and_read(f"{server.url}/a.zarr{SIGNATURE}"), X)
    for name in ("a.zarr", "a.npy", "a.zip"):
        url = f"simplecache::{server.url}/{name}{SIGNATURE}"
        options = {"simplecache": {"cache_storage": str(tmp_path / "cache")}}
        assert_array_equal(open_and_read(url, storage_options=options), X)
        assert "secret" not in open_test_source(url, storage_options=options).description


@pytest.mark.parametrize("unwritten", ["raise", "drop", "keep"])
def test_server_errors_are_not_read_as_unwritten_chunks(unwritten, server):
    url = f"{server.url}/a.zarr{SIGNATURE}"
    server.failing_paths = ["/a.zarr/c/1/0"]
    assert_array_equal(open_and_read(url, unwritten=unwritten), X)
    server.failing_paths = ["/a.zarr/c/1/0"] * 10
    with pytest.raises(UnreachableError, match="503") as caught:
        open_and_read(url, unwritten=unwritten)
    assert len(server.failing_paths) == 10 - 3  # fsspec does not repeat each of the three attempts
    assert not isinstance(caught.value, DataError)
    assert "secret" not in str(caught.value)


def test_missing_chunks_are_detected_without_listing(server, tmp_path):
    (tmp_path / "a.zarr/c/1/0").unlink()
    with pytest.raises(DataError, match="100 were never stored, starting at row 100"):
        open_and_read(f"{server.url}/a.zarr{SIGNATURE}")
