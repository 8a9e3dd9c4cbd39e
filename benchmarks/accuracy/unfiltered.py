"""Generated cases that are kept even if their clusters are not modes: overlap, and topics."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from benchmarks.accuracy.case import Case


def make_overlapping_case(seed: int) -> Case:
    """Return 2 to 12 elongated Gaussians, each 2.5 to 4.5 deviations from its nearest neighbor."""
    rng = np.random.default_rng([3, seed])
    k, d, separation = (
        int(rng.integers(2, 13)),
        int(rng.choice([2, 3, 5, 8, 16, 32])),
        rng.uniform(2.5, 4.5),
    )
    n = int(k * np.exp(rng.uniform(np.log(40), np.log(1_000))))
    centers = np.zeros((1, d))
    while len(centers) < k:
        step = rng.standard_normal(d)
        center = rng.choice(centers) + separation * step / np.linalg.norm(step)
        if np.linalg.norm(centers - center, axis=1).min() > 0.999 * separation:
            centers = np.vstack([centers, center])
    labels = _draw_uneven_labels(rng, k, n)
    X = centers[labels] + rng.standard_normal((n, d)) * rng.uniform(0.75, 1.25, (k, d))[labels]
    name = f"overlapping #{seed} (k={k} d={d} n={n} separation={separation:.1f})"
    return Case(name, "overlapping", X.astype(np.float32), labels, (k,), None)


def make_topics_case(seed: int) -> Case:
    """Return 5 to 120 topics in 64 to 384 columns, from `draw_topic_rows`."""
    rng = np.random.default_rng([4, seed])
    k, d = int(np.exp(rng.uniform(np.log(5), np.log(121)))), int(rng.choice([64, 128, 384]))
    n, noise = int(min(k * rng.uniform(30, 300), 12_000)), rng.uniform(0.7, 1.6)
    labels = _draw_uneven_labels(rng, k, n)
    X = draw_topic_rows(rng, rng.standard_normal((k, d), np.float32), labels, noise)
    name = f"topics #{seed} (k={k} d={d} n={n} noise={noise:.2f})"
    return Case(name, "topics", X, labels, (k,), None, {"metric": "cosine"})


def draw_topic_rows(rng: Generator, centers: NDArray, labels: NDArray, noise: float) -> NDArray:
    """Return unit rows around `centers[labels]`. As in embeddings, axis j has variance 1 / j."""
    d = centers.shape[1]
    X = centers[labels] + np.float32(noise) * rng.standard_normal((len(labels), d), np.float32)
    X *= np.arange(1, d + 1, dtype=np.float32) ** -0.5
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def _draw_uneven_labels(rng: Generator, k: int, n: int) -> NDArray:
    """Return `n` labels of `k` classes whose sizes differ by a ratio of up to 4."""
    weights = rng.uniform(1, 4, k)
    return rng.choice(k, n, p=weights / weights.sum())
