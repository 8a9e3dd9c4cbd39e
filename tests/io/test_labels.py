"""`map_rows`: laziness, and matching new data to the fitted columns."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal

from kdask import DataError
from kdask.io import map_rows
from kdask.io.matching import FittedColumns
from tests.io.reading import make_matrix

X = make_matrix(1_000, 3)
FRAME = pd.DataFrame(X, columns=list("abc"))
LABELS = X[:, 0].astype(np.int32)


def map_first_column(data, columns=None, names=None, n_columns=3):
    """Return the first fitted column of `data` as int32, through `map_rows`."""
    return map_rows(
        data,
        lambda batch: batch.features[:, 0].astype(np.int32),
        columns=FittedColumns.from_selection(names, columns, n_columns),
    )


def test_map_rows_is_lazy_unless_data_is_in_memory(tmp_path, small_blocks, client):
    for data in (X, FRAME, X.tolist()):
        assert type(map_first_column(data)) is np.ndarray
        assert_array_equal(map_first_column(data), LABELS, strict=True)
    FRAME.to_parquet(tmp_path / "a.parquet")
    zarr_array = zarr.create_array(tmp_path / "a", data=X, chunks=(130, 2))
    x = da.from_array(X, (130, 2))
    FRAME.to_parquet(url := f"memory:/{tmp_path}/a.parquet")
    for data in (
        zarr_array,
        url,
        x,
        x - 0 * x.max(),
        dd.from_pandas(FRAME, 3),
        tmp_path / "a.parquet",
    ):
        labels = map_first_column(data)
        assert labels.shape == (1_000,)
        assert_array_equal(labels.compute(scheduler=client), LABELS, strict=True)


def test_map_rows_selects_fitted_columns():
    reordered = FRAME[["c", "b", "a"]].assign(weight=1.0, text="x")
    assert_array_equal(map_first_column(reordered, names=("a", "b", "c")), LABELS)
    assert_array_equal(map_first_column(X, names=("a", "b", "c")), LABELS)
    assert_array_equal(map_first_column(X[:, :2], ["a", "b"], ("a", "b"), 2), LABELS)
    assert_array_equal(map_first_column(X[:, ::-1], [2, 1], None, 2), LABELS)
    assert_array_equal(map_first_column(X[:, :2], [2, 1], None, 2), LABELS)


def test_map_rows_rejects_mismatched_columns():
    with pytest.raises(DataError, match="lacks: 'z'"):
        map_first_column(FRAME, names=("a", "b", "z"))
    with pytest.raises(DataError, match="fitted on 3 columns, and this data has 2"):
        map_first_column(X[:, :2])
