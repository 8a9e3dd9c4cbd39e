"""Property-based tests of invariants that hold for any data. A warning also fails a test."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import kdask
from kdask.core.options import CRITERIA
from tests.execution.support import assert_exact_scores, is_same_partition, make_blobs

K_VALUES = range(1, 8)
FAST_CRITERION_OPTIONS = {"gap_references": 2, "strength_splits": 1}


@settings(max_examples=10)
@given(
    k=st.integers(2, 5),
    seed=st.integers(0, 99),
    shift=arrays(float, 5, elements=st.floats(-1e8, 1e8)),
    scale=st.integers(-120, 120).map(lambda power: 1.7 * 10.0**power),
    order=st.permutations(range(5)),
)
def test_result_is_invariant_to_shift_scale_and_column_order(k, seed, shift, scale, order):
    x, true_labels = make_blobs(600, 5, k, seed)
    transformed = (x + shift)[:, order] * scale
    rec = kdask.recommend(transformed, K_VALUES, **FAST_CRITERION_OPTIONS)
    assert rec.k == k
    assert is_same_partition(rec.predict(transformed), true_labels)
    expected_inertia = sum(
        x[true_labels == j].var(axis=0).sum() * (true_labels == j).sum() for j in range(k)
    )
    assert rec.scores["inertia"][k] / scale**2 == pytest.approx(expected_inertia, rel=1e-5)


@settings(max_examples=3)
@given(
    seed=st.integers(0, 99),
    shift=st.floats(-1e3, 1e3),
    scale=st.floats(1e-6, 1e6),
)
def test_overlapping_clusters_are_invariant_to_shift_and_scale(seed, shift, scale):
    x = make_blobs(600, 3, seed=seed, center_distance=4)[0]
    transformed = (x + shift) * scale
    before, after = (
        kdask.recommend(rows, K_VALUES, **FAST_CRITERION_OPTIONS) for rows in (x, transformed)
    )
    assert after.k == before.k
    assert is_same_partition(after.predict(transformed), before.predict(x))


EXTREME_VALUES = [
    0.0,
    1.0,
    -1.0,
    1 + 2e-16,
    5e-324,
    1e-160,
    1e-139,
    1e-30,
    1e30,
    1e139,
    1e160,
    1.7e308,
]
SHAPES = st.tuples(st.sampled_from([1, 2, 3, 5, 13, 40]), st.integers(1, 3))
DEGENERATE_ARRAYS = st.one_of(
    arrays(float, SHAPES, elements=st.sampled_from(EXTREME_VALUES)),
    arrays(float, SHAPES, elements=st.floats(-1e100, 1e100)),
    arrays(np.float32, SHAPES),
    arrays(np.int8, SHAPES),
)
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "k_values": st.sampled_from([K_VALUES, [1], [2], [4, 50]]),
        "standardize": st.just(True),
        "metric": st.just("cosine"),
        "missing": st.just("drop"),
        "min_cluster_size": st.sampled_from([1, 100]),
        "criteria": st.just(CRITERIA),
        "gap_rows": st.just("all"),
        "strength_rows": st.just("all"),
    },
)
WEIGHTS = st.none() | arrays(float, 40, elements=st.sampled_from([1, 0, 1e-300, 1e-9, 1e9, 1e300]))


def assert_valid_result_or_data_error(x, weights, options):
    """Assert that `recommend` on `x` returns a consistent, finite result or raises `DataError`."""
    try:
        rec = kdask.recommend(x, sample_weight=weights, **FAST_CRITERION_OPTIONS, **options)
    except kdask.DataError as error:
        assert "changed" not in str(error)  # noqa: PT017
        return
    assert rec.k in rec.scores.index
    assert np.isfinite(rec.scores["inertia"]).all()
    for k in rec.scores.index:
        assert rec.centers(k).shape == (k, x.shape[1])
        assert np.isfinite(rec.centers(k)).all()
        assert rec.sizes(k).sum() == rec.n_rows
    assert (rec.predict(x) >= 0).sum() == rec.n_rows
    assert f"k = {rec.k}" in str(rec)


@settings(max_examples=80)
@given(DEGENERATE_ARRAYS, WEIGHTS, OPTIONS)
@example(np.array([[1.0], [2.0], [1e200]]), np.array([1.0, 1.0, 0.0]), {})
@example(np.array([[1e-139], [1e139], [1e-160], [1.0], [1.0]]), None, {})
@example(np.float32([[0]] * 11 + [[-1.2e-7], [-4.2e16]]), None, {})
@example(np.array([[64, -59], [97, 82], [-80, 27]]), np.array([1e-9, 1e-300, 0]), {})
@example(np.array([[0.0], [1.0]]), np.array([1e-300, 1e9]), {})
@example(np.array([[1.0, 1.0], [0.0, 0.0]]), np.array([1e-300, 1.0]), {"criteria": CRITERIA})
@example(np.array([[1.0], [0.0], [-0.0]]), None, {})
@example(np.zeros((2, 2)), None, {"metric": "cosine", "standardize": True})
@example(
    np.array([[1e-160, 1e-160], [0, 0], [0, 0], [1e139, 1e139], [1e-160, 1e-30]]),
    None,
    {"k_values": [1], "criteria": CRITERIA},
)
def test_degenerate_arrays_give_result_or_data_error(x, weights, options):
    assert_valid_result_or_data_error(x, None if weights is None else weights[: len(x)], options)


@pytest.mark.parametrize("x", [[[3.0, 4.0]], [[0.0, 0.0], [1.0, 1.0]], np.zeros((50, 2))])
def test_tiny_or_constant_data_is_one_cluster(x):
    rec = kdask.recommend(x)
    assert rec.k == 1
    np.testing.assert_allclose(rec.centers(), [np.mean(x, axis=0)])
    assert_exact_scores(rec, x)


@pytest.mark.parametrize(("scale", "expected_verb"), [(1e200, "Divide"), (1e-200, "Multiply")])
def test_values_whose_squares_overflow_or_underflow_raise(scale, expected_verb):
    with pytest.raises(kdask.DataError, match=f"{expected_verb} the data by a constant"):
        kdask.recommend(make_blobs(100)[0] * scale)
