"""Which columns are clustered, and in what units."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris, load_wine, make_blobs
from sklearn.metrics import adjusted_rand_score

import kdask

N = 400
FAST_OPTIONS = {"k_values": [3], "criteria": "elbow"}
RNG = np.random.default_rng(0)
POINTS, TRUTH = make_blobs(N, centers=[(0, 0), (12, 0), (0, 12)], random_state=0)
DAYS = pd.Timestamp("2020") + pd.to_timedelta(RNG.integers(900, size=N), "D")
UNCLUSTERED_COLUMNS = {
    "Unnamed: 0": ("id", np.arange(N)),
    "customerID": ("id", RNG.choice(10**6, N, replace=False)),
    "member": ("id", RNG.permutation(N) + 5_000),
    "account": ("id", RNG.choice(10**9, N, replace=False)),
    "ticket": ("id", np.arange(N) + 2**60),
    "reference": ("id", [f"R-{row}" for row in range(N)]),
    "zip": ("code", RNG.integers(10_000, 10_080, N)),
    "joined": ("date", DAYS),
    "seen": ("date", DAYS.strftime("%d/%m/%Y")),
    "day": ("date", DAYS.strftime("%Y%m%d").astype(int)),
    "Order Date": ("date", RNG.integers(43_000, 46_000, N)),
    "month": ("date", DAYS.strftime("%Y%m").astype(int)),
    "start": ("date", DAYS.strftime("%d%m%Y").astype(int)),
    "login": ("date", DAYS.strftime("%Y%m%d0930").astype(np.int64)),
    "end": ("date", np.where(np.arange(N) % 9, DAYS.strftime("%Y%m%d").astype(int), 99991231)),
    "updated_at": ("date", (1.6e9 + RNG.random(N) * 1e7) * (np.arange(N) % 3 > 0)),
    "Kundennummer": ("id", 10**6 + RNG.choice(9 * 10**6, N, replace=False)),
    "line_id": ("id", np.arange(N) / 10),
    "discount": ("category", RNG.choice([0, 0.1, 0.25], N)),
    "created_at": ("date", 1.6e9 + RNG.random(N) * 1e7),
    "review": ("text", [f"it came {row} days late and was broken" for row in range(N)]),
    "version": ("constant", 3),
    "unused": ("empty", np.nan),
    "plan": ("category", RNG.choice(["a", "b", None], N)),
    "shop": ("category", RNG.integers(1, 6, N)),
    "cluster": ("category", TRUTH),
    "active": ("yes/no", RNG.random(N) < 0.5),
    "flag": ("yes/no", RNG.integers(2, size=N)),
}
TABLE = pd.DataFrame(POINTS, columns=["a", "b"]).assign(
    **{n: v for n, (_, v) in UNCLUSTERED_COLUMNS.items()}
)


def test_only_measurements_are_clustered():
    rec = kdask.recommend(TABLE, **FAST_OPTIONS)
    expected = {name: role for name, (role, _) in UNCLUSTERED_COLUMNS.items()}
    assert rec.preparation.roles == {"a": "clustered", "b": "clustered"} | expected
    described = {"discount", "plan", "shop", "cluster", "active", "flag"}
    assert set(rec.preparation.described) == described
    assert rec.preparation.id_column == "customerID"
    assert rec.preparation.reasons.keys() == set(TABLE)
    assert rec.preparation["zip"] == "left out (code)"
    np.testing.assert_allclose(rec.centers(), kdask.recommend(POINTS, **FAST_OPTIONS).centers())
    np.testing.assert_array_equal(rec.predict(TABLE[["b", "a"]]), rec.predict(TABLE))


def test_amount_with_date_in_its_name_is_clustered():
    table = TABLE[["a", "b"]].assign(spend_to_date=20_000 + 1_000 * np.abs(POINTS[:, 0]))
    assert "spend_to_date" in kdask.recommend(table, **FAST_OPTIONS).preparation.clustered


def test_requested_columns_are_all_clustered():
    names = ["a", "member", "version", "flag"]
    assert kdask.recommend(TABLE, columns=names, **FAST_OPTIONS).preparation.clustered == tuple(
        names
    )
    model = kdask.AutoKMeans(**FAST_OPTIONS).fit(TABLE[names])
    np.testing.assert_allclose(
        model.cluster_centers_, TABLE[names].groupby(model.labels_).mean(), rtol=1e-2, atol=0.1
    )


def test_row_index_column_of_array_is_excluded():
    numbered = np.column_stack([np.arange(N), POINTS])
    rec = kdask.recommend(numbered, **FAST_OPTIONS)
    assert adjusted_rand_score(TRUTH, rec.predict(numbered)) == 1
    assert kdask.recommend(numbered, standardize=False, **FAST_OPTIONS).centers().shape == (3, 3)


def test_error_lists_roles_if_nothing_can_be_clustered():
    with pytest.raises(kdask.DataError, match=r"'customerID' \(id\), 'review' \(text\)"):
        kdask.recommend(TABLE[["customerID", "review"]])


STRETCHED = POINTS * [1, 30]
ONE_LINE = make_blobs(N, centers=[(0, 0), (20, 0), (40, 0)], random_state=0)[0]


@pytest.mark.parametrize(
    ("data", "mixed"),
    [
        (STRETCHED, False),
        (pd.DataFrame(STRETCHED), True),
        (pd.DataFrame(STRETCHED, columns=["f0", "f1"]), True),
        (pd.DataFrame(STRETCHED, columns=["PC1", "PC2"]), False),
        (pd.DataFrame(STRETCHED, columns=["centroid_x", "centroid_y"]), False),
        (pd.DataFrame(ONE_LINE, columns=["a", "b"]), False),
        (pd.DataFrame(POINTS * [1, 3], columns=["visits", "age"]), True),
        (load_iris(as_frame=True).data, False),
        (load_wine(as_frame=True).data, True),
    ],
)
def test_only_mixed_units_are_standardized(data, mixed):
    explicit = kdask.recommend(data, standardize=mixed, **FAST_OPTIONS)
    rec = kdask.recommend(data, log=False, **FAST_OPTIONS)
    np.testing.assert_allclose(rec.scores["inertia"], explicit.scores["inertia"])
    assert rec.run.passes == explicit.run.passes


def test_unique_names_with_spaces_are_the_id_if_there_is_no_other():
    table = TABLE[["a", "b"]].assign(country=[f"New Land{row}" for row in range(N)])
    assert kdask.recommend(table, **FAST_OPTIONS).preparation.id_column == "country"
    table["reference"] = TABLE["reference"]
    assert kdask.recommend(table, **FAST_OPTIONS).preparation.id_column == "reference"
