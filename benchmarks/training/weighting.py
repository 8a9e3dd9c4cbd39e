"""The cross-validation folds, and the weight of each example in each network's loss."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from benchmarks.training.examples import Example

FOLD_COUNT = 5
# Below this best ARI, k-means cannot reproduce a task's labels, so the task is left out.
MIN_BEST_ARI = 0.18
# Subsets are reweighted to match the real sets in these bins of the number of classes.
CLASS_COUNT_EDGES = (2.5, 3.5, 5.5, 8.5, 12.5, 20.5)


class KindWeights(NamedTuple):
    """The weight of one kind of task in each loss."""

    ranking: float
    classifiers: float
    calibration: float


WEIGHTS_BY_KIND = {
    "real": KindWeights(4, 4, 1),
    "reseeded": KindWeights(0, 0.5, 1),
    "subset": KindWeights(1, 1, 0.5),
    "public": KindWeights(1, 2, 1),
    "few_rows": KindWeights(0.5, 0.7, 0.3),
    "overlapping": KindWeights(2.2, 1.5, 0.3),
    "separated": KindWeights(0.5, 3, 1),
    "fu_perry": KindWeights(0.5, 3, 1),
    "latent": KindWeights(0.7, 0.5, 0.3),
    "table": KindWeights(1, 1, 0.3),
    "topics": KindWeights(1, 1, 0.3),
    "small_topics": KindWeights(1, 1, 0),
    "lattice": KindWeights(1, 1, 0),
    "texts": KindWeights(1, 1, 0.3),
    "titles": KindWeights(2, 2, 0),
    "weighted": KindWeights(0.5, 1.5, 0.3),
    "structureless": KindWeights(0, 2, 0),
    "single": KindWeights(0, 1, 0),
    "wide": KindWeights(0, 1, 0),
    "autocorrelated": KindWeights(0, 0.5, 0),
    "tsne": KindWeights(0, 0.5, 0),
}


def assign_folds(examples: Sequence[Example], seed: int) -> NDArray:
    """Return the fold of each of `examples`, by group, with the real sets spread evenly."""
    sizes = Counter(e.group for e in examples if e.kind == "real")
    shuffled = np.random.default_rng(seed).permutation(sorted(sizes)).tolist()
    loads, folds = np.zeros(FOLD_COUNT), {}
    for group in sorted(shuffled, key=lambda group: -sizes[group]):
        folds[group] = loads.argmin()
        loads[folds[group]] += sizes[group]
    return np.array([folds.get(e.group, crc32(e.group.encode()) % FOLD_COUNT) for e in examples])


def compute_weights(examples: Sequence[Example], loss: str) -> dict[Example, float]:
    """Return the nonzero weights of `examples` in `loss`, a field of `KindWeights`.

    Tasks of large groups count less. Single clusters count only for the classifiers.
    """
    sizes = Counter(e.group for e in examples if e.kind == "real")
    weights = np.array(
        [
            getattr(WEIGHTS_BY_KIND[e.kind], loss)
            * (loss == "classifiers" if e.is_single else e.ari.max() > MIN_BEST_ARI)
            / sizes.get(e.group, 1) ** 0.5
            for e in examples
        ]
    )
    bins = np.digitize([min(e.accepted) for e in examples], CLASS_COUNT_EDGES)
    kinds = np.array([e.kind for e in examples])
    real, subset = (
        np.bincount(bins[mask], weights[mask], len(CLASS_COUNT_EDGES) + 1) / weights[mask].sum()
        for mask in (kinds == "real", kinds == "subset")
    )
    weights *= np.where(kinds == "subset", (real / np.maximum(subset, 1e-9))[bins], 1)
    return {e: weight for e, weight in zip(examples, weights, strict=True) if weight}
