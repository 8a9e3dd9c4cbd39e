"""Generated names, and those from `rename`."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import kdask


def test_neighbors_are_named_by_the_column_in_which_they_differ():
    centers = [(22, 20), (44, 20), (2, 70), (70, 70), (2, 100), (70, 100)]
    rows = np.repeat(centers, 50, axis=0) + np.random.default_rng(0).normal(0, 0.3, (300, 2))
    table = pd.DataFrame(rows, columns=["tenure", "charge"])
    profile = kdask.recommend(table, [6], criteria=["elbow"]).profile()
    assert sorted(profile["name"][profile["charge"] < 30]) == [
        "low charge, tenure about 22",
        "low charge, tenure about 44",
    ]


def test_names_of_a_grid_need_no_cluster_numbers(hundred_clusters):
    assert not hundred_clusters.profile()["name"].str.contains("#").any()


def test_keywords_include_one_that_the_nearest_cluster_lacks():
    texts = ["card payment declined abroad", "card payment declined twice", "loan", "mortgage"]
    values = np.repeat([0, 10, 100, 200], 20) + np.random.default_rng(0).normal(size=80)
    table = pd.DataFrame({"x": values, "comment": np.repeat(texts, 20)})
    rec = kdask.recommend(table, [4], criteria=["elbow"], describe=["comment"])
    names = rec.profile().sort_values("x")["name"].tolist()
    assert "abroad" in names[0]
    assert "twice" in names[1]


def test_rename_is_saved_and_shown(rec, tmp_path):
    generated = rec.profile()["name"].tolist()
    renamed = rec.rename({0: "first", 2: "old"}).rename(pd.Series({2: "third"}))
    renamed.save(tmp_path / "result.json")
    expected = ["first", generated[1], "third", generated[3]]
    for result in (
        renamed,
        kdask.load(tmp_path / "result.json"),
        pickle.loads(pickle.dumps(renamed)),
    ):
        assert result.profile()["name"].tolist() == expected
        assert result.choose(2).choose(4).profile()["name"].tolist() == expected
        assert "third" in str(result)
        assert "third" in result._repr_html_()
    assert rec.profile()["name"].tolist() == generated


def test_names_follow_unchanged_clusters_to_another_k(rec, points):
    names = ["a", "b", "c", "d"]
    renamed = rec.rename(dict(enumerate(names)))
    for k, unchanged in ((3, {"c", "d"}), (5, {"b", "c", "d"})):
        row_names = renamed.choose(k).profile()["name"][rec.predict(points, k)].to_numpy()
        is_named = np.isin(row_names, names)
        assert set(row_names[is_named]) == unchanged
        assert (row_names == np.take(names, rec.predict(points)))[is_named].all()


def test_summary_of_many_clusters_lists_the_named_ones(hundred_clusters):
    summary = str(replace(hundred_clusters, k=50).rename({37: "corner"}))
    assert "corner\nand 49 more" in summary


@pytest.mark.parametrize(
    ("names", "error", "message"),
    [
        ({4: "x"}, ValueError, "key 4; expected 0 to 3"),
        ({-1: "x"}, ValueError, "key -1"),
        ({"0": "x"}, ValueError, "key '0'"),
        ({0: " "}, ValueError, "non-empty string"),
        ({0: 7}, ValueError, "non-empty string"),
        (["a", "b"], TypeError, "names is a list"),
    ],
)
def test_invalid_names_are_rejected(rec, names, error, message):
    with pytest.raises(error, match=message):
        rec.rename(names)
