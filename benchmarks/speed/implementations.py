"""Each implementation's sweep of a Zarr store over k = 1..20, including the read.

Other libraries run with their defaults. Each is imported only in its own process, before timing.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import zarr
from numpy.typing import NDArray

from benchmarks.harness import K_VALUES, recommend, start_local_client, time_call, warm_up_cluster

# A sweep may stop at its time limit, so it starts at the true k and then samples the range evenly.
K_ORDER = (8, 20, 2, 14, 5, 11, 17, 1, 7, 9, 3, 19, 13, 4, 16, 6, 10, 12, 15, 18)


@dataclass(frozen=True)
class SweepResult:
    """The seconds and centers of one sweep. `extrapolated` is true if it stopped early."""

    seconds: float
    centers: dict[int, NDArray] = field(default_factory=dict)
    extrapolated: bool = False
    k: int | None = None


# `sweep(store, time_limit)`, with the limit in seconds.
Sweep = Callable[[Path, float], SweepResult]


def time_implementation(
    name: str, store: Path, small_store: Path, time_limit: float, repeats: int
) -> SweepResult:
    """Return the fastest of up to `repeats` sweeps of `store` by implementation `name`.

    `small_store` is swept first, as a warm-up. No sweep starts after `time_limit` seconds.
    """
    with IMPLEMENTATIONS[name]() as sweep:
        sweep(small_store, 0)
        results = [sweep(store, time_limit)]
        while len(results) < repeats and sum(result.seconds for result in results) < time_limit:
            results.append(sweep(store, time_limit))
    return min(results, key=lambda result: (result.extrapolated, result.seconds))


def _read_store(store: Path) -> NDArray:
    """Read the Zarr array at `store` into memory."""
    return zarr.open_array(store, mode="r")[:]


def _sweep_sequentially(
    load: Callable[[Path], Any], fit: Callable[[Any, int], NDArray], store: Path, time_limit: float
) -> SweepResult:
    """Time `load(store)` and `fit(data, k)` for each k, interpolating those after `time_limit`."""
    read_seconds, data = time_call(load, store)
    times, centers = {}, {}
    for k in K_ORDER:
        times[k], centers[k] = time_call(fit, data, k)
        if sum(times.values()) > time_limit:
            break
    fitted_k_values = sorted(times)
    fit_seconds = np.interp(K_VALUES, fitted_k_values, [times[k] for k in fitted_k_values]).sum()
    return SweepResult(
        read_seconds + fit_seconds, centers, extrapolated=len(fitted_k_values) < len(K_VALUES)
    )


def _sweep_kdask(store: Path, time_limit: float, k_values: range | None = K_VALUES) -> SweepResult:
    """Time `recommend` on `store`. `time_limit` is ignored, since one call fits every k."""
    elapsed, rec = time_call(lambda: recommend(zarr.open_array(store, mode="r"), k_values))
    return SweepResult(elapsed, {k: rec.centers(k) for k in k_values or ()}, k=rec.k)


def _make_fit_function(estimator: Any) -> Callable[[Any, int], NDArray]:
    """Return `fit(X, k)`, which returns the centers of the scikit-learn-style `estimator` class."""
    return lambda X, k: np.asarray(estimator(n_clusters=k, random_state=0).fit(X).cluster_centers_)


@contextmanager
def prepare_kdask_threads() -> Iterator[Sweep]:
    """Yield a sweep by kdask on local threads."""
    yield _sweep_kdask


@contextmanager
def prepare_kdask_cluster() -> Iterator[Sweep]:
    """Yield a sweep by kdask on worker processes."""
    with start_local_client() as client:
        warm_up_cluster(client)
        yield _sweep_kdask


@contextmanager
def prepare_kdask_auto_range() -> Iterator[Sweep]:
    """Yield a sweep in which kdask chooses the candidate k values."""
    yield partial(_sweep_kdask, k_values=None)


@contextmanager
def prepare_read_only() -> Iterator[Sweep]:
    """Yield a sweep that only reads the store."""
    yield lambda store, time_limit: SweepResult(time_call(_read_store, store)[0])


@contextmanager
def prepare_faiss() -> Iterator[Sweep]:
    """Yield a sweep by FAISS that also computes each inertia."""
    import faiss

    def fit(X: NDArray, k: int) -> NDArray:
        model = faiss.Kmeans(X.shape[1], k, seed=0)
        model.train(X)
        model.index.search(X, 1)[0].sum(dtype=np.float64)
        return model.centroids

    # The main baseline is never extrapolated. A limit of 0 marks the warm-up.
    yield lambda store, time_limit: _sweep_sequentially(
        _read_store, fit, store, np.inf if time_limit else 0
    )


@contextmanager
def prepare_intelex() -> Iterator[Sweep]:
    """Yield a sweep by scikit-learn-intelex."""
    from sklearnex.cluster import KMeans

    yield partial(_sweep_sequentially, _read_store, _make_fit_function(KMeans))


@contextmanager
def prepare_sklearn() -> Iterator[Sweep]:
    """Yield a sweep by scikit-learn."""
    from sklearn.cluster import KMeans

    yield partial(_sweep_sequentially, _read_store, _make_fit_function(KMeans))


@contextmanager
def prepare_dask_ml() -> Iterator[Sweep]:
    """Yield a sweep by dask-ml on worker processes."""
    from dask_ml.cluster import KMeans
    from distributed import wait

    def load(store: Path) -> da.Array:
        rows = da.from_zarr(str(store)).persist()
        wait(rows)
        return rows

    with start_local_client():
        yield partial(_sweep_sequentially, load, _make_fit_function(KMeans))


@contextmanager
def prepare_sklearn_criteria() -> Iterator[Sweep]:
    """Yield a sweep that computes four criteria with scikit-learn on a sample."""
    from benchmarks.speed import sklearn_criteria

    yield partial(
        _sweep_sequentially,
        lambda store: sklearn_criteria.draw_samples(_read_store(store)),
        lambda samples, k: sklearn_criteria.compute_scores(samples, k).centers,
    )


IMPLEMENTATIONS = {
    "kdask": prepare_kdask_threads,
    "kdask-cluster": prepare_kdask_cluster,
    "kdask-ranging": prepare_kdask_auto_range,
    "read": prepare_read_only,
    "faiss": prepare_faiss,
    "intelex": prepare_intelex,
    "sklearn": prepare_sklearn,
    "recipe": prepare_sklearn_criteria,
    "dask-ml": prepare_dask_ml,
}
