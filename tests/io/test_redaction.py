"""Credentials reach no log and no exception, in this process or on a worker."""

import logging
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from click.testing import CliRunner
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

from kdask import DataError, load
from kdask.cli import main
from kdask.core.errors import UnreachableError
from tests.io.reading import make_matrix, open_test_source, read_features

X = make_matrix(60, 2)
NAMES = ["a.zarr", "a.npy", "a.parquet", "a.csv"]
# With these, fsspec retries and logs each failure as a warning.
RETRY_OPTIONS = {"retries": 1, "retry_wait": 0}


class Handler(SimpleHTTPRequestHandler):
    def send_head(self):
        if self.server.status:
            return self.send_error(self.server.status)
        if not (match := re.match(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            return super().send_head()
        content = Path(self.translate_path(self.path)).read_bytes()
        body = content[int(match[1]) : int(match[2]) + 1]
        self.send_response(206)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return BytesIO(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=X)
    np.save(tmp_path / "a.npy", X)
    pd.DataFrame(X, columns=["a", "b"]).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame(X, columns=["a", "b"]).to_csv(tmp_path / "a.csv", index=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.status = None
        server.template = f"http://me:hunter1@127.0.0.1:{server.server_port}/{{}}?s=a%2Fhunter2"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def format_chain(error):
    """Return the text of every linked exception, including those that `from None` hides."""
    if error is None:
        return ""
    return f"{error} {error!r} {format_chain(error.__cause__)} {format_chain(error.__context__)}"


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("status", [503, 404, 403])
def test_logs_and_exception_chains_have_no_credentials(name, status, server, caplog):
    caplog.set_level(logging.DEBUG)
    open_url = partial(
        open_test_source, server.template.format(name), storage_options=RETRY_OPTIONS
    )
    source = open_url()
    server.status = status
    for read in (open_url, partial(read_features, source)):
        with pytest.raises(UnreachableError if status == 503 else DataError) as raised:
            read()
        assert "hunter" not in format_chain(raised.value)
    assert any(record.name == "fsspec.http" and name in record.message for record in caplog.records)
    assert "hunter" not in caplog.text


@pytest.mark.parametrize("status", [503, 404, 403])
def test_load_errors_have_no_credentials(status, server):
    server.status = status
    with pytest.raises(UnreachableError if status == 503 else DataError) as raised:
        load(server.template.format("result.json"), storage_options=RETRY_OPTIONS)
    assert "hunter" not in format_chain(raised.value)


def test_storage_options_are_masked_and_other_urls_are_not(server, caplog):
    options = {"headers": {"X-Api-Key": "Token hunter3"}}
    open_test_source(server.template.format("a.npy"), storage_options=options)
    logging.getLogger("library").warning("sent %s to %s", options, "https://a.invalid/?page=2")
    assert "hunter" not in caplog.text
    assert "https://a.invalid/?page=2" in caplog.text


def test_debug_output_has_no_credentials(server):
    server.status = 503
    result = CliRunner().invoke(main, ["recommend", server.template.format("a.zarr"), "--debug"])
    assert result.exit_code == 1
    assert "Traceback" in result.output
    assert "hunter" not in result.output


def test_worker_logs_have_no_credentials(server, tmp_path):
    log_path = tmp_path / "worker.log"
    source = open_test_source(server.template.format("a.zarr"), storage_options=RETRY_OPTIONS)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        client.run(partial(logging.basicConfig, filename=log_path, level="DEBUG", force=True))
        assert_allclose(read_features(source, client.get), X)
        server.status = 503
        with pytest.raises(UnreachableError):
            read_features(source, client.get)
        log = log_path.read_text() + str(client.get_worker_logs())
    assert "WARNING:fsspec.http" in log
    assert "hunter" not in log
