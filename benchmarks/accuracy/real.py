"""Real labeled sets: embeddings, single cells, images and tables. None is in this repository.

The directory holds `index.csv` and, for each name in it, a `.npz` of `X` and `labels`, with one
column per level of labels. The index gives `family`, `prep` (standardize, cosine or none),
`accepted_k`, and `best_ari`: the best agreement that k-means reaches at any k. Scores on sets that
the model was trained on are in sample; `benchmarks.training` prints out-of-fold scores.
"""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import adjusted_rand_score

import kdask
from benchmarks.accuracy.case import Case
from benchmarks.accuracy.report import format_values, group_by_family
from benchmarks.tables import format_success_rate, print_table
from kdask.selection.inference import GOOD_FRACTION

OPTIONS = {"standardize": {"standardize": True}, "cosine": {"metric": "cosine"}, "none": {}}
# k is near within the first ratio of an accepted count, and far past the second.
NEAR_RATIO, FAR_RATIO = 1.5, 2.0
# Seeds agree if all are within this fraction of their median k, or within 1.
SEED_TOLERANCE = 0.15


@dataclass(frozen=True)
class Answer:
    """The recommendation for one set and seed, with its agreement with the labels."""

    name: str
    family: str
    accepted: tuple[int, ...]
    k: int
    confidence: str
    alternatives: list[int]
    agreement: float
    is_shortlisted: bool
    seconds: float

    @property
    def ratio(self) -> float:
        """The factor by which `k` differs from the nearest accepted count."""
        return compute_ratio(self.k, self.accepted)


def compute_ratio(k: int, accepted: Sequence[int]) -> float:
    """Return the factor, at least 1, by which `k` differs from the nearest of `accepted`."""
    return min(max(k / count, count / k) for count in accepted)


def check_seed_agreement(k_by_seed: NDArray) -> NDArray:
    """Return whether the seeds agree in each row of `k_by_seed` (sets, seeds)."""
    medians = np.median(k_by_seed, axis=1, keepdims=True)
    return (abs(k_by_seed - medians) <= np.maximum(1, SEED_TOLERANCE * medians)).all(axis=1)


def iter_cases(directory: Path) -> Iterator[tuple[Case, float]]:
    """Yield each set in `directory`, with its best agreement."""
    with (directory / "index.csv").open(newline="") as index:
        entries = list(csv.DictReader(index))
    for entry in entries:
        with np.load(directory / f"{entry['name']}.npz") as arrays:
            X, labels = arrays["X"], arrays["labels"].reshape(len(arrays["X"]), -1)
        accepted = tuple(map(int, entry["accepted_k"].split()))
        case = Case(
            entry["name"], entry["family"], X, labels, accepted, None, OPTIONS[entry["prep"]]
        )
        yield case, float(entry["best_ari"])


def compute_agreement(case: Case, rec: kdask.Recommendation, k: int) -> float:
    """Return the adjusted Rand index at `k` against the level of labels that matches best."""
    labels = rec.predict(case.X, k)
    return max(adjusted_rand_score(level, labels) for level in case.labels.T)


def compute_answer(case: Case, best_agreement: float, seed: int) -> Answer:
    """Call `recommend` on `case` with `seed`, and score it against `best_agreement`."""
    rec = kdask.recommend(case.X, random_state=seed, progress=False, **case.options)
    agreements = [compute_agreement(case, rec, k) for k in (rec.k, *rec.alternatives[:3])]
    return Answer(
        name=case.name,
        family=case.family,
        accepted=case.accepted,
        k=rec.k,
        confidence=rec.confidence,
        alternatives=rec.alternatives[:3],
        agreement=agreements[0],
        is_shortlisted=max(agreements) >= GOOD_FRACTION * best_agreement,
        seconds=rec.run.seconds,
    )


def print_real_scores(directory: Path, seed_count: int) -> None:
    """Print the scores of each set in `directory`, with no `k_values`, for `seed_count` seeds."""
    runs = [
        [compute_answer(case, best, seed) for seed in range(seed_count)]
        for case, best in iter_cases(directory)
    ]
    print_table(
        "Real sets",
        ["Set", "Classes", "k", "Confidence", "Alternatives", "Agreement", "Other seeds"],
        (
            [
                a.name,
                format_values(a.accepted),
                a.k,
                a.confidence,
                format_values(a.alternatives),
                f"{a.agreement:.2f}",
                format_values(other.k for other in others),
            ]
            for a, *others in runs
        ),
    )
    all_answers = [answer for run in runs for answer in run]
    groups = group_by_family(run[0] for run in runs)
    groups |= {f"**all**, seed {seed}": [run[seed] for run in runs] for seed in range(seed_count)}
    groups |= {
        f'"{level}", all seeds': [a for a in all_answers if a.confidence == level]
        for level in ("high", "medium", "low")
    }
    print_table(
        "Real sets: scores",
        ["Sets", "Near", "Far", "Agreement", "Shortlist", "Mean error, ln k", "Seconds"],
        ([name, *_format_scores(group)] for name, group in groups.items() if group),
    )
    is_stable = check_seed_agreement(np.array([[answer.k for answer in run] for run in runs]))
    contradicted = [
        any(a.confidence == "high" for a in run) and len({a.k for a in run}) > 1 for run in runs
    ]
    header = ["Seeds agree", 'One is "high" and another differs']
    print_table(
        "Real sets: seeds",
        header,
        [[format_success_rate(is_stable), format_success_rate(contradicted)]],
    )


def _format_scores(answers: Sequence[Answer]) -> list[str]:
    """Return the table cells that summarize `answers`."""
    return [
        format_success_rate(a.ratio <= NEAR_RATIO for a in answers),
        str(sum(a.ratio > FAR_RATIO for a in answers)),
        f"{np.mean([a.agreement for a in answers]):.3f}",
        str(sum(a.is_shortlisted for a in answers)),
        f"{np.mean([np.log(a.ratio) for a in answers]):.2f}",
        f"{sum(a.seconds for a in answers):.1f}",
    ]
