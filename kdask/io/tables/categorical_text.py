"""Recognition of a category whose values are mostly numbers, such as "1", "2" and "3+"."""

from typing import Any

from kdask.io.tables.numeric_text import count_matches, infer_decimal_mark, parse_numbers

# At most this many distinct numbers, beside at least this fraction of text, are a category.
MAX_DISTINCT_NUMBERS, MIN_TEXT_FRACTION = 12, 0.03


def is_categorical(text: Any) -> bool:
    """Return whether the Arrow strings `text` are few numbers, and frequent words or ranges."""
    values, invalid, _ = parse_numbers(text, infer_decimal_mark(text) or ".")
    if not len(invalid) or len(values.drop_null().unique()) > MAX_DISTINCT_NUMBERS:
        return False
    are_ranges = count_matches(invalid, r"\d") == len(invalid) > 2 * len(invalid.unique())
    return bool(are_ranges or len(invalid) >= MIN_TEXT_FRACTION * len(text))
