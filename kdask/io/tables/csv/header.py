"""Detection of the rows of a CSV file that are not data: titles, the header and totals."""

import codecs
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, starmap

import numpy as np
import pyarrow as pa

from kdask.core.errors import DataError
from kdask.io.columns import check_column_count, check_stored_column_count
from kdask.io.tables.csv.dialect import Dialect, infer_dialect, is_numeral
from kdask.io.tables.numeric_text import MISSING_NUMBER, infer_decimal_mark, parse_numbers

# Titles and the header are detected in this many leading rows.
LEADING_ROWS = 200
# Fewer columns, or rows, could be monotonic and out of range by chance.
MIN_AXIS_COLUMNS = 8
TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|totale|average|mean):?", re.IGNORECASE)
# Such as "$", "%", "kg", "[m/s]" or "m2", but not a value such as "<5", "12 kg" or "inf".
UNIT = re.compile(r"(?i)(?!inf)[(\[]?(?:[^\W\d_][23]?|[$€£¥%°/ ])+[)\]]?")
DASHES = re.compile(r"[(\[]?[-–—]+[)\]]?")

type Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class CsvLayout:
    """The dialect and column names of one file, and the offset of its first row of data."""

    dialect: Dialect
    names: tuple[str, ...]
    data_offset: int
    has_header: bool


def infer_layout(
    head: bytes, url: str, dialect: Dialect | None, unclustered_count: int | None
) -> tuple[CsvLayout, bytes]:
    """Return a file's layout, and the rows of data in `head`. See `OpenOptions` for the count."""
    if b"\0" in head:
        raise UnicodeError
    text = head.removeprefix(codecs.BOM_UTF8)
    dialect = dialect or infer_dialect(text)
    raw_rows = dialect.split_rows(text)
    offsets = list(accumulate(map(len, raw_rows), initial=len(head) - len(text)))
    if raw_rows:
        check_stored_column_count(dialect.count_fields(raw_rows[-1]))
    rows: list[list[str]] = []  # those that are not empty
    indices = []  # of `rows` in `raw_rows`
    for index, raw_row in enumerate(raw_rows):
        if row := dialect.split_fields(raw_row):
            if unclustered_count is not None and len(rows) == 1:
                check_column_count(sum(map(is_numeral, row)) - unclustered_count)
            indices.append(index)
            rows.append(row)
        if len(rows) == LEADING_ROWS:
            break
    if not rows:
        return CsvLayout(dialect, (), offsets[-1], has_header=False), b""
    # Of equally common widths, the last wins, because titles come first.
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    if dialect.separator == " " and rows[0][0] == "#" and len(rows[0]) == width + 1:
        del rows[0][0]  # numpy.savetxt writes its header as a comment
    first = _skip_titles(rows, indices, width)
    body = [row for row in rows[first + 1 :] if len(row) == width]
    has_header = _is_header(rows[first], body)
    advice = "Numbers with decimal commas need quotes or semicolons."
    if not has_header and first and not rows[first - 1][0].startswith("#"):
        raise DataError(
            f"Line {indices[first - 1] + 1} of {url} may be a title or the header: it has "
            f"{len(rows[first - 1])} fields separated by {dialect.separator!r}, and the rows below "
            f"have {width}. Give each column a name in it, or remove it. {advice}"
        )
    # R's write.table gives its row names no header cell. Unquoted, that resembles decimal commas.
    if (
        has_header
        and len(rows[first]) == width - 1
        and (dialect.separator != "," or raw_rows[indices[first]].startswith(b'"'))
        and any(row[-1] for row in body)
        and _has_row_names(body)
    ):
        rows[first].insert(0, "")
    if has_header and any(any(row[len(rows[first]) :]) for row in body):
        raise DataError(
            f"The header of {url} has {len(rows[first])} fields, and the rows have {width}. "
            f"Give each column a name. {advice}"
        )
    names = _make_names(rows[first], width) if has_header else tuple(map(str, range(width)))
    start = indices[first] + has_header
    if has_header and body and _is_units_row(rows[first + 1], body[1:]):
        start = indices[first + 1] + 1
    return CsvLayout(dialect, names, offsets[start], has_header), b"".join(raw_rows[start:])


def _skip_titles(rows: Rows, indices: Sequence[int], width: int) -> int:
    """Return the index of the first row that is the header or data."""
    max_filled = max(sum(map(bool, row)) for row in rows if len(row) == width)
    first = next((i for i, row in enumerate(rows) if not _is_title(row, width, max_filled)), 0)
    for i in range(first + 1, len(rows) - 1):
        # Metadata such as "Date,2024" is shorter than the header, or precedes an empty row.
        if len(rows[i - 1]) >= width and indices[i] == indices[i - 1] + 1:
            break
        is_text = len(rows[i]) == width and not any(map(is_numeral, rows[i]))
        if is_text and _find_numeric_columns([r for r in rows[i + 1 :] if len(r) == width]):
            return i
    return first


def _is_title(row: Sequence[str], width: int, max_filled: int) -> bool:
    """Whether a row is a title or a comment. Spreadsheets pad those to the table's width."""
    filled = [cell for cell in row if cell]
    is_comment = row[0] == "#" or row[0].startswith("# ")
    if is_comment and len(filled) < max_filled:
        return True
    if len(row) == width and (row[-1] or all(map(is_numeral, filled))):
        return False
    return len(row) > width or len(filled) <= max_filled / 2


def _is_header(row: Sequence[str], body: Rows) -> bool:
    """Whether `row` names the columns of `body`."""
    numeric = [i for i in _find_numeric_columns(body) if i < len(row)]
    recurs = [any(cell and cell == other[i] for other in body) for i, cell in enumerate(row)]
    if not numeric:
        return not all(recurs)
    if any(not is_numeral(row[i]) and not re.match(MISSING_NUMBER, row[i]) for i in numeric):
        return True
    # Integers in equal steps also name columns: pandas' 0, 1, 2, years, wavelengths.
    named = [i for i in numeric if row[i] or i]
    if len(named) >= MIN_AXIS_COLUMNS and _is_axis(row, body, named):
        return True
    if not named or not all(row[i].isdecimal() for i in named):
        return False
    names = [int(row[i]) for i in named]
    steps = {high - low for low, high in pairwise(names)}
    is_range = names in ([0], [0, 1]) or (len(names) > 2 and len(steps) == 1 and min(steps) > 0)
    return is_range and 2 * sum(recurs[i] for i in named) < len(named)


def _has_row_names(body: Rows) -> bool:
    """Return whether the first column of `body` holds distinct names, or increasing integers."""
    cells = [row[0] for row in body]
    if all(cell.isdecimal() for cell in cells):
        return all(int(low) < int(high) for low, high in pairwise(cells))
    return len(set(cells)) == len(cells) and not any(map(is_numeral, cells))


def _is_units_row(row: Sequence[str], body: Rows) -> bool:
    """Return whether `row`, under the header, holds units or dashes and is not like `body`."""
    numeric = _find_numeric_columns(body)

    def is_unit(index: int, cell: str) -> bool:
        """Return whether `cell` can be the unit of column `index`."""
        if not cell or DASHES.fullmatch(cell):
            return True
        is_value = re.match(MISSING_NUMBER, cell) or any(other[index] == cell for other in body)
        return index in numeric and bool(UNIT.fullmatch(cell)) and not is_value

    is_comparable = numeric and len(row) <= len(body[0]) and row not in body
    return bool(is_comparable) and all(starmap(is_unit, enumerate(row)))


def _is_axis(row: Sequence[str], body: Rows, columns: Sequence[int]) -> bool:
    """Return whether `row` is monotonic and far outside the range of `body`, as wavelengths are."""
    cells = pa.array([other[i] for other in (row, *body) for i in columns], pa.string())
    numbers = parse_numbers(cells, infer_decimal_mark(cells) or ".").values
    first, others = np.split(numbers.to_numpy(zero_copy_only=False).reshape(-1, len(columns)), [1])
    low, high, steps = np.fmin.reduce(others), np.fmax.reduce(others), np.diff(first)
    is_outside = (first < low - (high - low)) | (first > high + (high - low))
    is_monotonic = (steps > 0).all() or (steps < 0).all()
    return bool(is_monotonic and len(body) >= MIN_AXIS_COLUMNS and is_outside.mean() > 0.75)


def _find_numeric_columns(body: Rows) -> list[int]:
    """Return the indices of the columns where most non-empty cells are numerals."""
    columns = ([cell for cell in column if cell] for column in zip(*body, strict=True))
    return [i for i, cells in enumerate(columns) if 2 * sum(map(is_numeral, cells)) > len(cells)]


def _make_names(header: Sequence[str], width: int) -> tuple[str, ...]:
    """Name empty and repeated header cells as pandas does."""
    names: dict[str, None] = {}
    for index, cell in enumerate([*header, *[""] * (width - len(header))]):
        name, repeat_count = cell or f"Unnamed: {index}", 0
        while name in names:
            repeat_count += 1
            name = f"{cell}.{repeat_count}"
        names[name] = None
    return tuple(names)


def check_no_totals_row(cells: pa.Table, url: str) -> None:
    """Raise `DataError` if the only text in the last row is a unique word such as "Total"."""
    last_row = [(column[-1].as_py() or "", column) for column in cells.columns if len(column)]
    words = [pair for pair in last_row if pair[0].strip() and not is_numeral(pair[0].strip())]
    if len(words) == 1:
        word, column = words[0]
        if TOTAL.fullmatch(word.strip()) and column.to_pylist().count(word) == 1:
            raise DataError(f"The last row of {url} is a {word!r} row. Remove it.")
