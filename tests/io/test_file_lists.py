"""Several files as one input: patterns, lists and Hive partitions."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

from kdask import DataError
from kdask.cli import main
from tests.io.reading import (
    make_matrix,
    open_and_read,
    open_test_source,
    read_features,
    read_metadata_columns,
)

X = make_matrix(300, 2)
FRAME = pd.DataFrame(X, columns=["a", "b"])
WRITERS = {
    "npy": np.save,
    "parquet": lambda path, rows: pd.DataFrame(rows, columns=["a", "b"]).to_parquet(path),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_pattern_directory_and_list_order(tmp_path, small_blocks, suffix):
    paths = [tmp_path / f"part{number}.{suffix}" for number in (1, 2, 10)]
    for path, rows in zip(paths, np.split(X, [70, 70]), strict=True):
        WRITERS[suffix](path, rows)
    for data in (tmp_path, tmp_path / f"*.{suffix}", paths, [paths[0], f"{tmp_path}/part10*"]):
        assert_array_equal(open_and_read(data), X)
    assert_array_equal(open_and_read(paths[::-1]), np.roll(X, -70, axis=0))


def test_npy_shards_of_mixed_types_keep_precision(tmp_path):
    np.save(tmp_path / "0.npy", np.array([[1, 2]], np.uint8))
    np.save(tmp_path / "1.npy", np.asfortranarray([[0.1, 0.2], [0.3, 0.4]]))
    assert open_and_read(tmp_path).tolist() == [[1, 2], [0.1, 0.2], [0.3, 0.4]]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["x.npy", "wide.npy"], r"wide\.npy has shape \(2, 300\)"),
        (["row1.npy", "row2.npy"], "one row or part of one column"),
        (["x.npy", "absent.npy"], r"absent\.npy does not exist"),
        (["x.npy", "x.*y"], "listed twice"),
        (["x.npy", "x.csv"], "different formats"),
        (["a.tif", "b.tif"], "cannot be joined"),
        (["*.tif"], "cannot be joined"),
    ],
)
def test_error_names_file(tmp_path, names, message):
    for name, values in {"x": X, "wide": X.T, "row1": X[0], "row2": X[1]}.items():
        np.save(tmp_path / name, values)
    for name in ("x.csv", "a.tif", "b.tif"):
        (tmp_path / name).write_text("1,2")
    with pytest.raises(DataError, match=message):
        open_test_source([tmp_path / name for name in names])


def test_command_line_takes_several_paths(tmp_path):
    paths = [str(tmp_path / f"{number}.npy") for number in range(2)]
    for path, rows in zip(paths, (X[:200], X[200:] + 1_000), strict=True):
        np.save(path, rows)
    command = ["recommend", *paths, "--k", "2", "--criteria", "silhouette", "--overwrite"]
    assert CliRunner().invoke(main, [*command, "--labels", f"{tmp_path}/a.csv"]).exit_code == 0
    assert pd.read_csv(tmp_path / "a.csv")["cluster"].tolist() == [0] * 200 + [1] * 100
    assert "overlaps the input" in CliRunner().invoke(main, [*command, "--output", paths[1]]).stderr


def test_hive_keys_are_columns_only_when_named(tmp_path):
    regions = np.repeat(["a/b c", "north", None], 100)
    FRAME.assign(year=2024, region=regions).to_parquet(
        tmp_path, partition_cols=["year", "region"], index=False
    )
    assert open_test_source(tmp_path).metadata_schema is None
    source = open_test_source(tmp_path, describe=["region", "year"])
    assert_array_equal(read_features(source), np.roll(X, 100, axis=0))
    expected = {"region": np.roll(regions, 100).tolist(), "year": ["2024"] * 300}
    assert read_metadata_columns(source).to_pydict() == expected
