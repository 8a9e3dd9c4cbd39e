"""Tests of CSV dialects, encodings, column types and errors."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kdask
from kdask import DataError
from tests.io.reading import (
    make_matrix,
    open_and_read,
    open_test_source,
    read_features,
    read_metadata_columns,
)

X = (make_matrix(60, 3, "f8") * [1, -1, 100]).round(2)
FRAME = pd.DataFrame(X, columns=list("abc")).assign(note=["x", "y, z", "w"] * 20)
FAST_OPTIONS = {"criteria": ["silhouette"]}
CLEAN = FRAME.to_csv(index=False)
ROWS = CLEAN.splitlines(keepends=True)
VARIANTS = {
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "only decimal commas": FRAME[list("abc")].to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "thousands": FRAME.to_csv(index=False, float_format="${:,.2f}".format),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Sales, by shop\n\n" + CLEAN,
    "remarks": "Report,Sales,2024\nShop,7,open\n" + CLEAN,
    "padded title": "Sales,,,\n,,,\n" + CLEAN,
    "empty rows": "".join([*ROWS[:9], "\n,,,\n  \n", *ROWS[9:], ",,,"]),
    "units row of dashes": "".join([ROWS[0], "-,-,[-],\n", *ROWS[1:]]),
    "units row": "".join([ROWS[0], "$,[kg/m2],%,-\n", *ROWS[1:]]),
    "trailing minus": FRAME.to_csv(
        index=False, float_format=lambda x: f"{abs(x)}{'-' * int(x < 0)}"
    ),
    "full-width digits": CLEAN.replace("1", "\uff11"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "no header": FRAME[list("abc")].to_csv(index=False, header=False),
    "UTF-16": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "Windows-1252 in the last row": (CLEAN[:-2] + "é\n").encode("cp1252"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "spaces": FRAME.to_csv(index=False, sep=" "),
    "aligned spaces": pd.DataFrame(X).to_string(index=False, header=False),
    "savetxt header": "# a b c\n" + pd.DataFrame(X).to_csv(index=False, header=False, sep=" "),
    "semicolons in text": CLEAN.replace('"y, z"', "y").replace("\n", ";v\n").replace(";v", "", 1),
    "R row names": '"a","b","c"\n' + pd.DataFrame(X).rename("r{}".format).to_csv(header=False),
    "R row names and tabs": FRAME.rename("r{}".format).to_csv(sep="\t", index_label=False),
    "default header": pd.DataFrame(X).to_csv(index=False),
}


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("kdask.io.tables.csv.stream.HEAD_BYTES", 200)
    monkeypatch.setattr("kdask.io.tables.csv.stream.BLOCK_BYTES", 150)
    monkeypatch.setattr("kdask.io.tables.csv.table.SCAN_BYTES", 400)
    monkeypatch.setattr("kdask.io.table.MIN_PARTITION_BYTES", 400)


def write_csv(directory, text, name="a.csv"):
    """Write `text`, a string or bytes, to `directory / name`, and return that path."""
    (directory / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return directory / name


@pytest.mark.parametrize("variant", VARIANTS)
def test_dialects_give_same_rows(variant, tmp_path, small_chunks):
    assert_allclose(open_and_read(write_csv(tmp_path, VARIANTS[variant])), X)


def test_directory_of_compressed_files(tmp_path, small_chunks):
    for i, suffix in enumerate(["csv", "csv.gz", "csv.bz2", "csv.xz", "csv.zip"]):
        columns = ["a", "b", "c", "note"] if i != 2 else ["note", "c", "b", "a"]
        FRAME[i * 12 : i * 12 + 12][columns].to_csv(tmp_path / f"{i}.{suffix}", index=False)
    assert_array_equal(open_and_read(tmp_path), X)
    assert_array_equal(open_and_read(tmp_path / "*.gz"), X[12:24])
    assert_array_equal(open_and_read(tmp_path / "4.csv.zip"), X[48:])


def test_file_is_never_split_inside_quotes(tmp_path, small_chunks, client):
    notes = ['1,2,3,"x"\n4,5,6,y\n' * 4, "plain"] * 30
    source = open_test_source(
        write_csv(tmp_path, FRAME.assign(note=notes).to_csv(index=False)), client.get
    )
    assert len(source.plan_partitions(2)[1]) > 3
    assert_array_equal(read_features(source, client.get), X)
    assert read_metadata_columns(source)["note"].to_pylist() == [note.strip() for note in notes]
    assert_array_equal(open_and_read(write_csv(tmp_path, CLEAN.replace(",w", ',5" disk', 1))), X)


def test_types_are_inferred_from_whole_file(tmp_path, small_chunks):
    frame = FRAME.assign(
        late=[None] * 59 + ["text"], zip="01234", id=np.arange(60) + 2**60 // 10, flag=True
    ).astype({"a": object})
    frame.loc[[3, 50, 55], "a"] = ["NA", "-", " #DIV/0!"]
    source = open_test_source(write_csv(tmp_path, frame.to_csv(index=False)), id_column="id")
    assert source.names == ("a", "b", "c")
    assert np.flatnonzero(np.isnan(read_features(source)[:, 0])).tolist() == [3, 50, 55]
    others = ["late", "zip", "id", "flag"]
    assert read_metadata_columns(source).to_pandas()[others].equals(frame[others])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "1,2,12 kg,x\n", "'c'.*also '12 kg'"),
        (CLEAN + "1,2,about 3,x\n", "'c'.*also 'about 3'"),
        (CLEAN + "3000,2000,9999,Total\n", "a 'Total' row"),
        (CLEAN + "1,2\n", "has 2 fields.*'1,2'"),
        (CLEAN + '1,2,3,"x\n', "never closed"),
        ("a;b\n" + "1,234;5\n" * 3, "decimal or a thousands"),
        ("a\n1,5\n2,5\n3,5\n", "title or the header"),
        ("a,b\n" + "1,1.5 2.5\n" * 3, "several numbers in one cell"),
        (CLEAN.encode("utf-16-le"), "not UTF-8"),
        (CLEAN.encode() + b"1,2,3,\x81\n", "not UTF-8"),
        ("a,b\n", "no rows"),
        ("", "no rows"),
    ],
    ids=range(12),
)
def test_error_names_the_cause(text, message, tmp_path, small_chunks):
    with pytest.raises(DataError, match=message):
        open_and_read(write_csv(tmp_path, text))


def test_space_separated_integers_are_columns(tmp_path):
    expected = np.random.default_rng(0).integers(100, 999, (50, 2))
    np.savetxt(tmp_path / "points.txt", expected, fmt="%d")
    rec = kdask.recommend(tmp_path / "points.txt", [1], standardize=False, **FAST_OPTIONS)
    assert_allclose(rec.centers(), [expected.mean(axis=0)])


@pytest.mark.parametrize("row", [0, 59])
@pytest.mark.parametrize("unit", ["x ", 'a;"b"\n1 2\n'])
def test_long_cell_is_read_in_any_row(row, unit, tmp_path):
    frame = FRAME.copy()
    frame.loc[row, "note"] = unit * (300_000 // len(unit))
    rec = kdask.recommend(
        write_csv(tmp_path, frame.to_csv(index=False)), [1], log=False, **FAST_OPTIONS
    )
    assert_allclose(rec.centers(), [X.mean(axis=0)])


def test_too_many_columns_are_refused_before_parsing(tmp_path, monkeypatch):
    monkeypatch.delattr("pyarrow.csv.read_csv")
    header = ",".join(f"g{i}" for i in range(20_000))
    with pytest.raises(DataError, match="20,000 columns, and the limit is 16,384"):
        kdask.recommend(write_csv(tmp_path, f"{header}\n" + ("1.5," * 19_999 + "1.5\n") * 3))


@pytest.fixture(scope="module")
def fitted_with_id():
    frame = FRAME[list("abc")].assign(id=range(60))
    return kdask.recommend(frame, [2], id_column="id", **FAST_OPTIONS)


@pytest.mark.parametrize("last_id", ["007", "1.10", "-0", "9" * 30, "NA", " 5 ", "CORP\\user"])
def test_ids_keep_their_exact_text(last_id, fitted_with_id, tmp_path, small_chunks):
    expected = [*map(str, range(59)), last_id]
    rows = "".join(f'{id},"a \\"b\\", c",1,2,3\n' for id in expected)
    labels = fitted_with_id.label(write_csv(tmp_path, "id,note,a,b,c\n" + rows)).compute()
    assert labels["id"].tolist() == expected


def test_backslash_escapes_apply_inside_quotes_only(tmp_path):
    text = "a,path,note\n" + '1.5,C:\\new,"5\\" disk, \\\\"\n' * 3
    assert read_metadata_columns(open_test_source(write_csv(tmp_path, text))).to_pylist()[0] == {
        "path": "C:\\new",
        "note": '5" disk, \\',
    }


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_excel_encodings_keep_names_and_text(encoding, tmp_path):
    frame = FRAME.rename(columns={"a": "Größe €"}).assign(note="Café")
    source = open_test_source(write_csv(tmp_path, frame.to_csv(index=False).encode(encoding)))
    assert source.names == ("Größe €", "b", "c")
    assert set(read_metadata_columns(source)["note"].to_pylist()) == {"Café"}


def test_price_ratings_are_text(tmp_path):
    expected = ["$", "$$", "$$$"] * 20
    source = open_test_source(write_csv(tmp_path, FRAME.assign(note=expected).to_csv(index=False)))
    assert read_metadata_columns(source)["note"].to_pylist() == expected


@pytest.mark.parametrize("text", ["jäääär", "«\xa0été…\xa0»", "€€€€€", "óþýðanlegt"])
def test_windows_1252_accepts_consecutive_accents(text, tmp_path):
    content = FRAME.assign(note=text).to_csv(index=False).encode("cp1252")
    source = open_test_source(write_csv(tmp_path, content))
    assert set(read_metadata_columns(source)["note"].to_pylist()) == {text}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Москва", "cp1251"), ("Αθήνα", "cp1253"), ("北京市", "gbk"), ("サンプル品番", "euc_jp")],
)
def test_non_latin_encoding_is_refused(text, encoding, tmp_path, small_chunks):
    with pytest.raises(DataError, match="not UTF-8"):
        open_and_read(write_csv(tmp_path, f"{CLEAN}1,2,3,{text}\n".encode(encoding)))


@pytest.mark.parametrize("row", ["-,-,-,x", "NA,NA,NA,", "inf,inf,-,", "-,1,-,"])
def test_first_row_of_missing_values_is_not_units(tmp_path, row):
    (tmp_path / "a.csv").write_text("".join([ROWS[0], f"{row}\n", *ROWS[1:]]))
    assert open_test_source(tmp_path / "a.csv").n_rows == len(X) + 1
