"""Conversion of input columns to the columns of the stored sample."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from kdask.core.privacy import MIN_GROUP_ROWS
from kdask.core.types import Floats
from kdask.preprocessing.names import CATEGORY, CODE, match_name
from kdask.preprocessing.preprocessor import Preprocessor
from kdask.result.stored_sample import MISSING, SampleColumn
from kdask.sampling.priority import SampledRows

# With more clustered numeric columns than this, profiles show the centers instead of medians.
MAX_ARRAY_COLUMNS, MAX_TABLE_COLUMNS = 100, 250
# Categories with fewer rows are pooled. In a small sample the limit is MIN_GROUP_ROWS.
MIN_CATEGORY_ROWS, SMALL_SAMPLE_ROWS = 10, 500
MAX_CATEGORIES = 200
POOLED_CATEGORY = "(other)"
RATING_NAME = r"\b(rating|score|satisfaction|stars|likert|nps)\b"
# Fewer values cannot show whether their frequencies change smoothly.
MIN_RATING_LEVELS, UNIFORMITY_P_VALUE = 4, 0.01
MAX_TEXT_LENGTH, MAX_CATEGORY_LENGTH = 500, 100


def extract_columns(
    rows: SampledRows, preprocessor: Preprocessor, feature_names: tuple[str, ...], is_table: bool
) -> tuple[SampleColumn, ...]:
    """Return the clustered numeric columns, followed by the clustered and described others.

    Text and ID columns are included only if `describe` names them.
    """
    indices = {name: index for index, name in enumerate(feature_names)}
    selected = (
        range(len(feature_names))
        if preprocessor.selected_indices is None
        else preprocessor.selected_indices
    )
    numeric = [feature_names[index] for index in selected] if feature_names else []
    if len(numeric) > (MAX_TABLE_COLUMNS if is_table else MAX_ARRAY_COLUMNS):
        numeric = []
    logged = set(preprocessor.logged)
    columns = [
        _convert_numbers(name, rows.rows[:, indices[name]], clustered=True, logged=name in logged)
        for name in numeric
    ]
    attributes = () if rows.metadata_columns is None else rows.metadata_columns.column_names
    categorical = [name for name in preprocessor.clustered if name in attributes]
    for name in [*categorical, *preprocessor.described[:MAX_TABLE_COLUMNS]]:
        if rows.metadata_columns is not None and name in attributes:
            values = rows.metadata_columns[name].to_pandas()
        elif name in indices and name not in numeric:
            values = pd.Series(rows.rows[:, indices[name]])
        else:
            continue
        columns.append(_convert_column(name, values, preprocessor.roles[name], name in categorical))
    return tuple(columns)


def _convert_column(name: str, values: pd.Series[Any], role: str, clustered: bool) -> SampleColumn:
    """Return `values` as the kind of column that its `role` implies."""
    is_string = pd.api.types.infer_dtype(values) == "string"
    is_rating = role == "category" and not clustered and _is_rating(name, values)
    if is_rating or (role in ("clustered", "number", "yes/no", "constant") and not is_string):
        return _convert_numbers(name, values.astype(np.float64).to_numpy(), clustered=clustered)
    if clustered or role in ("category", "yes/no", "constant", "empty"):
        return _convert_categories(name, values, clustered=clustered)
    if role == "code":
        column = _convert_categories(name, values, clustered=False)
        if not column.pooled or len(column.categories) > 1:
            return column
    codes, distinct = pd.factorize(values)
    strings = tuple(_format_value(value)[:MAX_TEXT_LENGTH] for value in distinct)
    return SampleColumn(name, "text" if role == "text" else "id", False, codes, strings)


def _is_rating(name: str, values: pd.Series[Any]) -> bool:
    """Return whether a column of a few numbers is an ordered scale, and not a set of codes.

    Unless its name decides, it is a scale if it has consecutive integers whose frequencies are not
    uniform and change smoothly.
    """
    if not pd.api.types.is_numeric_dtype(values) or match_name(f"{CATEGORY}|{CODE}", name):
        return False
    if match_name(RATING_NAME, name):
        return True
    distinct, counts = np.unique(values.dropna().to_numpy(np.float64), return_counts=True)
    if len(distinct) < MIN_RATING_LEVELS or (np.diff(distinct) != 1).any():
        return False
    statistic = ((counts - counts.mean()) ** 2).sum() / counts.mean()
    is_uniform = chdtrc(len(counts) - 1, statistic) > UNIFORMITY_P_VALUE
    # A single peak or trough has a total variation of at most twice the range.
    return bool(not is_uniform and np.abs(np.diff(counts)).sum() <= 2 * np.ptp(counts))


def _convert_numbers(
    name: str, values: Floats, *, clustered: bool, logged: bool = False
) -> SampleColumn:
    """Return a numeric column, which is boolean if its values are exactly 0 and 1."""
    finite = values[np.isfinite(values)]
    is_boolean = ((finite == 0) | (finite == 1)).all() and finite.any() and not finite.all()
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    exact = narrow if np.array_equal(narrow, values, equal_nan=True) else values.copy()
    kind: Any = "boolean" if is_boolean else "number"
    return SampleColumn(name, kind, clustered, exact, logged=logged)


def _convert_categories(name: str, values: pd.Series[Any], *, clustered: bool) -> SampleColumn:
    """Return a categorical column in order of descending frequency, with rare values pooled."""
    codes, distinct = pd.factorize(values, sort=True)
    counts = np.bincount(codes[codes != MISSING], minlength=len(distinct))
    order = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
    min_count = MIN_CATEGORY_ROWS if len(codes) >= SMALL_SAMPLE_ROWS else MIN_GROUP_ROWS
    frequent = order[counts[order] >= min_count]
    categories = [_format_value(value)[:MAX_CATEGORY_LENGTH] for value in distinct[frequent]]
    # MISSING is -1, so it indexes the appended element.
    new_codes = np.append(np.full(len(distinct), len(frequent), np.int16), np.int16(MISSING))
    new_codes[frequent] = np.arange(len(frequent))
    if pooled := len(frequent) < len(distinct):
        categories.append(POOLED_CATEGORY)
    return SampleColumn(
        name, "category", clustered, new_codes[codes], tuple(categories), pooled=pooled
    )


def _format_value(value: Any) -> str:
    """Return a category or an ID as a string."""
    # pandas converts an integer column with missing values to float.
    is_integer = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if is_integer else value)
