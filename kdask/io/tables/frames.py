"""Tables in this process's memory: pandas, Arrow, polars and Hugging Face datasets."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kdask.core.batch import ComputeFunction
from kdask.io.columns import check_stored_column_count, convert_labels_to_names
from kdask.io.memory import MemoryReader
from kdask.io.projection import Projection
from kdask.io.table import OpenOptions, Reader, Table
from kdask.io.tables.arrow import (
    CATEGORY,
    UNSUPPORTED_TYPE,
    get_arrow_column,
    get_id_type,
    get_scalar_type,
    is_number,
)
from kdask.io.tables.numeric_text import parse_unformatted_numbers
from kdask.io.tables.vectors import SAMPLE_ROWS, infer_vector_field, may_hold_vectors

# Results of `pandas.api.types.infer_dtype` for an object column that contains only numbers.
NUMERIC_OBJECT_TYPES = ("integer", "floating", "mixed-integer-float", "decimal")
# Holds every signed and unsigned 128-bit integer.
INT128_DECIMAL = pa.decimal256(39, 0)


class PandasSchemaTable(Table):
    """A table whose schema is inferred from a pandas frame."""

    def __init__(self, sample: pd.DataFrame, id_column: str | int | None = None) -> None:
        """Infer the schema from `sample`, which needs rows only if it has object columns."""
        self.n_columns = len(sample.columns)
        check_stored_column_count(self.n_columns)
        fields, column_errors = [], {}
        for position, (name, dtype) in enumerate(sample.dtypes.items()):
            is_numpy_number = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
            if is_numpy_number and dtype.itemsize <= np.dtype(float).itemsize:
                field = pa.field(str(name), get_scalar_type(pa.from_numpy_dtype(dtype)))
            else:
                is_id = is_id_column(id_column, str(name), position, self.n_columns)
                field = _infer_pandas_field(str(name), sample.iloc[:, position], is_id)
                if message := _find_column_error(name, sample.iloc[:, position], field):
                    column_errors[field.name] = message
            fields.append(field)
        self.schema, self.column_errors = pa.schema(fields), column_errors
        is_all_numeric = all(is_number(field.type) or field.type == pa.bool_() for field in fields)
        self.names = (
            convert_labels_to_names(sample.columns) if is_all_numeric else tuple(self.schema.names)
        )


class PandasTable(PandasSchemaTable):
    """A pandas frame in memory."""

    description = "pandas frame"
    lazy = False

    def __init__(self, frame: pd.DataFrame, id_column: str | int | None = None) -> None:
        super().__init__(frame, id_column)
        self.frame = frame
        self.index = frame.index

    def open_reader(
        self, projection: Projection, unwritten: str, compute: ComputeFunction
    ) -> Reader:
        """Return a reader of the columns in `projection`."""
        return MemoryReader(self.frame, projection)


class ArrowTable(Table):
    """An Arrow table in memory. Any stored pandas index follows its data columns."""

    lazy = False

    def __init__(
        self, table: pa.Table, description: str, id_column: str | int | None = None
    ) -> None:
        self.description = description
        columns, index = split_index(table.schema)
        self.table = table.select(columns + index)
        for name, values in get_range_index(table.schema, len(table)).items():
            self.table = self.table.append_column(name, convert_range(values))
        self.n_columns = len(columns)
        fields = []
        for position, name in enumerate(self.table.column_names):
            is_id = is_id_column(id_column, name, position, self.n_columns)
            fields.append(_infer_arrow_field(name, self.table.column(position), is_id))
        self.schema = pa.schema(fields)
        self.names = tuple(self.schema.names)

    def open_reader(
        self, projection: Projection, unwritten: str, compute: ComputeFunction
    ) -> Reader:
        """Return a reader of the columns in `projection`."""
        return MemoryReader(self.table, projection)


def open_pandas(data: Any, options: OpenOptions) -> Table:
    """Open a pandas DataFrame or Series as a table."""
    return PandasTable(data.to_frame() if data.ndim == 1 else data, options.id_column)


def open_arrow(data: Any, options: OpenOptions) -> Table:
    """Open an Arrow table, record batch or array as a table."""
    table = pa.table(data) if hasattr(data, "schema") else pa.table({"0": data})
    return ArrowTable(table, "Arrow table", options.id_column)


def open_polars(data: Any, options: OpenOptions) -> Table:
    """Open a polars DataFrame or Series as a table."""
    frame = data if hasattr(data, "columns") else data.to_frame()
    table = pa.table({series.name: _convert_polars_series(series) for series in frame})
    return ArrowTable(table, "polars frame", options.id_column)


def _convert_polars_series(series: Any) -> Any:
    """Return a polars series as an Arrow array, also if Arrow lacks its type."""
    try:
        return series.to_arrow()
    except pa.ArrowException:
        if series.dtype.is_integer():
            return series.cast(str).to_arrow().cast(INT128_DECIMAL)
        return pa.nulls(len(series), UNSUPPORTED_TYPE)


def open_hugging_face(dataset: Any, options: OpenOptions) -> Table:
    """Open a Hugging Face `datasets.Dataset` as a table."""
    # Unlike `dataset.data`, this follows shuffles and filters. Without those it copies nothing.
    table = dataset.with_format("arrow")[:]
    for position, name in enumerate(table.column_names):
        # A ClassLabel is stored as a number, and is a category.
        if classes := getattr(dataset.features[name], "names", None):
            codes = table[name].to_numpy()
            codes = pa.array(np.nan_to_num(codes).astype(np.int32), mask=~(codes >= 0))
            table = table.set_column(position, name, pa.DictionaryArray.from_arrays(codes, classes))
    return ArrowTable(table, "Hugging Face dataset", options.id_column)


def split_index(schema: pa.Schema) -> tuple[list[int], list[int]]:
    """Return the positions in `schema` of the data columns, and of the named pandas index."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    columns = [position for position, name in enumerate(schema.names) if name not in index]
    named = [
        position for position, name in enumerate(schema.names) if name in index and name[:2] != "__"
    ]
    return columns, named


def get_range_index(schema: pa.Schema, row_count: int) -> dict[str, range]:
    """Return the named `RangeIndex`, if any, that pandas stored in the metadata of `schema`."""
    for index in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] is not None:
            name, values = str(index["name"]), range(index["start"], index["stop"], index["step"])
            # A subset of a table keeps its metadata. pandas ignores the index then, too.
            if len(values) == row_count and name not in schema.names:
                return {name: values}
    return {}


def convert_range(values: range) -> pa.Array:
    """Return `values` as an int64 array. `numpy.arange` miscounts ranges beyond 2**53."""
    return pa.array(values.start + values.step * np.arange(len(values), dtype=np.int64))


def is_id_column(id_column: str | int | None, name: str, position: int, column_count: int) -> bool:
    """Return whether a column is `id_column`, or a stored index (from position `column_count`)."""
    return position >= column_count or id_column in (name, position, position - column_count)


def _infer_arrow_field(name: str, column: Any, is_id: bool) -> pa.Field:
    """Return the field that an Arrow `column` is read as. `is_id` keeps decimals exact."""
    if not may_hold_vectors(column.type):
        return pa.field(name, get_id_type(column.type) if is_id else get_scalar_type(column.type))
    present = np.flatnonzero(column.is_valid().to_numpy(zero_copy_only=False))
    return infer_vector_field(name, column.slice(present[0] if len(present) else 0, SAMPLE_ROWS))


def _infer_pandas_field(name: str, series: pd.Series[Any], is_id: bool) -> pa.Field:
    """Return the field that a pandas `series` is read as. `is_id` keeps decimals exact."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return pa.field(name, CATEGORY)
    if series.dtype.kind == "c":
        return pa.field(name, UNSUPPORTED_TYPE)
    inferred_type = pd.api.types.infer_dtype(series) if series.dtype == object else None
    if inferred_type == "integer" or (inferred_type == "decimal" and is_id):
        data_type = get_arrow_column(series.to_frame(), 0).type
        if is_number(data_type):
            return pa.field(name, data_type)
        if inferred_type == "integer" and is_id:  # wider than 64 bits
            return pa.field(name, pa.decimal256(76, 0))
    if inferred_type in NUMERIC_OBJECT_TYPES or series.dtype == np.longdouble:
        return pa.field(name, pa.float64())
    if inferred_type in ("string", "mixed-integer") or (inferred_type and series.empty):
        return pa.field(name, pa.string())
    sample = (series.dropna() if inferred_type else series).iloc[:SAMPLE_ROWS]
    field = _infer_arrow_field(name, get_arrow_column(sample.to_frame(), 0), is_id)
    is_mixed = inferred_type == "mixed" and is_number(field.type)
    return pa.field(name, pa.string()) if is_mixed else field


def _find_column_error(name: Any, series: pd.Series[Any], field: pa.Field) -> str | None:
    """Return an error message if `series` has complex numbers, or numbers or vectors as text."""
    if series.dtype.kind == "c":
        return (
            f"Column {name!r} holds complex numbers. Give each part its own column: "
            "numpy.real and numpy.imag."
        )
    if field.type != pa.string():
        return None
    sample = series.iloc[: 4 * SAMPLE_ROWS].dropna().astype(str)
    if sample.empty:
        return None
    if sample.str.fullmatch(r"(?s)\[\s*-?\d+\.\d*(e[-+]?\d+)?[,\s].*\]").all():
        return (
            f"Column {name!r} holds lists of numbers as text. Dask turns lists into text unless "
            "the frame is made under dask.config.set({'dataframe.convert-string': False}). "
            f"Text in JSON's form is parsed by df[{name!r}].map(json.loads)."
        )
    has_number_objects = series.dtype == object and any(
        isinstance(value, int | float) for value in series.iloc[: 4 * SAMPLE_ROWS].dropna()
    )
    parsed = parse_unformatted_numbers(pa.array(sample, pa.string())).to_pandas()
    is_measurement = has_number_objects or (parsed.dropna() % 1 != 0).any()
    if is_measurement and parsed.notna().mean() > 1 / 2:
        return (
            f"Column {name!r} holds numbers, but also or only as text. Convert it: "
            f"pandas.to_numeric(df[{name!r}], errors='coerce'). First remove any mark that "
            "separates thousands, as in 1.250 for 1250."
        )
    return None
