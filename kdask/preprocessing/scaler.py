"""Standardization and L2 normalization, the last step before distances are computed."""

from dataclasses import dataclass

import numpy as np

from kdask.core.types import Floats

# Squares of values outside this range, summed over rows, lose precision or overflow.
MIN_MAGNITUDE, MAX_MAGNITUDE = 1e-140, 1e140


@dataclass(frozen=True, eq=False)
class Scaler:
    """Maps a row x to `(x - mean) / scale`, then to unit length if `metric` is cosine."""

    mean: Floats  # (d,) zeros unless standardized
    scale: Floats  # (d,) ones unless standardized
    metric: str
    names: tuple[str, ...] | None = None  # feature names

    @classmethod
    def make_identity(cls, d: int) -> Scaler:
        """Return the scaler that leaves rows of `d` features unchanged."""
        return cls(np.zeros(d), np.ones(d), "euclidean")

    def transform(self, rows: Floats, out: Floats | None = None) -> Floats:
        """Return `rows`, shape (n, d), scaled as float64, in `out` if it is given."""
        points = np.subtract(rows, self.mean, out=out, dtype=np.float64)
        points /= self.scale
        return normalize_l2(points, out=points) if self.metric == "cosine" else points

    def project_to_sphere(self, points: Floats) -> Floats:
        """Return `points` at unit length if the metric is cosine, and otherwise unchanged."""
        return normalize_l2(points) if self.metric == "cosine" else points

    def inverse_transform(self, points: Floats, out: Floats | None = None) -> Floats:
        """Return scaled `points`, shape (n, d), in unscaled units, in `out` if it is given."""
        rows: Floats = np.multiply(points, self.scale, out=out)
        rows += self.mean
        return rows


def normalize_l2(points: Floats, out: Floats | None = None) -> Floats:
    """Return `points` with each row scaled to length 1. A row of zeros is unchanged."""
    lengths = np.sqrt(np.einsum("ij,ij->i", points, points), dtype=np.float64)
    is_in_range = (lengths > MIN_MAGNITUDE) & (lengths < MAX_MAGNITUDE)
    scaled: Floats = np.divide(points, np.where(is_in_range, lengths, 1.0)[:, None], out=out)
    if not is_in_range.all():
        extreme_rows = np.flatnonzero(~is_in_range)
        max_magnitudes = np.abs(points[extreme_rows]).max(axis=1)
        is_scalable = (max_magnitudes > 0) & np.isfinite(max_magnitudes)
        scaled[extreme_rows[is_scalable]] = normalize_l2(
            points[extreme_rows[is_scalable]] / max_magnitudes[is_scalable, None]
        )
    return scaled
