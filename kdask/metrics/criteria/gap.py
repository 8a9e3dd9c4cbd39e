"""The gap statistic (Tibshirani, Walther and Hastie 2001), on squared distances.

Data and references are always fitted with the same row count. References are uniform in the data's
bounding box. They are generated inside tasks from (seed, reference, row index) and never stored.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kdask.core.options import Options
from kdask.core.seeds import RandomStream, derive_seed
from kdask.core.types import Floats
from kdask.kernels.summary import generate_uniform_rows
from kdask.kmeans.assignment import MultiKAssigner
from kdask.kmeans.path import KMeansFit
from kdask.kmeans.streaming import (
    STREAMED_ITERATIONS,
    MergeableList,
    RowHashRange,
    update_assigners,
)
from kdask.metrics.criterion import (
    Criterion,
    CriterionInput,
    Curve,
    FittedCriterionInput,
    Replicates,
    ScoreColumns,
    fit_k_values,
    get_refit_row_count,
)
from kdask.preprocessing.rows import MaskedBatch
from kdask.preprocessing.scaler import Scaler
from kdask.sampling.pca import compute_principal_axes
from kdask.sampling.sample import get_selection_row_count

# Fits use only this many of the box's longest axes. The others add their variance to every k.
MAX_FITTED_AXES = 32
# Under the default rule, the gap must exceed that of k = 1 by this fraction of a reference's
# decrease in log inertia (capped at 1), since no box matches uniform data exactly.
MIN_RELATIVE_GAIN = 0.1


@dataclass(frozen=True, eq=False)
class ReferenceBox:
    """A subsample and its bounding box, on the principal axes of its PCA scores."""

    points: Floats
    weights: Floats
    side_lengths: Floats
    data_residual: float  # the data's variance on the axes that are not fitted
    reference_residual: float  # the box's variance on those axes
    k_values: Sequence[int]
    seeds: list[int]  # of the references


def _build_reference_box(inputs: CriterionInput, row_count: int | None = None) -> ReferenceBox:
    """Return the reference box of the first `row_count` sample rows (None: the default count)."""
    sample, k_values, options = inputs.sample, inputs.k_values, inputs.options
    row_count = row_count or get_refit_row_count(sample.points.shape[1], k_values[-1])
    subsample = sample.get_subsample(row_count, use_pca=True)
    # Float32 rounding differs between BLAS kernels, and the fits would amplify the difference.
    points64 = subsample.points.astype(np.float64)
    points = (points64 @ compute_principal_axes(points64, subsample.weights)).astype(np.float32)
    mean = subsample.weights @ points / subsample.weights.sum()
    variances = np.average((points - mean) ** 2, axis=0, weights=subsample.weights)
    residual = sample.pca.residual_variance
    side_lengths = np.ptp(
        points if options.gap_box == "pca" else sample.get_subsample(row_count).points, axis=0
    )
    side_lengths, axis_count = -np.sort(-side_lengths), MAX_FITTED_AXES
    data_residual, reference_residual = (
        float(variances[axis_count:].sum()),
        float((side_lengths[axis_count:] ** 2).sum() / 12),
    )
    if options.gap_box == "pca" and data_residual:
        # Beyond the PCA components, assume the same ratio of box variance to data variance.
        reference_residual *= 1 + residual / data_residual
    data_residual += residual
    return ReferenceBox(
        points=points[:, :axis_count].copy(),
        weights=subsample.weights,
        side_lengths=side_lengths[:axis_count],
        data_residual=data_residual,
        reference_residual=reference_residual,
        k_values=k_values,
        seeds=[
            derive_seed(options, RandomStream.GAP_REFERENCE, i)
            for i in range(options.gap_references)
        ],
    )


def _fit_reference(box: ReferenceBox, seed: int) -> list[KMeansFit]:
    """Fit each candidate to uniform rows in `box`, generated from `seed`."""
    row_count = len(box.points)
    uniform = np.random.default_rng([seed, 0]).random(
        (row_count, len(box.side_lengths)), np.float32
    )
    return fit_k_values(
        (uniform - np.float32(0.5)) * box.side_lengths, np.ones(row_count), box.k_values
    )


def _compute_inertias(box: ReferenceBox, replicate: int) -> Floats:
    """Return each candidate's mean inertia on the data (`replicate` 0) or on a reference."""
    if replicate == 0:
        fits, residual = fit_k_values(box.points, box.weights, box.k_values), box.data_residual
    else:
        fits, residual = _fit_reference(box, box.seeds[replicate - 1]), box.reference_residual
    return np.array([fit.inertia for fit in fits]) + residual


def _compute_curve(inputs: CriterionInput, data: Floats, *references: Floats) -> Curve:
    """Return the gaps, their standard errors and k, from `data` and `references` inertias."""
    k_values, rule = inputs.k_values, inputs.options.gap_rule
    is_defined = (data > 1e-14 * data[0]) & (np.min(references, axis=0) > 0)
    log_inertias = np.log(np.where(is_defined, [data, *references], np.nan))
    gaps = log_inertias[1:].mean(axis=0) - log_inertias[0]
    errors = log_inertias[1:].std(axis=0, ddof=1) * np.sqrt(1 + 1 / len(references))
    defined_indices = np.flatnonzero(is_defined)
    pick = (
        k_values[
            defined_indices[
                apply_selection_method(gaps[defined_indices], errors[defined_indices], rule)
            ]
        ]
        if len(defined_indices)
        else None
    )
    if pick and rule == Options.gap_rule and k_values[0] == 1:
        reference_decrease = log_inertias[1, 0] - log_inertias[1, k_values.index(pick)]
        pick = (
            pick
            if gaps[k_values.index(pick)] - gaps[0]
            > MIN_RELATIVE_GAIN * min(reference_decrease, 1.0)
            else 1
        )
    return Curve({"gap": gaps, "gap_se": errors}, pick)


def apply_selection_method(gaps: Floats, errors: Floats, rule: str) -> int:
    """Return the index into `gaps` that `rule`, one of the methods of R's `maxSE`, selects."""
    if rule == "Tibs2001SEmax":
        return int(np.argmax([*(gaps[:-1] >= (gaps - errors)[1:]), True]))
    peak = int(np.argmax(gaps if rule.startswith("global") else [*(np.diff(gaps) <= 0), True]))
    return int(np.argmax(gaps >= gaps[peak] - errors[peak])) if "SE" in rule else peak


@dataclass(frozen=True, eq=False)
class StreamedGap:
    """Lloyd iterations on a hash range of the rows, and on equally many rows of each reference."""

    inputs: CriterionInput
    box: ReferenceBox
    hash_range: RowHashRange
    assigners: list[
        MultiKAssigner
    ]  # for the data (scaled space), then for each reference (the box's axes)
    remaining_iterations: int = STREAMED_ITERATIONS

    def accumulate(self, batches: Iterable[MaskedBatch]) -> MergeableList:
        """Return the cluster statistics of `batches` (feature space) and of each reference."""
        totals = [assigner.make_empty_statistics() for assigner in self.assigners]
        for rows in map(self.hash_range.select_rows, batches):
            totals[0] = totals[0].merge(
                self.assigners[0].compute_statistics(rows.features, rows.weights)
            )
            for i, seed in enumerate(self.box.seeds, 1):
                reference = generate_uniform_rows(seed, rows.row_indices, self.box.side_lengths)
                totals[i] = totals[i].merge(self.assigners[i].compute_statistics(reference, None))
        return MergeableList(totals)

    def advance(self, total: MergeableList) -> StreamedGap | ScoreColumns:
        """Apply a Lloyd update from `total`, or return the gap columns after the last one."""
        if self.remaining_iterations:
            assigners = update_assigners(self.assigners, total.items)
            return replace(
                self, assigners=assigners, remaining_iterations=self.remaining_iterations - 1
            )
        data, *references = (
            statistics.inertia / statistics.mass[: self.box.k_values[0]].sum()
            for statistics in total.items
        )
        data = data / self.inputs.sample.unit**2
        return _compute_curve(
            self.inputs, data, *(inertia + self.box.reference_residual for inertia in references)
        ).columns


def _recompute_on_more_rows(inputs: FittedCriterionInput, _: Curve) -> StreamedGap | ScoreColumns:
    """Return the columns for `gap_rows` rows if the sample has them; otherwise start streaming."""
    sample, k_values, options = inputs.sample, inputs.k_values, inputs.options
    row_count, in_sample = inputs.resolve_row_count(options.gap_rows)
    if in_sample:
        box = _build_reference_box(inputs, row_count)
        return _compute_curve(
            inputs, *(_compute_inertias(box, i) for i in range(_get_replicate_count(options)))
        ).columns
    box = _build_reference_box(inputs, get_selection_row_count(k_values[-1]))
    center_sets = [inputs.centers[k] for k in k_values]
    assigners = [MultiKAssigner(sample.scaler, center_sets, update_count=len(k_values))]
    for seed in box.seeds:
        center_sets = [fit.centers for fit in _fit_reference(box, seed)]
        assigners.append(
            MultiKAssigner(
                Scaler.make_identity(len(box.side_lengths)), center_sets, update_count=len(k_values)
            )
        )
    hash_range = RowHashRange(
        derive_seed(options, RandomStream.GAP_ROWS), 0.0, row_count / sample.moments.row_count
    )
    return StreamedGap(
        CriterionInput(sample.copy_points(1), k_values, options), box, hash_range, assigners
    )


def _get_replicate_count(options: Options) -> int:
    """Return the number of replicates: the data and each reference."""
    return 1 + options.gap_references


CRITERION = Criterion(
    _compute_curve,
    replicates=Replicates(_get_replicate_count, setup=_build_reference_box, run=_compute_inertias),
    recompute=_recompute_on_more_rows,
    should_recompute=lambda options: options.gap_rows is not None,
)
