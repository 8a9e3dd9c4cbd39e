"""CSV files as a table. The workers scan them once to count the rows and validate the types."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched
from typing import Any

import pyarrow as pa
from dask import threaded

from kdask.core.batch import ComputeFunction
from kdask.core.errors import DataError
from kdask.io.columns import check_stored_column_count
from kdask.io.files import FileFragment, FragmentReader, StorageLocation, compute_file_starts
from kdask.io.lazy import build_map_graph
from kdask.io.locations import FILE_THREADS, call_with_retry
from kdask.io.projection import Projection
from kdask.io.table import OpenOptions, Reader
from kdask.io.tables.csv.cells import (
    CellCounts,
    ColumnType,
    convert_cells,
    count_cells,
)
from kdask.io.tables.csv.dialect import Dialect, parse_block
from kdask.io.tables.csv.header import CsvLayout, check_no_totals_row, infer_layout
from kdask.io.tables.csv.stream import open_text, read_blocks, read_head
from kdask.io.tables.text_table import SCAN_BYTES, TextTable


@dataclass(frozen=True)
class ByteRange:
    """The rows of a file from the first line break at `start` to the first at `stop`."""

    path: str
    layout: CsvLayout
    is_splittable: bool  # False for compressed and UTF-16 files
    start: int
    stop: int | None  # None is the end of the file
    is_aligned: bool = True  # a row is known to begin at `start`
    is_normalized: bool = False  # `Dialect.normalize` is known to change nothing


@dataclass(frozen=True)
class ByteRangeScan:
    """The actual bounds of a byte range, its blocks, and the cell counts of each column."""

    start: int
    stop: int = -1
    fragments: list[FileFragment] = field(default_factory=list)
    counts: dict[str, CellCounts] = field(default_factory=dict)
    error: DataError | None = None  # applies only if a row does begin at `start`


class CsvTable(TextTable):
    """One or more CSV files, whose columns are matched by name."""

    def __init__(
        self,
        storage: StorageLocation,
        paths: list[str],
        options: OpenOptions,
        dialect: Dialect | None = None,
    ) -> None:
        """Scan the files at `paths`. Without a `dialect`, each file's own is inferred."""
        self.description, self.storage = storage.description, storage
        ranges, sample = _plan_byte_ranges(storage, paths, options, dialect)
        layouts = {byte_range.path: byte_range.layout for byte_range in ranges}
        names = list(dict.fromkeys(name for layout in layouts.values() for name in layout.names))
        check_stored_column_count(len(names))
        self.infer_types(sample, names, ranges[0].layout.dialect.separator, options.id_column)
        compute: Any = threaded.get if storage.is_in_memory else options.compute
        scans = _scan_byte_ranges(storage, ranges, self.types, compute)
        self.fragments = [fragment for scan in scans for fragment in scan.fragments]
        self.file_starts = compute_file_starts(storage, self.fragments)
        self._plain_columns = set()
        for name in names:
            counts = sum((scan.counts[name] for scan in scans if name in scan.counts), CellCounts())
            self.verify_type(name, counts)
            if counts.is_plain:
                self._plain_columns.add(name)
            if name.startswith("Unnamed: ") and self.types[name] in (".", ",") and not counts.valid:
                del self.types[name]  # a separator at the end of each line
        self.column_errors = {
            name: f"Column {name!r} of {self.description} holds {content}. Correct the file."
            for name, content in self.ambiguities.items()
        }
        for path, layout in layouts.items():
            for name in set(self.types).difference(layout.names):
                self.column_errors[name] = storage.format_missing_column(path, name)
        self.build_schema(has_names=ranges[0].layout.has_header)

    def open_reader(
        self, projection: Projection, unwritten: str, compute: ComputeFunction
    ) -> Reader:
        """Return a reader of the columns in `projection`."""
        plain_columns = {name for name in self._plain_columns if self.types.get(name) == "."}
        decode = partial(_decode_fragments, self.types, plain_columns)
        return FragmentReader(self.storage, self.fragments, list(self.types), decode, projection)


@contextmanager
def _translate_encoding_errors(url: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise DataError(
            f"{url} is not UTF-8, Windows-1252, or UTF-16 with a byte-order mark, or it holds "
            "NUL bytes. Save it as 'CSV UTF-8', or pass pandas.read_csv(path, encoding=...)."
        ) from None


def _plan_byte_ranges(
    storage: StorageLocation, paths: list[str], options: OpenOptions, dialect: Dialect | None
) -> tuple[list[ByteRange], pa.Table]:
    """Return the byte ranges of the files that have rows, and the first rows as strings."""

    def read_file_head(path: str) -> tuple[bytes, bool, int]:
        def read() -> tuple[bytes, bool, int]:
            with _translate_encoding_errors(storage.get_redacted_url(path)):
                return *read_head(storage, path), storage.fs.size(path) or 0

        return call_with_retry(read, storage.get_redacted_url(path), *storage.secrets)

    ranges: list[ByteRange] = []
    sample = None
    dialects: dict[tuple[bytes, bool], Dialect] = {}  # files that start alike share a dialect
    with ThreadPoolExecutor(FILE_THREADS) as pool:
        for batch in batched(paths, FILE_THREADS, strict=False):
            heads = zip(batch, pool.map(read_file_head, batch), strict=True)
            for path, (head, is_splittable, size) in heads:
                url, key = (
                    storage.get_redacted_url(path),
                    (head.partition(b"\n")[0], b'\\"' in head),
                )
                with _translate_encoding_errors(url):
                    layout, rows = infer_layout(
                        head, url, dialects.get(key, dialect), options.unclustered_count
                    )
                    if not head[layout.data_offset :].strip():
                        continue
                    if not layout.names:
                        raise DataError(f"A quote in {url} is never closed.")
                    if sample is None:
                        sample = _parse_strings(layout.dialect.normalize(rows), layout, url)
                dialects[key], offset = layout.dialect, layout.data_offset
                starts = [offset, *range(offset + SCAN_BYTES, size * is_splittable, SCAN_BYTES)]
                ranges += [
                    ByteRange(path, layout, is_splittable, start, stop, is_aligned=start == offset)
                    for start, stop in zip(starts, [*starts[1:], None], strict=True)
                ]
    if not ranges:
        raise DataError(f"{storage.description} has no rows.")
    return ranges, sample


def _parse_strings(
    block: bytes, layout: CsvLayout, url: str, verbatim_columns: Collection[str] = ()
) -> pa.Table:
    types = dict.fromkeys(layout.names, pa.string())
    return parse_block(block, layout.dialect.separator, layout.names, types, url, verbatim_columns)


def _scan_byte_ranges(
    storage: StorageLocation,
    ranges: list[ByteRange],
    types: Mapping[str, ColumnType],
    compute: ComputeFunction,
) -> list[ByteRangeScan]:
    def run_scans(selected: list[ByteRange]) -> list[ByteRangeScan]:
        return list(
            compute(*build_map_graph("count", partial(_scan_byte_range, storage, types), selected))
        )

    scans = run_scans(ranges)
    for i, byte_range in enumerate(ranges):
        if not byte_range.is_aligned and scans[i].start != scans[i - 1].stop:
            # The scan started at a line break inside quotes.
            (scans[i],) = run_scans([replace(byte_range, start=scans[i - 1].stop, is_aligned=True)])
        if (error := scans[i].error) is not None:
            raise error
    return scans


def _scan_byte_range(
    storage: StorageLocation, types: Mapping[str, ColumnType], byte_range: ByteRange
) -> ByteRangeScan:
    path, layout, url = (
        byte_range.path,
        byte_range.layout,
        storage.get_redacted_url(byte_range.path),
    )
    typed_columns = [name for name in layout.names if types[name] != "text"]
    id_columns = [name for name in typed_columns if types[name] == "integer"]

    def scan_blocks(file: Any, start: int) -> ByteRangeScan:
        stop, fragments, counts = start, [], defaultdict[str, CellCounts](CellCounts)
        limit = None if byte_range.stop is None else byte_range.stop - start
        for block in read_blocks(file, layout.dialect, limit, url):
            normalized = layout.dialect.normalize(block)
            cells = _parse_strings(normalized, layout, url, id_columns)
            for name in typed_columns:
                counts[name] += count_cells(cells[name], types[name])
            block_range = ByteRange(
                path, layout, True, stop, stop + len(block), is_normalized=normalized == block
            )
            fragments.append(FileFragment(path, len(cells), len(block), block_range))
            stop += len(block)
            if not file.peek(1):
                check_no_totals_row(cells, url)
        if not byte_range.is_splittable:
            whole = replace(
                byte_range, is_normalized=all(p.locator.is_normalized for p in fragments)
            )
            fragments = [
                FileFragment(
                    path, sum(fragment.n_rows for fragment in fragments), stop - start, whole
                )
            ]
        return ByteRangeScan(start, stop, fragments, dict(counts))

    def scan_file() -> ByteRangeScan:
        start = byte_range.start
        with (
            storage.translate_not_found(),
            open_text(storage, path, start, byte_range.is_splittable) as file,
        ):
            start += 0 if byte_range.is_aligned else len(file.readline())
            try:
                with _translate_encoding_errors(url):
                    return scan_blocks(file, start)
            except DataError as error:
                return ByteRangeScan(start, error=error)

    return call_with_retry(scan_file, url, *storage.secrets)


def _decode_fragments(
    types: Mapping[str, ColumnType],
    plain_columns: set[str],
    storage: StorageLocation,
    fragments: Sequence[FileFragment],
    names: list[str],
    batch_rows: int,
) -> Iterator[pa.Table]:
    """Yield the columns `names` of each block, converted to `types`."""
    parsed_types = {name: pa.float64() if name in plain_columns else pa.string() for name in names}
    verbatim_columns = [name for name in names if types[name] == "verbatim"]
    for fragment in fragments:
        byte_range, layout, url = (
            fragment.locator,
            fragment.locator.layout,
            storage.get_redacted_url(fragment.path),
        )
        dialect = layout.dialect
        with open_text(storage, fragment.path, byte_range.start, byte_range.is_splittable) as file:
            blocks: Any = read_blocks(file, dialect, None, url)
            for block in [file.read(fragment.nbytes)] if byte_range.is_splittable else blocks:
                rows = block if byte_range.is_normalized else dialect.normalize(block)
                cells = parse_block(
                    rows, dialect.separator, layout.names, parsed_types, url, verbatim_columns
                )
                columns = [
                    cells[n] if n in plain_columns else convert_cells(cells[n], types[n]).values
                    for n in names
                ]
                yield pa.table(columns, names=names)
