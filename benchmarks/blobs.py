"""Round clusters of any size, made a block at a time: in memory, lazily or as a Zarr store."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import zarr
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.spatial.distance import pdist

from benchmarks.tables import dimensions

CHUNK_BYTES = 24_000_000


@dataclass(frozen=True)
class Blobs:
    """n float32 rows of k unit Gaussians, well mixed. The closest centres are `gap` apart."""

    n: int
    d: int
    k: int = 8
    gap: int = 10
    seed: int = 0
    chunk_rows: int | None = None

    def __str__(self) -> str:
        return dimensions(self.n, self.d)

    @classmethod
    def parse(cls, text: str) -> Blobs:
        """From a command line's ROWSxCOLUMNS, such as 1e7x16."""
        n, d = text.split("x")
        return cls(int(float(n)), int(d))

    @cached_property
    def centers(self) -> NDArray:
        centers = np.random.default_rng(self.seed).uniform(-1, 1, (self.k, self.d))
        return (centers * self.gap / pdist(centers).min()).astype(np.float32)

    @cached_property
    def step(self) -> int:
        return min(self.n, self.chunk_rows or CHUNK_BYTES // (4 * self.d))

    @property
    def name(self) -> str:
        return f"blobs-{self.n}x{self.d}-k{self.k}-gap{self.gap}-seed{self.seed}-by{self.step}"

    def sizes(self) -> NDArray:
        """The exact number of rows drawn from each cluster, largest first."""
        counts = sum(np.bincount(self._labels(i)[0], minlength=self.k) for i in self._numbers())
        return np.sort(counts)[::-1]

    def array(self) -> NDArray:
        return np.concatenate(list(self.blocks()))

    def blocks(self) -> Iterator[NDArray]:
        return (self._block((number,)) for number in self._numbers())

    def lazy(self) -> da.Array:
        chunks = da.core.normalize_chunks((self.step, self.d), (self.n, self.d))
        return da.map_blocks(self._block, chunks=chunks, meta=np.empty((0, 0), np.float32))

    def store(self, folder: Path) -> Path:
        """A store in `folder` with Zarr's default codec, written unless it is already there."""
        path = folder.resolve() / f"{self.name}.zarr"
        if not path.exists():
            # The rename keeps an interrupted write from passing as a whole store.
            partial, rows = path.with_suffix(".partial"), self.lazy()
            layout = {"shape": rows.shape, "chunks": rows.chunksize, "dtype": rows.dtype}
            target = zarr.create_array(partial, **layout, overwrite=True)
            da.store(rows, target, lock=False, scheduler="threads")
            partial.rename(path)
        return path

    def _numbers(self) -> range:
        return range(-(-self.n // self.step))

    def _labels(self, number: int) -> tuple[NDArray, Generator]:
        rng = np.random.default_rng([self.seed, number + 1])
        return rng.integers(self.k, size=min(self.step, self.n - number * self.step)), rng

    def _block(self, block_id: tuple[int, ...]) -> NDArray:
        labels, rng = self._labels(block_id[0])
        rows = rng.standard_normal((len(labels), self.d), dtype=np.float32)
        rows += self.centers.take(labels, axis=0)
        return rows


def inertias(data: Any, models: dict[int, NDArray]) -> dict[int, float]:
    """The inertia of each set of centres over all rows, in plain float64 NumPy."""
    stacked = np.concatenate(list(models.values())).astype(np.float64)
    squares = (stacked**2).sum(axis=1, keepdims=True)
    edges = np.cumsum([len(centers) for centers in models.values()])[:-1]
    totals = np.zeros(len(models))
    for tile in _tiles(data):
        distances = (-2 * stacked) @ tile.T
        distances += squares
        totals += np.vdot(tile, tile)
        totals += [part.min(axis=0).sum() for part in np.split(distances, edges)]
    return dict(zip(models, totals.tolist(), strict=True))


def _tiles(data: Any, rows: int = 2_048) -> Iterator[NDArray]:
    step = getattr(data, "chunks", data.shape)[0]
    for start in range(0, data.shape[0], step):
        block = data[start : start + step]
        for offset in range(0, len(block), rows):
            yield block[offset : offset + rows].astype(np.float64)
