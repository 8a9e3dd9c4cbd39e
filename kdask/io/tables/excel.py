"""Excel workbooks. The client converts one sheet to CSV text, so both follow the same rules."""

import csv
import io
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kdask.core.batch import ComputeFunction
from kdask.core.errors import DataError, import_optional
from kdask.core.formatting import format_quoted
from kdask.io.arrays.mapped import MappedReader
from kdask.io.arrays.npy import locate_file
from kdask.io.files import StorageLocation
from kdask.io.locations import call_with_retry, split_member
from kdask.io.projection import Projection
from kdask.io.redaction import redact_urls
from kdask.io.table import OpenOptions, Reader, Table
from kdask.io.tables.csv.dialect import Dialect, is_numeral
from kdask.io.tables.csv.table import CsvTable
from kdask.io.tables.text_table import format_cell

# Of a workbook once unzipped. This is about 25 million cells, which the client holds in memory.
MAX_WORKBOOK_BYTES = 2**30
# Next to a longer table, a sheet with fewer rows of numbers is a cover, notes or a summary.
MIN_TABLE_ROWS = 10


def open_sheet(location: str, options: OpenOptions) -> Table | None:
    """Open the sheet `book.xlsx/name`. Decline a directory."""
    file_location, sheet_name = split_member(location, "xls[xm]")
    storage, path = call_with_retry(
        lambda: locate_file(file_location, options),
        redact_urls(location),
        location,
        options.storage_options,
    )
    if storage.is_on_disk and storage.fs.isdir(path):
        return None
    return ExcelTable(storage, [path], options, sheet_name)


@dataclass(frozen=True, eq=False, repr=False)
class ConvertedStorage(StorageLocation):
    """A storage whose files are read from `contents`, but keep their own names and versions."""

    contents: dict[str, bytes]

    @property
    def is_in_memory(self) -> bool:
        """True, since only this process has `contents`."""
        return True

    def open(self, path: str, *, cache_blocks: bool = False) -> Any:
        """Open the converted content of `path` for binary reading."""
        return io.BytesIO(self.contents[path])


class ExcelTable(CsvTable):
    """One sheet of each of the workbooks at `paths`: `sheet_name`, or else its only table."""

    def __init__(
        self, storage: StorageLocation, paths: list[str], options: OpenOptions, sheet_name: str = ""
    ) -> None:
        contents, self._sheet_names, self._skipped_names = {}, set(), set[str]()
        for path in paths:
            name, skipped_names, contents[path] = _convert_workbook(storage, path, sheet_name)
            self._sheet_names.add(name)
            self._skipped_names.update(skipped_names)
        converted = ConvertedStorage(storage.fs, storage.description, storage.secrets, contents)
        super().__init__(converted, paths, options, Dialect(","))

    def open_reader(
        self, projection: Projection, unwritten: str, compute: ComputeFunction
    ) -> Reader:
        """Return a reader of the columns in `projection`, with a note on any skipped sheets."""
        names = sorted(self._sheet_names)
        reader = super().open_reader(projection, unwritten, compute)
        reader = MappedReader(reader, fingerprint_data=names)
        if self._skipped_names:
            reader.notes += (
                f"Read sheet {format_quoted(names)}, and not "
                f"{format_quoted(sorted(self._skipped_names))}. "
                "To read another, add its name to the path, as in book.xlsx/Sheet2.",
            )
        return reader


def _convert_workbook(
    storage: StorageLocation, path: str, sheet_name: str
) -> tuple[str, list[str], bytes]:
    """Return the name of the chosen sheet, those of the skipped sheets, and its rows as CSV."""
    calamine, url = import_optional("python_calamine"), storage.get_redacted_url(path)

    def convert() -> tuple[str, list[str], bytes]:
        """Read and convert the workbook without retries."""
        _check_size(storage.fs.size(path) or 0, url)
        file = io.BytesIO(storage.fs.cat_file(path))
        with zipfile.ZipFile(file) as archive:
            _check_size(sum(member.file_size for member in archive.infolist()), url)
        file.seek(0)
        with calamine.load_workbook(file) as workbook:
            if sheet_name and sheet_name not in workbook.sheet_names:
                raise DataError(
                    f"{url} has no sheet {sheet_name!r}. "
                    f"It has {format_quoted(workbook.sheet_names)}."
                )
            visible_names = [
                sheet.name
                for sheet in workbook.sheets_metadata
                if sheet.typ == calamine.SheetTypeEnum.WorkSheet
                and sheet.visible == calamine.SheetVisibleEnum.Visible
            ]
            converted = {
                name: _convert_sheet(workbook.get_sheet_by_name(name, load_merged_cells=True))
                for name in ([sheet_name] if sheet_name else visible_names)
            }
        row_counts = {name: row_count for name, (text, row_count) in converted.items() if text}
        name = _choose_sheet(row_counts, url)
        return name, [other for other in row_counts if other != name], converted[name][0]

    return call_with_retry(convert, f"the workbook {url}", *storage.secrets)


def _check_size(byte_count: int, url: str) -> None:
    """Raise `DataError` if `byte_count` exceeds `MAX_WORKBOOK_BYTES`."""
    if byte_count > MAX_WORKBOOK_BYTES:
        raise DataError(
            f"{url} holds {byte_count:,} bytes, and the limit for an unzipped workbook is "
            f"{MAX_WORKBOOK_BYTES:,}. Save the sheet as CSV, which the workers read in pieces."
        )


def _choose_sheet(numeric_row_counts: dict[str, int], url: str) -> str:
    """Return the only sheet that holds a table, given each non-empty sheet's rows with numbers."""
    if not numeric_row_counts:
        raise DataError(f"{url} has no rows.")
    min_count = min(MIN_TABLE_ROWS, max(numeric_row_counts.values()))
    names = [name for name, count in numeric_row_counts.items() if count >= min_count]
    if len(names) > 1:
        raise DataError(
            f"{url} has tables in the sheets {format_quoted(names)}. Add the name of one to "
            f"the path: {f'{url}/{names[0]}'!r}."
        )
    return names[0]


def _convert_sheet(sheet: Any) -> tuple[bytes, int]:
    """Return the cells of `sheet` as CSV text, and the number of rows that hold a number."""
    text, numeric_row_count = io.StringIO(), 0
    writer = csv.writer(text)
    for row in _iter_rows(sheet):
        cells = list(map(format_cell, row))
        numeric_row_count += any(map(is_numeral, cells))
        writer.writerow(cells if any(cells) else ())
    return text.getvalue().rstrip("\r\n").encode(), numeric_row_count


def _iter_rows(sheet: Any) -> Iterator[list[Any]]:
    """Yield the rows of `sheet`, repeating the value of a merged range down its first column."""
    merged_ranges = sorted(sheet.merged_cell_ranges, reverse=True)
    active: dict[int, tuple[int, Any]] = {}  # by column: the range's last row, and its value
    for index, row in enumerate(sheet.iter_rows() if sheet.start else ()):
        while merged_ranges and merged_ranges[-1][0][0] <= index:
            (_, column), (last_row, _) = merged_ranges.pop()
            if (position := column - sheet.start[1]) in range(len(row)):
                active[position] = last_row, row[position]
        active = {position: entry for position, entry in active.items() if entry[0] >= index}
        for position, (_, value) in active.items():
            row[position] = value
        yield row
