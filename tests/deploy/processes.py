"""Helpers that start, wait for and stop the processes of the deployment tests."""

import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
DEPLOY_DIRECTORY = REPOSITORY_ROOT / "deploy"
TOOLS_DIRECTORY = REPOSITORY_ROOT / ".tools" / "bin"
# Only a failing test waits this long.
TIMEOUT_SECONDS = 400


def wait_until(condition, description, interval=0.25):
    """Poll `condition()` every `interval` seconds, and return its first true value."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {TIMEOUT_SECONDS} s for {description}.")
        time.sleep(interval)
    return value


def find_free_ports(count):
    """Return `count` unused loopback ports."""
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in sockets]
    for listener in sockets:
        listener.close()
    return ports


def run_process(*command, **options):
    """Run `command` and return its stdout; raise `RuntimeError` if it exits with an error."""
    options.setdefault("timeout", TIMEOUT_SECONDS)
    completed = subprocess.run(command, capture_output=True, text=True, **options)
    if completed.returncode:
        raise RuntimeError(
            f"{command[0]} exited {completed.returncode}:\n{completed.stdout}{completed.stderr}"
        )
    return completed.stdout


@contextmanager
def start_server(tool, arguments, directory, is_ready, env=None):
    """Run `tool` in `directory` for the duration of the block, entered once `is_ready()`."""
    log_path = directory / f"{tool}.log"
    with log_path.open("w") as file:
        process = subprocess.Popen(
            [TOOLS_DIRECTORY / tool, *arguments],
            stdout=file,
            stderr=file,
            cwd=directory,
            env=env or {},
        )
    try:
        wait_until(lambda: process.poll() is not None or is_ready(), f"{tool} to start")
        if process.poll() is not None:
            raise RuntimeError(f"{tool} ended early:\n{log_path.read_text()}")
        yield
    finally:
        process.kill()
        process.wait()


def is_listening(host, port):
    """Return whether a TCP connection to `host` and `port` succeeds."""
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0
