"""The five simulation settings of Fu and Perry (JCGS 29(1), 2020), at ten levels each."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from benchmarks.accuracy.case import Case

# The standard deviation of the centers, by level.
CENTER_SCALES = {
    "correlated": (2.56, 2.60, 2.58, 2.83, 2.74, 2.86, 3.12, 3.26, 3.4, 2.88),
    "noise columns": (3.2375,) * 10,
    "high dimension": (2.7, 1.68, 1.3, 1.1125, 0.98, 0.9, 0.834, 0.777, 0.75, 0.705),
    "unequal variance": (1.2375, 2.2875, 3.125, 3.7625, 4.2625, 4.7, 5.0875, 5.45, 5.775, 6),
    "heavy tails": (11.8, 4.25, 3.175, 2.5875, 2.3875, 2.35, 2.1875, 2.1125, 2.025, 2.05),
}
# The number of clusters, and the sizes that each may have.
CLUSTER_COUNTS_AND_SIZES = {
    "correlated": (6, (50, 100)),
    "noise columns": (3, (500, 1000)),
    "high dimension": (8, (50, 100)),
    "unequal variance": (3, (60,)),
    "heavy tails": (5, (80,)),
}
# Every row is nearer to its center than to any other by this much.
MARGIN = 1.0
LEVEL_COUNT = 10


def iter_cases(seed: int) -> Iterator[Case]:
    """Yield the case of `seed` for each of the 50 settings and levels."""
    return (make_case(seed, index) for index in range(len(CENTER_SCALES) * LEVEL_COUNT))


def make_case(seed: int, index: int) -> Case:
    """Return the case of `seed` at `index`, which enumerates the settings and then their levels."""
    setting_index, level = divmod(index, LEVEL_COUNT)
    rng = np.random.default_rng([seed, setting_index, level])
    setting = list(CENTER_SCALES)[setting_index]
    k, sizes = CLUSTER_COUNTS_AND_SIZES[setting]
    while True:
        labels = rng.permutation(np.repeat(np.arange(k), rng.choice(sizes, k)))
        noise, details = _draw_noise(rng, setting, level, labels)
        centers = rng.normal(0, CENTER_SCALES[setting][level], (k, noise.shape[1]))
        X = centers[labels] + noise
        distances = cdist(X, centers)
        assigned = distances[np.arange(len(X)), labels]
        if np.all(np.partition(distances, 1, axis=1)[:, 1] - assigned >= MARGIN):
            break
    if setting == "noise columns":
        X, details = np.hstack([X, rng.random((len(X), 6 * level))]), f"r={6 * level}"
    return Case(f"{setting} #{seed} ({details})", setting, X, labels, (k,), range(1, 11))


def _draw_noise(rng: Generator, setting: str, level: int, labels: NDArray) -> tuple[NDArray, str]:
    """Return the noise of `setting` at `level` for each of `labels`, and a description of it."""
    n = len(labels)
    match setting:
        case "correlated":
            rho = level / 10
            common, independent = rng.standard_normal((n, 1)), rng.standard_normal((n, 10))
            return np.sqrt(rho) * common + np.sqrt(1 - rho) * independent, f"rho={rho}"
        case "high dimension":
            d = 10 * (level + 1)
            return rng.standard_normal((n, d)), f"d={d}"
        case "unequal variance":
            ratio = max(1, 5 * level)
            scales = np.sqrt([1, (1 + ratio) / 2, ratio])
            return rng.standard_normal((n, 20)) * scales[labels, None], f"R={ratio}"
        case "heavy tails":
            return rng.standard_t(level + 2, (n, 15)), f"t={level + 2}"
    return rng.standard_normal((n, 6)), ""
