"""The suites: each draws its cases, runs kdask on them and prints its tables."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from typing import Any

from benchmarks.accuracy import fu_perry, generator, public, real, report, unfiltered
from benchmarks.accuracy.case import Case
from benchmarks.accuracy.generator import Distribution
from benchmarks.accuracy.trials import Trial, run_trial
from benchmarks.tables import format_seconds, print_table

# Ten million rows of this many columns take 320 MB.
MAX_COLUMNS = 8
LARGE_K_SETS = ("sipu_a3", "sipu_birch1", "sipu_birch2")


@dataclass
class Suites:
    """The settings of one run, and the trials so far that the confidence table includes."""

    first_seed: int
    count: int | None  # None selects each suite's default
    family: str  # only families whose name contains this text
    directory: Path | None
    real_directory: Path | None
    sizes: list[int]
    options: dict[str, Any]
    scored: dict[str, list[Trial]] = field(default_factory=dict)

    def run_public(self) -> None:
        """Score the public sets."""
        self._score_cases("Public sets", islice(public.iter_cases(self.directory), self.count))

    def run_fu_perry(self) -> None:
        """Score Fu and Perry's settings."""
        self._score_cases(
            "Fu & Perry", (c for seed in self._list_seeds(5) for c in fu_perry.iter_cases(seed))
        )

    def run_clustered(self) -> None:
        """Score generated sets with clusters."""
        distributions = self._iter_distributions(generator.make_clustered_distribution)
        self._score_cases("Clustered", (s.draw() for s in islice(distributions, self.count or 350)))

    def run_structureless(self) -> None:
        """Score generated unimodal sets."""
        distributions = self._iter_distributions(generator.make_structureless_distribution)
        self._score_cases(
            "Structureless", (s.draw() for s in islice(distributions, self.count or 150))
        )

    def run_rows(self) -> None:
        """Compare k across sample sizes of one distribution."""
        distributions = (
            distribution
            for distribution in self._iter_distributions(_make_any_distribution)
            if distribution.d <= MAX_COLUMNS
            and distribution.min_rows <= max(min(self.sizes), 1_000)
        )
        groups = [
            [run_trial(distribution.draw(n), **self.options) for n in self.sizes]
            for distribution in islice(distributions, self.count or 30)
        ]
        report.print_agreement(
            "One distribution at each size", [f"n={n:,}" for n in self.sizes], groups
        )

    def run_seeds(self) -> None:
        """Compare k across values of `random_state`."""
        cases = (
            s.draw()
            for s in islice(self._iter_distributions(_make_any_distribution), self.count or 60)
        )
        states = range(10)
        groups = [[run_trial(c, random_state=s, **self.options) for s in states] for c in cases]
        report.print_agreement("One set, ten random states", [str(s) for s in states], groups)

    def run_ranging(self) -> None:
        """Score the public sets of many clusters, with no `k_values`."""
        cases = (case for case in public.iter_cases(self.directory) if case.name in LARGE_K_SETS)
        trials = (run_trial(c, k_values=None, **self.options) for c in islice(cases, self.count))
        print_table(
            "With no k_values",
            ["Set", "Correct k", "k", "Confidence", "Time"],
            (
                [t.name, *t.accepted, t.error or t.k, t.confidence, format_seconds(t.seconds)]
                for t in trials
            ),
        )

    def run_real(self) -> None:
        """Score the real labeled sets."""
        real.print_real_scores(self.real_directory, seed_count=self.count or 5)

    def run_unfiltered(self) -> None:
        """Score overlapping Gaussians and topics, with no `k_values`."""
        cases = [
            *map(unfiltered.make_overlapping_case, self._list_seeds(60)),
            *map(unfiltered.make_topics_case, self._list_seeds(30)),
        ]
        report.print_near_rates("Unfiltered sets", self._run_trials(cases), real.NEAR_RATIO)

    def run_tables(self) -> None:
        """Score scikit-learn's tables in several row orders."""
        trials = self._run_trials(
            c for seed in self._list_seeds(10) for c in public.iter_sklearn_cases(seed)
        )
        report.print_answers("Real tables, over row shuffles", trials)
        firsts = [group[0] for group in report.group_by_family(trials).values()]
        report.print_trials("Real tables: picks on the first shuffle", firsts)

    def _list_seeds(self, default: int) -> range:
        """Return `count` seeds from `first_seed`, or `default` seeds if `count` is None."""
        return range(self.first_seed, self.first_seed + (self.count or default))

    def _iter_distributions(self, make: Callable[[int], Distribution]) -> Iterator[Distribution]:
        # The bound ends the search when no family matches.
        """Yield `make(seed)` for each seed from `first_seed` whose family matches."""
        seeds = islice(count(self.first_seed), 20 * (self.count or 350) + 1_000)
        return (
            distribution for distribution in map(make, seeds) if self.family in distribution.family
        )

    def _run_trials(self, cases: Iterable[Case]) -> list[Trial]:
        """Return the trials of those `cases` whose family matches."""
        return [run_trial(case, **self.options) for case in cases if self.family in case.family]

    def _score_cases(self, title: str, cases: Iterable[Case]) -> None:
        """Run `cases`, print their accuracy under `title`, and record their trials."""
        if trials := self._run_trials(cases):
            self.scored[title] = trials
            report.print_accuracy(title, trials)


def _make_any_distribution(seed: int) -> Distribution:
    # 11 shares no factor with the number of families of either kind, so all of them appear.
    """Return the clustered distribution of `seed`, or for 2 seeds in 11 the unimodal one."""
    make = (
        generator.make_structureless_distribution
        if seed % 11 < 2
        else generator.make_clustered_distribution
    )
    return make(seed)
