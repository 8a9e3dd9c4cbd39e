"""Generated files for the examples. Run this to write all five to the working directory.

Each function returns its file's name, and does not overwrite an existing file.
"""

from pathlib import Path

import numpy as np
import pandas as pd

TOPICS = {
    "billing": "invoice charged refund payment receipt overdue",
    "login": "password locked reset account username verification",
    "delivery": "parcel courier tracking late address warehouse",
    "returns": "exchange size damaged label return faulty",
    "app": "crash update screen android notification freezes",
}


def write_customers(path: str = "customers.csv", n: int = 2_000) -> str:
    """Write `n` customers in four segments to `path`, with mixed units, IDs and categories."""
    rng = np.random.default_rng(0)
    segment = rng.choice(4, n, p=[0.4, 0.3, 0.2, 0.1])
    typical = np.array([(120, 4, 200), (400, 25, 12), (60, 3, 10), (4_000, 12, 40)])
    spend, orders, days = (typical[segment] * rng.lognormal(sigma=0.25, size=(n, 3))).T
    table = pd.DataFrame(
        {
            "customer_id": [f"C{index:06d}" for index in rng.permutation(n)],
            "email": [f"user{index}@example.com" for index in range(n)],
            "spend": spend.round(2),
            "orders": orders.round(),
            "days_since_order": days.round(),
            "plan": np.where(rng.random(n) < np.take([0.1, 0.5, 0.1, 0.9], segment), "pro", "free"),
            "region": rng.choice(["north", "south", "east", "west"], n),
        }
    )
    if not Path(path).exists():
        table.to_csv(path, index=False)
    return path


def write_scene(path: str = "scene.zarr", side: int = 120) -> str:
    """Write a four-band raster of width `side` to `path`: four land covers and a NaN corner."""
    import xarray as xr
    from scipy.ndimage import gaussian_filter

    rng = np.random.default_rng(0)
    height = gaussian_filter(rng.normal(size=(side, side)), side / 12)
    cover = np.digitize(height, np.quantile(height, [0.2, 0.55, 0.85]))
    spectra = np.array([(8, 6, 4, 2), (3, 6, 3, 35), (6, 12, 9, 50), (18, 22, 27, 31)]) / 100
    bands = spectra[cover] + rng.normal(scale=0.012, size=(side, side, 4))
    bands[np.add.outer(np.arange(side), np.arange(side)) < side // 4] = np.nan
    meters = 30.0 * np.arange(side)
    coords = {"band": ["blue", "green", "red", "infrared"], "y": meters[::-1], "x": meters}
    raster = xr.DataArray(np.moveaxis(bands, 2, 0), coords, name="reflectance")
    if not Path(path).exists():
        raster.assign_coords(band=raster["band"].astype(object)).to_zarr(path, consolidated=False)
    return path


def write_cells(path: str = "cells.h5ad", n: int = 900, genes: int = 200) -> str:
    """Write `n` cells of five types to `path`, as sparse counts and their principal components."""
    import anndata
    from scipy.sparse import csr_matrix
    from sklearn.decomposition import PCA

    rng = np.random.default_rng(0)
    cell_type = rng.choice(5, n, p=[0.35, 0.25, 0.2, 0.15, 0.05])
    counts = rng.poisson(rng.gamma(0.5, 2.0, size=(5, genes))[cell_type]).astype(np.float32)
    obs = pd.DataFrame(
        {"donor": pd.Categorical(rng.choice(["A", "B"], n)), "counts": counts.sum(axis=1)},
        index=[f"cell{index}" for index in range(n)],
    )
    components = PCA(20, random_state=0).fit_transform(np.log1p(counts))
    if not Path(path).exists():
        anndata.AnnData(csr_matrix(counts), obs, obsm={"X_pca": components}).write_h5ad(path)
    return path


def write_tickets(path: str = "tickets.parquet", n: int = 1_500, width: int = 96) -> str:
    """Write `n` support tickets on five topics to `path`, with embeddings of `width` columns.

    A text's embedding is the sum of its words' vectors, plus noise.
    """
    rng = np.random.default_rng(0)
    words = np.array([terms.split() for terms in TOPICS.values()])
    vectors = rng.normal(size=(len(words), 1, width)) + rng.normal(size=(*words.shape, width)) / 3
    topic = rng.integers(len(words), size=(n, 1))
    chosen = rng.random((n, words.shape[1])).argsort(axis=1)[:, :3]
    embeddings = vectors[topic, chosen].sum(axis=1) + rng.normal(scale=2, size=(n, width))
    table = pd.DataFrame(
        {
            "ticket_id": np.arange(n) + 10_000,
            "text": [
                f"Hello, I need help with {', '.join(terms)}." for terms in words[topic, chosen]
            ],
            "embedding": list(embeddings.astype(np.float32)),
        }
    )
    if not Path(path).exists():
        table.to_parquet(path)
    return path


def write_articles(path: str = "articles.parquet", n: int = 6_000, width: int = 96) -> str:
    """Write `n` help articles to `path`, with embeddings: five topics of six subtopics each."""
    rng = np.random.default_rng(0)
    words = np.array([terms.split() for terms in TOPICS.values()])
    vectors = rng.normal(size=(len(words), 1, width)) + rng.normal(size=(*words.shape, width)) / 4
    topic, subtopic = rng.integers(words.shape, size=(n, 2)).T
    embeddings = vectors[topic, subtopic] + rng.normal(scale=0.4, size=(n, width))
    titles = np.array(list(TOPICS))[topic] + ": " + words[topic, subtopic]
    table = pd.DataFrame({"title": titles, "embedding": list(embeddings.astype(np.float32))})
    if not Path(path).exists():
        table.to_parquet(path)
    return path


if __name__ == "__main__":
    for write in write_customers, write_scene, write_cells, write_tickets, write_articles:
        print("Wrote", write())
