"""The canonical Arrow types that columns are read as, and conversions to them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from kdask.core.errors import DataError

CATEGORY = pa.dictionary(pa.int32(), pa.string())
# Placeholder for types that are neither clustered nor described: images, structs, other objects.
UNSUPPORTED_TYPE = pa.binary()
# Every integer with this many decimal digits fits in int64.
INT64_DIGITS = 18


def is_number(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is an integer, floating-point or decimal type."""
    return bool(
        types.is_integer(data_type) or types.is_floating(data_type) or types.is_decimal(data_type)
    )


def is_vector(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is a fixed-size list, the canonical type of an embedding."""
    return bool(types.is_fixed_size_list(data_type))


def is_metadata_type(data_type: pa.DataType) -> bool:
    """Return whether a column of the canonical `data_type` can be a metadata column."""
    return bool(data_type != UNSUPPORTED_TYPE and not is_vector(data_type))


def get_scalar_type(data_type: pa.DataType) -> pa.DataType:
    """Return the canonical type that a scalar column of `data_type` is read as."""
    if types.is_null(data_type) or types.is_float16(data_type):
        return pa.float32()
    if types.is_decimal(data_type):
        return pa.int64() if _fits_int64(data_type) else pa.float64()
    if types.is_dictionary(data_type):
        return (
            UNSUPPORTED_TYPE
            if get_scalar_type(data_type.value_type) == UNSUPPORTED_TYPE
            else CATEGORY
        )
    is_text = (
        types.is_string(data_type)
        or types.is_large_string(data_type)
        or types.is_string_view(data_type)
    )
    if is_text or _is_uuid(data_type):
        return pa.string()
    return (
        data_type
        if is_number(data_type) or types.is_boolean(data_type) or types.is_temporal(data_type)
        else UNSUPPORTED_TYPE
    )


def get_id_type(data_type: pa.DataType) -> pa.DataType:
    """Return the type that an ID column is read as: `get_scalar_type`, unless that rounds it."""
    if types.is_decimal(data_type) and not _fits_int64(data_type):
        return data_type
    return get_scalar_type(data_type)


def _fits_int64(decimal_type: pa.DataType) -> bool:
    """Return whether every value of `decimal_type` is an integer that fits in int64."""
    return bool(decimal_type.scale == 0 and decimal_type.precision <= INT64_DIGITS)


def _is_uuid(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is Arrow's UUID extension type."""
    return getattr(data_type, "extension_name", None) == "arrow.uuid"


def hash_rows(table: pa.Table) -> Any:
    """Return a buffer with a 64-bit hash of each row of `table`."""
    from pandas.util import hash_pandas_object

    return hash_pandas_object(table.to_pandas()).to_numpy().data


def get_arrow_column(table: Any, position: int) -> Any:
    """Return the column at `position` of a pandas frame or Arrow table, as an Arrow array."""
    if not hasattr(table, "iloc"):
        return table.column(position)
    series = table.iloc[:, position]
    if hasattr(series, "sparse"):
        series = series.sparse.to_dense()
    if hasattr(series, "cat"):
        # Arrow cannot cast some categories to strings, such as the intervals of `pandas.cut`.
        codes, names = series.cat.codes.to_numpy(np.int32), series.cat.categories.astype(str)
        return pa.DictionaryArray.from_arrays(
            pa.array(codes, mask=codes < 0), pa.array(names, pa.string())
        )
    try:
        return pa.array(series, from_pandas=True)
    except pa.ArrowException, OverflowError:
        # Python objects of several types, or of one that Arrow lacks.
        return pa.array(series.astype("string"), from_pandas=True)


def convert_to_floats(column: Any, dtype: np.dtype[Any]) -> Any:
    """Return the Arrow `column` as a NumPy array of the float `dtype`, with NaN for nulls."""
    return column.cast(pa.from_numpy_dtype(dtype), safe=False).to_numpy(zero_copy_only=False)


def build_metadata_table(table: Any, fields: Sequence[tuple[int, pa.Field]]) -> pa.Table | None:
    """Return the columns of `table` that `fields` lists as (position, field), or None if empty."""
    if not fields:
        return None
    columns = [_cast_column(get_arrow_column(table, position), field) for position, field in fields]
    return pa.table(columns, schema=pa.schema([field for _, field in fields]))


def _cast_column(column: Any, field: pa.Field) -> Any:
    """Return `column` cast to the type of `field`, or raise `DataError`."""
    if column.type == field.type:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), field.type)
    if _is_uuid(column.type):
        return pa.array([value and str(value) for value in column.to_pylist()], field.type)
    try:
        if field.type == CATEGORY and types.is_dictionary(column.type):
            # Casting to strings first would copy a category's text into each of its rows.
            return column.cast(CATEGORY)
        if field.type == CATEGORY:
            return column.cast(pa.string()).dictionary_encode()
        return column.cast(field.type, safe=not types.is_floating(field.type))
    except pa.ArrowException as error:
        raise DataError(
            f"Column {field.name!r} holds both {field.type} and {column.type} ({error}). "
            "Give it one type, or drop it."
        ) from None
