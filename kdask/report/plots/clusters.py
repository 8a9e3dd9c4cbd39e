"""The panels that show the density of the clusters and their silhouettes."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.ticker import MaxNLocator

from kdask.core.formatting import format_count, format_percent
from kdask.core.types import Floats
from kdask.report.palette import get_cluster_colors
from kdask.report.plots.style import (
    MAX_NUMBERED_CLUSTERS,
    MUTED_COLOR,
    TEXT_COLOR,
    draw_placeholder,
    style_axes,
)
from kdask.result.grouping import compute_group_means
from kdask.result.projection import GRID_MAX, SILHOUETTE_QUANTILES, Projection2D, ProjectionAxis

# The width and height of a cluster's number, as fractions of the panel.
NUMBER_SIZE = (0.055, 0.08)
# Each bin is drawn as a Gaussian this much wider than its rows, so that adjacent bins blend.
BANDWIDTH_FACTOR, MIN_BANDWIDTH = 1.25, 1.5
# Opacity is the density relative to the cluster's peak, in this many steps. Few steps keep the
# image small.
OPACITY_STEPS = 8


def draw_density(axes: Axes, projection: Projection2D) -> None:
    """Draw each cluster's density in its color: an image, or stacked curves for one axis."""
    k, width = projection.centers.shape
    colors, labels = get_cluster_colors(k), projection.bin_labels
    title = f"{format_count(k, 'cluster')}, {format_count(projection.row_count, 'sampled row')}"
    if projection.omitted_row_count:
        title += f" ({projection.omitted_row_count:,} more not shown)"
    names = [_format_axis_name(axis, index) for index, axis in enumerate(projection.axes)]
    kernels, bounds = _evaluate_kernels(projection), projection.extent.T.ravel().tolist()
    weighted = kernels[0] * projection.bin_weights[:, None]
    if width == 1:
        style_axes(axes, title, names[0], "share of rows")
        edges, baseline = (
            np.linspace(bounds[0], bounds[1], GRID_MAX + 2),
            np.zeros(GRID_MAX + 1),
        )
        for cluster in np.unique(labels):
            top = baseline + weighted[labels == cluster].sum(axis=0)
            axes.stairs(
                top,
                edges,
                baseline=baseline,
                fill=True,
                lw=0,
                color=colors[cluster],
                rasterized=True,
            )
            baseline = top
        axes.set_ylim(0, 1.2 * baseline.max())
        anchors = np.column_stack([projection.centers[:, 0], np.full(k, 1.1 * baseline.max())])
        is_small = np.zeros(k, bool)
    else:
        style_axes(axes, title, *names)
        palette, image = to_rgba_array(colors), np.zeros((GRID_MAX + 1, GRID_MAX + 1, 4))
        for cluster in np.unique(labels):
            density = kernels[1][labels == cluster].T @ weighted[labels == cluster]
            opacity = np.sqrt(density / density.max())
            is_highest = opacity > np.maximum(image[..., 3], 0.5 / OPACITY_STEPS)
            image[is_highest], image[is_highest, 3] = palette[cluster], opacity[is_highest]
        image[..., 3] = np.rint(image[..., 3] * OPACITY_STEPS) / OPACITY_STEPS
        extent = bounds[0], bounds[1], bounds[2], bounds[3]
        axes.imshow(image, origin="lower", extent=extent, aspect="auto", interpolation="none")
        upper, lower = np.zeros((k, 2)), np.ones((k, 2))
        np.maximum.at(upper, labels, projection.bin_means / GRID_MAX)
        np.minimum.at(lower, labels, projection.bin_means / GRID_MAX)
        anchors, is_small = projection.centers, (upper - lower < NUMBER_SIZE).all(axis=1)
    if 1 < k <= MAX_NUMBERED_CLUSTERS:
        _draw_cluster_numbers(axes, anchors, anchors[is_small], colors)


def draw_silhouettes(axes: Axes, projection: Projection2D) -> None:
    """Draw each cluster's silhouette quantiles, or their range if there are many clusters."""
    k, mean = len(projection.centers), projection.mean_silhouette
    if projection.silhouette_quantiles is None or mean is None:
        style_axes(axes, "Silhouettes by cluster", "", "")
        draw_placeholder(axes, "A silhouette needs two clusters." if k == 1 else "not computed")
        return
    clusters = np.flatnonzero(np.isfinite(projection.silhouette_quantiles[:, 0]))
    quantiles = projection.silhouette_quantiles[clusters].astype(np.float64)
    colors = np.array(get_cluster_colors(k))[clusters].tolist()
    title = f"Silhouettes by cluster (dashed: mean {mean:.2f})"
    if k <= MAX_NUMBERED_CLUSTERS:
        style_axes(axes, title, "cluster, rows by descending score", "silhouette")
        for cluster, values, color in zip(clusters, quantiles, colors, strict=True):
            axes.fill_between(cluster + 0.4 - 0.8 * SILHOUETTE_QUANTILES, values, color=color, lw=0)
        axes.set_xticks(range(k))
    else:
        style_axes(axes, title, "cluster: median and middle 80%", "silhouette")
        low, median, high = quantiles[:, [4, 20, 36]].T
        axes.vlines(clusters, low, high, colors=colors, lw=1)
        axes.scatter(clusters, median, s=8, c=colors)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.axhline(mean, color=TEXT_COLOR, lw=0.8, ls="--")
    axes.axhline(0, color=MUTED_COLOR, lw=0.5)
    axes.set_ylim(float(quantiles.min(initial=0)) - 0.02, 1.02)


def _format_axis_name(axis: ProjectionAxis, index: int) -> str:
    """Return the label of `axis`, which is axis number `index` of its projection."""
    if axis.column is None:
        fraction = axis.variance_fraction
        suffix = "" if fraction is None else f" ({format_percent(fraction)} of variance)"
        return f"axis {index + 1}{suffix}"
    if axis.logged:
        return f"{axis.column}, on a logarithmic scale"
    return f"{axis.column}, scaled" if axis.scaled else axis.column


def _evaluate_kernels(projection: Projection2D) -> Floats:
    """Return each bin's normalized Gaussian on the grid: (axis count, bin count, grid size)."""
    labels, deviations = projection.bin_labels, projection.bin_deviations
    # A bin that is narrow by chance would show as a spike, so its cluster's mean is the minimum.
    means = compute_group_means(deviations.astype(np.float64), labels, projection.bin_weights, 0)
    bandwidths = BANDWIDTH_FACTOR * np.maximum(deviations, means[labels]).T
    bandwidths = np.maximum(bandwidths, MIN_BANDWIDTH)
    offsets = np.arange(GRID_MAX + 1.0) - projection.bin_means.T[..., None]
    kernels: Floats = np.exp(-((offsets / bandwidths[..., None]) ** 2) / 2)
    return kernels / kernels.sum(axis=2, keepdims=True)


def _draw_cluster_numbers(
    axes: Axes, anchors: Floats, obstacles: Floats, colors: list[str]
) -> None:
    """Draw each number at the position nearest to its anchor that covers no number or obstacle."""
    axes.autoscale_view()
    offsets = np.array([(x, y) for x in range(-4, 5) for y in range(-4, 5)])
    offsets = offsets[np.argsort((offsets**2).sum(axis=1), kind="stable")] * NUMBER_SIZE
    occupied = axes.transLimits.transform(obstacles)
    for cluster in np.flatnonzero(np.isfinite(anchors).all(axis=1)):
        positions = axes.transLimits.transform(anchors[cluster]) + offsets
        overlaps = (np.abs(positions[:, None] - occupied) < 0.99 * np.array(NUMBER_SIZE)).all(
            axis=2
        )
        is_inside = (np.abs(positions - 0.5) < 0.5).all(axis=1)
        index = np.argmax(is_inside & ~overlaps.any(axis=1))
        occupied = np.vstack([occupied, positions[index]])
        axes.annotate(
            str(cluster),
            tuple(anchors[cluster]),
            tuple(positions[index]),
            textcoords="axes fraction",
            ha="center",
            va="center",
            fontsize=8,
            color=TEXT_COLOR,
            bbox={"boxstyle": "circle,pad=0.2", "fc": "white", "ec": colors[cluster], "lw": 1.2},
            arrowprops={"arrowstyle": "-", "color": MUTED_COLOR, "lw": 0.6} if index else None,
        )
