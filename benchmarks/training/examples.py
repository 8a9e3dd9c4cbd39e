"""Training examples: each task's feature table and ground truth, cached in a directory."""

import pickle
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.training.tasks import Task
from kdask.core.options import Options
from kdask.preprocessing.scaler import Scaler
from kdask.sampling.priority import SampledRows
from kdask.sampling.sample import SELECTION_ROWS, Sample, build_sample, choose_sample_size
from kdask.sampling.summary import summarize_sample
from kdask.selection.features import FeatureTable, compare_partitions, compute_feature_table
from kdask.selection.inference import GOOD_FRACTION
from kdask.selection.search import build_grid


@dataclass(frozen=True, eq=False)
class Example:
    """One task's features and ground truth."""

    name: str
    kind: str
    group: str
    accepted: tuple[int, ...]
    table: FeatureTable
    ari: NDArray  # of each k in `table`, against the level of labels that matches it best

    @property
    def is_single(self) -> bool:
        """Whether the data is one cluster."""
        return self.accepted == (1,)

    def get_ari(self, k: int | NDArray) -> NDArray:
        """Return the adjusted Rand index at `k`; for a single cluster, 1 at k = 1 and else 0."""
        if self.is_single:
            return np.float64(k == 1)
        return np.where(k == 1, 0.0, self.ari[np.searchsorted(self.table.k_values, k)])

    def is_good(self, k: int | NDArray) -> NDArray:
        """Return whether `k` reaches `GOOD_FRACTION` of the best adjusted Rand index."""
        return self.get_ari(k) >= GOOD_FRACTION * (1.0 if self.is_single else self.ari.max())


def load_example(task: Task, cache_directory: Path) -> Example:
    """Return the example of `task`, and compute it unless `cache_directory` has it."""
    path = cache_directory / f"{task.name}.pkl"
    if not path.exists():
        temporary = path.with_suffix(".tmp")
        temporary.write_bytes(pickle.dumps(compute_example(task)))
        temporary.replace(path)
    return pickle.loads(path.read_bytes())


def compute_example(task: Task) -> Example:
    """Fit the grid of `task` and compute its features, as `kdask.recommend` does."""
    X, truth = task.load()
    options = Options(random_state=task.seed)
    sample = _draw_sample(X, options, task.weight_sigma)
    grid, valley_sample, graph = build_grid(sample, options)
    table = compute_feature_table(sample, grid, valley_sample, graph)
    levels = truth.reshape(len(X), -1)[sample.row_indices[:SELECTION_ROWS]].T
    partitions = [np.unique(level, return_inverse=True)[1] for level in levels]
    partitions += [grid[k].fit.labels[:SELECTION_ROWS] for k in table.k_values]
    ari, _ = compare_partitions(np.array(partitions, np.int32), np.ones(levels.shape[1]))
    accepted = task.accepted or tuple(len(np.unique(level[level >= 0])) for level in levels)
    best_ari = ari[: len(levels), len(levels) :].max(axis=0)
    return Example(task.name, task.kind, task.group, accepted, table, best_ari)


def _draw_sample(X: NDArray, options: Options, weight_sigma: float) -> Sample:
    """Return the priority sample of `X` (n, d), with lognormal weights of `weight_sigma`."""
    (row_count, d), rng = X.shape, np.random.default_rng([99, options.random_state])
    ranks = np.argsort(rng.permutation(row_count))
    weights = rng.lognormal(0, weight_sigma, row_count)
    priorities = (ranks + 1) / (row_count + 1) / weights
    indices = np.argsort(priorities)[: choose_sample_size(d, None)]
    rows = SampledRows(X[indices].astype(float), weights[indices], priorities[indices], indices)
    threshold = np.inf if len(indices) == row_count else len(indices) / weights.sum()
    return build_sample(summarize_sample(rows, threshold), Scaler.make_identity(d), options)
