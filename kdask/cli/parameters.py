"""Definitions of the command-line options, and parsers of their values."""

import json
import re
from collections.abc import Callable
from itertools import chain
from typing import Any, Literal

import click

from kdask.core.options import CHOICES, CRITERIA, Options

type Decorator = Callable[[Any], Any]

RANGE_PATTERN = re.compile(r"(\d+)(?:-(\d+)(?::([1-9]\d*))?)?")
COLUMN_PATTERN = re.compile(r'"([^"]*)"|([^,]+)')
# Seconds. Sufficient for a cloud provider to start a node and pull an image.
DEFAULT_WAIT_TIMEOUT = 900


def parse_k_values(text: str) -> tuple[int, ...] | None:
    """Parse "1-20", "10-400:10", "2,3,5" or a combination into sorted, distinct values of k."""
    ranges = []
    for item in text.split(","):
        match = RANGE_PATTERN.fullmatch(item.strip())
        k_range = match and range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))
        if not k_range:
            raise ValueError(f"Expected a range such as 1-20, 10-400:10 or 2,3,5, got {item!r}.")
        ranges.append(k_range)
    # Not a list, so that `Options` rejects a huge range before it is allocated.
    k_iterator: Any = chain(*ranges)
    return Options(k_values=k_iterator).k_values


def parse_columns(text: str) -> list[str | int]:
    """Parse comma-separated column names and integer positions.

    Double quotes mark a name that is a number or contains a comma.
    """
    return [
        quoted or (int(unquoted) if re.fullmatch(r"-?\d+", unquoted) else unquoted)
        for quoted, unquoted in COLUMN_PATTERN.findall(text)
    ]


def parse_column_names(text: str) -> list[str]:
    """Parse comma-separated column names, treating numbers as names too."""
    return [str(column) for column in parse_columns(text)]


def parse_log_columns(text: str) -> list[str | int] | bool:
    """Parse the value of --log: column names and positions, or False for "none"."""
    return False if text == "none" else parse_columns(text)


def parse_normalize(text: str) -> str | Literal[False] | None:
    """Parse the value of --normalize: "counts", "zscore", or False for "none"."""
    if text not in ("counts", "zscore", "none"):
        raise ValueError(f"Expected counts, zscore or none, got {text!r}.")
    return False if text == "none" else text


def parse_periods(text: str) -> dict[str | int, float]:
    """Parse "hour=24,bearing=360" into the period of each column, by name or position."""
    pairs = [item.rpartition("=") for item in text.split(",")]
    if not all(column for column, _, _ in pairs):
        raise ValueError(f"Expected COLUMN=LENGTH, such as hour=24, got {text!r}.")
    return {parse_columns(column)[0]: float(length) for column, _, length in pairs}


def parse_criteria(text: str) -> tuple[str, ...]:
    """Parse comma-separated criterion names; "all" selects every criterion."""
    return tuple(CRITERIA) if text == "all" else tuple(name.strip() for name in text.split(","))


def parse_row_count(text: str) -> int | str:
    """Parse a non-negative integer or "all"."""
    if text != "all" and not text.isdecimal():
        raise ValueError(f"Expected a row count or 'all', got {text!r}.")
    return text if text == "all" else int(text)


def _parse_storage_options(_: Any, __: Any, pairs: tuple[str, ...]) -> dict[str, Any] | None:
    """Parse KEY=VALUE `pairs` into fsspec options, decoding each value that is valid JSON."""
    options = {}
    for pair in pairs:
        key, separator, value = pair.partition("=")
        if not separator:
            # The message omits the value, which may be a secret.
            raise click.BadParameter("Expected KEY=VALUE.")
        try:
            options[key] = json.loads(value)
        except json.JSONDecodeError:
            options[key] = value
    return options or None


def _combine_options(*options: Decorator) -> Decorator:
    """Return one decorator that applies the click `options` in order."""

    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _make_field_option(name: str, help: str, **attributes: Any) -> Decorator:
    """Return the click option for the `Options` field `name`, with its default and choices.

    `help` and `attributes` are passed to `click.option`.
    """
    if name in CHOICES:
        attributes["type"] = click.Choice(CHOICES[name])
    if (default := getattr(Options, name)) is not None:
        attributes |= {"default": default, "show_default": True}
    return click.option(f"--{name.replace('_', '-')}", help=help, **attributes)


analysis_options = _combine_options(
    click.option(
        "--k",
        "k_values",
        type=parse_k_values,
        metavar="RANGE",
        help="Candidate values of k, such as 1-20, 10-400:10 or 2,3,5. Default: an adaptive range.",
    ),
    click.option(
        "--columns",
        type=parse_columns,
        metavar="A,B",
        help="Cluster only these columns (names or positions).",
    ),
    click.option(
        "--sample-weight", metavar="COLUMN|PATH", help="A column or an array of row weights."
    ),
    click.option(
        "--standardize/--no-standardize",
        default=None,
        help="Scale each column to unit variance. Default: only in tables with mixed units.",
    ),
    _make_field_option(
        "log",
        "Log-transform these columns. Default: heavy-tailed columns in tables with mixed units.",
        type=parse_log_columns,
        metavar="A,B|none",
    ),
    _make_field_option(
        "normalize",
        "Normalize each row. Default: counts for raw counts, otherwise none.",
        type=parse_normalize,
        metavar="counts|zscore|none",
    ),
    _make_field_option(
        "period", "Cyclic columns and their periods.", type=parse_periods, metavar="A=24,B=360"
    ),
    _make_field_option(
        "reduce", "Reduce the data to N principal components.", type=int, metavar="N"
    ),
    _make_field_option(
        "feature_dim",
        "The feature axis of an array with more than two dimensions.",
        type=parse_columns,
        metavar="NAME|AXIS",
    ),
    _make_field_option("id_column", "The column that identifies rows.", metavar="COLUMN"),
    _make_field_option(
        "describe",
        "Profile these columns without clustering them.",
        type=parse_column_names,
        metavar="A,B",
    ),
    _make_field_option("metric", "Distance metric. Use cosine for embeddings."),
    _make_field_option(
        "min_cluster_size", "Treat smaller groups as outliers.", type=int, metavar="ROWS"
    ),
    _make_field_option("depth", "From 2 on, also choose k inside each cluster.", metavar="LEVELS"),
    _make_field_option("missing", "How to handle rows that contain NaN or infinity."),
    _make_field_option("unwritten", "How to handle rows in Zarr chunks that were never stored."),
    click.option(
        "--criteria",
        type=parse_criteria,
        metavar="A,B|all",
        help=f"Any of {', '.join(CRITERIA)}. Default: all except gmm_bic.",
    ),
    _make_field_option("random_state", "Seed for all random sampling."),
)
criterion_options = _combine_options(
    _make_field_option("silhouette_rows", "Sample size for the silhouette score."),
    _make_field_option("gap_references", "Number of reference datasets for the gap statistic."),
    _make_field_option(
        "gap_rows", "Rows in each reference dataset.", type=parse_row_count, metavar="ROWS|all"
    ),
    _make_field_option("gap_box", "Bounding box from which reference rows are sampled."),
    _make_field_option("gap_rule", "Rule that selects k from the gap curve."),
    _make_field_option("strength_splits", "Number of train/test splits for prediction strength."),
    _make_field_option(
        "strength_rows", "Sample size of each split.", type=parse_row_count, metavar="ROWS|all"
    ),
)
cluster_options = _combine_options(
    click.option(
        "--scheduler",
        metavar="ADDRESS",
        help="Run on this Dask cluster. Default: DASK_SCHEDULER_ADDRESS, else local threads.",
    ),
    click.option(
        "--workers",
        type=click.IntRange(min=1),
        metavar="N",
        help="Run on N new worker processes on this machine.",
    ),
    click.option(
        "--wait-for-workers",
        type=click.IntRange(min=1),
        metavar="N",
        help="Start only when the cluster has N workers.",
    ),
    click.option(
        "--wait-timeout",
        type=click.FloatRange(min=0, min_open=True),
        default=DEFAULT_WAIT_TIMEOUT,
        metavar="SECONDS",
        help=f"Timeout of --wait-for-workers.  [default: {DEFAULT_WAIT_TIMEOUT}]",
    ),
)
output_options = _combine_options(
    click.option("--output", metavar="PATH", help="Save the result as JSON."),
    click.option(
        "--include-rows", is_flag=True, help="Keep the sampled rows of the data in the result."
    ),
)
distance_option = click.option(
    "--distance",
    is_flag=True,
    help="Add each row's distance to its center, and an outlier flag, to the labels.",
)
report_option = _combine_options(
    click.option("--report", metavar="PATH", help="Write the HTML report."),
    click.option("--title", metavar="TEXT", help="The heading of the report."),
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
common_options = _combine_options(
    click.option("--overwrite", is_flag=True, help="Replace kdask's earlier outputs."),
    click.option(
        "--storage-option",
        "storage_options",
        multiple=True,
        callback=_parse_storage_options,
        metavar="KEY=VALUE",
        help="An fsspec option for URLs, such as anon=true. May be repeated.",
    ),
    click.option("--quiet", "-q", is_flag=True, help="Show no progress."),
    click.option("--debug", is_flag=True, help="Show debug logs, and a traceback on failure."),
)
