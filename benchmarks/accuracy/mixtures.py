"""Mixture distributions: their centers, their rows, and whether their components are modes.

The separation of two clusters is the distance between their centers, divided by their mean standard
deviation along the line through the centers.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations, pairwise

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import ndtr

# The minimum separation of any two generated clusters.
MIN_SEPARATION = 4.0
# A valley is detectable if its density is at most this fraction of the lower peak's, and the
# expected counts, in windows one standard deviation wide, differ by this many standard errors.
MAX_VALLEY_RATIO, MIN_VALLEY_Z = 0.7, 3.0
SCALE_VALUES = np.arange(1, 6)


@dataclass(frozen=True, eq=False)
class Mixture:
    """The first two moments of k clusters, and a function that draws a row for each label."""

    centers: NDArray  # (k, d)
    variances: NDArray  # (k, d) or (k, 1), per column
    long_axes: NDArray  # (k, r, d); each adds its outer product to the covariance
    draw_rows: Callable[[Generator, NDArray], NDArray]


@dataclass(frozen=True, eq=False)
class Covariances:
    """The covariances of k clusters: spherical ones, plus the outer product of each long axis."""

    scales: NDArray  # (k,)
    long_axes: NDArray  # (k, r, d)

    def __getitem__(self, part: slice) -> Covariances:
        return Covariances(self.scales[part], self.long_axes[part])

    def compute_separations(self, centers: NDArray, index: int) -> NDArray:
        """Return the separation of cluster `index` from each earlier one of `centers` (k, d)."""
        differences = centers[:index] - centers[index]
        lengths = np.linalg.norm(differences, axis=1)
        units = differences / lengths[:, None]
        other_variances = (np.einsum("jrd,jd->jr", self.long_axes[:index], units) ** 2).sum(axis=1)
        variances = ((units @ self.long_axes[index].T) ** 2).sum(axis=1)
        deviations = np.sqrt(self.scales[:index] ** 2 + other_variances)
        return 2 * lengths / (deviations + np.sqrt(self.scales[index] ** 2 + variances))


def draw_unit_vectors(rng: Generator, *shape: int) -> NDArray:
    """Return an array of `shape` whose last axis holds uniformly random unit vectors."""
    vectors = rng.standard_normal(shape)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def make_covariances(
    rng: Generator, k: int, d: int, scale_ratio: float, stretch: float
) -> Covariances:
    """Return `k` covariances whose scales differ by up to `scale_ratio`, elongated by `stretch`."""
    scales = scale_ratio ** rng.permutation(np.linspace(0, 1, k))
    rank = 0 if stretch == 1 else int(rng.integers(1, min(3, d - 1) + 1))
    parallel = rng.random() < 0.3
    directions = draw_unit_vectors(rng, 1 if parallel else k, rank, d)
    lengths = np.sqrt(rng.uniform((1 + stretch) / 2, stretch, (k, rank, 1)) ** 2 - 1)
    return Covariances(scales, directions * lengths * scales[:, None, None])


def sample_centers(
    rng: Generator, covariances: Covariances, separation: float, layout: str
) -> NDArray:
    """Return (k, d) centers whose minimum separation is exactly `separation`.

    The `layout` "packed" puts each center near an earlier one, so that all have a close neighbor.
    "scattered" draws them independently, so that distances vary widely.
    """
    k, _, d = covariances.long_axes.shape
    # Real centers often span far fewer dimensions than there are columns.
    span = d if d <= 3 or rng.random() < 0.5 else int(rng.integers(2, min(d, 10) + 1))
    basis = np.linalg.qr(rng.standard_normal((d, span)))[0].T
    centers = np.zeros((k, d))
    min_separation, half_width = np.inf, separation * covariances.scales.mean() * k ** (1 / span)
    for index in range(1, k):
        while True:
            if layout == "packed":
                anchor = int(rng.integers(index))
                step = draw_unit_vectors(rng, span) @ basis
                centers[index] = centers[anchor] + step
                step_separation = covariances.compute_separations(centers, index)[anchor]
                centers[index] = (
                    centers[anchor] + step * separation * rng.uniform(1, 1.25) / step_separation
                )
            else:
                centers[index] = half_width * rng.uniform(-1, 1, span) @ basis
                half_width *= 1.002  # otherwise a full box would reject every further center
            nearest = covariances.compute_separations(centers, index).min()
            if nearest >= separation:
                min_separation = min(min_separation, nearest)
                break
    return centers * separation / min_separation


def sample_nested_centers(
    rng: Generator, covariances: Covariances, separation: float, group_count: int
) -> NDArray:
    """Return (k, d) centers in `group_count` compact groups that are several radii apart."""
    k, _, d = covariances.long_axes.shape
    edges = np.linspace(0, k, group_count + 1).round().astype(int)
    parts = [
        sample_centers(rng, covariances[a:b], separation, "packed") for a, b in pairwise(edges)
    ]
    parts = [part - part.mean(axis=0) for part in parts]
    radii = (
        np.array([np.linalg.norm(part, axis=1).max() for part in parts]) + covariances.scales.max()
    )
    group_centers = sample_centers(
        rng, Covariances(radii, np.zeros((group_count, 0, d))), rng.uniform(4, 12), "scattered"
    )
    return np.concatenate([part + home for part, home in zip(parts, group_centers, strict=True)])


def make_elliptical_mixture(
    centers: NDArray, covariances: Covariances, degrees_of_freedom: int | None = None
) -> Mixture:
    """Return Gaussian clusters, or t clusters of equal covariance given `degrees_of_freedom`."""

    def draw_rows(rng: Generator, labels: NDArray) -> NDArray:
        """Return one random row for each of `labels`."""
        noise = rng.standard_normal((len(labels), centers.shape[1]), dtype=np.float32)
        noise *= covariances.scales[labels, None]
        for axis in covariances.long_axes.transpose(1, 0, 2):
            noise += rng.standard_normal((len(labels), 1)) * axis[labels]
        if degrees_of_freedom is not None:
            noise *= np.sqrt(
                (degrees_of_freedom - 2) / rng.chisquare(degrees_of_freedom, (len(labels), 1))
            )
        return noise + centers[labels]

    return Mixture(centers, covariances.scales[:, None] ** 2, covariances.long_axes, draw_rows)


def round_to_five_point_scale(values: NDArray) -> NDArray:
    """Return `values` rounded and clipped to `SCALE_VALUES`."""
    return np.clip(np.rint(values), SCALE_VALUES[0], SCALE_VALUES[-1])


def make_ordinal_mixture(latent_means: NDArray, noise: float) -> Mixture:
    """Return five-point columns: `latent_means` (k, d) plus Gaussian `noise`, then rounded."""
    cumulative = ndtr((SCALE_VALUES[:-1] + 0.5 - latent_means[..., None]) / noise)
    probabilities = np.diff(cumulative, prepend=0, append=1)
    means = probabilities @ SCALE_VALUES
    k, d = latent_means.shape

    def draw_rows(rng: Generator, labels: NDArray) -> NDArray:
        """Return one random row for each of `labels`."""
        return round_to_five_point_scale(rng.normal(latent_means[labels], noise))

    return Mixture(
        means, probabilities @ SCALE_VALUES**2 - means**2, np.zeros((k, 0, d)), draw_rows
    )


def make_binary_mixture(probabilities: NDArray) -> Mixture:
    """Return independent 0/1 columns that are 1 with `probabilities` (k, d)."""
    k, d = probabilities.shape

    def draw_rows(rng: Generator, labels: NDArray) -> NDArray:
        """Return one random row for each of `labels`."""
        return rng.random((len(labels), d)) < probabilities[labels]

    return Mixture(
        probabilities, probabilities * (1 - probabilities), np.zeros((k, 0, d)), draw_rows
    )


def concatenate_columns(left: Mixture, right: Mixture) -> Mixture:
    """Return the columns of the mixtures `left` and `right`, which have no long axes."""
    parts = (left, right)
    centers = np.hstack([part.centers for part in parts])
    return replace(
        left,
        centers=centers,
        variances=np.hstack([np.broadcast_to(p.variances, p.centers.shape) for p in parts]),
        long_axes=np.zeros((len(centers), 0, centers.shape[1])),
        draw_rows=lambda rng, labels: np.hstack([part.draw_rows(rng, labels) for part in parts]),
    )


def measure_separation(mixture: Mixture, fractions: NDArray) -> tuple[float, float]:
    """Return the minimum separation, and the rows needed to detect the valley of every pair.

    The row count is infinite if some cluster is not a mode. Each pair is treated as two Gaussians
    along the line through their centers, with the weights in `fractions` (k,).
    """
    min_separation, min_rows = np.inf, 0.0
    for pair in map(list, combinations(range(len(fractions)), 2)):
        difference = mixture.centers[pair[1]] - mixture.centers[pair[0]]
        length = float(np.linalg.norm(difference))
        if length == 0:
            return 0.0, np.inf
        unit = difference / length
        variance = (mixture.variances[pair] * unit**2).sum(axis=1)
        deviations = np.sqrt(variance + ((mixture.long_axes[pair] @ unit) ** 2).sum(axis=1))
        deviation = deviations.mean()
        min_separation = min(min_separation, length / deviation)
        offsets = np.linspace(0, length, 41)[:, None] - [0, length]
        windows = ndtr((offsets + deviation / 2) / deviations) - ndtr(
            (offsets - deviation / 2) / deviations
        )
        mass = windows @ fractions[pair]
        peak, valley = min(mass[0], mass[-1]), mass.min()
        if valley > MAX_VALLEY_RATIO * peak:
            return min_separation, np.inf
        min_rows = max(min_rows, MIN_VALLEY_Z**2 * (peak + valley) / (peak - valley) ** 2)
    return min_separation, min_rows
