"""Exact scores for every candidate, and when to update centers on more rows than the sample."""

from dataclasses import dataclass

from kdask.core.types import Floats
from kdask.kmeans.assignment import ClusterStatistics, MultiKAssigner
from kdask.kmeans.centers import CentersByK
from kdask.kmeans.scoring import ScoringResult
from kdask.sampling.sample import SampleSummary

# Fitting on m rows leaves a relative excess inertia of about k / m. Above these tolerances, the
# centers get a Lloyd update on more rows.
SELECTED_K_TOLERANCE, OTHER_K_TOLERANCE = 7e-4, 3e-3
# With imbalanced clusters, the excess can be this many times k / m.
IMBALANCE_FACTOR = 4


@dataclass(frozen=True, eq=False)
class ScoredCenters:
    """A center set and its statistics over all rows, in scaled space."""

    centers: Floats  # (k, d)
    inertia: float
    sizes: Floats  # (k,) row counts
    mass: Floats  # (k,) total weights


@dataclass(frozen=True, eq=False)
class FirstPassResult:
    """The result of the first scoring pass, by k."""

    scored: dict[int, ScoredCenters]
    updated_centers: (
        CentersByK  # scaled space; only the k whose Lloyd update on all rows gains enough
    )
    outlier_count: int


def find_undersampled_ks(
    centers: CentersByK, selected_k: int, summary: SampleSummary
) -> tuple[list[int], float]:
    """Return the k whose centers need more rows than the sample, and the fraction of rows to use.

    The list starts with `selected_k`, and is empty unless some other k is undersampled.
    """
    undersampled = [
        k for k in centers if k != selected_k and k / summary.row_count > OTHER_K_TOLERANCE
    ]
    if summary.has_all_rows or not undersampled:
        return [], 0.0
    required_rows = max(selected_k / SELECTED_K_TOLERANCE, max(undersampled) / OTHER_K_TOLERANCE)
    return [selected_k, *undersampled], min(1.0, required_rows / summary.moments.row_count)


def is_update_worthwhile(selected_k: int, summary: SampleSummary) -> bool:
    """Return whether a Lloyd update on all rows could gain enough for `selected_k`."""
    return (
        not summary.has_all_rows
        and selected_k / summary.row_count > SELECTED_K_TOLERANCE / IMBALANCE_FACTOR
    )


def split_scores(
    center_sets: list[Floats], assigner: MultiKAssigner, result: ScoringResult
) -> list[ScoredCenters]:
    """Return the scores in `result` for each of the `center_sets` (scaled space) of `assigner`."""
    statistics: ClusterStatistics = result.statistics
    columns = (
        center_sets,
        statistics.inertia,
        assigner.split_by_center_set(statistics.counts),
        assigner.split_by_center_set(statistics.mass),
    )
    return [ScoredCenters(*fields) for fields in zip(*columns, strict=True)]


def summarize_first_pass(
    center_sets: list[Floats], assigner: MultiKAssigner, result: ScoringResult
) -> FirstPassResult:
    """Return the scores of `center_sets` (scaled space) and their worthwhile Lloyd updates."""
    scored = split_scores(center_sets, assigner, result)
    updated = {
        len(centers): centers
        for i, (centers, gain) in enumerate(
            zip(*assigner.compute_lloyd_update(result.statistics), strict=True)
        )
        if gain > SELECTED_K_TOLERANCE * scored[i].inertia
    }
    by_k = {len(scores.centers): scores for scores in scored}
    return FirstPassResult(by_k, updated, result.outlier_count)
