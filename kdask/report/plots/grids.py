"""The panels for ordered data: a raster's map, and curves over time or bands."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from scipy import ndimage

from kdask.core.types import Ints
from kdask.report.palette import get_cluster_colors
from kdask.report.plots.style import MAX_NUMBERED_CLUSTERS, format_label, style_axes
from kdask.result.profile import Profile
from kdask.result.raster import RasterMap
from kdask.result.stored_sample import MISSING

# An empty cell with this many filled neighbors is unsampled, and not missing from the input.
MIN_FILLED_NEIGHBORS = 4
MAX_TICKS, MAX_TICK_LENGTH = 5, 12
# The total number of points on all curves, which bounds the size of the SVG.
MAX_POINTS = 6_000
MAX_CURVES = 40


def draw_map(axes: Axes, raster: RasterMap, k: int) -> None:
    """Draw each cell of `raster` in its cluster's color, or transparent if it has no data."""
    labels = raster.labels[k] if raster.complete else _fill_unsampled_cells(raster.labels[k])
    height, width = raster.shape[-2:]
    title = "Map" if len(raster.shape) == 2 else "Map of the first slice"
    style_axes(axes, f"{title}, {height:,} × {width:,} pixels", *reversed(raster.axis_names))
    palette = to_rgba_array([*get_cluster_colors(k), "none"])
    axes.imshow(palette[labels], interpolation="none", extent=(0, width, height, 0))
    axes.set(xticks=[], yticks=[])
    _draw_legend(axes, k)


def draw_series(axes: Axes, profile: Profile) -> None:
    """Draw a curve per cluster through its statistics of the clustered columns."""
    series = [column for column in profile.columns if column.clustered]
    k = len(profile.sizes)
    curve_count = min(k, MAX_CURVES)
    series = series[:: 1 + len(series) * curve_count // MAX_POINTS]
    subject = "each cluster" if curve_count == k else f"the first {curve_count} clusters"
    style_axes(axes, f"Typical values of {subject}", "", series[0].statistic)
    curves = np.array([column.values[:curve_count] for column in series], np.float64)
    axes.set_prop_cycle(color=get_cluster_colors(curve_count))
    axes.plot(curves, lw=1.8 if k <= MAX_NUMBERED_CLUSTERS else 0.8)
    ticks = range(0, len(series), -(-len(series) // MAX_TICKS))
    names = [format_label(series[index].name, MAX_TICK_LENGTH) for index in ticks]
    axes.set_xticks(ticks, names, parse_math=False, usetex=False)
    _draw_legend(axes, k)


def _draw_legend(axes: Axes, k: int) -> None:
    """Add a legend of the cluster colors, unless `k` is 1 or over MAX_NUMBERED_CLUSTERS."""
    if 1 < k <= MAX_NUMBERED_CLUSTERS:
        swatches = [
            axes.fill([], [], color=color, label=index)[0]
            for index, color in enumerate(get_cluster_colors(k))
        ]
        axes.legend(
            handles=swatches,
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            frameon=False,
            fontsize=8,
            handlelength=1,
            labelspacing=0.25,
        )


def _fill_unsampled_cells(labels: Ints) -> Ints:
    """Return `labels` with each isolated empty cell set to the nearest filled cell's label."""
    is_empty = labels == MISSING
    filled_neighbors = ndimage.convolve((~is_empty).astype(np.int8), np.ones((3, 3)), mode="mirror")
    nearest = ndimage.distance_transform_edt(is_empty, return_distances=False, return_indices=True)
    return np.where(filled_neighbors >= MIN_FILLED_NEIGHBORS, labels[tuple(nearest)], labels)
