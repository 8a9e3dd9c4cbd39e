"""The style that all panels share."""

from matplotlib.axes import Axes

from kdask.core.formatting import escape_unprintable, truncate_text

TEXT_COLOR = "#1f2933"
MUTED_COLOR = "#616e7c"
# Colors identify clusters, so the criteria are drawn in grays.
CURVE_COLOR = "#323f4b"
PICK_COLOR = "#000000"
RECOMMENDED_COLOR = "#7b8794"
# With more clusters, their numbers would cover the plot and their silhouettes would be too narrow.
MAX_NUMBERED_CLUSTERS = 20
# The longest name that fits along the side of a panel.
MAX_LABEL_LENGTH = 36
# Padding in points for an axis's offset text, such as 1e-6. Automatic title placement is slow.
TITLE_PAD = 13


def style_axes(axes: Axes, title: str, x_label: str, y_label: str) -> None:
    """Set the title, axis labels and colors of `axes`. Labels are never parsed as TeX."""
    axes.set_title(title, loc="left", fontsize=10.5, color=TEXT_COLOR, y=1.0, pad=TITLE_PAD)
    for set_label, text in ((axes.set_xlabel, x_label), (axes.set_ylabel, y_label)):
        set_label(format_label(text), fontsize=9, color=MUTED_COLOR, parse_math=False, usetex=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(MUTED_COLOR)
    axes.tick_params(labelsize=8, colors=MUTED_COLOR)
    for axis in (axes.xaxis, axes.yaxis):
        axis.get_offset_text().set(fontsize=8, color=MUTED_COLOR)


def draw_placeholder(axes: Axes, message: str) -> None:
    """Draw `message` in an empty panel."""
    axes.text(
        0.5, 0.5, message, ha="center", va="center", color=MUTED_COLOR, transform=axes.transAxes
    )
    axes.set(xticks=[], yticks=[])


def format_label(text: str, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Return a user's text without control characters, truncated to `max_length`."""
    return truncate_text(escape_unprintable(text), max_length)
