"""The model's feature table: one row per k of the grid, and the features of k = 1.

Changing any definition requires retraining the model.
"""

from dataclasses import dataclass

import numpy as np

from kdask.core.types import Floats, Ints
from kdask.kernels.clusters import assign_points
from kdask.kernels.partitions import sum_shared_pairs
from kdask.metrics.fit_metrics import NeighborGraph
from kdask.metrics.valley_sample import ValleyTestSample
from kdask.metrics.valleys import MIN_VALLEY_Z
from kdask.sampling.sample import Sample
from kdask.selection.fit_features import (
    MAX_FEATURE_ROWS,
    Features,
    FeatureSample,
    compute_signed_log,
    measure_dataset,
    measure_fit,
)
from kdask.selection.grid import MetricsByK, drop_coarse

# The curves that are also compared with their own best value, and the sign that makes it a maximum.
CURVE_SIGNS = {
    "modularity": 1,
    "silhouette": 1,
    "margin": 1,
    "quality": 1,
    "elbow": 1,
    "gap": 1,
    "calinski_harabasz": 1,
    "davies_bouldin": -1,
    "valley_depth": -1,
    "border_ratio": -1,
    "pooled_z": 1,
    "mode_count": 1,
    "min_separation": 1,
    "mean_separation": 1,
    "edge_cut": -1,
    "max_linkage": -1,
    "posterior": 1,
    "nesting": 1,
}
_MAIN_CURVES = (
    "silhouette",
    "modularity",
    "margin",
    "gap",
    "min_separation",
    "valley_depth",
    "edge_cut",
)
# The curves whose first differences are features, and those that are summarized for k = 1.
DIFFERENCED_CURVES = (*_MAIN_CURVES, "max_linkage")
SUMMARIZED_CURVES = (*_MAIN_CURVES, "border_ratio", "nesting")
# Penalized log-likelihoods per row. Only their differences are dimensionless.
LIKELIHOODS = ("bic", "tied_likelihood", "spherical_likelihood", "mixture_likelihood")
# k-means puts its boundaries where density is low by chance, to about this fraction of the peaks.
CHANCE_DENSITY_RATIO = 0.93


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """The inputs of the model's networks."""

    k_values: Ints  # (n,) the grid without k = 1
    columns: Features  # (n,) arrays
    similarity: Floats  # (n, n) adjusted Rand index between the fits
    separated: dict[int, Features]  # the substructure of each k that could be the exact count
    single: Features  # of the hypothesis k = 1

    def truncate(self, max_k: float) -> FeatureTable:
        """Return the rows of this table whose k is at most `max_k`."""
        row_count = int((self.k_values <= max_k).sum())
        return FeatureTable(
            self.k_values[:row_count],
            {name: column[:row_count] for name, column in self.columns.items()},
            self.similarity[:row_count, :row_count],
            {k: features for k, features in self.separated.items() if k <= max_k},
            self.single,
        )


def compute_feature_table(
    sample: Sample, grid: MetricsByK, valley_sample: ValleyTestSample, graph: NeighborGraph
) -> FeatureTable:
    """Return the features of `grid`, which has a fit with k > 1. `graph` must have edges."""
    k_values = np.array(list(grid))
    labels = np.array([grid[k].fit.labels.take(valley_sample.subsample_indices) for k in grid])
    rows = FeatureSample.from_samples(sample, valley_sample, graph)
    fits = [
        measure_fit(metrics, fit_labels, rows, grid[1].fit.inertia)
        for metrics, fit_labels in zip(grid.values(), labels, strict=True)
    ]
    curves = {name: np.array([fit.get(name, np.nan) for fit in fits], float) for name in fits[1]}
    similarity, nesting = compare_partitions(labels[:, :MAX_FEATURE_ROWS].copy(), rows.weights)
    curves |= _measure_neighboring_fits(grid, similarity, nesting)
    dataset = measure_dataset(rows)
    constants = {name: np.full(len(grid) - 1, value) for name, value in dataset.items()}
    return FeatureTable(
        k_values=k_values[1:],
        columns=_derive_columns(curves) | constants,
        similarity=similarity[1:, 1:],
        separated={k: _measure_substructure(grid, k) for k in _list_separated_k_values(grid)},
        single=_measure_substructure(grid, 1) | _summarize_curves(curves) | dataset,
    )


def _list_separated_k_values(grid: MetricsByK) -> list[int]:
    """Return each k > 1 whose clusters are all modes, if the next two fits find no more modes."""
    fits = list(drop_coarse(grid).values())
    return [
        metrics.k
        for index, metrics in enumerate(fits[1:], start=1)
        if metrics.valleys.separated
        and all(finer.valleys.mode_count <= metrics.k for finer in fits[index + 1 : index + 3])
    ]


def compare_partitions(labels: Ints, weights: Floats) -> tuple[Floats, Floats]:
    """Return the adjusted Rand index of fits a and b, and the fraction of b's pairs that a joins.

    `labels` are (fits, n), and both results are (fits, fits).
    """
    shared = sum_shared_pairs(labels, weights, int(labels.max()) + 1)
    joined = np.diag(shared)
    expected = np.outer(joined, joined) / ((weights.sum() ** 2 - weights @ weights) / 2)
    scale = (joined[:, None] + joined) / 2 - expected
    ari = np.where(scale > 1e-6, (shared - expected) / np.maximum(scale, 1e-6), 1.0)
    return ari, shared / np.maximum(joined, 1e-9)


def _measure_neighboring_fits(grid: MetricsByK, similarity: Floats, nesting: Floats) -> Features:
    """Return each fit's stability across k, its inertia slopes, and the modes of finer fits."""
    ks = np.array(list(grid))
    index, log_ratios = np.arange(len(ks)), np.log(ks / ks[:, None])
    above, below = np.minimum(index + 1, len(ks) - 1), np.maximum(index - 1, 0)
    double = np.abs(log_ratios - np.log(2)).argmin(axis=1)
    is_finer = (log_ratios > 0) & (log_ratios < 1.4)
    inertias = np.array([metrics.fit.inertia for metrics in grid.values()])
    slopes = -np.diff(np.log(np.maximum(inertias, 1e-9 * inertias[0]))) / np.diff(np.log(ks))
    slopes = np.log(np.maximum(slopes, 1e-3))
    modes = np.array([metrics.valleys.mode_count for metrics in grid.values()])
    is_near = (ks > ks[:, None]) & (ks <= 2 * ks[:, None] + 20)
    return {
        "ari_above": similarity[index, above],
        "ari_below": similarity[index, below],
        "ari_double": similarity[index, double],
        "nesting_above": nesting[index, above],
        "nesting_below": nesting[below, index],
        "nesting_double": nesting[index, double],
        "nesting": ((nesting * is_finer).sum(axis=1) + 1e-3) / (is_finer.sum(axis=1) + 1e-3),
        "slope_below": np.append(slopes[0], slopes),
        "slope_above": np.append(slopes, slopes[-1]),
        "next_modes": np.log(np.maximum(modes[above], modes[above[above]]) / ks),
        "max_modes": np.log(modes.max() / ks),
        "mode_persistence": (is_near & (modes == ks[:, None])).sum(axis=1)
        / np.maximum(is_near.sum(axis=1), 1),
    }


def _derive_columns(curves: Features) -> Features:
    """Return `curves` for k > 1, with their deficits from the best fit and their differences."""
    is_fine, log_ks, columns = curves["is_coarse"][1:] == 0, curves["log_k"][1:], {}
    for name, curve in curves.items():
        values = np.nan_to_num(curve[1:])
        if name in LIKELIHOODS:
            deficit = values[is_fine].max() - values
            steps = compute_signed_log(10 * np.diff(curve))
            offsets = log_ks - log_ks[is_fine][values[is_fine].argmax()]
            columns[f"{name}.log_deficit"] = np.log(np.maximum(deficit, 0) + 0.01)
            columns[f"{name}.step_below"] = steps
            columns[f"{name}.step_above"] = np.append(steps[1:], steps[-1])
            columns[f"{name}.offset"] = np.tanh(2 * offsets)
            columns[f"{name}.distance"] = np.tanh(2 * np.abs(offsets))
            continue
        columns[name] = values
        if name in CURVE_SIGNS:
            signed = CURVE_SIGNS[name] * values
            deficit = signed[is_fine].max() - signed
            relative = np.maximum(deficit, 0) / (values[is_fine].std() + 1e-6)
            columns[f"{name}.deficit"] = deficit
            columns[f"{name}.log_deficit"] = np.log(relative + 0.15)
        if name in DIFFERENCED_CURVES:
            columns[f"{name}.step_below"] = np.append(0, np.diff(values))
            columns[f"{name}.step_above"] = np.append(np.diff(values), 0)
    return columns


def _measure_substructure(grid: MetricsByK, k: int) -> Features:
    """Return valley statistics of the finer fits' cluster pairs inside one cluster of fit `k`."""
    names = ("max_z", "pooled_z", "peak_ratio", "elbow", "modes", "valley_fraction")
    statistics = []
    for finer in grid.values():
        if finer.k <= k or finer.undersampled:
            continue
        valleys, (parents,) = finer.valleys, assign_points(finer.fit.centers, [grid[k].fit.centers])
        inside = np.equal(*parents[valleys.pairs.T])
        if inside.any():
            peak_count = valleys.peak_counts[inside].sum()
            statistics.append(
                (
                    compute_signed_log(valleys.z[inside].max()),
                    compute_signed_log(valleys.compute_pooled_z(inside, CHANCE_DENSITY_RATIO)),
                    np.log((peak_count + 10) / (valleys.boundary_counts[inside].sum() + 10)),
                    np.log(np.clip(finer.elbow, 0.5, 4)),
                    np.log(valleys.mode_count / k),
                    (valleys.z[inside] > MIN_VALLEY_Z).mean(),
                )
            )
    table = np.array(statistics) if statistics else np.zeros((1, len(names)))
    summaries = {
        "max": table.max(axis=0),
        "next": table[:3].max(axis=0),
        "median": np.median(table, axis=0),
    }
    return {
        f"inner_{name}.{summary}": float(value)
        for summary, values in summaries.items()
        for name, value in zip(names, values, strict=True)
    }


def _summarize_curves(curves: Features) -> Features:
    """Return the best value of each of `curves`, and its value at k = 2, as features of k = 1."""
    is_fine = curves["is_coarse"][1:] == 0
    summary: Features = {}
    for name in LIKELIHOODS:
        gains = compute_signed_log(10 * (curves[name][1:][is_fine] - curves[name][0]))
        summary |= {f"{name}.best": gains.max(), f"{name}.two": gains[0]}
    for name in SUMMARIZED_CURVES:
        values = CURVE_SIGNS[name] * np.nan_to_num(curves[name][1:][is_fine])
        summary |= {f"{name}.best": values.max(), f"{name}.two": values[0]}
    return summary | {
        "gap.mean": curves["gap"][1:][is_fine].mean(),
        "elbow.two": curves["elbow"][1],
        "min_size.two": curves["min_size"][1],
        "has_discrete_column": curves["has_discrete_column"][:8].max(),
    }
