"""Opening the user's input as a `Source`: its table, its columns and its weights."""

import os
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from kdask.core.batch import ComputeFunction
from kdask.core.errors import DataError
from kdask.core.formatting import format_quoted
from kdask.io.columns import (
    as_list,
    build_projection,
    check_column_errors,
    find_columns,
    select_feature_columns,
)
from kdask.io.formats import open_table
from kdask.io.locations import StorageOptions, is_url
from kdask.io.matching import FittedColumns, match_columns
from kdask.io.source import Source
from kdask.io.table import OpenOptions, Table
from kdask.io.weights import align_to_index


def open_source(
    data: Any,
    *,
    columns: Any = None,
    sample_weight: Any = None,
    feature_dim: Any = None,
    id_column: str | int | None = None,
    describe: Any = None,
    unwritten: str = "raise",
    storage_options: StorageOptions = None,
    compute: ComputeFunction,
) -> Source:
    """Open any supported input; see `kdask.recommend` for the arguments.

    Rows are read only if the format has no other way to count them.
    """
    unclustered_count = None
    if columns is None:
        unclustered_count = len(as_list(describe)) + (id_column is not None)
        unclustered_count += isinstance(sample_weight, str)
    options = OpenOptions(storage_options, feature_dim, id_column, compute, unclustered_count)
    table = open_table(data, options)
    if table.names and (columns is not None or describe is not None):
        # A Hive partition key becomes a column only when it is named.
        columns = list(columns) if isinstance(columns, Iterator) else columns
        named = [name for name in as_list(columns) + as_list(describe) if isinstance(name, str)]
        table = table.with_text_columns(dict.fromkeys(n for n in named if n not in table.names))
    if feature_dim is not None and table.schema is not None:
        raise DataError(f"feature_dim is for arrays, and {table.description} is a table.")
    weights = open_weights(sample_weight, table, options)

    def find_positions(selected: Any) -> list[int]:
        """Return the positions of `selected` columns, without those in AnnData's obs."""
        return find_columns(
            table,
            [column for column in as_list(selected) if column not in _list_obs_columns(table)],
        )

    requested = None if columns is None else find_columns(table, columns)
    identifier, described = find_positions(id_column), find_positions(describe)
    weight_column = find_positions(weights) if isinstance(weights, str) else []
    if set(identifier) & set(requested or ()):
        raise DataError(f"{id_column!r} is both the id_column and one of the columns to cluster.")
    reserved = [
        *identifier,
        *weight_column,
        *(position for position in described if position not in (requested or ())),
    ]
    values = select_feature_columns(table, requested, reserved)
    others = [*reserved, *(range(len(table.schema)) if table.schema else ())]
    attributes = sorted(set(others).difference(values))
    if table.schema is not None:
        attributes = _filter_metadata_columns(table, attributes, needed=reserved)
    source = Source(
        table, values, attributes, _list_obs_columns(table), weights, unwritten, compute
    )
    if table.schema is not None:
        read_names = {table.get_column_name(position) for position in (*values, *attributes)}
        names = map(table.get_column_name, range(table.n_columns))
        source.skipped_columns = tuple(name for name in names if name not in read_names)
    if requested is not None:
        source.requested = tuple(
            table.get_column_name(position)
            for position in requested
            if position not in weight_column
        )
    if id_column is not None:
        source.id_column = table.get_column_name(identifier[0]) if identifier else str(id_column)
    return source


def open_weights(sample_weight: Any, table: Table, options: OpenOptions) -> Table | str | None:
    """Return `sample_weight` as the name of a column of `table`, or as a table of its own."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, str) and _is_column_name(sample_weight, table):
        return sample_weight
    weights = align_to_index(sample_weight, table.index, "sample_weight")
    return open_table(weights, OpenOptions(options.storage_options, compute=options.compute))


def open_fitted_source(
    table: Table,
    fitted: FittedColumns,
    unwritten: str,
    compute: ComputeFunction,
    *,
    described: Sequence[str] = (),
    weights: Table | str | None = None,
) -> Source:
    """Open the columns of `table` that match the `fitted` ones, with the fitted types.

    Those of the `described` columns that `table` has are read as metadata too.
    """
    table = table.with_text_columns(fitted.metadata_columns)
    column_names = table.column_labels or [
        str(position) for position in range(table.n_columns if fitted.metadata_columns else 0)
    ]
    available = {*column_names, *_list_obs_columns(table)}
    required = [*fitted.metadata_columns, *([weights] if isinstance(weights, str) else [])]
    if missing := [name for name in required if name not in available]:
        raise DataError(
            f"The clusters need columns that this data lacks: {format_quoted(missing)}."
        )
    names = dict.fromkeys([*required, *(name for name in described if name in available)])
    obs_columns = [name for name in names if name in _list_obs_columns(table)]
    attributes = [column_names.index(name) for name in names if name not in obs_columns]
    values = _match_feature_columns(table, fitted) if fitted.width else []
    if table.file_starts or fitted.has_embedding:  # in a frame, numbers held as text are converted
        check_column_errors(table, values)
    source = Source(table, values, attributes, obs_columns, weights, unwritten, compute)
    if source.n_columns != fitted.width:
        raise DataError(
            f"The clusters were fitted on {fitted.width:,} values in a row, and this data has "
            f"{source.n_columns:,}."
        )
    return source


def _match_feature_columns(table: Table, fitted: FittedColumns) -> Sequence[int]:
    """Return the positions in `table` of the `fitted` feature columns."""
    labels = table.column_labels
    if table.names and table.schema is not None and fitted.names is None:
        # The fit was on an array: the table's embedding or numeric columns replace it.
        values = select_feature_columns(table, None, ())
        projection = build_projection(table, values)
        mixed = len(values) < table.n_columns or projection.fields
        if mixed and projection.width == fitted.width and fitted.positions is None:
            return values
    if labels is not None and not (fitted.names and set(fitted.names) <= set(labels)):
        labels = labels[: table.n_columns]  # a stored index counts only when it is asked for
    return match_columns(fitted, labels, len(labels) if labels else table.n_columns)


def _list_obs_columns(table: Table) -> list[str]:
    """Return the names of the metadata columns that are stored with an array (AnnData's obs)."""
    return list(table.metadata_schema.names) if table.metadata_schema is not None else []


def _filter_metadata_columns(
    table: Table, positions: list[int], needed: Collection[int]
) -> list[int]:
    """Return the `positions` that can be metadata: of a scalar type, and one for each name.

    Raises `DataError` if one of the `needed` positions cannot.
    """
    from kdask.io.tables.arrow import is_metadata_type

    assert table.schema is not None
    types, by_name = table.schema.types, dict[str, int]()
    for position in positions:
        if is_metadata_type(types[position]):
            by_name.setdefault(table.get_column_name(position), position)
        elif position in needed:
            raise DataError(
                f"Column {table.get_column_name(position)!r} has type {types[position]}; "
                "id_column, "
                "sample_weight and describe expect a numeric, temporal or string column."
            )
    return list(by_name.values())


def _is_column_name(text: str, table: Table) -> bool:
    """Return whether the `sample_weight` string `text` is a column name rather than a path."""
    is_path = is_url(text) or "/" in text or os.path.lexists(text)
    return text in (*(table.names or ()), *_list_obs_columns(table)) or not is_path
