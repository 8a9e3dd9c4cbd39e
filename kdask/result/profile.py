"""The profile of a candidate: each cluster's size, stability and column statistics."""

from dataclasses import dataclass

import numpy as np

from kdask.core.types import Floats, Ints
from kdask.kernels.neighbors import find_nearest_neighbors
from kdask.result.aggregation import estimate_overlap, get_stability, get_summaries
from kdask.result.column_summary import MARGIN_STANDARD_ERRORS, ColumnSummary
from kdask.result.grouping import compute_jaccard
from kdask.result.record import ResultRecord
from kdask.result.words import Keywords

# Of more columns than this, as in sparse data, those that vary most between centers are shown.
MAX_COLUMNS = 2_048
MAX_BATCH_VALUES = 2**22
# Columns form a series, such as times or bands, if adjacent ones are this strongly correlated.
MIN_AUTOCORRELATION, MIN_SERIES_LENGTH = 0.7, 8
# More unnamed columns than this are not interpretable one by one. The limit is lower if there
# are also described columns, such as a cell's annotations.
MAX_UNNAMED_COLUMNS, MAX_UNNAMED_WITH_DESCRIBED = 100, 12
# A cluster takes the name of another candidate's cluster from this Jaccard similarity on.
MIN_NAME_SIMILARITY = 0.9
# Nearest clusters are found if k² × d is at most this, which takes about a second.
MAX_NEIGHBOR_OPERATIONS = 10**10


@dataclass(frozen=True, eq=False)
class Profile:
    """The statistics of one candidate's clusters. Each array has shape (k,)."""

    sizes: Ints
    shares: Floats
    names: dict[int, str]  # those that replace generated names
    stability: Floats
    neighbors: Ints  # the nearest non-empty cluster; the cluster itself if there is none
    columns: list[ColumnSummary]
    interpretable_columns: list[ColumnSummary]
    keywords: dict[str, Keywords]  # by text column
    has_names: bool  # the clustered columns have names
    is_series: bool  # the clustered columns have an order


def build_profile(rec: ResultRecord, k: int) -> Profile:
    """Return the profile of candidate `k`."""
    (summary,), kind = get_summaries(rec, [k]), rec.aggregates.feature_kind
    columns = list(summary.columns) if summary else []
    if kind != "embedding" and not any(column.clustered for column in columns):
        columns += _summarize_centers(rec, k)
    is_series = kind == "series" or (kind == "columns" and _is_autocorrelated(columns))
    has_names = rec.preparation.names is not None
    described = [column for column in columns if not column.clustered]
    max_unnamed = MAX_UNNAMED_WITH_DESCRIBED if described else MAX_UNNAMED_COLUMNS
    is_interpretable = has_names or is_series or kind == "sparse" or rec.n_columns <= max_unnamed
    return Profile(
        sizes=rec.sizes(k),
        shares=rec.clusters[k].shares,
        names=_collect_names(rec, k),
        neighbors=_find_neighbors(rec, k),
        stability=get_stability(rec, k),
        columns=columns,
        interpretable_columns=columns if is_interpretable else described,
        keywords=summary.keywords if summary else {},
        has_names=has_names,
        is_series=is_series,
    )


def _collect_names(rec: ResultRecord, k: int) -> dict[int, str]:
    """Return the stored names at `k`, and those of equal parents and other candidates' clusters."""
    names = {}
    if rec.parent is not None and rec.parents is not None:
        parent_names = _collect_names(rec.parent, rec.parent.k)
        for cluster in np.flatnonzero(np.bincount(rec.parents)[rec.parents] == 1).tolist():
            if rec.parents[cluster] in parent_names:
                names[cluster] = parent_names[rec.parents[cluster]]
    for other_k, other in rec.clusters.items():
        if other.names and 1 not in (k, other_k) and other_k != k:
            table = compute_jaccard(estimate_overlap(rec, max(k, other_k), min(k, other_k)))
            pairs = np.column_stack(table[:2])[table.values >= MIN_NAME_SIMILARITY]
            for cluster, match in pairs[:, :: 1 if k > other_k else -1].tolist():
                if match in other.names:
                    names[cluster] = other.names[match]
    return names | rec.clusters[k].names


def _find_neighbors(rec: ResultRecord, k: int) -> Ints:
    """Return the (k,) index of the nearest center in scaled space, among non-empty clusters."""
    neighbors, occupied = np.arange(k), np.flatnonzero(rec.clusters[k].sizes)
    centers = rec.clusters[k].centers
    if len(occupied) > 1 and k * centers.size <= MAX_NEIGHBOR_OPERATIONS:
        points = centers[occupied] - np.median(centers[occupied], axis=0)
        points = (points / (np.abs(points).max() or 1)).astype(np.float32)
        neighbors[occupied] = occupied[find_nearest_neighbors(points, 1)[:, 0]]
    return neighbors


def _summarize_centers(rec: ResultRecord, k: int) -> list[ColumnSummary]:
    """Summarize the centers' `MAX_COLUMNS` most varying columns, if the sample lacks them."""
    sizes = rec.sizes(k)
    indices, centers = _select_varying_columns(rec, k)
    means = rec.clusters[k].shares @ centers
    if rec.scaler.metric == "euclidean" and not rec.preparation.transforms:
        spreads = rec.columns.std[indices]
        fitted_row_counts = np.maximum(1, rec.run.sample_rows * sizes / sizes.sum())
        unit_margins = MARGIN_STANDARD_ERRORS / np.sqrt(fitted_row_counts)
    else:
        # These centers are not means, and the deviation of the rows in their units is unknown.
        # The spread of the centers replaces it: per column if standardized, and otherwise shared.
        spreads = np.abs(centers - means).max(axis=0) / 2
        if not rec.preparation.summary.standardized:
            spreads = np.full(len(indices), np.quantile(spreads, 0.99))
        unit_margins = np.full(k, np.nan)
    return [
        ColumnSummary(
            name=rec.get_column_name(index),
            statistic="center",
            clustered=True,
            values=values,
            margins=unit_margins * spread,
            overall=mean,
            effect_sizes=(values - mean) / (spread or np.inf),
            spread=spread,
        )
        for index, values, mean, spread in zip(indices, centers.T, means, spreads, strict=True)
    ]


def _select_varying_columns(rec: ResultRecord, k: int) -> tuple[Ints, Floats]:
    """Return the indices of the columns that vary most between centers, and the centers in them."""
    points, restore = rec.clusters[k].centers, rec.preparation.inverse_transform
    mean = restore((rec.clusters[k].shares @ points)[None])[0]
    # All centers in a million columns would not fit in memory at once.
    batches = np.array_split(points, min(k, 1 + k * len(mean) // MAX_BATCH_VALUES))
    variances = sum(((restore(batch) - mean) ** 2).sum(axis=0) for batch in batches)
    indices = np.sort(np.argsort(-(variances if k > 1 else np.abs(mean)))[:MAX_COLUMNS])
    return indices, np.vstack([restore(batch)[:, indices] for batch in batches])


def _is_autocorrelated(columns: list[ColumnSummary]) -> bool:
    """Return whether adjacent clustered columns are similar enough to be one series."""
    series = [column for column in columns if column.clustered]
    if len(series) < MIN_SERIES_LENGTH or any(column.categories for column in series):
        return False
    curves = np.nan_to_num(np.array([column.values for column in series], np.float64))
    curves -= curves.mean(axis=0)
    curves /= np.abs(curves).max() or 1.0
    return bool((curves[1:] * curves[:-1]).sum() > MIN_AUTOCORRELATION * (curves**2).sum())
