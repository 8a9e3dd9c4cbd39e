"""JSON Lines files as a table. The workers scan them once to count the rows and verify the types.

Python's parser is used because Arrow's refuses a whole file if any key, even an unused one, has
values of two types. Arrow's also rounds long integers, and converts strings to timestamps.
"""

import codecs
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa
from dask import threaded

from kdask.core.batch import ComputeFunction
from kdask.core.errors import DataError
from kdask.io.columns import check_column_count
from kdask.io.files import FileFragment, FragmentReader, StorageLocation, compute_file_starts
from kdask.io.lazy import build_map_graph
from kdask.io.locations import FILE_THREADS, call_with_retry, get_format_name
from kdask.io.projection import Projection
from kdask.io.table import OpenOptions, Reader
from kdask.io.tables.arrow import UNSUPPORTED_TYPE, is_vector
from kdask.io.tables.csv.cells import CellCounts, ColumnType, convert_cells, count_cells
from kdask.io.tables.csv.dialect import MISSING, transcode
from kdask.io.tables.csv.stream import MAX_ROW_BYTES, is_plain_file, open_text
from kdask.io.tables.text_table import SCAN_BYTES, TextTable, format_cell
from kdask.io.tables.vectors import SAMPLE_ROWS, infer_vector_field

type Row = dict[str, Any]

# Parsed at once. As Python objects, a block takes up to 20 times this.
BLOCK_BYTES = 2**21
# Types are inferred from at most this many rows of the first block.
MAX_INFERENCE_ROWS = 1_000
MISSING_TEXT = frozenset(MISSING)
NUMBER_TYPES = frozenset({int, float, type(None)})


@dataclass(frozen=True)
class LineRange:
    """The lines of a file whose first byte is in [start, stop)."""

    path: str
    is_splittable: bool  # False for compressed and UTF-16 files
    start: int = 0
    stop: int | None = None  # None is the end of the file


@dataclass(frozen=True)
class LineRangeScan:
    """The blocks of a `LineRange`, and the scalars and lists that each key holds in them."""

    fragments: list[FileFragment] = field(default_factory=list)
    counts: dict[str, CellCounts] = field(default_factory=lambda: defaultdict(CellCounts))
    list_types: dict[str, Counter[pa.DataType]] = field(
        default_factory=lambda: defaultdict(Counter)
    )


class JsonLinesTable(TextTable):
    """Files with a JSON object or array on each line. Nested keys are named `outer.inner`."""

    def __init__(self, storage: StorageLocation, paths: list[str], options: OpenOptions) -> None:
        self.description, self.storage = storage.description, storage
        with ThreadPoolExecutor(FILE_THREADS) as pool:
            ranges = list(chain(*pool.map(partial(_plan_line_ranges, storage), paths)))
        sample = _read_sample(storage, ranges)
        self.infer_types(sample, sample.column_names, ",", options.id_column)
        compute: Any = threaded.get if storage.is_in_memory else options.compute
        scan_range = partial(_scan_line_range, storage, self.types)
        scans = compute(*build_map_graph("count", scan_range, ranges))
        self.fragments = [fragment for scan in scans for fragment in scan.fragments]
        self.file_starts = compute_file_starts(storage, self.fragments)
        self._merge_scans(scans)
        self.column_errors = {
            name: f"Key {name!r} of {self.description} holds {content}. Correct the file."
            for name, content in self.ambiguities.items()
        }
        self.build_schema(has_names=list(self.types) != list(map(str, range(len(self.types)))))

    def _merge_scans(self, scans: Sequence[LineRangeScan]) -> None:
        """Set the final `types` and `list_fields` from the `scans` of all rows."""
        names = list(dict.fromkeys(name for scan in scans for name in scan.counts))
        check_column_count(len(names))
        parents = {name[:i] for name in names for i, char in enumerate(name) if char == "."}
        self.list_fields = list_fields = {}
        for name in names:
            counts = sum((scan.counts[name] for scan in scans if name in scan.counts), CellCounts())
            self.verify_type(name, counts)
            if list_types := sum((scan.list_types[name] for scan in scans), Counter[Any]()):
                list_fields[name] = pa.field(name, _unify_list_types(list_types))
                if counts.valid > list_types.total() and self.types[name] in (".", ","):
                    self.ambiguities[name] = "both lists and single numbers"
            elif name in parents and not counts.valid + counts.invalid:
                del self.types[name]  # a null in place of a nested object

    def open_reader(
        self, projection: Projection, unwritten: str, compute: ComputeFunction
    ) -> Reader:
        """Return a reader of the columns in `projection`."""
        decode = partial(_decode_fragments, self.types, set(self.list_fields))
        return FragmentReader(self.storage, self.fragments, list(self.types), decode, projection)


def _plan_line_ranges(storage: StorageLocation, path: str) -> list[LineRange]:
    """Return ranges of about `SCAN_BYTES` that cover the file at `path`."""

    def plan() -> list[LineRange]:
        """Inspect the file without retries."""
        with open_text(storage, path, 0, is_splittable=False) as file:
            is_splittable = is_plain_file(path, file)
        starts = [0, *range(SCAN_BYTES, (storage.fs.size(path) or 0) * is_splittable, SCAN_BYTES)]
        stops = [*starts[1:], None]
        return [LineRange(path, is_splittable, *pair) for pair in zip(starts, stops, strict=True)]

    return call_with_retry(plan, storage.get_redacted_url(path), *storage.secrets)


def _read_sample(storage: StorageLocation, ranges: list[LineRange]) -> pa.Table:
    """Return the scalars in the first rows of `ranges`, as strings."""

    def read_rows() -> list[Row]:
        """Parse the first block that has rows, without retries."""
        blocks = chain.from_iterable(_iter_blocks(storage, line_range) for line_range in ranges)
        return next((rows[:MAX_INFERENCE_ROWS] for _, rows in blocks if rows), [])

    if not (rows := call_with_retry(read_rows, storage.description, *storage.secrets)):
        raise DataError(f"{storage.description} has no rows.")
    names = dict.fromkeys(chain.from_iterable(rows))
    check_column_count(len(names))
    return pa.table({name: _format_cells([row.get(name) for row in rows]) for name in names})


def _iter_blocks(
    storage: StorageLocation, line_range: LineRange
) -> Iterator[tuple[LineRange, list[Row]]]:
    """Yield the exact range and the rows of each block of `line_range`."""
    path, start, stop = line_range.path, line_range.start, line_range.stop
    url = storage.get_redacted_url(path)
    with (
        storage.translate_not_found(),
        open_text(storage, path, max(start - 1, 0), line_range.is_splittable) as file,
    ):
        start += len(file.readline(MAX_ROW_BYTES)) - 1 if start else 0
        while stop is None or start < stop:
            block = file.read(BLOCK_BYTES if stop is None else min(BLOCK_BYTES, stop - start - 1))
            if not (block := block + file.readline(MAX_ROW_BYTES)):
                return
            if not block.endswith(b"\n") and file.peek(1):
                raise _make_syntax_error(url, f"a line exceeds {MAX_ROW_BYTES:,} bytes")
            is_whole_file = not start and not file.peek(1)
            rows = _parse_rows(block, url)
            if is_whole_file and len(rows) == 1 and ".json." in f"{get_format_name(url)}.":
                raise _make_syntax_error(url, "it is one JSON document")
            yield replace(line_range, start=start, stop=start + len(block)), rows
            start += len(block)


def _parse_rows(block: bytes, url: str) -> list[Row]:
    """Return the flattened row on each non-empty line of `block`."""
    rows = []
    for line in transcode(block).splitlines():
        if not (line := line.removeprefix(codecs.BOM_UTF8).strip(b" \t\x1a")):
            continue
        try:
            value = json.loads(line.decode())
        except json.JSONDecodeError as error:
            raise _make_syntax_error(url, f"{error.msg} in the line {error.doc[:80]!r}") from None
        if isinstance(value, list):
            if dict in map(type, value):
                raise _make_syntax_error(url, "a line holds an array of objects")
            value = {str(position): item for position, item in enumerate(value)}
        rows.append(_flatten(value) if isinstance(value, dict) else {"0": value})
    return rows


def _make_syntax_error(url: str, reason: str) -> DataError:
    """Return the error for a file at `url` that is not JSON Lines, for the given `reason`."""
    return DataError(
        f"{url} is not JSON Lines: {reason}. Each line must hold one row. Is it a JSON document? "
        f"Pass pandas.read_json({url!r}), or save that as Parquet."
    )


def _flatten(record: Row) -> Row:
    """Return `record` with each nested object replaced by its keys, named `outer.inner`."""
    if dict not in map(type, record.values()):
        return record
    row = {}
    for key, value in record.items():
        if isinstance(value, dict):
            row.update({f"{key}.{name}": item for name, item in _flatten(value).items()})
        else:
            row[key] = value
    return row


def _format_cells(values: Sequence[Any], *, is_verbatim: bool = False) -> pa.Array:
    """Return `values` as strings. Lists are null, as is text such as "NA" unless `is_verbatim`."""
    missing = () if is_verbatim else MISSING_TEXT
    texts = (None if x is None or isinstance(x, list) else format_cell(x) for x in values)
    # JSON can escape half of a surrogate pair, which UTF-8 cannot encode.
    cells = [None if x is None or x in missing else x.encode(errors="replace") for x in texts]
    return pa.array(cells, pa.string())


def _scan_line_range(
    storage: StorageLocation, types: Mapping[str, ColumnType], line_range: LineRange
) -> LineRangeScan:
    """Count the rows of `line_range`, and the values that convert to the provisional `types`."""

    def scan_blocks() -> LineRangeScan:
        """Scan the range without retries."""
        scan = LineRangeScan()
        for block, rows in _iter_blocks(storage, line_range):
            byte_count = (block.stop or 0) - block.start
            scan.fragments.append(FileFragment(block.path, len(rows), byte_count, block))
            columns = defaultdict(list)
            for name, value in chain.from_iterable(row.items() for row in rows):
                columns[name].append(value)
            for name, values in columns.items():
                scan.counts[name] += _count_scalars(values, types.get(name, "."))
                if lists := list(islice((x for x in values if type(x) is list), SAMPLE_ROWS)):
                    scan.list_types[name][_infer_list_type(lists)] += len(lists)
            check_column_count(len(scan.counts))
        if not line_range.is_splittable and scan.fragments:
            _, row_counts, byte_counts, _ = zip(*scan.fragments, strict=True)
            whole = FileFragment(line_range.path, sum(row_counts), sum(byte_counts), line_range)
            scan.fragments[:] = [whole]
        return scan

    return call_with_retry(scan_blocks, storage.get_redacted_url(line_range.path), *storage.secrets)


def _is_numeric(values: Sequence[Any], column_type: ColumnType) -> bool:
    """Return whether `values` are numbers or null, and can skip the conversion through text."""
    return column_type in (".", ",") and NUMBER_TYPES.issuperset(map(type, values))


def _count_scalars(values: list[Any], column_type: ColumnType) -> CellCounts:
    """Count the `values` that do and do not convert to `column_type`."""
    if _is_numeric(values, column_type):
        return CellCounts(len(values) - values.count(None))
    return count_cells(_format_cells(values, is_verbatim=column_type == "integer"), column_type)


def _parse_quoted_items(items: list[Any]) -> list[Any]:
    """Return a list such as ["0.5", "n/a"] as floats and None, and any other list unchanged."""
    if str not in map(type, items):
        return items
    with suppress(ValueError, TypeError):
        parsed = [None if x is None or x in MISSING_TEXT else float(x) for x in items]
        # Quoted integers are keys or codes.
        if any("." in str(x) for x in items):
            return parsed
    return items


def _infer_list_type(lists: list[list[Any]]) -> pa.DataType:
    """Return the embedding type of the sampled `lists`, or `UNSUPPORTED_TYPE`."""
    numeric = [
        items
        for items in map(_parse_quoted_items, lists)
        if NUMBER_TYPES.issuperset(map(type, items))
    ]
    if 2 * sum(map(bool, numeric)) <= sum(map(bool, lists)):
        return UNSUPPORTED_TYPE
    has_floats = any(float in map(type, items) for items in numeric)
    item_type = pa.float64() if has_floats else pa.int64()
    placeholders = pa.array([[0] * len(items) for items in numeric], pa.list_(item_type))
    return infer_vector_field("", placeholders).type


def _unify_list_types(row_counts: Counter[pa.DataType]) -> pa.DataType:
    """Return one type for a key's lists, given the number of sampled rows of each type."""
    types = [data_type for data_type, _ in row_counts.most_common()]
    # Many writers omit the fraction of a whole number, so one float makes all values floats.
    floats = [item for item in types if is_vector(item) and item.value_type == pa.float64()]
    return floats[0] if floats else types[0] if len(types) == 1 else UNSUPPORTED_TYPE


def _decode_fragments(
    types: Mapping[str, ColumnType],
    list_names: Collection[str],
    storage: StorageLocation,
    fragments: Sequence[FileFragment],
    names: list[str],
    batch_rows: int,
) -> Iterator[pa.Table]:
    """Yield the columns `names` of each block of `fragments`, converted to `types`."""

    def convert_column(name: str, values: list[Any]) -> Any:
        """Return the `values` of key `name` as an Arrow array."""
        if name in list_names:
            return _convert_lists(values, name, storage.description)
        if _is_numeric(values, types[name]):
            return pa.array([x if x is None else float(x) for x in values], pa.float64())
        cells = _format_cells(values, is_verbatim=types[name] == "verbatim")
        return convert_cells(cells, types[name]).values

    for fragment in fragments:
        for _, rows in _iter_blocks(storage, fragment.locator):
            columns = [convert_column(name, [row.get(name) for row in rows]) for name in names]
            yield pa.table(columns, names=names)


def _convert_lists(values: list[Any], name: str, description: str) -> pa.Array:
    """Return the `values` of key `name` as lists of float64, or raise `DataError`."""
    try:
        lists = [_parse_quoted_items(x) if isinstance(x, list) else x for x in values]
        return pa.array(lists, pa.list_(pa.float64()))
    except pa.ArrowException as error:
        raise DataError(
            f"Key {name!r} of {description} must hold a list of numbers in every row: {error}."
        ) from None
