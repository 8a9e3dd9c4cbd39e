"""The separator and quoting of a CSV file, and parsing its rows with Arrow."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kdask.core.errors import DataError

# In order of preference. The comma is last because it is also a decimal mark.
SEPARATORS = "\t;|,"
# Missing values in a column of any type.
MISSING = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"]
# The shape of a numeric cell, for telling rows of data from headers and titles.
NUMERAL = re.compile(r"[-+(]?[$€£¥]?[\d.,' ]*\d[.,]?([eE][-+]?\d+)?\s?[%$€£)]?")
# Five or more consecutive bytes that are neither ASCII nor Windows-1252 punctuation. Western
# European text has no such run, while in Windows-1251 or GBK it is an ordinary word.
NON_LATIN_WORD = re.compile(rb"[^\x00-\x7f\x85\x91-\x97\xa0\xab\xbb]{5,}")
# A run with fewer distinct bytes is a repeated symbol, such as the price rating "€€€€€".
MIN_DISTINCT_WORD_BYTES = 3


@dataclass(frozen=True)
class Dialect:
    """How the fields of a row are separated and quoted."""

    separator: str  # " " stands for any run of spaces
    has_backslash_escapes: bool = False  # inside quotes only

    @property
    def quoted_field(self) -> str:
        """A regular expression. A quote opens a field only at its start: 5" is five inches."""
        content = r'[^"\\]++|\\[\s\S]|""' if self.has_backslash_escapes else '[^"]++|""'
        return rf'"(?<![^\r\n{self.separator}]")(?:{content})*+"'

    def _make_text_pattern(self, excluded: str = "") -> str:
        """Return a pattern for text with closed quotes, and no `excluded` character unquoted."""
        return rf'(?:[^"{excluded}]++|(?<=[^\r\n{self.separator}])"|{self.quoted_field})*+'

    def ends_in_quotes(self, text: bytes) -> bool:
        if not self.has_backslash_escapes and text.count(b'"') % 2 == 0:
            return False
        return re.fullmatch(self._make_text_pattern().encode(), text) is None

    def split_rows(self, text: bytes) -> list[bytes]:
        """Return the rows with their line ends, up to the first quote that is not closed."""
        pattern = re.compile(rf"{self._make_text_pattern(r'\r\n')}(?:\r\n?|\n|\Z)".encode())
        rows, offset = [], 0
        while offset < len(text) and (match := pattern.match(text, offset)):
            rows.append(match[0])
            offset = match.end()
        return rows

    def count_fields(self, row: bytes) -> int:
        unquoted = re.sub(self.quoted_field.encode(), b"_", row)
        if self.separator == " ":
            return len(unquoted.split())
        return unquoted.count(self.separator.encode()) + 1

    def split_fields(self, row: bytes) -> list[str]:
        """Return the trimmed fields of one row, or [] if all are empty."""
        field = f"(?:^|[{self.separator}])(?:({Dialect(self.separator).quoted_field}))?"
        fields = re.findall(f"{field}([^{self.separator}]*)", self.normalize(row).decode())
        cells = [(quoted[1:-1].replace('""', '"') + rest).strip() for quoted, rest in fields]
        return cells if any(cells) else []

    def normalize(self, block: bytes) -> bytes:
        """Rewrite rows as Arrow expects: UTF-8, doubled quotes, single spaces, no empty rows."""
        if not block.isascii():
            block = transcode(block)
        if self.separator == " ":
            padding = rf"({self.quoted_field})|(?<![^\r\n ]) +| +(?![^\r\n])"
            block = re.sub(padding.encode(), rb"\1", block)
        if self.has_backslash_escapes and b"\\" in block:
            # Arrow's own escape_char would also remove backslashes outside quotes.
            block = re.sub(self.quoted_field.encode(), _replace_escapes, block)
        # Spreadsheets save an empty row as separators alone. A search for the line break is many
        # times faster than one anchored at the start of every line.
        empty_row = rf'\n(?:[ \t\x1a{self.separator}]++|""(?!"))++(?=[\r\n]|\Z)'
        return re.sub(empty_row.encode(), b"\n", b"\n" + block)[1:]


def is_numeral(cell: str) -> bool:
    return NUMERAL.fullmatch(cell) is not None


def transcode(block: bytes) -> bytes:
    """Return UTF-8 lines unchanged, and convert the others from Windows-1252.

    Raises `UnicodeDecodeError` for a line that is evidently in another encoding.
    """
    try:
        block.decode()
    except UnicodeDecodeError:
        if len(lines := block.splitlines(keepends=True)) > 1:
            return b"".join(map(transcode, lines))
        if any(len(set(word)) >= MIN_DISTINCT_WORD_BYTES for word in NON_LATIN_WORD.findall(block)):
            raise
        return block.decode("cp1252").encode()
    return block


def _replace_escapes(field: re.Match[bytes]) -> bytes:
    parts = field[0].split(b"\\\\")
    return b"\\".join(part.replace(b'\\"', b'""') for part in parts)


def infer_dialect(head: bytes) -> Dialect:
    """Return the dialect under which most rows of `head` have one field count above 1."""

    def score_dialect(dialect: Dialect) -> tuple[float, ...]:
        rows = [row for row in dialect.split_rows(head) if row.strip()]
        counts = Counter(map(dialect.count_fields, reversed(rows)))
        field_count, row_count = counts.most_common(1)[0] if rows else (1, 0)
        if field_count == 1:
            return ()
        # Ties go to the dialect with more quoted fields, then to that with more numeric fields.
        quoted = re.findall(f"{dialect.quoted_field}(?![^\r\n{dialect.separator}])".encode(), head)
        numeral_count = sum(map(is_numeral, dialect.split_fields(rows[-1])))
        return row_count, len(quoted), numeral_count / field_count

    escapes = (False, True) if b'\\"' in head else (False,)
    separators = " " if _is_space_separated(head) else SEPARATORS
    candidates = [Dialect(separator, escape) for separator in separators for escape in escapes]
    scores = {dialect: score_dialect(dialect) for dialect in candidates}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] else Dialect(",")


def _is_space_separated(head: bytes) -> bool:
    """Whether the lines hold several numbers between spaces, and no other separator."""
    unquoted = re.sub(Dialect(" ").quoted_field, "_", head.decode("latin-1"))
    lines = [line for line in unquoted.splitlines() if line.strip()[:1] not in "#"]
    rows = [line.split(" ", 1000)[:1000] for line in (*lines[:1], *lines[1:][-20:])]
    numeral_counts = []
    for row in rows:
        flags = [is_numeral(cell) and cell[-1] != "," for cell in row]
        others = "".join(cell for cell, flag in zip(row, flags, strict=True) if not flag)
        if any(separator in others for separator in SEPARATORS):
            return False
        numeral_counts.append(sum(flags))
    return 2 * sum(count > 1 for count in numeral_counts) >= max(len(rows), 1)


def parse_block(
    block: bytes,
    separator: str,
    names: Sequence[str],
    types: Mapping[str, pa.DataType],
    url: str,
    verbatim_columns: Collection[str] = (),
) -> pa.Table:
    """Parse the columns in `types` from normalized rows. `verbatim_columns` get no nulls."""
    invalid_rows: list[Any] = []

    def record_invalid_row(row: Any) -> str:
        if not row.text.strip(f" \t\x1a{separator}"):
            return "skip"
        invalid_rows.append(row)
        return "error"

    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(block or b"\n"),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(block) + 1
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=record_invalid_row
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                include_missing_columns=True,
                null_values=MISSING,
                strings_can_be_null=not verbatim_columns,
            ),
        )
    except pa.ArrowInvalid:
        if not invalid_rows:
            raise
        raise DataError(
            f"A row of {url} has {invalid_rows[0].actual_columns} fields separated by "
            f"{separator!r}, and others have {len(names)}: {invalid_rows[0].text[:80]!r}. "
            "Correct or remove it."
        ) from None
    if not verbatim_columns:
        return table
    columns = dict(zip(types, table.columns, strict=True))
    for name, cells in columns.items():
        if cells.type == pa.string() and name not in verbatim_columns:
            columns[name] = pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)
    return pa.table(columns)
