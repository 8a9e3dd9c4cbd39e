"""The `normalize` and `period` options, against transforms written out by hand."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

import kdask
from kdask.cli.parameters import parse_normalize, parse_periods

FAST_OPTIONS = {"k_values": [3], "criteria": "elbow"}
RNG = np.random.default_rng(0)
GROUPS = np.arange(240) % 3
RATES = RNG.lognormal(0, 1.5, 200) * RNG.lognormal(0, 0.6, (3, 200))
COUNTS = RNG.poisson(RATES[GROUPS] * RNG.lognormal(0, 0.8, (240, 1)))
SHAPES = np.sin(np.linspace(0, 6, 20) + 2 * GROUPS[:, None]) + RNG.normal(0, 0.1, (240, 20))
CURVES = SHAPES * RNG.lognormal(0, 1, (240, 1)) + RNG.normal(0, 20, (240, 1))
ORDERS = pd.DataFrame({"hour": RNG.normal(8 * GROUPS, 1) % 24, "amount": RNG.normal(300, 40, 240)})


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_raw_counts_are_normalized_by_default(container):
    rec = kdask.recommend(container(COUNTS), **FAST_OPTIONS)
    assert adjusted_rand_score(GROUPS, rec.predict(container(COUNTS))) == 1
    raw = kdask.recommend(container(COUNTS), normalize=False, standardize=False, **FAST_OPTIONS)
    assert adjusted_rand_score(GROUPS, raw.predict(container(COUNTS))) < 0.5


@pytest.mark.parametrize(
    "data",
    [np.tile(load_digits().data[:200], 2), RNG.integers(6, size=(200, 150)), np.log1p(COUNTS)],
    ids=["pixels", "ratings", "logged"],
)
def test_other_matrices_are_not_normalized(data):
    assert not kdask.recommend(data, **FAST_OPTIONS).preparation.summary.normalized


def test_normalization_matches_reference():
    totals = COUNTS[:, :60].sum(axis=1, keepdims=True)
    for data, normalize, expected in [
        (COUNTS[:, :60], "counts", np.log1p(COUNTS[:, :60] / totals * np.median(totals))),
        (CURVES, "zscore", stats.zscore(CURVES, axis=1)),
    ]:
        rec = kdask.recommend(data, normalize=normalize, **FAST_OPTIONS)
        np.testing.assert_allclose(rec.to_sklearn()[:-1].transform(data), expected, atol=1e-9)


@pytest.mark.parametrize("standardize", [None, False])
def test_period_joins_the_ends(standardize):
    data = ORDERS.assign(amount=ORDERS.amount / (40 if standardize is False else 1))
    data["amount"] *= 1 + GROUPS
    rec = kdask.recommend(data, period={"hour": 24}, standardize=standardize, **FAST_OPTIONS)
    labels = rec.predict(data)
    assert adjusted_rand_score(GROUPS, labels) > 0.95
    expected = data.hour.groupby(labels).agg(stats.circmean, high=24)
    np.testing.assert_allclose(rec.centers()[:, 0], expected, atol=1e-3)
    assert rec.preparation.names == ("hour", "amount")
    assert not rec.preparation.diagnostics


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (sparse.csr_array(COUNTS), {}),
        (CURVES, {"normalize": "zscore"}),
        (ORDERS, {"period": {"hour": 24}}),
        (ORDERS.to_numpy(), {"period": {0: 24}, "standardize": True}),
    ],
)
def test_saved_and_exported_models_repeat_the_transform(data, options, tmp_path):
    rec = kdask.recommend(data, **options, **FAST_OPTIONS)
    rec.save(tmp_path / "result.json")
    loaded = kdask.load(tmp_path / "result.json")
    assert (loaded.options, dict(loaded.preparation)) == (rec.options, dict(rec.preparation))
    for model in (loaded, pickle.loads(pickle.dumps(rec.to_sklearn()))):
        np.testing.assert_array_equal(model.predict(data), rec.predict(data))
    assert len(loaded.profile()) == 3


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"normalize": True}, ValueError, "normalize must be"),
        ({"normalize": "counts"}, kdask.DataError, "negative values"),
        ({"period": {0: 0}}, ValueError, r"period\[0\] must be a positive"),
        ({"period": 24}, TypeError, "period must map"),
        ({"period": {"hour": 24}}, kdask.DataError, "period names 'hour'"),
    ],
)
def test_invalid_options_raise(options, error, message):
    with pytest.raises(error, match=message):
        kdask.recommend(CURVES, **options)


def test_command_line_values_are_parsed():
    assert parse_periods("hour=24,3=6.28") == {"hour": 24, 3: 6.28}
    assert parse_normalize("none") is False
