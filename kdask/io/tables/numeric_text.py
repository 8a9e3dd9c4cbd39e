"""Conversion of text to numbers, for CSV files and for text columns of other tables."""

from contextlib import suppress
from typing import Any, Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from kdask.core.errors import DataError

type DecimalMark = Literal[".", ","]

# Missing values in a numeric column. In a text column, "none" or "-" may be a category.
MISSING_NUMBER = r"(?i)^(|n[./]?a\.?|<na>|nan|null|none|nil|missing|\\n|[-–—.?]+|#[a-z/0]+[!?]?)$"
FULL_WIDTH = r"^[ -~]*[\x{ff01}-\x{ff5e}][ -~\x{ff01}-\x{ff5e}]*$"
# Applied in order, these leave a number's sign, digits, marks and exponent.
SUBSTITUTIONS = (
    (r"\p{Sc}{2,}", "rating"),  # "$$" is a price category, and not an empty amount
    (r"[\p{Sc}\x{a0}\x{202f}\x{2009}]|^\s+|\s+$", ""),
    (r"\x{2212}", "-"),
    (r"(\d)[ '\x{2019}](\d{3})", r"\1\2"),
    (r"(\d)[ '\x{2019}](\d{3})", r"\1\2"),  # repeated, because matches overlap in millions
    (r"^\s*\((.*)\)$", r"-\1"),
    (r"^(\d[\d.,]*[.,]\d+)-$", r"-\1"),  # as accounting systems write it; "2-" may be a grade
    (r"^\s*\+?|\s+$", ""),
    (r"\s*%$", "e-2"),
)
# {0} is the thousands separator, and {1} the decimal mark.
NUMBER = (
    r"(?i)^-?(((\d+|[1-9]\d?\d?([{0}]\d\d\d?)*[{0}]\d\d\d)([{1}]\d*)?|[{1}]\d+)(e[-+]?\d+)?"
    r"|inf(inity)?)$"
)


class ParsedText(NamedTuple):
    """The result of converting an Arrow string array."""

    values: Any  # null where the text is missing or invalid
    invalid: Any  # the strings that are neither missing nor convertible
    is_plain: bool = False  # Arrow's own cast converts every string


def parse_numbers(text: Any, decimal_mark: DecimalMark = ".") -> ParsedText:
    """Convert strings such as "1.5", "$1,200", "5%" and "(5)" to float64."""
    with suppress(pa.ArrowInvalid):
        if decimal_mark == ".":
            return ParsedText(text.cast(pa.float64()), text[:0], is_plain=True)
        if not pc.any(pc.match_substring(text, ".")).as_py():
            return ParsedText(pc.replace_substring(text, ",", ".").cast(pa.float64()), text[:0])
    digits = text
    if count_matches(text, r"^[^-\d]|[^-\d.,eE]|[^\d]$"):
        # Only full-width text is normalized, since NFKC would also turn "10²" into "102".
        is_full_width = pc.match_substring_regex(text, FULL_WIDTH)
        if pc.any(is_full_width).as_py():
            digits = pc.if_else(is_full_width, pc.utf8_normalize(text, "NFKC"), text)
        for pattern, replacement in SUBSTITUTIONS:
            digits = pc.replace_substring_regex(digits, pattern, replacement)
    thousands_separator = "," if decimal_mark == "." else "."
    is_valid = pc.match_substring_regex(digits, NUMBER.format(thousands_separator, decimal_mark))
    is_rejected = pc.invert(is_valid)
    is_missing = pc.match_substring_regex(digits.filter(is_rejected), MISSING_NUMBER)
    invalid = text.filter(is_rejected).filter(pc.invert(is_missing))
    digits = pc.replace_substring(pc.if_else(is_valid, digits, None), thousands_separator, "")
    return ParsedText(pc.replace_substring(digits, ",", ".").cast(pa.float64()), invalid)


def parse_unformatted_numbers(text: Any) -> Any:
    """Convert strings such as "1.5" and "2e3" to float64, and all others, such as "$5", to null."""
    is_unformatted = pc.match_substring_regex(text, r"^\s*[-+.\deE]+\s*$")
    return parse_numbers(pc.if_else(is_unformatted, text, None)).values


def infer_decimal_mark(text: Any) -> DecimalMark | None:
    """Return the mark under which fewer strings are invalid, or None if the counts are equal."""
    if not count_matches(text, "[.,]"):
        return None
    difference = len(parse_numbers(text, ",").invalid) - len(parse_numbers(text, ".").invalid)
    return None if not difference else "." if difference > 0 else ","


def replace_booleans(text: Any) -> Any:
    """Replace "true" with "1" and "false" with "0", in any letter case."""
    text = pc.replace_substring_regex(text, r"(?i)^\s*true\s*$", "1")
    return pc.replace_substring_regex(text, r"(?i)^\s*false\s*$", "0")


def convert_numeric_column(column: Any, name: str) -> Any:
    """Convert a column that must hold numbers to float64. Invalid text raises `DataError`."""
    text = replace_booleans(column.cast(pa.string()))
    decimal_mark = infer_decimal_mark(text)
    values, invalid, _ = parse_numbers(text, decimal_mark or ".")
    if len(invalid):
        raise DataError(
            f"Column {name!r} must hold numbers, and it holds {invalid[0].as_py()[:40]!r}."
        )
    if decimal_mark is None and count_matches(text, ","):
        raise DataError(
            f"Column {name!r} holds numbers as text, whose comma may be a decimal or a thousands "
            "separator. Convert the column to a numeric type."
        )
    return values


def count_matches(text: Any, pattern: str) -> int:
    """Count the strings that contain a match of the regular expression `pattern`."""
    return int(pc.sum(pc.match_substring_regex(text, pattern)).as_py() or 0)
