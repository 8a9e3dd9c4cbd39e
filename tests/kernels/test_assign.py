"""`MultiKAssigner` against a reference computed from float64 differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kdask.kmeans.assignment import MultiKAssigner
from kdask.preprocessing.scaler import Scaler
from tests.execution.support import compute_reference_distances_sq, make_blobs, normalize_rows


def make_center_sets(x, ks, seed=0):
    """Return nested center sets of sizes `ks` near rows of `x`, so that sets share centers."""
    rng = np.random.default_rng(seed)
    pool = x[rng.choice(len(x), max(ks))].astype(np.float64)
    pool += 0.01 * rng.normal(size=pool.shape)
    return [pool[:k] for k in ks]


def assert_matches_reference(x, center_sets, weights=None, scaler=None):
    """Assert that labels, statistics and the Lloyd update of `x` match the float64 reference."""
    scaler = scaler or Scaler.make_identity(x.shape[1])
    assigner, points = (
        MultiKAssigner(scaler, center_sets, update_count=len(center_sets)),
        scaler.transform(x),
    )
    statistics, labels = assigner.compute_statistics(x, weights), assigner.predict(x)
    updated, gains = assigner.compute_lloyd_update(statistics)
    row_weights = np.ones(len(x)) if weights is None else weights
    for i, centers in enumerate(center_sets):
        table, k = compute_reference_distances_sq(points, centers), len(centers)
        nearest = table.argmin(axis=1)
        np.testing.assert_array_equal(labels[i], nearest)
        np.testing.assert_allclose(
            statistics.inertia[i], table.min(axis=1) @ row_weights, rtol=1e-5
        )
        np.testing.assert_array_equal(
            assigner.split_by_center_set(statistics.counts)[i], np.bincount(nearest, None, k)
        )
        mass = np.bincount(nearest, row_weights, k)
        np.testing.assert_allclose(
            assigner.split_by_center_set(statistics.mass)[i], mass, rtol=1e-12
        )
        residual_sums = np.zeros_like(centers)
        np.add.at(residual_sums, nearest, (points - centers[nearest]) * row_weights[:, None])
        means = scaler.project_to_sphere(
            centers + residual_sums / np.where(mass > 0, mass, 1)[:, None]
        )
        np.testing.assert_allclose(
            updated[i], means, rtol=1e-9, atol=1e-6 * np.abs(means - centers).max()
        )
        after = ((points - updated[i][nearest]) ** 2).sum(axis=1) @ row_weights
        before = table.min(axis=1) @ row_weights
        assert gains[i] == pytest.approx(before - after, abs=1e-5 * before)


@settings(max_examples=25)
@given(
    n=st.sampled_from([1, 2, 255, 256, 257, 1_000]),
    d=st.sampled_from([1, 2, 3, 16, 33, 768]),
    ks=st.lists(st.integers(1, 40), min_size=1, max_size=4),
    dtype=st.sampled_from([np.float32, np.float64]),
    weighted=st.booleans(),
    seed=st.integers(0, 99),
)
def test_assignment_matches_reference_for_any_shape(n, d, ks, dtype, weighted, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, d)).astype(dtype)
    weights = rng.integers(0, 4, n) * rng.random(n) if weighted else None
    assert_matches_reference(x, [rng.normal(size=(k, d)) for k in ks], weights)


@pytest.mark.parametrize(
    ("dtype", "offset", "scale"),
    [
        (np.float32, 1e5, 1),
        (np.float32, 0, 1e-30),
        (np.float32, 0, 1e30),
        (np.float64, 1e9, 1),
        (np.float64, 0, 1e-130),
        (np.float64, 0, 1e130),
    ],
)
def test_assignment_is_exact_at_extreme_offsets_and_scales(dtype, offset, scale):
    x = make_blobs(3_000)[0]
    center_sets = [centers * scale + offset for centers in make_center_sets(x, [1, 3, 20])]
    assert_matches_reference((x * scale + offset).astype(dtype), center_sets)


@pytest.mark.parametrize("d", [2, 16, 768])
@pytest.mark.parametrize("separation", [10, 30, 100, 1e3, 1e6, 1e9])
def test_assignment_is_exact_for_widely_separated_clusters(d, separation):
    x = make_blobs(1_500, d, center_distance=separation * np.sqrt(d))[0]
    assert_matches_reference(x, make_center_sets(x, [1, 8, 9, 30]))


def test_near_ties_are_resolved_in_float64():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2_000, 8))
    x[:, 0] = rng.choice([-1, 1], len(x)) * 10 ** rng.uniform(-12, -5, len(x))
    centers = np.zeros((3, 8))
    centers[:, 0] = -1, 1, 40
    assert_matches_reference(x, [centers])


def test_tie_gets_lowest_label():
    x = np.indices((9, 9)).reshape(2, -1).T.astype(np.float32)
    assert_matches_reference(x, [np.array([[2.0, 2], [6, 6], [2, 6], [2, 2]])])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1e8, 1e19, 1e30, 3e38])
def test_outliers_do_not_affect_other_labels(dtype, size):
    x = make_blobs(1_000)[0].astype(dtype)
    center_sets = make_center_sets(x, [3, 7])
    x[5, 0], x[300] = size, -size
    assigner = MultiKAssigner(Scaler.make_identity(4), center_sets)
    (assigned,) = assigner.assign(x)
    inliers = np.delete(np.arange(len(x)), [5, 300])
    for centers, labels, inertia in zip(
        center_sets, assigned.labels, assigned.inertia, strict=True
    ):
        table = compute_reference_distances_sq(x, centers)
        np.testing.assert_array_equal(labels[inliers], table.argmin(axis=1)[inliers])
        assert inertia == pytest.approx(table.min(axis=1).sum(), rel=1e-6)
    np.testing.assert_allclose(
        assigned.distances_sq, compute_reference_distances_sq(x, center_sets[0]).min(axis=1), 1e-4
    )


@pytest.mark.parametrize("ks", [[1], [3], [1, 3, 5]])
def test_center_at_sentinel_value_preserves_precision(ks):
    x = make_blobs(1_000)[0]
    center_sets = [np.vstack([centers, np.full(4, 1e30)]) for centers in make_center_sets(x, ks)]
    x[:50] = 1e30
    assert_matches_reference(x, center_sets)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_assignment_applies_scaler_and_metric(metric):
    x = make_blobs(2_000)[0] * [1, 1e4, 1e-4, 1] + [0, 0, 5, 1e4]
    scaler = Scaler(x.mean(axis=0), x.std(axis=0), metric)
    center_sets = [
        scaler.project_to_sphere(centers)
        for centers in make_center_sets(scaler.transform(x), [1, 3, 10])
    ]
    assert_matches_reference(x, center_sets, np.random.default_rng(0).random(len(x)), scaler)


@pytest.mark.parametrize("length", [1e-300, 1e-160, 1e160, 1e300])
def test_cosine_normalization_is_scale_invariant(length):
    x = make_blobs(100)[0]
    scaler = Scaler(np.zeros(4), np.ones(4), "cosine")
    np.testing.assert_allclose(scaler.transform(x * length), normalize_rows(x), rtol=1e-12)


def test_assignment_handles_many_slices_and_centers():
    x = np.random.default_rng(0).normal(size=(140_000, 2))
    assert_matches_reference(x, make_center_sets(x, [2, 5]))
    assert_matches_reference(x[:2_000], make_center_sets(x, [1_000]))


def test_labels_exceed_16_bits():
    centers = np.arange(70_000.0)[:, None]
    expected = [0, 40_000, 69_999]
    labels = MultiKAssigner(Scaler.make_identity(1), [centers]).predict(centers[expected] + 0.25)
    assert labels.dtype == np.int32
    np.testing.assert_array_equal(labels, [expected])
