"""Writing results and reports, which replace only an earlier file of the same kind."""

import os
import re
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from kdask.io.locations import Location, StorageOptions, redact_errors
from kdask.io.output.staging import resolve_target, write_atomically
from kdask.io.redaction import redact_urls

type DocumentKind = Literal["result", "report"]

SIGNATURES: dict[DocumentKind, bytes] = {
    "result": rb'\s*\{\s*"kind"\s*:\s*"kdask\.Recommendation"',
    "report": (
        rb'\s*<!doctype html>\s*<html lang="en">\s*<head>\s*'
        rb"(<meta [^>]*>\s*|<title>[^<]*</title>\s*)*"
        rb'(<meta name="generator" content="kdask [^">]*">'
        # Reports up to 0.2.0 have no generator element.
        rb"""|<meta http-equiv="Content-Security-Policy" content="default-src 'none'; [^>]*>\s*"""
        rb"<title>[^<]* \xc2\xb7 kdask</title>)"
    ),
}
SIGNATURE_BYTES = 2**16


def write_output(
    location: Location, content: bytes, kind: DocumentKind, storage_options: StorageOptions = None
) -> None:
    """Write a result or a report atomically, keeping the permissions of the file it replaces.

    Raises `FileExistsError` if `location` holds anything but an earlier output of this `kind`.
    """
    with redact_errors(os.fspath(location), storage_options):
        check_document_target(location, kind, storage_options)
        write_atomically(location, content, storage_options)


def check_document_target(
    location: Location, kind: DocumentKind, storage_options: StorageOptions
) -> bool:
    """Return whether `location` has an output of this `kind`; raise as `check_file_target` does."""
    return check_file_target(location, storage_options, f"a {kind}", partial(_has_signature, kind))


def check_file_target(
    location: Location,
    storage_options: StorageOptions,
    description: str,
    is_kdask_output: Callable[[Any, str], bool],
) -> bool:
    """Return whether a file exists at `location`; raise `FileExistsError` if it must be kept.

    A file may be replaced if `is_kdask_output(fs, path)`, or if it is empty, as from `mktemp`.
    """
    fs, path = resolve_target(location, storage_options)
    try:
        info = fs.info(path)
    except FileNotFoundError:
        return False
    if info["type"] != "file":
        actual = "a directory" if info["type"] == "directory" else "not a regular file"
        raise FileExistsError(f"{redact_urls(location)} is {actual}. Expected a file path.")
    if info["size"] != 0 and not is_kdask_output(fs, path):
        raise FileExistsError(
            f"{redact_urls(location)} exists and is not provably {description} that kdask wrote, "
            "so it is never replaced. Choose another path, or delete the file."
        )
    return True


def _has_signature(kind: DocumentKind, fs: Any, path: str) -> bool:
    """Return whether the file at `path` on `fs` starts like a kdask output of this `kind`."""
    with fs.open(path, "rb") as file:
        return re.match(SIGNATURES[kind], file.read(SIGNATURE_BYTES)) is not None
