"""Data generators, float64 references and hooks shared by the end-to-end tests."""

import logging
import time
from contextlib import contextmanager

import numpy as np
import zarr

# Long, since only a failing test reaches it.
TIMEOUT_SECONDS = 120
# Cheap options, for tests whose outcome does not depend on the criteria.
FAST_OPTIONS = {"criteria": ["silhouette"], "silhouette_rows": 300}


def make_blobs(n, d=4, k=3, seed=0, center_distance=12.0):
    """Return (n, d) rows of k unit Gaussians at least `center_distance` apart, and their labels."""
    rng = np.random.default_rng(seed)
    if d >= k:
        centers = np.linalg.qr(rng.normal(size=(d, k)))[0].T * center_distance / np.sqrt(2)
    else:
        angles = 2 * np.pi * np.arange(k) / k
        centers = np.zeros((k, d))
        centers[:, :2] = np.column_stack([np.cos(angles), np.sin(angles)])
        centers *= center_distance / np.linalg.norm(centers[0] - centers[1])
    # Unequal fractions make the order by size unambiguous.
    fractions = np.linspace(1.5, 1, k)
    true_labels = rng.choice(k, n, p=fractions / fractions.sum())
    return centers[true_labels] + rng.normal(size=(n, d)), true_labels


def make_blobs_with_rare_cluster(n, rare_row_count=12, d=4):
    """Return three blobs and a distant cluster too small for the sample, and their labels."""
    x, true_labels = make_blobs(n, d)
    indices = np.random.default_rng(1).choice(n, rare_row_count, replace=False)
    x[indices] = 200 + np.random.default_rng(2).normal(size=(rare_row_count, d))
    true_labels[indices] = 3
    return x, true_labels


def write_zarr(store, x, chunks=None, **options):
    """Write `x` to `store` as a Zarr array, in ten chunks by default, and return the array."""
    chunks = chunks or (max(1, len(x) // 10), x.shape[1])
    array = zarr.create_array(
        store, shape=x.shape, dtype=x.dtype, chunks=chunks, overwrite=True, **options
    )
    array[:] = x
    return array


def compute_reference_distances_sq(x, centers):
    """Return the (n, k) squared distances from `x` to `centers`, from float64 differences."""
    x = np.asarray(x, np.float64)
    return np.column_stack([((x - center) ** 2).sum(axis=1) for center in centers])


def normalize_rows(x):
    """Return the rows of `x` scaled to unit length."""
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def assert_exact_scores(result, x, weights=None, transform=np.asarray, decreasing=True):
    """Assert that each candidate's inertia and sizes in `result` are those of its centers on `x`.

    `transform` maps input units to scaled space. With `decreasing`, inertia must also decrease with
    k, which fails only if outliers, which get no center, dominate it.
    """
    x = transform(np.asarray(x, np.float64))
    for k, inertia in result.scores["inertia"].items():
        distances_sq = compute_reference_distances_sq(x, transform(result.centers(k)))
        nearest = distances_sq.min(axis=1)
        expected = nearest.sum() if weights is None else nearest @ weights
        np.testing.assert_allclose(inertia, expected, rtol=1e-5, err_msg=f"k = {k}")
        # Beyond 2**53 standard deviations, float64 cannot determine the nearest center.
        tied = ((distances_sq <= nearest[:, None] * (1 + 1e-12)).sum(axis=1) > 1).sum()
        sizes = np.bincount(distances_sq.argmin(axis=1), minlength=k)
        assert np.abs(result.sizes(k) - sizes).max() <= tied, f"k = {k}"
        assert result.sizes(k).sum() == len(x)
    assert not decreasing or result.scores["inertia"].is_monotonic_decreasing


def assert_same_result(result, expected):
    """Assert that `result` has the k, picks, scores and sizes of `expected`."""
    assert (result.k, result.picks, result.n_rows) == (expected.k, expected.picks, expected.n_rows)
    assert (result.confidence, result.alternatives) == (expected.confidence, expected.alternatives)
    assert list(result.scores.index) == list(expected.scores.index)
    assert list(result.scores) == list(expected.scores)
    for name in expected.scores:
        np.testing.assert_allclose(
            result.scores[name], expected.scores[name], rtol=1e-5, atol=1e-6, err_msg=name
        )
    np.testing.assert_array_equal(result.sizes(), expected.sizes())


def is_same_partition(a, b):
    """Return whether the labelings `a` and `b` are equal up to a permutation of the labels."""
    pairs = np.unique(np.column_stack([a, b]), axis=0)
    return len(pairs) == len(np.unique(a)) == len(np.unique(b))


@contextmanager
def call_at_stage(stage, action):
    """Call `action` in the run's thread when `stage` starts. Yields the list of started stages."""
    stages = []

    class StageHandler(logging.Handler):
        def handle(self, record):
            if hasattr(record, "stage"):
                stages.append(record.stage)
                if record.stage == stage:
                    action()

    logger, handler = logging.getLogger("kdask"), StageHandler()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield stages
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def wait_until(condition):
    """Poll `condition` until it is true, and fail after `TIMEOUT_SECONDS`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"{condition} was false for {TIMEOUT_SECONDS} s."
        time.sleep(0.02)
