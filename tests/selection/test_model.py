"""The model's public outputs, and data that can mislead the selection of k."""

import json

import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.manifold import TSNE
from sklearn.metrics import adjusted_rand_score

import kdask
from kdask.selection.estimate import get_confidence
from kdask.selection.features import compare_partitions
from kdask.selection.networks import MODEL_PATH, load_model
from tests.metrics.shapes import TRIANGLE_CENTERS, make_blobs_at, recommend_by_model

OVERLAPPING_CENTERS = 2.1 * np.eye(5)


def make_short_texts(topic_count, text_count=2_000):
    """Return the truncated SVD of ten-word texts, and their topics. One topic adds no words."""
    rng = np.random.default_rng(0)
    common, topical = 1 / np.arange(1, 3_001), 1 / np.arange(1, 151)
    probabilities = np.tile(common / common.sum(), (topic_count, 1))
    if topic_count > 1:
        probabilities *= 0.6
        for row in probabilities:
            row[100 + rng.choice(2_900, 150, replace=False)] += 0.4 * topical / topical.sum()
    topics = rng.integers(topic_count, size=text_count)
    weighted = TfidfTransformer().fit_transform(rng.multinomial(10, probabilities[topics]))
    return TruncatedSVD(100, n_iter=2, random_state=0).fit_transform(weighted), topics


def test_separated_clusters_are_reported_and_probable():
    rec = recommend_by_model(make_blobs_at(TRIANGLE_CENTERS, 300))
    probabilities = rec.scores["probability"]
    assert (rec.k, rec.separated, rec.confidence) == (3, True, "high")
    assert probabilities[3] > 0.95
    assert probabilities.drop(3).max() < probabilities[3]
    assert probabilities[[1, 2, 8]].max() < 0.2


def test_overlapping_clusters_are_counted_and_reason_names_evidence():
    rec = recommend_by_model(make_blobs_at(OVERLAPPING_CENTERS, 300))
    assert (rec.k, rec.separated) == (5, False)
    assert rec.scores["probability"].idxmax() == 5
    assert rec.confidence == get_confidence(rec.scores["probability"][5])
    assert "overlap" in rec.reason
    assert "mainly by" in rec.reason


def test_unimodal_data_is_not_separated():
    rec = recommend_by_model(make_blobs_at([[0, 0, 0]], 1_000))
    assert (rec.k, rec.separated, rec.scores["probability"].idxmax()) == (1, False, 1)


def test_separated_follows_choose_and_is_saved(tmp_path):
    rec = recommend_by_model(make_blobs_at(TRIANGLE_CENTERS, 100))
    rec.choose(5).save(tmp_path / "result.json")
    loaded = kdask.load(tmp_path / "result.json")
    assert (loaded.separated, loaded.choose(3).separated) == (False, True)
    assert json.loads((tmp_path / "result.json").read_text())["separated"] is False
    assert loaded.scores["probability"].equals(rec.scores["probability"])


def test_probability_is_independent_of_units_and_range():
    data = make_blobs_at(OVERLAPPING_CENTERS, 100)
    expected = recommend_by_model(data).scores["probability"][[3, 5, 7]]
    actual = recommend_by_model(data * 2.0**40, [3, 5, 7]).scores["probability"]
    np.testing.assert_allclose(actual, expected, atol=0.01)


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_weights_decide_which_clusters_exist(scale):
    rng = np.random.default_rng(0)
    data = rng.uniform(-3, 11, (6_000, 2))
    distances_sq = ((data[:, None] - [[0, 0], [8, 0], [4, 7]]) ** 2).sum(axis=2)
    weights = scale * np.exp(-distances_sq / 2).sum(axis=1)
    assert recommend_by_model(data, sample_weight=weights).k == 3


@pytest.mark.parametrize("d", [2, 8, 30])
def test_uneven_weights_do_not_create_clusters(d):
    rng = np.random.default_rng(0)
    data, weights = rng.normal(size=(600, d)), rng.lognormal(0, 1, 600)
    assert recommend_by_model(data, sample_weight=weights).k == 1


def test_one_dominant_weight_gives_finite_probabilities():
    weights = [1e-9, 1, 1e-3, 1e-300, 1e-3, 1e-20, 0, 1e-9, 1e-3, 1e9]
    rec = recommend_by_model(np.random.default_rng(0).normal(size=(10, 2)), sample_weight=weights)
    assert rec.scores["probability"].between(0, 1).all()


@pytest.mark.parametrize("row_count", [1, 2, 3, 5, 12])
def test_few_rows_give_a_candidate_without_high_confidence(row_count):
    rec = recommend_by_model(np.random.default_rng(0).normal(size=(row_count, 2)), None)
    assert rec.k in rec.scores.index
    assert rec.confidence != "high"


@pytest.mark.parametrize(("coefficient", "d"), [(0.9, 10), (0.95, 10), (0.99, 5)])
def test_autocorrelated_rows_are_unimodal(coefficient, d):
    innovations = np.random.default_rng(0).normal(size=(4_000, d))
    data = lfilter([1], [1, -coefficient], innovations, axis=0)[1_000:]
    assert recommend_by_model(data, None).k == 1


def test_texts_without_topics_are_unimodal():
    assert recommend_by_model(make_short_texts(1)[0], None).k == 1


def test_shortlist_of_short_texts_recovers_topics():
    data, topics = make_short_texts(6, 3_000)
    rec = recommend_by_model(data, None, metric="cosine")
    agreements = {
        k: adjusted_rand_score(topics, rec.predict(data, k)) for k in (6, rec.k, *rec.alternatives)
    }
    assert max(agreements[k] for k in (rec.k, *rec.alternatives)) >= 0.9 * agreements[6]


def test_tsne_embedding_of_gaussian_offers_one_cluster():
    tsne = TSNE(perplexity=15, max_iter=400, angle=0.8, random_state=0)
    data = tsne.fit_transform(np.random.default_rng(0).normal(size=(500, 2)))
    rec = recommend_by_model(data, None)
    assert 1 in (rec.k, *rec.alternatives)


def test_partition_similarity_matches_sklearn():
    rng = np.random.default_rng(0)
    fine = rng.integers(6, size=200)
    labels = np.array([fine, fine // 2, rng.integers(4, size=200)], np.int32)
    similarity, nesting = compare_partitions(labels, np.ones(200))
    expected = [[adjusted_rand_score(a, b) for b in labels] for a in labels]
    np.testing.assert_allclose(similarity, expected, atol=1e-12)
    assert nesting[1, 0] == 1 > nesting[0, 1]


def test_attributions_sum_to_logit_difference():
    ranking = load_model().ranking
    scores = np.random.default_rng(0).uniform(-2, 2, (2, len(ranking.names)))
    features = dict(zip(ranking.names, (ranking.mean + scores * ranking.scale).T, strict=True))
    first, second = ranking.compute_logits(features)
    terms = ranking.attribute_difference(*ranking.standardize_inputs(features))
    assert terms.sum() == pytest.approx(first - second, abs=1e-6)


def test_model_file_is_small():
    assert MODEL_PATH.stat().st_size < 500_000
