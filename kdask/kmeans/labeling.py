"""The label columns of new rows: the cluster, and optionally the distance and an outlier flag."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from kdask.core.batch import FILL_VALUES, Batch
from kdask.core.types import Floats, Ints
from kdask.kernels.compile import limit_blas_threads
from kdask.kmeans.assignment import MEDIAN_CENTERS
from kdask.kmeans.nested import ClusterLevel, NestedAssigner
from kdask.preprocessing.preprocessor import Preprocessor

# A squared distance below this fraction of |x|² + |c|² is recomputed from differences.
MIN_RELATIVE_DISTANCE_SQ = 1e-5
DISTANCE_DTYPES = {"distance": np.dtype(np.float64), "outlier": np.dtype(np.bool_)}


class BatchLabeler:
    """Preprocesses batches and labels their rows. It implements `Labeler`.

    Parameters
    ----------
    preprocessor : Preprocessor
        Batches hold its input columns, in input units.
    levels : sequence of ClusterLevel
        The centers, from the top level down. Each level but the last adds a column `level_N`.
    outlier_radii : (k,) array, optional
        The distance from each center, in scaled space, beyond which a row is an outlier.
    distance : bool, default=False
        Add `distance` and `outlier` to the output. Requires `outlier_radii`.
    """

    def __init__(
        self,
        preprocessor: Preprocessor,
        levels: Sequence[ClusterLevel],
        outlier_radii: Floats | None = None,
        distance: bool = False,
    ) -> None:
        self._assigner = NestedAssigner(preprocessor.scaler, levels)
        self._preprocessor = preprocessor.for_new_data()
        self._outlier_radii = outlier_radii
        self._level_names = [f"level_{depth}" for depth in range(1, len(levels))]
        self.dtypes: dict[str, np.dtype[Any]] = dict.fromkeys(
            ["cluster", *self._level_names], np.dtype(np.int32)
        )
        self.dtypes |= {} if outlier_radii is None else DISTANCE_DTYPES
        self.names = [name for name in self.dtypes if distance or name not in DISTANCE_DTYPES]

    def __call__(self, batch: Batch) -> Ints:
        """Return (n,) int32 labels for `batch`, with -1 for a dropped row."""
        labels: Ints = self.compute_columns(batch)["cluster"]
        return labels

    def compute_columns(self, batch: Batch) -> dict[str, Any]:
        """Return the (n,) label columns of `batch`, with `FILL_VALUES` in dropped rows."""
        with limit_blas_threads():
            rows = self._preprocessor.transform_batch(batch)
            (labels, *coarser), distances_sq = self._assigner.predict_with_distances(rows.features)
        columns: dict[str, Any] = {"cluster": labels}
        columns.update(zip(self._level_names, reversed(coarser), strict=True))
        if self._outlier_radii is not None:
            distances = np.sqrt(distances_sq, out=distances_sq)
            is_outlier = distances > self._outlier_radii.take(labels)
            columns |= {"distance": distances, "outlier": is_outlier}
        if rows.mask is not None:
            for name, values in columns.items():
                columns[name] = np.full_like(
                    rows.mask, FILL_VALUES[values.dtype.kind], values.dtype
                )
                columns[name][rows.mask] = values
        return columns

    def count_rows(self, columns: Any) -> Counter[str]:
        """Return the numbers of "labeled" and "outlier" rows in a result of `compute_columns`."""
        counts = Counter(labeled=int(np.count_nonzero(columns["cluster"] >= 0)))
        if self._outlier_radii is not None:
            counts["outlier"] = int(np.count_nonzero(columns["outlier"]))
        return counts

    def compute_distances_sq(self, batch: Batch) -> Floats:
        """Return the (n,) squared distance of each row to its center, or NaN for a dropped row."""
        distances_sq = np.full(batch.features.shape[0], np.nan)
        with limit_blas_threads():
            rows = self._preprocessor.transform_batch(batch)
            used = slice(None) if rows.mask is None else rows.mask
            distances_sq[used] = self._assigner.predict_with_distances(rows.features)[1]
        return distances_sq


def compute_center_distances(preprocessor: Preprocessor, centers: Floats, batch: Batch) -> Floats:
    """Return the (n, k) distances from the rows of `batch` to `centers`, in scaled space.

    A dropped row gets NaN.
    """
    origin = np.median(centers[:: 1 + len(centers) // MEDIAN_CENTERS], axis=0)
    points, centers = preprocessor.transform_and_scale(batch), centers - origin
    points -= origin
    norms_sq = np.einsum("ij,ij->i", points, points)[:, None]
    with limit_blas_threads():
        distances_sq = points @ (-2 * centers.T)
    distances_sq += np.einsum("ij,ij->i", centers, centers)
    distances_sq += norms_sq
    # Where cancellation matters, |c|² is about |x|².
    is_inexact = distances_sq < 2 * MIN_RELATIVE_DISTANCE_SQ * norms_sq
    for j in np.flatnonzero(is_inexact.any(axis=0)):
        distances_sq[is_inexact[:, j], j] = ((points[is_inexact[:, j]] - centers[j]) ** 2).sum(1)
    return np.sqrt(distances_sq, out=distances_sq)
