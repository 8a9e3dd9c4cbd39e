from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import kdask
from kdask.metrics.criteria import prediction_strength as strength
from kdask.report.plots import curves, render_cluster_plots
from kdask.report.plots.tree import draw_tree
from kdask.result.profile import build_profile


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("name", ["special_names", "structureless", "hundred_clusters", "wide"])
def test_panels_and_their_text_do_not_overlap(name, request):
    rec = request.getfixturevalue(name)
    figure = rec.plot()
    figure.draw_without_rendering()
    assert len(figure.axes) == len(rec.picks) + (1 if rec.k == 1 else 2)
    boxes = [axes.get_tightbbox() for axes in figure.axes]
    numbers = [text.get_bbox_patch().get_window_extent() for text in figure.axes[0].texts]
    for group in (boxes, numbers):
        assert not any(one.overlaps(other) for one, other in combinations(group, 2))
    assert all(figure.bbox.padded(1).count_contains(box.corners()) == 4 for box in boxes)


def test_criterion_panel_has_curve_error_band_pick_and_k(rec):
    figure = replace(rec, picks={"silhouette": 3}).plot()
    axes = figure.axes[-1]
    recommended, curve, pick = axes.lines
    assert axes.get_title("left") == "Silhouette: picks 3"
    assert (recommended.get_xdata()[0], pick.get_xdata()[0]) == (4, 3)
    np.testing.assert_array_equal(curve.get_ydata(), rec.scores["silhouette"])
    top = (rec.scores["silhouette"] + rec.scores["silhouette_se"]).max()
    assert axes.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(top)


def test_plotted_threshold_matches_criterion():
    assert curves.MIN_STABLE_STRENGTH == strength.MIN_STABLE_STRENGTH


def test_column_names_are_drawn_literally(special_names, points):
    svg = render_cluster_plots(special_names, build_profile(special_names, 4))["rows"].decode()
    assert ">$x^$</text>" in svg
    assert ">&lt;script&gt;alert(1)&lt;/script&gt;</text>" in svg
    unicode_result = kdask.recommend(
        pd.DataFrame(points, columns=["年齢", "a\x01b"]), [1], criteria="elbow"
    )
    svg = render_cluster_plots(unicode_result, build_profile(unicode_result, 1))["rows"].decode()
    assert ">年齢</text>" in svg
    assert r">a\x01b</text>" in svg


def test_axis_limits_exclude_outlier(points):
    axes = kdask.recommend(np.vstack([points, [1e6, 1e6]]), [4], criteria="elbow").plot().axes[0]
    assert axes.get_xlim()[1] < 100
    assert "1 more not shown" in axes.get_title("left")


def test_tree_edges_join_overlapping_clusters(rec):
    draw_tree(
        axes := pyplot.figure().add_subplot(),
        replace(rec, clusters={k: rec.clusters[k] for k in (3, 4)}),
    )
    lines, above, below = axes.collections
    x_above, x_below = (list(level.get_offsets()[:, 0]) for level in (above, below))
    edges = {(x_above.index(top[0]), x_below.index(end[0])) for top, end in lines.get_segments()}
    assert edges == {(0, 0), (0, 1), (1, 2), (2, 3)}
