"""The clustering tree: a row of nodes per candidate, with edges between overlapping clusters."""

from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from kdask.report.palette import get_cluster_colors
from kdask.report.plots.style import MAX_NUMBERED_CLUSTERS, MUTED_COLOR, TEXT_COLOR, style_axes
from kdask.result.aggregation import estimate_overlap
from kdask.result.record import ResultRecord

MAX_COARSER_CANDIDATES, MIN_FINER_CANDIDATES = 5, 2
# More nodes than this in one row overlap.
MAX_NODES = 200
# With more nodes in total, a raster image is smaller than vector shapes.
MAX_VECTOR_NODES = 150
# An edge is drawn if this fraction of a cluster's rows come from one parent.
MIN_EDGE_FRACTION = 0.1
NODE_COLOR = "#cbd2d9"
NUMBER_STYLE: dict[str, Any] = {
    "ha": "center",
    "fontsize": 8,
    "color": TEXT_COLOR,
    "bbox": {"boxstyle": "round,pad=0.1", "fc": "white", "ec": "none", "alpha": 0.8},
}


def select_tree_candidates(rec: ResultRecord) -> list[int]:
    """Return a few geometrically spaced candidates below `rec.k`, `rec.k`, and the next ones."""
    k_values = np.array([k for k in rec.clusters if k <= MAX_NODES])
    coarser = k_values[k_values < rec.k]
    if len(coarser) > MAX_COARSER_CANDIDATES:
        targets = np.geomspace(max(2, coarser[0]), rec.k, MAX_COARSER_CANDIDATES, endpoint=False)
        coarser = np.unique(coarser[np.abs(coarser[:, None] - targets).argmin(axis=0)])
    finer_count = max(MIN_FINER_CANDIDATES, MAX_COARSER_CANDIDATES - len(coarser))
    return [*map(int, coarser), *map(int, k_values[k_values >= rec.k][: 1 + finer_count])]


def draw_tree(axes: Axes, rec: ResultRecord) -> None:
    """Draw the tree. Only the nodes of `rec.k` have colors and numbers."""
    k_values = select_tree_candidates(rec)
    style_axes(axes, "How the clusters split as k grows", "", "k")
    positions = {k_values[0]: (np.arange(k_values[0]) + 0.5) / k_values[0]}
    for depth, (coarse, fine) in enumerate(pairwise(k_values)):
        overlap, row_counts = estimate_overlap(rec, fine, coarse), np.zeros((fine, coarse))
        row_counts[overlap.first, overlap.second] = overlap.values
        parent_fractions = row_counts / np.maximum(row_counts.sum(axis=1, keepdims=True), 1)
        # Ordering nodes by the mean position of their parents reduces edge crossings.
        order = np.argsort(parent_fractions @ positions[coarse], kind="stable")
        positions[fine] = (np.argsort(order) + 0.5) / fine
        children, parents = np.nonzero(parent_fractions >= MIN_EDGE_FRACTION)
        edges = [
            [(positions[coarse][parent], depth), (positions[fine][child], depth + 1)]
            for child, parent in zip(children, parents, strict=True)
        ]
        edge_fractions = parent_fractions[children, parents]
        widths = edge_fractions * np.clip(20 / fine, 0.5, 2.5)
        axes.add_collection(
            LineCollection(edges, colors=MUTED_COLOR, lw=widths, alpha=0.6, zorder=1)
        )
    for depth, k in enumerate(k_values):
        shares, is_selected = rec.clusters[k].shares, k == rec.k
        areas = min(260, 40_000 / k**2 + 4) * (0.3 + 0.7 * shares / shares.max())
        axes.scatter(
            positions[k],
            np.full(k, depth),
            areas,
            get_cluster_colors(k) if is_selected else NODE_COLOR,
            zorder=2,
        )
        for cluster in range(k if is_selected and k <= MAX_NUMBERED_CLUSTERS else 0):
            position = positions[k][cluster], depth
            axes.annotate(
                str(cluster), position, (0, 12), textcoords="offset points", **NUMBER_STYLE
            )
    if sum(k_values) > MAX_VECTOR_NODES:
        for collection in axes.collections:
            collection.set_rasterized(True)
    axes.set_yticks(range(len(k_values)), map(str, k_values))
    axes.set(xticks=[], xlim=(-0.01, 1.01), ylim=(len(k_values) - 0.6, -0.6))
    axes.spines[["left", "bottom"]].set_visible(False)
