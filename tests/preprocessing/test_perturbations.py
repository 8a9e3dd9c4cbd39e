"""A perturbation of a clean table leaves the labels unchanged, or names its cause."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import adjusted_rand_score

import kdask
from benchmarks.accuracy.customers import make_customers

ROW_COUNT = 600
FAST_OPTIONS = {"k_values": [3], "criteria": "elbow"}
GROUPS = np.arange(ROW_COUNT) % 3


@pytest.fixture(params=[0, 1])
def rng(request):
    return np.random.default_rng(request.param)


@pytest.fixture
def table(rng):
    """Three clusters, of which only `weight` separates the last two."""
    means = np.array([[150, 2_500, 50], [185, 6_000, 70], [185, 6_000, 110]])[GROUPS]
    values = rng.normal(means, [3, 300, 3])
    return pd.DataFrame(values, columns=["height", "pay", "weight"]).round({"weight": 0})


def assert_true_labels(data, **options):
    rec = kdask.recommend(data, **FAST_OPTIONS, **options)
    assert adjusted_rand_score(GROUPS, np.asarray(rec.predict(data))) > 0.95
    return rec


def list_note_codes(rec):
    return [code for code, _ in rec.preparation.diagnostics]


def make_survey(rng):
    means = np.array([[1.5, 4.5, 4.5], [4.5, 1.5, 4.5], [4.5, 4.5, 1.5]]).repeat(3, axis=1)
    return pd.DataFrame(rng.normal(means[GROUPS], 0.6).round().clip(1, 5)).add_prefix("q")


@pytest.mark.parametrize("seed", range(4))
def test_renaming_columns_preserves_preprocessing(seed):
    table, _ = make_customers(seed, rows=800)
    renamed = table.set_axis([f"c{i}" for i in range(table.shape[1])], axis=1)
    first, second = (kdask.recommend(t, missing="drop", **FAST_OPTIONS) for t in (table, renamed))
    np.testing.assert_array_equal(first.predict(table), second.predict(renamed))
    assert not list_note_codes(second)


@pytest.mark.parametrize("name", ["lines_of_code", "calls_number", "revenue_created", "size_12m"])
def test_name_does_not_exclude_measurement(name, table):
    assert not list_note_codes(assert_true_labels(table.rename(columns={"weight": name})))


@pytest.mark.parametrize(
    "make_codes",
    [
        lambda rng: rng.integers(101, 161, ROW_COUNT),
        lambda rng: 100 + rng.choice(40, ROW_COUNT, p=rng.dirichlet(np.ones(40))),
        lambda rng: rng.choice(rng.integers(10_000, 99_999, 15), ROW_COUNT),
        lambda rng: rng.integers(45_000, 45_600, ROW_COUNT),
        lambda rng: rng.uniform(1.6e9, 1.7e9, ROW_COUNT),
        lambda rng: np.arange(ROW_COUNT) % 250,
    ],
    ids=["uniform", "unequal", "isolated", "spreadsheet_day", "unix_time", "restarting_counter"],
)
def test_unnamed_code_is_excluded(make_codes, table, rng):
    rec = assert_true_labels(table.assign(c3=make_codes(rng)))
    assert rec.preparation.names == tuple(table)


def test_uniform_integers_that_vary_with_a_measurement_are_clustered(table, rng):
    price = rng.choice(np.arange(150_000, 900_000), ROW_COUNT, replace=False)
    data = table.assign(price=price, area=rng.normal(price / 3_000, 20))
    assert "price" in kdask.recommend(data, **FAST_OPTIONS).preparation.clustered


def test_uniform_column_with_the_range_of_a_measurement_is_clustered(rng):
    scores = rng.normal(np.array([15, 50, 85])[GROUPS], 6).round().clip(0, 100)
    data = pd.DataFrame({"a": scores, "b": rng.integers(101, size=ROW_COUNT)})
    assert kdask.recommend(data, **FAST_OPTIONS).preparation.names == ("a", "b")


def test_small_count_with_separate_modes_is_clustered(rng):
    data = pd.DataFrame(rng.normal([170, 70], 9, (ROW_COUNT, 2)), columns=["height", "weight"])
    data["visits"] = rng.normal(np.array([1.5, 5.5, 9.5])[GROUPS], 0.5).round().clip(0, 11)
    assert_true_labels(data)


@pytest.mark.parametrize("value", [1e3, 99_999, -1e9])
@pytest.mark.parametrize("standardize", [None, True])
def test_extreme_cell_does_not_change_scale(value, standardize, table):
    table.loc[4, "weight"] = value
    assert_true_labels(table, standardize=standardize)


def test_totals_row_raises(table):
    with pytest.raises(kdask.DataError, match="totals row"):
        kdask.recommend(pd.concat([table, table.sum().to_frame().T]), **FAST_OPTIONS)


def test_mostly_zero_column_forms_no_cluster(table, rng):
    waits = np.where(rng.random(ROW_COUNT) < 0.04, rng.normal(110, 10, ROW_COUNT), 0)
    assert assert_true_labels(table.assign(wait=waits)).preparation.names == tuple(table)
    assert_true_labels(table.assign(wait=waits), columns=[*table, "wait"])


@pytest.mark.parametrize("code", [9, 99, -9, -999])
def test_missing_value_code_is_imputed(code, rng, tmp_path):
    survey = make_survey(rng)
    survey = survey.mask(rng.random(survey.shape) < 0.03, code)
    rec = assert_true_labels(survey)
    assert f"{code} looks like a code" in rec.notes[0]
    assert 1 <= rec.centers().min() < rec.centers().max() <= 5
    rec.save(tmp_path / "result.json")
    loaded = kdask.load(tmp_path / "result.json")
    np.testing.assert_array_equal(loaded.predict(survey), rec.predict(survey))
    assert not list_note_codes(kdask.recommend(survey, standardize=False, **FAST_OPTIONS))


def test_zeros_are_missing_only_if_unrelated_to_other_columns(table, rng):
    is_zero = rng.random(ROW_COUNT) < 0.06
    unrelated = assert_true_labels(table.assign(height=table.height.mask(is_zero, 0)))
    assert list_note_codes(unrelated) == ["missing_code"]
    related = table.assign(height=table.height.mask(table.weight > 112, 0))
    assert "missing_code" not in list_note_codes(kdask.recommend(related, **FAST_OPTIONS))


def test_rare_zeros_in_a_logged_amount_are_missing(table, rng):
    pay = rng.lognormal(np.array([4, 8, 6])[GROUPS], 0.3) * (rng.random(ROW_COUNT) > 0.03)
    rec = assert_true_labels(table.assign(pay=pay))
    assert (rec.preparation.logged, list_note_codes(rec)) == (("pay",), ["missing_code"])


@pytest.mark.parametrize("cell", ["?", "070", "60-70", "heavy"])
def test_text_among_numbers_raises(cell, table):
    text = table.weight.astype(int).astype(str).mask(table.index.isin([3, 9]), cell)
    with pytest.raises(kdask.DataError, match="'weight'"):
        kdask.recommend(table.assign(weight=text), **FAST_OPTIONS)


@pytest.mark.parametrize(
    "encode", [lambda s: s > 3, lambda s: s.map(lambda x: "abcde"[int(x) - 1])]
)
def test_survey_is_clustered_beside_a_number(encode, rng):
    assert_true_labels(encode(make_survey(rng)).assign(age=rng.normal(45, 12, ROW_COUNT)))


def test_nested_categories_only_describe(table, rng):
    city = rng.integers(24, size=ROW_COUNT)
    places = {f"area{size}": [f"name {chr(97 + i)}" for i in city // size] for size in (1, 2, 4, 8)}
    assert assert_true_labels(table.assign(**places)).preparation.names == tuple(table)


def make_curves(rng):
    peaks = np.exp(-(((np.arange(48) - np.array([14, 24, 36])[GROUPS, None]) / 6) ** 2))
    curves = (0.3 + peaks) * rng.normal(1, 0.08, (ROW_COUNT, 1))
    return pd.DataFrame(rng.normal(curves, 0.003), columns=400 + 2.5 * np.arange(48))


def test_other_unit_does_not_outweigh_curves(rng):
    assert_true_labels(make_curves(rng).rename(columns=str).assign(t=rng.normal(20, 9, ROW_COUNT)))


def test_series_of_one_unit_gets_one_treatment(rng):
    means = np.array([np.full(12, 70), 15 + 260 * np.hanning(12) ** 4, np.linspace(10, 110, 12)])
    rain = pd.DataFrame(means[GROUPS] * rng.gamma(20, 1 / 20, (ROW_COUNT, 12))).add_prefix("m")
    assert len(set(assert_true_labels(rain).preparation.values())) == 1


@pytest.mark.parametrize("data_type", [pa.list_view(pa.float64()), pa.list_(pa.decimal128(9, 2))])
def test_every_list_type_is_an_embedding(data_type, rng):
    vectors = rng.normal(20 * np.eye(3)[GROUPS]).round(2).tolist()
    is_view = pa.types.is_list_view(data_type)
    column = pa.array(vectors, data_type) if is_view else pa.array(vectors).cast(data_type, False)
    rec = assert_true_labels(pa.table({"vector": column, "tags": [{"a": 1}] * ROW_COUNT}))
    assert rec.preparation.roles == {"tags": "unsupported"}


@pytest.mark.parametrize(
    ("code", "name", "perturb"),
    [
        ("list_column", "tokens", lambda t, rng: list(rng.integers(30_000, size=(len(t), 16)))),
        ("excluded_duration", "weight", lambda t, rng: pd.to_timedelta(t.weight, "m")),
        ("cyclic_column", "weight", lambda t, rng: rng.normal(120 * GROUPS, 12) % 360),
    ],
)
def test_ambiguous_column_is_named_in_first_note(code, name, perturb, table, rng):
    rec = kdask.recommend(table.assign(**{name: perturb(table, rng)}), range(1, 7))
    assert list_note_codes(rec) == [code]
    assert repr(name) in rec.notes[0]
    assert rec.confidence != "high"


def test_estimator_notes_a_clustered_id(table):
    model = kdask.AutoKMeans(**FAST_OPTIONS).fit(table.assign(id=100 * np.arange(ROW_COUNT)))
    assert "'id' is clustered" in model.recommendation_.notes[0]


def test_packed_bits_get_a_note(rng):
    scores = rng.normal(0.5 * rng.normal(size=(3, 128))[GROUPS])
    packed = kdask.recommend(np.packbits(scores > 0, axis=1), **FAST_OPTIONS)
    quantized = kdask.recommend((128 + 25 * scores).astype(np.uint8), **FAST_OPTIONS)
    assert (list_note_codes(packed), list_note_codes(quantized)) == (["packed_bits"], [])


def test_ordinal_category_in_csv_is_accepted(table, tmp_path):
    table.assign(children=np.resize(["0", "1", "2", "1", "3+"], ROW_COUNT)).to_csv(
        tmp_path / "t.csv"
    )
    assert assert_true_labels(tmp_path / "t.csv").preparation.roles["children"] == "category"


def test_numeric_header_is_no_row(rng, tmp_path):
    make_curves(rng).to_csv(tmp_path / "spectra.csv", index=False)
    assert assert_true_labels(tmp_path / "spectra.csv").preparation.names[1] == "402.5"
