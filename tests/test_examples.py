"""Run each script in `examples/` and check its output."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.metrics import adjusted_rand_score

EXAMPLES = Path(__file__).parents[1] / "examples"
# For each example: patterns that its stdout must match, and the files that it writes.
EXPECTED_OUTPUTS = {
    "three_scenarios": (
        ["three_blobs: k = 3", "fourth_close: k = 4", "fourth_far: k = 4"],
        ["fourth_close.png", "fourth_far.png", "three_blobs.png"],
    ),
    "elbow_and_bic": (
        ["elbow picks 4", "gmm_bic picks 4", "k = 3 merges clusters", "k = 6 splits cluster"],
        ["elbow_and_bic.png"],
    ),
    "quality_curves": ([r"k = (9|1[0-6]) "], ["quality.png"]),
    "photo_colors": ([r"\d+ colors explain 99%"], ["photo_colors.png"]),
    "spending_pipeline": (["^4 segments", r"first five customers: \[\d \d \d \d \d\]"], []),
}
SHORT_EXAMPLES = ["customer_segments", "land_cover", "cell_labels", "named_topics", "topic_map"]


def test_every_example_is_tested():
    assert {path.stem for path in EXAMPLES.glob("*.py")} == {
        *EXPECTED_OUTPUTS,
        *SHORT_EXAMPLES,
        "balanced_sample",
        "monthly_update",
        "out_of_core",
        "sample_data",
    }


@pytest.mark.parametrize("name", EXPECTED_OUTPUTS)
def test_example_prints_and_writes_expected_outputs(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    stdout = capsys.readouterr().out
    patterns, files = EXPECTED_OUTPUTS[name]
    assert [pattern for pattern in patterns if not re.search(pattern, stdout)] == [], stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == files


def test_out_of_core_example_writes_labels_and_report(tmp_path):
    command = [sys.executable, EXAMPLES / "out_of_core.py", "300000"]
    completed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert completed.returncode == 0, completed.stderr
    assert completed.stdout.startswith("k = 6 ")
    sizes = np.bincount(zarr.open_array(tmp_path / "labels.zarr", mode="r")[:])
    np.testing.assert_allclose(sizes, [50_000] * 6, rtol=0.03)
    assert "6 clusters" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.fixture
def run_short_example(tmp_path, monkeypatch):
    """Return a function that runs an example of at most `max_lines` and returns its globals."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)

    def run_example(name, max_lines=10):
        path = EXAMPLES / f"{name}.py"
        assert len(path.read_text(encoding="utf-8").splitlines()) <= max_lines
        return runpy.run_path(str(path), run_name="__main__")

    return run_example


def test_customer_segments_are_joined_to_their_ids(run_short_example):
    run_short_example("customer_segments")
    joined = pd.read_csv("segments.csv").merge(pd.read_csv("customers.csv"), validate="1:1")
    spend = joined.groupby("segment")["spend"].median().sort_values()
    np.testing.assert_allclose(spend, [60, 120, 400, 4_000], rtol=0.1)
    assert re.search(r"high spend|spend about [34]\d{3}", spend.index[-1])
    assert "example.com" not in Path("segments.html").read_text(encoding="utf-8")


def test_land_cover_labels_have_raster_shape(run_short_example):
    run_short_example("land_cover")
    labels = zarr.open_array("land_cover.zarr/cluster", mode="r")[:]
    assert (labels.shape, labels[0, 0], labels.max()) == ((120, 120), -1, 3)
    report = Path("land_cover.html").read_text(encoding="utf-8")
    assert "plot-map" in report
    assert "plot-series" in report


def test_cell_labels_are_in_obs(run_short_example):
    pytest.importorskip("anndata")
    fractions = (
        run_short_example("cell_labels")["adata"].obs["cluster"].value_counts(normalize=True)
    )
    np.testing.assert_allclose(fractions, [0.35, 0.25, 0.2, 0.15, 0.05], atol=0.04)


def test_topic_names_use_terms_of_one_topic(run_short_example):
    example = run_short_example("named_topics")
    names = example["rec"].profile()["name"]
    assert len(names) == 5
    for words in example["sample_data"].TOPICS.values():
        assert sum(set(name.split(", ")) <= set(words.split()) for name in names) == 1


def test_balanced_sample_has_equal_topics_and_no_outliers(run_short_example):
    run_short_example("balanced_sample", max_lines=15)
    balanced = pd.read_parquet("balanced.parquet")
    assert balanced["cluster"].value_counts().tolist() == [100] * 5
    assert not balanced["outlier"].any()


def test_monthly_update_appends_the_new_topic(run_short_example):
    rec = run_short_example("monthly_update", max_lines=15)["rec"]
    assert rec.changes["status"].tolist() == ["kept"] * 4 + ["new"]
    assert rec.changes["share_after"][4] == pytest.approx(0.2, abs=0.04)


def test_topic_map_nests_subtopics_in_their_topics(run_short_example):
    rec = run_short_example("topic_map")["rec"]
    titles = pd.read_parquet("articles.parquet")["title"]
    labels = rec.predict("articles.parquet")
    assert (rec.parent.k, rec.k) == (5, 30)
    assert adjusted_rand_score(titles, labels) > 0.95
    assert adjusted_rand_score(titles.str.split(":").str[0], rec.parents[labels]) == 1
