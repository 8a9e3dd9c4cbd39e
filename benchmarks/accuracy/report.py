"""The tables that summarize trials."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from benchmarks.accuracy.trials import Trial
from benchmarks.tables import format_percent, format_success_rate, print_table

SHORT_NAMES = {"prediction_strength": "strength", "calinski_harabasz": "C-H"}


def print_accuracy(title: str, trials: Sequence[Trial]) -> None:
    """Print the fraction of `trials` that is correct, by family, for kdask and each baseline."""
    methods = list(dict.fromkeys(name for trial in trials for name in trial.answers))
    rows = []
    for family, group in {**group_by_family(trials), "**all**": trials}.items():
        hits = [[t.answers.get(name) in t.accepted for t in group] for name in methods]
        rows.append([family, format_success_rate(hits[0]), *map(format_percent, hits[1:])])
    print_table(f"{title}: exactly correct", ["Family", *map(_abbreviate_name, methods)], rows)
    misses = [trial for trial in trials if not trial.is_correct]
    if misses:
        print_trials(f"{title}: misses", misses)


def print_near_rates(title: str, trials: Sequence[Trial], max_ratio: float) -> None:
    """Print how often kdask and the baselines are within `max_ratio` of the correct k."""

    def is_near(k: int | None, trial: Trial) -> bool:
        """Return whether `k` is within `max_ratio` of the correct k of `trial`."""
        return k is not None and 1 / max_ratio <= k / trial.accepted[0] <= max_ratio

    baselines = ("vote", "silhouette", "gap", "bic")
    print_table(
        f"{title}: within a factor of {max_ratio}",
        ["Family", "Exactly correct", "kdask", *baselines, "k = 1", '"high" is correct'],
        (
            [
                family,
                format_success_rate(t.is_correct for t in group),
                *(
                    format_percent(is_near(t.answers.get(name), t) for t in group)
                    for name in ("kdask", *baselines)
                ),
                sum(t.k == 1 for t in group),
                format_success_rate(t.is_correct for t in group if t.confidence == "high"),
            ]
            for family, group in group_by_family(trials).items()
        ),
    )


def print_trials(title: str, trials: Sequence[Trial]) -> None:
    """Print one row for each of `trials`, with the pick of each criterion."""
    names = list(dict.fromkeys(name for trial in trials for name in trial.picks))
    print_table(
        title,
        ["Set", "Correct k", "k", "Confidence", "Alternatives", *map(_abbreviate_name, names)],
        (
            [
                t.name,
                format_values(t.accepted),
                t.error or t.k,
                t.confidence,
                format_values(t.alternatives[:3]),
                *map(t.picks.get, names),
            ]
            for t in trials
        ),
    )


def print_confidence(suites: dict[str, list[Trial]]) -> None:
    """Print how often each confidence is given in `suites`, and how often k is then correct."""
    if len(suites) > 1:
        all_trials = [trial for trials in suites.values() for trial in trials]
        clustered = [trial for trial in all_trials if 1 not in trial.accepted]
        suites = {**suites, "**all clustered**": clustered, "**all**": all_trials}
    levels = ("high", "medium", "low")
    print_table(
        "Confidence and alternatives",
        [
            "Suite",
            'Given "high"',
            *(f'"{level}" is correct' for level in levels),
            "In the shortlist",
        ],
        (
            [
                name,
                format_percent(t.confidence == "high" for t in trials),
                *(
                    format_success_rate(t.is_correct for t in trials if t.confidence == level)
                    for level in levels
                ),
                format_success_rate(t.is_shortlisted for t in trials),
            ]
            for name, trials in suites.items()
        ),
    )


def print_agreement(title: str, variants: Sequence[str], groups: Sequence[Sequence[Trial]]) -> None:
    """Print how often all `variants` of a set get one k. Each group has one trial per variant."""
    agree = [len({t.k for t in group}) == 1 and group[0].k is not None for group in groups]
    correct_rates = [
        format_percent(t.is_correct for t in column) for column in zip(*groups, strict=True)
    ]
    header = ["Same k in all", *(f"Correct, {variant}" for variant in variants)]
    print_table(title, header, [[format_success_rate(agree), *correct_rates]])
    if not all(agree):
        print_table(
            f"{title}: disagreements",
            ["Set", *variants],
            (
                [group[0].name, *(t.error or t.k for t in group)]
                for group, same in zip(groups, agree, strict=True)
                if not same
            ),
        )


def print_answers(title: str, trials: Sequence[Trial]) -> None:
    """Print every k that each family of `trials` got, the most frequent first."""
    print_table(
        title,
        [
            "Table",
            "Expected",
            "k (times)",
            "Confidence (times)",
            "Correct",
            "As k or an alternative",
        ],
        (
            [
                family,
                format_values(group[0].accepted),
                _format_counts(t.k for t in group),
                _format_counts(t.confidence for t in group),
                format_success_rate(t.is_correct for t in group),
                format_success_rate(
                    not {t.k, *t.alternatives}.isdisjoint(t.accepted) for t in group
                ),
            ]
            for family, group in group_by_family(trials).items()
        ),
    )


def group_by_family(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    """Return `trials` by family, in alphabetical order."""
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.family].append(trial)
    return dict(sorted(groups.items()))


def format_values(values: Iterable[object]) -> str | None:
    """Return `values` separated by commas, or None if there are none."""
    return ", ".join(map(str, values)) or None


def _format_counts(values: Iterable[object]) -> str | None:
    """Return each distinct one of `values` with its count, the most frequent first."""
    return format_values(f"{value} ({times})" for value, times in Counter(values).most_common())


def _abbreviate_name(name: str) -> str:
    """Return the column heading of the criterion `name`."""
    return SHORT_NAMES.get(name, name)
