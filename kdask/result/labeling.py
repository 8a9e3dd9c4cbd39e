"""Labeling new data with a result."""

import warnings
from collections import Counter
from typing import Any

import numpy as np

from kdask.core.formatting import format_count, format_percent
from kdask.io.locations import StorageOptions
from kdask.io.output.labels import FittedInput
from kdask.kmeans.labeling import BatchLabeler
from kdask.result.aggregation import get_distances
from kdask.result.distances import RMS_RADIUS_FACTOR, DistanceSummary, summarize_rms_distance
from kdask.result.record import ResultRecord

# New data has far more outliers if their fraction exceeds that at fit time by this factor, by this
# difference, and by this many standard errors.
MIN_OUTLIER_RATIO, MIN_OUTLIER_EXCESS, MIN_OUTLIER_Z = 2.0, 0.03, 4.0


def build_fitted_input(
    rec: ResultRecord, data: Any, storage_options: StorageOptions
) -> FittedInput:
    """Return `data` with the settings by which `rec` reads it."""
    preprocessor, options = rec.preparation, rec.options
    return FittedInput(
        data,
        preprocessor.columns,
        preprocessor.id_column,
        options.unwritten,
        storage_options,
        options.feature_dim,
    )


def build_labeler(
    rec: ResultRecord, k: int | None, *, distance: bool = False, count_outliers: bool = False
) -> BatchLabeler:
    """Return the labeler of candidate `k`.

    `distance` adds the columns `distance` and `outlier`. `count_outliers` only computes them.
    """
    k = rec.resolve_k(k)
    if distance and get_distances(rec, k) is None:
        warnings.warn(
            "This result is from format 1, which stores no distances by cluster, so an outlier is "
            f"a row beyond {RMS_RADIUS_FACTOR:g} times the root mean square distance of all fitted "
            "rows. Run recommend again for a threshold per cluster.",
            stacklevel=3,
        )
    radii = estimate_distances(rec, k).outlier_radii if distance or count_outliers else None
    return BatchLabeler(rec.preparation, rec.get_levels(k), radii, distance)


def estimate_distances(rec: ResultRecord, k: int) -> DistanceSummary:
    """Return the fit-time distances of candidate `k`; for format 1, those implied by inertia."""
    if summary := get_distances(rec, k):
        return summary
    # The total weight is not stored, so the variance of one row comes from the features' moments.
    variance = np.sum((rec.columns.std / rec.scaler.scale) ** 2)
    if rec.scaler.metric == "cosine":
        mean_sq = np.sum(((rec.columns.mean - rec.scaler.mean) / rec.scaler.scale) ** 2)
        variance = 2 - 2 * np.sqrt(mean_sq / (mean_sq + variance))
    fraction = rec.scores["inertia"][k] / rec.total_inertia if rec.total_inertia else 0.0
    return summarize_rms_distance(float(np.sqrt(fraction * variance)), rec.clusters[k].centers)


def describe_excess_outliers(rec: ResultRecord, k: int, counts: Counter[str]) -> str | None:
    """Return a warning if a labeler's `counts` have far more outliers than candidate `k` had."""
    row_count, fitted_row_count = counts["labeled"], rec.n_rows
    expected = float(np.average(estimate_distances(rec, k).outlier_fractions, weights=rec.sizes(k)))
    if not row_count:
        return None
    fraction = counts["outlier"] / row_count
    pooled = (counts["outlier"] + expected * fitted_row_count) / (row_count + fitted_row_count)
    standard_error = np.sqrt(pooled * (1 - pooled) * (1 / row_count + 1 / fitted_row_count))
    excess = max(MIN_OUTLIER_EXCESS, MIN_OUTLIER_Z * standard_error)
    if fraction <= max(MIN_OUTLIER_RATIO * expected, expected + excess):
        return None
    return (
        f"{format_percent(fraction)} of the {format_count(row_count, 'row')} are outliers of their "
        f"nearest cluster, against about {format_percent(expected)} at fit time. The data may have "
        "changed: --distance flags those rows, and `kdask update` finds moved and new clusters."
    )
