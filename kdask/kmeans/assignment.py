"""Exact assignment of rows to the nearest center, for several center sets in one pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha1

import numpy as np

from kdask.core.types import Bools, Floats, Ints
from kdask.kernels.assign import (
    TileBuffers,
    add_residual_sums,
    assign_rows,
    compute_inverse_norms,
    sum_cluster_weights,
)
from kdask.kernels.compile import as_readonly
from kdask.kernels.distances import TILE_ROWS
from kdask.kernels.search import ExactInputs, convert_rows
from kdask.kmeans.center_index import CenterIndex
from kdask.preprocessing.scaler import Scaler

# Rows go through the kernel in slices whose labels stay in the CPU cache.
MAX_SLICE_TILES, MAX_SLICE_LABELS = 64, 2**19
# Lower bound on the unit of the float32 form, so that its reciprocal stays finite.
MIN_UNIT = 2.0**-400
# Squared distances between coordinates up to this size fit in float32.
MAX_COORDINATE = 1e15
# Approximate number of centers used to estimate their median.
MEDIAN_CENTERS = 64
# A center set is searched through an index from this size on, or from a smaller one in wide data.
MIN_INDEXED_K, MIN_WIDE_INDEXED_K, MIN_WIDE_FEATURES = 1_000, 500, 192


@dataclass(frozen=True, eq=False)
class ClusterStatistics:
    """Additive statistics of assigned rows. Clusters are numbered consecutively across sets."""

    inertia: Floats  # (sets,) in scaled space
    counts: Floats  # (clusters,) row counts, exact up to 2**53
    mass: Floats  # (clusters,) total weight
    sums: Floats  # (clusters of the updated sets, d + 1) see `add_residual_sums`

    def merge(self, other: ClusterStatistics) -> ClusterStatistics:
        """Return the statistics of the rows of both `self` and `other`."""
        return ClusterStatistics(
            self.inertia + other.inertia,
            self.counts + other.counts,
            self.mass + other.mass,
            self.sums + other.sums,
        )

    def __sizeof__(self) -> int:
        return self.sums.nbytes


@dataclass(frozen=True, eq=False)
class AssignedSlice:
    """A slice of rows and their nearest centers. The next slice overwrites its arrays."""

    span: slice
    rows: Floats  # (n, d) as `assign_rows` takes them
    row_factors: Floats
    weights: Floats
    is_weighted: bool
    labels: Ints  # (sets, n) int32
    inertia: Floats  # (sets,) in scaled space
    distances_sq: Floats  # (n,) to the nearest center of the first set, in scaled space


class MultiKAssigner:
    """Assigns rows to several center sets at once, measuring each distinct center once.

    Labels equal those from float64 distances, with ties going to the lower label. Rows are passed
    in feature space; centers, distances and inertia are in scaled space. Large sets are searched
    through a `CenterIndex`, which gives the same labels.

    Parameters
    ----------
    scaler : Scaler
        The map from feature space to scaled space.
    center_sets : sequence of (k, d) arrays
        Centers in scaled space.
    update_count : int
        The number of leading center sets for which to accumulate the sums of a Lloyd update.
    """

    def __init__(
        self, scaler: Scaler, center_sets: Sequence[Floats], update_count: int = 0
    ) -> None:
        self.scaler = scaler
        self._update_count = update_count
        self.offsets = np.cumsum([0, *map(len, center_sets)])
        d = center_sets[0].shape[1]
        is_indexed = np.array([_needs_index(*center_set.shape) for center_set in center_sets])
        self._exhaustive_sets = np.flatnonzero(~is_indexed)
        distinct, self._center_indices = _list_distinct_centers(center_sets, is_indexed)
        # The kernel works in feature space, or in scaled space if rows must be normalized first.
        self._kernel_scaler = Scaler.make_identity(d) if scaler.metric == "cosine" else scaler
        self._centers = self._kernel_scaler.inverse_transform(distinct, out=distinct)
        # An affine map puts the centers near the origin at unit size, to minimize float32 error.
        origin = np.median(self._centers[:: 1 + len(distinct) // MEDIAN_CENTERS], axis=0)
        scale = self._kernel_scaler.scale
        centered = Scaler(origin, scale, "euclidean").transform(self._centers)
        unit = max(2.0 ** np.frexp(max(centered.max(), -centered.min()))[1], MIN_UNIT)
        self._affine, self._unit_sq = np.stack([origin, 1 / (scale * unit), 1 / scale]), unit**2
        points = np.divide(centered, unit, out=np.empty(centered.shape, np.float32))
        del centered
        self._indexes: dict[int, CenterIndex] = {}
        for set_index in np.flatnonzero(is_indexed).tolist():
            start = self._center_indices[self.offsets[set_index]]
            span = slice(start, start + len(center_sets[set_index]))
            self._indexes[set_index] = CenterIndex(points[span], self._affine)
        set_sizes = np.diff(self.offsets)
        self._exhaustive_offsets = np.cumsum([0, *set_sizes[~is_indexed]])
        self._exhaustive_indices = self._center_indices[np.repeat(~is_indexed, set_sizes)]
        points = points[: len(points) - set_sizes[is_indexed].sum()]
        self._coefficients = np.empty((len(points), d + 1), np.float32)
        np.multiply(points, -2, out=self._coefficients[:, :d])
        self._coefficients[:, d] = np.einsum("ij,ij->i", points, points, dtype=np.float64)

    def __sizeof__(self) -> int:
        index_bytes = sum(index.nbytes for index in self._indexes.values())
        return self._centers.nbytes + self._coefficients.nbytes + index_bytes

    def assign(self, rows: Floats, weights: Floats | None = None) -> Iterator[AssignedSlice]:
        """Yield the assignment of finite `rows` (n, d), in feature space, slice by slice.

        `weights` is (n,) float64, or None for unit weights.
        """
        set_count = len(self.offsets) - 1
        slice_rows = (
            min(
                MAX_SLICE_TILES * TILE_ROWS,
                max(TILE_ROWS, MAX_SLICE_LABELS // set_count),
                len(rows),
            )
            or 1
        )
        # Allocated once: Dask workers return freed memory to the OS, and remapping it is slow.
        label_buffer = np.empty(set_count * slice_rows, np.int32)
        distance_buffer, ones = np.empty(slice_rows), np.ones(slice_rows)
        d = self._centers.shape[1]
        buffers = TileBuffers.allocate(len(self._coefficients), d)
        point_buffer = np.empty((slice_rows if self._indexes else 0, d), np.float32)
        for start in range(0, len(rows), slice_rows):
            span = slice(start, start + slice_rows)
            slice_values, row_factors = _prepare_rows(self.scaler, rows[span], ones)
            row_count = len(slice_values)
            slice_weights = as_readonly(ones[:row_count] if weights is None else weights[span])
            labels = label_buffer[: set_count * row_count].reshape(set_count, row_count)
            distances_sq = distance_buffer[:row_count]
            inertia = np.zeros(set_count)
            if len(exhaustive := self._exhaustive_sets):
                assign_rows(
                    rows=slice_values,
                    row_factors=row_factors,
                    weights=slice_weights,
                    affine=self._affine,
                    unit_sq=self._unit_sq,
                    centers=self._centers,
                    coefficients=self._coefficients,
                    center_indices=self._exhaustive_indices,
                    offsets=self._exhaustive_offsets,
                    labels=labels,
                    first_distances=distances_sq,
                    inertia=inertia,
                    buffers=buffers,
                )
            if self._indexes:
                # The kernel wrote its sets consecutively.
                labels[exhaustive] = labels[: len(exhaustive)].copy()
                inertia[exhaustive] = inertia[: len(exhaustive)].copy()
            for set_index, index in self._indexes.items():
                set_distances_sq = np.empty(row_count) if set_index else distances_sq
                start_index = self._center_indices[self.offsets[set_index]]
                exact = ExactInputs(
                    slice_values, row_factors, self._affine[2], self._centers[start_index:]
                )
                index.search(exact, labels[set_index], set_distances_sq, point_buffer)
                inertia[set_index] = slice_weights @ set_distances_sq
            yield AssignedSlice(
                span,
                slice_values,
                row_factors,
                slice_weights,
                weights is not None,
                labels,
                inertia,
                distances_sq,
            )

    def predict_with_distances(self, rows: Floats) -> tuple[Ints, Floats]:
        """Return (sets, n) int32 labels of `rows` (n, d), which are in feature space.

        Also return (n,) squared distances, in scaled space, to the first set's nearest centers.
        """
        labels = np.empty((len(self.offsets) - 1, len(rows)), np.int32)
        distances_sq = np.empty(len(rows))
        for assigned in self.assign(rows):
            labels[:, assigned.span] = assigned.labels
            distances_sq[assigned.span] = assigned.distances_sq
        return labels, distances_sq

    def predict(self, rows: Floats) -> Ints:
        """Return (sets, n) int32 labels of `rows` (n, d), which are in feature space."""
        return self.predict_with_distances(rows)[0]

    def make_empty_statistics(self) -> ClusterStatistics:
        """Return the statistics of zero rows."""
        cluster_count = self.offsets[-1]
        sums = np.zeros((self.offsets[self._update_count], self._centers.shape[1] + 1))
        return ClusterStatistics(
            np.zeros(len(self.offsets) - 1), np.zeros(cluster_count), np.zeros(cluster_count), sums
        )

    def add(
        self,
        statistics: ClusterStatistics,
        assigned: AssignedSlice,
        update_mask: Bools | None = None,
    ) -> None:
        """Add an `assigned` slice to `statistics`, in place.

        If `update_mask` (n,) is given, only its rows enter the sums of the Lloyd update.
        """
        statistics.inertia[:] += assigned.inertia
        mass = sum_cluster_weights(assigned.labels, assigned.weights, self.offsets)
        statistics.mass[:] += mass
        if assigned.is_weighted:
            ones = as_readonly(np.ones(len(assigned.rows)))
            statistics.counts[:] += sum_cluster_weights(assigned.labels, ones, self.offsets)
        else:
            statistics.counts[:] += mass
        if self._update_count:
            weights = (
                assigned.weights
                if update_mask is None
                else as_readonly(assigned.weights * update_mask)
            )
            add_residual_sums(
                rows=assigned.rows,
                row_factors=assigned.row_factors,
                weights=weights,
                centers=self._centers,
                center_indices=self._center_indices,
                labels=assigned.labels[: self._update_count],
                offsets=self.offsets,
                sums=statistics.sums,
            )

    def compute_statistics(self, rows: Floats, weights: Floats | None) -> ClusterStatistics:
        """Return the statistics of `rows` (n, d), in feature space, with optional `weights`."""
        statistics = self.make_empty_statistics()
        for assigned in self.assign(rows, weights):
            self.add(statistics, assigned)
        return statistics

    def split_by_center_set(self, values: Floats) -> list[Floats]:
        """Split `values` (clusters,) into one array per center set."""
        return np.split(values, self.offsets[1:-1])

    def compute_lloyd_update(self, statistics: ClusterStatistics) -> tuple[list[Floats], Floats]:
        """Return the first `update_count` center sets after one Lloyd update, in scaled space.

        Also return a lower bound on each set's reduction in inertia.
        """
        updates = [
            self._update_center_set(statistics, slice(*self.offsets[i : i + 2]))
            for i in range(self._update_count)
        ]
        return [centers for centers, _ in updates], np.array([gain for _, gain in updates])

    def _update_center_set(
        self, statistics: ClusterStatistics, clusters: slice
    ) -> tuple[Floats, float]:
        """Return the updated centers of `clusters` in scaled space, and the inertia reduction."""
        centers = self._kernel_scaler.transform(self._centers[self._center_indices[clusters]])
        mass = statistics.sums[clusters, -1:]
        shifts = statistics.sums[clusters, :-1] / np.where(mass > 0, mass, 1.0)
        shifts /= self._kernel_scaler.scale
        gains = np.einsum("ij,ij->i", shifts, shifts)
        means = np.add(centers, shifts, out=centers)
        updated = self.scaler.project_to_sphere(means)
        if updated is not means:
            gains -= ((updated - means) ** 2).sum(axis=1)
        return updated, float(mass[:, 0] @ gains)


def convert_to_points(scaler: Scaler, rows: Floats, shift: Floats, unit: float) -> Floats:
    """Return `rows` (n, d), given in feature space, as float32 `(scaled - shift) / unit`.

    Values are clipped where their squares could overflow.
    """
    if scaler.metric == "cosine":
        affine = np.stack([shift, np.full(len(shift), 1 / unit)])
    else:
        affine = np.stack([scaler.inverse_transform(shift), 1 / (scaler.scale * unit)])
    points, norms_sq = np.empty(rows.shape, np.float32), np.empty(len(rows), np.float32)
    convert_rows(*_prepare_rows(scaler, rows, np.ones(len(rows))), affine, points, norms_sq)
    if not norms_sq.max() < MAX_COORDINATE**2:
        np.clip(points, -MAX_COORDINATE, MAX_COORDINATE, out=points)
    return points


def _prepare_rows(scaler: Scaler, rows: Floats, ones: Floats) -> tuple[Floats, Floats]:
    """Return `rows`, given in feature space, as `assign_rows` takes them, and their factors."""
    if scaler.metric == "cosine":
        unscaled = not scaler.mean.any() and (scaler.scale == 1).all()
        if unscaled and rows.dtype == np.float32:
            return as_readonly(rows), as_readonly(compute_inverse_norms(as_readonly(rows)))
        rows = scaler.transform(rows)
    return as_readonly(rows), as_readonly(ones[: len(rows)])


def _needs_index(k: int, d: int) -> bool:
    """Return whether a `CenterIndex` is faster than measuring all `k` centers in `d` features."""
    return k >= MIN_INDEXED_K or (k >= MIN_WIDE_INDEXED_K and d >= MIN_WIDE_FEATURES)


def _list_distinct_centers(center_sets: Sequence[Floats], is_indexed: Bools) -> tuple[Floats, Ints]:
    """Return float64 centers, and the int32 index in them of each center of `center_sets`.

    The distinct centers of the sets without an index come first, then each indexed set whole.
    """
    centers: list[Floats] = []
    index_by_digest: dict[bytes, int] = {}
    indices: list[list[int]] = [[] for _ in center_sets]
    for set_index in np.flatnonzero(~is_indexed).tolist():
        for center in center_sets[set_index]:
            digest = sha1(center.tobytes(), usedforsecurity=False).digest()
            indices[set_index].append(index_by_digest.setdefault(digest, len(centers)))
            if len(index_by_digest) > len(centers):
                centers.append(center[None])
    count = len(centers)
    for set_index in np.flatnonzero(is_indexed).tolist():
        centers.append(center_sets[set_index])
        indices[set_index] = list(range(count, count := count + len(centers[-1])))
    return np.concatenate(centers, dtype=np.float64), np.concatenate(indices, dtype=np.int32)
