"""Reading one Parquet file: its footer, and its row groups in batches of bounded decoded size."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kdask.io import projection
from kdask.io.files import FileFragment, StorageLocation
from kdask.io.locations import call_with_retry
from kdask.io.tables.frames import convert_range, get_range_index

# With a buffer for each column, Arrow streams a row group instead of loading it whole.
MIN_BUFFER_BYTES = 2**14
TOTAL_BUFFER_BYTES = 2**24
# From a server, a row group up to this size is fetched in a few large requests instead.
MAX_FETCHED_BYTES = 2**26
# Arrow copies a column's dictionary into each batch, so larger columns are decoded as strings.
MAX_DICTIONARY_BYTES = 2**26
# Upper estimate of the stored size of one dictionary index.
DICTIONARY_INDEX_BYTES = 3
# Strings below this length cannot expand much when decoded.
SHORT_STRING_BYTES = 64
# A Parquet file ends with the length of its footer and a magic number, of 4 bytes each.
TRAILER_BYTES = 8
FIELD_ID_KEY = b"PARQUET:field_id"


@dataclass(frozen=True)
class FileOverrides:
    """What a table format's log adds to the content of one Parquet file."""

    # Columns with one value in all rows, such as partition columns.
    constants: Mapping[str, pa.Scalar] = field(default_factory=dict)
    # The file's name for each column that the table has renamed.
    physical_names: Mapping[str, str] = field(default_factory=dict)
    # Parquet field IDs by column, if the table matches columns by ID and not by name.
    field_ids: Mapping[str, int] = field(default_factory=dict)
    # False for each deleted row. Rows past its end are live.
    selection: pa.BooleanArray | None = None


class RowGroup(NamedTuple):
    """The `locator` of a Parquet `FileFragment`. It is sent to workers, so it must stay small."""

    number: int
    constants: Mapping[str, pa.Scalar]
    physical_names: Mapping[str, str]
    range_index: Mapping[str, range]
    selection: pa.BooleanArray | None  # None if no row is deleted
    dictionary_columns: frozenset[str]  # strings that may decode to far more than their stored size


class Footer(NamedTuple):
    """The schema and row groups of one Parquet file."""

    schema: pa.Schema
    range_index: Mapping[str, range]
    int96_columns: frozenset[str]
    list_lengths: Mapping[str, int]  # the largest mean length in a row group, by column
    fragments: list[FileFragment]


def read_footer(storage: StorageLocation, path: str, overrides: FileOverrides) -> Footer:
    """Return the footer of the file at `path`, with a fragment for each non-empty row group."""

    def read() -> Footer:
        with _open_file(storage, path, coerce_int96_timestamp_unit="us") as file:
            return _parse_footer(file, path, overrides)

    return call_with_retry(
        read, f"the Parquet file {storage.get_redacted_url(path)}", *storage.secrets
    )


def _parse_footer(file: pq.ParquetFile, path: str, overrides: FileOverrides) -> Footer:
    """Return the footer of the open `file` at `path`, after applying `overrides`."""
    schema, metadata = file.schema_arrow, file.metadata
    leaves = list(file.schema)
    names = set(schema.names)
    strings = [
        (index, leaf.path)
        for index, leaf in enumerate(leaves)
        if leaf.physical_type == "BYTE_ARRAY" and leaf.path in names
    ]
    lists = [(index, leaf) for index, leaf in enumerate(leaves) if leaf.max_repetition_level]
    physical_names = {**overrides.physical_names, **_match_field_ids(schema, overrides.field_ids)}
    range_index = get_range_index(schema, metadata.num_rows)
    list_lengths, fragments, stop = dict[str, int](), [], 0
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        start, stop = stop, stop + group.num_rows
        selection = _slice_selection(overrides.selection, start, stop)
        row_count = group.num_rows if selection is None else selection.true_count
        if not row_count:
            continue
        decoded_bytes = group.total_byte_size
        for index, leaf in lists:
            chunk = group.column(index)
            item_bytes = 4 if leaf.physical_type in ("INT32", "FLOAT") else 8
            decoded_bytes += max(0, chunk.num_values * item_bytes - chunk.total_uncompressed_size)
            name = leaf.path.rsplit(".", 2)[0]  # the path of an item is name.list.element
            list_lengths[name] = max(list_lengths.get(name, 0), chunk.num_values // group.num_rows)
        row_group = RowGroup(
            number,
            overrides.constants,
            physical_names,
            {name: values[start:stop] for name, values in range_index.items()},
            selection,
            frozenset(name for index, name in strings if _is_dictionary(group.column(index))),
        )
        fragments.append(FileFragment(path, row_count, decoded_bytes, row_group))
    int96_columns = frozenset(leaf.path for leaf in leaves if leaf.physical_type == "INT96")
    return Footer(schema, range_index, int96_columns, list_lengths, fragments)


def _match_field_ids(schema: pa.Schema, field_ids: Mapping[str, int]) -> dict[str, str]:
    """Return the name in `schema` of each column in `field_ids` that it has."""
    if not field_ids:
        return {}
    names = {int((item.metadata or {}).get(FIELD_ID_KEY, -1)): item.name for item in schema}
    return {name: names[field_id] for name, field_id in field_ids.items() if field_id in names}


def _slice_selection(selection: Any, start: int, stop: int) -> Any:
    """Return a copy of the selection of rows `start` to `stop`, or None if all of them are live."""
    if selection is None or not (selected := selection[start:stop]).false_count:
        return None
    return pa.concat_arrays([selected, pa.repeat(True, stop - start - len(selected))])


def _is_dictionary(chunk: pq.ColumnChunkMetaData) -> bool:
    """Return whether to read a chunk of strings as a dictionary, which is not expanded at once."""
    index_bytes = DICTIONARY_INDEX_BYTES * chunk.num_values
    if (
        not any("DICTIONARY" in encoding for encoding in chunk.encodings)
        or chunk.total_uncompressed_size > MAX_DICTIONARY_BYTES + index_bytes
    ):
        return False
    # Writers switch to plain pages for mostly distinct strings, such as IDs. Building a dictionary
    # of those triples the time of a read, and short strings cannot expand much.
    dictionary_bytes = chunk.data_page_offset - (chunk.dictionary_page_offset or 0)
    has_plain_pages = chunk.total_compressed_size - dictionary_bytes > index_bytes
    statistics = chunk.statistics
    if not (has_plain_pages and statistics is not None and statistics.has_min_max):
        return True
    return max(len(statistics.min_raw), len(statistics.max_raw)) >= SHORT_STRING_BYTES


def decode_row_groups(
    storage: StorageLocation,
    fragments: Sequence[FileFragment],
    names: list[str],
    batch_rows: int,
    int96_unit: str = "us",
    prefetch: bool = True,
) -> Iterator[pa.Table]:
    """Yield columns `names` of consecutive `fragments` of a file, at most `batch_rows` at a time.

    INT96 timestamps are decoded in `int96_unit`. Without `prefetch`, only the pages of the rows
    that are consumed are read.
    """
    # Not `pyarrow.dataset`'s scanner, which reads a whole row group ahead of its consumer. A whole
    # run on 400,000 embeddings, as Arrow saves them, took twice as long with it, and used 6.2 GB
    # instead of 0.7 GB.
    groups: list[RowGroup] = [fragment.locator for fragment in fragments]
    constants, aliases = groups[0].constants, groups[0].physical_names
    physical_names = {name: aliases.get(name, name) for name in names}
    dictionaries = frozenset[str]().union(*(group.dictionary_columns for group in groups))
    is_small = max(fragment.nbytes for fragment in fragments) <= MAX_FETCHED_BYTES
    pre_buffer = prefetch and is_small and not storage.is_on_disk
    with _open_file(
        storage,
        fragments[0].path,
        buffer_size=max(MIN_BUFFER_BYTES, TOTAL_BUFFER_BYTES // len(names) if prefetch else 0),
        pre_buffer=pre_buffer,
        read_dictionary=list(dictionaries.intersection(physical_names.values())),
        coerce_int96_timestamp_unit=int96_unit,
    ) as file:
        if groups[-1].number >= file.num_row_groups:
            return
        file_columns = set(file.schema_arrow.names)
        stored = {
            name: physical_name
            for name, physical_name in physical_names.items()
            if physical_name in file_columns and name not in constants
        }
        # Small row groups share a batch, unless each needs its own request or its own row offsets.
        separate = pre_buffer or any(g.range_index or g.selection is not None for g in groups)
        for run in [[group] for group in groups] if separate else [groups]:
            numbers, offset = [group.number for group in run], 0
            for batch in file.iter_batches(
                batch_rows, numbers, list(stored.values()), use_threads=False
            ):
                yield from _split_by_size(_assemble_table(batch, names, stored, run[0], offset))
                offset += len(batch)


def _assemble_table(
    batch: pa.RecordBatch, names: list[str], stored: Mapping[str, str], group: RowGroup, offset: int
) -> pa.Table:
    """Return the live rows of `batch`, which starts at `offset` in `group`, with all columns."""
    rows, columns = slice(offset, offset + len(batch)), []
    for name in names:
        if name in stored:
            columns.append(batch[stored[name]])
        elif name in group.range_index:
            columns.append(convert_range(group.range_index[name][rows]))
        else:
            columns.append(pa.repeat(group.constants.get(name), len(batch)))
    table = pa.table(columns, names=names)
    return table if group.selection is None else table.filter(group.selection[rows])


def _split_by_size(table: pa.Table) -> Iterator[pa.Table]:
    """Yield slices of `table` whose dictionary columns decode to about `BATCH_BYTES` each."""
    dictionaries = [column for column in table.columns if pa.types.is_dictionary(column.type)]
    max_row_bytes = sum(
        pc.max(pc.binary_length(chunk.dictionary)).as_py() or 0
        for column in dictionaries
        for chunk in column.chunks
    )
    if max_row_bytes * len(table) <= projection.BATCH_BYTES:
        yield table
        return
    row_bytes = sum(
        np.concatenate(
            [
                pc.binary_length(chunk.dictionary).take(chunk.indices).fill_null(0).to_numpy()
                for chunk in column.chunks
            ],
            dtype=np.int64,
        )
        for column in dictionaries
    )
    slice_numbers = np.cumsum(row_bytes) // projection.BATCH_BYTES
    start = 0
    for stop in [*(np.flatnonzero(np.diff(slice_numbers)) + 1).tolist(), len(table)]:
        yield table[start:stop]
        start = stop


@contextmanager
def _open_file(storage: StorageLocation, path: str, **options: Any) -> Iterator[pq.ParquetFile]:
    """Open the Parquet file at `path`, passing `options` to `pyarrow.parquet.ParquetFile`."""
    with pa.OSFile(path) if storage.is_on_disk else storage.open(path) as file:
        try:
            parquet_file = pq.ParquetFile(file, **options)
        except pa.ArrowNotImplementedError:
            parquet_file = pq.ParquetFile(file, metadata=_read_plain_metadata(file), **options)
        yield parquet_file


def _read_plain_metadata(file: Any) -> pq.FileMetaData:
    """Return the footer of `file` with its embedded Arrow schema disabled.

    polars embeds types that Arrow rejects, such as Int128. Their Parquet type is plain binary.
    """
    file.seek(-TRAILER_BYTES, 2)
    footer_bytes = int.from_bytes(file.read(4), "little")
    file.seek(-TRAILER_BYTES - footer_bytes, 2)
    # The new key has the same length, so the footer stays valid.
    footer = file.read().replace(b"ARROW:schema", b"ARROW:unused")
    return pq.read_metadata(BytesIO(b"PAR1" + footer))
