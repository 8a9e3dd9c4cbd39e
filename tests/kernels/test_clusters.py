"""Float32 assignment and label sorting, at cluster counts around the 8- and 16-bit limits."""

import numpy as np
import pytest

from kdask.kernels.clusters import argsort_labels, assign_points


@pytest.mark.parametrize("k", [1, 256, 257, 65_536, 65_537])
def test_argsort_labels_is_stable(k):
    labels = np.random.default_rng(0).choice([0, k // 2, k - 1], 200).astype(np.int32)
    np.testing.assert_array_equal(argsort_labels(labels, k), np.argsort(labels, kind="stable"))


def test_point_labels_exceed_16_bits():
    centers = np.arange(70_000, dtype=np.float32)[:, None]
    expected = [0, 40_000, 69_999]
    labels = assign_points(centers[expected] + 0.25, [centers])
    assert labels.dtype == np.int32
    np.testing.assert_array_equal(labels, [expected])
