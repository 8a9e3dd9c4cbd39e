import numpy as np
import pandas as pd
import pytest

import kdask
from kdask.core.options import CRITERIA

# Two close clusters and two distant ones. Their sizes determine their order.
CENTERS = np.array([(0, 0), (8, 0), (40, 5), (15, 45)])
SIZES = (500, 400, 300, 200)


@pytest.fixture(scope="package")
def points():
    rng = np.random.default_rng(0)
    return rng.permutation(np.repeat(CENTERS, SIZES, axis=0) + rng.normal(size=(sum(SIZES), 2)))


@pytest.fixture(scope="package")
def rec(points):
    return kdask.recommend(points, range(1, 9))


@pytest.fixture(scope="package")
def special_names(points):
    """A result whose column names contain HTML and TeX markup."""
    frame = pd.DataFrame(points, columns=["<script>alert(1)</script>", "$x^$"])
    return kdask.recommend(frame, range(1, 7), criteria=CRITERIA)


@pytest.fixture(scope="package")
def structureless():
    return kdask.recommend(np.random.default_rng(0).normal(size=1_000), range(1, 6))


@pytest.fixture(scope="package")
def hundred_clusters():
    grid = 12 * np.array([(x, y) for x in range(10) for y in range(10)])
    rows = np.repeat(grid, 40, axis=0) + np.random.default_rng(0).normal(size=(4_000, 2))
    candidates = [1, 2, 3, 4, 50, 99, 100, 101, 130]
    return kdask.recommend(rows, candidates, criteria=["separation", "elbow", "silhouette", "bic"])


@pytest.fixture(scope="package")
def wide():
    rng = np.random.default_rng(0)
    rows = np.repeat(rng.normal(size=(4, 768)), 100, axis=0) + rng.normal(size=(400, 768))
    return kdask.recommend(rows, range(1, 7), criteria=["separation", "silhouette"])
