"""The report's heat map: each cluster's column statistics, colored by effect size."""

import io
from dataclasses import dataclass

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, to_hex
from matplotlib.image import imsave

from kdask.core.formatting import format_number, truncate_text
from kdask.core.types import Floats, Ints
from kdask.result.column_summary import CategoryShares, ColumnSummary
from kdask.result.profile import Profile

# The color scale has this many steps in each direction, and saturates at this effect size.
COLOR_STEPS, MAX_EFFECT_SIZE = 4, 1.6
# Light enough for dark text, and distinct from the colors of the first clusters.
COLORMAP = LinearSegmentedColormap.from_list("effect_size", ["#a39bd3", "#ffffff", "#f4907a"])
# Limits of the table, which bound the size of the report. An image shows what they exclude.
MAX_CELLS, MAX_ROWS, MAX_TABLE_CLUSTERS = 4_000, 100, 500
# Of unnamed or very many clustered columns, the table has this many.
TRUNCATED_ROWS = 12
# A column with at most this many categories has a table row for each.
MAX_EXPANDED_CATEGORIES = 12
# The pooled category gets a row from this share on.
MIN_POOLED_SHARE = 0.005
MAX_NAME_LENGTH, MAX_VALUE_LENGTH = 60, 24
MAX_IMAGE_PIXELS, MAX_IMAGE_COLUMNS = 200_000, 1_024
# The approximate CSS pixels of a table's margins and row headings, of a cell's padding, and of a
# character, in the style for desktops and in that for phones.
DESKTOP_PIXELS, PHONE_PIXELS = (310, 20, 9), (120, 8, 7.5)


@dataclass(frozen=True)
class HeatMapCell:
    """One cluster's statistic and margin of error, as text."""

    text: str
    color_index: int  # from 0 to 2 × COLOR_STEPS
    margin: str


@dataclass(frozen=True)
class HeatMapRow:
    """One column or one category, with a cell per cluster."""

    name: str
    statistic: str
    clustered: bool
    overall: str
    cells: list[HeatMapCell]


@dataclass(frozen=True)
class HeatMap:
    """A table, an image or both. Each has every cluster."""

    rows: list[HeatMapRow]  # empty if there are more than MAX_TABLE_CLUSTERS clusters
    omitted_count: int  # columns that have no row
    image: bytes | None  # a PNG with a row of pixels per cluster, if the table is incomplete
    image_columns: list[str]  # the names of its columns of pixels

    @property
    def has_margins(self) -> bool:
        """Whether any cell is an estimate."""
        return any(cell.margin for row in self.rows for cell in row.cells)

    def estimate_window_widths(self) -> list[int]:
        """Return the desktop and phone window widths that a column per cluster needs, in pixels."""
        texts = [[row.overall, *(cell.text for cell in row.cells)] for row in self.rows]
        # A cell wraps at spaces, so its longest word sets its width.
        lengths = [
            max(map(len, " ".join(column).split()), default=0)
            for column in zip(*texts, strict=True)
        ]
        return [
            round(fixed + padding * len(lengths) + character * sum(lengths))
            for fixed, padding, character in (DESKTOP_PIXELS, PHONE_PIXELS)
        ]


def build_heat_map(profile: Profile) -> HeatMap:
    """Return the heat map of all clusters, limited to the most discriminative columns."""
    k, columns = len(profile.sizes), []
    capacity = min(MAX_ROWS, MAX_CELLS // k)
    clustered = [column for column in profile.columns if column.clustered]
    described = [column for column in profile.columns if not column.clustered]
    if k > MAX_TABLE_CLUSTERS:
        image_columns = profile.columns
    else:
        is_interpretable = len(profile.interpretable_columns) == len(profile.columns)
        fits = is_interpretable and len(clustered) <= capacity
        first = _select_discriminative(clustered, len(clustered) if fits else TRUNCATED_ROWS)
        second = _select_discriminative(described, max(capacity - len(first), TRUNCATED_ROWS))
        columns = first + second if is_interpretable else second + first
        image_columns = clustered if len(first) < len(clustered) and k > 1 else []
    expand = sum(len(_list_expanded_categories(column)) for column in columns) <= capacity
    max_width = max(1, min(MAX_IMAGE_COLUMNS, MAX_IMAGE_PIXELS // k))
    image_columns = _select_discriminative(image_columns, max_width)
    return HeatMap(
        rows=[row for column in columns for row in _build_rows(column, expand)],
        omitted_count=len(profile.columns) - len(columns),
        image=_render_image(image_columns) if image_columns else None,
        image_columns=[truncate_text(column.name, MAX_NAME_LENGTH) for column in image_columns],
    )


def get_cell_colors() -> list[str]:
    """Return the hex color of each `HeatMapCell.color_index`."""
    return [to_hex(COLORMAP(step / (2 * COLOR_STEPS))) for step in range(2 * COLOR_STEPS + 1)]


def format_row_name(column: ColumnSummary, category: CategoryShares | None = None) -> str:
    """Return the name of `column`, followed by the category or code whose share is shown."""
    name = truncate_text(column.name, MAX_NAME_LENGTH)
    if category:
        return f"{name}: {truncate_text(category.name, MAX_VALUE_LENGTH)}"
    return f"{name}: {column.codes[1]}" if column.codes else name


def format_statistic(column: ColumnSummary, value: object) -> str:
    """Format a value or a margin of `column`."""
    if not isinstance(value, float | np.floating):
        return truncate_text(str(value or ""), MAX_VALUE_LENGTH)
    if column.statistic == "share":
        return format_share(value)
    return format_number(float(value), column.spread)


def format_share(share: float | np.floating) -> str:
    """Format `share` as a whole percentage, or NaN as an empty string."""
    return "" if np.isnan(share) else f"{share:.0%}"


def _select_discriminative(columns: list[ColumnSummary], count: int) -> list[ColumnSummary]:
    """Return the `count` of `columns` with the largest effect sizes, in their original order."""
    scores = [np.nan_to_num(np.abs(column.effect_sizes)).max() for column in columns]
    return [columns[i] for i in sorted(np.argsort(np.negative(scores), kind="stable")[:count])]


def _list_expanded_categories(column: ColumnSummary) -> list[CategoryShares]:
    """Return the categories of `column` that get a row each; none if there are too many."""
    categories = [c for c in column.categories if not c.pooled or c.overall >= MIN_POOLED_SHARE]
    if len(categories) == 2 and not categories[1].pooled:
        # The shares are complements, so one row is enough: "yes", or else the rarer category.
        return [categories[categories[0].name.lower() not in ("yes", "true")]]
    if all(category.name.isdecimal() for category in categories):
        categories.sort(key=lambda category: int(category.name))
    return categories if len(categories) <= MAX_EXPANDED_CATEGORIES else []


def _build_rows(column: ColumnSummary, expand: bool) -> list[HeatMapRow]:
    """Return one row for `column`, or with `expand` one for each of its few categories."""
    if expand and (categories := _list_expanded_categories(column)):
        return [
            HeatMapRow(
                format_row_name(column, category),
                "share",
                column.clustered,
                format_share(category.overall),
                _build_cells(list(map(format_share, category.shares)), category.effect_sizes, []),
            )
            for category in categories
        ]
    texts = [format_statistic(column, value) for value in column.values]
    margins = [format_statistic(column, margin) if margin > 0 else "" for margin in column.margins]
    if column.categories:
        shares = {category.name: category.shares for category in column.categories}
        for cluster, value in enumerate(column.values):
            texts[cluster] += "" if value is None else f" ({format_share(shares[value][cluster])})"
        margins = []
    cells = _build_cells(texts, column.effect_sizes, margins)
    statistic = "most frequent" if column.categories else column.statistic
    overall = format_statistic(column, column.overall)
    return [HeatMapRow(format_row_name(column), statistic, column.clustered, overall, cells)]


def _build_cells(texts: list[str], effect_sizes: Floats, margins: list[str]) -> list[HeatMapCell]:
    """Return a cell per cluster. `margins` is empty if there are none."""
    indices = _compute_color_indices(effect_sizes).tolist()
    return list(map(HeatMapCell, texts, indices, margins or [""] * len(texts), strict=True))


def _compute_color_indices(effect_sizes: Floats) -> Ints:
    """Return the step of the color scale for each of `effect_sizes`; the middle one for NaN."""
    scaled = np.clip(np.nan_to_num(effect_sizes) / MAX_EFFECT_SIZE, -1, 1)
    return np.rint(COLOR_STEPS * (1 + scaled)).astype(np.int64)


def _render_image(columns: list[ColumnSummary]) -> bytes:
    """Return a PNG with one pixel per cluster (down) and column (across)."""
    effect_sizes = np.column_stack([column.effect_sizes for column in columns])
    output = io.BytesIO()
    imsave(output, COLORMAP(_compute_color_indices(effect_sizes) / (2 * COLOR_STEPS)), format="png")
    return output.getvalue()
