"""The in-memory sample on which k-means is fitted and the criteria are computed."""

from dataclasses import dataclass, replace

import numpy as np

from kdask.core.errors import DataError
from kdask.core.options import MAX_K, Options
from kdask.core.types import Floats, Ints
from kdask.preprocessing.scaler import MIN_MAGNITUDE, Scaler
from kdask.sampling.outliers import detect_outliers
from kdask.sampling.pca import PcaProjection
from kdask.sampling.priority import SampledRows, compute_sampling_weights
from kdask.sampling.rare_clusters import RareCluster
from kdask.sampling.summary import DataSummary, Moments

# Centers are refined on this many rows, which leaves a relative excess inertia of about k / rows.
MAX_SAMPLE_ROWS, DEFAULT_SAMPLE_ROWS = 65_536, 16_384
# Sample sizes in rows × features: one that is always cheap to hold, and the upper limit.
TARGET_SAMPLE_VALUES, MAX_SAMPLE_VALUES = 2**21, 2**24
# k is selected on this many rows, whatever the size of the input: with unlimited rows, every k
# becomes stable and significant.
SELECTION_ROWS, SELECTION_ROWS_PER_CLUSTER = 10_000, 40
# The default min_cluster_size; in small data, a twentieth of the rows, and at least 2.
DEFAULT_MIN_CLUSTER_SIZE = 10
# Rows are converted in slices of this many values, which fit in the CPU cache.
SLICE_VALUES = 2**16
# Enough rows for a median.
NORMALIZATION_ROWS = 255
# A column's distinct values are counted in this many rows. Up to the second number, it is treated
# as an ordinal scale.
CARDINALITY_ROWS, LOW_CARDINALITY = 512, 16


def get_selection_row_count(k: int) -> int:
    """Return the number of sample rows on which a fit with `k` clusters is evaluated."""
    return max(SELECTION_ROWS, SELECTION_ROWS_PER_CLUSTER * k)


def choose_sample_size(d: int, k_values: tuple[int, ...] | None) -> int:
    """Return the number of rows to sample in `d` features. Only k in the hundreds changes it."""
    k = max((k for k in k_values or () if k <= MAX_K), default=1)
    target = min(
        MAX_SAMPLE_ROWS,
        max(DEFAULT_SAMPLE_ROWS, TARGET_SAMPLE_VALUES // d, get_selection_row_count(k)),
    )
    return min(target, max(MAX_SAMPLE_VALUES // d, 4 * k))


@dataclass(frozen=True, eq=False)
class Subsample:
    """A prefix of the sample, which is itself a priority sample, and any rare clusters' rows."""

    points: Floats  # (n, d) in sample coordinates, or (n, r) PCA scores
    weights: Floats  # (n,) sampling weights
    effective_counts: (
        Floats  # (n,) weights for statistical tests, in which rare rows count as typical ones
    )


@dataclass(frozen=True, eq=False)
class SampleSummary:
    """Statistics of the data and its sample, small enough to send to the client."""

    moments: Moments  # of all usable rows, in feature space
    scaler: Scaler
    dropped_row_count: int  # rows with invalid values
    row_count: int  # in the sample
    distinct_row_count: int  # among the selection rows, capped at 2 * MAX_K
    has_all_rows: bool  # the sample contains every usable row
    cardinalities: Ints  # (d,) distinct values among the first CARDINALITY_ROWS rows
    variances: Floats  # (d,) in sample coordinates, without outliers


@dataclass(frozen=True, eq=False)
class Sample:
    """Sampled rows without outliers, sorted by priority, followed by any rare clusters' rows."""

    sampled_rows: SampledRows  # in feature space
    points: Floats  # (n, d) float32 sample coordinates: (scaled space - shift) / unit
    priority_threshold: float  # infinite if the sample contains every usable row
    rare_row_count: int  # rows at the end that belong to rare clusters
    shift: Floats  # (d,) in scaled space
    unit: float
    min_cluster_weight: float  # min_cluster_size in units of sampling weight
    summary: SampleSummary
    pca: PcaProjection
    pca_scores: Floats  # (n, r) PCA scores of `points`

    @property
    def scaler(self) -> Scaler:
        """The map from feature space to scaled space."""
        return self.summary.scaler

    @property
    def moments(self) -> Moments:
        """The moments of all usable rows, in feature space."""
        return self.summary.moments

    def __sizeof__(self) -> int:
        return self.sampled_rows.rows.nbytes + self.points.nbytes + self.pca_scores.nbytes

    @property
    def weights(self) -> Floats:
        """The (n,) sampling weights of `points`."""
        return self.get_subsample(len(self.points)).weights

    @property
    def row_indices(self) -> Ints:
        """The (n,) index in the input of each row of `points`."""
        if self.sampled_rows.row_indices is None:
            raise ValueError("The sample contains rows that were added without row_indices.")
        return self.sampled_rows.row_indices

    def get_subsample(self, row_count: int, *, use_pca: bool = False) -> Subsample:
        """Return the first `row_count` rows and those of rare clusters.

        The points are PCA scores if `use_pca`, and in sample coordinates otherwise.
        """
        points = self.pca_scores if use_pca else self.points
        regular_count = len(self.points) - self.rare_row_count
        row_count = min(row_count, regular_count)
        threshold = (
            self.sampled_rows.priorities[row_count]
            if row_count < regular_count
            else self.priority_threshold
        )
        weights = compute_sampling_weights(self.sampled_rows.weights[:row_count], threshold)
        if not self.rare_row_count:
            return Subsample(points[:row_count], weights, weights)
        return Subsample(
            np.concatenate([points[:row_count], points[regular_count:]]),
            np.concatenate([weights, self.sampled_rows.weights[regular_count:]]),
            np.concatenate([weights, np.full(self.rare_row_count, np.median(weights))]),
        )

    def copy_points(self, row_count: int) -> Sample:
        """Return a small copy that supports subsamples of up to `row_count` rows.

        It has sample coordinates, PCA scores and row indices, but no rows in feature space.
        """
        regular_count = len(self.points) - self.rare_row_count
        kept = np.r_[: min(row_count, regular_count), regular_count : len(self.points)]
        source = self.sampled_rows
        threshold = (
            source.priorities[row_count] if row_count < regular_count else self.priority_threshold
        )
        row_indices = None if source.row_indices is None else source.row_indices[kept]
        truncated = SampledRows(
            source.rows[:0].copy(), source.weights[kept], source.priorities[kept], row_indices
        )
        selection = kept if self.rare_row_count else slice(row_count)
        return replace(
            self,
            sampled_rows=truncated,
            points=self.points[selection],
            pca_scores=self.pca_scores[selection],
            priority_threshold=threshold,
        )

    def get_labeled_subsample(self, labels: Ints) -> Subsample:
        """Return the subsample, in sample coordinates, that a fit's `labels` refer to."""
        return self.get_subsample(len(labels) - self.rare_row_count)

    def get_subsample_features(self, row_count: int) -> Floats:
        """Return the rows of `get_subsample(row_count)` in feature space."""
        rows, regular_count = self.sampled_rows.rows, len(self.points) - self.rare_row_count
        return (
            np.concatenate([rows[: min(row_count, regular_count)], rows[regular_count:]])
            if self.rare_row_count
            else rows[:row_count]
        )

    def to_scaled_space(self, points: Floats) -> Floats:
        """Map `points` (n, d) from sample coordinates to scaled space, as float64."""
        result: Floats = np.multiply(points, self.unit, dtype=np.float64)
        result += self.shift
        return result

    def from_scaled_space(self, points: Floats) -> Floats:
        """Map `points` (n, d) from scaled space to sample coordinates."""
        return divide_by_unit(points - self.shift, self.unit).astype(np.float32)

    def from_feature_space(self, rows: Floats) -> Floats:
        """Map `rows` (n, d) from feature space to sample coordinates."""
        return _to_sample_coordinates(rows, self.scaler, self.shift, self.unit)

    def add_rare_clusters(self, clusters: list[RareCluster]) -> Sample:
        """Return this sample with the rows of `clusters` at its end, and the PCA refitted.

        Sampled rows that equal one of those rows are removed, so that none is counted twice.
        """
        rows = np.concatenate([cluster.rows for cluster in clusters])
        weights = np.concatenate([cluster.weights for cluster in clusters])
        sampled = self.sampled_rows
        rare_row_bytes = {row.tobytes() for row in rows.astype(sampled.rows.dtype)}
        is_regular = np.array([row.tobytes() not in rare_row_bytes for row in sampled.rows])
        sources = [
            None if sampled.row_indices is None else sampled.row_indices[is_regular],
            *(cluster.row_indices for cluster in clusters),
        ]
        row_indices = [indices for indices in sources if indices is not None]
        combined = SampledRows(
            np.concatenate([sampled.rows[is_regular], rows]),
            np.concatenate([sampled.weights[is_regular], weights]),
            np.concatenate([sampled.priorities[is_regular], np.zeros(len(rows))]),
            np.concatenate(row_indices) if len(row_indices) == len(sources) else None,
        )
        points = np.concatenate([self.points[is_regular], self.from_feature_space(rows)])
        return replace(
            self, sampled_rows=combined, points=points, rare_row_count=len(rows)
        ).fit_pca()

    def fit_pca(self) -> Sample:
        """Return this sample with `pca` fitted to its selection rows and `pca_scores` updated."""
        subsample = self.get_subsample(SELECTION_ROWS)
        # The PCA may use only the first rows, so those of rare clusters are moved to the front.
        points, counts = (
            np.roll(array, self.rare_row_count, axis=0) if self.rare_row_count else array
            for array in (subsample.points, subsample.effective_counts)
        )
        pca = PcaProjection.from_points(points, counts)
        return replace(self, pca=pca, pca_scores=pca.transform(self.points))


def build_sample(data_summary: DataSummary, scaler: Scaler, options: Options) -> Sample:
    """Return the sample of a trimmed `data_summary` (feature space), without its outliers."""
    moments, threshold, (sampled,) = (
        data_summary.moments,
        data_summary.priority_threshold,
        data_summary.partial_samples,
    )
    shift, unit = _fit_normalization(scaler, sampled.rows)
    points = _to_sample_coordinates(sampled.rows, scaler, shift, unit)
    default_min_size = min(DEFAULT_MIN_CLUSTER_SIZE, max(2, int(moments.effective_row_count) // 20))
    min_cluster_weight = (
        (options.min_cluster_size or default_min_size)
        * moments.total_weight
        / moments.effective_row_count
        * (1 - 1e-6)
    )
    is_outlier = detect_outliers(
        points, compute_sampling_weights(sampled.weights, threshold), min_cluster_weight
    )
    inliers = np.flatnonzero(~is_outlier) if is_outlier.any() else slice(None)
    sampled = replace(sampled, metadata_columns=None).take(inliers)
    points = points[inliers]
    distinct_row_count = _count_distinct_rows(points[:SELECTION_ROWS], 2 * MAX_K)
    first_points = points[:CARDINALITY_ROWS]
    summary = SampleSummary(
        moments=moments,
        scaler=scaler,
        dropped_row_count=data_summary.dropped_row_count,
        row_count=len(points),
        distinct_row_count=distinct_row_count,
        has_all_rows=bool(np.isinf(threshold)),
        cardinalities=compute_cardinalities(first_points),
        variances=first_points.var(axis=0, dtype=np.float64),
    )
    return Sample(
        sampled_rows=sampled,
        points=points,
        priority_threshold=threshold,
        rare_row_count=0,
        shift=shift,
        unit=unit,
        min_cluster_weight=min_cluster_weight,
        summary=summary,
        pca=PcaProjection(),
        pca_scores=points,
    ).fit_pca()


def compute_cardinalities(points: Floats) -> Ints:
    """Return the (d,) number of distinct values in each column of the first rows of `points`."""
    ordered = np.sort(points[:CARDINALITY_ROWS].T)
    return 1 + (ordered[:, 1:] != ordered[:, :-1]).sum(axis=1)


def _count_distinct_rows(points: Floats, max_count: int) -> int:
    """Return the number of distinct rows of `points`, capped at `max_count`."""
    seen: set[bytes] = set()
    for point in points:
        # Adding zero makes -0.0 the same as 0.0.
        seen.add((point + 0).tobytes())
        if len(seen) == max_count:
            break
    return len(seen)


def _fit_normalization(scaler: Scaler, rows: Floats) -> tuple[Floats, float]:
    """Return the shift (d,) and unit, in scaled space, that define the sample coordinates.

    They are robust estimates of the location and scale of `rows` (n, d), given in feature space.
    """
    first_rows = scaler.transform(rows[:NORMALIZATION_ROWS])
    shift = np.median(first_rows, axis=0)
    unit = np.quantile(np.abs(first_rows - shift).max(axis=1), 0.75)
    unit = unit or np.abs(scaler.transform(rows) - shift).max()
    if 0 < unit < MIN_MAGNITUDE:
        raise DataError(
            f"Rows differ by less than {MIN_MAGNITUDE:g}, so squared distances underflow. Multiply "
            "the "
            "data by a constant."
        )
    return shift, float(unit or 1.0)


def _to_sample_coordinates(rows: Floats, scaler: Scaler, shift: Floats, unit: float) -> Floats:
    """Map `rows` (n, d) from feature space to the sample coordinates of `shift` and `unit`."""
    points = np.empty(rows.shape, np.float32)
    step = 1 + SLICE_VALUES // rows.shape[1]
    buffer = np.empty((step, rows.shape[1]))
    for start in range(0, len(rows), step):
        offsets = scaler.transform(rows[start : start + step], out=buffer[: len(rows) - start])
        offsets -= shift
        points[start : start + step] = divide_by_unit(offsets, unit)
    return points


def divide_by_unit(offsets: Floats, unit: float) -> Floats:
    """Divide `offsets` by `unit` in place, clipped so that squared distances fit in float32."""
    np.clip(offsets, -1e15 * unit, 1e15 * unit, out=offsets)
    offsets *= 1 / unit
    return offsets
