"""Parquet files as one table. Row counts come from the footers, so counting needs no pass."""

import copy
import hashlib
import re
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from kdask.core.batch import ComputeFunction
from kdask.core.errors import DataError
from kdask.io.columns import MAX_STORED_COLUMNS
from kdask.io.files import FragmentReader, StorageLocation, compute_file_starts
from kdask.io.locations import FILE_THREADS, call_with_retry
from kdask.io.projection import BATCH_BYTES, Projection
from kdask.io.redaction import redact_urls
from kdask.io.table import OpenOptions, Reader, Table
from kdask.io.tables.arrow import (
    CATEGORY,
    UNSUPPORTED_TYPE,
    get_id_type,
    get_scalar_type,
    is_number,
)
from kdask.io.tables.frames import is_id_column, split_index
from kdask.io.tables.row_groups import FileOverrides, decode_row_groups, read_footer
from kdask.io.tables.vectors import SAMPLE_ROWS, infer_vector_field, may_hold_vectors

# The directory name's value for a partition key that is null.
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"

# For each type that a column has in some file, the first such file.
type PathsByType = dict[pa.DataType, str]


def open_parquet(storage: StorageLocation, paths: list[str], options: OpenOptions) -> Table:
    """Open the Parquet files at `paths` in `storage` as one table."""
    return ParquetTable(storage, dict.fromkeys(paths, FileOverrides()), options.id_column)


class ParquetTable(Table):
    """The concatenated rows of Parquet files, under one unified schema."""

    def __init__(
        self,
        storage: StorageLocation,
        files: Mapping[str, FileOverrides],
        id_column: str | int | None,
        schema: pa.Schema | None = None,
    ) -> None:
        """Read the footers of `files`, in order. A transaction log may supply the `schema`."""
        self.description = storage.description
        self.storage = storage
        with ThreadPoolExecutor(FILE_THREADS) as pool:
            footers = pool.map(partial(read_footer, storage), files, files.values())
            # A file with no rows is ignored: writers give its columns any type.
            self.footers = {
                footer.fragments[0].path: footer for footer in footers if footer.fragments
            }
        if not self.footers:
            raise DataError(f"{self.description} has no rows.")
        self.fragments = [
            fragment for footer in self.footers.values() for fragment in footer.fragments
        ]
        self.file_starts = compute_file_starts(storage, self.fragments)
        self.has_log = schema is not None
        self.column_errors: dict[str, str] = {}
        column_types, index_names = self._collect_types(schema)
        self.names = tuple(sorted(column_types, key=index_names.__contains__))
        self.n_columns = len(self.names) - len(index_names)
        id_names = [
            name
            for position, name in enumerate(self.names)
            if is_id_column(id_column, name, position, self.n_columns)
        ]
        self.int96_unit = "ns" if any(map(self._has_int96_nanoseconds, id_names)) else "us"
        self.schema = pa.schema(
            self._unify_field(name, column_types[name], name in id_names) for name in self.names
        )

    def with_text_columns(self, names: Collection[str]) -> Table:
        """Return a table with a category column for each Hive partition key in `names`."""
        assert self.schema is not None
        keys = {} if self.has_log else {path: _parse_partition_keys(path) for path in self.footers}
        added = [
            name
            for name in names
            if name not in self.schema.names and any(name in values for values in keys.values())
        ]
        if not added:
            return self
        constants = {
            path: {name: pa.scalar(values.get(name), pa.string()) for name in added}
            for path, values in keys.items()
        }
        table = copy.copy(self)
        table.fragments = [
            fragment._replace(locator=fragment.locator._replace(constants=constants[fragment.path]))
            for fragment in self.fragments
        ]
        fields = list(self.schema)
        fields[self.n_columns : self.n_columns] = [pa.field(name, CATEGORY) for name in added]
        table.schema, table.n_columns = pa.schema(fields), self.n_columns + len(added)
        table.names = tuple(table.schema.names)
        return table

    def _collect_types(
        self, log_schema: pa.Schema | None
    ) -> tuple[dict[str, PathsByType], set[str]]:
        """Return each column's types in the files, and the names of the stored index."""
        schemas: list[tuple[str, pa.Schema, list[str]]] = []
        for path, footer in self.footers.items():
            schema = footer.schema if log_schema is None else log_schema
            range_names = list(footer.range_index) if log_schema is None else []
            if not any(schema.equals(seen) and range_names == names for _, seen, names in schemas):
                schemas.append((path, schema, range_names))
        column_types: dict[str, PathsByType] = {}
        index_names: set[str] = set()
        for path, schema, range_names in schemas:
            if len(set(schema.names)) < len(schema.names):
                raise DataError(
                    f"Two columns of {self.storage.get_redacted_url(path)} have the same name."
                )
            columns, index = split_index(schema)
            index_fields = [schema.field(position) for position in index]
            index_fields += [pa.field(name, pa.int64()) for name in range_names]
            index_names.update(field.name for field in index_fields)
            for field in [*map(schema.field, columns), *index_fields]:
                column_types.setdefault(field.name, {}).setdefault(field.type, path)
        for path, schema, range_names in schemas:
            for name in set(column_types).difference(schema.names, range_names):
                self.column_errors[name] = self.storage.format_missing_column(path, name)
        return column_types, index_names

    def _unify_field(self, name: str, paths: PathsByType, is_id: bool) -> pa.Field:
        """Return a field whose type holds the values of column `name` in every file."""
        paths = {key: path for key, path in paths.items() if key != pa.null()} or paths
        if all(map(may_hold_vectors, paths)):
            return self._infer_vector_field(name, next(iter(paths)))
        data_types = set(map(get_id_type if is_id else get_scalar_type, paths))
        if all(map(pa.types.is_timestamp, data_types)):
            return pa.field(name, self._unify_timestamps(name, data_types))
        if len(data_types) == 1:
            return pa.field(name, *data_types)
        if all(is_number(data_type) or data_type == pa.bool_() for data_type in data_types):
            return pa.field(name, _unify_numbers(data_types, is_id))
        if any(map(is_number, data_types)) or any(map(may_hold_vectors, paths)):
            descriptions = (
                f"{key} in {self.storage.get_redacted_url(path)}" for key, path in paths.items()
            )
            self.column_errors[name] = (
                f"Column {name!r} is {' and '.join(descriptions)}. Give it one type."
            )
        return pa.field(name, UNSUPPORTED_TYPE if UNSUPPORTED_TYPE in data_types else pa.string())

    def _unify_timestamps(self, name: str, data_types: set[pa.DataType]) -> pa.DataType:
        """Return the finest unit in use and no finer, since nanoseconds end in the year 2262."""
        units = {data_type.unit for data_type in data_types}
        if self._is_int96(name):
            units.add(self.int96_unit)
        zones = {data_type.tz for data_type in data_types}
        unit = max(units, key=["s", "ms", "us", "ns"].index)
        return pa.timestamp(unit, zones.pop() if len(zones) == 1 else None)

    def _is_int96(self, name: str) -> bool:
        """Return whether any file stores column `name` as INT96 timestamps."""
        return any(name in footer.int96_columns for footer in self.footers.values())

    def _has_int96_nanoseconds(self, name: str) -> bool:
        """Return whether the first INT96 values of column `name` are finer than microseconds."""
        if not self._is_int96(name):
            return False
        fine, coarse = (self._read_sample(name, unit) for unit in ("ns", "us"))
        if fine is None or (fine.type.unit, coarse.type.unit) != ("ns", "us"):
            return False
        nanoseconds, microseconds = (
            sample.drop_null().cast(pa.int64()).to_numpy() for sample in (fine, coarse)
        )
        in_range = (nanoseconds // 1_000 == microseconds).all()
        return bool(in_range and (nanoseconds % 1_000).any())

    def _infer_vector_field(self, name: str, data_type: pa.DataType) -> pa.Field:
        """Return the field of the list column `name`, with its width inferred from a sample."""
        length = max(footer.list_lengths.get(name, 0) for footer in self.footers.values())
        if length > MAX_STORED_COLUMNS:
            # Not even one row is decoded: this width is refused if the column is clustered.
            item_type = getattr(data_type, "storage_type", data_type).value_type
            return pa.field(name, pa.list_(item_type, min(length, 2**31 - 1)))
        sample = self._read_sample(name)
        return (
            pa.field(name, UNSUPPORTED_TYPE) if sample is None else infer_vector_field(name, sample)
        )

    def _read_sample(self, name: str, int96_unit: str = "us") -> Any:
        """Return the first batch of column `name` that is not all null, or None."""

        def iterate_batches() -> Iterator[Any]:
            for fragment in self.fragments:
                row_count = BATCH_BYTES * fragment.n_rows // max(fragment.nbytes, 1)
                batch_rows = max(1, min(SAMPLE_ROWS, row_count))
                for table in decode_row_groups(
                    self.storage, [fragment], [name], batch_rows, int96_unit, prefetch=False
                ):
                    if table[name].null_count < len(table):
                        yield table[name]

        return call_with_retry(
            lambda: next(iterate_batches(), None), self.description, *self.storage.secrets
        )

    def open_reader(
        self, projection: Projection, unwritten: str, compute: ComputeFunction
    ) -> Reader:
        """Return a reader of the columns in `projection`."""
        decode = partial(decode_row_groups, int96_unit=self.int96_unit)
        reader_class = LoggedParquetReader if self.has_log else FragmentReader
        return reader_class(self.storage, self.fragments, self.names or (), decode, projection)


class LoggedParquetReader(FragmentReader):
    """A reader of a table whose log can change its rows without changing any data file."""

    def get_fingerprint(self) -> str | None:
        """Return a hash of the file versions and of the log's overrides, or None if unversioned."""
        if (file_versions := super().get_fingerprint()) is None:
            return None
        digest = hashlib.sha256(file_versions.encode())
        for fragment in self.fragments:
            group = fragment.locator
            digest.update(repr((group.number, group.constants, group.physical_names)).encode())
            if group.selection is not None:
                digest.update(pc.indices_nonzero(pc.invert(group.selection)).to_numpy().data)
        return digest.hexdigest()


def _parse_partition_keys(path: str) -> dict[str, str | None]:
    """Return the value of each key in the `key=value` directories of `path`."""
    pairs = re.findall(r"/([^/=]+)=([^/]*)(?=/)", redact_urls(path))
    return {unquote(key): None if text == HIVE_NULL else unquote(text) for key, text in pairs}


def _unify_numbers(data_types: set[pa.DataType], is_id: bool) -> pa.DataType:
    """Return one type for numbers of several types. For an ID, it never rounds a value."""
    exact_types = [data_type for data_type in data_types if not pa.types.is_floating(data_type)]
    if not exact_types or (len(exact_types) < len(data_types) and not is_id):
        return pa.float64()
    if scales := [data_type.scale for data_type in exact_types if pa.types.is_decimal(data_type)]:
        return pa.decimal256(76, max(scales))
    if pa.uint64() in exact_types:
        return pa.decimal128(20, 0) if is_id else pa.float64()
    return pa.int64()
