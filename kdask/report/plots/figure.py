"""Layout of the panels: all in one figure, or one SVG each for the report."""

import io
import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kdask.report.plots.clusters import draw_density, draw_silhouettes
from kdask.report.plots.curves import build_legend_handles, draw_curve
from kdask.report.plots.grids import draw_map, draw_series
from kdask.report.plots.style import TEXT_COLOR, draw_placeholder
from kdask.report.plots.tree import draw_tree, select_tree_candidates
from kdask.report.text import format_confidence, format_headline
from kdask.result.aggregation import get_projection
from kdask.result.profile import Profile
from kdask.result.record import ResultRecord

# In inches.
FIGURE_WIDTH = 12.0
CLUSTER_PANEL_SIZE = (5.4, 3.8)
CURVE_PANEL_SIZE = (3.5, 2.4)
# Automatic layout takes half of a panel's time, so panels with short labels have fixed margins
# and label offsets, in inches.
LEFT_MARGIN, RIGHT_MARGIN, BOTTOM_MARGIN, TOP_MARGIN = 0.8, 0.1, 0.44, 0.36
X_LABEL_OFFSET, Y_LABEL_OFFSET = 0.26, 0.58
FIXED_MARGIN_PLOTS = {"silhouettes", "tree"}
# With more panels in a row, their titles would overlap.
MAX_PANELS_PER_ROW = 4
# Text is not converted to paths, so the browser's fonts cover any script. The fixed salt makes
# the output deterministic.
SVG_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "kdask", "svg.image_inline": True}


class NotebookFigure(Figure):
    """A figure that a notebook does not show twice, as a cell's value and as an open figure."""

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, Any]:
        """Close the figure under the inline backend, and leave its display to the default."""
        from matplotlib import pyplot

        # This backend draws every open figure when a cell ends, and then closes it anyway.
        if "inline" in matplotlib.get_backend():
            pyplot.close(self)
        return {}


def draw_overview(rec: ResultRecord) -> Figure:
    """Return a pyplot figure of the cluster densities, the silhouettes and the criteria."""
    from matplotlib import pyplot

    row_count = max(1, math.ceil(len(rec.picks) / MAX_PANELS_PER_ROW))
    column_count = math.ceil(len(rec.picks) / row_count)
    heights = [CLUSTER_PANEL_SIZE[1], row_count * CURVE_PANEL_SIZE[1]]
    size = FIGURE_WIDTH, sum(heights) + 0.6
    figure = pyplot.figure(figsize=size, layout="constrained", FigureClass=NotebookFigure)
    figure.suptitle(
        f"{format_headline(rec)} ({format_confidence(rec)})", fontsize=14, color=TEXT_COLOR
    )
    upper, lower = figure.subfigures(2, 1, height_ratios=heights, squeeze=False)[:, 0]
    if (projection := get_projection(rec, rec.k)) is None:
        draw_placeholder(
            upper.add_subplot(frameon=False), "This result has no density to draw for this k."
        )
    elif rec.k == 1:
        draw_density(upper.add_subplot(), projection)
    else:
        draw_density(upper.add_subplot(1, 2, 1), projection)
        draw_silhouettes(upper.add_subplot(1, 2, 2), projection)
    for index, name in enumerate(rec.picks, start=1):
        draw_curve(lower.add_subplot(row_count, column_count, index), rec, name)
    lower.legend(
        handles=build_legend_handles(rec),
        loc="outside lower center",
        ncols=3,
        frameon=False,
        fontsize=9,
    )
    return figure


def render_cluster_plots(rec: ResultRecord, profile: Profile) -> dict[str, bytes]:
    """Return the SVGs "map", "series", "rows", "silhouettes" and "tree", where they apply."""
    draw_functions: dict[str, Callable[[Axes], None]] = {}
    if rec.aggregates.raster:
        draw_functions["map"] = partial(draw_map, raster=rec.aggregates.raster, k=rec.k)
    if profile.is_series:
        draw_functions["series"] = partial(draw_series, profile=profile)
    if projection := get_projection(rec, rec.k):
        draw_functions["rows"] = partial(draw_density, projection=projection)
    if projection and rec.k > 1:
        draw_functions["silhouettes"] = partial(draw_silhouettes, projection=projection)
    if len(select_tree_candidates(rec)) > 1:
        draw_functions["tree"] = partial(draw_tree, rec=rec)
    return {
        name: _render_svg(draw, CLUSTER_PANEL_SIZE, fixed_margins=name in FIXED_MARGIN_PLOTS)
        for name, draw in draw_functions.items()
    }


def render_criterion_plots(rec: ResultRecord) -> dict[str, bytes]:
    """Return each criterion's curve as SVG, by name."""
    draw_functions = {name: partial(draw_curve, rec=rec, name=name) for name in rec.picks}
    return {
        name: _render_svg(draw, CURVE_PANEL_SIZE, fixed_margins=True)
        for name, draw in draw_functions.items()
    }


def _add_fixed_axes(figure: Figure) -> Axes:
    """Add axes with fixed margins to `figure`, and return them."""
    width, height = figure.get_size_inches()
    axes_width, axes_height = (
        width - LEFT_MARGIN - RIGHT_MARGIN,
        height - BOTTOM_MARGIN - TOP_MARGIN,
    )
    axes = figure.add_axes(
        (LEFT_MARGIN / width, BOTTOM_MARGIN / height, axes_width / width, axes_height / height)
    )
    axes.xaxis.set_label_coords(0.5, -X_LABEL_OFFSET / axes_height)
    axes.yaxis.set_label_coords(-Y_LABEL_OFFSET / axes_width, 0.5)
    return axes


def _render_svg(
    draw: Callable[[Axes], None], size: tuple[float, float], *, fixed_margins: bool
) -> bytes:
    """Return the SVG of the panel that `draw` draws, at `size` in inches."""
    figure = Figure(figsize=size, layout=None if fixed_margins else "constrained")
    output = io.BytesIO()
    draw(_add_fixed_axes(figure) if fixed_margins else figure.add_subplot())
    with matplotlib.rc_context(SVG_SETTINGS), warnings.catch_warnings():
        # Matplotlib's font only measures the text here; the browser's fonts draw it.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(output, format="svg", dpi=125, metadata={"Date": None, "Creator": None})
    return output.getvalue()
