"""A Gaussian mixture's BIC: fitted by scikit-learn on the sample, and scored on all rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

import numpy as np

from kdask.core.types import Floats, Ints
from kdask.kernels.mixtures import compute_logsumexp
from kdask.kmeans.centers import compute_full_centers
from kdask.kmeans.path import KMeansFit
from kdask.metrics.criterion import (
    Criterion,
    Curve,
    FittedCriterionInput,
    Replicates,
    ScoreColumns,
    argmax_k,
    get_bic_sample_size,
)
from kdask.preprocessing.rows import MaskedBatch
from kdask.preprocessing.scaler import Scaler
from kdask.sampling.sample import Sample, divide_by_unit, get_selection_row_count

COVARIANCE_TYPES = ("full", "tied", "diag", "spherical")
# scikit-learn's `reg_covar` as a fraction of the largest k's variance, for constant columns.
RELATIVE_REG_COVAR = 1e-5
# Its minimum, relative to the mean squared coordinate: above a covariance's rounding error.
MIN_REG_COVAR = 1e-14
# High enough that scikit-learn's tolerance, not this, ends a fit.
MAX_ITERATIONS = 10_000
# Each covariance type is fitted by this many tasks.
TASKS_PER_COVARIANCE = 4
# Rows are scored in slices of about this many terms or components, and at least this many rows.
SLICE_TERMS, MIN_SLICE_ROWS = 2**19, 64


@dataclass(frozen=True, eq=False)
class Mixture:
    """The parameters of a `GaussianMixture` in sample coordinates, given by `shift` and `unit`."""

    covariance_type: str
    weights: Floats
    means: Floats
    precisions_cholesky: Floats  # as in scikit-learn
    shift: Floats
    unit: float
    log_likelihood: float  # mean over the training rows

    def compute_coefficients(self) -> Floats:
        """Return (k, terms) polynomial coefficients of each component's weighted log density.

        The terms are those of `_compute_quadratic_terms`. The density is that in scaled space.
        """
        k, d = self.means.shape
        if self.covariance_type in ("full", "tied"):
            precisions_cholesky = np.broadcast_to(self.precisions_cholesky, (k, d, d))
        else:
            precisions_cholesky = self.precisions_cholesky.reshape(k, -1, 1) * np.eye(d)
        precisions = precisions_cholesky @ precisions_cholesky.transpose(0, 2, 1)
        linear = np.einsum("kde,ke->kd", precisions, self.means)
        scales = np.diagonal(precisions_cholesky, axis1=1, axis2=2) / (
            self.unit * np.sqrt(2 * np.pi)
        )
        constant = np.log(self.weights) + np.log(scales).sum(axis=1)
        constant -= (linear * self.means).sum(axis=1) / 2
        squares = np.diagonal(precisions, axis1=1, axis2=2) / 2
        return np.column_stack([constant, linear, -squares, -precisions[:, *np.triu_indices(d, 1)]])

    @property
    def parameter_count(self) -> int:
        """The number of free parameters."""
        k, d = self.means.shape
        matrix_size = d * (d + 1) // 2
        covariance_sizes = {
            "full": k * matrix_size,
            "tied": matrix_size,
            "diag": k * d,
            "spherical": k,
        }
        return int(covariance_sizes[self.covariance_type] + k * d + k - 1)

    def compute_bic(self, log_likelihood: float, n_samples: float) -> float:
        """Return the BIC of `n_samples` rows with a mean of `log_likelihood`."""
        return float(-2 * n_samples * log_likelihood + self.parameter_count * np.log(n_samples))


@dataclass(frozen=True, eq=False)
class LogLikelihoodSums:
    """Each mixture's weighted sum of log-likelihoods, and the total weight of the rows."""

    sums: Floats
    weight: float

    def merge(self, other: LogLikelihoodSums) -> LogLikelihoodSums:
        """Return the sums over the rows of both `self` and `other`."""
        return LogLikelihoodSums(self.sums + other.sums, self.weight + other.weight)


def fit_mixture(
    sample: Sample, fits: dict[int, KMeansFit], k: int, covariance_type: str
) -> Mixture:
    """Fit a mixture of `k` Gaussians with `covariance_type`, in sample coordinates.

    It is initialized from `fits[k]`, which is far better than scikit-learn's own initialization.
    """
    from sklearn.mixture import GaussianMixture

    subsample = sample.get_labeled_subsample(fits[k].labels)
    indices, weights = np.arange(len(subsample.points)), subsample.effective_counts
    if np.ptp(weights) or len(indices) < 2:
        # scikit-learn's mixture takes no weights, so rows are repeated in proportion to them.
        row_count = int(np.clip(sample.moments.effective_row_count, 2, get_selection_row_count(k)))
        indices = np.searchsorted(
            np.cumsum(weights), (np.arange(row_count) + 0.5) / row_count * weights.sum()
        )
    points, labels = subsample.points[indices].astype(np.float64), fits[k].labels[indices]
    residual = sample.pca.residual_variance
    total, within = fits[1].inertia + residual or 1.0, fits[max(fits)].inertia + residual
    reg_covar = RELATIVE_REG_COVAR * max(within, RELATIVE_REG_COVAR * total) / points.shape[1]
    reg_covar = max(reg_covar, MIN_REG_COVAR * np.mean(points**2))
    variance = (fits[k].inertia + residual) / points.shape[1] + reg_covar
    identity = np.eye(points.shape[1])
    unit_precisions = {
        "tied": identity,
        "diag": np.ones((k, len(identity))),
        "spherical": np.ones(k),
    }
    precisions = (
        np.tile(identity, (k, 1, 1))
        if covariance_type == "full"
        else unit_precisions[covariance_type]
    )
    sizes = np.bincount(labels, minlength=k) + 1e-3
    model = GaussianMixture(
        k,
        covariance_type=covariance_type,
        reg_covar=reg_covar,
        init_params="random_from_data",
        weights_init=sizes / sizes.sum(),
        means_init=compute_full_centers(sample, fits[k]).astype(np.float64),
        precisions_init=precisions / variance,
        max_iter=MAX_ITERATIONS,
        random_state=0,
    )
    model.fit(points)
    return Mixture(
        covariance_type=covariance_type,
        weights=model.weights_,
        means=model.means_,
        precisions_cholesky=model.precisions_cholesky_,
        shift=sample.shift,
        unit=sample.unit,
        log_likelihood=float(model.lower_bound_),
    )


def _build_columns(scores: Sequence[float]) -> ScoreColumns:
    """Return a column per covariance type and their minimum, from `scores` sorted by (type, k)."""
    table = np.reshape(scores, (len(COVARIANCE_TYPES), -1))
    by_type = {f"gmm_bic_{name}": row for name, row in zip(COVARIANCE_TYPES, table, strict=True)}
    return {"gmm_bic": table.min(axis=0), **by_type}


def _fit_shard(inputs: FittedCriterionInput, shard_index: int) -> list[Mixture]:
    """Fit the mixtures of one shard: one covariance type and a subset of the candidates."""
    type_index, first = divmod(shard_index, TASKS_PER_COVARIANCE)
    sample, fits, k_values = inputs.sample, inputs.fits, inputs.k_values
    return [
        fit_mixture(sample, fits, k, COVARIANCE_TYPES[type_index])
        for k in k_values[first::TASKS_PER_COVARIANCE]
    ]


def _compute_curve(inputs: FittedCriterionInput, *fitted: list[Mixture]) -> Curve:
    """Return the BIC columns of the `fitted` shards on the sample, and the k of the lowest."""
    k_values, mixtures = inputs.k_values, [mixture for shard in fitted for mixture in shard]
    mixtures.sort(
        key=lambda mixture: (COVARIANCE_TYPES.index(mixture.covariance_type), len(mixture.means))
    )
    n_samples = get_bic_sample_size(inputs.sample.moments.effective_row_count, k_values[-1])
    columns = _build_columns(
        [mixture.compute_bic(mixture.log_likelihood, n_samples) for mixture in mixtures]
    )
    return Curve(columns, argmax_k(k_values, -columns["gmm_bic"]), models=mixtures)


@dataclass(frozen=True, eq=False)
class _MixturePolynomials:
    """The log-density polynomials of mixtures with one covariance type, for joint evaluation.

    With the first component subtracted, cross terms cancel unless the type is "full".
    """

    first_components: Floats  # (mixtures, terms)
    component_differences: Floats  # (components, the terms that they need)
    sizes: Ints

    @classmethod
    def from_mixtures(cls, mixtures: list[Mixture], term_count: int | None) -> _MixturePolynomials:
        """Stack `mixtures`, keeping `term_count` terms (None: all) of the differences."""
        polynomials = [mixture.compute_coefficients() for mixture in mixtures]
        return cls(
            first_components=np.array([polynomial[0] for polynomial in polynomials]),
            component_differences=np.vstack(
                [
                    polynomial[:, :term_count] - polynomial[0, :term_count]
                    for polynomial in polynomials
                ]
            ),
            sizes=np.array([len(polynomial) for polynomial in polynomials]),
        )

    def sum_log_likelihoods(self, terms: Floats, weights: Floats) -> Floats:
        """Return each mixture's sum of log-likelihoods over `terms` (terms, n) with `weights`."""
        log_densities = self.component_differences @ terms[: self.component_differences.shape[1]]
        return (
            self.first_components @ (terms @ weights)
            + compute_logsumexp(log_densities, self.sizes) @ weights
        )


@dataclass(frozen=True, eq=False)
class StreamedLikelihoods:
    """One pass that computes the log-likelihood of every mixture on all rows."""

    mixtures: list[Mixture]
    scaler: Scaler
    n_samples: float

    def accumulate(self, batches: Iterable[MaskedBatch]) -> LogLikelihoodSums:
        """Return the log-likelihood sums of `batches`, given in feature space."""
        first, d = self.mixtures[0], len(self.scaler.mean)
        groups = [
            _MixturePolynomials.from_mixtures(
                list(mixtures), term_count=None if covariance_type == "full" else 1 + 2 * d
            )
            for covariance_type, mixtures in groupby(self.mixtures, attrgetter("covariance_type"))
        ]
        sums, total_weight = np.zeros(len(self.mixtures)), 0.0
        step = max(
            MIN_SLICE_ROWS,
            SLICE_TERMS // max(max(group.component_differences.shape) for group in groups),
        )
        for rows in batches:
            weights = np.ones(len(rows.features)) if rows.weights is None else rows.weights
            total_weight += float(weights.sum())
            for start in range(0, len(weights), step):
                span = slice(start, start + step)
                points = self.scaler.transform(rows.features[span])
                terms = _compute_quadratic_terms(divide_by_unit(points - first.shift, first.unit))
                sums += np.concatenate(
                    [group.sum_log_likelihoods(terms, weights[span]) for group in groups]
                )
        return LogLikelihoodSums(sums, total_weight)

    def advance(self, total: LogLikelihoodSums) -> ScoreColumns:
        """Return the BIC columns from the sums over all rows, `total`."""
        pairs = zip(self.mixtures, total.sums / total.weight, strict=True)
        return _build_columns(
            [
                mixture.compute_bic(log_likelihood, self.n_samples)
                for mixture, log_likelihood in pairs
            ]
        )


def _compute_quadratic_terms(points: Floats) -> Floats:
    """Return (terms, n) monomials of `points` (n, d): 1, columns, squares and cross products."""
    x = np.ascontiguousarray(points.T)
    products = (x[i] * x[i + 1 :] for i in range(len(x)))
    return np.vstack([np.ones(len(points)), x, x**2, *products])


def _recompute_on_all_rows(inputs: FittedCriterionInput, curve: Curve) -> StreamedLikelihoods:
    """Return the pass that scores the mixtures of `curve` on all rows."""
    sample = inputs.sample
    return StreamedLikelihoods(curve.models, sample.scaler, sample.moments.effective_row_count)


CRITERION = Criterion(
    _compute_curve,
    replicates=Replicates(
        lambda _: len(COVARIANCE_TYPES) * TASKS_PER_COVARIANCE,
        lambda inputs: inputs,
        _fit_shard,
        needs_fits=True,
    ),
    recompute=_recompute_on_all_rows,
)
