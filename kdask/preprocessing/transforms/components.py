"""Projection onto the sample's leading principal components. Sparse rows stay sparse."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kdask.core.batch import Batch
from kdask.core.types import Floats, Ints, normalize_signs
from kdask.preprocessing.transforms.base import Names, PreprocessingConfig, Transform
from kdask.preprocessing.transforms.dense import MAX_DENSE_COLUMNS

# For sparse data, unless `reduce` says otherwise: the usual number for single cells and for text.
DEFAULT_COMPONENTS = 50
# The axes are saved with the result. Sparse data keeps the most variable columns that fit in this.
MAX_AXIS_VALUES = 2**21
# Subspace iteration: the number of extra directions, and of power iterations.
OVERSAMPLED_AXES, POWER_ITERATIONS = 10, 5


@dataclass(frozen=True, eq=False)
class Components(Transform):
    """Maps x to ((x - mean) / scale) @ axes, over the `columns` that vary most.

    Under the cosine metric the axes are those of the rows' directions, and pass through the
    origin unless the columns are standardized, as in latent semantic analysis.
    """

    combines_features = True

    width: int  # the number of input features
    columns: Ints
    mean: Floats
    scale: Floats
    axes: Floats  # (columns, components), orthonormal
    explained_variance_ratio: float  # of the sample

    @classmethod
    def fit(cls, sample: Batch, config: PreprocessingConfig) -> Self | None:
        sparse, width = not isinstance(sample.features, np.ndarray), sample.features.shape[1]
        # Counts give the same features whether they are stored dense or sparse.
        is_default = sparse or (config.normalize == "counts" and width > MAX_DENSE_COLUMNS)
        count = config.options.reduce or (DEFAULT_COMPONENTS if is_default else width)
        if count >= width and not sparse:
            return None
        finite = np.isfinite(sample.features @ np.ones(width))
        rows = sample.features[np.flatnonzero(finite)].astype(np.float64)
        weights = np.ones(len(finite)) if sample.weights is None else sample.weights
        weights = weights[finite] / weights[finite].sum()
        cosine, scaled = config.options.metric == "cosine", config.get_standardized_mask(width)
        centered = config.standardize or not cosine
        # Sparse rows are centered only in products. Dense ones lose no digits if it is done first.
        origin = weights @ rows if centered and not sparse else np.zeros(width)
        rows = rows if sparse else rows - origin
        mean = weights @ rows if centered else np.zeros(width)
        variances = np.maximum(weights @ rows**2 - mean**2, 0)
        scale = np.sqrt(np.where(scaled & (variances > 0), variances, 1.0))
        if cosine:
            lengths = rows**2 @ scale**-2 - 2 * rows @ (mean / scale**2) + mean**2 @ scale**-2
            weights = weights / np.where(lengths > 0, lengths, np.inf)
            variances = weights @ rows**2 - 2 * mean * (weights @ rows) + weights.sum() * mean**2
        columns = np.arange(width)
        if sparse:
            column_count = np.clip(np.count_nonzero(variances), 1, MAX_AXIS_VALUES // count)
            columns = np.sort(np.argsort(-variances, kind="stable")[:column_count])
            rows = rows[:, columns]
        total = (variances / scale**2).sum()
        mean, scale = mean[columns], scale[columns]
        axes, explained_variance = _compute_leading_axes(rows, weights, mean, scale, count)
        ratio = min(1.0, float(explained_variance / total)) if total else 1.0
        return cls(width, columns, origin[columns] + mean, scale, axes.astype(np.float32), ratio)

    def __call__(self, batch: Batch) -> Batch:
        rows, axes = batch.features, self.axes / self.scale[:, None]
        rows = rows if len(self.columns) == self.width else rows[:, self.columns]
        if isinstance(rows, np.ndarray):
            return replace(batch, features=(rows - self.mean) @ axes)
        # SciPy multiplies in the wider of the two types, and float32 takes half as long.
        return replace(batch, features=rows @ axes.astype(rows.dtype) - self.mean @ axes)

    def inverse_transform(self, values: Floats) -> Floats:
        restored = np.zeros((len(values), self.width))
        restored[:, self.columns] = values @ self.axes.T * self.scale + self.mean
        return restored

    def get_feature_names(self, names: Names) -> Names:
        return tuple(f"component {number + 1}" for number in range(self.axes.shape[1]))

    def format_summary(self) -> str:
        return (
            f"Distances are measured in the {self.axes.shape[1]:,} leading components of "
            f"{self.width:,} columns, which hold {self.explained_variance_ratio:.0%} of the "
            "variance."
        )


def _compute_leading_axes(
    rows: Any, weights: Floats, mean: Floats, scale: Floats, count: int
) -> tuple[Floats, float]:
    """Return `count` leading eigenvectors of the scaled rows' covariance, and their variance."""

    def multiply_by_covariance(axes: Floats) -> Floats:
        """Return `covariance @ axes` without forming the covariance matrix."""
        axes = axes / scale[:, None]
        scores = (rows @ axes - mean @ axes) * weights[:, None]
        return (rows.T @ scores - np.outer(mean, scores.sum(axis=0))) / scale[:, None]

    from scipy.linalg import eigh, lu, qr

    d = rows.shape[1]
    axes = np.random.default_rng(0).standard_normal((d, min(d, count + OVERSAMPLED_AXES)))
    for _ in range(POWER_ITERATIONS):
        axes = lu(multiply_by_covariance(axes), permute_l=True)[0]
    axes = qr(axes, mode="economic")[0]
    variances, rotation = eigh(axes.T @ multiply_by_covariance(axes))
    return normalize_signs(axes @ rotation[:, ::-1][:, :count]), float(
        variances[::-1][:count].sum()
    )
