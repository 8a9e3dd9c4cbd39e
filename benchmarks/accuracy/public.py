"""Labeled third-party data: a public benchmark suite, and scikit-learn's tables."""

import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.preprocessing import scale

from benchmarks.accuracy.case import Case


def iter_cases(directory: str | Path) -> Iterator[Case]:
    """Yield the sets of Gagolewski's clustering benchmark suite (SoftwareX 20, 2022).

    `directory` holds `index.csv`, with the columns `name` and `k_max`, and for each name a `.npz`
    of `X`, `labels` and `accepted_k`. The sets' licenses keep them out of this repository.
    """
    with (Path(directory) / "index.csv").open(newline="") as index:
        entries = list(csv.DictReader(index))
    for entry in entries:
        name = entry["name"]
        with np.load(Path(directory) / f"{name}.npz") as arrays:
            X, labels, accepted = arrays["X"], arrays["labels"], arrays["accepted_k"]
        k_values = range(1, int(entry["k_max"]) + 1)
        yield Case(name, name.split("_")[0], X, labels, tuple(accepted.tolist()), k_values)


def iter_sklearn_cases(seed: int) -> Iterator[Case]:
    """Yield wine, breast cancer, iris and digits, with their rows shuffled by `seed`."""
    rng = np.random.default_rng(seed)
    for family, load, standardized, accepted, k_max in (
        ("wine, standardized", datasets.load_wine, True, (3,), 10),
        ("breast cancer", datasets.load_breast_cancer, False, (2,), 10),
        ("breast cancer, standardized", datasets.load_breast_cancer, True, (2,), 10),
        ("iris", datasets.load_iris, False, (2, 3), 10),
        ("digits", datasets.load_digits, False, (9, 10, 11, 12), 20),
    ):
        X, labels = load(return_X_y=True)
        order = rng.permutation(len(X))
        X = (scale(X) if standardized else X)[order]
        yield Case(f"{family} #{seed}", family, X, labels[order], accepted, range(1, k_max + 1))
