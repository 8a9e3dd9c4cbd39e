"""Results are independent of the container, the chunking and the executor."""

import tempfile
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kdask
from tests.execution.support import TIMEOUT_SECONDS, assert_same_result, make_blobs, write_zarr

# More rows than `small_sample` allows, so that the sampling is tested too.
ROW_COUNT, FEATURE_COUNT = 12_000, 5
X, TRUE_LABELS = make_blobs(ROW_COUNT, FEATURE_COUNT)
X = X.astype(np.float32)
BASE_OPTIONS = {
    "k_values": range(1, 6),
    "gap_references": 2,
    "strength_splits": 1,
    "silhouette_rows": 500,
}
# Sorted, so that blocks differ greatly in weight.
WEIGHTS = np.sort(np.random.default_rng(0).exponential(size=ROW_COUNT))
VARIANTS = {
    "plain": BASE_OPTIONS,
    "weighted": BASE_OPTIONS | {"sample_weight": WEIGHTS, "standardize": True},
    "streamed": BASE_OPTIONS | {"gap_rows": "all", "strength_rows": "all", "metric": "cosine"},
}


@pytest.fixture(scope="module")
def expected_results(small_sample):
    return {name: kdask.recommend(X, **options) for name, options in VARIANTS.items()}


@st.composite
def input_factories(draw):
    """Draw a function from a directory to X, as a Dask or Zarr array with random chunks."""
    width = draw(st.integers(1, FEATURE_COUNT))
    if draw(st.booleans()):
        boundaries = sorted(draw(st.lists(st.integers(0, ROW_COUNT), max_size=12)))
        return lambda _: da.from_array(X, (tuple(np.diff([0, *boundaries, ROW_COUNT])), width))
    height = draw(st.integers(1_000, ROW_COUNT))
    layouts = [{"zarr_format": 2}, {}, {"shards": (3 * height, width)}]
    layout = draw(st.sampled_from(layouts))
    return lambda directory: write_zarr(Path(directory) / "x.zarr", X, (height, width), **layout)


def assert_matches_expected(make_input, variant, expected_results, client=None):
    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
        # Small enough that this data is split into a partition for each thread.
        patch.setattr("kdask.io.table.MIN_PARTITION_BYTES", 10_000)
        assert_same_result(
            kdask.recommend(make_input(directory), client=client, **VARIANTS[variant]),
            expected_results[variant],
        )


@settings(max_examples=6)
@given(
    make_input=input_factories(), variant=st.sampled_from(list(VARIANTS)), threads=st.integers(1, 4)
)
def test_any_chunking_on_threads(make_input, variant, threads, expected_results):
    with dask.config.set(num_workers=threads):
        assert_matches_expected(make_input, variant, expected_results)


@pytest.fixture(scope="module")
def scalable_client(make_cluster):
    with make_cluster(1) as client:
        yield client


@pytest.mark.parametrize("n_workers", [1, 2, 3])
def test_any_chunking_on_worker_processes(n_workers, scalable_client, expected_results):
    scalable_client.cluster.scale(n_workers)
    scalable_client.wait_for_workers(n_workers, TIMEOUT_SECONDS)
    variants = list(VARIANTS)

    @settings(max_examples=2)
    @given(make_input=input_factories())
    def check_inputs(make_input):
        assert_matches_expected(
            make_input, variants[n_workers % len(variants)], expected_results, scalable_client
        )

    check_inputs()


def test_rows_sorted_by_cluster(expected_results, tmp_path):
    result = kdask.recommend(
        write_zarr(tmp_path / "x.zarr", X[np.argsort(TRUE_LABELS)]), **BASE_OPTIONS
    )
    assert result.k == expected_results["plain"].k == 3
    np.testing.assert_array_equal(result.sizes(), np.bincount(TRUE_LABELS))


def test_concurrent_search_is_independent_of_thread_count(scalable_client, tmp_path):
    """Thirty clusters need grid refinements, and these candidates a concurrent search."""
    rng = np.random.default_rng(0)
    x = 10 * rng.normal(size=(30, 6))[rng.integers(30, size=3_000)] + rng.normal(size=(3_000, 6))
    options, results = BASE_OPTIONS | {"k_values": [3, 30, 60]}, []
    for threads in (1, 9):
        with dask.config.set(num_workers=threads):
            results.append(kdask.recommend(x, **options))
    results.append(
        kdask.recommend(write_zarr(tmp_path / "x.zarr", x), client=scalable_client, **options)
    )
    assert results[0].k == 30
    for result in results[1:]:
        assert_same_result(result, results[0])
