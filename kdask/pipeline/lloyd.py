"""The stage that runs Lloyd iterations on all rows, one pass each, and scores the final centers."""

from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import numpy as np

from kdask.core.types import Floats, Ints
from kdask.execution.runner import FAN_IN
from kdask.kmeans.assignment import MultiKAssigner
from kdask.kmeans.lloyd import Assignment, assign_partition, update_centers
from kdask.kmeans.refinement import ScoredCenters
from kdask.pipeline.context import RunContext
from kdask.preprocessing.preprocessor import Preprocessor
from kdask.sampling.summary import Moments

# Means of the same rows differ by rounding, so `tol=0` needs a floor.
MIN_TOLERANCE = 1e-20
# Centers that were rounded to float32 leave this inertia, relative to their squared norms.
ROUNDING_INERTIA = 1e-12
# Each partition's sums are as large as the centers, and one task merges about this much of them.
MAX_MERGED_BYTES = 64e6


@dataclass(frozen=True, eq=False)
class LloydResult:
    """The final centers with the statistics of their labels."""

    scored: ScoredCenters
    iteration_count: int
    labels: Ints | None  # (n,) with -1 for a dropped row, if requested

    @property
    def lacks_distinct_rows(self) -> bool:
        """Whether clusters are empty although every row coincides with its center."""
        centers, mass = self.scored.centers, self.scored.mass
        magnitude = mass @ np.einsum("ij,ij->i", centers, centers)
        is_exact = self.scored.inertia <= ROUNDING_INERTIA * magnitude
        return bool(is_exact and not self.scored.sizes.all())


def run_lloyd_passes(
    context: RunContext,
    preprocessor: Preprocessor,
    moments: Moments,
    centers: Floats,
    *,
    max_iter: int,
    tol: float,
    keep_labels: bool,
) -> LloydResult:
    """Run up to `max_iter` iterations from `centers` (k, d), in scaled space, and score the result.

    Iterations stop once the squared shifts of the centers sum to at most `tol` times the mean
    variance of the features. `moments` are those of the rows in feature space.
    """
    scaler, runner = preprocessor.scaler, context.runner
    variance = float(np.mean((moments.std / scaler.scale) ** 2))
    if scaler.metric == "cosine":
        variance = 1 / len(scaler.scale)
    shared_preprocessor = runner.broadcast("preprocessor", preprocessor)

    def run_pass(centers: Floats, *, is_final: bool) -> Any:
        """Return the `Assignment` to `centers` if `is_final`, and otherwise their update."""
        runner.release_broadcast("lloyd-centers")
        shared = runner.broadcast("lloyd-centers", [centers])
        assigner = runner.add_task("assigner", MultiKAssigner, scaler, shared, int(not is_final))
        inputs = shared_preprocessor, assigner, keep_labels and is_final
        fan_in = int(np.clip(MAX_MERGED_BYTES // centers.nbytes, 2, FAN_IN))
        assignment = context.passes("assign", assign_partition, *inputs, fan_in=fan_in)
        if is_final:
            return context.fetch(assignment)
        return context.fetch(context.add_sample_task("lloyd", update_centers, assigner, assignment))

    if max_iter:
        context.progress.start_stage("lloyd")
    name = f"lloyd-{len(centers)}"
    key = f"{sha256(np.ascontiguousarray(centers)).hexdigest()} {max_iter} {tol}"
    saved = context.checkpoint.load(name) if context.checkpoint else None
    iteration_count, has_converged = 0, False
    if saved and saved[0] == key:
        _, centers, iteration_count, has_converged = saved
    while iteration_count < max_iter and not has_converged:
        previous, centers = centers, run_pass(centers, is_final=False)
        iteration_count += 1
        has_converged = ((centers - previous) ** 2).sum() <= max(tol, MIN_TOLERANCE) * variance
        if context.checkpoint:
            context.checkpoint.save(name, (key, centers, iteration_count, has_converged))

    context.progress.start_stage("score")
    assignment: Assignment = run_pass(centers, is_final=True)
    runner.release_broadcast("lloyd-centers")
    statistics = assignment.statistics
    scored = ScoredCenters(
        centers, float(statistics.inertia[0]), statistics.counts, statistics.mass
    )
    labels = np.concatenate(assignment.labels) if keep_labels else None
    return LloydResult(scored, iteration_count, labels)
