"""Excel workbooks: cell values, the choice of a sheet, and limits."""

from datetime import date

import pytest
import xlsxwriter
from numpy.testing import assert_array_equal

from kdask import DataError
from tests.io.reading import (
    make_matrix,
    open_and_read,
    open_test_source,
    read_features,
    read_metadata_columns,
)

X = make_matrix(20, 2, "float64").round(6)
TABLE = [["a", "b"], *X.tolist()]


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index + 2, 1, row)
    return path


def test_title_and_cover_sheet_are_skipped(tmp_path):
    sheets = {"Cover": [["Year", 2024]], "Data": [["Survey"], [], *TABLE], "Empty": []}
    source = open_test_source(write_workbook(tmp_path / "a.xlsx", **sheets))
    assert source.names == ("a", "b")
    assert_array_equal(read_features(source), X)
    assert "'Data', and not 'Cover'" in source.notes[0]


def test_sheet_is_selected_by_path(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", First=TABLE, Second=[TABLE[0], *(2 * X).tolist()])
    with pytest.raises(DataError, match=r"'First', 'Second'.*a\.xlsx/First"):
        open_test_source(path)
    with pytest.raises(DataError, match="no sheet 'Third'"):
        open_test_source(path / "Third")
    first, second = (open_test_source(path / name) for name in ("First", "Second"))
    assert_array_equal(read_features(second), 2 * X)
    assert first.compute_fingerprint(None) != second.compute_fingerprint(None)


def test_cells_keep_their_values(tmp_path):
    rows = [
        ["id", "number", "text", "day"],
        ["007", 1.234, "1,5", date(2024, 1, 2)],
        [8, 2.345, "2,25", date(2024, 1, 3)],
    ]
    source = open_test_source(write_workbook(tmp_path / "a.xlsx", Data=rows), id_column="id")
    assert read_features(source).tolist() == [[1.234, 1.5], [2.345, 2.25]]
    expected = {"id": ["007", "8"], "day": ["2024-01-02", "2024-01-03"]}
    assert read_metadata_columns(source).to_pydict() == expected


def test_merged_cell_fills_its_rows(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.merge_range("C4:C5", 9)
        sheet.write_column("B3", ["a", 1, 2, 3])
        sheet.write("C3", "b")
        sheet.write("C6", 8)
    assert open_and_read(tmp_path / "a.xlsx").tolist() == [[1, 9], [2, 9], [3, 8]]


def test_limit_applies_to_unzipped_size(tmp_path, monkeypatch):
    path = write_workbook(tmp_path / "a.xlsx", Data=TABLE)
    monkeypatch.setattr("kdask.io.tables.excel.MAX_WORKBOOK_BYTES", path.stat().st_size)
    with pytest.raises(DataError, match="limit for an unzipped workbook"):
        open_test_source(path)
