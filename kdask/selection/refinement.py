"""One refinement of the k grid: its k-means fits, their valley tests and their metrics."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass

from kdask.kmeans import centers
from kdask.kmeans.path import KMeansFit
from kdask.metrics.fit_metrics import NeighborGraph
from kdask.metrics.valley_sample import ValleyTestSample, build_valley_test_sample
from kdask.metrics.valleys import Valleys, find_valleys
from kdask.sampling.sample import SELECTION_ROWS, Sample, get_selection_row_count
from kdask.selection.grid import (
    GridRefinement,
    MetricsByK,
    measure_refinement,
    merge_by_k,
)
from kdask.selection.mode_refit import ValleyTestResults


@dataclass(frozen=True, eq=False)
class RefinementFits:
    """A refinement's k-means fits, before they are measured."""

    refinement: GridRefinement
    fits: dict[int, KMeansFit]
    valley_sample: ValleyTestSample | None = (
        None  # if the fits use more rows than the default one has
    )

    @classmethod
    def from_fits(
        cls, sample: Sample, refinement: GridRefinement, fits: dict[int, KMeansFit], seed: int
    ) -> RefinementFits:
        """Wrap `fits`, with a larger valley test sample if their k call for one."""
        row_count = get_selection_row_count(max(refinement.k_values, default=1))
        needs_more_rows = min(row_count, sample.summary.row_count) > SELECTION_ROWS
        valley_sample = (
            build_valley_test_sample(sample, row_count, seed) if needs_more_rows else None
        )
        return cls(refinement, fits, valley_sample)

    def __sizeof__(self) -> int:
        label_bytes = sum(fit.labels.nbytes for fit in self.fits.values())
        return sys.getsizeof(self.valley_sample) + label_bytes


def fit_refinement(sample: Sample, refinement: GridRefinement, seed: int) -> RefinementFits:
    """Fit k-means on `sample` for each k of `refinement`."""
    k_values = refinement.k_values
    fits = centers.fit_candidates(sample, k_values, coarse=refinement.coarse) if k_values else {}
    return RefinementFits.from_fits(sample, refinement, fits, seed)


def run_valley_tests(
    default_sample: ValleyTestSample, fitted: RefinementFits, shard_index: int, shard_count: int
) -> dict[int, Valleys]:
    """Run the valley test on one shard of the fits."""
    valley_sample = fitted.valley_sample or default_sample
    k_values = split_k_values(fitted.fits, shard_count)[shard_index]
    return {k: find_valleys(valley_sample, fitted.fits[k]) for k in k_values}


def compute_grid_metrics(
    sample: Sample,
    default_sample: ValleyTestSample,
    graph: NeighborGraph,
    fitted: RefinementFits,
    grid: MetricsByK | None,
    *valley_tests: dict[int, Valleys],
) -> MetricsByK:
    """Return `grid` merged with the metrics of `fitted`, given every shard's valley tests."""
    tested = ValleyTestResults(fitted.fits, merge_by_k(*valley_tests))
    valley_sample = fitted.valley_sample or default_sample
    metrics = measure_refinement(sample, valley_sample, graph, fitted.refinement, tested)
    return merge_by_k(grid or {}, metrics)


def split_k_values(k_values: Iterable[int], shard_count: int) -> list[list[int]]:
    """Split `k_values` into `shard_count` lists with nearly equal sums."""
    shards: list[list[int]] = [[] for _ in range(shard_count)]
    for k in sorted(k_values, reverse=True):
        min(shards, key=sum).append(k)
    return shards
