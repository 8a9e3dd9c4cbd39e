"""A saved or pickled result describes every candidate, and holds no row unless asked to."""

import copy
import json
import pickle
import pickletools
import zlib
from base64 import b64decode

import numpy as np
import pandas as pd
import pytest

import kdask

CLUSTERED = ["height", "age", "weight"]
ISOLATED_ROWS = [7, 8, 9]


@pytest.fixture(scope="module")
def patients():
    rng = np.random.default_rng(0)
    groups = rng.integers(3, size=300)
    means = np.array([(150, 25, 50), (185, 60, 70), (185, 60, 110)])[groups]
    frame = pd.DataFrame(rng.normal(means, 3), columns=CLUSTERED)
    frame.loc[ISOLATED_ROWS] += 200
    frame["weight"] = frame["weight"].mask(np.arange(300) % 20 == 0)
    frame["salary"] = rng.uniform(20_000, 200_000, 300)
    frame["diagnosis"] = rng.choice(["asthma", "none"], 300)
    frame.loc[ISOLATED_ROWS, "diagnosis"] = "porphyria"
    frame["email"] = [f"user{row}@example.com" for row in range(300)]
    frame["comment"] = [f"I am waiting for a letter about case {row}" for row in range(300)]
    frame.loc[:3, "comment"] += " from Quetzalcoatl"
    return frame


@pytest.fixture(scope="module")
def result(patients):
    return kdask.recommend(
        patients,
        [1, 3, 5],
        criteria=["silhouette"],
        columns=CLUSTERED,
        describe=["salary", "diagnosis", "email", "comment"],
        missing="impute",
        min_cluster_size=2,
    )


@pytest.fixture(scope="module")
def content(result, tmp_path_factory):
    result.save(path := tmp_path_factory.mktemp("result") / "result.json")
    return path.read_bytes()


def collect_numbers(value):
    """Yield every number in parsed JSON, including those of compressed arrays."""
    match value:
        case {"dtype": dtype, "data": data}:
            yield from np.frombuffer(zlib.decompress(b64decode(data)), dtype).tolist()
        case dict() | list():
            for item in value.values() if isinstance(value, dict) else value:
                yield from collect_numbers(item)
        case float() | int():
            yield value


def list_globals(payload):
    """Return the strings in a pickle, which include each module and name that it imports."""
    return {argument for _, argument, _ in pickletools.genops(payload) if isinstance(argument, str)}


def test_default_file_holds_no_row_values(patients, result, content):
    assert [text for text in (b"example.com", b"porphyria", b"uetzal") if text in content] == []
    stored = np.array(list(collect_numbers(json.loads(content))))
    # The median of an odd number of rows is one of their values.
    medians = [result.profile(k)[[*CLUSTERED, "salary"]].to_numpy().ravel() for k in (1, 3, 5)]
    values = patients[[*CLUSTERED, "salary"]].to_numpy()
    # The center of a cluster of one row is that row.
    assert set(values[np.isin(values, stored)]) <= set(np.concatenate(medians))
    assert not np.isin(patients["salary"][ISOLATED_ROWS], stored).any()


@pytest.mark.parametrize("k", [3, 5])
def test_tiny_clusters_show_only_their_centers(result, k):
    is_tiny = result.sizes(k) <= len(ISOLATED_ROWS)
    assert is_tiny.any()
    profile = result.profile(k)
    np.testing.assert_array_equal(profile[CLUSTERED][is_tiny], result.centers(k)[is_tiny])
    for name in ("salary", "diagnosis"):
        np.testing.assert_array_equal(profile[name].isna(), is_tiny)


def test_include_rows_keeps_the_rows(patients, result, tmp_path):
    result.save(path := tmp_path / "result.json", include_rows=True)
    assert patients["salary"].isin(collect_numbers(json.loads(path.read_bytes()))).all()
    pd.testing.assert_frame_equal(kdask.load(path).examples(3, n=9), result.examples(3, n=9))


@pytest.mark.parametrize("k", [1, 3, 5])
def test_loaded_result_describes_every_candidate(patients, result, content, k):
    loaded, expected = kdask.loads(content).choose(k), result.choose(k)
    for method in ("profile", "profile_error"):
        table = getattr(expected, method)()
        pd.testing.assert_frame_equal(getattr(loaded, method)(), table, check_exact=True)
    assert loaded.profile().attrs == expected.profile().attrs
    assert str(loaded) == str(expected)
    assert [loaded.explain(j) for j in (1, 3, 5)] == [expected.explain(j) for j in (1, 3, 5)]
    np.testing.assert_array_equal(loaded.predict(patients), expected.predict(patients))


def test_loaded_result_has_the_same_report(patients):
    rec = kdask.recommend(patients, [3, 12, 14], criteria=["elbow"], missing="drop").choose(12)
    assert pickle.loads(pickle.dumps(rec)).to_html() == rec.to_html()


def test_examples_keep_positions_and_say_that_text_needs_rows(result, content):
    loaded = kdask.loads(content)
    with pytest.warns(UserWarning, match="not 'diagnosis', 'email', 'comment'.*include_rows=True"):
        examples = loaded.examples(3, n=2)
    pd.testing.assert_frame_equal(examples, result.examples(3, n=2)[["cluster", "row"]])
    with pytest.raises(kdask.DataError, match=r"n=6 needs the sampled rows.*include_rows=True"):
        loaded.examples(n=6)


def test_summary_refits_only_once(points, monkeypatch):
    rec = kdask.recommend(points, [4], criteria=["elbow"])
    expected = str(rec)
    monkeypatch.setattr("kdask.result.aggregation.compute_stability", pytest.fail)
    assert str(rec.choose(4)) == str(pickle.loads(pickle.dumps(rec))) == expected


def test_pickle_is_the_default_file(result, content):
    payload = pickle.dumps(result)
    assert content in payload
    assert list_globals(payload) == {"kdask", "loads"}


@pytest.mark.parametrize("method", ["to_sklearn", "to_dask_ml"])
@pytest.mark.parametrize("options", [{}, {"standardize": True, "missing": "impute"}])
def test_exported_model_pickles_by_public_names(points, method, options):
    rec = kdask.recommend(points, [4], criteria=["elbow"], **options)
    payload = pickle.dumps(getattr(rec, method)())
    assert {name for name in list_globals(payload) if "kdask" in name} == {"kdask"}
    np.testing.assert_array_equal(pickle.loads(payload).predict(points), rec.predict(points))


def test_estimator_pickles_its_recommendation_without_rows(points):
    model = pickle.loads(pickle.dumps(kdask.AutoKMeans([4], criteria=["elbow"]).fit(points)))
    np.testing.assert_array_equal(model.predict(points), model.labels_)
    with pytest.raises(kdask.DataError, match="saved without them"):
        model.recommendation_.examples(n=6)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copy_keeps_the_rows(result, duplicate):
    pd.testing.assert_frame_equal(duplicate(result).examples(n=9), result.examples(n=9))


def test_category_of_only_rare_values_is_not_saved(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=200) + 20 * (np.arange(200) % 2)})
    frame["owner"] = [f"person-{index // 2}" for index in range(200)]
    rec = kdask.recommend(frame, range(1, 4), columns=["x", "owner"], criteria=["separation"])
    rec.save(tmp_path / "result.json")
    assert rec.k == 2
    assert "person-" not in (tmp_path / "result.json").read_text(encoding="utf-8")
