"""The rows for the valley test: deduplicated, jittered where discrete, and split in folds."""

from dataclasses import dataclass

import numpy as np

from kdask.core.types import Bools, Floats, Ints, sum_by_group
from kdask.kernels.distances import make_tiles
from kdask.sampling.sample import CARDINALITY_ROWS, LOW_CARDINALITY, Sample

# An interval between consecutive values that exceeds its neighbor by this factor is a real valley,
# not a discretization step.
MAX_STEP_RATIO = 2.5
# If every column has low cardinality, duplicates are independent draws; at least this many are
# kept.
MIN_LATTICE_ROWS = 500
# A duplicated row counts as at most this many typical rows.
MAX_DUPLICATE_WEIGHT = 8.0
# A row with more duplicates is a point mass. It is represented by up to this many rows, so that
# both folds contain it, but it shows a valley only if it is well separated.
MAX_POINT_MASS_ROWS = 16
# If this fraction of a column equals its minimum or maximum, the column is treated as censored.
MIN_BOUNDARY_MASS = 0.02
# Small samples are split several times, up to this many rows in total, to reduce variance.
TARGET_SPLIT_ROWS, MAX_SPLITS = 2_000, 6


@dataclass(frozen=True, eq=False)
class Fold:
    """A random half of a `ValleyTestSample`, as PCA scores."""

    points: Floats
    tiles: Floats
    subsample_indices: Ints  # of the subsample
    effective_counts: Floats


@dataclass(frozen=True, eq=False)
class ValleyTestSample:
    """Jittered PCA scores in random order, with one or more two-fold splits."""

    points: Floats
    subsample_indices: Ints  # (n,) each point's index in the subsample
    weights: Floats  # (n,) sampling weights
    effective_counts: Floats  # (n,) weights rescaled so that their sums have Poisson variance
    splits: list[tuple[Fold, Fold]]
    min_cluster_weight: float  # min_cluster_size in units of sampling weight
    is_low_cardinality: Bools  # (r,) True for a component that is a low-cardinality column

    @property
    def max_k(self) -> float:
        """The k at which clusters average half of `min_cluster_size`."""
        return 2 * float(self.weights.sum()) / self.min_cluster_weight

    def __sizeof__(self) -> int:
        return self.points.nbytes * (1 + 2 * len(self.splits))


def build_valley_test_sample(sample: Sample, row_count: int, seed: int) -> ValleyTestSample:
    """Return the valley test's input from the first `row_count` rows of `sample`.

    Duplicates are merged and discrete columns jittered, since both would produce spurious valleys.
    `seed` determines the jitter and the splits.
    """
    subsample, cardinalities, rng = (
        sample.get_subsample(row_count),
        sample.summary.cardinalities,
        np.random.default_rng(seed),
    )
    pca_scores, axes = sample.get_subsample(row_count, use_pca=True).points, sample.pca.axes
    indices, inverse = find_distinct_rows(subsample.points, rng)
    counts, weights = (
        sum_by_group(inverse, subsample.effective_counts),
        sum_by_group(inverse, subsample.weights),
    )
    # A few rows that share no value have low cardinality too, without lying on a lattice.
    has_only_repeated_rows = (
        len(indices) == cardinalities.min() < len(pca_scores)
        and weights.min() < sample.min_cluster_weight
        and weights.max() <= MAX_DUPLICATE_WEIGHT * weights.min()
    )
    on_lattice = cardinalities.max() <= LOW_CARDINALITY and not has_only_repeated_rows
    # A few heavily duplicated rows on a mostly empty lattice are clusters, not ordinal values.
    has_isolated_duplicates = (
        len(indices) <= LOW_CARDINALITY
        and weights.min() >= sample.min_cluster_weight
        and 2 * len(indices)
        <= np.prod(np.minimum(cardinalities[cardinalities > 1][:LOW_CARDINALITY], 4.0))
    )
    if on_lattice:
        # The least frequent row bounds the factor by which the whole table was duplicated.
        duplication_factor = max(
            min(counts.min(), counts.sum() / MIN_LATTICE_ROWS), counts.sum() / len(pca_scores)
        )
        copies = np.maximum(1, np.rint(counts / duplication_factor)).astype(np.int64)
        order = rng.permutation(np.repeat(np.arange(len(indices)), copies))
        indices, counts, weights = (
            indices[order],
            (counts / copies)[order],
            (weights / copies)[order],
        )
    typical_count = max(np.median(counts), np.quantile(counts, 0.9) / MAX_DUPLICATE_WEIGHT)
    is_point_mass = counts > MAX_DUPLICATE_WEIGHT * typical_count
    if is_point_mass.any() and not on_lattice:
        copies = np.where(
            is_point_mass, np.minimum(counts / typical_count, MAX_POINT_MASS_ROWS), 1
        ).astype(np.int64)
        counts[is_point_mass] = typical_count
        indices, counts = indices.repeat(copies), counts.repeat(copies)
        weights = (weights / copies).repeat(copies)
    counts = np.minimum(counts, MAX_DUPLICATE_WEIGHT * typical_count)
    counts /= counts.mean()
    counts /= (counts**2).mean()

    points, counted_rows = pca_scores[indices], min(len(pca_scores), CARDINALITY_ROWS)
    discrete = np.flatnonzero((cardinalities > 1) & (cardinalities <= counted_rows // 2))
    if axes is not None:
        # After PCA, only the steps of high-variance, low-cardinality columns are detectable.
        variances = sample.summary.variances
        discrete = np.flatnonzero(
            (cardinalities <= LOW_CARDINALITY) & (variances > variances.mean() / 4)
        )
    if len(discrete) and not has_isolated_duplicates:
        jitter = np.stack(
            [_jitter_discrete(values, rng) for values in subsample.points[:, discrete][indices].T],
            axis=1,
        )
        if axes is None:
            points[:, discrete] += jitter
        else:
            points += jitter @ axes[discrete]

    if axes is None:
        # A point mass in a continuous column makes its cardinality slightly less than the row
        # count.
        for column in np.flatnonzero(
            (cardinalities > counted_rows // 2) & (cardinalities < counted_rows)
        ):
            points[:, column] += _jitter_censored(pca_scores[indices, column], rng)

    def make_fold(selection: Ints) -> Fold:
        """Return the fold of the points at the indices `selection`."""
        return Fold(
            points[selection], make_tiles(points[selection]), indices[selection], counts[selection]
        )

    split_count = np.clip(TARGET_SPLIT_ROWS // len(indices), 1, MAX_SPLITS)
    orders = [rng.permutation(len(indices)) for _ in range(split_count)]
    return ValleyTestSample(
        points=points,
        subsample_indices=indices,
        weights=weights,
        effective_counts=counts,
        splits=[(make_fold(order[::2]), make_fold(order[1::2])) for order in orders],
        min_cluster_weight=sample.min_cluster_weight,
        is_low_cardinality=cardinalities <= LOW_CARDINALITY
        if axes is None
        else np.zeros(axes.shape[1], np.bool_),
    )


def find_distinct_rows(points: Floats, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Return the index of each distinct row's first occurrence, and the (n,) inverse mapping.

    `points` (n, d) are float32. They are compared by a hash whose coefficients come from `rng`.
    """
    factors = rng.integers(2**63, size=points.shape[1], dtype=np.uint64) * 2 + 1
    hashes = np.einsum("ij,j->i", points.view(np.uint32), factors)
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return first[order], np.argsort(order)[inverse]


def _jitter_censored(values: Floats, rng: np.random.Generator) -> Floats:
    """Return offsets that spread a point mass at either extreme of `values` (n,) into a tail."""
    offsets = np.zeros_like(values)
    for sign in (1, -1):
        ordered = np.sort(-sign * values)
        is_censored = -sign * values == ordered[0]
        censored_count = int(is_censored.sum())
        if MIN_BOUNDARY_MASS * len(values) < censored_count < len(values) - 1:
            tail_scale = ordered[min(2 * censored_count, len(values) - 1)] - ordered[censored_count]
            # The scale is -0.0, which NumPy rejects, if a column has zeros of both signs.
            offsets[is_censored] = sign * rng.exponential(abs(tail_scale), censored_count)
    return offsets


def _jitter_discrete(values: Floats, rng: np.random.Generator) -> Floats:
    """Return uniform offsets for `values` (n,), up to half the step to the adjacent values.

    An interval much wider than its neighbors is preserved.
    """
    unique_values, inverse = np.unique(values, return_inverse=True)
    if len(unique_values) < 2:
        return np.zeros_like(values)
    intervals = np.diff(unique_values)
    neighbor_intervals = np.minimum(
        np.append(intervals[1:], np.inf), np.append(np.inf, intervals[:-1])
    )
    steps = np.where(intervals > MAX_STEP_RATIO * neighbor_intervals, neighbor_intervals, intervals)
    below, above = np.append(steps[0], steps)[inverse], np.append(steps, steps[-1])[inverse]
    return (rng.random(len(values), np.float32) * (below + above) - below) / 2
