"""Each sampled row keeps its index in the input."""

import numpy as np
import pytest

from kdask.core.batch import Batch
from kdask.core.options import Options
from kdask.preprocessing.scaler import Scaler
from kdask.sampling.rare_clusters import RareCluster
from kdask.sampling.sample import build_sample
from kdask.sampling.summary import SamplingParams, summarize_partition
from tests.execution.support import make_blobs

OUTLIER_INDEX = 1_234
X = make_blobs(2_000)[0]
X[OUTLIER_INDEX] = 1e4


def build_test_sample(priority_threshold):
    """Return the sample of X, read in four batches and trimmed to `priority_threshold`."""
    batches = [Batch(start, X[start : start + 500]) for start in range(0, len(X), 500)]
    summary = summarize_partition(batches, SamplingParams(0, 1.0), False, False).trim_sample(
        priority_threshold
    )
    return build_sample(summary, Scaler.make_identity(X.shape[1]), Options())


def assert_indices_match_points(sample):
    """Assert that the rows of X at `sample.row_indices` are the sample's points."""
    np.testing.assert_allclose(
        sample.to_scaled_space(sample.points), X[sample.row_indices], atol=1e-3
    )
    assert len(set(sample.row_indices)) == len(sample.points)


def test_indices_survive_outlier_removal():
    sample = build_test_sample(np.inf)
    assert_indices_match_points(sample)
    assert set(range(len(X))) - set(sample.row_indices) == {OUTLIER_INDEX}


@pytest.mark.parametrize("rare_row_count", [0, 20])
def test_indices_survive_trimming_rare_clusters_and_copying(rare_row_count):
    sample = build_test_sample(0.3)
    assert 400 < len(sample.points) < 800
    if rare_row_count:
        indices = np.arange(rare_row_count)
        assert 0 < np.isin(indices, sample.row_indices).sum() < rare_row_count
        cluster = RareCluster(X[0], X[indices], np.ones(rare_row_count), indices)
        sample = sample.add_rare_clusters([cluster])
        np.testing.assert_array_equal(sample.row_indices[-rare_row_count:], indices)
    assert_indices_match_points(sample)
    assert_indices_match_points(sample.copy_points(100))
