"""Each column's role, from its sampled values. A name only breaks a tie that they leave."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kdask.core.types import Floats, Ints
from kdask.preprocessing import distributions, names
from kdask.preprocessing.names import match_name
from kdask.preprocessing.summary import Reason, Role

if TYPE_CHECKING:
    import pyarrow as pa

# Up to this many distinct numbers may be a category; up to the second, as coarse as yes or no.
LOW_CARDINALITY, COARSE_CARDINALITY = 12, 3
# Text with more distinct values than this is a category only if each has this many rows.
MAX_CATEGORIES, ROWS_PER_CATEGORY = 50, 10
# The fraction of values that must be distinct or fit a pattern, since exports have exceptions.
NEARLY_ALL = 0.9
# Dependence is tested on at most this many other columns.
MAX_PARTNERS = 64
# With this rank correlation, the order of a column's values has a meaning, as that of codes lacks.
MIN_TREND = 0.3
# Two ranges are alike if their ends differ by less than this fraction of the length.
MAX_RANGE_OFFSET = 0.1
# With this fraction of rows at one value, a column splits the rows as a yes/no column does.
MIN_CONSTANT_FRACTION = 0.8
# 1990 to 2040 in spreadsheet days, and 1990 to 2100 in Unix seconds, down to nanoseconds.
TIME_RANGES = [(32_874, 51_136), *((6.3e8 * 1000**i, 4.1e9 * 1000**i) for i in range(4))]
# Text of this many words is a sentence, not a label.
SENTENCE_WORDS = 6
DATE_PATTERN = (
    r"^\s*(\d{4}[-/.]\d\d?([-/.]\d\d?|$)|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?:\d\d"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ,]+\d{2,4}|[A-Za-z]{3,9}\.? \d\d?,? \d{4})"
)


class Inference(NamedTuple):
    """A role, its reason, and whether the opposite treatment is also plausible."""

    role: Role
    reason: Reason
    is_ambiguous: bool = False

    @property
    def is_clustered(self) -> bool:
        """Whether the column is clustered, as a number or as a category."""
        return self.role == "clustered" or self.reason == "categorical"


def infer_numeric_roles(
    labels: list[str | None], values: Floats, extremes: Floats, row_indices: Ints
) -> list[Inference]:
    """Return the role of each column of `values`, (n, d), whose exact `extremes` are (d, 2)."""
    columns = list(zip(labels, values.T, extremes, strict=True))
    results = [infer_marginal_role(*column, row_indices) for column in columns]
    reasons = np.array([result.reason for result in results], str)
    is_measured, is_discrete = reasons == "measurement", reasons == "few_values"
    is_tied = np.isin(reasons, ("few_values", "mostly_constant", "code_distribution", "time_range"))
    # Codes also depend on each other, as store and region do, so measurements are preferred.
    is_partner = is_measured | is_discrete if is_measured.sum() > 1 else is_measured | is_tied
    partners = np.flatnonzero(is_partner)[:: 1 + is_partner.sum() // MAX_PARTNERS]
    tested = [index for index, item in enumerate(results) if is_tied[index] or item.is_ambiguous]
    bins = distributions.bin_quantiles(values[:, partners if tested else []])
    for index in tested:
        name, column, result = labels[index], values[:, index], results[index]
        is_used = (partners != index) & (is_discrete[index] | ~is_discrete[partners])
        others = bins[:, is_used if is_used.any() else partners != index]
        distinct, groups, counts = np.unique(column, return_inverse=True, return_counts=True)
        if not is_discrete[index]:
            groups = distributions.bin_quantiles(column[:, None]).ravel().astype(np.intp)
        is_dependent = distributions.is_dependent(groups, others)
        is_named = match_name(names.DATE if result.role == "date" else names.CODE, name)
        is_optional = is_discrete[index] or result.reason == "mostly_constant"
        is_coarse = np.isfinite(distinct).sum() <= COARSE_CARDINALITY
        # Measurements with this column's range, as one of several scores from 0 to 100 has.
        offsets = abs(extremes[is_measured] - extremes[index]).max(axis=1)
        is_alike = (offsets < MAX_RANGE_OFFSET * np.ptp(extremes[index])).any()
        if is_discrete[index] and (is_named or match_name(names.CATEGORY, name)):
            result = Inference("category", "name", is_dependent)
        elif is_named and not (is_dependent and is_measured[index]):
            role = "code" if result.role == "number" else result.role
            result = Inference(role, "name", is_dependent or bool(is_measured[index]))
        elif is_coarse and is_measured.sum() > is_discrete.sum():
            continue
        elif is_dependent:
            has_trend = (abs(np.corrcoef(groups, others.T)[0, 1:]) >= MIN_TREND).any()
            is_ambiguous = result.role in ("code", "date") and not has_trend
            result = Inference("clustered", "dependent", is_ambiguous)
        elif is_discrete[index] and distributions.has_separate_modes(distinct, counts):
            result = Inference("clustered", "modes")
        elif is_optional:
            result = result if is_measured.sum() > 1 else Inference("clustered", "measurement")
        elif result.reason == "code_distribution" and not is_alike:
            result = result._replace(is_ambiguous=True)
        else:
            result = Inference("clustered", "measurement", result.reason != "code_distribution")
        results[index] = result
    return results


def infer_marginal_role(
    name: str | None, values: Floats, extremes: Floats, row_indices: Ints
) -> Inference:
    """Return the role that one column's `values` suggest without regard to other columns."""
    (low, high), is_finite = extremes, np.isfinite(values)
    if low >= high or not is_finite.any():
        return Inference("constant" if low == high else "empty", "single_value")
    distinct, counts = np.unique(values[is_finite], return_counts=True)
    row_count, is_integer = int(counts.sum()), not (distinct % 1).any()
    # A placeholder for no date, such as 0 or 99991231, may be at each end.
    inner = distinct[1:-1] if len(distinct) > 4 else distinct
    is_time = any(start < inner[0] and inner[-1] < stop for start, stop in TIME_RANGES)
    is_unique = len(distinct) > NEARLY_ALL * row_count
    if is_integer and distributions.spells_dates(inner):
        return Inference("date", "date_digits")
    if is_integer and ((low, high) in ((0, 1), (1, 2)) or distinct.tolist() == [-1, 1]):
        return Inference("yes/no", "two_values")
    if is_unique and match_name(f"{names.ROW_NUMBER}|{names.ID}" if is_integer else r"\bid$", name):
        return Inference("id", "name")
    # Serial numbers may be too long for a float to tell apart.
    if 2**53 < low < 2**64 and high - low < low / 10**6:
        return Inference("id", "serial")
    is_discrete = len(distinct) <= min(LOW_CARDINALITY, row_count / ROWS_PER_CATEGORY)
    if is_discrete or (is_integer and high - low < LOW_CARDINALITY):
        return Inference("category", "few_values")
    if counts.max() >= MIN_CONSTANT_FRACTION * row_count and not is_time:
        return Inference("number", "mostly_constant")
    if len(distinct) < 2 or not (is_integer or is_time) or high - low >= 2**63:
        return Inference("clustered", "measurement")
    if is_integer and distributions.is_serial(distinct, row_count):
        return Inference("id", "serial")
    if distributions.is_row_counter(values[is_finite], row_indices[is_finite]):
        return Inference("id" if is_unique else "code", "serial")
    if distributions.has_code_distribution(distinct, counts):
        if (np.diff(values[np.argsort(row_indices)]) > 0).all() and not is_time:
            return Inference("id", "serial")
        role: Role = "id" if is_unique else "code" if high >= 100 else "number"
        return Inference("date" if is_time else role, "code_distribution")
    if is_time:
        return Inference("date", "time_range")
    has_fixed_width = inner[0] >= 10_000 and len(f"{inner[0]:.0f}") == len(f"{inner[-1]:.0f}")
    if match_name(names.CODE, name):
        return Inference("id" if is_unique else "code", "measurement", True)
    return Inference("clustered", "measurement", has_fixed_width)


def infer_metadata_role(name: str, column: "pa.ChunkedArray", row_indices: Ints) -> Inference:
    """Return the role of a sampled column that was not read as numbers to cluster."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if column.null_count == len(column):
        return Inference("empty", "single_value")
    if pa.types.is_duration(column.type):
        return Inference("date", "type", True)
    if pa.types.is_temporal(column.type) or pa.types.is_boolean(column.type):
        return Inference("yes/no" if column.type == pa.bool_() else "date", "type")
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        values = column.cast(pa.float64(), safe=False).to_numpy()
        extremes = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
        role, reason, _ = infer_marginal_role(name, values, extremes, row_indices)
        is_tied = role == "clustered" or reason in ("code_distribution", "time_range")
        if is_tied and not match_name(names.DATE if role == "date" else names.CODE, name):
            return Inference("number", "not_selected")
        return Inference(role, reason)
    text = column.cast(pa.string()).drop_null()
    distinct = text.unique()
    if len(distinct) == 1 and not column.null_count:
        return Inference("constant", "single_value")
    if pc.match_substring_regex(distinct, DATE_PATTERN).true_count >= NEARLY_ALL * len(distinct):
        return Inference("date", "date_digits")
    spaces = pc.count_substring(distinct, " ").to_numpy()
    if spaces.mean() + 1 >= SENTENCE_WORDS:
        return Inference("text", "words")
    if match_name(names.FREE_TEXT, name):
        return Inference("text", "name")
    if len(distinct) <= max(min(MAX_CATEGORIES, len(text) / 2), len(text) / ROWS_PER_CATEGORY):
        return Inference("category", "few_values")
    is_unique = len(distinct) == len(column)
    if match_name(names.CODE, name):
        return Inference("id" if len(distinct) > NEARLY_ALL * len(text) else "code", "name")
    role = "text" if spaces.any() else "id" if is_unique else "code"
    return Inference(role, "unique_text" if is_unique else "many_values")
