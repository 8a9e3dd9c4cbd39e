"""`predict` reads new data with the fitted column types."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import kdask

GROUPS = np.arange(120) % 3
FAST_OPTIONS = {"criteria": ["silhouette"]}


def make_answers(categories):
    answers = pd.Series(categories).iloc[GROUPS % len(categories)].reset_index(drop=True)
    return pd.DataFrame({"q1": answers, "q2": answers, "q3": answers})


def iterate_containers(frame, directory):
    frame.to_csv(directory / "new.csv", index=False)
    frame.to_parquet(directory / "new.parquet")
    yield from (frame, pa.table(frame), directory / "new.csv", directory / "new.parquet")


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        (["TRUE", "FALSE", "unknown"], ["TRUE", "FALSE"]),
        (["TRUE", "FALSE", "unknown"], [True, False]),
        (["1.0", "2.0", "other"], ["1.0", "2.0"]),
        (["1.0", "2.0", "other"], [1, 2]),
        (["01", "02", "3+"], [1.0, 2.0]),
        (["1.1", "1.10", "beta"], ["1.1", "1.10"]),
        (["NA", "EU", "other"], ["NA", "EU"]),
        (["a", "b", "c"], [" a", " b"]),
        (pd.Categorical([1, 2, 3]), ["1.0", "2.0"]),
        ([True, False], ["True", "no answer"]),
    ],
    ids=str,
)
def test_categories_match_whatever_their_new_type(fitted, new, tmp_path):
    rec = kdask.recommend(pa.table(make_answers(fitted)), [len(fitted)], **FAST_OPTIONS)
    expected = rec.predict(make_answers(fitted))[:2]
    assert expected[0] != expected[1]
    for data in iterate_containers(make_answers(new), tmp_path):
        assert_array_equal(np.asarray(rec.predict(data)), expected[GROUPS % 2])


def test_number_that_matches_two_categories_is_refused():
    rec = kdask.recommend(pa.table(make_answers(["1.1", "1.10", "beta"])), [3], **FAST_OPTIONS)
    with pytest.raises(kdask.DataError, match=r"'q1'.*'1\.1'.*'1\.10'"):
        rec.predict(make_answers([1.1]))


def test_zero_padded_text_is_a_new_category():
    rec = kdask.recommend(make_answers(["7", "8", "other"]), [3], **FAST_OPTIONS)
    distances = rec.to_sklearn().transform(make_answers(["007", "unseen", "7"]))
    assert_array_equal(distances[0], distances[1])
    assert distances[2].min() < distances[0].min()


@pytest.fixture(scope="module")
def amounts():
    frame = pd.DataFrame({"spend": (1_000 * GROUPS + np.arange(120)) * 1.0})
    return frame, kdask.recommend(frame, [3], columns=["spend"], **FAST_OPTIONS)


@pytest.mark.parametrize("template", ["{:.1f}", "${:,.2f}", "{:05.0f}"])
def test_numeric_columns_are_converted_from_text(template, amounts, tmp_path):
    frame, rec = amounts
    for data in iterate_containers(frame.map(template.format), tmp_path):
        assert_array_equal(np.asarray(rec.predict(data)), rec.predict(frame))


@pytest.mark.parametrize(("text", "message"), [("12 kg", "'12 kg'"), ("1,234", "a thousands")])
def test_invalid_or_ambiguous_numbers_are_refused(text, message, amounts):
    with pytest.raises(kdask.DataError, match=f"'spend'.*{message}"):
        amounts[1].predict(pd.DataFrame({"spend": ["5", text]}))
