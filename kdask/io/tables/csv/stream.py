"""Decompression and decoding of a text file, and its division into blocks of whole rows."""

import codecs
import io
import lzma
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa

from kdask.core.errors import DataError
from kdask.io.files import StorageLocation
from kdask.io.locations import get_format_name
from kdask.io.tables.csv.dialect import SEPARATORS, Dialect

ARROW_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}
# The dialect and types are inferred from this many bytes, or this many rows if they are longer.
HEAD_BYTES = 2**17
HEAD_ROWS = 30
# Parsed at once. As a table of strings, a block takes about three times this.
BLOCK_BYTES = 2**23
# A longer row means that a quote is not closed, or that the file is not text.
MAX_ROW_BYTES = 2**24


@contextmanager
def open_text(
    storage: StorageLocation, path: str, offset: int, is_splittable: bool
) -> Iterator[Any]:
    """Open a file at `offset`, which counts bytes after decompression and UTF-16 decoding."""
    with ExitStack() as stack:
        file = stack.enter_context(storage.open(path))
        if is_splittable:
            file.seek(offset)
            yield io.BufferedReader(file, HEAD_BYTES)
            return
        if (suffix := _get_compression(path)) in ARROW_CODECS:
            file = pa.input_stream(file, ARROW_CODECS[suffix], buffer_size=BLOCK_BYTES)
        elif suffix == "xz":
            file = stack.enter_context(lzma.open(io.BufferedReader(file, BLOCK_BYTES)))
        elif suffix == "zip":
            archive = zipfile.ZipFile(io.BufferedReader(file, BLOCK_BYTES))
            members = [name for name in archive.namelist() if not re.match("__MACOSX|.*/$", name)]
            if len(members) != 1:
                raise DataError(
                    f"{storage.get_redacted_url(path)} holds {len(members)} files. Unpack it."
                )
            file = archive.open(members[0])
        file = io.BufferedReader(file, HEAD_BYTES)
        if file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            file = pa.transcoding_input_stream(pa.input_stream(file, None), "utf-16", "utf-8")
            file = io.BufferedReader(file, HEAD_BYTES)
        file.read(offset)
        yield file


def _get_compression(path: str) -> str:
    suffix = get_format_name(path).rpartition(".")[2]
    return suffix if suffix in (*ARROW_CODECS, "xz", "zip") else ""


def read_head(storage: StorageLocation, path: str) -> tuple[bytes, bool]:
    """Return the first lines of a file, and whether the file can be read by byte range."""
    head, any_dialect = b"", Dialect(SEPARATORS)
    with open_text(storage, path, 0, is_splittable=False) as file:
        while len(head) <= 2 * MAX_ROW_BYTES and len(any_dialect.split_rows(head)) < HEAD_ROWS:
            if not (block := file.read(max(HEAD_BYTES, len(head))) + file.readline(MAX_ROW_BYTES)):
                break
            head += block
        return head, is_plain_file(path, file)


def is_plain_file(path: str, file: Any) -> bool:
    """Return whether `file`, from `open_text`, is neither compressed nor UTF-16."""
    return not _get_compression(path) and not isinstance(file.raw, pa.NativeFile)


def read_blocks(file: Any, dialect: Dialect, limit: int | None, url: str) -> Iterator[bytes]:
    """Yield blocks of whole rows, up to the row that contains the byte after the next `limit`."""
    byte_count = 0
    while limit is None or byte_count <= limit:
        size = BLOCK_BYTES if limit is None else min(BLOCK_BYTES, limit - byte_count)
        if not (block := file.read(size) + file.readline(MAX_ROW_BYTES)):
            return
        remainder, is_quoted = bytearray(), dialect.ends_in_quotes(block)
        while is_quoted:
            remainder += (line := file.readline(MAX_ROW_BYTES))
            if not line or len(remainder) > MAX_ROW_BYTES:
                raise DataError(
                    f"A quote in {url} is never closed, or its row exceeds {MAX_ROW_BYTES:,} bytes."
                )
            is_quoted = b'"' not in line or dialect.ends_in_quotes(b'"' + line)
        block += remainder
        if not block.endswith(b"\n") and file.peek(1):
            raise DataError(f"{url} has a line of over {MAX_ROW_BYTES:,} bytes.")
        byte_count += len(block)
        yield block
