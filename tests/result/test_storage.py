import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import kdask


@pytest.fixture(scope="module")
def content(rec, tmp_path_factory):
    rec.save(path := tmp_path_factory.mktemp("result") / "result.json", include_rows=True)
    return path.read_bytes()


@pytest.mark.parametrize("name", ["rec", "special_names", "structureless", "wide"])
def test_loading_and_saving_again_changes_nothing(name, request, tmp_path):
    saved = request.getfixturevalue(name)
    saved.save(first := tmp_path / "first.json", include_rows=True)
    loaded = kdask.load(first)
    loaded.save(second := tmp_path / "second.json", include_rows=True)
    assert second.read_bytes() == first.read_bytes()
    assert first.read_bytes().startswith(b'{"kind": "kdask.Recommendation",\n "format": 3,')
    assert (loaded.options, loaded.run, str(loaded)) == (saved.options, saved.run, str(saved))
    pd.testing.assert_frame_equal(loaded.scores, saved.scores, check_exact=True)
    np.testing.assert_array_equal(loaded.centers(), saved.centers())


def test_result_from_a_url_repeats_the_preprocessing(points, tmp_path):
    frame = pd.DataFrame(points * [1, 1e4], columns=["a", "b"]).assign(text="x")
    options = {"columns": ["b", "a"], "standardize": True, "missing": "drop"}
    saved = kdask.recommend(frame, [4], criteria="elbow", **options)
    saved.save(url := f"memory://{tmp_path.name}/result.json")
    frame.loc[0, "a"] = np.nan
    labels = kdask.load(url).predict(frame)
    np.testing.assert_array_equal(labels, saved.predict(frame))
    assert set(labels) == {-1, 0, 1, 2, 3}


def test_file_is_strict_json_with_nan_infinity_and_surrogates(rec, tmp_path):
    scores = rec.scores.assign(bic=[np.nan, np.inf, -np.inf, 1.0] * 2)
    run = replace(rec.run, data="caf\udce9.csv")
    replace(rec, scores=scores, run=run).save(path := tmp_path / "result.json")
    document = json.loads(path.read_text(), parse_constant=pytest.fail)
    assert document["scores"]["bic"][:4] == [None, "inf", "-inf", 1.0]
    pd.testing.assert_frame_equal(kdask.load(path).scores, scores)
    assert kdask.load(path).run == run


def test_unknown_members_are_ignored(rec, content):
    document = json.loads(content) | {"annotation": "from a later release"}
    document["candidates"][0]["annotation"] = [1, 2]
    assert str(kdask.loads(json.dumps(document).encode())) == str(rec)


def get_scaler(document):
    return document["preprocessing"]["scaler"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.update(format=4), "format 4.*Upgrade kdask"),
        (lambda file: file.update(format="one"), "format is 'one'"),
        (lambda file: file.update(format=2), "is missing"),
        (lambda file: file.pop("kind"), "not a kdask result"),
        (lambda file: file.pop("preprocessing"), "missing required field `preprocessing`"),
        (lambda file: file.update(k=40), "k = 40 .* not a candidate"),
        (lambda file: file.update(alternatives=[40]), "not a candidate"),
        (lambda file: file.update(confidence="certain"), r"\$.confidence"),
        (lambda file: file["options"].update(metric="manhattan"), "metric must be one of"),
        (lambda file: file["candidates"][3]["centers"].update(shape=[3, 2]), "centers at k = 4"),
        (lambda file: get_scaler(file).update(scale=get_scaler(file)["mean"]), "must be positive"),
        (lambda file: file["preprocessing"].update(steps=[{"step": "eval"}]), r"steps\[0\]"),
        (lambda file: file["scores"]["inertia"].pop(), "damaged"),
        (lambda file: file["rows"]["points"].update(data="AAAA"), "row points"),
        (lambda file: file["rows"]["points"].update(dtype="O"), "dtype"),
        (lambda file: (labels := file["rows"]["labels"]).update({"2": labels["8"]}), "at k = 2"),
        (lambda file: file.pop("rows") and file["candidates"][0].pop("profile"), "have a profile"),
    ],
)
def test_damaged_or_newer_file_is_refused(content, tmp_path, damage, message):
    damage(document := json.loads(content))
    (path := tmp_path / "result.json").write_text(json.dumps(document))
    with pytest.raises(kdask.DataError, match=message):
        kdask.load(path)


@pytest.mark.parametrize("other", [b"", b'{"kind": "kdask.Rec', b"\x80\x04\x95", b"[]"])
def test_other_bytes_are_refused(tmp_path, other):
    (path := tmp_path / "result.json").write_bytes(other)
    with pytest.raises(kdask.DataError, match="not a kdask result"):
        kdask.load(path)


def test_missing_file_is_named_without_credentials():
    with pytest.raises(kdask.DataError, match=r"no result file at memory://nowhere/r\.json\.$"):
        kdask.load("memory://user:secret@nowhere/r.json?token=secret")


@pytest.mark.parametrize(
    ("method", "existing"),
    [("save", b"a,b\n1,2\n"), ("save", b'{"k": 3}'), ("to_html", b"<!doctype html><p>notes")],
)
def test_file_that_kdask_did_not_write_is_kept(rec, tmp_path, method, existing, monkeypatch):
    monkeypatch.setattr("kdask.report.html.render_report", lambda *_: "a page")
    (path := tmp_path / "output").write_bytes(existing)
    with pytest.raises(FileExistsError):
        getattr(rec, method)(path)
    assert path.read_bytes() == existing
