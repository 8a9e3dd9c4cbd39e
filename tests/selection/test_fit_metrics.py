"""The metrics behind the selection of k, against simple reference implementations."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import davies_bouldin_score
from sklearn.neighbors import kneighbors_graph

import kdask
from kdask.kernels.distances import make_tiles
from kdask.kernels.neighbors import find_nearest_neighbors
from kdask.kmeans.path import KMeansFit
from kdask.metrics.fit_metrics import build_neighbor_graph, compute_fit_metrics
from kdask.metrics.valley_sample import Fold, ValleyTestSample
from kdask.metrics.valleys import find_valleys
from tests.metrics.shapes import TRIANGLE_CENTERS, make_blobs_at, make_grid_centers


def make_test_sample(points):
    points, rows = points.astype(np.float32), np.arange(len(points))
    ones = np.ones(len(points))
    halves = tuple(
        Fold(points[indices], make_tiles(points[indices]), indices, ones[indices])
        for indices in (rows[::2], rows[1::2])
    )
    return ValleyTestSample(
        points, rows, ones, ones, [halves], 10.0, np.zeros(points.shape[1], bool)
    )


def make_fit(points, centers):
    centers = np.array(centers, np.float32)
    return KMeansFit(centers, 1.0, cdist(points, centers).argmin(axis=1).astype(np.int32))


@pytest.mark.parametrize(("rows", "d"), [(16, 1), (65, 3), (500, 64)])
def test_nearest_neighbors_match_brute_force(rows, d):
    points = np.random.default_rng(0).normal(size=(rows, d)).astype(np.float32)
    expected = cdist(points, points).argsort(axis=1)[:, 1:6]
    np.testing.assert_array_equal(find_nearest_neighbors(points, 5), expected)


@pytest.mark.parametrize("k", [2, 3, 7])
def test_modularity_and_davies_bouldin_match_references(k):
    data = make_blobs_at(TRIANGLE_CENTERS, 150)
    result = kdask.recommend(data, [k], criteria=["modularity", "davies_bouldin"])
    labels = result.predict(data)
    edges = kneighbors_graph(data, 15).toarray()
    edges += edges.T
    expected_edges = np.outer(edges.sum(axis=0), edges.sum(axis=0)) / edges.sum()
    expected = ((edges - expected_edges) * (labels[:, None] == labels)).sum() / edges.sum()
    assert result.scores["modularity"][k] == pytest.approx(expected, abs=0.01)
    assert result.scores["davies_bouldin"][k] == pytest.approx(
        davies_bouldin_score(data, labels), rel=1e-4
    )


def make_elongated_clusters():
    """Return two elongated, parallel clusters that are offset along their long axis."""
    return make_blobs_at([[0, 0], [0, 0]], 1_000) * [4, 0.3] + np.resize(
        [[0, 0], [5, 3]], (2_000, 2)
    )


@pytest.mark.parametrize(
    ("points", "centers", "mode_count", "has_low_boundary_density"),
    [
        (make_blobs_at([[0, 0], [6, 0]], 500), [[0, 0], [6, 0]], 2, True),
        (make_blobs_at([[0, 0], [4, 0]], 1_000), [[0, 0], [4, 0]], 2, True),
        (make_blobs_at([[0, 0]], 2_000), [[-0.8, 0], [0.8, 0]], 1, False),
        (make_blobs_at([[0, 0], [20, 0]], 1_000), [[-0.8, 0], [0.8, 0], [20, 0]], 2, True),
        (np.random.default_rng(0).exponential(size=(2_000, 2)), [[0.5, 1], [2.5, 1]], 1, False),
    ],
    ids=["separated", "adjacent", "one cluster split", "one of two split", "monotone density"],
)
def test_valleys(points, centers, mode_count, has_low_boundary_density):
    valleys = find_valleys(make_test_sample(points), make_fit(points, centers))
    assert valleys.mode_count == mode_count
    assert (valleys.compute_pooled_z(slice(None)) > 3) == has_low_boundary_density


def test_neighbor_pairs_are_independent_of_block_size(monkeypatch):
    points, centers = make_blobs_at(make_grid_centers(5, step=5), 40), make_grid_centers(5, step=5)
    test_sample, fit = make_test_sample(points), make_fit(points, centers)
    expected = find_valleys(test_sample, fit).pairs
    assert len(expected) > len(centers)  # more than a spanning tree
    monkeypatch.setattr("kdask.metrics.valleys.MAX_BLOCK_CELLS", 4 * len(centers))
    np.testing.assert_array_equal(find_valleys(test_sample, fit).pairs, expected)


def test_discriminant_finds_valley_between_elongated_clusters():
    points, true_labels = make_elongated_clusters(), np.arange(2_000) % 2
    true_labels = true_labels[order := np.random.default_rng(0).permutation(2_000)]
    points, centers = points[order], np.array([[0, 0], [5, 3]], np.float32)
    fit = KMeansFit(centers, 1.0, true_labels.astype(np.int32))
    counts = np.histogram(points @ centers[1] / 34, bins=3, range=(-0.25, 1.25))[0]
    assert counts[1] > min(counts[0], counts[2])
    assert find_valleys(make_test_sample(points), fit).min_z > 3


@pytest.mark.parametrize(
    ("points", "centers", "margin"),
    [
        (make_blobs_at([[0, 0], [50, 0]], 500), [[0, 0], [50, 0]], 1.0),
        # In a square cell, the mean distance to the nearest side is a third of the center's.
        (
            np.random.default_rng(0).random((2_000, 2)) * 8 + 0.5,
            np.indices((10, 10)).reshape(2, -1).T,
            1 / 3,
        ),
    ],
    ids=["separated", "square cells"],
)
def test_margin(points, centers, margin):
    test_sample, fit, k = make_test_sample(points), make_fit(points, centers), len(centers)
    metrics = compute_fit_metrics(
        build_neighbor_graph(test_sample), {k: fit}, {k: find_valleys(test_sample, fit)}
    )
    assert metrics[k].margin == pytest.approx(margin, abs=0.02)
