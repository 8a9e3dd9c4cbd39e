"""Finding columns by name or position, and dividing them by type into features and metadata."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from kdask.core.errors import DataError
from kdask.core.formatting import format_quoted
from kdask.core.options import MAX_COLUMNS
from kdask.io.projection import Projection
from kdask.io.table import Table

# Of a sparse matrix, or of an input that some columns are chosen from: scikit-learn's hashing
# vectorizer makes this many.
MAX_STORED_COLUMNS = 2**20


def convert_labels_to_names(labels: Iterable[Any]) -> tuple[str, ...] | None:
    """Return column `labels` as strings, or None for the default labels 0, 1, 2 and so on."""
    labels = list(labels)
    return None if labels == list(range(len(labels))) else tuple(map(str, labels))


def check_stored_column_count(count: int) -> None:
    """Raise `DataError` if an input of `count` columns exceeds `MAX_STORED_COLUMNS`."""
    if count > MAX_STORED_COLUMNS:
        raise DataError(
            f"The data has {count:,} columns, and the limit is {MAX_COLUMNS:,}, or "
            f"{MAX_STORED_COLUMNS:,} if it is sparse. If rows and columns are swapped, pass x.T."
        )


def as_list(columns: Any) -> list[Any]:
    """Return None, one column or an iterable of columns as a list."""
    if columns is None:
        return []
    single = isinstance(columns, str) or not isinstance(columns, Iterable)
    return [columns] if single else list(columns)


def find_columns(table: Table, columns: Any) -> list[int]:
    """Return the positions in `table` of `columns`, which are names or positions."""
    count, requested = table.n_columns, as_list(columns)
    index_by_name = {name: position for position, name in enumerate(table.names or ())}
    name_counts = Counter(table.names or ())
    positions = []
    for column in requested:
        if isinstance(column, bool) or not isinstance(column, str | Integral):
            raise TypeError(f"Give columns as names or positions, not {column!r}.")
        if not isinstance(column, str):
            if not -count <= int(column) < count:
                raise DataError(f"There is no column {column}: the data has {count:,} columns.")
            positions.append(int(column) % count)
        elif table.names is None:
            raise DataError(
                f"There is no column {column!r}: {table.description} has no column names. "
                "Give columns by position, and weights as an array."
            )
        elif name_counts[column] != 1:
            problem = "more than one" if name_counts[column] else "no"
            raise DataError(
                f"There is {problem} column {column!r}. The columns are "
                f"{format_quoted(table.names)}."
            )
        else:
            positions.append(index_by_name[column])
    if len(set(positions)) < len(positions):
        raise DataError(f"A column is given twice: {format_quoted(requested)}.")
    return positions


def select_feature_columns(
    table: Table, requested: Sequence[int] | None, reserved: Collection[int]
) -> Sequence[int]:
    """Return the positions of the feature columns: numeric or embedding, and not `reserved`.

    They are chosen from the `requested` positions, or from all columns if that is None.
    """
    eligible: Sequence[int] = range(table.n_columns) if requested is None else requested
    if reserved:
        eligible = [position for position in eligible if position not in reserved]
    if not eligible:
        raise DataError(f"{table.description} has no columns to cluster.")
    if table.schema is None or table.names is None:
        return eligible
    from pyarrow.types import is_floating

    from kdask.io.tables.arrow import UNSUPPORTED_TYPE, is_number, is_vector

    types, names = table.schema.types, table.names
    vectors = [position for position in eligible if is_vector(types[position])]
    if requested is None and vectors:
        # Next to a float embedding, integer lists are token IDs or masks.
        float_vectors = [
            position for position in vectors if is_floating(types[position].value_type)
        ]
        eligible = float_vectors or vectors
        if len(eligible) > 1:
            raise DataError(
                f"{table.description} has several embedding columns: "
                f"{format_quoted(names[position] for position in eligible)}. Choose one: "
                f"columns=[{names[eligible[0]]!r}]."
            )
    check_column_errors(
        table, eligible, "" if requested else " Or leave it out, with columns= or describe=."
    )
    unsupported = [names[position] for position in eligible if types[position] == UNSUPPORTED_TYPE]
    if unsupported and (requested is not None or len(unsupported) == len(eligible)):
        raise DataError(
            f"These columns cannot be clustered: {format_quoted(unsupported)}. They hold neither "
            "numbers, "
            "categories nor lists of numbers of one length."
        )
    booleans = {position for position in requested or () if types[position] == "bool"}
    return [
        position
        for position in eligible
        if is_number(types[position]) or is_vector(types[position]) or position in booleans
    ]


def check_column_errors(table: Table, positions: Iterable[int], advice: str = "") -> None:
    """Raise the first type error of the columns at `positions`, followed by `advice`."""
    if table.column_errors and table.names:
        for position in positions:
            if message := table.column_errors.get(table.names[position]):
                raise DataError(message + advice)


def build_projection(
    table: Table, values: Sequence[int], attributes: Sequence[int] = ()
) -> Projection:
    """Return the `Projection` of the feature columns at `values` and the metadata at `attributes`.

    Raises `DataError` if the feature columns cannot be clustered.
    """
    if table.schema is None:
        _check_numeric_dtype(table.dtype, table.description)
        entries = table.entries_per_row if table.sparse else None
        projection = Projection.from_positions(
            values, _choose_float_dtype([table.dtype]), entries_per_row=entries
        )
    else:
        projection = _project_fields(table, values, attributes)
    check_stored_column_count(projection.width)
    if projection.entries_per_row is None:
        check_column_count(projection.width)
    return projection


def check_column_count(count: int) -> None:
    """Raise `DataError` if `count` dense columns are too many to cluster."""
    if count > MAX_COLUMNS:
        raise DataError(
            f"The data has {count:,} columns, and the limit is {MAX_COLUMNS:,}. If rows "
            "and columns are swapped, pass x.T. Otherwise choose some with columns=, or reduce "
            "them: dask_ml.decomposition.TruncatedSVD(100).fit_transform(x)."
        )


def _project_fields(table: Table, values: Sequence[int], attributes: Sequence[int]) -> Projection:
    """Return the `Projection` of a table that has an Arrow schema."""
    import pyarrow as pa

    from kdask.io.tables.arrow import CATEGORY, is_number, is_vector
    from kdask.io.tables.vectors import ENTRIES_PER_ROW_KEY

    assert table.schema is not None
    fields = [table.schema.field(position) for position in values]
    items = [field.type.value_type if is_vector(field.type) else field.type for field in fields]
    has_vectors = any(is_vector(field.type) for field in fields)
    is_text = [item in (pa.string(), CATEGORY) and not has_vectors for item in items]
    items = [pa.float64() if flag else item for item, flag in zip(items, is_text, strict=True)]
    for field, item in zip(fields, items, strict=True):
        if not is_number(item) and str(item) != "bool":
            raise DataError(f"Column {field.name!r} must hold numbers, and it holds {item}.")
    entries = [int(field.metadata[ENTRIES_PER_ROW_KEY]) for field in fields if field.metadata]
    return Projection.from_positions(
        values,
        _choose_float_dtype({np.dtype(item.to_pandas_dtype()) for item in set(items)}),
        fields=tuple(fields) if has_vectors else (),
        text_columns=tuple((i, field.name) for i, field in enumerate(fields) if is_text[i]),
        metadata_columns=tuple((position, table.schema.field(position)) for position in attributes),
        entries_per_row=sum(entries) or None,
    )


def _choose_float_dtype(dtypes: Iterable[np.dtype[Any]]) -> Any:
    """Return float32 if it represents every one of `dtypes` exactly, and otherwise float64."""
    fits_float32 = all(dtype.itemsize <= (4 if dtype.kind == "f" else 2) for dtype in dtypes)
    return np.float32 if fits_float32 else np.float64


def _check_numeric_dtype(dtype: np.dtype[Any], description: str) -> None:
    """Raise `DataError` unless `dtype` is real or boolean. `description` names the input."""
    if dtype.kind == "c":
        raise DataError(
            f"{description} holds complex numbers. Give each part its own column: "
            "numpy.column_stack([x.real, x.imag])."
        )
    if dtype.kind not in "biuf":
        raise DataError(
            f"{description} holds {dtype}, not numbers. If it is numbers as text, convert it: "
            "x.astype(float). If its columns differ in type, pass pandas.DataFrame(x)."
        )
