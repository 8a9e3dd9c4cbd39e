"""Compare silhouette, gap and prediction strength with R's, at each k where the fits agree.

DIRECTORY contains CSV tables and `r_reference.json`, with the results of R's kmeans,
cluster::silhouette, cluster::clusGap and fpc::prediction.strength on them. Differences in the two
sampled criteria are in standard errors of the difference.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.harness import recommend
from benchmarks.tables import format_success_rate, print_table

# References and splits, as in the R calls.
REPLICATE_COUNT = 100
R_GAP_BOXES = {"pca": "scaledPCA", "plain": "original"}
# Fits agree when their inertias do, to this relative difference.
INERTIA_RTOL = 1e-5
SILHOUETTE_ATOL = 1e-5
MAX_STANDARD_ERRORS = 3
HEADER = (
    "Table",
    "Criterion",
    "k compared",
    "Largest difference",
    "In standard errors",
    "Within error",
    "Pick",
    "R's pick",
)


def compare_table(
    name: str, X: NDArray, k_values: NDArray, r_results: dict[str, Any]
) -> Iterator[list[object]]:
    """Yield a table row for each criterion on `X` at `k_values`, compared with `r_results`."""
    recs = {
        box: recommend(
            X,
            k_values.tolist(),
            silhouette_rows=max(len(X), 10),
            gap_box=box,
            gap_references=REPLICATE_COUNT,
            gap_rows=len(X),
            strength_splits=REPLICATE_COUNT,
            strength_rows=len(X),
        )
        for box in R_GAP_BOXES
    }
    rec = recs["pca"]
    is_same_fit = np.isclose(
        rec.scores["inertia"], r_results["tot_withinss"], rtol=INERTIA_RTOL, atol=0
    )

    def build_row(
        label: str, actual: Any, expected: Any, errors: Any, picks: list[int]
    ) -> list[object]:
        expected = np.array(expected, dtype=float)
        is_comparable = is_same_fit & np.isfinite(expected)
        if not is_comparable.any():
            return [name, label, "no fit agrees", None, None, None, *picks]
        differences = np.abs(np.asarray(actual) - expected)[is_comparable]
        if errors is None:
            scaled, within = None, differences <= SILHOUETTE_ATOL
        else:
            # Both sides can be exactly 1 with no error at all.
            z = differences / np.maximum(np.asarray(errors)[is_comparable], 1e-9)
            scaled, within = (
                f"{z.max():.1f} at k = {k_values[is_comparable][z.argmax()]}",
                z <= MAX_STANDARD_ERRORS,
            )
        compared = " ".join(map(str, k_values[is_comparable]))
        return [
            name,
            label,
            compared,
            f"{differences.max():.2g}",
            scaled,
            format_success_rate(within),
            *picks,
        ]

    picks = [rec.picks["silhouette"], r_results["silhouette_k"]]
    yield build_row("silhouette", rec.scores["silhouette"], r_results["silhouette"], None, picks)

    for box, r_box in R_GAP_BOXES.items():
        scores, gap = recs[box].scores, r_results["gap"][r_box]
        # Each side's s is the SD of one reference; their mean has an error of s / sqrt(B + 1).
        errors = np.hypot(scores["gap_se"], gap["Tab"]["SE.sim"]) / np.sqrt(REPLICATE_COUNT + 1)
        picks = [recs[box].picks["gap"], gap["k"][recs[box].options.gap_rule]]
        yield build_row(f"gap, {box} box", scores["gap"], gap["Tab"]["gap"], errors, picks)

    # R reports no error here. It averages as many splits, so kdask's error is used for both.
    errors = np.sqrt(2) * rec.scores["prediction_strength_se"]
    strength = r_results["prediction_strength_runs10"]
    picks = [rec.picks["prediction_strength"], strength["optimalk"]]
    actual = rec.scores["prediction_strength"]
    yield build_row(
        "prediction strength", actual, [None, *strength["mean.pred"][1:]], errors, picks
    )


def compare_tables(directory: Path, names: list[str] | None) -> Iterator[list[object]]:
    """Yield the comparison rows of the tables `names` in `directory`, or of all if None."""
    reference = json.loads((directory / "r_reference.json").read_text())
    for name in names or reference["sets"]:
        r_results = reference["sets"][name]
        X = np.loadtxt(directory / r_results["file"], delimiter=",", skiprows=1)
        yield from compare_table(name, X, np.array(reference["k"]), r_results)


def main() -> None:
    """Parse the command line, run the benchmark and print its tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, metavar="DIRECTORY")
    parser.add_argument("--tables", nargs="+", help="default: all")
    args = parser.parse_args()
    title = (
        f"Against R (within error: {MAX_STANDARD_ERRORS} standard errors, or {SILHOUETTE_ATOL:g})"
    )
    print_table(title, HEADER, compare_tables(args.directory, args.tables))


if __name__ == "__main__":
    main()
