"""Data that differs from one pass to the next."""

import itertools

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import kdask
from tests.execution.support import FAST_OPTIONS, call_at_stage, make_blobs

X = make_blobs(3_000)[0]
K_VALUES = range(1, 5)


def make_nondeterministic_array(change, x=X):
    """Return a Dask array of `change(x, rng)`, with a new generator for each computation."""
    seeds = itertools.count()

    def compute_block(_):
        return change(x.copy(), np.random.default_rng(next(seeds))).astype(x.dtype)

    return da.from_array(x, x.shape).map_blocks(compute_block, meta=x[:0], name="nondeterministic")


def insert_missing_values(x, rng):
    x[rng.random(len(x)) < 0.01, 1] = np.nan
    return x


def perturb_one_row(x, rng):
    x[1_234] += rng.normal(0, 100, 4)
    return x


CHANGES = {
    "projection": lambda x, rng: x @ rng.normal(size=(4, 4)),
    "noise": lambda x, rng: x + rng.normal(0, 0.5, x.shape),
    "a small column": lambda x, rng: np.column_stack([x[:, :3] * 1e6, rng.random(len(x))]),
    "resampled": lambda x, rng: rng.choice(x, len(x)),
    "missing values": insert_missing_values,
    "one row": perturb_one_row,
}
TOLERATED_CHANGES = {
    "rounding": lambda x, rng: x * (1 + np.finfo(x.dtype).eps * rng.integers(-3, 4, x.shape)),
    "a mean summed in another order": lambda x, rng: x - rng.normal(0, 1e-5, 4),
    "a shuffle's order": lambda x, rng: rng.permutation(x),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changing_collection_raises(change, cache_disabled):
    with pytest.raises(kdask.DataError, match="changed between two passes, in rows 0 to 2,999"):
        kdask.recommend(
            make_nondeterministic_array(CHANGES[change]), K_VALUES, missing="drop", **FAST_OPTIONS
        )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("change", TOLERATED_CHANGES)
def test_rounding_and_row_order_are_tolerated(change, dtype, cache_disabled):
    assert (
        kdask.recommend(
            make_nondeterministic_array(TOLERATED_CHANGES[change], X.astype(dtype)),
            K_VALUES,
            **FAST_OPTIONS,
        ).k
        == 3
    )


@pytest.mark.parametrize("change_weights", [False, True])
def test_array_modified_in_memory_raises(change_weights):
    x, sample_weight = X.copy(), np.ones(len(X))
    changed = sample_weight if change_weights else x
    with (
        call_at_stage("score", lambda: np.multiply(changed, 2, out=changed)),
        pytest.raises(kdask.DataError, match="changed"),
    ):
        kdask.recommend(x, K_VALUES, sample_weight=sample_weight, **FAST_OPTIONS)


def test_checksums_are_independent_of_batch_size(monkeypatch):
    """Later passes leave the text out, so their batches hold more rows."""
    monkeypatch.setattr("kdask.io.projection.BATCH_BYTES", 2**15)
    monkeypatch.setattr("kdask.execution.passes.CHECKSUM_ROWS", 100)
    frame = pd.DataFrame(X).add_prefix("x").assign(plan="free")
    assert kdask.recommend(frame, K_VALUES, **FAST_OPTIONS).k == 3
