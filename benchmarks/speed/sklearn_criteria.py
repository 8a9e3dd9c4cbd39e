"""The baseline that a user would write: scikit-learn and four criteria on a sample.

It uses kdask's default counts of silhouette rows, references and splits, so the work is equal.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
from sklearn.metrics.cluster import contingency_matrix

from kdask.core.options import Options

SAMPLE_ROWS = 50_000
DEFAULTS = Options()


@dataclass(frozen=True)
class Samples:
    """A sample of the data, and the uniform reference samples of the gap statistic."""

    sample: NDArray
    references: list[NDArray]


@dataclass(frozen=True)
class Scores:
    """The centers and criterion values for one k."""

    centers: NDArray
    inertia: float
    silhouette: float
    gap: float
    prediction_strength: float


def draw_samples(X: NDArray) -> Samples:
    """Draw a sample of `X`, and uniform references from its bounding box."""
    rng = np.random.default_rng(0)
    sample = X[rng.choice(len(X), min(len(X), SAMPLE_ROWS), replace=False)]
    low, sides = sample.min(axis=0), np.ptp(sample, axis=0)
    boxes = (rng.random(sample.shape, dtype=np.float32) for _ in range(DEFAULTS.gap_references))
    return Samples(sample, [low + sides * box for box in boxes])


def compute_scores(samples: Samples, k: int) -> Scores:
    """Fit `k` clusters to `samples`, and return their centers and criteria."""
    sample = samples.sample
    model = _fit_kmeans(sample, k)
    gap = np.mean(
        [np.log(_fit_kmeans(box, k).inertia_ / model.inertia_) for box in samples.references]
    )
    if k == 1:
        return Scores(model.cluster_centers_, model.inertia_, np.nan, gap, 1.0)
    rows = DEFAULTS.silhouette_rows
    silhouette = silhouette_score(sample, model.labels_, sample_size=rows, random_state=0)
    strength = np.mean(
        [_compute_prediction_strength(sample, k, seed) for seed in range(DEFAULTS.strength_splits)]
    )
    return Scores(model.cluster_centers_, model.inertia_, silhouette, gap, strength)


def _fit_kmeans(X: NDArray, k: int) -> KMeans:
    """Return scikit-learn's k-means with `k` clusters, fitted to `X`."""
    return KMeans(k, random_state=0).fit(X)


def _compute_prediction_strength(sample: NDArray, k: int, seed: int) -> float:
    """Return the prediction strength of `k` clusters on the split of `sample` given by `seed`."""
    train, test = np.array_split(np.random.default_rng(seed).permutation(sample), 2)
    counts = contingency_matrix(_fit_kmeans(test, k).labels_, _fit_kmeans(train, k).predict(test))
    counts = counts[counts.sum(axis=1) > 1]
    sizes = counts.sum(axis=1)
    return ((counts * (counts - 1)).sum(axis=1) / (sizes * (sizes - 1))).min()
