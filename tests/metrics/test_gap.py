import dask.array as da
import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris
from threadpoolctl import threadpool_limits

import kdask
from kdask.metrics.criteria import gap as gap_module
from tests.metrics.shapes import TRIANGLE_CENTERS, make_blobs_at

# cluster::clusGap(iris, kmeans, K.max=8, B=100, d.power=2): gap and SE.sim, by spaceH0.
R_RESULTS = {
    "pca": (
        [0.0834, 0.6001, 0.8812, 1.0092, 1.0518, 1.0713, 1.0619, 1.0804],
        [0.0596, 0.0484, 0.0413, 0.0400, 0.0343, 0.0336, 0.0331, 0.0321],
    ),
    "plain": (
        [0.0730, 0.9895, 1.4427, 1.5815, 1.6510, 1.7189, 1.7606, 1.8117],
        [0.0427, 0.0395, 0.0388, 0.0373, 0.0350, 0.0374, 0.0379, 0.0384],
    ),
}


def recommend_by_gap(data, k_values, **options):
    return kdask.recommend(data, k_values, criteria=["gap"], **options)


@threadpool_limits.wrap(limits=1)
def compute_reference_gap(data, k_values, box, reference_count):
    def compute_log_inertias(rows):
        return np.log([KMeans(k, n_init=2, random_state=0).fit(rows).inertia_ for k in k_values])

    rotated = data - data.mean(axis=0)
    if box == "pca":
        rotated = rotated @ np.linalg.svd(rotated, full_matrices=False).Vh.T
    rng = np.random.default_rng(1)
    uniform = rng.uniform(rotated.min(axis=0), rotated.max(axis=0), (reference_count, *data.shape))
    return np.mean([compute_log_inertias(rows) for rows in uniform], axis=0) - compute_log_inertias(
        data
    )


@pytest.mark.parametrize("box", ["pca", "plain"])
@pytest.mark.parametrize("d", [3, 60])
def test_curve_matches_reference_implementation(box, d):
    data = make_blobs_at(np.arange(3)[:, None] * np.full(d, 12 / d**0.5), 150)
    result = recommend_by_gap(data, range(1, 5), gap_box=box, gap_references=20)
    np.testing.assert_allclose(
        result.scores["gap"], compute_reference_gap(data, range(1, 5), box, 8), atol=0.05
    )
    assert result.picks["gap"] == 3


@pytest.mark.parametrize("box", ["pca", "plain"])
def test_iris_matches_r(box):
    scores = recommend_by_gap(load_iris().data, range(1, 9), gap_box=box, gap_references=100).scores
    np.testing.assert_allclose(scores["gap"], R_RESULTS[box][0], atol=0.025)
    # Each error is itself estimated from 100 references, so their ratio varies by about 10%.
    np.testing.assert_allclose(scores["gap_se"], R_RESULTS[box][1], rtol=0.4)


@pytest.mark.parametrize("rule", ["Tibs2001SEmax", "firstSEmax", "globalSEmax"])
@pytest.mark.parametrize(("box", "k"), [("pca", 5), ("plain", 8)])
def test_rules_match_r_on_its_curve(rule, box, k):
    assert 1 + gap_module.apply_selection_method(*map(np.array, R_RESULTS[box]), rule) == k


@pytest.mark.parametrize(
    ("rule", "k"),
    [
        ("Tibs2001SEmax", 2),
        ("firstSEmax", 3),
        ("firstmax", 4),
        ("globalSEmax", 6),
        ("globalmax", 7),
    ],
)
def test_five_rules_select_different_k(rule, k):
    gaps = np.array([0.0, 0.5, 0.58, 0.65, 0.4, 0.95, 1.0, 0.7])
    assert 1 + gap_module.apply_selection_method(gaps, np.full(8, 0.1), rule) == k


def test_default_rule_skips_first_local_maximum_on_nested_data():
    data = make_blobs_at([[0, 0], [8, 0], [100, 0], [108, 0], [50, 87], [58, 87]], 100)
    assert recommend_by_gap(data, range(1, 10)).picks["gap"] == 6
    data = make_blobs_at([[0, 0], [8, 0], [4, 7], [100, 100]], 100)
    assert recommend_by_gap(data, range(1, 8)).picks["gap"] == 4
    assert recommend_by_gap(data, range(1, 8), gap_rule="Tibs2001SEmax").picks["gap"] == 2


def test_small_data_uses_all_rows_by_default():
    data = make_blobs_at(TRIANGLE_CENTERS, 200)
    default, all_rows = (
        recommend_by_gap(data, range(1, 6), gap_rows=rows) for rows in (None, "all")
    )
    np.testing.assert_allclose(all_rows.scores["gap"], default.scores["gap"], atol=1e-6)


def test_larger_gap_rows_give_closed_form_with_lower_error():
    # Against a unit box, uniform data on [0, 1/4] and [3/4, 1] has these gaps in closed form.
    rng = np.random.default_rng(0)
    data = rng.random(40_000) / 4 + 0.75 * rng.integers(2, size=40_000)
    expected = np.log([1 / (1 / 16 + 12 * (3 / 8) ** 2), 4, 4])
    default = recommend_by_gap(data, [1, 2, 4])
    np.testing.assert_allclose(default.scores["gap"], expected, atol=0.07)
    # Within the sample, a streamed fraction of the rows, and all rows.
    for gap_rows in (8_000, 20_000, "all"):
        result = recommend_by_gap(data, [1, 2, 4], gap_rows=gap_rows)
        np.testing.assert_allclose(result.scores["gap"], expected, atol=0.04)
        assert result.scores["gap_se"].mean() < default.scores["gap_se"].mean()
        assert result.picks == default.picks


def test_streamed_references_are_independent_of_chunking():
    data = make_blobs_at(TRIANGLE_CENTERS, 5_000)
    options = {"gap_rows": "all", "gap_references": 2}
    in_memory, chunked = (
        recommend_by_gap(x, [2, 3], **options) for x in (data, da.from_array(data, (700, 2)))
    )
    np.testing.assert_allclose(in_memory.scores["gap"], chunked.scores["gap"], rtol=1e-5)
