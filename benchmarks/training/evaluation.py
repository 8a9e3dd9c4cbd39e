"""The out-of-fold scores of the model, and its calibration curve."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.accuracy.real import NEAR_RATIO, check_seed_agreement, compute_ratio
from benchmarks.tables import format_percent, format_success_rate, print_table
from benchmarks.training.examples import Example
from kdask.selection.estimate import HIGH_PROBABILITY, MEDIUM_PROBABILITY
from kdask.selection.inference import infer_k
from kdask.selection.networks import SelectionModel

REAL_KINDS = ("real", "reseeded")
PROBABILITY_EDGES = (0, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)


def score_examples(examples: Sequence[Example], models: Sequence[SelectionModel]) -> pd.DataFrame:
    """Return one row of scores for each of `examples`, under the corresponding one of `models`."""
    rows = []
    for example, model in zip(examples, models, strict=True):
        estimate, table = infer_k(model, example.table), example.table
        k = estimate.n_clusters
        rows.append(
            {
                "dataset": example.name.rpartition(".")[0],
                "kind": example.kind,
                "k": k,
                "probability": estimate.probability,
                "confidence": estimate.confidence,
                "agreement": float(example.get_ari(k)),
                "good": bool(example.is_good(k)),
                "shortlist": any(map(example.is_good, [k, *estimate.alternatives])),
                "exact": k in example.accepted,
                "near": compute_ratio(k, example.accepted) <= NEAR_RATIO,
                "silhouette_agreement": example.ari[table.columns["silhouette"].argmax()],
                "best_agreement": example.ari.max(),
            }
        )
    return pd.DataFrame(rows)


def print_scores(scores: pd.DataFrame) -> None:
    """Print the tables of `scores`: by kind of task, and for the real sets by confidence."""
    rates = ["good", "shortlist", "exact", "near"]
    print_table(
        "Out of fold",
        ["Tasks", "Count", "Agreement", *map(str.capitalize, rates), "k = 1"],
        (
            [
                kind,
                len(group),
                f"{group.agreement.mean():.3f}",
                *(format_percent(group[rate]) for rate in rates),
                format_percent(group.k == 1),
            ]
            for kind, group in scores.groupby("kind")
        ),
    )
    real, first_seed = scores[scores.kind.isin(REAL_KINDS)], scores[scores.kind == "real"]
    print_table(
        "Real sets: a good k, by confidence",
        ["Confidence", "Default seed", "All seeds"],
        (
            [
                level,
                *(
                    format_success_rate(runs.good[runs.confidence == level])
                    for runs in (first_seed, real)
                ),
            ]
            for level in ("high", "medium", "low")
        ),
    )
    k_by_seed = np.array(real.groupby("dataset").k.agg(list).tolist())
    baselines = first_seed[["silhouette_agreement", "best_agreement"]].mean()
    print_table(
        "Real sets",
        ["Seeds agree", "Agreement of the highest silhouette", "Agreement of the best k"],
        [[format_success_rate(check_seed_agreement(k_by_seed)), *map("{:.3f}".format, baselines)]],
    )


def plot_calibration(scores: pd.DataFrame, path: Path) -> None:
    """Save to `path` the fraction of good answers in `scores` against their probability."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.5, 4.2), dpi=120, layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="0.6", linewidth=1, label="perfect calibration")
    for threshold in (MEDIUM_PROBABILITY, HIGH_PROBABILITY):
        axes.axvline(threshold, color="0.85", linewidth=1, linestyle=":")
    is_real = scores.kind.isin(REAL_KINDS)
    is_generated = ~is_real & ~scores.kind.isin(["subset", "public"])
    for label, runs in (("real sets", scores[is_real]), ("generated sets", scores[is_generated])):
        bins = runs.groupby(pd.cut(runs.probability, PROBABILITY_EDGES), observed=True)
        means = bins[["probability", "good"]].mean()
        # The runs of one real set under several seeds are not independent.
        counts = bins.dataset.nunique() if runs.kind.isin(REAL_KINDS).all() else bins.size()
        errors = np.sqrt(means.good * (1 - means.good) / counts)
        axes.errorbar(means.probability, means.good, errors, marker="o", capsize=2, label=label)
    axes.set(xlim=(0.2, 1), ylim=(0.2, 1.01), title="Calibration, out of fold")
    axes.set(xlabel="Probability of the recommended k", ylabel="Fraction that is a good k")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path)
