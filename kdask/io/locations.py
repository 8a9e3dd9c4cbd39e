"""Local paths and fsspec URLs: resolution, retries, error translation and file versions."""

import errno
import logging
import os
import re
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from kdask.core.errors import DataError, UnreachableError
from kdask.io.redaction import (
    format_redacted_error,
    redact_exception,
    redact_text,
    redact_urls,
    register_secrets,
)

logger = logging.getLogger(__name__)

type Location = str | os.PathLike[str]
type StorageOptions = dict[str, Any] | None

# Concurrent file requests, to hide an object store's latency.
FILE_THREADS = 16
# Seconds before each retry: enough for a brief outage, while a permanent error surfaces quickly.
RETRY_DELAYS = (0.2, 1.0)
# Transient errors of disks, networks and s3fs. Only Linux has EREMOTEIO.
TRANSIENT_ERRNOS = {
    getattr(errno, name, errno.EIO)
    for name in ("EIO", "EBUSY", "EAGAIN", "ESTALE", "ENETUNREACH", "EHOSTUNREACH", "EREMOTEIO")
}
# HTTP and S3 clients define network errors with no common base class, so names are matched.
TRANSIENT_ERROR_NAMES = re.compile(
    "[Cc]onnect|Timeout|Payload|IncompleteRead|ResponseStreaming|TransportError"
    "|Service(Request|Response)Error"
)
# deltalake's client gives the status, or the network failure, only in its message.
STATUS_MESSAGE = re.compile(r"non-2xx status code\b.*?\b(\d{3})\b", re.DOTALL)
NETWORK_MESSAGE = re.compile("error sending request|request or response body error")
# HTTP's "request timeout" and "too many requests". Statuses from 500 are server errors.
TRANSIENT_STATUSES = {408, 429, *range(500, 600)} - {501}


def is_url(location: Location) -> bool:
    """Return whether `location` has a URL scheme."""
    return "://" in os.fspath(location)


def resolve_location(location: Location) -> str:
    """Return `location` as a URL or absolute path, which is valid in any working directory."""
    text = os.fspath(location).removeprefix("file://")
    return text if is_url(text) else os.path.abspath(os.path.expanduser(text))


def get_format_name(location: Location) -> str:
    """Return the lowercase part of a path, signed URL or chained URL that identifies its format."""
    links = redact_urls(location).lower().split("::")
    return next((link for link in links if link.partition("://")[2]), links[-1]).rstrip("/")


def split_member(location: str, suffix_pattern: str) -> tuple[str, str]:
    """Split a `location` such as book.xlsx/Sheet1 into the file's location and the member's name.

    `suffix_pattern` is a regular expression for the file's suffix. The name is empty if absent.
    """
    query_pattern = r"(\?.*)?" if is_url(location) else "()"
    name_pattern = "[^/?]*" if is_url(location) else r"[^/\\]*"
    pattern = rf"(?is)([^?]*\.(?:{suffix_pattern}))[/\\]({name_pattern}){query_pattern}"
    match = re.fullmatch(pattern, location)
    return (match[1] + (match[3] or ""), match[2]) if match else (location, "")


def is_location_list(data: Any) -> bool:
    """Return whether `data` is a non-empty list or tuple of paths and URLs."""
    is_sequence = isinstance(data, list | tuple) and len(data) > 0
    return is_sequence and all(isinstance(item, str | os.PathLike) for item in data)


def get_http_status(error: BaseException) -> int | None:
    """Return the HTTP status in an error of aiohttp, botocore, gcsfs, Azure or deltalake."""
    response = getattr(error, "response", None)
    metadata = response.get("ResponseMetadata", {}) if isinstance(response, dict) else {}
    for name in ("status", "status_code", "code"):
        status = getattr(error, name, None) or metadata.get("HTTPStatusCode")
        if isinstance(status, int) and status in range(100, 600):
            return status
    match = STATUS_MESSAGE.search(str(error))
    return int(match[1]) if match else None


def is_transient_error(error: BaseException | None) -> bool:
    """Return whether `error` comes from the network or a busy server, and not from the request."""
    # File systems wrap their clients' errors: over HTTP, any failure becomes "not found".
    while error is not None:
        if (status := get_http_status(error)) is not None:
            return status in TRANSIENT_STATUSES
        if (
            isinstance(error, ConnectionError | UnreachableError)
            or getattr(error, "errno", None) in TRANSIENT_ERRNOS
            or TRANSIENT_ERROR_NAMES.search(type(error).__name__)
            or NETWORK_MESSAGE.search(str(error))
        ):
            return True
        error = error.__cause__
    return False


def call_with_retry[T](
    read: Callable[[], T], description: str, *secrets: Any, retry: bool = True
) -> T:
    """Return `read()`, a library's read of storage, retrying after transient errors.

    A failure is raised as `UnreachableError` if it is transient, and otherwise as `DataError`. The
    credentials in `secrets`, which are URLs and storage options, are kept out of errors and logs.
    Pass `retry=False` if the library retries each request itself. Never pass a user's own code.
    """
    register_secrets(*secrets)
    for delay in (*(RETRY_DELAYS if retry else ()), None):
        try:
            return read()
        except (DataError, UnreachableError, MemoryError, ImportError) as error:
            redact_exception(error, *secrets)
            raise
        except Exception as error:
            is_transient = is_transient_error(error)
            origin = error.__cause__ if isinstance(error, FileNotFoundError) else None
            reason = format_redacted_error(origin or error, *secrets)
        if delay is None or not is_transient:
            break
        logger.info("Reading %s failed (%s). Retrying.", description, reason)
        time.sleep(delay)
    # Raised outside `except`, so that it is not chained to an error that may contain credentials.
    error_class = UnreachableError if is_transient else DataError
    raise error_class(f"Could not read {description}. {reason}")


@contextmanager
def redact_errors(*secrets: Any) -> Iterator[None]:
    """Keep the credentials in `secrets` out of logs, and out of any error that the block raises.

    An error keeps its type, unless its message cannot be changed: then it becomes an `OSError`.
    """
    register_secrets(*secrets)
    try:
        yield
    except Exception as error:
        was_transient = is_transient_error(error)
        redact_exception(error, *secrets)
        text = f"{error} {error!r}"
        if redact_text(text, *secrets) == text and was_transient == is_transient_error(error):
            raise
        error_class: type[OSError] = OSError
        if was_transient:
            error_class = UnreachableError
        elif isinstance(error, FileNotFoundError):
            error_class = FileNotFoundError
        elif isinstance(error, PermissionError) or get_http_status(error) in (401, 403):
            error_class = PermissionError
        replacement = error_class(format_redacted_error(error, *secrets))
        try:
            raise replacement from None
        finally:
            replacement.__context__ = None  # `from None` only hides it


def disable_http_retries(location: str, storage_options: StorageOptions) -> StorageOptions:
    """Return `storage_options` with fsspec's HTTP retries off, unless the user has set them.

    `call_with_retry` would otherwise repeat all of fsspec's attempts with each of its own.
    """
    protocol = location.rpartition("::")[2].partition("://")[0]
    if protocol not in ("http", "https"):
        return storage_options
    options = dict(storage_options or {})
    if "::" in location or protocol in options:
        return options | {protocol: {"retries": 0, **options.get(protocol, {})}}
    return {"retries": 0, **options}


def make_not_found_error(description: str) -> DataError:
    """Return the error for an input, named by `description`, that this process cannot find."""
    return DataError(
        f"A process on {socket.gethostname()} cannot see {description}. Either it was removed, or "
        "workers lack access: they need the same file system mounted at the same path, or a URL "
        "such as s3:// and its credentials."
    )


def make_modified_error(description: str, detail: str) -> DataError:
    """Return the error for an input that was modified during the run, with `detail` as evidence."""
    return DataError(
        f"{description} changed during the run: {detail}. Rerun when no process is writing to it."
    )


def open_filesystem(location: Location, storage_options: StorageOptions = None) -> tuple[Any, str]:
    """Return the fsspec file system of `location`, with its cache cleared, and the path in it."""
    from fsspec import url_to_fs

    register_secrets(os.fspath(location), storage_options)
    fs, path = url_to_fs(resolve_location(location), **(storage_options or {}))
    fs.invalidate_cache()
    return fs, path


def location_exists(location: Location, storage_options: StorageOptions = None) -> bool:
    """Return whether a file or directory exists at `location`."""
    with redact_errors(os.fspath(location), storage_options):
        fs, path = open_filesystem(location, storage_options)
        return bool(fs.exists(path))


def read_bytes(location: Location, storage_options: StorageOptions = None) -> bytes:
    """Return the content of the file at `location`."""
    with redact_errors(os.fspath(location), storage_options):
        fs, path = open_filesystem(location, storage_options)
        return bytes(fs.cat_file(path))


def get_files_fingerprint(fs: Any, paths: list[str]) -> str | None:
    """Return a string that changes when any of `paths` does, or None if they have no versions."""
    fs.invalidate_cache()
    with ThreadPoolExecutor(FILE_THREADS) as pool:
        file_versions = [get_file_version(info) for info in pool.map(fs.info, paths)]
    return None if None in file_versions else repr(list(zip(paths, file_versions, strict=True)))


def get_file_version(info: Mapping[str, Any]) -> str | None:
    """Return a file's size and ETag or mtime from fsspec's `info`, or None if it has neither."""
    markers = [info.get(name) for name in ("ETag", "etag", "generation", "mtime", "LastModified")]
    return repr((info.get("size"), markers)) if any(markers) else None
