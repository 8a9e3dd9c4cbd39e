"""`kdask.recommend` end to end: basic results, column selection, scaling, weights, missing rows."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.metrics import calinski_harabasz_score, silhouette_score

import kdask
from kdask.core.options import CRITERIA
from tests.execution.support import (
    FAST_OPTIONS,
    assert_exact_scores,
    assert_same_result,
    is_same_partition,
    make_blobs,
    normalize_rows,
    write_zarr,
)

X, TRUE_LABELS = make_blobs(900)
K_VALUES = range(1, 6)
ALL_CRITERIA_OPTIONS = {"criteria": CRITERIA, "gap_references": 3, "strength_splits": 1}
TRIANGLE_CENTERS = [(0, 0), (10, 0), (5, 9)]
SCENARIOS = {
    "three": TRIANGLE_CENTERS,
    "one close": [*TRIANGLE_CENTERS, (15, 0)],
    "one far": [*TRIANGLE_CENTERS, (60, 60)],
}


@pytest.fixture(scope="module")
def baseline():
    """Return the recommendation for `X` with every criterion."""
    return kdask.recommend(X, K_VALUES, **ALL_CRITERIA_OPTIONS)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_k_is_recovered_for_every_seed(scenario):
    centers, recommended_ks = np.array(SCENARIOS[scenario]), []
    for seed in range(20):
        noise = np.random.default_rng(seed).normal(size=(2_000, 2))
        x = centers[np.arange(2_000) % len(centers)] + noise
        # Only `separation` determines k, so one seed is enough to cover the other criteria.
        options = {"criteria": ["separation"]} if seed else {}
        recommended_ks.append(kdask.recommend(x, range(1, 9), random_state=seed, **options).k)
    assert recommended_ks == [len(centers)] * 20


def test_recommendation_attributes_and_pickling(baseline):
    assert type(baseline.k) is int
    assert (baseline.k, baseline.n_rows, baseline.notes) == (3, len(X), [])
    assert set(baseline.picks) == set(CRITERIA)
    assert list(baseline.scores.index) == list(K_VALUES)
    assert all((np.diff(baseline.sizes(k)) <= 0).all() for k in K_VALUES)
    assert is_same_partition(baseline.predict(X), TRUE_LABELS)
    assert_exact_scores(baseline, X)
    assert_same_result(pickle.loads(pickle.dumps(baseline)), baseline)


def test_input_is_not_modified():
    x, weights = X.copy(), np.ones(len(X))
    x[3] = np.nan
    x.flags.writeable = weights.flags.writeable = False
    options = {"standardize": True, "metric": "cosine", "missing": "drop"}
    assert kdask.recommend(x, K_VALUES, sample_weight=weights, **options).k == 3


def test_random_state_changes_gap_references(baseline):
    other = kdask.recommend(X, K_VALUES, random_state=2**63 - 1, **ALL_CRITERIA_OPTIONS)
    assert other.k == baseline.k
    assert (other.scores["gap"] != baseline.scores["gap"]).all()


@pytest.mark.parametrize("k_values", [[3], [2, 3, 7, 40], None])
def test_single_sparse_and_default_k_values(k_values):
    rec = kdask.recommend(X, k_values)
    assert rec.k == 3
    assert k_values in (None, list(rec.scores.index))
    assert_exact_scores(rec, X)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_criterion_pick_is_independent_of_other_criteria(criterion, baseline):
    rec = kdask.recommend(X, K_VALUES, **ALL_CRITERIA_OPTIONS | {"criteria": [criterion]})
    assert rec.picks == {criterion: baseline.picks[criterion]}


def test_columns_selects_by_name(baseline):
    frame = pd.DataFrame(X, columns=list("abcd")).assign(text="x", noise=np.nan)
    rec = kdask.recommend(
        frame[["text", "d", "c", "noise", "b", "a"]],
        K_VALUES,
        columns=list("abcd"),
        **ALL_CRITERIA_OPTIONS,
    )
    assert_same_result(rec, baseline)
    np.testing.assert_array_equal(rec.predict(frame), baseline.predict(X))
    with pytest.raises(kdask.DataError, match="lacks"):
        rec.predict(frame.drop(columns="b"))


def test_standardize_equals_manual_scaling():
    x = X * [1, 1e4, 1e-4, 7] + [0, 1e6, -3, 0]

    def standardize_rows(rows):
        return (rows - x.mean(axis=0)) / x.std(axis=0)

    rec = kdask.recommend(x, K_VALUES, standardize=True, **ALL_CRITERIA_OPTIONS)
    expected = kdask.recommend(standardize_rows(x), K_VALUES, **ALL_CRITERIA_OPTIONS)
    assert (rec.k, rec.picks) == (3, expected.picks)
    pd.testing.assert_frame_equal(rec.scores.loc[:3], expected.scores.loc[:3], rtol=1e-3)
    np.testing.assert_array_equal(rec.predict(x), expected.predict(standardize_rows(x)))
    assert_exact_scores(rec, x, transform=standardize_rows)


def test_cosine_is_invariant_to_row_norm():
    x = X * np.random.default_rng(0).lognormal(0, 3, (len(X), 1))
    rec = kdask.recommend(x, K_VALUES, metric="cosine", **ALL_CRITERIA_OPTIONS)
    assert_same_result(
        rec, kdask.recommend(normalize_rows(X), K_VALUES, metric="cosine", **ALL_CRITERIA_OPTIONS)
    )
    assert rec.k == 3
    assert is_same_partition(rec.predict(x), TRUE_LABELS)
    means = [normalize_rows(x)[rec.predict(x) == j].mean(axis=0) for j in range(3)]
    np.testing.assert_allclose(rec.centers(), normalize_rows(np.array(means)), atol=1e-6)
    assert_exact_scores(rec, x, transform=normalize_rows)
    expected = silhouette_score(normalize_rows(x), TRUE_LABELS)
    assert rec.scores["silhouette"][3] == pytest.approx(expected, rel=1e-4)


def test_cosine_treats_zero_row_as_missing():
    x = X.copy()
    x[7], x[8] = 0, [1, -1, 0, 0]
    with pytest.raises(kdask.DataError, match="Row 7 is all zeros"):
        kdask.recommend(x, K_VALUES, metric="cosine")
    rec = kdask.recommend(x, K_VALUES, metric="cosine", missing="drop", **FAST_OPTIONS)
    assert rec.n_rows == len(x) - 1
    assert list(np.flatnonzero(rec.predict(x) < 0)) == [7]


def test_standardized_cosine_labels_zero_rows():
    x = np.vstack([X, -X, np.zeros(4)])
    rec = kdask.recommend(x, K_VALUES, metric="cosine", standardize=True, **FAST_OPTIONS)
    assert rec.n_rows == (rec.predict(x) >= 0).sum() == len(x)


def test_integer_weights_equal_repeated_rows():
    weights = np.random.default_rng(0).integers(0, 4, len(X)) * (1 + (TRUE_LABELS == 2))
    repeated_rows = np.repeat(X, weights, axis=0)
    rec = kdask.recommend(X, K_VALUES, sample_weight=weights, **ALL_CRITERIA_OPTIONS)
    expected = kdask.recommend(repeated_rows, K_VALUES, **ALL_CRITERIA_OPTIONS)
    assert rec.k == expected.k == 3
    assert_exact_scores(rec, X, weights)
    for name in ("inertia", "bic", "approx_bic"):
        assert rec.scores[name][3] == pytest.approx(expected.scores[name][3], rel=1e-5)
    reference = calinski_harabasz_score(repeated_rows, np.repeat(TRUE_LABELS, weights))
    assert rec.scores["calinski_harabasz"][3] == pytest.approx(reference, rel=1e-5)
    for name in ("silhouette", "gap", "prediction_strength", "gmm_bic", "separation"):
        assert rec.picks[name] == 3


def test_unit_weights_equal_no_weights(baseline):
    assert_same_result(
        kdask.recommend(X, K_VALUES, sample_weight=np.ones(len(X)), **ALL_CRITERIA_OPTIONS),
        baseline,
    )


@pytest.mark.parametrize("scale", [1e-30, 1e-3, 1e3, 1e30])
def test_k_is_invariant_to_weight_scale(scale):
    weights = np.random.default_rng(0).uniform(1, 2, len(X)) * scale
    rec = kdask.recommend(X, K_VALUES, sample_weight=weights, **ALL_CRITERIA_OPTIONS)
    assert rec.k == 3
    assert_exact_scores(rec, X, weights)


def test_all_zero_weights_raise():
    with pytest.raises(kdask.DataError, match="sample_weight of zero"):
        kdask.recommend(X, K_VALUES, sample_weight=np.zeros(len(X)))


@pytest.mark.parametrize("row_count", [900, 90_000])
def test_missing_rows_are_dropped_on_request(row_count, tmp_path):
    x, truth = make_blobs(row_count)
    missing_rows = np.r_[0 : row_count // 5, row_count - 1]  # whole chunks, and a single row
    x[missing_rows, 1], x[-1, 1] = np.nan, -np.inf
    store = write_zarr(tmp_path / "x.zarr", x)
    rec = kdask.recommend(
        store, K_VALUES, missing="drop", strength_rows="all", gap_rows="all", **ALL_CRITERIA_OPTIONS
    )
    assert (rec.k, rec.n_rows) == (3, row_count - len(missing_rows))
    assert any(f"{len(missing_rows):,} rows were dropped" in note for note in rec.notes)
    assert_exact_scores(rec, np.delete(x, missing_rows, axis=0))
    truth[missing_rows] = -1
    labels = rec.predict(store).compute()
    assert is_same_partition(labels, truth)
    assert (labels[missing_rows] == -1).all()


def test_dropping_every_row_raises():
    with pytest.raises(kdask.DataError, match="No rows are left"):
        kdask.recommend(np.full((50, 2), np.nan), missing="drop")


@pytest.mark.parametrize("fill", [0.0, np.nan])
def test_unwritten_policies_on_partially_written_store(fill, tmp_path):
    store = zarr.create_array(
        tmp_path / "x.zarr", shape=(1_500, 4), chunks=(100, 2), dtype=float, fill_value=fill
    )
    store[:900] = x = X + 30
    with pytest.raises(kdask.DataError, match=r"600 .*never stored") as error_info:
        kdask.recommend(store, K_VALUES)
    assert all(f'unwritten="{policy}"' in str(error_info.value) for policy in ("drop", "keep"))
    rec = kdask.recommend(store, K_VALUES, unwritten="drop", **ALL_CRITERIA_OPTIONS)
    assert_same_result(rec, kdask.recommend(x, K_VALUES, **ALL_CRITERIA_OPTIONS))
    assert list(np.flatnonzero(rec.predict(store).compute() < 0)) == list(range(900, 1_500))
    kept = kdask.recommend(store, K_VALUES, unwritten="keep", missing="drop")
    assert (kept.k, kept.n_rows) == ((4, 1_500) if fill == 0 else (3, 900))


def test_public_signatures_are_inspectable():
    classes = kdask.Recommendation, kdask.AutoKMeans
    methods = [
        method for cls in classes for _, method in inspect.getmembers(cls, inspect.isfunction)
    ]
    for function in kdask.load, *classes, *methods:
        inspect.signature(function)
    assert "client" in inspect.signature(kdask.recommend).parameters
