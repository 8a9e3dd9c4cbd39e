"""Validity indices of given labels, from statistics that merge across partitions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kdask.core.errors import DataError
from kdask.core.types import Floats, Ints, sum_by_group
from kdask.kernels.clusters import add_rows_by_label, as_labels
from kdask.kernels.neighbors import compute_modularity, find_nearest_neighbors
from kdask.metrics.criteria.calinski_harabasz import compute_calinski_harabasz
from kdask.metrics.criterion import InertiaCurve
from kdask.metrics.fit_metrics import GRAPH_DEGREE, MAX_GRAPH_ROWS
from kdask.metrics.silhouettes import StratifiedSample, compute_silhouettes

# More distinct labels are almost certainly IDs or measurements.
MAX_LABEL_COUNT = 100_000
# A row's nearest cluster is a minimum over sampled means, which is biased if those are noisy. So
# the sample has this many rows per cluster, up to a total; under the minimum, there is no estimate.
ROWS_PER_CLUSTER, MAX_SILHOUETTE_ROWS, MIN_ROWS_PER_CLUSTER = 100, 20_000, 10


@dataclass(frozen=True, eq=False)
class LabelSums:
    """The row count, the total weight and the weighted sum of the rows of each label."""

    labels: Any  # (k,) distinct integers or strings
    totals: Floats  # (k, 2) row counts and weights
    sums: Floats  # (k, d)

    @classmethod
    def from_rows(cls, labels: Any, rows: Floats, weights: Floats) -> LabelSums:
        """Sum `rows` (n, d) with `weights` (n,) by their `labels` (n,)."""
        codes, distinct = pd.factorize(labels)
        sums = np.zeros((len(distinct), rows.shape[1]))
        add_rows_by_label(np.ascontiguousarray(rows), weights, as_labels(codes), sums)
        return cls(
            distinct, np.column_stack([np.bincount(codes), sum_by_group(codes, weights)]), sums
        )

    def merge(self, other: LabelSums) -> LabelSums:
        """Return the sums over the rows of both `self` and `other`."""
        if not len(self.labels) or not len(other.labels):
            return self if len(self.labels) else other
        codes, labels = pd.factorize(np.concatenate([self.labels, other.labels]))
        if len(labels) > MAX_LABEL_COUNT:
            raise DataError(f"labels has more than {MAX_LABEL_COUNT:,} distinct values.")
        totals, sums = np.zeros((len(labels), 2)), np.zeros((len(labels), self.sums.shape[1]))
        for indices, item in zip(np.split(codes, [len(self.labels)]), (self, other), strict=True):
            totals[indices] += item.totals
            sums[indices] += item.sums
        return LabelSums(labels, totals, sums)

    def __sizeof__(self) -> int:
        return self.sums.nbytes


@dataclass(frozen=True, eq=False)
class LabeledClusters:
    """The clusters that the labels define, and the probabilities of sampling their rows."""

    labels: pd.Index  # (k,)
    counts: Floats  # (k,) rows of positive weight
    weights: Floats  # (k,)
    means: Floats  # (k, d) in scaled space
    silhouette_rows: int

    @property
    def silhouette_rates(self) -> Floats:
        """The (k,) sampling probabilities: half proportional to size, and half equal."""
        k, row_count = len(self.counts), self.counts.sum()
        size = max(self.silhouette_rows, min(ROWS_PER_CLUSTER * k, MAX_SILHOUETTE_ROWS))
        if row_count <= size or size < MIN_ROWS_PER_CLUSTER * k:
            return np.full(k, float(row_count <= size))
        return np.minimum(1, size / 2 * (1 / row_count + 1 / (k * self.counts)))

    @property
    def graph_rate(self) -> float:
        """The probability that a row is in the nearest-neighbor graph."""
        return min(1.0, MAX_GRAPH_ROWS / float(self.counts.sum()))


@dataclass(frozen=True, eq=False)
class SampledPoints:
    """Rows whose `hashes` are below one of the sampling probabilities."""

    points: Floats  # (m, d) in scaled space
    labels: Ints  # (m,) indices of clusters
    weights: Floats
    hashes: Floats


@dataclass(frozen=True, eq=False)
class LabelDistances:
    """Weighted sums of the distances from rows to their clusters' means, and sampled rows."""

    inertia: float
    distance_sums: Floats  # (k,)
    samples: list[SampledPoints]  # in row order

    def merge(self, other: LabelDistances) -> LabelDistances:
        """Return the result for the rows of `self`, then those of `other`."""
        sums = self.distance_sums + other.distance_sums
        return LabelDistances(self.inertia + other.inertia, sums, self.samples + other.samples)


def compute_label_scores(clusters: LabeledClusters, distances: LabelDistances) -> dict[str, float]:
    """Return the indices of `clusters`. All but inertia are NaN for one cluster, or one per row."""
    k, weight = len(clusters.means), float(clusters.weights.sum())
    row_count = float(clusters.counts.sum())
    scores: dict[str, float] = {"k": k, "n_rows": row_count, "inertia": distances.inertia}
    names = ["calinski_harabasz", "davies_bouldin"]
    names += ["silhouette", "silhouette_se", "modularity", "modularity_se"]
    # Weights count as repetitions of rows unless their mean is below 1, as in `recommend`.
    if not 1 < k < (sample_count := max(weight, row_count)):
        return scores | dict.fromkeys(names, np.nan)
    center = np.average(clusters.means, axis=0, weights=clusters.weights)
    means = clusters.means - center
    between = clusters.weights @ np.einsum("ij,ij->i", means, means)
    inertia, fractions = np.array([distances.inertia / weight]), clusters.weights / weight
    total = float(inertia[0] + between / weight)
    curve = InertiaCurve([k], inertia, total, [fractions], sample_count, means.shape[1])
    sample = _join_samples(distances.samples, center, unit=np.sqrt(total) or 1.0)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = compute_calinski_harabasz(curve)[0]
    values = (
        ratio,
        _compute_davies_bouldin(means, distances.distance_sums / clusters.weights),
        *_estimate_silhouette(clusters, sample),
        *_estimate_modularity(clusters, sample),
    )
    return scores | dict(zip(names, values, strict=True))


def _join_samples(samples: Sequence[SampledPoints], center: Floats, unit: float) -> SampledPoints:
    """Concatenate `samples`, with the points as float32 offsets from `center` in `unit`."""
    points, labels, weights, hashes = map(
        np.concatenate, zip(*(vars(sample).values() for sample in samples), strict=True)
    )
    return SampledPoints(((points - center) / unit).astype(np.float32), labels, weights, hashes)


def _compute_davies_bouldin(means: Floats, dispersions: Floats) -> float:
    """Return the index of clusters with `means` (k, d) and mean distances `dispersions` (k,)."""
    from sklearn.metrics import pairwise_distances_chunked

    def find_maxima(distances: Floats, start: int) -> Any:
        """Return the largest similarity of each cluster from `start` on to any other."""
        totals = dispersions[start : start + len(distances), None] + dispersions
        return (totals / np.where(distances > 0, distances, np.inf)).max(axis=1)

    chunks = pairwise_distances_chunked(means, reduce_func=find_maxima, working_memory=64)
    return float(np.concatenate(list(chunks)).mean())


def _estimate_silhouette(clusters: LabeledClusters, sample: SampledPoints) -> tuple[float, float]:
    """Return the mean silhouette and its standard error, which is 0 if every row is sampled."""
    rates, k = clusters.silhouette_rates[sample.labels], len(clusters.means)
    if not (is_used := sample.hashes < rates).any():
        return np.nan, np.nan
    labels, weights, rates = sample.labels[is_used], sample.weights[is_used], rates[is_used]
    are_counts = clusters.weights.sum() >= clusters.counts.sum() * (1 - 1e-9)
    self_weights = np.minimum(weights, 1.0) if are_counts else weights
    has_all_rows = bool((clusters.silhouette_rates == 1).all())
    # Rescaling each stratum to its known weight removes the variance of its sampled size.
    weights = weights * clusters.weights[labels] / sum_by_group(labels, weights)[labels]
    self_weights = np.where(rates < 1, weights, self_weights)
    stratified = StratifiedSample(sample.points[is_used], weights, self_weights, has_all_rows)
    (values,) = compute_silhouettes(stratified, labels[None], [k])
    fractions = weights / weights.sum()
    mean = values @ fractions
    # Each row is both a query and a reference point, which about doubles the variance.
    variance = 2 * (values - mean) ** 2 @ fractions**2
    return float(mean), 0.0 if has_all_rows else float(np.sqrt(variance))


def _estimate_modularity(clusters: LabeledClusters, sample: SampledPoints) -> tuple[float, float]:
    """Return the modularity on the graph of a uniform sample, and its standard error."""
    is_used = sample.hashes < clusters.graph_rate
    labels, weights = sample.labels[is_used], sample.weights[is_used]
    if not (degree := min(GRAPH_DEGREE, len(labels) // 3)):
        return np.nan, np.nan
    neighbors = find_nearest_neighbors(sample.points[is_used], degree)
    weights = weights / weights.mean()
    modularity = compute_modularity(neighbors, weights, labels, len(clusters.means))
    # A row's influence is through its edges within its cluster, and through that cluster's share.
    # Each edge has two endpoints, and the share is squared.
    within = (labels[neighbors] == labels[:, None]).mean(axis=1)
    shares, fractions = (clusters.weights / clusters.weights.sum())[labels], weights / len(weights)
    variance = sum(
        factor * (values - values @ fractions) ** 2 @ fractions**2
        for factor, values in ((2, within), (4, shares))
    )
    return modularity, 0.0 if clusters.graph_rate == 1 else float(np.sqrt(variance))
