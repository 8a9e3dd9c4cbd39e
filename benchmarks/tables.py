"""Print Markdown tables, and format the values in their cells."""

from collections.abc import Iterable, Sequence


def print_table(title: str, header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, flushing each of `rows` so that a long run shows its progress."""
    print(f"\n### {title}\n")
    _print_row(header)
    print("|" + "---|" * len(header))
    for row in rows:
        _print_row(row)


def _print_row(cells: Sequence[object]) -> None:
    """Print `cells` as one table row, with a dash for None."""
    texts = ("–" if cell is None else " ".join(str(cell).split()) for cell in cells)
    print("| " + " | ".join(text.replace("|", r"\|") for text in texts) + " |", flush=True)


def format_percent(outcomes: Iterable[bool]) -> str:
    """Return the percentage of true values in `outcomes`, or a dash if it is empty."""
    outcomes = list(outcomes)
    return f"{sum(outcomes) / len(outcomes):.1%}" if outcomes else "–"


def format_success_rate(outcomes: Iterable[bool]) -> str:
    """Return the count and percentage of true values in `outcomes`, as "3/4 (75.0%)"."""
    outcomes = list(outcomes)
    return f"{sum(outcomes)}/{len(outcomes)} ({format_percent(outcomes)})"


def format_seconds(value: float) -> str:
    """Return the duration `value`, in seconds, as text."""
    return f"{value:,.0f} s" if value >= 100 else f"{value:.3g} s"


def format_shape(n: int, d: int) -> str:
    """Return the shape of `n` rows and `d` columns as text."""
    return f"{n:,} × {d}"


def format_boolean(value: bool) -> str:
    """Return "yes", or a conspicuous "NO"."""
    return "yes" if value else "NO"


def format_error(error: Exception) -> str:
    """Return the type and message of `error`, truncated to fit a cell."""
    return f"{type(error).__name__}: {error}"[:200]
