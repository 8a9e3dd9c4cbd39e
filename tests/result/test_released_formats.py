"""Files of each released format, against the outputs recorded by the code that wrote them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kdask
from tests.result.released.inputs import CASES_BY_FORMAT, make_input

DIRECTORY = Path(__file__).parent / "released"
FILES = [(version, case) for version, cases in CASES_BY_FORMAT.items() for case in cases]


def load_case(version, case):
    path = DIRECTORY / f"format-{version}/{case}.json"
    expected = json.loads(path.with_suffix(".expected.json").read_text())
    return kdask.load(path), json.loads(path.read_text()), {int(k): expected[k] for k in expected}


@pytest.mark.parametrize(("version", "case"), FILES)
def test_released_file_gives_the_recorded_outputs_before_and_after_saving(version, case, tmp_path):
    loaded, document, outputs = load_case(version, case)
    assert document["format"] == version
    loaded.save(tmp_path / "result.json")
    data, _ = make_input(case)
    for rec in (loaded, kdask.load(tmp_path / "result.json")):
        for name in ("k", "confidence", "alternatives", "reason", "picks", "notes", "n_rows"):
            assert getattr(rec, name) == document[name]
        assert vars(rec.run) == document["run"]
        assert rec.scores["inertia"].tolist() == document["scores"]["inertia"]
        for k, expected in outputs.items():
            assert np.asarray(rec.predict(data, k)).ravel().tolist() == expected["labels"]
            np.testing.assert_allclose(rec.centers(k), expected["centers"], atol=1e-12)
            if version > 1:
                assert dict(rec.preparation) == expected["preparation"]
                # Generated names are not stored, so a later release may word them differently.
                profile = rec.profile(k).reset_index(drop=True).drop(columns="name")
                recorded = pd.DataFrame(expected["profile"]).drop(columns="name")
                pd.testing.assert_frame_equal(profile, recorded)


@pytest.mark.parametrize("case", ["one_hot", "embedding"])
def test_format_2_keeps_its_rows_until_it_is_saved(case):
    rec, _, outputs = load_case(2, case)
    assert rec.examples(3, n=2).to_dict("list") == outputs[3]["examples"]
    assert len(rec.examples(3, n=10)) == 30


def test_format_2_raster_has_its_map():
    assert "plot-map" in load_case(2, "raster")[0].to_html()


def test_format_1_reports_and_says_what_it_lacks(tmp_path):
    load_case(1, "standardized")[0].save(tmp_path / "result.json")
    rec = kdask.load(tmp_path / "result.json")
    np.testing.assert_array_equal(rec.profile()[["a", "b", "c"]], rec.centers())
    assert rec.profile()["stability"].isna().all()
    assert rec.explain(2).startswith("k = 2 merges")
    report = rec.choose(2).to_html()
    assert "first saved in format 1" in report
    assert "plot-rows" in report
    with pytest.raises(kdask.DataError, match=r"format 1.*Run kdask\.recommend again"):
        rec.examples()
