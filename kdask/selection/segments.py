"""Agglomeration of the segments of an over-segmentation that no gap in the data separates."""

import numpy as np

from kdask.core.types import Floats, Ints
from kdask.kmeans.nested import iter_groups

# A segment with fewer rows has no usable variance.
MIN_SEGMENT_ROWS = 3
# Each segment is compared with this many nearest segments, on up to this many rows of each.
NEIGHBOR_COUNT, MAX_COMPARED_ROWS = 3, 500


def compute_separation(first: Floats, second: Floats) -> float:
    """Return the distance between the means of two (n, d) sets of points, in standard deviations.

    The deviation is the larger of the two along the axis between the means. Each point is left out
    of its own mean, since in many dimensions that alone would separate any two small sets.
    """
    means = first.mean(axis=0, dtype=np.float64), second.mean(axis=0, dtype=np.float64)
    axis = means[0] - means[1]
    gap, deviation = axis @ axis, 0.0
    for points, mean, sign in zip((first, second), means, (1, -1), strict=True):
        residuals = points[:MAX_COMPARED_ROWS] - mean
        self_terms = np.einsum("ij,ij->i", residuals, residuals) / (len(points) - 1)
        gap -= self_terms.mean()
        deviation = max(deviation, (sign * (residuals @ axis) - self_terms).std(ddof=1))
    return float(gap / deviation) if deviation else np.inf if gap else 0.0


class Segmentation:
    """A partition of `points` (n, d) by `labels` (n,). Labels below `fixed_count` never merge.

    The other segments can be absorbed by those, or by each other.
    """

    def __init__(self, points: Floats, labels: Ints, fixed_count: int) -> None:
        self._points, self._fixed_count = points, fixed_count
        self._members = {
            label: indices
            for label, indices in iter_groups(labels)
            if len(indices) >= MIN_SEGMENT_ROWS
        }
        self._means = {label: points[rows].mean(axis=0) for label, rows in self._members.items()}
        self._separations: dict[tuple[int, int], float] = {}

    def merge_segments(self, min_separation: float) -> list[Ints]:
        """Merge the least separated neighbors up to `min_separation`; return the free segments."""
        while (pairs := self._list_neighbor_pairs()) and min(pairs)[0] < min_separation:
            _, source, target = min(pairs)
            # Sorted indices keep the first rows a random sample of the segment.
            merged = np.union1d(self._members.pop(source), self._members[target])
            self._members[target], self._means[target] = merged, self._points[merged].mean(axis=0)
            del self._means[source]
            self._separations = {
                pair: value for pair, value in self._separations.items() if target not in pair
            }
        return [rows for label, rows in self._members.items() if label >= self._fixed_count]

    def _list_neighbor_pairs(self) -> list[tuple[float, int, int]]:
        """Return the separation and the labels of each free segment and its nearest segments."""
        from sklearn.metrics.pairwise import euclidean_distances

        labels, pairs = np.array(list(self._means)), []
        if not len(free := np.flatnonzero(labels >= self._fixed_count)):
            return []
        means = np.array(list(self._means.values()), np.float64)
        nearest = np.argsort(euclidean_distances(means[free], means), axis=1)
        for label, indices in zip(labels[free].tolist(), nearest, strict=True):
            for other in set(labels[indices[: NEIGHBOR_COUNT + 1]].tolist()) - {label}:
                if (label, other) not in self._separations:
                    self._separations[label, other] = compute_separation(
                        *(self._points[self._members[item]] for item in (label, other))
                    )
                pairs.append((self._separations[label, other], label, other))
        return pairs
