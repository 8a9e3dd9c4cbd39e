from functools import reduce

import dask.array as da
import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris
from threadpoolctl import threadpool_limits

import kdask
from kdask.metrics.criteria.prediction_strength import ContingencyTable
from tests.metrics.shapes import TRIANGLE_CENTERS, make_blobs_at

CRITERION_NAME = "prediction_strength"


def recommend_by_strength(data, k_values, **options):
    return kdask.recommend(data, k_values, criteria=[CRITERION_NAME], **options)


def compute_strength_from_pairs(test_labels, predicted):
    """Return the prediction strength by definition, from all row pairs in each test cluster."""
    fractions = []
    for cluster in np.unique(test_labels):
        members = predicted[test_labels == cluster]
        if len(members) > 1:
            fractions.append((members[:, None] == members)[np.triu_indices(len(members), 1)].mean())
    return min(fractions)


@threadpool_limits.wrap(limits=1)
def compute_reference_strength(data, k, splits):
    rng, strengths = np.random.default_rng(1), []
    for _ in range(splits):
        halves = np.array_split(rng.permutation(data), 2)
        fits = [KMeans(k, n_init=3, random_state=0).fit(half) for half in halves]
        strengths += [
            compute_strength_from_pairs(fits[i].labels_, fits[1 - i].predict(halves[i]))
            for i in (0, 1)
        ]
    return np.mean(strengths)


@pytest.fixture
def labels():
    rng = np.random.default_rng(0)
    test_labels = rng.integers(4, size=300)
    predicted = np.where(rng.random(300) < 0.8, test_labels, rng.integers(5, size=300))
    test_labels[0] = 4  # A cluster of one row has no pairs.
    return test_labels, predicted


def test_contingency_table_matches_pair_counts(labels):
    assert ContingencyTable.from_labels(
        5, *labels, np.ones(300)
    ).compute_strength() == pytest.approx(compute_strength_from_pairs(*labels))


def test_contingency_tables_merge(labels):
    test_labels, predicted = labels
    blocks = np.split(np.arange(300), [1, 1, 120])
    tables = [
        ContingencyTable.from_labels(5, test_labels[rows], predicted[rows], np.ones(len(rows)))
        for rows in blocks
    ]
    assert reduce(ContingencyTable.merge, tables).compute_strength() == pytest.approx(
        compute_strength_from_pairs(test_labels, predicted)
    )


def test_curve_matches_reference_implementation():
    data = make_blobs_at([[0, 0], [4, 0], [12, 5]], 150)
    result = recommend_by_strength(data, range(1, 6), strength_splits=30)
    expected = [1, *(compute_reference_strength(data, k, 10) for k in range(2, 6))]
    np.testing.assert_allclose(result.scores[CRITERION_NAME].loc[:3], expected[:3], atol=0.02)
    np.testing.assert_allclose(result.scores[CRITERION_NAME].loc[4:], expected[3:], atol=0.1)
    assert result.picks[CRITERION_NAME] == 3


def test_iris_matches_r():
    result = recommend_by_strength(load_iris().data, range(1, 9), strength_splits=100)
    # fpc::prediction.strength(iris, Gmax=8, M=100, runs=10)
    expected = [1, 0.9742, 0.7753, 0.5897, 0.5929, 0.5066, 0.4621, 0.4172]
    np.testing.assert_allclose(result.scores[CRITERION_NAME], expected, atol=0.06)


def test_pick_is_largest_stable_k_after_unstable_ones():
    angles = np.arange(6) * np.pi / 3
    result = recommend_by_strength(
        make_blobs_at(12 * np.c_[np.cos(angles), np.sin(angles)], 100), range(1, 10)
    )
    assert result.scores[CRITERION_NAME].loc[2:5].min() < 0.8
    assert result.picks[CRITERION_NAME] == 6


def test_larger_strength_rows_give_expected_values():
    data = make_blobs_at(TRIANGLE_CENTERS, [20_000, 12_500, 7_500])
    default = recommend_by_strength(data, range(1, 5))
    # Within the sample, a streamed fraction of the rows, and all rows.
    for strength_rows in (8_000, 20_000, "all"):
        result = recommend_by_strength(data, range(1, 5), strength_rows=strength_rows)
        strengths = result.scores[CRITERION_NAME]
        np.testing.assert_allclose(strengths.loc[:3], 1, atol=0.002)
        # The fourth center splits a spherical cluster at a random angle.
        assert 0.49 < strengths[4] < 0.95
        assert strengths[4] != default.scores[CRITERION_NAME][4]
        assert result.picks == default.picks


def test_streamed_scores_are_independent_of_chunking():
    data = make_blobs_at(TRIANGLE_CENTERS, 8_000)
    options = {"criteria": ["gap", CRITERION_NAME], "gap_rows": "all", "strength_rows": "all"}
    in_memory, streamed = (
        kdask.recommend(source, range(1, 5), gap_references=2, **options)
        for source in (data, da.from_array(data, chunks=(3_500, 1)))
    )
    np.testing.assert_allclose(streamed.scores, in_memory.scores, rtol=1e-5, atol=1e-6)
