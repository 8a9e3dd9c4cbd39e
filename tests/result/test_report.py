import os
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from playwright.sync_api import sync_playwright

import kdask
from kdask.cli import main
from kdask.core.formatting import format_number
from kdask.report.html import MAX_CARDS

# These disable the browser's background network requests.
BROWSER_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    executable = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if executable is None:
        fail_or_skip = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        fail_or_skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=BROWSER_FLAGS)


def open_report(browser, rec, path, title=None):
    """Return the report's page, after checking its requests, console messages and width."""
    rec.to_html(path, title)
    page, events = browser.new_page(), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto(path.as_uri())
    assert events == [path.as_uri()]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    for width in (375, 1200):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page


def test_report_shows_result_and_escapes_text(browser, special_names, tmp_path):
    text = '"><img src=x onerror=alert(1)> &amp; {{ 7 * 7 }}'
    rec = replace(
        special_names, notes=[text], alternatives=[3], run=replace(special_names.run, data=text)
    )
    page = open_report(browser, rec, tmp_path / "report.html")
    assert page.inner_text("h1") == f"4 clusters {rec.confidence} confidence"
    assert page.inner_text(".note") == page.inner_text("#run dd") == text
    assert page.locator("article .rows:visible").all_inner_texts() == [
        f"{size} rows" for size in (500, 400, 300, 200)
    ]
    assert page.inner_text("#view4 .heat tbody th").startswith("<script>alert(1)</script>")
    assert page.locator("script").count() == 0
    assert page.locator("h2").all_inner_texts()[-1] == "Criteria"
    page.click("label:has-text('3 clusters')")
    assert page.locator("article .rows:visible").all_inner_texts()[0] == "900 rows"
    assert "k = 3 merges clusters 0 and 1" in page.inner_text(".comparison:visible")
    page.click("text=Every score")
    assert page.inner_text("#scores .chosen th") == "4"


@pytest.mark.parametrize(
    ("name", "cards"), [("structureless", 0), ("hundred_clusters", 100), ("wide", 4)]
)
def test_report_renders_for_each_data_shape(browser, name, cards, request, tmp_path):
    rec = replace(request.getfixturevalue(name), picks={}, alternatives=[])
    page = open_report(browser, rec, path := tmp_path / "report.html")
    assert page.locator("article:visible").count() == cards
    assert page.locator(".heat:visible").count() == 1
    assert page.locator(".strip").count() == (name == "wide")
    assert path.stat().st_size < 1_000_000


def test_report_limits_card_count():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(2_000, 2)), columns=["x", "y"])
    table["plan"] = rng.choice(["basic", "pro"], len(table))
    page = kdask.recommend(table, [MAX_CARDS + 1], criteria=["elbow"]).to_html()
    assert page.count("<article") == MAX_CARDS
    assert "plan: basic" in page


@pytest.mark.parametrize("k", [3, 9, 30])
def test_heat_map_shows_every_cluster_without_scrolling(browser, points, k, tmp_path):
    rec = replace(kdask.recommend(points, [k], criteria=["elbow"]), picks={})
    page = open_report(browser, rec, tmp_path / "report.html")
    is_clipped = "box => box.scrollWidth > box.clientWidth || box.scrollHeight > box.clientHeight"
    for width in (375, 700, 1200):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.locator(".heat td:not(.overall):visible").count() == 2 * k
        assert not page.locator(".scroll:has(.heat):visible").evaluate(is_clipped)


def test_report_has_title_names_notes_and_candidates(browser, rec, tmp_path):
    probabilities = np.linspace(0.1, 0.8, 8)
    scores = rec.scores.assign(probability=probabilities)
    named = replace(rec, scores=scores, picks={}, alternatives=[], notes=["A note."])
    page = open_report(browser, named.rename({1: "<b>A</b>"}), tmp_path / "r.html", "<i>Q3</i>")
    assert (page.inner_text("h1"), page.title()) == ("<i>Q3</i>", "<i>Q3</i> · kdask")
    assert page.locator("article h3").all_inner_texts()[1] == "1 · <b>A</b>"
    assert page.locator(".note").bounding_box()["y"] < page.locator(".cards").bounding_box()["y"]
    stability = rec.profile(5)["stability"]
    k, probability, _, stabilities, smallest = (
        page.locator("#candidates tbody tr").nth(4).locator("th, td").all_inner_texts()
    )
    assert (k, probability) == ("5", "0.50")
    assert stabilities.endswith(f", {stability.min():.2f}")
    assert smallest == "14.3% 200 rows"
    page.set_viewport_size({"width": 375, "height": 800})
    assert page.locator("#candidates").bounding_box()["width"] <= 351


def test_report_of_one_cluster_opens_on_the_best_partition(browser, structureless, tmp_path):
    rec = replace(structureless, picks={}, alternatives=[3, 2])
    page = open_report(browser, rec, tmp_path / "report.html")
    assert "rec.choose(3)" in page.inner_text("#best")
    assert page.locator("article:visible").count() == 3


def test_command_line_report_has_title_and_no_directory(points, tmp_path):
    (directory := tmp_path / "private directory").mkdir()
    np.save(data := directory / "points.npy", points)
    arguments = ["recommend", str(data), "--k", "4", "--criteria", "elbow", "--title", "Segments"]
    assert "--title needs --report" in CliRunner().invoke(main, arguments).output
    assert CliRunner().invoke(main, [*arguments, "--report", tmp_path / "r.html"]).exit_code == 0
    page = (tmp_path / "r.html").read_text()
    assert "<h1>Segments</h1>" in page
    assert "points.npy" in page
    assert "private directory" not in page


@pytest.mark.parametrize("path", ["/home/alice/data/x.zarr/", r"C:\Users\alice\x.zarr"])
def test_notes_have_no_directory(path):
    rec = kdask.recommend(np.arange(20.0), [1], criteria=["elbow"])
    notes = [f"{path} has unwritten rows.", "See /home/alice/y.npy and 'km/h'."]
    page = replace(rec, picks={}, notes=notes, run=replace(rec.run, data=path)).to_html()
    assert "alice" not in page
    assert re.findall(r'class="note">(.*)<', page) == [
        "x.zarr has unwritten rows.",
        "See y.npy and &#39;km/h&#39;.",
    ]


def test_number_precision_follows_column_spread():
    pairs = [(100_000.123, 2), (78_123.4, 25_000), (-0.001, 5), (2.5e-9, 1e-9), (0.71234, 0)]
    assert [format_number(*pair) for pair in pairs] == [
        "100,000.12",
        "78,123",
        "0.00",
        "2.5e-09",
        "0.7123",
    ]
