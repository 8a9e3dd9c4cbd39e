"""Serialization of the schema's documents as strict JSON."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any

import msgspec

from kdask.core.errors import DataError
from kdask.io.locations import read_bytes
from kdask.io.redaction import format_redacted_error, redact_urls
from kdask.result.record import ResultRecord
from kdask.result.schema import FORMAT_VERSION
from kdask.result.schema.documents import (
    KMEANS_KIND,
    PREPROCESSOR_KIND,
    RESULT_KIND,
    Document,
    ResultDocument,
    decode_record,
    encode_record,
    encode_scores,
)
from kdask.result.schema.migration import migrate_result


def encode_result(rec: ResultRecord, include_rows: bool = False) -> bytes:
    """Return the content of the result file."""
    return serialize_document(encode_record(rec, include_rows))


def format_answer_json(rec: ResultRecord) -> str:
    """Return the recommendation, the scores and the clusters of `rec.k` as JSON, for scripts."""
    names = ("k", "confidence", "separated", "alternatives", "reason", "picks", "notes", "n_rows")
    members = {name: getattr(rec, name) for name in names}
    members |= {"scores": encode_scores(rec.scores), "centers": rec.centers(), "sizes": rec.sizes()}
    return _format_json(members)


def serialize_document(document: Document) -> bytes:
    """Return `document` as JSON whose first member is "kind"."""
    return _format_json(document).encode()


def read_result(path: str | PathLike[str], storage_options: dict[str, Any] | None) -> ResultRecord:
    """Read a result file of any released format from a path or URL, or raise `DataError`."""
    name = redact_urls(path)
    try:
        content = read_bytes(path, storage_options)
    except FileNotFoundError, IsADirectoryError, NotADirectoryError:
        raise DataError(f"There is no result file at {name}.") from None
    except (ImportError, PermissionError, ValueError) as error:
        cause = format_redacted_error(error, path, storage_options)
        raise DataError(f"Cannot read {name} ({cause}).") from None
    document = parse_document(content, name)
    if not isinstance(document, ResultDocument):
        raise DataError(f"{name} is part of an exported model, and not a kdask result.")
    with translate_errors(name):
        return decode_record(document)


def parse_document(content: bytes, name: str) -> Document:
    """Parse, migrate and type-check `content`. Error messages refer to it as `name`."""
    try:
        members = json.loads(content, parse_constant=_reject_constant)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{name} is damaged, or is not a kdask result: {error}") from None
    kinds = RESULT_KIND, PREPROCESSOR_KIND, KMEANS_KIND
    if not isinstance(members, dict) or members.get("kind") not in kinds:
        raise DataError(f"{name} is not a kdask result. Give a file that `save` or --output wrote.")
    version = members.get("format")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise DataError(
            f"{name} is in format {version}, and this kdask reads up to format {FORMAT_VERSION}. "
            "Upgrade kdask."
        )
    with translate_errors(name):
        if version not in range(1, FORMAT_VERSION + 1):
            raise ValueError(f"format is {version!r}")
        current = members if version == FORMAT_VERSION else migrate_result(members)
        document: Document = msgspec.convert(current, Document)
        return document


@contextmanager
def translate_errors(name: str) -> Iterator[None]:
    """Raise the errors of decoding an invalid document as `DataError`."""
    try:
        yield
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        detail = f"{error} is missing" if isinstance(error, KeyError) else error
        raise DataError(f"{name} is damaged ({detail}). Run the recommendation again.") from None


def _reject_constant(name: str) -> None:
    """Raise `ValueError` for NaN or Infinity, which `json.loads` would otherwise accept."""
    raise ValueError(f"{name} is not valid JSON")


def _format_json(value: Any) -> str:
    """Return a struct or a dict as strict JSON."""
    # One line per member keeps the answer readable at the top of the file. `json` is used because
    # msgspec cannot write the surrogates with which Python represents an undecodable file name.
    members = msgspec.to_builtins(value, enc_hook=lambda numpy_value: numpy_value.tolist())
    lines = (f'"{key}": {json.dumps(item, allow_nan=False)}' for key, item in members.items())
    return "{" + ",\n ".join(lines) + "\n}\n"
