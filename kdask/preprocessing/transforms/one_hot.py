"""One-hot encoding, weighted so that categories do not multiply the clusters.

Any two values of a category are perfectly separated, so at full weight it splits every cluster
into one part per value. A column's weight therefore grows with its association with other
categorical columns. Without any, it can decide a borderline row's cluster, but creates none.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kdask.core.batch import Batch
from kdask.core.errors import DataError
from kdask.core.formatting import format_quoted
from kdask.core.privacy import MIN_GROUP_ROWS
from kdask.core.types import Floats, Ints
from kdask.preprocessing.transforms.base import Names, PreprocessingConfig, Transform
from kdask.preprocessing.units import compute_covered_lengths

if TYPE_CHECKING:
    import pyarrow as pa

# The most frequent values each get a feature. Other values, and missing ones, are all zeros.
MAX_CATEGORIES = 32
# Categories are saved with the result, so one with fewer than MIN_GROUP_ROWS rows gets no feature.
# In a smaller table than this, the saved centers themselves average fewer rows than that.
MIN_PRIVATE_ROWS = 80
# The minimum distance between categories, as a fraction of the length that a numeric column covers.
MIN_DISTANCE = 0.02
# The same without numeric columns, as a fraction of the maximum distance.
MIN_CATEGORICAL_DISTANCE = 0.05
# Cohen's medium effect. Without numeric columns, it gives a column full weight.
MEDIUM_ASSOCIATION = 0.3
# Beside numeric columns, this association gives full weight.
STRONG_ASSOCIATION = 0.7
# From this Cramér's V on, one column is a function of the other, as a country is of a city.
NESTED_ASSOCIATION = 0.97
# This many associated columns are a structure of their own, such as a survey.
MIN_ASSOCIATED_COLUMNS = 4
# Enough rows to measure association to about 0.02.
ASSOCIATION_ROWS = 4096
# Text such as "007" or "1.10", which is not how a program writes the numbers 7 and 1.1.
ZERO_PADDED = re.compile(r"\s*(0\d+|\d*\.\d+0)\s*")


@dataclass(frozen=True, eq=False)
class OneHot(Transform):
    """Appends a feature for each value of each category, and weights those and binary columns."""

    categories: Mapping[str, Sequence[str]]
    weights: Floats  # of every output feature; 1 for the numeric columns

    @classmethod
    def fit(cls, sample: Batch, config: PreprocessingConfig) -> Self | None:
        if not config.categorical_columns and not config.binary_indices:
            return None
        categories, values, encoded, owners = _encode_sample(
            sample, config.binary_indices, config.categorical_columns
        )
        weights, numbers = np.ones(values.shape[1]), np.delete(values, encoded, axis=1)
        if len(values) > 1:
            associations = _compute_associations(values[:, encoded], owners)
            distances = _compute_distances(*associations, numbers, config.standardize)
            # Two categories differ in two features, and yes from no in one.
            is_binary = encoded < sample.features.shape[1]
            weights[encoded] = distances[owners] / np.where(is_binary, 1, np.sqrt(2))
        return cls(categories, weights)

    def __call__(self, batch: Batch) -> Batch:
        n, start = batch.features.shape
        values = np.zeros((n, len(self.weights)), batch.features.dtype)
        values[:, :start] = batch.features
        for name, categories in self.categories.items():
            assert batch.metadata_columns is not None
            codes = _encode_categories(name, batch.metadata_columns[name], categories)
            rows = np.flatnonzero(codes >= 0)
            values[rows, start + codes[rows]] = 1
            start += len(categories)
        values *= self.weights
        return replace(batch, features=values)

    def inverse_transform(self, values: Floats) -> Floats:
        """Return the numeric columns, then the fraction of rows in each category."""
        return values / self.weights

    def get_feature_names(self, names: Names) -> Names:
        added = [
            name if list(categories) == ["true"] else f"{name}={category}"
            for name, categories in self.categories.items()
            for category in categories
        ]
        numbers = names or map(str, range(len(self.weights) - len(added)))
        return (*numbers, *added) if added else names


def find_associated_categories(
    sample: Batch, binary_indices: Sequence[int], names: Sequence[str]
) -> list[int | str]:
    """Return those of `binary_indices` and `names` that are each associated with two others."""
    columns: list[int | str] = [*binary_indices, *names]
    if len(columns) < MIN_ASSOCIATED_COLUMNS:
        return []
    binary = replace(sample, features=sample.features[:, binary_indices])
    _, values, _, owners = _encode_sample(binary, range(len(binary_indices)), names)
    if len(values) < 2:
        return []
    cramers_v, cohens_w = _compute_associations(values, owners)
    is_associated = (cohens_w >= MEDIUM_ASSOCIATION) & (cramers_v < NESTED_ASSOCIATION)
    is_partner = is_associated.sum(axis=1) >= 2
    if is_partner.sum() < MIN_ASSOCIATED_COLUMNS:
        return []
    return [columns[index] for index in np.flatnonzero(is_partner)]


def _encode_sample(
    sample: Batch, binary_indices: Sequence[int], names: Sequence[str]
) -> tuple[dict[str, list[str]], Floats, Ints, Ints]:
    """One-hot encode the columns `names` of `sample`, with unit weights.

    Returns the categories, the finite encoded rows, the indices of the indicator features, and
    each indicator's index among `binary_indices` followed by `names`.
    """
    table: pa.Table = sample.metadata_columns
    categories = {name: _list_frequent_values(table[name]) for name in names}
    width, counts = sample.features.shape[1], [len(values) for values in categories.values()]
    head = Batch(
        0, sample.features[:ASSOCIATION_ROWS], None, None, table and table[:ASSOCIATION_ROWS]
    )
    values = OneHot(categories, np.ones(width + sum(counts)))(head).features
    encoded = np.array([*binary_indices, *range(width, values.shape[1])], np.intp)
    sizes = [1] * len(binary_indices) + counts
    values = values[np.isfinite(values).all(axis=1)].astype(np.float64)
    return categories, values, encoded, np.repeat(np.arange(len(sizes)), sizes)


def _list_frequent_values(column: "pa.ChunkedArray") -> list[str]:
    """Return the values of a sampled `column` that get a feature, sorted; `[""]` if none do."""
    counted = column.cast("string").drop_null().value_counts().to_pylist()
    counted.sort(key=lambda item: (-item["counts"], item["values"]))
    min_count = MIN_GROUP_ROWS if len(column) >= MIN_PRIVATE_ROWS else 1
    frequent = [item for item in counted if item["counts"] >= min_count]
    values = [item["values"] for item in frequent[:MAX_CATEGORIES]] or [""]
    return ["true"] if column.type == "bool" else sorted(values)


def _encode_categories(name: str, column: "pa.ChunkedArray", categories: Sequence[str]) -> Ints:
    """Return each row's index in `categories`, or -1, whatever type the column has now.

    Equal text matches first, then trimmed text, then an equal number or boolean, because readers
    infer types: the category "1.0" may arrive as the number 1, and "TRUE" as a boolean.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    text, fitted = column.cast(pa.string()), pa.array(categories, pa.string())
    is_text = column.type == pa.string() or pa.types.is_dictionary(column.type)
    codes = pc.index_in(text, fitted) if is_text else pa.nulls(len(text), pa.int32())
    if codes.null_count == text.null_count:
        return np.asarray(codes.fill_null(-1))
    fitted_numbers = _parse_category_values(fitted)
    indices_by_key: dict[str | float, list[int]] = {}
    for index, (category, number) in enumerate(zip(categories, fitted_numbers, strict=True)):
        indices_by_key.setdefault(category.strip() if number is None else number, []).append(index)
    unmatched = text.filter(codes.is_null()).drop_null().unique()
    unmatched_codes = []
    for value, number in zip(unmatched.to_pylist(), _parse_category_values(unmatched), strict=True):
        indices = indices_by_key.get(value.strip() if number is None else number, [])
        if len(indices) > 1 and not is_text:
            raise DataError(
                f"Column {name!r} has type {column.type}, and its value {value} matches the fitted "
                f"categories {format_quoted(categories[i] for i in indices)}. Read the column as "
                "text."
            )
        if len(indices) > 1 or (None in fitted_numbers and ZERO_PADDED.fullmatch(value)):
            indices = [i for i in indices if categories[i].strip() == value.strip()]
        unmatched_codes.append(indices[0] if indices else None)
    fallback = pa.array(unmatched_codes, pa.int32()).take(pc.index_in(text, unmatched))
    return np.asarray(pc.coalesce(codes, fallback).fill_null(-1))


def _parse_category_values(text: Any) -> list[float | None]:
    """Return the number that each string spells, with booleans as 0 and 1, or None."""
    from kdask.io.tables.numeric_text import parse_unformatted_numbers, replace_booleans

    numbers = parse_unformatted_numbers(replace_booleans(text)).to_pylist()
    # Above 2**53, different integers round to one float.
    return [number if number is not None and abs(number) < 2**53 else None for number in numbers]


def _compute_associations(indicators: Floats, owners: Ints) -> tuple[Floats, Floats]:
    """Return Cramér's V and Cohen's w between categorical columns, less what chance gives.

    `indicators` is (n, m), and `owners`, (m,), has the index of each one's column.
    """
    n, fractions = len(indicators), indicators.mean(axis=0) - indicators.min(axis=0)
    member = (owners == np.arange(owners.max() + 1)[:, None]).astype(np.float64)
    sizes = member.sum(axis=1)
    # A binary column stands for both of its values.
    scale = np.where(sizes[owners] == 1, indicators.var(axis=0), fractions)
    residuals = (indicators - indicators.mean(axis=0)) / np.sqrt(np.maximum(scale, 1 / n**2))
    freedom = np.maximum(sizes - 1, 1)
    phi_squared = member @ (residuals.T @ residuals / n) ** 2 @ member.T
    by_chance = np.outer(freedom, freedom)
    excess = np.maximum(phi_squared - (by_chance + 3 * np.sqrt(2 * by_chance)) / n, 0)
    # Binary columns that are never both set are the dummies of one category.
    is_set = member @ (indicators > indicators.min(axis=0)).T
    excess[(is_set @ is_set.T == 0) | np.eye(len(sizes), dtype=bool)] = 0
    return np.sqrt(np.minimum(excess / np.minimum.outer(freedom, freedom), 1)), np.sqrt(excess)


def _compute_distances(
    cramers_v: Floats, cohens_w: Floats, numbers: Floats, standardize: bool
) -> Floats:
    """Return the distance between the values of each categorical column, beside `numbers`."""
    spreads = numbers.std(axis=0)
    if not spreads.any():
        return np.clip(cramers_v.max(axis=1) / MEDIUM_ASSOCIATION, MIN_CATEGORICAL_DISTANCE, 1)
    numbers, spreads = numbers[:, spreads > 0], spreads[spreads > 0]
    units = spreads if standardize else 1.0
    minimum = MIN_DISTANCE * np.median(compute_covered_lengths(numbers) / units)
    # Two associated categories may still only split the numbers' clusters, so the second largest
    # association counts. At full weight, values are as far apart as the modes of a bimodal column.
    second = np.sort(np.pad(cohens_w, ((0, 0), (2, 0))), axis=1)[:, -2]
    strength = np.minimum(second / STRONG_ASSOCIATION, 1) ** 2
    return np.maximum(2 * np.median(spreads / units) * strength, minimum)
