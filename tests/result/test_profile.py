import pickle
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

import kdask
from kdask.report.palette import get_cluster_colors
from kdask.report.plots.grids import draw_map

FAST_OPTIONS = {"criteria": ["silhouette"]}
NUMBERS = ["spend", "visits"]


def make_customers(n):
    rng = np.random.default_rng(0)
    segment = rng.choice(3, n, p=[0.6, 0.3, 0.1])
    amounts = np.array([(50, 40), (900, 40), (900, 2)])[segment] * rng.lognormal(0, 0.25, (n, 2))
    requests = np.array(["cheaper delivery", "loyalty points", "wholesale invoices"])[segment]
    return pd.DataFrame(amounts, columns=NUMBERS).assign(
        id=[f"ID-{row}-X" for row in range(n)],
        account=rng.permutation(n) + 70_000_000,
        comment=[
            f"I would like to have {request}, says secret{row}"
            for row, request in enumerate(requests)
        ],
        plan=np.where(np.arange(n) < 3, "royal", np.where(segment == 2, "trade", "home")),
        member=rng.random(n) < np.take([0.1, 0.9, 0.5], segment),
        size=np.where(rng.random(n) < 0.1, np.nan, rng.normal(170, 9, n)),
    )


@pytest.fixture(scope="module")
def table():
    return make_customers(900).set_axis(np.arange(900)[::-1])


@pytest.fixture(scope="module")
def segments(table):
    return kdask.recommend(table, range(1, 6), columns=NUMBERS, **FAST_OPTIONS)


@pytest.mark.parametrize("k", [1, 3, 5])
def test_profile_of_small_table_equals_groupby(table, segments, k):
    profile, groups = segments.profile(k), table.groupby(segments.predict(table, k))
    assert list(profile.columns[:3]) == ["size", "share", "stability"]
    np.testing.assert_array_equal(profile["size"], groups.size())
    np.testing.assert_allclose(profile[NUMBERS], groups[NUMBERS].median())
    np.testing.assert_allclose(profile["size (column)"], groups["size"].median())
    np.testing.assert_allclose(profile["member"], groups["member"].mean())
    assert list(profile["plan"]) == list(groups["plan"].agg(lambda plans: plans.mode()[0]))
    assert not segments.profile_error(k).to_numpy().any()
    assert "exact" in profile.attrs["basis"]
    assert profile.attrs["statistics"]["spend"] == "median"


def test_profile_of_large_table_is_within_margins():
    table = make_customers(30_000)[[*NUMBERS, "member"]]
    rec = kdask.recommend(table, range(2, 9), criteria=["elbow"])
    relative_errors = []
    for k in range(2, 9):
        expected = table.groupby(rec.predict(table, k)).agg(
            {"spend": "median", "visits": "median", "member": "mean"}
        )
        errors = (rec.profile(k)[expected.columns] - expected).abs() / rec.profile_error(k)[
            expected.columns
        ]
        relative_errors += list(errors.to_numpy().ravel())
    assert np.mean(np.array(relative_errors) <= 1) > 0.98
    assert np.median(relative_errors) > 0.1, "the margins are needlessly wide"
    assert "from a sample of" in rec.profile().attrs["basis"]


def test_weights_count_as_repeats():
    values, weights = np.arange(9.0) ** 2, np.array([1, 1, 1, 1, 1, 1, 1, 5, 9])
    rec = kdask.recommend(values, [1], sample_weight=weights, **FAST_OPTIONS)
    assert rec.profile()["column 0"][0] == np.median(np.repeat(values, weights))


@pytest.mark.parametrize("weights", [(1, 81), (0.5, 40.5)])
def test_shares_and_order_follow_sample_weight(weights):
    values = np.repeat([0, 20], [90, 10]) + np.random.default_rng(0).normal(size=100)
    rec = kdask.recommend(values, [2], sample_weight=np.repeat(weights, [90, 10]), **FAST_OPTIONS)
    for result in (rec, pickle.loads(pickle.dumps(rec))):
        assert result.profile()["share"].tolist() == pytest.approx([0.9, 0.1])
        assert result.sizes().tolist() == [10, 90]
        assert re.search(r"^0 +90\.0%", str(result), re.MULTILINE)


def test_rows_of_zero_weight_have_no_share():
    values = np.repeat([0, 20], [90, 10]) + np.random.default_rng(0).normal(size=100)
    rec = kdask.recommend(values, [2], sample_weight=1.0 * (np.arange(100) >= 80), **FAST_OPTIONS)
    assert rec.profile()["share"].tolist() == [0.5, 0.5]


@pytest.mark.parametrize("columns", [["x"], ["x", "gender", "rating"]])
def test_codes_are_shares_and_ratings_are_means(columns):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=200) + np.repeat([0, 50], 100)})
    table["gender"], table["rating"] = (
        rng.integers(1, 3, 200),
        rng.binomial(10, np.repeat([0.3, 0.7], 100)),
    )
    rec = kdask.recommend(table, [2], columns=columns, standardize=False, **FAST_OPTIONS)
    profile, labels = pickle.loads(pickle.dumps(rec)).profile(), rec.predict(table)
    np.testing.assert_allclose(profile["gender"], (table["gender"] == 2).groupby(labels).mean())
    np.testing.assert_allclose(profile["rating"], table["rating"].groupby(labels).mean())
    assert profile.attrs["statistics"] == {"x": "median", "gender": "share of 2", "rating": "mean"}


def test_few_numbers_are_a_rating_only_if_their_frequencies_or_name_say_so():
    frequencies = {
        "q1": [20, 60, 140, 120, 60],
        "zone": [80] * 5,
        "branch": [150, 20, 120, 10, 100],
        "region": [20, 60, 140, 120, 60],
        "satisfaction": [80] * 5,
    }
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {name: rng.permutation(np.repeat(range(1, 6), n)) for name, n in frequencies.items()}
    ).assign(x=rng.normal(size=400))
    statistics = (
        kdask.recommend(table, [1], columns=["x"], **FAST_OPTIONS).profile().attrs["statistics"]
    )
    assert [name for name in frequencies if statistics[name] == "mean"] == ["q1", "satisfaction"]


def test_very_wide_data_is_profiled_by_its_centers(wide):
    profile = wide.profile()
    np.testing.assert_array_equal(profile.filter(like="column "), wide.centers())
    assert (wide.profile_error().filter(like="column ") > 0).all(axis=None)
    assert (profile["stability"] > 0.99).all()


def test_stability_is_high_only_for_separated_clusters(rec):
    assert (rec.profile()["stability"] > 0.98).all()
    # The fifth center splits the largest blob.
    assert list(rec.profile(5)["stability"] < 0.75) == list(rec.centers(5).max(axis=1) < 4)
    gaussian = kdask.recommend(
        np.random.default_rng(0).normal(size=(2_000, 3)), [2, 4], **FAST_OPTIONS
    )
    assert max(gaussian.profile(k)["stability"].max() for k in (2, 4)) < 0.7


def test_shared_resamples_detect_arbitrary_splits():
    grid = 12 * np.array([(x, y) for x in range(4) for y in range(3)])
    rows = np.repeat(grid, 60, axis=0) + np.random.default_rng(0).normal(size=(720, 2))
    rec = kdask.recommend(rows, [12, 18], criteria=["elbow"])
    assert (rec.profile(12)["stability"] > 0.98).all()
    finer = rec.profile(18)
    assert finer["stability"][finer["size"] < 50].max() < 0.85


def test_stability_is_robust_to_outlier_and_tiny_cluster():
    rows = np.repeat(20.0 * np.eye(3), (1_500, 500, 12), axis=0)
    rows = np.vstack([rows + np.random.default_rng(0).normal(size=rows.shape), [1e6, 0, 0]])
    rec = kdask.recommend(rows, [3], **FAST_OPTIONS)
    assert (rec.profile()["stability"] > 0.98).all()
    assert np.abs(rows[rec.examples(n=1)["row"]] - 20 * np.eye(3)).max() < 1.5


def test_names_use_distinguishing_features(segments, hundred_clusters):
    names = segments.profile(3)["name"]
    assert "low spend" in names[0]
    assert "high spend" in names[1]
    assert "low visits" in names[2]
    assert hundred_clusters.profile()["name"].is_unique


def test_examples_are_typical_rows_by_position(table, segments):
    examples = segments.examples(3, n=2)
    assert list(examples.columns) == ["cluster", "row"]
    assert list(examples["cluster"]) == [0, 0, 1, 1, 2, 2]
    rows = table.iloc[examples["row"]]
    np.testing.assert_allclose(rows[NUMBERS], segments.centers(3).repeat(2, axis=0), rtol=0.15)


def test_text_ids_and_rare_values_are_omitted_unless_described(table, segments, tmp_path):
    segments.save(path := tmp_path / "result.json")
    outputs = path.read_text() + segments.to_html() + str(segments) + segments._repr_html_()
    assert [text for text in ("ID-1", "secret", "loyalty", "royal") if text in outputs] == []
    assert {"id", "account", "comment"}.isdisjoint(
        column.name for column in segments.sample.columns
    )

    rec = kdask.recommend(table, [3], columns=NUMBERS, describe=["comment", "id"], **FAST_OPTIONS)
    rec.save(path, include_rows=True)
    examples, profile = kdask.load(path).examples(), kdask.load(path).profile()
    for name in ("comment", "id"):
        assert list(examples[name]) == list(table[name].iloc[examples["row"]])
    assert list(profile["name"]) == ["cheaper, delivery", "loyalty, points", "invoices, wholesale"]


def test_every_method_follows_the_chosen_k(rec, points, tmp_path):
    rec.choose(6).save(tmp_path / "result.json")
    chosen = kdask.load(tmp_path / "result.json")
    assert (rec.k, chosen.k, chosen.alternatives[0]) == (4, 6, 4)
    assert str(chosen).startswith("k = 6 (chosen; 4 recommended)")
    np.testing.assert_array_equal(chosen.predict(points), rec.predict(points, 6))
    pd.testing.assert_frame_equal(chosen.profile(), rec.profile(6))
    assert chosen.examples()["cluster"].nunique() == chosen.to_sklearn().n_clusters == 6
    assert chosen.explain(4).startswith("k = 4 merges")
    assert str(chosen.choose(2).choose(4)) == str(rec)


def test_explain_row_counts_match_sizes(structureless):
    five = structureless.choose(5)
    merges = re.findall(r"clusters ([\d, and]+) \((\d+) rows", " ".join(five.explain(3).split()))
    assert merges
    for members, rows in merges:
        assert five.sizes()[list(map(int, re.findall(r"\d", members)))].sum() == int(rows)


def test_name_lists_contained_categories():
    kinds = np.repeat(list("abcdefghi"), [50, 40, 30] * 3)
    vectors = 20 * np.eye(8)[np.arange(360) // 120] + np.random.default_rng(0).normal(size=(360, 8))
    rec = kdask.recommend(pd.DataFrame({"vector": list(vectors), "=x": kinds}), [3], **FAST_OPTIONS)
    # No name starts as a spreadsheet's formula does.
    assert sorted(rec.profile()["name"]) == [
        f"column =x: {item}" for item in ("a, b", "d, e", "g, h")
    ]
    assert list(rec.profile().columns[3:]) == ["=x", "name"]


@pytest.mark.parametrize("side", [40, 400], ids=["whole", "sampled"])
def test_map_has_north_up_and_transparent_missing_cells(side):
    cube = np.random.default_rng(0).normal(size=(2, side, side))
    cube[:, side // 4 :] += 30
    cube[:, :, : side // 10] = np.nan
    scene = xr.DataArray(cube, {"band": [1, 2], "y": np.arange(side) / 2, "x": np.arange(side) / 2})
    rec = kdask.recommend(scene, [2], missing="drop", criteria=["elbow"])
    draw_map(axes := Figure().add_subplot(), rec.aggregates.raster, 2)
    image = axes.images[0].get_array()
    cells = (
        np.argmax(
            [(image == to_rgba(item)).all(axis=2) for item in ("none", *get_cluster_colors(2))], 0
        )
        - 1
    )
    indices = np.ix_(*(((np.arange(n) + 0.5) * side / n).astype(int) for n in cells.shape))
    assert (cells == rec.predict(scene)[::-1][indices]).mean() > 0.97
    assert rec.profile()["name"][1].startswith("low throughout")
