"""The panel of one criterion: its curve over k, its pick and the recommended k."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullLocator

from kdask.core.options import CRITERIA
from kdask.report.plots.style import (
    CURVE_COLOR,
    MUTED_COLOR,
    PICK_COLOR,
    RECOMMENDED_COLOR,
    draw_placeholder,
    style_axes,
)
from kdask.result.record import ResultRecord

PICK_STYLE: dict[str, Any] = {
    "marker": "o",
    "ms": 9,
    "mfc": "none",
    "mec": PICK_COLOR,
    "mew": 2,
    "ls": "",
}
RECOMMENDED_STYLE: dict[str, Any] = {"color": RECOMMENDED_COLOR, "lw": 5, "alpha": 0.3}
BAND_STYLE: dict[str, Any] = {"color": CURVE_COLOR, "alpha": 0.2, "lw": 0}
# More markers than this overlap.
MAX_MARKERS = 40
# The k axis is logarithmic if the largest candidate exceeds the median by this factor.
LOG_K_RATIO = 4
# A logarithmic axis over a narrower ratio has too few major ticks.
LOG_INERTIA_RATIO = 10
# Values in this range get SI prefixes, as in 250k or 1.2M.
ABBREVIATED_RANGE = (1e4, 1e12)
# The criterion's threshold, repeated here because importing the criterion loads Numba.
MIN_STABLE_STRENGTH = 0.8
COVARIANCE_LINE_STYLES = {"full": "-", "tied": "--", "diag": "-.", "spherical": ":"}


def draw_curve(axes: Axes, rec: ResultRecord, name: str) -> None:
    """Draw the scores of the criterion `name` over k, with their standard errors."""
    caption, pick = CRITERIA[name], rec.picks[name]
    pick_text = "no pick" if pick is None else f"picks {pick}"
    style_axes(axes, f"{caption.title}: {pick_text}", "k", caption.axis_label)
    column = caption.column or name
    table = rec.scores.reindex(columns=[column, f"{column}_se"]).astype(float)
    values, errors = table.where(np.isfinite(table)).to_numpy().T
    k_values = table.index.to_numpy()
    if np.isnan(values).all():
        draw_placeholder(axes, "not defined for\nthese candidates")
        return

    axes.axvline(rec.k, **RECOMMENDED_STYLE)
    axes.fill_between(k_values, values - errors, values + errors, **BAND_STYLE)
    axes.plot(
        k_values,
        values,
        color=CURVE_COLOR,
        lw=1.5,
        marker="o" if len(k_values) <= MAX_MARKERS else "",
        ms=3,
    )
    if pick in k_values:
        axes.plot(k_values[k_values == pick], values[k_values == pick], clip_on=False, **PICK_STYLE)
    _configure_k_axis(axes, k_values[-1] > LOG_K_RATIO * np.median(k_values))
    axes.ticklabel_format(axis="y", scilimits=(-3, 5), useOffset=False)
    if ABBREVIATED_RANGE[0] <= np.nanmax(np.abs(values)) < ABBREVIATED_RANGE[1]:
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))

    if name == "elbow" and 0 < LOG_INERTIA_RATIO * np.nanmin(values) < np.nanmax(values):
        axes.set_yscale("log")
        axes.yaxis.set_minor_locator(NullLocator())
    elif name == "separation":
        axes.plot(k_values, k_values, color=MUTED_COLOR, lw=0.8, ls=":")
        axes.set_ylim(0, 1.3 * np.nanmax(values) + 1)
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    elif name == "prediction_strength":
        axes.axhline(MIN_STABLE_STRENGTH, color=MUTED_COLOR, lw=0.8, ls=":")
    elif name == "gmm_bic":
        for covariance_type, line_style in COVARIANCE_LINE_STYLES.items():
            if (column := f"gmm_bic_{covariance_type}") in rec.scores:
                axes.plot(
                    k_values,
                    rec.scores[column],
                    color=MUTED_COLOR,
                    lw=0.8,
                    ls=line_style,
                    label=covariance_type,
                )
        axes.legend(fontsize=7, frameon=False)


def build_legend_handles(rec: ResultRecord) -> list[Artist]:
    """Return the legend entries that all criterion panels share."""
    return [
        Line2D(
            [],
            [],
            label=f"{'chosen' if rec.recommended else 'recommended'} k = {rec.k}",
            **RECOMMENDED_STYLE,
        ),
        Line2D([], [], label="the criterion's pick", **PICK_STYLE),
        Patch(label="one standard error", **BAND_STYLE),
    ]


def _configure_k_axis(axes: Axes, logarithmic: bool) -> None:
    """Set integer ticks on the x axis, with a log scale if `logarithmic`."""
    if logarithmic:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda k, _: f"{k:g}"))
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1, steps=[1, 2, 5]))
