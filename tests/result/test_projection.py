import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from sklearn.metrics import silhouette_score

import kdask
from kdask.result.aggregation import get_projection
from kdask.result.projection import GRID_MAX


def project_blobs(centers, spread=1.0):
    k, d = centers.shape
    rows = centers[np.arange(300) % k] + spread * np.random.default_rng(0).normal(size=(300, d))
    return get_projection(kdask.recommend(rows, [k], criteria="elbow"), k), rows


def compute_within_cluster_std(projection):
    step = np.ptp(projection.extent, axis=0) / GRID_MAX
    means = projection.extent[0] + step * projection.bin_means
    offsets = means - projection.centers[projection.bin_labels]
    squares = offsets**2 + (step * projection.bin_deviations) ** 2
    return np.sqrt(projection.bin_weights @ squares)


def test_two_columns_keep_their_units_and_names(points):
    frame = pd.DataFrame(points * [1, 100], columns=["a", "b"])
    rec = kdask.recommend(frame, [4], criteria="elbow", standardize=True)
    projection = get_projection(rec, 4)
    assert [axis.column for axis in projection.axes] == ["a", "b"]
    np.testing.assert_allclose(projection.centers, rec.centers(), atol=1e-3)
    np.testing.assert_allclose(compute_within_cluster_std(projection), [1, 100], rtol=0.1)


@pytest.mark.parametrize(("k", "scale"), [(2, 1), (3, 1e-120), (4, 1e120), (6, 1)])
def test_projected_clusters_do_not_overlap(k, scale):
    projection, _ = project_blobs(20 * scale * np.eye(50)[:k], spread=scale)
    assert pdist(projection.centers).min() > 9 * compute_within_cluster_std(projection).max()


def test_second_axis_follows_the_rows_if_centers_are_collinear():
    centers = np.outer([0, 50, 100], np.eye(5)[0])
    first, second = compute_within_cluster_std(project_blobs(centers, np.array([1, 1, 1, 9, 1]))[0])
    assert second / first == pytest.approx(9, rel=0.25)


@pytest.mark.parametrize("width", [5, 400])
def test_axes_report_their_fraction_of_the_variance(width):
    projection, rows = project_blobs(np.outer([0, 10], np.eye(width)[0]))
    expected = rows[:, 0].var() / rows.var(axis=0).sum()
    first, second = (axis.variance_fraction for axis in projection.axes)
    assert first == pytest.approx(expected, rel=0.1)
    assert 0 < second < first


def test_silhouettes_include_the_pca_residual():
    projection, rows = project_blobs(15 * np.eye(400)[:3])
    expected = silhouette_score(rows, np.arange(300) % 3)
    assert projection.mean_silhouette == pytest.approx(expected, abs=0.01)


def test_every_bin_has_at_least_five_rows():
    projection, rows = project_blobs(20 * np.eye(3))
    assert (projection.bin_weights * len(rows)).round().min() == 5


def test_equal_rows_have_no_spread():
    projection, _ = project_blobs(np.ones((1, 5)), spread=0)
    assert not projection.bin_deviations.any()
    assert not np.ptp(projection.bin_means, axis=0).any()
