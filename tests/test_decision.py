"""The recommended k on separated, nested, overlapping, discrete and unimodal data."""

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.preprocessing import scale

import kdask
from tests.metrics.shapes import TRIANGLE_CENTERS, has_note, make_blobs_at, recommend_by_model

K_VALUES = range(1, 11)
UNIMODAL_SAMPLERS = {
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "uniform": lambda rng, shape: rng.random(shape),
    "correlated": lambda rng, shape: rng.normal(size=shape) + 2 * rng.normal(size=(shape[0], 1)),
    "skewed": lambda rng, shape: rng.lognormal(0, 0.7, shape),
    "rounded": lambda rng, shape: np.rint(1.5 * rng.normal(size=shape)),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("extra", "k"), [([], 3), ([[15, 0]], 4), ([[100, 100]], 4)], ids=str)
def test_three_blobs_with_near_or_distant_fourth(extra, k, seed):
    assert (
        recommend_by_model(make_blobs_at(TRIANGLE_CENTERS + extra, 2_000 // k, seed), K_VALUES).k
        == k
    )


def test_separated_clusters_get_high_confidence_and_reason():
    rec = recommend_by_model(make_blobs_at(TRIANGLE_CENTERS, [900, 300, 200]), K_VALUES)
    assert (rec.k, rec.confidence, list(rec.notes)) == (3, "high", [])
    assert "valley" in rec.reason
    assert "splits cluster 0 (900 rows)" in rec.explain(4)
    assert "merges clusters 1 and 2" in rec.explain(2)


def test_nested_clusters_give_finest_level_and_offer_coarser():
    centers = (8 * np.array(TRIANGLE_CENTERS))[:, None] + [[0, 0], [8, 0]]
    rec = recommend_by_model(make_blobs_at(centers.reshape(-1, 2), 250), K_VALUES)
    assert (rec.k, rec.alternatives[0]) == (6, 3)


def test_three_nested_levels():
    rec = recommend_by_model(
        make_blobs_at(np.indices((2, 2, 2)).reshape(3, -1).T * [8, 40, 200], 200), K_VALUES
    )
    assert rec.k == 8
    assert set(rec.alternatives[:2]) == {2, 4}


@pytest.mark.parametrize("d", [1, 2, 20])
@pytest.mark.parametrize("kind", UNIMODAL_SAMPLERS)
def test_unimodal_data_gives_one_cluster(kind, d, rng):
    rec = recommend_by_model(UNIMODAL_SAMPLERS[kind](rng, (2_000, d)), K_VALUES)
    assert rec.k == 1
    assert len(set(rec.alternatives) - {1}) >= 2
    assert "unimodal" in rec.reason


def test_first_alternative_of_unimodal_data_partitions_long_axis(rng):
    rec = recommend_by_model(rng.normal(size=(2_000, 3)) * [5, 1, 1], K_VALUES)
    assert rec.k == 1
    assert 2 <= rec.alternatives[0] <= 8
    assert np.ptp(rec.centers(rec.alternatives[0]), axis=0).argmax() == 0


def test_range_without_one_gives_best_partition_at_low_confidence(rng):
    rec = recommend_by_model(rng.normal(size=(2_000, 3)) * [5, 1, 1], range(2, 11))
    assert 2 <= rec.k <= 8
    assert rec.confidence == "low"
    assert 1 not in rec.alternatives
    assert has_note(rec, "no separate clusters")


def test_few_unimodal_rows_never_get_high_confidence(rng):
    rec = recommend_by_model(rng.normal(size=(40, 2)), K_VALUES)
    assert rec.k == 1
    assert rec.confidence != "high"


@pytest.mark.parametrize("seed", range(2))
def test_overlapping_clusters_are_not_unimodal(seed):
    assert recommend_by_model(make_blobs_at([[0, 0, 0], [3, 0, 0]], 1_000, seed), K_VALUES).k == 2


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("name", "transform", "accepted"),
    [
        ("wine", scale, {3}),
        ("breast_cancer", scale, {2}),
        ("breast_cancer", np.asarray, {2}),
        ("iris", np.asarray, {2, 3}),
    ],
)
def test_real_tables_in_any_row_order(name, transform, accepted, seed):
    data = transform(getattr(datasets, f"load_{name}")().data)
    assert recommend_by_model(np.random.default_rng(seed).permutation(data), K_VALUES).k in accepted


@pytest.mark.parametrize("seed", range(2))
def test_digits_shortlist_has_about_ten(seed):
    data = np.random.default_rng(seed).permutation(datasets.load_digits().data)
    rec = recommend_by_model(data, range(1, 21))
    assert {rec.k, *rec.alternatives} & {9, 10, 11, 12}


@pytest.mark.parametrize(
    ("means", "k"),
    [([[3, 3]], 1), ([[1.5] * 6, [4.5] * 6, [1.5, 4.5] * 3], 3)],
    ids=["no segments", "three segments"],
)
def test_five_point_scale_values_are_not_clusters(means, k):
    answers = np.clip(np.rint(make_blobs_at(means, 3_000 // k)), 1, 5)
    assert recommend_by_model(answers, range(1, 21)).k == k


def test_discrete_column_beside_narrow_column_is_unimodal(rng):
    data = np.c_[rng.integers(1, 6, 3_000), 0.2 * rng.normal(size=3_000)]
    assert recommend_by_model(data, K_VALUES).k == 1


@pytest.mark.parametrize(
    ("centers", "k"), [([[0, 0]], 1), (TRIANGLE_CENTERS, 3)], ids=["unimodal", "blobs"]
)
def test_duplicate_rows_are_not_clusters(centers, k):
    assert (
        recommend_by_model(np.repeat(make_blobs_at(centers, 150 // k), 60, axis=0), K_VALUES).k == k
    )


def test_split_along_binary_column_lowers_confidence(rng):
    frame = pd.DataFrame(0.15 * rng.normal(size=(2_000, 2)), columns=["age", "income"])
    frame["member"] = rng.random(2_000) < 0.5
    assert recommend_by_model(frame, K_VALUES).k == 1
    rec = recommend_by_model(frame, K_VALUES, columns=list(frame), standardize=False)
    assert rec.confidence != "high"
    assert has_note(rec, "yes/no column 'member'")


def test_split_along_one_hot_columns_lowers_confidence(rng):
    rec = recommend_by_model(
        np.c_[np.eye(4)[rng.integers(4, size=2_000)], rng.random((2_000, 2))], K_VALUES
    )
    assert rec.confidence != "high"
    assert has_note(rec, "column")


def test_missing_value_code_lowers_confidence():
    data = make_blobs_at(TRIANGLE_CENTERS, 1_000)
    data[:60, 0] = -999
    rec = recommend_by_model(data, K_VALUES)
    assert rec.k == 3 or rec.confidence != "high"
    assert has_note(rec, "-999")


def test_irrelevant_binary_column_keeps_confidence(rng):
    rec = recommend_by_model(
        np.c_[make_blobs_at(TRIANGLE_CENTERS, 600), rng.integers(2, size=1_800)], K_VALUES
    )
    assert (rec.k, rec.confidence) == (3, "high")
    assert not has_note(rec, "yes/no")


def test_segments_in_many_binary_columns(rng):
    probabilities = np.repeat(0.1 + 0.8 * np.kron(np.eye(4), np.ones(5)), 500, axis=0)
    assert recommend_by_model(rng.random(probabilities.shape) < probabilities, K_VALUES).k == 4


@pytest.mark.parametrize(
    "criteria",
    [["separation"], ["silhouette"], ["gap", "bic"], ["separation", "elbow"]],
    ids="+".join,
)
def test_subset_of_criteria_decides_alone(criteria):
    rec = kdask.recommend(make_blobs_at(TRIANGLE_CENTERS, 300), K_VALUES, criteria=criteria)
    assert rec.k == 3
    assert list(rec.picks) == criteria
    columns = {name.removesuffix("_se") for name in rec.scores}
    assert columns - {"probability"} == {"inertia", *criteria}
    assert ("probability" in columns) == ("separation" in criteria)
    assert rec.separated is (True if "separation" in criteria else None)
    assert (rec.confidence == "high") == ("separation" in criteria)


def test_omitted_criteria_do_not_vote():
    data = make_blobs_at([*TRIANGLE_CENTERS, [300, 300]], 300)
    assert kdask.recommend(data, K_VALUES, criteria=["silhouette"]).k == 2
    assert recommend_by_model(data, K_VALUES).k == 4


def test_approx_bic_never_votes():
    rec = kdask.recommend(
        make_blobs_at(TRIANGLE_CENTERS, 300), K_VALUES, criteria=["approx_bic", "silhouette"]
    )
    assert (rec.picks["approx_bic"], rec.k) == (10, 3)


def test_segments_among_standardized_noise_columns(rng):
    data = np.c_[
        make_blobs_at([[0, 0], [8, 0], [0, 8], [8, 8]], 750, seed=1), rng.normal(size=(3_000, 20))
    ]
    assert recommend_by_model(data, K_VALUES, standardize=True).k == 4
