import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.pipeline import Pipeline

import kdask

CASES = {
    "plain": {},
    "standardize": {"standardize": True},
    "cosine": {"metric": "cosine"},
    "positions": {"columns": [2, 0]},
    "everything": {"columns": [1, 0], "standardize": True, "metric": "cosine"},
}


@pytest.mark.parametrize("named", [False, True], ids=["array", "frame"])
@pytest.mark.parametrize("case", CASES)
def test_both_models_predict_the_same_labels(points, case, named):
    rows = np.column_stack([points * [1, 30], points[::-1, 0]]).astype(np.float32)
    data = pd.DataFrame(rows, columns=["a", "b", "c"]) if named else rows
    lazy = dd.from_pandas(data, npartitions=3) if named else da.from_array(rows, chunks=(500, -1))
    rec = kdask.recommend(data, [2, 5], criteria="elbow", **{"standardize": False} | CASES[case])
    expected, before = rec.predict(data, 5), rows.copy()

    model = pickle.loads(pickle.dumps(rec.to_sklearn(5)))
    assert isinstance(model, Pipeline if CASES[case] else KMeans)
    np.testing.assert_array_equal(model.predict(data), expected)
    np.testing.assert_array_equal(model.transform(data).argmin(axis=1), expected)
    assert -model.score(data) == pytest.approx(rec.scores["inertia"][5], rel=1e-4)

    model = rec.to_dask_ml(5)
    assert isinstance(model, Pipeline) == bool(CASES[case])
    assert type(model[-1] if CASES[case] else model).__module__.startswith("dask_ml.")
    for container in (lazy, data):
        np.testing.assert_array_equal(model.predict(container).compute(), expected)
    np.testing.assert_array_equal(rows, before)


def test_weight_column_is_not_a_feature(points):
    frame = pd.DataFrame(points, columns=["a", "b"]).assign(weight=2.0)
    rec = kdask.recommend(frame, [4], criteria="elbow", columns=list(frame), sample_weight="weight")
    for model in (rec.to_sklearn(), rec.to_dask_ml()):
        np.testing.assert_array_equal(np.asarray(model.predict(frame)), rec.predict(frame))


def test_exported_centers_are_a_copy(rec):
    model = rec.to_sklearn()
    np.testing.assert_array_equal(model.cluster_centers_, rec.centers())
    model.cluster_centers_[:] = 0
    assert rec.centers().any()


@pytest.mark.parametrize(
    ("labels", "columns"), [(["a", "b", "c"], None), ([0, 1, 2], None), ([0, 1, 2], [2, 0])]
)
def test_reordered_frame_is_matched_by_column_name(points, labels, columns):
    frame = pd.DataFrame(np.column_stack([points, points[::-1, 0]]), columns=labels)
    rec = kdask.recommend(frame, [4], criteria="elbow", columns=columns)
    for model in (rec.to_sklearn(), rec.to_dask_ml()):
        predicted = pickle.loads(pickle.dumps(model)).predict(frame[labels[::-1]])
        np.testing.assert_array_equal(np.asarray(predicted), rec.predict(frame))
