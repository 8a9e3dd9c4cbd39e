"""The summary and the report of results from `split` and `update`, and at large k."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest

import kdask


def get_section_text(page, element_id, tag):
    """Return the words of the element with `element_id`, up to the next heading."""
    section = page.split(f'<{tag} id="{element_id}">')[1].split("<h2>")[0]
    return " ".join(re.sub(r"<[^>]+>", " ", section).split())


def test_split_result_shows_its_tree_and_keeps_names_of_whole_clusters():
    values = np.random.default_rng(0).normal(np.repeat([0, 10, 500], [300, 200, 100]))
    rec = kdask.recommend(values, 2).rename({0: "near", 1: "far"}).split(values)
    rec = pickle.loads(pickle.dumps(rec.rename({0: "a", 1: "b"})))
    assert get_section_text(rec.to_html(), "hierarchy", "ul") == (
        "0 · near 83.3% · 2 subclusters 0 · a 50.0% 1 · b 33.3% "
        "1 · far 16.7% · not split 2 · far 16.7%"
    )
    assert "b (in 0)" in str(rec)


def test_updated_result_shows_what_changed():
    rng = np.random.default_rng(0)
    rec = kdask.recommend(rng.normal(np.repeat([0, 20, 90], [500, 300, 200])), [3])
    rec = rec.rename({0: "a", 1: "b", 2: "c"})
    updated = rec.update(rng.normal(np.repeat([0, 22, 50], [100, 350, 50]))).rename({3: "d"})
    assert re.findall(
        r"· (\w) (\w+) ([\d.]+)% ([\d.]+)%", get_section_text(updated.to_html(), "changes", "table")
    ) == [
        ("d", "new", "0.0", "10.0"),
        ("c", "gone", "20.0", "0.0"),
        ("b", "moved", "30.0", "70.0"),
        ("a", "kept", "50.0", "20.0"),
    ]
    for summary in (str(updated), updated._repr_html_()):
        assert "b (moved; was 30.0%)" in summary


@pytest.fixture(scope="module")
def many_clusters():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(12_000, 6))).add_prefix("x")
    return kdask.recommend(table, 2_500, criteria=["elbow"], standardize=False)


def test_names_of_barely_sampled_clusters_agree_with_their_values(many_clusters):
    profile = many_clusters.profile()
    assert profile["name"].is_unique
    assert profile["x0"][profile["name"].str.contains("high x0")].min() > 0.3


def test_report_of_thousands_of_clusters_is_bounded(many_clusters):
    page = many_clusters.to_html()
    assert "Clusters 0 to 2499 from top to bottom" in page
    assert "The 500 smallest are not listed" in page
    assert len(page) < 600_000
