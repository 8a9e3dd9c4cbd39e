"""Invalid options and sizes past the limits are rejected before any data is read."""

import itertools

import dask.array as da
import numpy as np
import pytest

import kdask
from kdask.core.options import MAX_COLUMNS, MAX_K, Options
from tests.execution.support import assert_exact_scores, make_blobs


def make_unreadable_array(column_count=3):
    """Return a Dask array of `column_count` columns that raises `SystemError` when computed."""

    def raise_on_read(block):
        raise SystemError("The data was read.")

    return da.zeros((100, column_count)).map_blocks(raise_on_read, meta=np.empty((0, 0)))


def test_valid_options_reach_the_first_read():
    with pytest.raises(SystemError, match="The data was read"):
        kdask.recommend(make_unreadable_array())


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("k_values", 5.0, TypeError, r"such as range\(1, 21\)"),
        ("k_values", np.array(5), TypeError, r"such as range\(1, 21\)"),
        ("k_values", "1-5", TypeError, "must list the candidates"),
        ("k_values", [], ValueError, "is empty"),
        ("k_values", range(5), ValueError, "from 1 to 100,000, not 0"),
        ("k_values", 100_001, ValueError, "not 100,001"),
        ("k_values", range(1, 2_000), ValueError, "999 candidates above 1,000"),
        ("k_values", itertools.count(1), ValueError, "not 100,001"),
        ("k_values", [2.5], TypeError, "an integer"),
        ("k_values", [True], TypeError, "an integer"),
        ("criteria", ["elbow", "dunn"], ValueError, "silhouette.*dunn"),
        ("criteria", [], ValueError, "one or more"),
        ("criteria", 3, ValueError, "one or more"),
        ("log", 1.5, TypeError, "names or positions"),
        ("reduce", 0, ValueError, "from 1"),
        ("describe", [3], TypeError, "names"),
        ("random_state", np.random.default_rng(0), TypeError, "an integer"),
        ("random_state", -1, ValueError, "from 0"),
        ("standardize", "no", TypeError, "True or False"),
        ("standardize", np.ones(3), TypeError, "True or False"),
        ("metric", "manhattan", ValueError, "euclidean.*cosine"),
        ("min_cluster_size", 0, ValueError, "at least 1"),
        ("min_cluster_size", 0.05, TypeError, "an integer"),
        ("min_cluster_size", np.ones(3), TypeError, "an integer"),
        ("missing", "keep", ValueError, "raise.*drop"),
        ("unwritten", None, ValueError, "raise.*drop.*keep"),
        ("silhouette_rows", 10**6, ValueError, "to 16,384"),
        ("gap_references", 1, ValueError, "from 2"),
        ("gap_rows", "every", TypeError, "or 'all'"),
        ("gap_box", "svd", ValueError, "pca.*plain"),
        ("gap_rule", "first", ValueError, "firstSEmax"),
        ("strength_splits", 0, ValueError, "from 1"),
        ("strength_rows", 3, ValueError, "at least 10"),
        ("client", "the scheduler's address", TypeError, "distributed.Client"),
        ("progress", "no", TypeError, "True, False or None"),
    ],
)
def test_invalid_option_error_names_the_option(name, value, error, message):
    with pytest.raises(error, match=message) as error_info:
        kdask.recommend(make_unreadable_array(), **{name: value})
    assert type(error_info.value) is error
    assert name in str(error_info.value)


@pytest.mark.parametrize("value", [True, 5, ""])
def test_invalid_checkpoint_location_raises(value):
    with pytest.raises((TypeError, ValueError), match="checkpoint must"):
        kdask.recommend(make_unreadable_array(), checkpoint=value)


def test_equivalent_options_are_normalized():
    canonical = Options(
        k_values=(2, 3), criteria=("elbow", "gap"), random_state=1, standardize=True
    )
    equivalent = Options(np.array([3, 2, 3]), ["gap", "elbow"], np.int8(1), np.True_)
    assert repr(equivalent) == repr(canonical)
    assert Options(criteria="gap").criteria == ("gap",)


def test_column_limit_raises():
    with pytest.raises(kdask.DataError, match="16,385 columns, and the limit is 16,384"):
        kdask.recommend(make_unreadable_array(MAX_COLUMNS + 1))


def test_too_many_centers():
    with pytest.raises(ValueError, match=r"limit is 50,000,000\. Pass fewer k_values"):
        kdask.recommend(make_unreadable_array(4_096), range(1, 201))


def test_recommend_supports_4096_columns():
    x, true_labels = make_blobs(300, 4_096, center_distance=100)
    rec = kdask.recommend(x.astype(np.float32), range(1, 6), gap_references=2, strength_splits=1)
    assert rec.k == 3
    assert sorted(rec.sizes()) == sorted(np.bincount(true_labels))


def test_recommend_supports_max_k():
    x = make_blobs(3_000, 2)[0]
    rec = kdask.recommend(x, [3, MAX_K], criteria="calinski_harabasz")
    assert len(rec.centers(MAX_K)) == MAX_K
    assert_exact_scores(rec, x)
