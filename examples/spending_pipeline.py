"""Customer segments in skewed spending data: take logs, scale with dask-ml, then choose k."""

import dask.array as da
import numpy as np
import pandas as pd
from dask_ml.preprocessing import BlockTransformer, StandardScaler
from sklearn.pipeline import make_pipeline

import kdask

# What a typical customer of each segment spends in a year.
SEGMENTS = pd.DataFrame(
    {
        "groceries": [3000, 400, 2500, 150],
        "travel": [100, 4000, 3500, 80],
        "games": [40, 60, 900, 700],
    }
)


def main() -> None:
    """Fit the pipeline to generated spending, and print each segment's center."""
    rng = np.random.default_rng(0)
    typical = rng.choice(SEGMENTS.to_numpy(), 10_000, p=[0.4, 0.3, 0.1, 0.2])
    spending = da.from_array(typical * rng.lognormal(sigma=0.45, size=typical.shape), (2_500, -1))

    # Without logs a few big spenders dominate every distance.
    pipeline = make_pipeline(
        BlockTransformer(np.log1p), StandardScaler(), kdask.AutoKMeans(range(1, 9))
    )
    pipeline.fit(spending)

    scaler, model = pipeline[1], pipeline[2]
    centers = np.expm1(np.asarray(scaler.inverse_transform(model.cluster_centers_.copy())))
    center_table = pd.DataFrame(centers, columns=SEGMENTS.columns).round(-1).astype(int)
    print(f"{model.n_clusters_} segments")
    print(center_table.assign(customers=model.recommendation_.sizes()))
    print("The first five customers:", pipeline.predict(spending[:5]).compute())


if __name__ == "__main__":
    main()
