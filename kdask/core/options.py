"""The options of a run and their limits, validated before any data is read."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from numbers import Integral, Real
from secrets import randbits
from typing import Any, Literal


@dataclass(frozen=True)
class CriterionCaption:
    """The text that describes one criterion in the summary, the report and plots."""

    title: str
    description: str  # what the criterion measures
    axis_label: str = "higher is better"  # label of the plot's y axis
    column: str | None = None  # of `Recommendation.scores`, if not the criterion's own name


# Each key names a module of `kdask.metrics.criteria`, imported only when a run needs it.
CRITERIA = {
    "separation": CriterionCaption(
        "Separation", "Number of modes separated by density valleys", "separate groups (dotted: k)"
    ),
    "quality": CriterionCaption("Quality", "Weighted sum of five validity indices"),
    "modularity": CriterionCaption("Modularity", "Agreement with the nearest-neighbor graph"),
    "valley_depth": CriterionCaption(
        "Valley depth", "Boundary density relative to peak density", "lower is better"
    ),
    "elbow": CriterionCaption("Elbow", "Sharpest bend in the inertia curve", "inertia", "inertia"),
    "silhouette": CriterionCaption("Silhouette", "Distance to own versus nearest other cluster"),
    "gap": CriterionCaption("Gap statistic", "Inertia relative to uniform reference data"),
    "prediction_strength": CriterionCaption(
        "Prediction strength", "Agreement between fits on two random halves"
    ),
    "calinski_harabasz": CriterionCaption(
        "Calinski-Harabasz", "Between-cluster over within-cluster variance"
    ),
    "davies_bouldin": CriterionCaption(
        "Davies-Bouldin", "Mean similarity to the most similar cluster", "lower is better"
    ),
    "bic": CriterionCaption(
        "BIC", "Spherical Gaussians with one shared variance", "lower is better"
    ),
    "approx_bic": CriterionCaption(
        "Approximate BIC", "BIC from inertia alone, for comparison", "lower is better"
    ),
    "gmm_bic": CriterionCaption(
        "Mixture BIC", "Gaussian mixtures with four covariance types", "lower is better"
    ),
}
DEFAULT_CRITERIA = tuple(name for name in CRITERIA if name != "gmm_bic")
CHOICES = {
    "metric": ("euclidean", "cosine"),
    "missing": ("raise", "drop", "impute"),
    "unwritten": ("raise", "drop", "keep"),
    "gap_box": ("pca", "plain"),
    "gap_rule": ("globalSEmax", "globalmax", "firstSEmax", "firstmax", "Tibs2001SEmax"),
}

# The criteria and the k grid reach MAX_K. Larger candidates are fitted hierarchically.
MAX_K, MAX_LARGE_K = 1_000, 100_000
MAX_LARGE_CANDIDATES = 32
MAX_COLUMNS = 16_384
MAX_COMPONENTS = 1_024
# Sum of the candidates × columns: this many float64 center values take 400 MB.
MAX_CENTER_VALUES = 50_000_000
# The same for the candidates above MAX_K, which are fitted one at a time: 100,000 × 1,024 and more.
MAX_LARGE_CENTER_VALUES = 110_000_000
# Sum of the candidates × columns², for gmm_bic: its full covariances then take 500 MB.
MAX_COVARIANCE_VALUES = 20_000_000
# The largest k of the initial grid when `k_values` is None.
DEFAULT_MAX_K = 20
# Levels of nested clusters. Each takes two passes, and usually multiplies k by 3 or more.
MAX_DEPTH = 8
# The silhouette's cost grows with the square of its rows.
MAX_SILHOUETTE_ROWS = 16_384

type RowCount = int | Literal["all"] | None


@dataclass(frozen=True)
class Options:
    """The arguments of `kdask.recommend` that can change the result, apart from the data."""

    k_values: tuple[int, ...] | None = None
    criteria: tuple[str, ...] = DEFAULT_CRITERIA
    random_state: int = 0
    standardize: bool | None = None
    log: tuple[str | int, ...] | bool | None = None
    normalize: str | Literal[False] | None = None
    period: tuple[tuple[str | int, float], ...] | None = None
    reduce: int | None = None
    feature_dim: str | int | tuple[str | int, ...] | None = None
    id_column: str | None = None
    describe: tuple[str, ...] | None = None
    metric: str = "euclidean"
    min_cluster_size: int | None = None
    missing: str = "raise"
    unwritten: str = "raise"
    silhouette_rows: int = 3_000
    gap_references: int = 8
    gap_rows: RowCount = None
    gap_box: str = "pca"
    gap_rule: str = "globalSEmax"
    strength_splits: int = 3
    strength_rows: RowCount = None
    depth: int = 1

    def __post_init__(self) -> None:
        """Validate every field and normalize it to built-in types."""
        for name, allowed in CHOICES.items():
            if not _is_one_of(getattr(self, name), allowed):
                raise ValueError(f"{name} must be one of {allowed}, not {getattr(self, name)!r}.")
        if not (self.standardize is None or _is_boolean(self.standardize)):
            raise TypeError(
                f"standardize must be True or False, or None, not {self.standardize!r}."
            )
        if not (self.normalize is False or _is_one_of(self.normalize, (None, "counts", "zscore"))):
            raise ValueError(
                f"normalize must be 'counts', 'zscore', False or None, not {self.normalize!r}."
            )
        if not isinstance(self.id_column, str | None):
            raise TypeError(f"id_column must be a column's name or None, not {self.id_column!r}.")
        normalized: dict[str, Any] = {
            "k_values": None if self.k_values is None else _parse_k_values(self.k_values),
            "criteria": _parse_criteria(self.criteria),
            "standardize": None if self.standardize is None else bool(self.standardize),
            "log": bool(self.log) if _is_boolean(self.log) else _parse_columns("log", self.log),
            "period": _parse_periods(self.period),
            "describe": _parse_columns("describe", self.describe, allow_indices=False),
        }
        if axes := _parse_columns("feature_dim", self.feature_dim):
            normalized["feature_dim"] = axes if len(axes) > 1 else axes[0]
        if self.random_state is None:
            object.__setattr__(self, "random_state", randbits(32))
        for name, low, high, keywords in (
            ("random_state", 0, 2**63 - 1, ()),
            ("depth", 1, MAX_DEPTH, ()),
            ("reduce", 1, MAX_COMPONENTS, (None,)),
            ("min_cluster_size", 1, None, (None,)),
            ("silhouette_rows", 10, MAX_SILHOUETTE_ROWS, ()),
            ("gap_references", 2, 1_000, ()),
            ("gap_rows", 10, None, (None, "all")),
            ("strength_splits", 1, 1_000, ()),
            ("strength_rows", 10, None, (None, "all")),
        ):
            if not _is_one_of(getattr(self, name), keywords):
                normalized[name] = _parse_integer(name, getattr(self, name), low, high, keywords)
        for name, value in normalized.items():
            object.__setattr__(self, name, value)

    @property
    def selects_by_vote(self) -> bool:
        """Whether k is the most frequent pick of `criteria`, as it is without "separation"."""
        return "separation" not in self.criteria

    @property
    def small_k_values(self) -> tuple[int, ...] | None:
        """The candidates up to `MAX_K`, or only 1 if there are none. None if `k_values` is."""
        return self.k_values and (tuple(k for k in self.k_values if k <= MAX_K) or (1,))

    @property
    def large_k_values(self) -> tuple[int, ...]:
        """The candidates above `MAX_K`."""
        return tuple(k for k in self.k_values or () if k > MAX_K)

    def check_size(self, n_features: int) -> None:
        """Raise `ValueError` if the candidates' parameters in `n_features` exceed the limits."""
        covariance_value_count = (
            sum(self.small_k_values or range(DEFAULT_MAX_K + 1)) * n_features**2
        )
        if "gmm_bic" in self.criteria and covariance_value_count > MAX_COVARIANCE_VALUES:
            raise ValueError(
                f"gmm_bic's covariances would hold {covariance_value_count:,} values (the sum of "
                f"k_values × {n_features:,}² columns), and the limit is {MAX_COVARIANCE_VALUES:,}. "
                "Pass fewer k_values, or reduce=50 to cluster the leading components."
            )
        small_k_sum = sum(self.small_k_values or ())
        for k_sum, limit, advice in (
            (small_k_sum, MAX_CENTER_VALUES, "Pass fewer k_values, such as range(10, 401, 10)"),
            (sum(self.large_k_values), MAX_LARGE_CENTER_VALUES, "Lower k, or pass reduce=256"),
        ):
            if k_sum * n_features > limit:
                raise ValueError(
                    f"The candidates' centers would hold {k_sum * n_features:,} values ({k_sum:,} "
                    f"centers × {n_features:,} columns), and the limit is {limit:,}. {advice}."
                )


def _is_one_of(value: Any, keywords: tuple[str | None, ...]) -> bool:
    """Return whether `value` is a string or None that occurs in `keywords`."""
    return isinstance(value, str | None) and value in keywords


def _is_boolean(value: Any) -> bool:
    """Return whether `value` is a Python or NumPy Boolean."""
    # Comparing the type's name avoids the cost of importing NumPy.
    return type(value).__name__ == "bool"


def _parse_columns(name: str, value: Any, *, allow_indices: bool = True) -> tuple[Any, ...] | None:
    """Return `value`, one or several columns given for the option `name`, as a tuple."""
    if value is None:
        return None
    columns = list(value) if _is_iterable(value) and not isinstance(value, str) else [value]
    for column in columns:
        is_index = isinstance(column, Integral) and not _is_boolean(column)
        if not (isinstance(column, str) or (allow_indices and is_index)):
            expected = "names or positions" if allow_indices else "names"
            raise TypeError(f"{name} takes {expected}, not {column!r}.")
    return tuple(str(column) if isinstance(column, str) else int(column) for column in columns)


def _parse_periods(value: Any) -> tuple[tuple[str | int, float], ...] | None:
    """Return a mapping from column to period, or its saved pairs, as a tuple of pairs."""
    if value is None:
        return None
    pairs = list(value.items()) if isinstance(value, Mapping) else value
    if not isinstance(pairs, list | tuple) or not all(isinstance(p, list | tuple) for p in pairs):
        raise TypeError(f"period must map columns to lengths, as {{'hour': 24}}, not {value!r}.")
    for column, length in pairs:
        if not isinstance(length, Real) or not 0 < float(length) < float("inf"):
            raise ValueError(f"period[{column!r}] must be a positive number, not {length!r}.")
    columns = _parse_columns("period", [column for column, _ in pairs]) or ()
    return tuple(zip(columns, (float(length) for _, length in pairs), strict=True)) or None


def _is_iterable(value: Any) -> bool:
    """Return whether `value` can be iterated."""
    # A NumPy array of no dimensions has `__iter__`, which raises.
    return isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0


def _parse_integer(
    name: str, value: Any, low: int, high: int | None, keywords: Iterable[Any] = ()
) -> int:
    """Return `value` of the option `name` as an int from `low` to `high` (None: unbounded).

    `keywords` are the option's other valid values, which the error message lists.
    """
    if isinstance(value, bool) or not isinstance(value, Integral):
        alternatives = "".join(f" or {word!r}" for word in keywords)
        raise TypeError(f"{name} must be an integer{alternatives}, not {value!r}.")
    number = int(value)
    if number < low or (high is not None and number > high):
        bounds = f"at least {low}" if high is None else f"from {low} to {high:,}"
        raise ValueError(f"{name} must be {bounds}, not {number:,}.")
    return number


def _parse_k_values(k_values: Any) -> tuple[int, ...]:
    """Return `k_values` as a sorted tuple of unique, valid integers."""
    if isinstance(k_values, Integral):
        k_values = [k_values]
    if isinstance(k_values, str) or not _is_iterable(k_values):
        raise TypeError(
            f"k_values must list the candidates, such as range(1, 21), or be one integer, not "
            f"{k_values!r}."
        )
    # The slice makes an endless iterator fail on its first value past the limit.
    unique_k_values = {
        _parse_integer("Each of k_values", k, 1, MAX_LARGE_K)
        for k in islice(k_values, MAX_LARGE_K + 1)
    }
    if (large_count := sum(k > MAX_K for k in unique_k_values)) > MAX_LARGE_CANDIDATES:
        raise ValueError(
            f"k_values has {large_count:,} candidates above {MAX_K:,}, and the limit is "
            f"{MAX_LARGE_CANDIDATES}, because each one takes its own passes over the data."
        )
    if not unique_k_values:
        raise ValueError("k_values is empty. Give candidates such as range(1, 21), or None.")
    return tuple(sorted(unique_k_values))


def _parse_criteria(names: Any) -> tuple[str, ...]:
    """Return the criterion or criteria in `names` as a tuple in the order of `CRITERIA`."""
    requested = list(names) if _is_iterable(names) and not isinstance(names, str) else [names]
    if not requested or not all(_is_one_of(name, tuple(CRITERIA)) for name in requested):
        raise ValueError(f"criteria must name one or more of {tuple(CRITERIA)}, not {requested}.")
    return tuple(name for name in CRITERIA if name in requested)


def is_selection_option(name: str) -> bool:
    """Return whether the option `name` concerns only the choice of k, unlike preprocessing."""
    return name.startswith(
        ("k_values", "criteria", "depth", "min_cluster_size", "gap_", "strength_")
    )
