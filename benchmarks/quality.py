"""Compare kdask's inertia with the best of ten scikit-learn initializations, for k = 1..20."""

import argparse

import numpy as np
from sklearn.cluster import KMeans

from benchmarks.blobs import Blobs, compute_inertias
from benchmarks.harness import K_VALUES, recommend
from benchmarks.tables import print_table

SHAPES = (Blobs(100_000, 2), Blobs(50_000, 16), Blobs(20_000, 128), Blobs(5_000, 768))
HEADER = (
    "Data",
    "Over scikit-learn at the true k",
    "Mean over all k",
    "Worst k",
    "Reported against float64",
    "Rises with k",
)


def compare_inertia(blobs: Blobs) -> list[object]:
    """Return the table row that compares kdask's inertia on `blobs` with scikit-learn's."""
    X = blobs.to_numpy()
    rec = recommend(X)
    sklearn_centers = {
        k: KMeans(k, n_init=10, random_state=0).fit(X).cluster_centers_ for k in K_VALUES
    }
    kdask_inertias, sklearn_inertias = (
        compute_inertias(X, {k: rec.centers(k) for k in K_VALUES}),
        compute_inertias(X, sklearn_centers),
    )
    excess = {k: kdask_inertias[k] / sklearn_inertias[k] - 1 for k in K_VALUES}
    worst_k = max(excess, key=excess.__getitem__)
    reported = rec.scores["inertia"]
    return [
        blobs,
        f"{excess[blobs.k]:+.3%}",
        f"{np.mean(list(excess.values())):+.3%}",
        f"{excess[worst_k]:+.3%} at k = {worst_k}",
        f"{max(abs(reported[k] / kdask_inertias[k] - 1) for k in K_VALUES):.1e}",
        "never" if reported.is_monotonic_decreasing else "YES",
    ]


def main() -> None:
    """Parse the command line, run the benchmark and print its tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", type=Blobs.from_shape, default=SHAPES, metavar="NxD")
    shapes = parser.parse_args().shapes
    print_table(
        "Inertia on eight clusters (below 0% is better)", HEADER, map(compare_inertia, shapes)
    )


if __name__ == "__main__":
    main()
