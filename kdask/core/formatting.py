"""Text and number formatters for messages, the summary and the report."""

import math
import re
from collections.abc import Iterable

# Control codes, line separators, text-direction overrides, and code points that XML forbids.
UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
# Longer lists are truncated for readability, with a count of the omitted items.
MAX_LISTED_ITEMS, MAX_QUOTED_ITEMS = 10, 12


def escape_unprintable(text: object) -> str:
    """Return `text` with each terminal control character replaced by its escape sequence."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def format_count(quantity: int, noun: str) -> str:
    """Return `quantity` with the singular or plural `noun`, such as "1 row" or "2,000 rows"."""
    return f"{quantity:,} {noun}{'' if quantity == 1 else 's'}"


def format_list(items: Iterable[object]) -> str:
    """Join `items` as in "2, 3 and 5". A truncated list ends as in "and 90 more"."""
    texts = [str(item) for item in items]
    if len(texts) > MAX_LISTED_ITEMS + 1:
        texts[MAX_LISTED_ITEMS:] = [f"{len(texts) - MAX_LISTED_ITEMS:,} more"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def format_quoted(items: Iterable[object]) -> str:
    """Join the reprs of `items` with commas. A truncated list ends as in "and 90 more"."""
    names = [repr(item) for item in items]
    omitted_count = len(names) - MAX_QUOTED_ITEMS
    return ", ".join(names[:MAX_QUOTED_ITEMS]) + (
        f" and {omitted_count:,} more" if omitted_count > 0 else ""
    )


def format_ranges(integers: Iterable[int]) -> str:
    """Format ascending `integers` as ranges, such as "1-20, 32, 64"."""
    runs: list[list[int]] = []
    for integer in integers:
        if runs and integer == runs[-1][-1] + 1:
            runs[-1].append(integer)
        else:
            runs.append([integer])
    ranges = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    if len(ranges) > MAX_LISTED_ITEMS:
        ranges[MAX_LISTED_ITEMS - 2 : -1] = ["..."]
    return ", ".join(ranges)


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage that is 0% or 100% only if it is exactly 0 or 1."""
    if 0 < fraction < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < fraction < 1 else f"{fraction:.1%}"


def format_number(value: float, scale: float = 0.0) -> str:
    """Format `value` to about 1% of `scale`, or to four significant digits if `scale` is 0."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else str(value)
    magnitude = scale or abs(value) / 10 or 100.0
    if not 1e-4 < magnitude < 1e9 or abs(value) > 1e15:
        return f"{value:.4g}"
    is_integer = scale and value == round(value)
    decimals = 0 if is_integer else max(0, 2 - math.floor(math.log10(magnitude)))
    # A four-digit value may be a year, so it gets no thousands separator.
    return f"{value:z{',' if abs(value) >= 10_000 else ''}.{decimals}f}"


def truncate_text(text: str, max_length: int) -> str:
    """Return `text` with whitespace collapsed, truncated to `max_length` characters."""
    line = " ".join(text.split())
    return line if len(line) <= max_length else line[: max_length - 1] + "…"
