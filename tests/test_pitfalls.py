"""Regression tests for inputs on which k-means implementations commonly fail."""

import subprocess
import sys

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.metrics import silhouette_samples

import kdask
from kdask.core.options import CRITERIA
from kdask.kmeans.assignment import ClusterStatistics
from kdask.result.aggregation import get_projection
from tests.execution.support import (
    FAST_OPTIONS,
    assert_exact_scores,
    assert_same_result,
    is_same_partition,
    make_blobs,
    make_blobs_with_rare_cluster,
    write_zarr,
)

X, TRUE_LABELS = make_blobs(900)
K_VALUES = range(1, 7)


@pytest.fixture(scope="module")
def baseline():
    """Return the recommendation for `X` with default options."""
    return kdask.recommend(X, K_VALUES)


def has_note(rec, *words):
    """Return whether one of the notes of `rec` contains all `words`."""
    return any(all(value_name in note for value_name in words) for note in rec.notes)


def test_recommend_is_deterministic(baseline):
    pd.testing.assert_frame_equal(
        kdask.recommend(X, K_VALUES).scores, baseline.scores, check_exact=True
    )


def test_unknown_chunk_sizes_and_empty_blocks(baseline, client):
    padded = np.insert(X, [0] * 250 + [400] * 300, np.nan, axis=0)
    x = da.from_array(padded, (100, 4))
    assert_same_result(kdask.recommend(x[~da.isnan(x[:, 0])], K_VALUES, client=client), baseline)


@pytest.mark.parametrize("dtype", ["u1", "i1", ">i2", "u4", "i8", "f2", ">f8"])
def test_result_is_independent_of_dtype(dtype):
    x = (X * 5 + (0 if dtype == "i1" else 150)).astype(dtype)
    rec = kdask.recommend(x, K_VALUES)
    assert rec.k == 3
    assert_same_result(rec, kdask.recommend(x.astype(np.float64), K_VALUES))


def test_boolean_input_equals_float_input():
    rng = np.random.default_rng(0)
    x = (np.arange(24) // 8 == TRUE_LABELS[:, None]) ^ (rng.random((len(TRUE_LABELS), 24)) < 0.05)
    rec = kdask.recommend(x, K_VALUES)
    assert rec.k == 3
    assert_same_result(rec, kdask.recommend(x.astype(np.float64), K_VALUES))


@pytest.mark.parametrize(("offset", "scale"), [(1e5, 1), (0, 1e-6), (0, 1e12)])
def test_float32_offsets_and_scales(offset, scale):
    x = (X * scale + offset).astype(np.float32)
    rec = kdask.recommend(x, K_VALUES)
    assert rec.k == 3
    assert is_same_partition(rec.predict(x), TRUE_LABELS)
    assert_exact_scores(rec, x)


@pytest.mark.parametrize(
    ("dtype", "distance"), [("f4", 1e3), ("f4", 1e6), ("f8", 1e9), ("f8", 1e12)]
)
def test_inertia_is_exact_for_distant_clusters(dtype, distance):
    x = make_blobs(900, center_distance=distance)[0].astype(dtype)
    rec = kdask.recommend(x, K_VALUES)
    assert rec.k == 3
    assert rec.scores["inertia"][3] == pytest.approx(x.size, rel=0.05)
    assert_exact_scores(rec, x)


def test_sizes_are_exact_past_float32_precision():
    large_count, small_count = 2**24 + 1, 2**20 + 1
    x = np.repeat(np.float32([0.1, 0.3, 7.1]), [large_count - 2**23, 2**23, small_count])
    rec = kdask.recommend(x, [2], criteria="bic")
    assert list(rec.sizes()) == [large_count, small_count]
    delta = float(np.float32(0.3)) - float(np.float32(0.1))
    assert rec.scores["inertia"][2] == pytest.approx(delta**2 * large_count / 4, rel=1e-3)


def test_counts_do_not_overflow_32_bits():
    rec = kdask.recommend(X, K_VALUES, sample_weight=np.full(len(X), 2**31), **FAST_OPTIONS)
    assert_exact_scores(rec, X, np.full(len(X), 2.0**31))
    single = ClusterStatistics(*np.ones((4, 1)))
    merged = single
    for _ in range(33):
        merged = merged.merge(merged)
    assert merged.merge(single).counts[0] == 2**33 + 1


@pytest.mark.parametrize(
    ("x", "max_k"),
    [(np.tile(np.eye(3), (100, 1)), 3), (X[:4], 4), (np.full((500, 3), 0.1), 1)],
    ids=["three distinct rows", "four rows", "all equal"],
)
def test_candidates_are_capped(x, max_k):
    rec = kdask.recommend(x, K_VALUES, criteria=CRITERIA)
    assert list(rec.scores.index) == list(range(1, max_k + 1))
    assert has_note(rec, f"capped at k = {max_k}")
    assert rec.scores["inertia"][max_k] == pytest.approx(0, abs=1e-20)
    assert not np.isinf(rec.scores.drop(columns="calinski_harabasz").to_numpy(float)).any()
    assert len(x) == 4 or rec.k == max_k


@pytest.mark.parametrize("standardize", [False, True])
def test_constant_and_one_hot_columns(standardize):
    x = np.column_stack([X, np.full(len(X), 0.1), np.zeros(len(X)), np.eye(3)[TRUE_LABELS]])
    rec = kdask.recommend(x, K_VALUES, criteria=CRITERIA, standardize=standardize)
    assert rec.k == rec.picks["gmm_bic"] == 3
    assert np.isfinite(rec.scores["gmm_bic"]).all()
    np.testing.assert_allclose(rec.centers()[:, 4:6], [[0.1, 0]] * 3, atol=1e-9)


@pytest.mark.parametrize(("value", "value_name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_non_finite_error_names_row_and_column(value, value_name, tmp_path, client):
    x = X.copy()
    x[777, 2] = value
    with pytest.raises(kdask.DataError, match=f'Row 777, column 2 is {value_name}.*missing="drop"'):
        kdask.recommend(write_zarr(tmp_path / "x.zarr", x), K_VALUES, client=client)
    with pytest.raises(kdask.DataError, match=f"Row 777, column 'c' is {value_name}"):
        kdask.recommend(pd.DataFrame(x, columns=list("abcd")), K_VALUES)


def test_finite_values_whose_sum_overflows_are_not_missing():
    x = (X * 1e36 + 2e38).astype(np.float32)
    assert kdask.recommend(x, K_VALUES, **FAST_OPTIONS).k == 3


def test_rare_cluster_is_found_and_projected():
    x = np.random.default_rng(0).normal(size=(120_012, 2))
    x[60_000:60_012] += 50
    rec = kdask.recommend(x, K_VALUES)
    assert (rec.k, list(rec.sizes())) == (2, [120_000, 12])
    projection = get_projection(rec, 2)
    assert 1 in projection.bin_labels
    expected = silhouette_samples(x[59_000:60_012], np.arange(1_012) >= 1_000)[-12:].mean()
    assert projection.silhouette_quantiles[1].mean() == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("row_count", [3_000, 100_000])
def test_min_cluster_size_separates_outliers_from_clusters(row_count):
    x, true_labels = make_blobs_with_rare_cluster(row_count)
    assert is_same_partition(kdask.recommend(x, K_VALUES).predict(x), true_labels)
    rec = kdask.recommend(x, K_VALUES, min_cluster_size=13)
    assert rec.k == 3
    assert has_note(rec, "12 rows", "outliers")
    assert_exact_scores(rec, x)


@pytest.mark.parametrize("row_count", [900, 90_000])
@pytest.mark.parametrize("weight", [0, 1e-12])
def test_zero_weight_rows_get_no_center(row_count, weight):
    x, true_labels = make_blobs(row_count, k=4)
    x[true_labels == 3] += 100
    weights = np.where(true_labels == 3, weight, 1.0)
    rec = kdask.recommend(x, K_VALUES, sample_weight=weights)
    assert rec.k == 3
    assert max(np.abs(rec.centers(k)).max() for k in K_VALUES) < 20
    assert_exact_scores(rec, x, weights)


def test_dominant_variance_column_is_standardized_or_noted():
    frame = pd.DataFrame(X, columns=["a", "income", "c", "d"]) * [1, 1e3, 1, 1]
    assert has_note(
        kdask.recommend(frame, K_VALUES, standardize=False), "'income'", "standardize=True"
    )
    assert kdask.recommend(frame, K_VALUES).notes == []


def test_workers_read_relative_path_from_another_directory(baseline, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_zarr("x.zarr", X, (128, 1), zarr_format=2, order="F")
    assert_same_result(
        kdask.recommend(zarr.open_array("x.zarr", mode="r"), K_VALUES, client=client), baseline
    )
    assert_same_result(
        kdask.recommend("x.zarr", K_VALUES, client=client, storage_options={}), baseline
    )


def test_centers_past_100_kb_reach_workers(client):
    x = make_blobs(600, 500, center_distance=40)[0]
    rec = kdask.recommend(da.from_array(x, (200, -1)), [3, 40], client=client, **FAST_OPTIONS)
    assert rec.centers(40).nbytes > 100_000
    assert_exact_scores(rec, x)


def test_unguarded_script_starts_no_process_and_imports_no_dask_ml(tmp_path):
    write_zarr(tmp_path / "x.zarr", X)
    script = tmp_path / "unguarded.py"
    script.write_text(
        "import multiprocessing, sys, kdask\n"
        "k = kdask.recommend('x.zarr', range(1, 6)).k\n"
        "print(k, multiprocessing.active_children(), {'dask_ml', 'distributed'} & {*sys.modules})\n"
    )
    output = subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True)
    assert output == "3 [] set()\n"
