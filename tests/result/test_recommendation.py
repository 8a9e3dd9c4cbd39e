from dataclasses import replace

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import kdask
from kdask.core.formatting import format_list, format_percent, format_ranges
from kdask.core.options import CRITERIA


def collapse_whitespace(text):
    return " ".join(text.split())


def test_centers_and_sizes_are_copies(rec):
    rec.centers()[:] = 0
    rec.sizes()[:] = 0
    assert rec.sizes().tolist() == [500, 400, 300, 200]
    np.testing.assert_allclose(rec.centers(), [(0, 0), (8, 0), (40, 5), (15, 45)], atol=0.3)


@pytest.mark.parametrize(
    "method",
    ["centers", "sizes", "choose", "profile", "examples", "explain", "to_sklearn", "to_dask_ml"],
)
def test_non_candidate_k_is_rejected(rec, method):
    with pytest.raises(ValueError, match="k = 9 was not a candidate; the candidates were 1-8"):
        getattr(rec, method)(9)
    with pytest.raises(TypeError, match="expected an integer"):
        getattr(rec, method)(True)


@pytest.mark.parametrize("k", [None, 1, np.int64(7)])
def test_predict_gives_the_nearest_center(rec, points, k):
    nearest = np.linalg.norm(points[:, None] - rec.centers(k), axis=2).argmin(axis=1)
    np.testing.assert_array_equal(rec.predict(points, k), nearest)
    lazy = rec.predict(da.from_array(points, chunks=(300, 1)), k)
    np.testing.assert_array_equal(np.bincount(lazy.compute()), rec.sizes(k))


def test_explain_gives_the_reason_and_every_criterion(rec):
    explanation = collapse_whitespace(rec.explain())
    assert rec.explain(4) == rec.explain()
    assert collapse_whitespace(rec.reason) in explanation
    assert all(CRITERIA[name].title in explanation for name in rec.picks)
    assert all(f"Alternative: k = {k} " in explanation for k in rec.alternatives)


def test_explain_names_what_another_k_merges_or_splits(rec, structureless, hundred_clusters):
    assert rec.explain(3).startswith("k = 3 merges clusters 0 and 1 (900 rows together).\n")
    assert rec.explain(5).startswith("k = 5 splits cluster 0 (500 rows) into 2.\n")
    assert "form only 4 separate groups" in collapse_whitespace(rec.explain(5))
    assert rec.explain(1).startswith("k = 1 merges all 4 clusters into one.")
    assert structureless.explain(2).startswith("k = 2 splits the one cluster into 2 parts")
    assert hundred_clusters.explain(4).startswith("k = 4 merges 100 clusters into 4, such as")
    assert hundred_clusters.explain(130).startswith("k = 130 splits 30 clusters, such as")


def test_explain_reports_non_nested_partitions(structureless):
    assert "do not nest" in collapse_whitespace(structureless.choose(2).explain(3))


def test_k_explaining_is_the_smallest_candidate_that_reaches_the_share(rec, points):
    share = 1 - rec.scores["inertia"][3] / (points.var(axis=0).sum() * len(points))
    assert [rec.k_explaining(share + step) for step in (-1e-4, 1e-4)] == [3, 4]
    assert rec.k_explaining(0) == 1
    with pytest.raises(ValueError, match="the largest, k = 8, explains"):
        rec.k_explaining(1)
    with pytest.raises(ValueError, match="from 0 to 1"):
        rec.k_explaining(95)


def test_summary_starts_with_k_and_fits_80_columns(rec, structureless, hundred_clusters):
    assert str(rec).startswith(f"k = 4 ({rec.confidence} confidence)\n")
    assert "2 21.4% 1.00 high column 0" in collapse_whitespace(str(rec))
    assert str(structureless).startswith("k = 1: no separate clusters")
    assert max(map(len, f"{rec}\n{hundred_clusters}".splitlines())) < 80
    assert repr(rec).startswith("Recommendation(k=4, ")


def test_summary_of_one_cluster_leads_with_the_best_partition(structureless):
    rec = replace(structureless, alternatives=[3, 2])
    for summary in (collapse_whitespace(str(rec)), rec._repr_html_()):
        assert summary.index("rec.choose(3)") < summary.index(rec.profile(3)["name"][2])
    assert "best partition" not in str(rec.choose(2))


def test_control_characters_and_html_are_escaped(rec):
    modified = replace(rec, reason="a\x1b[2Jb\rc", notes=["<b>\x9b\u202e\nk = 9"])
    assert r"a\x1b[2Jb\rc" in str(modified)
    assert r"Note: <b>\x9b\u202e\nk = 9" in str(modified)
    assert r"a\x1b[2Jb\rc" in modified.explain()
    assert r"&lt;b&gt;\x9b" in modified._repr_html_()


@pytest.mark.parametrize("rows", [np.ones((1, 3)), np.ones((50, 1)), np.eye(2)], ids=np.shape)
def test_degenerate_results_print_report_and_reload(rows, tmp_path):
    rec = kdask.recommend(rows, range(1, 4))
    rec.save(tmp_path / "result.json")
    loaded = kdask.load(tmp_path / "result.json")
    pd.testing.assert_frame_equal(loaded.scores, rec.scores)
    assert loaded.explain().startswith(f"k = {rec.k}, ")
    assert "<h1>" in loaded.to_html()


def test_formatters_truncate_lists_and_bound_percentages():
    assert [format_list(range(n)) for n in (0, 1, 3)] == ["", "0", "0, 1 and 2"]
    assert format_list(range(100)).endswith("8, 9 and 90 more")
    assert format_ranges([1, 2, 3, 5, 8, 9]) == "1-3, 5, 8-9"
    assert format_ranges(range(10, 401, 10)).endswith("80, ..., 400")
    assert [format_percent(share) for share in (0, 1e-5, 0.99999)] == ["0.0%", "<0.1%", ">99.9%"]
