"""An S3 bucket on this machine, so that reading from S3 is timed without a network."""

import os
import secrets
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from unittest.mock import patch
from urllib.parse import urlsplit

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
STARTUP_TIMEOUT_SECONDS = 30


def parse_loopback_url(text: str) -> str:
    """Return the URL `text`, or raise `ValueError` if its host is not a loopback address."""
    if urlsplit(text).hostname not in LOOPBACK_HOSTS:
        raise ValueError(text)
    return text


@contextmanager
def start_minio(binary: str) -> Iterator[str]:
    """Start the MinIO `binary`, put its keys in the environment, and yield its endpoint."""
    user, password = secrets.token_hex(8), secrets.token_hex(16)
    port, console = _find_free_ports()
    settings = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password}
    settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    with TemporaryDirectory() as directory:
        command = [binary, "server", f"{directory}/data", "--quiet"]
        command += ["--certs-dir", f"{directory}/certs"]
        command += ["--address", f"127.0.0.1:{port}", "--console-address", f"127.0.0.1:{console}"]
        with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL) as run:
            try:
                _wait_for_port(port, run)
                with patch.dict(os.environ, AWS_ACCESS_KEY_ID=user, AWS_SECRET_ACCESS_KEY=password):
                    yield f"http://127.0.0.1:{port}"
            finally:
                run.terminate()


@contextmanager
def create_bucket(endpoint: str) -> Iterator[str]:
    """Yield the URL of a new bucket at `endpoint`, and remove the bucket afterwards."""
    import s3fs

    with patch.dict(os.environ, AWS_ENDPOINT_URL=endpoint, AWS_EC2_METADATA_DISABLED="true"):
        fs, name = s3fs.S3FileSystem(endpoint_url=endpoint), f"kdask-{secrets.token_hex(6)}"
        fs.mkdir(name)
        try:
            yield f"s3://{name}"
        finally:
            fs.rm(name, recursive=True)


def _find_free_ports() -> tuple[int, int]:
    """Return two unused loopback ports."""
    with (
        socket.create_server(("127.0.0.1", 0)) as first,
        socket.create_server(("127.0.0.1", 0)) as second,
    ):
        return first.getsockname()[1], second.getsockname()[1]


def _wait_for_port(port: int, server: subprocess.Popen) -> None:
    """Wait until `server` accepts connections on the loopback `port`."""
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise RuntimeError("MinIO did not start.")
