"""Other plausible interpretations of the input, where its values cannot decide."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from kdask.core.batch import Batch
from kdask.core.types import Floats
from kdask.preprocessing.column_roles import ColumnRoles
from kdask.preprocessing.input_schema import InputSchema

type AmbiguityCode = Literal[
    "clustered_code",
    "excluded_number",
    "excluded_duration",
    "ambiguous_units",
    "cyclic_column",
    "list_column",
    "packed_bits",
]

# The usual cycles, as (start, period): hours, degrees, radians, months and days of the year.
CYCLES = (
    (0, 24),
    (0, 360),
    (-180, 360),
    (0, 2 * np.pi),
    (-np.pi, 2 * np.pi),
    (0.5, 12),
    (0.5, 366),
)
# A column may wrap if this fraction of rows is within the second fraction of each end of a cycle.
MIN_END_ROWS, END_WIDTH = 0.015, 0.05
# Wider input is a matrix of one quantity, whose columns are not checked for cycles.
MAX_CYCLIC_COLUMNS = 64
# A shorter list of real numbers may be a location or a size, and no embedding.
MIN_EMBEDDING_WIDTH = 8


@dataclass(frozen=True, eq=False)
class Alternative:
    """An interpretation, as a change to the scaled features of the sample."""

    code: AmbiguityCode
    values: dict[str, Any] = field(default_factory=dict)  # for the note
    removed: int | slice = slice(0)  # the features that it omits
    added: Floats | None = None  # (n, m) features that it adds, with unit variance as the norm


def list_alternatives(
    schema: InputSchema, roles: ColumnRoles, sample: Batch
) -> Iterator[Alternative]:
    """Yield the alternatives to `roles` for a dense `sample` in input units."""
    values, config, selected = sample.features, roles.config, list(roles.feature_indices)
    is_default = config.options.standardize is None
    if is_default and _may_be_packed_bits(values):
        bits = np.unpackbits(values.astype(np.int64).astype(np.uint8), axis=1)
        yield Alternative("packed_bits", {}, slice(None), bits.astype(np.float64))
    if schema.kind == "embedding":
        yield from _list_embedding_alternatives(schema, roles, sample)
        return
    for index in range(values.shape[1] if schema.kind == "table" else 0):
        name = schema.get_column_name(index)
        if roles.inferences[str(name)].is_ambiguous and index in selected:
            yield Alternative("clustered_code", {"name": name}, selected.index(index))
        elif roles.inferences[str(name)].is_ambiguous:
            yield Alternative(
                "excluded_number", {"name": name}, added=_standardize(values[:, [index]])
            )
    for name, inference in roles.inferences.items():
        table = sample.metadata_columns
        if inference.is_ambiguous and table is not None and name in table.column_names:
            durations = _convert_columns(table.select([name]), "int64")
            yield Alternative("excluded_duration", {"name": name}, added=_standardize(durations))
    if roles.has_ambiguous_units and not config.binary_indices and not config.categorical_columns:
        numbers = values[:, selected].astype(np.float64)
        other = _center(numbers) if config.standardize else _standardize(numbers)
        widest = schema.get_column_name(selected[int(_center(numbers).std(axis=0).argmax())])
        yield Alternative("ambiguous_units", {"name": widest}, slice(None), other)
    for position, index in enumerate(selected if len(selected) <= MAX_CYCLIC_COLUMNS else ()):
        if position not in config.periods and (period := _find_period(values[:, index])):
            angles = 2 * np.pi / period * values[:, index]
            circle = _center(np.column_stack([np.cos(angles), np.sin(angles)]))
            fields = {"name": schema.get_column_name(index), "period": period}
            yield Alternative("cyclic_column", fields, position, circle / np.sqrt(2 * circle.var()))


def _list_embedding_alternatives(
    schema: InputSchema, roles: ColumnRoles, sample: Batch
) -> Iterator[Alternative]:
    """Yield the measurements beside a list that may be no embedding."""
    values, table = sample.features, sample.metadata_columns
    numbers = [name for name, item in roles.inferences.items() if item.role == "number"]
    numbers = [name for name in numbers if name not in (roles.config.options.describe or ())]
    is_integer = not (values % 1 > 0).any()
    is_suspect = values.shape[1] < MIN_EMBEDDING_WIDTH or (is_integer and abs(values).max() > 255)
    if schema.requested is None and table is not None and len(numbers) > 1 and is_suspect:
        others = _standardize(_convert_columns(table.select(numbers), "float64"))
        yield Alternative("list_column", {"name": schema.vector_column}, slice(None), others)


def _may_be_packed_bits(values: Floats) -> bool:
    """Return whether `values` are bytes with a flat histogram, unlike quantized floats."""
    if values.shape[1] < MIN_EMBEDDING_WIDTH or (values[0] % 1).any() or (values % 1).any():
        return False
    low = -128 if values.min() < 0 else 0
    counts = np.histogram(values, 16, (low, low + 256))[0]
    if counts.sum() < values.size or counts.min() < counts.max() / 3:
        return False
    scores = _standardize(values)
    return bool(abs((scores[:, 1:] * scores[:, :-1]).mean()) < 0.2)  # adjacent pixels correlate


def _find_period(column: Floats) -> float | None:
    """Return the length of a usual cycle that `column` spans with rows at both ends, if any."""
    column = column[np.isfinite(column)]
    for start, period in CYCLES if len(column) else ():
        phases = (column - start) / period
        end_rows = min(np.mean(phases < END_WIDTH), np.mean(phases > 1 - END_WIDTH))
        if phases.min() > -1e-6 and phases.max() < 1 + 1e-6 and end_rows >= MIN_END_ROWS:
            return period
    return None


def _convert_columns(table: Any, data_type: str) -> Floats:
    """Return the columns of an Arrow `table`, cast to `data_type`, with NaN for null."""
    columns = [column.cast(data_type, safe=False).to_numpy() for column in table.columns]
    return np.column_stack(columns).astype(np.float64)


def _center(values: Floats) -> Floats:
    """Return `values` minus their column means, with 0 for missing values."""
    return np.ma.masked_invalid(values.astype(np.float64)).anom(axis=0).filled(0)


def _standardize(values: Floats) -> Floats:
    """Return `values` with unit variance in each column, and 0 for missing values."""
    centered = _center(values)
    return centered / np.maximum(centered.std(axis=0), 1e-300)
