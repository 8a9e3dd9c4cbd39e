"""Inference of CSV column types, and conversion of cells to them."""

from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from kdask.io.tables.categorical_text import is_categorical
from kdask.io.tables.numeric_text import (
    MISSING_NUMBER,
    ParsedText,
    count_matches,
    infer_decimal_mark,
    parse_numbers,
)

# "." and "," are numbers, by their decimal mark. "integer" is for IDs that int64 holds exactly.
# "verbatim" is text that is not trimmed, and in which only an empty cell is missing.
type ColumnType = Literal[".", ",", "integer", "boolean", "text", "verbatim"]
ARROW_TYPES = {
    ".": pa.float64(),
    ",": pa.float64(),
    "integer": pa.int64(),
    "boolean": pa.bool_(),
    "text": pa.string(),
    "verbatim": pa.string(),
}
# Among integers, cells such as "C536379" or "12345-6789" show that the column holds codes.
CODE = r"^\s*(([A-Z][^a-z]*[^a-z\d.,]|[A-Za-z]+[-_]?)\d+[A-Z]*|\d+-\d+)\s*$"
NUMBER_LIST = r"^\s*(\[\s*-?\d+\.\d.*\]|(-?\d+\.\d\S*\s+)+-?\d\S*)\s*$"


def convert_cells(cells: Any, column_type: ColumnType) -> ParsedText:
    """Convert an Arrow string array to `column_type`."""
    if column_type == "." or column_type == ",":
        return parse_numbers(cells, column_type)
    if column_type == "boolean":
        cells = pc.utf8_trim_whitespace(cells)
        cells = pc.if_else(pc.match_substring_regex(cells, MISSING_NUMBER), None, cells)
    else:
        cells = pc.utf8_trim_whitespace(cells) if column_type == "text" else cells
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
    if column_type in ("text", "verbatim"):
        return ParsedText(cells, cells[:0])
    pattern = r"(?i)^(true|false)$" if column_type == "boolean" else r"^(0|-?[1-9]\d{0,17})$"
    is_valid = pc.match_substring_regex(cells, pattern)
    values = pc.if_else(is_valid, cells, None).cast(ARROW_TYPES[column_type])
    return ParsedText(values, cells.filter(pc.invert(is_valid)))


@dataclass(frozen=True)
class CellCounts:
    """How many cells of a column convert to its inferred type. Missing cells are not counted."""

    valid: int = 0
    invalid: int = 0
    codes: int = 0  # invalid cells that match CODE
    invalid_example: str = ""
    is_plain: bool = True  # Arrow's CSV reader can convert the column itself

    def __add__(self, other: CellCounts) -> CellCounts:
        return CellCounts(
            self.valid + other.valid,
            self.invalid + other.invalid,
            self.codes + other.codes,
            self.invalid_example or other.invalid_example,
            self.is_plain and other.is_plain,
        )

    @property
    def is_mixed_numeric(self) -> bool:
        """Whether most cells are valid, and the others are not codes."""
        return 0 < self.invalid <= self.valid and not 2 * self.codes > self.invalid > 1


def count_cells(cells: Any, column_type: ColumnType) -> CellCounts:
    """Count the cells that do and do not convert to `column_type`."""
    values, invalid, is_plain = convert_cells(cells, column_type)
    codes, example = (count_matches(invalid, CODE), invalid[0].as_py()) if len(invalid) else (0, "")
    return CellCounts(len(values) - values.null_count, len(invalid), codes, example[:40], is_plain)


def infer_column_types(
    sample: pa.Table, separator: str
) -> tuple[dict[str, ColumnType], dict[str, str]]:
    """Return each column's type and, for each ambiguous column, what it holds."""
    types: dict[str, ColumnType] = {}
    ambiguities = {}
    unresolved = {}  # the numeric columns that are equally valid under both decimal marks
    for name, cells in zip(sample.column_names, sample.columns, strict=True):
        decimal_mark = infer_decimal_mark(cells)
        counts = count_cells(cells, decimal_mark or ".")
        is_text = counts.invalid > counts.valid or (counts.invalid and is_categorical(cells))
        if is_text or count_matches(cells, r"^\s*0\d+\s*$"):
            types[name] = "text" if count_cells(cells, "boolean").invalid else "boolean"
            if 2 * count_matches(cells, NUMBER_LIST) > counts.invalid + counts.valid:
                ambiguities[name] = "several numbers in one cell"
        elif decimal_mark:
            types[name] = decimal_mark
        else:
            unresolved[name] = cells.filter(pc.match_substring_regex(cells, r"\d[.,]\d"))
    marks = {".", ","}.intersection(types.values())
    for name, marked_cells in unresolved.items():
        types[name] = "," if marks == {","} else "."
        if len(marked_cells) and len(marks) != 1 and separator != ",":
            # Semicolons are the separator in locales whose decimal mark is the comma.
            example = marked_cells[0].as_py()
            if separator == ";" or "," in example:
                ambiguities[name] = (
                    f"{example!r}, whose mark may be a decimal or a thousands separator"
                )
    return types, ambiguities
