"""Labels as one CSV or Parquet file, with a checksum that proves that kdask wrote it.

A column layout proves nothing, and other tools copy Parquet metadata when they rewrite a file.
A Parquet file has its checksum in its footer. CSV has no metadata, so it has a hidden sidecar.
"""

import hashlib
import io
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from kdask.core.formatting import format_quoted
from kdask.io.locations import Location, StorageOptions, get_format_name, resolve_location
from kdask.io.output.files import check_file_target
from kdask.io.output.label_tables import LabelTable
from kdask.io.output.staging import Transaction, resolve_target
from kdask.io.redaction import redact_urls

logger = logging.getLogger(__name__)

PARQUET_SUFFIX, CSV_SUFFIX = r"\.(parquet|parq|pq)$", r"\.csv$"
CHECKSUM_KEY = b"kdask.sha256"
# A Parquet file is hashed with this value in place of its own checksum.
CHECKSUM_PLACEHOLDER = b"kdask-checksum-placeholder".ljust(64, b"0")
# IDs do not repeat, so dictionary-encoding them would only take time.
DICTIONARY_COLUMNS = ["file", "cluster"]
SIDECAR_HEADER = b"kdask labels sha256"
HASH_BLOCK_BYTES = 2**22
# A spreadsheet evaluates text with this prefix as a formula, unless an apostrophe precedes it.
FORMULA_PREFIX = r"^(\s*[=+\-@]|[\t\r])"
# A signed word or number, such as -Kx1 or +49 30 1234, can call no function and needs no escape.
SIGNED_WORD = r"^[+\-][\w .\-]*$"


class EscapeRequiredError(Exception):
    """An ID cannot be written to CSV unchanged."""


class HashingWriter(io.RawIOBase):
    """A binary stream that forwards writes to `file` and keeps their SHA-256 in `hash`."""

    def __init__(self, file: Any) -> None:
        self.file = file
        self.hash = hashlib.sha256()

    def writable(self) -> bool:
        """Return True, as Arrow's writers require."""
        return True

    def write(self, content: Any) -> int:
        """Hash and write `content`, and return its length in bytes."""
        self.hash.update(content)
        self.file.write(content)
        return len(content)


def is_label_file_name(location: Location) -> bool:
    """Return whether `location` has a CSV or Parquet suffix."""
    return re.search(f"{PARQUET_SUFFIX}|{CSV_SUFFIX}", get_format_name(location)) is not None


def check_label_file_target(location: Location, storage_options: StorageOptions) -> bool:
    """Return whether labels exist at `location`; raise `FileExistsError` for any other file."""
    if not _is_csv_name(location):
        return check_file_target(location, storage_options, "labels", _is_parquet_labels)
    sidecar = _get_sidecar_location(location)
    check_file_target(sidecar, storage_options, "a checksum", _is_sidecar)
    checksums = _read_checksums(*resolve_target(sidecar, storage_options))
    return check_file_target(
        location,
        storage_options,
        "labels",
        lambda fs, path: bool(checksums) and _hash_file(fs, path) in checksums,
    )


def stage_label_file(
    transaction: Transaction,
    labels: LabelTable,
    location: Location,
    storage_options: StorageOptions,
) -> Counter[str]:
    """Compute `labels`, stage them as CSV or Parquet by suffix, and return the labeler's counts."""
    if not _is_csv_name(location):
        with transaction.open_file(location, storage_options) as file:
            _write_parquet(file, labels.schema, labels.iter_partitions(lambda table, _: table))
        return labels.counts
    try:
        _stage_csv(transaction, labels, location, storage_options, escape=False)
    except EscapeRequiredError:
        # The header precedes the IDs, so the file is started again with the additional columns.
        labels = labels.with_positions()
        _stage_csv(transaction, labels, location, storage_options, escape=True)
        logger.warning(
            "A spreadsheet would evaluate some IDs as formulas, so in %s they are prefixed with "
            "an apostrophe. Join on the row's position (%s), or remove one leading apostrophe to "
            "get each exact ID. Labels in .parquet have the IDs unchanged.",
            redact_urls(location),
            format_quoted(labels.position_names),
        )
    return labels.counts


def _is_csv_name(location: Location) -> bool:
    """Return whether `location` has a CSV suffix."""
    return re.search(CSV_SUFFIX, get_format_name(location)) is not None


def _write_parquet(file: Any, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """Write `tables` to `file` as Parquet with `schema`, and a checksum in the footer."""
    sink, tail = HashingWriter(file), io.BytesIO()
    with pq.ParquetWriter(sink, schema, use_dictionary=DICTIONARY_COLUMNS) as writer:
        for table in tables:
            writer.write_table(table)
        writer.add_key_value_metadata({CHECKSUM_KEY: CHECKSUM_PLACEHOLDER})
        sink.file = tail  # closing writes the footer, which is held until the checksum is known
    before, _, after = tail.getvalue().rpartition(CHECKSUM_PLACEHOLDER)
    file.write(before + sink.hash.hexdigest().encode() + after)


def _is_parquet_labels(fs: Any, path: str) -> bool:
    """Return whether the file at `path` on `fs` is unmodified Parquet labels from kdask."""
    with fs.open(path, "rb") as file:
        try:
            footer = pq.read_metadata(file)
        except pa.ArrowInvalid:
            return False
        checksum = (footer.metadata or {}).get(CHECKSUM_KEY)
        if checksum is None:
            return _has_legacy_layout(footer)
        # The footer is followed by its length and the magic number, four bytes each.
        footer_start = file.seek(-footer.serialized_size - 8, io.SEEK_END)
        tail = file.read().replace(checksum, CHECKSUM_PLACEHOLDER)
        file.seek(0)
        digest = hashlib.sha256()
        for offset in range(0, footer_start, HASH_BLOCK_BYTES):
            digest.update(file.read(min(HASH_BLOCK_BYTES, footer_start - offset)))
    digest.update(tail)
    return bool(digest.hexdigest().encode() == checksum)


def _has_legacy_layout(footer: pq.FileMetaData) -> bool:
    """Recognize 0.2.0's labels by their metadata and their encodings, which a rewrite changes."""
    schema = footer.schema.to_arrow_schema()
    metadata = {
        key: value for key, value in (footer.metadata or {}).items() if key != b"ARROW:schema"
    }
    if metadata != {b"kdask": b"labels"} or not footer.num_row_groups:
        return False
    chunks = map(footer.row_group(0).column, range(footer.num_columns))
    return schema.field(-1) == pa.field("cluster", pa.int32()) and all(
        chunk.has_dictionary_page == (chunk.path_in_schema in DICTIONARY_COLUMNS)
        for chunk in chunks
    )


def _stage_csv(
    transaction: Transaction,
    labels: LabelTable,
    location: Location,
    storage_options: StorageOptions,
    *,
    escape: bool,
) -> None:
    """Stage `labels` as CSV for `location`, with a checksum sidecar, in `transaction`.

    If an ID could be evaluated as a formula and `escape` is false, raise `EscapeRequiredError`.
    """
    sidecar = _get_sidecar_location(location)
    # The sidecar is published first and lists the earlier file too, so that whichever file a
    # killed process leaves can be replaced.
    fs, path = resolve_target(location, storage_options)
    earlier_checksums = [_hash_file(fs, path)] if fs.isfile(path) else []
    with (
        transaction.open_file(sidecar, storage_options) as sidecar_file,
        transaction.open_file(location, storage_options) as file,
    ):
        sink = HashingWriter(file)
        for content in labels.iter_partitions(partial(_encode_csv, escape)):
            if content is None:
                raise EscapeRequiredError
            sink.write(content)
        lines = [SIDECAR_HEADER, sink.hash.hexdigest().encode(), *earlier_checksums, b""]
        sidecar_file.write(b"\n".join(lines))


def _encode_csv(escape: bool, table: pa.Table, start_row: int) -> bytes | None:
    """Return the rows as CSV, or None if a value needs escaping and `escape` is false."""
    columns = []
    for column in table.columns:
        if pa.types.is_binary(column.type) or pa.types.is_fixed_size_binary(column.type):
            values = [None if value is None else value.hex() for value in column.to_pylist()]
            column = pa.array(values, pa.string())
        elif column.type == pa.string():
            if escape:
                column = _escape_formulas(column)
            elif pc.any(_is_formula(column)).as_py():
                return None
        columns.append(column)
    names = _escape_formulas(pa.array(table.column_names)).to_pylist()
    buffer = pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(include_header=start_row == 0)
    pyarrow.csv.write_csv(pa.table(columns, names=names), buffer, options)
    return bytes(buffer.getvalue())


def _is_formula(text: Any) -> Any:
    """Return a mask of the Arrow strings in `text` that a spreadsheet could evaluate."""
    has_prefix = pc.match_substring_regex(text, FORMULA_PREFIX)
    return pc.and_not(has_prefix, pc.match_substring_regex(text, SIGNED_WORD))


def _escape_formulas(text: Any) -> Any:
    """Prefix an apostrophe to the Arrow strings in `text` that are formulas or start with one."""
    # Escaping a leading apostrophe too makes the escape reversible.
    needs_escape = pc.or_(_is_formula(text), pc.starts_with(text, "'"))
    return pc.if_else(needs_escape, pc.binary_join_element_wise("'", text, ""), text)


def _get_sidecar_location(location: Location) -> str:
    """Return the location of the hidden checksum file for the CSV file at `location`."""
    directory, separator, name = resolve_location(location).replace(os.sep, "/").rpartition("/")
    return f"{directory}{separator}.{name}.kdask"


def _is_sidecar(fs: Any, path: str) -> bool:
    """Return whether the file at `path` on `fs` starts with `SIDECAR_HEADER`."""
    return bool(fs.head(path, len(SIDECAR_HEADER)) == SIDECAR_HEADER)


def _read_checksums(fs: Any, path: str) -> list[bytes]:
    """Return the hex digests in the sidecar at `path`, or an empty list if it is missing."""
    return list(fs.cat_file(path).splitlines()[1:]) if fs.isfile(path) else []


def _hash_file(fs: Any, path: str) -> bytes:
    """Return the SHA-256 hex digest of the file at `path` on `fs`."""
    digest = hashlib.sha256()
    with fs.open(path, "rb") as file:
        while block := file.read(HASH_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest().encode()
