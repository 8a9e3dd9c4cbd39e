"""A low-resolution map of a raster's clusters, built from its sampled pixels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kdask.core.types import Ints
from kdask.io.grid import Grid
from kdask.result.stored_sample import MISSING

MAX_CELLS = 40_000
# Expected number of sampled pixels per cell, so that few cells are empty by chance.
PIXELS_PER_CELL = 1.5


@dataclass(frozen=True, eq=False)
class RasterMap:
    """The cluster label of each cell, with the top row first."""

    labels: dict[int, Ints]  # (height, width) for each candidate; MISSING where nothing was sampled
    shape: tuple[int, ...]  # of the input grid
    axis_names: tuple[str, ...]  # vertical, horizontal
    complete: bool  # every pixel was sampled, so an empty cell has no data


def build_raster_map(
    grid: Grid,
    row_indices: Ints,
    sampled_fraction: float,
    assign_labels: Callable[[Ints], dict[int, Ints]],
) -> RasterMap | None:
    """Return a map of the last two axes of `grid`, or None if they do not form an image.

    `assign_labels` takes positions in `row_indices`, and returns their labels for each candidate.
    """
    height, width = (1, *grid.shape)[-2:]
    pixels = np.flatnonzero(row_indices < height * width)
    if min(height, width) < 2 or not len(pixels):
        return None
    complete = sampled_fraction == 1
    cells_per_pixel = 1 if complete else sampled_fraction / PIXELS_PER_CELL
    step = np.sqrt(height * width / min(MAX_CELLS, height * width * cells_per_pixel))
    shape = max(1, int(height / step)), max(1, int(width / step))
    y, x = np.divmod(row_indices[pixels], width)
    cell_indices = y * shape[0] // height * shape[1] + x * shape[1] // width
    filled, first = np.unique(cell_indices, return_index=True)
    maps: dict[int, Ints] = {}
    for k, labels in assign_labels(pixels[first]).items():
        cell_labels = np.full(shape, MISSING, np.int32)
        cell_labels.flat[filled] = labels
        maps[k] = cell_labels[::-1] if grid.y_ascending else cell_labels
    return RasterMap(maps, grid.shape, grid.dims[-2:] if grid.dims else ("", ""), complete)
