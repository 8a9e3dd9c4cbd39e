"""Files on an HTTP server that counts the bytes sent and can return errors."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from kdask import DataError
from tests.io.reading import make_matrix, open_and_read, open_test_source, read_features

X = make_matrix(10_000, 8)
FRAME = pd.DataFrame(X, columns=list("abcdefgh"))
FILES = {
    "/a.parquet": FRAME.to_parquet(),
    "/a.csv": FRAME.to_csv(index=False).encode(),
    "/a.jsonl": FRAME.to_json(orient="records", lines=True).encode(),
}


class RangeRequestHandler(BaseHTTPRequestHandler):
    """Serves byte ranges of `FILES`, or the error `server.status` if it is set."""

    def do_GET(self):
        if self.server.status:
            return self.send_error(self.server.status)
        body = FILES[self.path.partition("?")[0]]
        byte_range = re.match(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        body = body[int(byte_range[1]) : int(byte_range[2]) + 1] if byte_range else body
        self.send_response(206 if byte_range else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.server.sent_bytes += len(body)
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), RangeRequestHandler) as server:
        server.status, server.sent_bytes, server.url = (
            0,
            0,
            f"http://127.0.0.1:{server.server_port}",
        )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("name", FILES)
def test_pass_fetches_each_byte_about_once(name, server, tmp_path):
    source = open_test_source(f"{server.url}{name}?sig=a*secret")
    server.sent_bytes = 0
    assert_allclose(read_features(source), X, rtol=1e-6)
    assert server.sent_bytes < 1.2 * len(FILES[name])
    cache = {"simplecache": {"cache_storage": str(tmp_path)}}
    assert_allclose(
        open_and_read(f"simplecache::{server.url}{name}", storage_options=cache), X, rtol=1e-6
    )


@pytest.mark.parametrize("name", FILES)
def test_transient_status_is_not_a_data_error(name, server):
    url = f"{server.url}{name}?sig=a-secret"
    source = open_test_source(url)
    for server.status, expected in ((503, OSError), (429, OSError), (403, DataError)):
        for operation in (lambda: open_test_source(url), lambda: read_features(source)):
            with pytest.raises(expected) as raised:
                operation()
            assert isinstance(raised.value, DataError) == (expected is DataError)
            assert "a-secret" not in str(raised.value)
