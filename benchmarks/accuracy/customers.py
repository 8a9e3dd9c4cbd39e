"""Customer tables as they are exported, clustered with no option but `missing`.

    python -m benchmarks.accuracy.customers --tables 100 --first-seed 0

Each table has 2 to 8 segments in columns of mixed units, some with long tails, beside an ID, dates,
free text, a constant, and categories that have nothing to do with the segments. Some values are
missing. Segments are at least six deviations apart, in logarithms where a column has a long tail.
Each table is clustered again with its columns renamed c0, c1, ...
"""

import argparse
from collections import Counter
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist
from sklearn.metrics import adjusted_rand_score

import kdask

# Each turns a position from about 0 to 1 into a value in the column's own unit.
MEASURES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "age": lambda t: np.round(24 + 46 * t),
    "income": lambda t: np.round(18_000 * 10**t, -1),
    "annual_spend": lambda t: np.round(40 * 300**t, 2),
    "orders": lambda t: np.round(8 * 40**t),
    "days_since_order": lambda t: np.round(6 * 60**t),
    "tenure_months": lambda t: np.round(20 + 100 * t),
    "discount_share": lambda t: np.round(0.15 + 0.5 * t, 3),
    "balance": lambda t: np.round(200 * 150**t, 2),
}
SEPARATION = 6.0


def make_customers(seed: int, rows: int | None = None) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a table of `rows` rows (None draws a size), and each row's segment."""
    rng = np.random.default_rng(seed)
    k, n = int(rng.integers(2, 9)), rows or int(rng.choice([800, 2_000, 6_000, 20_000]))
    names = rng.choice(list(MEASURES), rng.integers(4, len(MEASURES) + 1), replace=False)
    scatter = rng.uniform(0.04, 0.08)
    centers = rng.random((k, len(names)))
    while pdist(centers).min() < SEPARATION * scatter:
        centers = rng.random((k, len(names)))
    segment = rng.choice(k, n, p=rng.dirichlet(np.full(k, 6.0)))
    positions = centers[segment] + rng.normal(0, scatter, (n, len(names)))
    table = pd.DataFrame(
        {str(name): MEASURES[name](positions[:, j]) for j, name in enumerate(names)}
    )
    for name in rng.choice(names, 2, replace=False):
        table.loc[rng.random(n) < rng.uniform(0.02, 0.15), name] = np.nan

    serial = rng.permutation(n) + 10_001
    name, ids = [
        ("customer_id", serial),
        ("account", rng.choice(9 * 10**8, n, replace=False) + 10**8),
        ("CustomerNo", [f"C{number}" for number in serial]),
    ][rng.integers(3)]
    table.insert(0, name, ids)
    joined = pd.Timestamp("2019") + pd.to_timedelta(rng.integers(2_000, size=n), "D")
    table["joined"] = joined if rng.random() < 0.5 else joined.strftime("%d/%m/%Y")
    table["region"] = rng.choice(["north", "south", "east", "west"], n)
    table["store"] = rng.integers(1, 7, n)
    table["newsletter"] = rng.random(n) < 0.4
    table["has_card"] = rng.integers(2, size=n)
    table["comment"] = [
        f"called on day {day} about a late order" for day in rng.integers(99, size=n)
    ]
    table["export_version"] = 3
    return table, segment


def main() -> None:
    """Print the accuracy on the tables, and the effect of renaming their columns."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--missing", choices=("impute", "drop"), default="impute")
    arguments = parser.parse_args()
    counts, agreements = Counter[str](), []
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.tables):
        table, segment = make_customers(seed)
        k = len(set(segment))
        renamed_table = table.set_axis([f"c{i}" for i in range(table.shape[1])], axis=1)
        rec, renamed = (
            kdask.recommend(data, missing=arguments.missing, progress=False)
            for data in (table, renamed_table)
        )
        labels = rec.predict(table, k)
        agreements.append(adjusted_rand_score(segment[labels >= 0], labels[labels >= 0]))
        counts["The true k"] += rec.k == k
        counts["Any note"] += bool(rec.notes)
        counts["The same k when renamed"] += renamed.k == rec.k
        counts["A note on a column's role when renamed"] += bool(renamed.preparation.diagnostics)
        if not k == rec.k == renamed.k or rec.notes:
            print(f"seed {seed}: {rec.k}, renamed {renamed.k}, expected {k}; notes {rec.notes}")
    for name, count in counts.items():
        print(f"{name}: {count} of {arguments.tables} tables.")
    print(f"Mean adjusted Rand index at the true k: {np.mean(agreements):.3f}.")


if __name__ == "__main__":
    main()
