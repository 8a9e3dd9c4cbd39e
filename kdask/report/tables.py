"""The tables of clusters: the frames of `profile`, `profile_error` and `examples`, and rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kdask.core.errors import DataError
from kdask.core.formatting import format_count, format_quoted
from kdask.core.privacy import MIN_GROUP_ROWS
from kdask.report.naming import format_default_name, name_clusters
from kdask.report.palette import get_cluster_colors
from kdask.result.aggregates import STORED_EXAMPLE_COUNT
from kdask.result.aggregation import find_central_rows, get_summaries
from kdask.result.grouping import compute_group_ranks
from kdask.result.profile import Profile, build_profile
from kdask.result.record import ResultRecord

RESERVED_COLUMNS = ("cluster", "row", "size", "share", "stability", "name")
FORMAT_1_NOTE = (
    "This result was first saved in format 1, which stores centers and sizes but no sample. "
    "Run kdask.recommend again for stability, medians, examples and described columns."
)
INCLUDE_ROWS_HINT = "Save the result of the run with include_rows=True (--include-rows)."


@dataclass(frozen=True, slots=True)
class ClusterRow:
    """What the summary and the report list for every cluster."""

    index: int
    name: str
    color: str
    row_count: int
    share: float
    stability: float

    @property
    def title(self) -> str:
        """The index and the name, as a heading."""
        is_default = self.name == format_default_name(self.index)
        return self.name.capitalize() if is_default else f"{self.index} · {self.name}"


def list_clusters(profile: Profile) -> list[ClusterRow]:
    """Return a row for each cluster of `profile`."""
    k = len(profile.sizes)
    figures = (array.tolist() for array in (profile.sizes, profile.shares, profile.stability))
    columns = range(k), name_clusters(profile), get_cluster_colors(k), *figures
    return list(map(ClusterRow, *columns, strict=True))


def build_profile_table(rec: ResultRecord, k: int) -> pd.DataFrame:
    """Return the frame of `Recommendation.profile` for candidate `k`."""
    profile = build_profile(rec, k)
    columns: dict[str, Any] = {
        "size": profile.sizes,
        "share": profile.shares,
        "stability": profile.stability,
    }
    for name, keywords in profile.keywords.items():
        columns[_escape_heading(name)] = list(map(", ".join, keywords))
    columns |= {_escape_heading(column.name): column.values for column in profile.columns}
    table = pd.DataFrame(columns | {"name": name_clusters(profile)}).rename_axis("cluster")
    statistics = {
        _escape_heading(column.name): f"share of {column.codes[1]}"
        if column.codes
        else column.statistic
        for column in profile.columns
    }
    table.attrs = {"basis": describe_basis(rec, profile), "statistics": statistics}
    return table


def build_error_table(rec: ResultRecord, k: int) -> pd.DataFrame:
    """Return the frame of `Recommendation.profile_error` for candidate `k`."""
    margins = {_escape_heading(item.name): item.margins for item in build_profile(rec, k).columns}
    exact = dict.fromkeys(["size", "share"], np.zeros(k))
    return pd.DataFrame(exact | margins).rename_axis("cluster")


def build_example_table(rec: ResultRecord, k: int, row_count: int) -> pd.DataFrame:
    """Return the frame of `Recommendation.examples`, with described text if `rec` has its rows."""
    table: dict[str, Any]
    if sample := rec.sample:
        indices = find_central_rows(sample, k, row_count)
        table = {"cluster": sample.labels[k][indices], "row": sample.row_indices[indices]}
        for column in sample.columns:
            if column.name in rec.aggregates.example_columns:
                table[_escape_heading(column.name)] = column.get_strings(indices)
    elif (summary := get_summaries(rec, [k])[0]) is None:
        raise DataError(FORMAT_1_NOTE)
    elif row_count > STORED_EXAMPLE_COUNT:
        raise DataError(
            f"n={row_count} needs the sampled rows, and this result was saved without them: it "
            f"has {STORED_EXAMPLE_COUNT} examples per cluster. {INCLUDE_ROWS_HINT}"
        )
    else:
        labels = summary.example_labels
        selected = compute_group_ranks(labels) < row_count
        table = {"cluster": labels[selected], "row": summary.example_rows[selected]}
    return pd.DataFrame(table).astype({"cluster": np.int32, "row": np.int64})


def describe_missing_examples(rec: ResultRecord) -> str | None:
    """Return a message if the examples lack their described text, and otherwise None."""
    if rec.sample or not rec.aggregates.example_columns:
        return None
    return (
        f"The examples have row positions but not {format_quoted(rec.aggregates.example_columns)}, "
        f"because this result was saved without its rows. {INCLUDE_ROWS_HINT}"
    )


def describe_basis(rec: ResultRecord, profile: Profile) -> str:
    """Return sentences that say which values of `profile` are exact."""
    sampled_row_count = rec.aggregates.sampled_row_count
    sentences = ["Sizes and shares count every row."]
    if rec.clusters[len(profile.sizes)].weights is not None:
        sentences.insert(0, "All figures except sizes follow sample_weight.")
    centers = [column for column in profile.columns if column.statistic == "center"]
    has_statistics = len(centers) < len(profile.columns)
    if not sampled_row_count:
        sentences.append(FORMAT_1_NOTE)
    elif sampled_row_count < rec.n_rows:
        sentences.append(
            f"The rest comes from a sample of {format_count(sampled_row_count, 'row')}."
        )
    elif has_statistics:
        sentences.append("So do medians, means and most frequent values, which are exact.")
    if centers:
        are_means = any(np.isfinite(column.margins).any() for column in centers)
        meaning = "estimate the means" if are_means else "are not means in the data's units"
        sentences.append(f"The clustered columns show the centers, which {meaning}.")
    if has_statistics and profile.sizes.min() < MIN_GROUP_ROWS:
        sentences.append(f"Clusters of under {MIN_GROUP_ROWS} rows show at most their centers.")
    return " ".join(sentences)


def _escape_heading(name: str) -> str:
    """Return a column `name` that does not collide with RESERVED_COLUMNS."""
    return f"{name} (column)" if name in RESERVED_COLUMNS else name
