import logging
import threading
import traceback
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
import zarr
from click.testing import CliRunner
from fsspec.implementations.memory import MemoryFileSystem
from numpy.testing import assert_array_equal

from kdask import DataError
from kdask.cli import main
from kdask.core.errors import UnreachableError
from kdask.io.redaction import redact_urls
from tests.io.reading import make_matrix, open_test_source, read_features


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("s3://user:p@ss@bucket/a.zarr?token=1", "s3://bucket/a.zarr"),
        ("zip::https://user:pass@host/a.zip", "zip::https://host/a.zip"),
        ("s3://bucket/me@home/a", "s3://bucket/me@home/a"),
        ("s3://key:sec/ret@bucket/a", "s3://bucket/a"),
        ("http://host:80/me@home", "http://host:80/me@home"),
        ("zip://a::s3://bucket/me@home", "zip://a::s3://bucket/me@home"),
        ("abfss://raw@account.invalid/a?sig=1", "abfss://raw@account.invalid/a"),
        ("abfss://user:password@account.invalid/a", "abfss://account.invalid/a"),
        ("/data/what?/me@home", "/data/what?/me@home"),
    ],
)
def test_redact_urls(location, expected):
    assert redact_urls(location) == expected


class LeakyFileSystem(MemoryFileSystem):
    """A file system that includes its credentials in every error."""

    protocol = "leaky"

    def raise_permission_error(self, path, *args, **options):
        raise PermissionError(f"{path} refused for {self.storage_options}")

    cat_file = exists = isfile = raise_permission_error


@pytest.mark.parametrize("name", ["a.zarr", "a.npy", "a.parquet", "a.csv"])
def test_credentials_are_redacted_from_errors_and_logs(name, caplog):
    fsspec.register_implementation("leaky", LeakyFileSystem, clobber=True)
    url = f"leaky://someone:hunter1@host/{name}?signature=hunter2"
    options = {"client": {"secret": "hunter3"}}
    with caplog.at_level(logging.DEBUG, "kdask"), pytest.raises(DataError) as raised:
        open_test_source(url, storage_options=options)
    assert f"host/{name}" in str(raised.value)
    assert "hunter" not in "".join(traceback.format_exception(raised.value)) + caplog.text


@pytest.mark.parametrize("attribute", ["code", "status_code"], ids=["gcs", "azure"])
def test_busy_cloud_store_is_retried_then_unreachable(attribute, tmp_path):
    statuses = []

    class BusyFileSystem(MemoryFileSystem):
        def info(self, path, **options):
            if statuses:
                raise type("HttpError", (Exception,), {attribute: statuses.pop()})("failed")
            return super().info(path, **options)

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("busy:/"))

    fsspec.register_implementation("busy", BusyFileSystem, clobber=True)
    MemoryFileSystem().pipe_file(f"{tmp_path}/a.csv", b"a,b\n1,2\n3,4\n")
    url = f"busy:/{tmp_path}/a.csv"
    statuses[:] = [503, 429]
    assert open_test_source(url).n_rows == 2
    statuses[:] = [503] * 3
    with pytest.raises(UnreachableError):
        open_test_source(url)
    statuses[:] = [503] * 100
    assert CliRunner().invoke(main, ["recommend", url]).exit_code == 1
    statuses[:] = [403]
    with pytest.raises(DataError):
        open_test_source(url)


class SilentHandler(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        """Suppress the request log."""


def test_zarr_store_over_http(tmp_path, small_blocks):
    zarr.create_array(tmp_path / "a.zarr", data=make_matrix(300), chunks=(40, 6))
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SilentHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"127.0.0.1:{server.server_port}/a.zarr"
        try:
            source = open_test_source(f"http://someone:hunter1@{address}")
            assert source.description == f"http://{address}"
            assert_array_equal(read_features(source), make_matrix(300))
        finally:
            server.shutdown()
