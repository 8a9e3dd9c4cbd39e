"""Generated data with a known number of clusters, or with none.

The seed alone determines the distribution, which can then be sampled at any number of rows. Any
range of consecutive seeds covers the families evenly.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from benchmarks.accuracy import mixtures
from benchmarks.accuracy.case import Case
from benchmarks.accuracy.mixtures import Mixture

CLUSTERED_FAMILIES = (
    "round",
    "uneven sizes",
    "uneven spreads",
    "stretched",
    "touching",
    "nested",
    "heavy tails",
    "background noise",
    "many clusters",
    "high dimension",
    "five-point",
    "yes/no",
    "mixed columns",
    "all at once",
)
STRUCTURELESS_FAMILIES = (
    "gaussian",
    "box",
    "rotated box",
    "ball",
    "correlated",
    "skewed",
    "skewed and correlated",
    "heavy-tailed",
    "rounded",
    "five-point scale",
)
MIN_ROWS, MAX_ROWS = 300, 20_000
# Rows × columns of a default draw, which then takes a fraction of a second.
MAX_VALUES = 6_000_000
BLOCK_VALUES = 1_000_000
MIN_CLUSTER_ROWS = 30
# With d / 2 rows each, the estimated line through two centers retains 90% of a separation of 4.
MIN_ROWS_PER_COLUMN = 0.5
# Segments that differ in fewer binary columns cannot be told from the values of those columns.
MIN_DIFFERING_COLUMNS = 4


@dataclass(frozen=True, eq=False)
class Distribution:
    """A distribution with a known k."""

    seed: int
    family: str
    details: str
    d: int
    fractions: NDArray  # (k,) which sum to 1 minus the fraction of background noise
    min_rows: int  # with fewer rows, some cluster is undetectable
    default_rows: int
    k_values: range
    draw_rows: Callable[[Generator, NDArray], NDArray]

    def draw(self, n: int | None = None) -> Case:
        """Return a case of `n` shuffled float32 rows; by default, `default_rows`."""
        n = self.default_rows if n is None else n
        k = len(self.fractions)
        rng = np.random.default_rng([self.seed, n])
        counts = np.diff(np.rint(np.cumsum(self.fractions) * n), prepend=0, append=n).astype(int)
        labels = np.repeat(np.array([*range(k), -1], dtype=np.int8), counts)
        rng.shuffle(labels)
        X = np.empty((n, self.d), dtype=np.float32)
        step = BLOCK_VALUES // self.d
        for start in range(0, n, step):
            X[start : start + step] = self.draw_rows(rng, labels[start : start + step])
        name = f"{self.family} #{self.seed} (k={k} d={self.d} n={n} {self.details}".rstrip() + ")"
        return Case(name, self.family, X, labels, (k,), self.k_values)


def make_clustered_case(seed: int, n: int | None = None) -> Case:
    """Return a case of 2 to 50 clusters in 1 to 768 columns, with `n` rows if that is given."""
    return make_clustered_distribution(seed).draw(n)


def make_structureless_case(seed: int, n: int | None = None) -> Case:
    """Return a unimodal case in 1 to 100 columns, with `n` rows if that is given."""
    return make_structureless_distribution(seed).draw(n)


def make_clustered_distribution(seed: int) -> Distribution:
    """Return a distribution in the family of `seed` whose clusters are all detectable modes."""
    rng = np.random.default_rng([1, seed])
    family = CLUSTERED_FAMILIES[seed % len(CLUSTERED_FAMILIES)]
    while True:
        mixture, details = _make_mixture(rng, family)
        k, d = mixture.centers.shape
        ratio = {"uneven sizes": rng.uniform(5, 50), "all at once": rng.uniform(2, 10)}.get(
            family, rng.uniform(1, 2.5)
        )
        noise = {"background noise": rng.uniform(0.02, 0.15), "all at once": 0.02}.get(family, 0)
        fractions = ratio ** rng.permutation(np.linspace(0, 1, k))
        fractions *= (1 - noise) / fractions.sum()
        min_separation, valley_rows = mixtures.measure_separation(mixture, fractions)
        min_cluster_rows = (
            max(MIN_CLUSTER_ROWS, MIN_ROWS_PER_COLUMN * d) + 1
        )  # one more for rounding
        min_rows = max(MIN_ROWS, valley_rows, min_cluster_rows / fractions.min())
        max_rows = min(MAX_ROWS, MAX_VALUES // d)
        if round(min_separation, 6) >= mixtures.MIN_SEPARATION and min_rows <= max_rows:
            break
    details = f"separation={min_separation:.1f} sizes=1:{ratio:.1f} {details}"
    draw_rows = mixture.draw_rows
    if noise:
        details, draw_rows = f"{details} noise={noise:.0%}", _add_background(mixture)
    min_rows = math.ceil(min_rows)
    k_values = range(1, max(10, math.ceil(1.5 * k)) + 1)
    return Distribution(
        seed,
        family,
        details,
        d,
        fractions,
        min_rows,
        draw_log_uniform(rng, min_rows, max_rows),
        k_values,
        draw_rows,
    )


def make_structureless_distribution(seed: int) -> Distribution:
    """Return a unimodal distribution in the family of `seed`."""
    rng = np.random.default_rng([2, seed])
    family = STRUCTURELESS_FAMILIES[seed % len(STRUCTURELESS_FAMILIES)]
    is_multivariate = family in ("rotated box", "ball", "correlated", "skewed and correlated")
    d = draw_log_uniform(rng, 2 if is_multivariate else 1, 100)
    draw, details = _make_unimodal_sampler(rng, family, d)
    return Distribution(
        seed,
        family,
        details,
        d,
        fractions=np.ones(1),
        min_rows=MIN_ROWS,
        default_rows=draw_log_uniform(rng, MIN_ROWS, MAX_ROWS),
        k_values=range(1, int(rng.choice([10, 20, 30])) + 1),
        draw_rows=lambda rng, labels: draw(rng, (len(labels), d)),
    )


def draw_log_uniform(rng: Generator, low: int, high: int) -> int:
    """Return an integer in [`low`, `high`], uniform on a logarithmic scale."""
    return int(np.clip(np.exp(rng.uniform(np.log(low), np.log(high + 1))), low, high))


def _make_mixture(rng: Generator, family: str) -> tuple[Mixture, str]:
    """Return a random mixture of `family`, and a description of its parameters."""
    if family == "five-point":
        k, d, noise = (
            draw_log_uniform(rng, 2, 8),
            draw_log_uniform(rng, 4, 40),
            rng.uniform(0.5, 1.0),
        )
        return mixtures.make_ordinal_mixture(rng.uniform(1, 5, (k, d)), noise), f"sd={noise:.2f}"
    if family == "yes/no":
        return _make_binary_segments(rng)

    k, d = draw_log_uniform(rng, 2, 16), draw_log_uniform(rng, 1, 64)
    separation, scale_ratio, stretch, degrees_of_freedom = (
        rng.uniform(5, 10),
        rng.uniform(1, 1.3),
        1.0,
        None,
    )
    layout = str(rng.choice(["packed", "scattered"]))
    match family:
        case "uneven spreads":
            scale_ratio = rng.uniform(2, 5)
        case "stretched":
            d, stretch = draw_log_uniform(rng, 2, 64), rng.uniform(2, 5)
        case "touching":
            separation = float(rng.choice([4, 4.25, 4.5, 5]))
        case "nested":
            k, layout = draw_log_uniform(rng, 4, 20), "nested"
        case "heavy tails":
            degrees_of_freedom = draw_log_uniform(rng, 3, 8)
        case "many clusters":
            k, separation = draw_log_uniform(rng, 17, 50), rng.uniform(4.5, 9)
        case "high dimension":
            d, separation = int(rng.choice([100, 128, 256, 384, 512, 768])), rng.uniform(5, 14)
        case "all at once":
            d, degrees_of_freedom = draw_log_uniform(rng, 2, 64), draw_log_uniform(rng, 6, 20)
            scale_ratio, stretch = rng.uniform(1.3, 2.5), rng.uniform(1.3, 2.5)
    covariances = mixtures.make_covariances(rng, k, d, scale_ratio, stretch)
    details = f"spreads=1:{scale_ratio:.1f} {layout}"
    if layout == "nested":
        group_count = int(rng.integers(2, min(5, k // 2) + 1))
        centers, details = (
            mixtures.sample_nested_centers(rng, covariances, separation, group_count),
            f"{details} in {group_count}",
        )
    else:
        centers = mixtures.sample_centers(rng, covariances, separation, layout)
    mixture = mixtures.make_elliptical_mixture(centers, covariances, degrees_of_freedom)
    if family == "mixed columns":
        # The discrete columns are the same in every cluster: their values are not clusters.
        scales, flags = rng.integers(1, 4, 2)
        latent_means = np.tile(rng.uniform(2.6, 3.4, scales), (k, 1))
        mixture = mixtures.concatenate_columns(
            mixture, mixtures.make_ordinal_mixture(latent_means, 0.9)
        )
        probabilities = np.tile(rng.uniform(0.1, 0.9, flags), (k, 1))
        mixture = mixtures.concatenate_columns(mixture, mixtures.make_binary_mixture(probabilities))
        details += f" five-point={scales} yes/no={flags}"
    details += f" stretch={stretch:.1f}" * (stretch > 1) + f" t={degrees_of_freedom}" * (
        degrees_of_freedom is not None
    )
    return mixture, details


def _make_binary_segments(rng: Generator) -> tuple[Mixture, str]:
    """Return a random mixture of binary columns, and a description of its parameters."""
    while True:
        k, d, flip = (
            draw_log_uniform(rng, 2, 8),
            draw_log_uniform(rng, 10, 100),
            rng.uniform(0.05, 0.25),
        )
        prototypes = rng.random((k, d)) < rng.uniform(0.25, 0.5)
        if all((a != b).sum() >= MIN_DIFFERING_COLUMNS for a, b in combinations(prototypes, 2)):
            flips = flip * rng.uniform(0.7, 1.3, (k, d))
            return mixtures.make_binary_mixture(
                np.where(prototypes, 1 - flips, flips)
            ), f"flips={flip:.0%}"


def _add_background(mixture: Mixture) -> Callable[[Generator, NDArray], NDArray]:
    """Return the sampler of `mixture`, with rows of label -1 uniform over its bounding box."""
    margin = 3 * np.sqrt(mixture.variances + (mixture.long_axes**2).sum(axis=1))
    low, high = (mixture.centers - margin).min(axis=0), (mixture.centers + margin).max(axis=0)

    def draw_rows(rng: Generator, labels: NDArray) -> NDArray:
        """Return one random row for each of `labels`."""
        block, noise = mixture.draw_rows(rng, labels), labels < 0
        block[noise] = rng.uniform(low, high, (noise.sum(), len(low)))
        return block

    return draw_rows


Sampler = Callable[[Generator, tuple[int, int]], NDArray]


def _make_unimodal_sampler(rng: Generator, family: str, d: int) -> tuple[Sampler, str]:
    """Return a sampler of `family` in `d` columns, and a description of its parameters."""
    aspect = float(rng.choice([1, 2, 4, 10]))
    sides = aspect ** np.linspace(0, -1, d)
    rotation = np.linalg.qr(rng.standard_normal((d, d)))[0]
    rho = rng.uniform(0.3, 0.9)
    stretched = f"aspect={aspect:g}"

    def draw_correlated(rng: Generator, size: tuple[int, int], rho: float) -> NDArray:
        """Return standard Gaussian columns with the pairwise correlation `rho`."""
        common = rng.standard_normal((size[0], 1))
        return np.sqrt(rho) * common + np.sqrt(1 - rho) * rng.standard_normal(size)

    def draw_ball(rng: Generator, size: tuple[int, int]) -> NDArray:
        """Return rows that are uniform in the unit ball."""
        return mixtures.draw_unit_vectors(rng, *size) * rng.random((size[0], 1)) ** (1 / d)

    match family:
        case "gaussian":
            return lambda rng, size: rng.standard_normal(size) * sides, stretched
        case "box":
            return lambda rng, size: rng.random(size) * sides, stretched
        case "rotated box":
            return lambda rng, size: (rng.random(size) * sides) @ rotation, stretched
        case "ball":
            return draw_ball, ""
        case "correlated":
            return lambda rng, size: draw_correlated(rng, size, rho), f"rho={rho:.2f}"
        case "heavy-tailed":
            degrees_of_freedom = draw_log_uniform(rng, 3, 8)
            shared = bool(rng.integers(2))  # one divisor per row gives the multivariate t

            def draw_student(rng: Generator, size: tuple[int, int]) -> NDArray:
                """Return rows from Student's t distribution."""
                squares = rng.chisquare(degrees_of_freedom, (size[0], 1) if shared else size)
                return rng.standard_normal(size) / np.sqrt(squares / degrees_of_freedom)

            return (
                draw_student,
                f"t={degrees_of_freedom} {'multivariate' if shared else 'independent'}",
            )
        case "rounded":
            sd, rho = rng.uniform(0.7, 6), rho * rng.integers(2)
            details = f"sd={sd:.1f} rho={rho:.2f}"
            return lambda rng, size: np.rint(sd * draw_correlated(rng, size, rho)), details
        case "five-point scale":
            # With a larger deviation or offset, the end of the scale becomes a second mode.
            means, sd, rho = rng.uniform(2.6, 3.4, d), rng.uniform(0.7, 1), rho * rng.integers(2)
            return (
                lambda rng, size: mixtures.round_to_five_point_scale(
                    means + sd * draw_correlated(rng, size, rho)
                ),
                f"sd={sd:.1f} rho={rho:.2f}",
            )

    marginal = str(rng.choice(["lognormal", "exponential", "gamma"]))
    rho *= family == "skewed and correlated"
    if marginal == "lognormal":
        sigma = rng.uniform(0.4, 1)
        details = f"lognormal sigma={sigma:.1f} rho={rho:.2f}"
        return lambda rng, size: np.exp(sigma * draw_correlated(rng, size, rho)), details
    power = 1 if marginal == "exponential" else rng.uniform(1.5, 5)

    def draw_gamma(rng: Generator, size: tuple[int, int]) -> NDArray:
        """Return correlated gamma columns."""
        common = rng.gamma(power, size=(size[0], 1))
        return np.sqrt(rho) * common + np.sqrt(1 - rho) * rng.gamma(power, size=size)

    return draw_gamma, f"{marginal} shape={power:.1f} rho={rho:.2f}"
