"""Structure that the sample is too small to show: small clusters, and many fine clusters."""

import re

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import kdask
from kdask.metrics.tail_modes import find_tail_mode

OPTIONS = {"criteria": ["separation"]}
TAILS = {
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "uniform": lambda rng, shape: rng.random(shape),
    "heavy": lambda rng, shape: rng.standard_t(2, shape),
    "counts": lambda rng, shape: rng.poisson(0.5, shape).astype(float),
    "censored": lambda rng, shape: np.minimum(rng.lognormal(size=shape), 8),
}


def test_small_cluster_in_a_tail_is_found():
    rng = np.random.default_rng(0)
    rows, labels = rng.standard_normal((400_000, 3), np.float32), rng.integers(2, size=400_000)
    rows[:, 0] += 30 * labels
    rows[:800, :2] = rng.normal([0, 6], 1, (800, 2))
    rec = kdask.recommend(rows, **OPTIONS)
    assert rec.k == 3
    assert (rec.predict(rows[:800]) == 2).mean() > 0.99


@pytest.mark.parametrize("d", [1, 2, 8])
@pytest.mark.parametrize("tail", TAILS)
def test_unimodal_tail_has_no_mode(tail, d):
    rows = TAILS[tail](np.random.default_rng(d), (60_000, d))
    rows -= rows.mean(axis=0)
    radii = np.linalg.norm(rows, axis=1)
    is_outer = radii > np.quantile(radii, 0.97)
    outer, inner = rows[is_outer], rows[~is_outer][::10]
    assert find_tail_mode(outer, np.ones(len(outer)), inner, np.full(len(inner), 10.0)) is None


def make_fine_blobs(group_count, blobs_per_group, row_count, d):
    """Return rows in distant groups of separated unit Gaussians, and each row's Gaussian."""
    rng, k = np.random.default_rng(0), group_count * blobs_per_group
    centers = np.repeat(rng.normal(0, 30, (group_count, d)), blobs_per_group, axis=0)
    centers += rng.normal(0, 5, (k, d))
    labels = rng.integers(k, size=row_count)
    return (centers[labels] + rng.normal(size=(row_count, d))).astype(np.float32), labels


def test_finer_level_is_noted_with_its_rough_count():
    rows, _ = make_fine_blobs(30, 80, 80_000, 12)
    rec = kdask.recommend(rows, **OPTIONS)
    assert rec.k == 30
    (count,) = re.findall(r"roughly ([\d,]+) clusters.*depth=2", " ".join(rec.notes))
    assert 1_200 <= int(count.replace(",", "")) <= 4_800


def test_outer_members_of_a_finer_level_are_not_small_clusters():
    rows, _ = make_fine_blobs(30, 80, 80_000, 12)
    assert kdask.recommend(rows, range(28, 60), **OPTIONS).k == 30


def test_thousands_of_clusters_on_one_level_are_counted():
    rows, labels = make_fine_blobs(1, 2_000, 80_000, 16)
    rec = kdask.recommend(rows, **OPTIONS)
    assert rec.k == pytest.approx(2_000, rel=0.05)
    assert adjusted_rand_score(labels, rec.predict(rows)) > 0.95
