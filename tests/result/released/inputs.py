"""The generated input and the options behind each file in this directory.

`RandomState` is used because NumPy never changes its stream.
"""

import numpy as np
import pandas as pd
from scipy import sparse

GROUPS = np.repeat([0, 1, 2], [40, 30, 20])
SCALING_CASES = ("plain", "standardized", "cosine", "selected")
TRANSFORM_CASES = ("log", "one_hot", "impute", "sphere", "components", "narrow_sparse")
CASES_BY_FORMAT = {
    1: SCALING_CASES,
    2: (*SCALING_CASES, *TRANSFORM_CASES, "sparse", "raster", "embedding"),
    3: (*TRANSFORM_CASES, "raster", "embedding"),
}


def make_input(case):
    """Return the data and the keyword arguments of `kdask.recommend` for one case."""
    rng = np.random.RandomState(0)
    points = (10 * np.eye(4)[GROUPS] + rng.normal(size=(len(GROUPS), 4))).round(2)
    frame = pd.DataFrame(points[:, :3], columns=["a", "b", "c"])
    match case:
        case "plain":
            return points, {}
        case "standardized":
            return frame * [1, 1000, 0.01], {"standardize": True}
        case "cosine":
            return points, {"metric": "cosine"}
        case "selected":
            points[3, 0] = np.nan
            return points, {"columns": [2, 0], "missing": "drop"}
        case "log":
            frame = np.exp(frame / 3).assign(user_id=np.arange(len(frame)) + 1000)
            return frame, {"log": ["a", "b"], "standardize": True}
        case "one_hot":
            plans = np.array(["free", "home", "trade"])[GROUPS]
            frame = frame.assign(plan=plans, member=GROUPS == 1, region=rng.choice(["n", "s"], 90))
            return frame, {"columns": ["a", "b", "plan", "member"]}
        case "impute":
            return frame.mask(rng.uniform(size=frame.shape) < 0.1), {"missing": "impute"}
        case "sphere":
            degrees = np.array([(50, 179.9), (10, 20), (-30, -70)])[GROUPS] + points[:, 2:] / 20
            degrees[:, 1] = (degrees[:, 1] + 180) % 360 - 180
            return pd.DataFrame(degrees, columns=["latitude", "longitude"]), {}
        case "components":
            return points, {"reduce": 2}
        case "sparse" | "narrow_sparse":
            width = 132 if case == "sparse" else 6
            rates = np.where(np.arange(width) % 3 == GROUPS[:, None], 6, 0.02)
            counts = sparse.csr_array(rng.poisson(rates).astype(np.float32))
            return counts, {"reduce": 3} if case == "sparse" else {}
        case "raster":
            return points.reshape(9, 10, 4), {"feature_dim": 2}
        case "embedding":
            topics = np.array(["cheaper delivery", "loyalty points", "wholesale invoices"])[GROUPS]
            texts = [f"I would like to have {topic}, ticket {i}" for i, topic in enumerate(topics)]
            return pd.DataFrame({"vector": list(points), "text": texts}), {"describe": ["text"]}
    raise ValueError(f"Unknown case: {case!r}.")
