"""Embedding columns: lists of numbers, and Spark ML's dense and sparse vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from kdask.core.errors import DataError
from kdask.io.tables.arrow import UNSUPPORTED_TYPE, convert_to_floats, is_number

SPARK_FIELDS = {"type", "size", "indices", "values"}
# Rows sampled to infer the length of a column's vectors.
SAMPLE_ROWS = 256
# Spark stores any vector with many zeros as sparse. Up to this length they are read as dense.
MAX_DENSE_WIDTH = 1_024
# Field metadata key of a sparse column's approximate number of stored values per row.
ENTRIES_PER_ROW_KEY = b"entries_per_row"


def may_hold_vectors(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is a list of numbers or a Spark ML vector struct."""
    data_type = getattr(data_type, "storage_type", data_type)
    if types.is_struct(data_type):
        return {field.name for field in data_type} == SPARK_FIELDS
    is_list = (
        types.is_list(data_type)
        or types.is_large_list(data_type)
        or types.is_fixed_size_list(data_type)
        or types.is_list_view(data_type)
        or types.is_large_list_view(data_type)
    )
    return is_list and is_number(data_type.value_type)


def infer_vector_field(name: str, sample: Any) -> pa.Field:
    """Return the fixed-size list field of column `name`, with the modal length in `sample`."""
    sample = _combine_chunks(sample)
    is_spark = types.is_struct(sample.type)
    lists = pc.struct_field(sample, "values") if is_spark else sample
    lengths = _get_spark_lengths(sample) if is_spark else _get_list_lengths(sample)
    widths, counts = np.unique(lengths[lengths > 0], return_counts=True)
    item_type = lists.type.value_type
    item_type = pa.float64() if is_spark or types.is_decimal(item_type) else item_type
    # Integer lists that vary in length are tokens or keys, not points.
    if not len(widths) or (len(widths) > 1 and types.is_integer(item_type)):
        return pa.field(name, UNSUPPORTED_TYPE)
    width = int(widths[counts.argmax()])
    entries_per_row = int(_get_list_lengths(lists).mean()) + 1
    is_sparse = is_spark and width > MAX_DENSE_WIDTH and entries_per_row < width / 2
    return pa.field(
        name,
        pa.list_(item_type, width),
        metadata={ENTRIES_PER_ROW_KEY: str(entries_per_row)} if is_sparse else {},
    )


def stack_columns(
    columns: Sequence[Any], fields: Sequence[pa.Field], dtype: Any, sparse: bool, start: int
) -> Any:
    """Stack vector and scalar `columns` into a matrix of shape (n_rows, total width).

    `fields` has each column's canonical field. The result has the float `dtype`, is a CSR array if
    `sparse` is true, and has NaN for a missing vector. `start` is the first row's index, for
    errors.
    """
    matrices = []
    for column, field in zip(map(_combine_chunks, columns), fields, strict=True):
        if not types.is_fixed_size_list(field.type):
            matrices.append(convert_to_floats(column, dtype)[:, None])
            continue
        if column.null_count == len(column):
            column = pa.nulls(len(column), pa.list_(pa.float32()))
        if not may_hold_vectors(column.type):
            raise DataError(
                f"Column {field.name!r} must hold a list of numbers in every row, and it holds "
                f"something else in one of rows {start:,} to {start + len(column) - 1:,}."
            )
        convert = _convert_spark_vectors if types.is_struct(column.type) else _convert_lists
        matrices.append(convert(column, field, dtype, start))
    if sparse:
        from scipy.sparse import csr_array, hstack

        return hstack([csr_array(matrix) for matrix in matrices], format="csr")
    dense = [matrix.toarray() if hasattr(matrix, "toarray") else matrix for matrix in matrices]
    return dense[0] if len(dense) == 1 else np.hstack(dense)


def _convert_lists(column: Any, field: pa.Field, dtype: Any, start: int) -> Any:
    """Return a list `column` as a dense matrix, with a row of NaN for each missing vector."""
    present = _check_lengths(_get_list_lengths(column), field, start)
    values = convert_to_floats(column.flatten(), dtype).reshape(-1, field.type.list_size)
    if present.all():
        return values
    matrix = np.full((len(column), field.type.list_size), np.nan, dtype)
    matrix[present] = values
    return matrix


def _convert_spark_vectors(column: Any, field: pa.Field, dtype: Any, start: int) -> Any:
    """Return a Spark vector `column` as a CSR array, with a NaN in the row of a missing vector."""
    from scipy.sparse import csr_array

    width = field.type.list_size
    present = _check_lengths(_get_spark_lengths(column), field, start)
    values, indices = (pc.struct_field(column, name) for name in ("values", "indices"))
    counts = _get_list_lengths(values)
    ends = np.cumsum(counts)
    # A dense vector's values are in order, and a sparse vector lists their column indices.
    column_indices = np.arange(ends[-1]) - np.repeat(ends - counts, counts)
    has_index = np.repeat(_is_sparse(column), counts)
    if has_index.any():
        column_indices[has_index] = indices.filter(_is_sparse(column)).flatten().to_numpy()
    if ((column_indices < 0) | (column_indices >= width)).any():
        raise DataError(f"Column {field.name!r} has a vector with an index outside its size.")
    shape = (len(column), width)
    matrix = csr_array(
        (convert_to_floats(values.flatten(), dtype), column_indices, np.r_[0, ends]), shape
    )
    if present.all():
        return matrix
    (missing,) = np.nonzero(~present)
    return matrix + csr_array((np.full(len(missing), np.nan, dtype), (missing, 0 * missing)), shape)


def _check_lengths(lengths: Any, field: pa.Field, start: int) -> Any:
    """Return a mask of the non-empty vectors, after checking their `lengths` against `field`."""
    is_mismatched = (lengths > 0) & (lengths != field.type.list_size)
    if is_mismatched.any():
        row = int(is_mismatched.argmax())
        raise DataError(
            f"The lists in column {field.name!r} differ in length: row {start + row:,} has "
            f"{lengths[row]:,} values, and others have {field.type.list_size:,}. To cluster other "
            "columns, name them in columns=."
        )
    return lengths > 0


def _get_list_lengths(lists: Any) -> Any:
    """Return the length of each list in `lists`, or 0 for a null."""
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def _is_sparse(vectors: Any) -> Any:
    """Return a mask of the Spark `vectors` that are stored as sparse."""
    return pc.struct_field(vectors, "type").fill_null(1).to_numpy() == 0


def _get_spark_lengths(vectors: Any) -> Any:
    """Return the logical length of each of the Spark `vectors`, or 0 for a null."""
    sizes = pc.struct_field(vectors, "size").cast(pa.int64()).fill_null(0).to_numpy()
    return np.where(
        _is_sparse(vectors), sizes, _get_list_lengths(pc.struct_field(vectors, "values"))
    )


def _combine_chunks(column: Any) -> Any:
    """Return `column` as one contiguous Arrow array, without any extension type."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return getattr(column, "storage", column)
