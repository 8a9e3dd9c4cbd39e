"""Principal component analysis of the sample, which reduces wide data for the k-means search."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigh

from kdask.core.types import Floats, normalize_signs
from kdask.kernels.clusters import compute_assigned_distances

# Wider data is fitted and evaluated in this many components; centers are then refined in all
# columns.
MAX_PCA_COMPONENTS = 64
# The PCA uses as many rows as this many multiplications allow, and at least the minimum.
MAX_PCA_PRODUCTS, MIN_PCA_ROWS = 2**31, 1_500


def compute_principal_axes(
    points: Floats, weights: Floats | None = None, max_components: int = MAX_PCA_COMPONENTS
) -> Floats:
    """Return up to `max_components` orthonormal principal axes (d, r), largest variance first.

    The axes are in the coordinate system of `points` (n, d). `weights` (n,) default to equal.
    """
    weights = np.ones(len(points)) if weights is None else weights / weights.mean()
    centered = points - (weights / len(points)).astype(points.dtype) @ points
    centered *= np.sqrt(weights).astype(points.dtype)[:, None]
    is_tall = len(points) >= points.shape[1]
    gram = centered.T @ centered if is_tall else centered @ centered.T
    size = len(gram)
    eigenvalues, axes = eigh(gram, subset_by_index=(max(0, size - max_components), size - 1))
    if not is_tall:
        is_nonzero = eigenvalues >= 1e-6 * eigenvalues[-1]
        axes = (
            centered.T @ axes[:, is_nonzero] / np.sqrt(eigenvalues[is_nonzero] + np.float32(1e-30))
        )
    return normalize_signs(axes[:, ::-1])


@dataclass(frozen=True, eq=False)
class PcaProjection:
    """The map from sample coordinates to PCA scores. It is the identity if `axes` is None."""

    mean: Floats | float = 0.0  # (d,) in sample coordinates
    axes: Floats | None = None  # (d, r) with r <= MAX_PCA_COMPONENTS
    residual_variance: float = 0.0  # mean squared reconstruction error

    @classmethod
    def from_points(cls, points: Floats, weights: Floats) -> PcaProjection:
        """Fit the projection to `points` (n, d) in sample coordinates, with `weights` (n,)."""
        d = points.shape[1]
        if d <= MAX_PCA_COMPONENTS:
            return cls()
        row_count = max(MIN_PCA_ROWS, MAX_PCA_PRODUCTS // d**2)
        mean = (weights / weights.sum()).astype(np.float32) @ points
        projection = cls(mean, compute_principal_axes(points[:row_count], weights[:row_count]))
        # The axes overfit their training rows, so the error is measured on the last rows.
        held_out = slice(-MIN_PCA_ROWS, None)
        errors = projection.compute_reconstruction_error(
            points[held_out], projection.transform(points[held_out])
        )
        return replace(
            projection, residual_variance=float(np.average(errors, weights=weights[held_out]))
        )

    def transform(self, points: Floats) -> Floats:
        """Map `points` (n, d) from sample coordinates to PCA scores (n, r)."""
        return points if self.axes is None else points @ self.axes - self.mean @ self.axes

    def compute_reconstruction_error(self, points: Floats, scores: Floats) -> Floats:
        """Return the (n,) squared reconstruction errors of `points` from their PCA `scores`.

        `points` (n, d) are in sample coordinates, and `scores` is (n, r).
        """
        labels, mean = np.zeros(len(points), np.int32), np.atleast_2d(self.mean)
        norms_sq = (compute_assigned_distances(points, labels, mean) ** 2).astype(np.float32)
        return np.maximum(norms_sq - np.einsum("ij,ij->i", scores, scores), 0)

    def inverse_transform(self, scores: Floats) -> Floats:
        """Map PCA `scores` (n, r) to sample coordinates (n, d)."""
        return scores if self.axes is None else scores @ self.axes.T + self.mean
