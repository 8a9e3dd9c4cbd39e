"""The jobs to time. Each prepares its input, then returns the call that is timed."""

import io
import subprocess
import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import zarr
from numpy.typing import NDArray

import kdask
from benchmarks.blobs import Blobs
from benchmarks.harness import K_VALUES, recommend
from kdask.core.options import CRITERIA

BASELINE = "Zarr, float32"
TINY_CHUNK_ROWS = 500
MANY_CLUSTERS = 200
Call = Callable[[], Any]


@dataclass
class BenchmarkData:
    """One data set in several formats, each created on first use."""

    blobs: Blobs
    directory: Path
    bucket: str | None

    @cached_property
    def X(self) -> NDArray:
        """The rows as a NumPy array."""
        return self.blobs.to_numpy()

    @cached_property
    def store(self) -> Path:
        """The path of the rows as a Zarr store."""
        return self.blobs.write_store(self.directory)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The rows as a pandas frame."""
        return pd.DataFrame(self.X).add_prefix("x")

    @cached_property
    def parquet(self) -> Path:
        """The path of the rows as a Parquet directory."""
        path = self.make_path("parquet")
        dd.from_pandas(self.frame, chunksize=self.blobs.block_rows).to_parquet(
            path, write_index=False
        )
        return path

    @cached_property
    def rec(self) -> kdask.Recommendation:
        """The recommendation for the rows, with default options."""
        return recommend(self.store)

    def make_path(self, suffix: str) -> Path:
        """Return an unused path in the directory, with the extension `suffix`."""
        return self.directory / f"{uuid.uuid4().hex}.{suffix}"

    def write_zarr(self, X: NDArray, **array_options: Any) -> Path:
        """Write `X` to a new Zarr store with `array_options`, and return its path."""
        path = self.make_path("zarr")
        zarr.create_array(
            path, data=X, **{"chunks": (self.blobs.block_rows, X.shape[1]), **array_options}
        )
        return path


def _make_input_job(
    make_input: Callable[[BenchmarkData], Any], **options: Any
) -> Callable[[BenchmarkData], Call]:
    """Return a job that runs `recommend` with `options` on the result of `make_input`."""
    return lambda dataset: partial(recommend, make_input(dataset), **options)


def _make_options_job(**options: Any) -> Callable[[BenchmarkData], Call]:
    """Return a job that runs `recommend` with `options` on the Zarr store."""
    return _make_input_job(lambda dataset: dataset.store, **options)


def _write_uint8(dataset: BenchmarkData) -> Path:
    """Write `dataset` rescaled to uint8 as a Zarr store, and return its path."""
    X = dataset.X
    return dataset.write_zarr(np.rint(255 * (X - X.min()) / np.ptp(X)).astype(np.uint8))


def _write_sharded(dataset: BenchmarkData) -> Path:
    """Write `dataset` as a Zarr store of tiny chunks in shards, and return its path."""
    d, per_shard = dataset.blobs.d, -(-dataset.blobs.block_rows // TINY_CHUNK_ROWS)
    shards = (per_shard * TINY_CHUNK_ROWS, d)
    return dataset.write_zarr(dataset.X, chunks=(TINY_CHUNK_ROWS, d), shards=shards)


def _write_npy(dataset: BenchmarkData) -> Path:
    """Write `dataset` as a .npy file, and return its path."""
    np.save(path := dataset.make_path("npy"), dataset.X)
    return path


def _open_xarray(dataset: BenchmarkData) -> Any:
    """Return `dataset` as a Dask-backed DataArray."""
    import xarray

    return xarray.DataArray(da.from_zarr(str(dataset.store)), dims=("row", "column"))


def _write_to_s3(dataset: BenchmarkData) -> str:
    """Write `dataset` as a Zarr store in its S3 bucket, and return the URL."""
    url = f"{dataset.bucket}/{dataset.store.name}"
    zarr.create_array(url, data=dataset.X, chunks=(dataset.blobs.block_rows, dataset.blobs.d))
    return url


def _prepare_weighted_run(dataset: BenchmarkData) -> Call:
    """Return a call that runs on `dataset` with random sample weights."""
    weights = np.random.default_rng(0).uniform(0.5, 2, dataset.blobs.n)
    return partial(recommend, dataset.store, sample_weight=weights)


def _write_with_missing(dataset: BenchmarkData) -> Path:
    """Write `dataset` with a NaN in every hundredth row, and return the store's path."""
    X = dataset.X.copy()
    X[::100, 0] = np.nan
    return dataset.write_zarr(X)


def _write_many_clusters(dataset: BenchmarkData) -> Path:
    """Write a store of the same shape with `MANY_CLUSTERS` clusters, and return its path."""
    return replace(dataset.blobs, k=MANY_CLUSTERS).write_store(dataset.directory)


def _prepare_checkpointed_run(dataset: BenchmarkData) -> Call:
    """Return a call that runs on `dataset` with a new checkpoint."""
    store = dataset.store
    return lambda: recommend(store, checkpoint=dataset.make_path("checkpoint"))


def _make_result_job(
    use: Callable[[kdask.Recommendation, BenchmarkData], Any],
) -> Callable[[BenchmarkData], Call]:
    """Return a job that times `use(recommendation, dataset)`."""
    return lambda dataset: partial(use, dataset.rec, dataset)


def _save_and_load(rec: kdask.Recommendation, dataset: BenchmarkData) -> None:
    """Save `rec` in the directory of `dataset`, and load it again."""
    rec.save(path := dataset.make_path("json"))
    kdask.load(path)


def _prepare_command(dataset: BenchmarkData) -> Call:
    """Return a call that runs the command line on `dataset` in a new process."""
    executable = Path(sys.executable).with_name("kdask")
    command = [executable, "recommend", dataset.store, "--k", f"{K_VALUES[0]}-{K_VALUES[-1]}"]
    return partial(subprocess.run, command, check=True, capture_output=True)


JOBS: dict[str, Callable[[BenchmarkData], Call]] = {
    BASELINE: _make_options_job(),
    "Zarr, float64": _make_input_job(
        lambda dataset: dataset.write_zarr(dataset.X.astype(np.float64))
    ),
    "Zarr, uint8": _make_input_job(_write_uint8),
    "Zarr, format 2": _make_input_job(lambda dataset: dataset.write_zarr(dataset.X, zarr_format=2)),
    "Zarr, chunked by columns": _make_input_job(
        lambda dataset: dataset.write_zarr(dataset.X, chunks=(dataset.blobs.block_rows, 2))
    ),
    "Zarr, tiny chunks": _make_input_job(
        lambda dataset: dataset.write_zarr(dataset.X, chunks=(TINY_CHUNK_ROWS, dataset.blobs.d))
    ),
    "Zarr, tiny chunks in shards": _make_input_job(_write_sharded),
    "Zarr on S3": _make_input_job(_write_to_s3),
    "NumPy": _make_input_job(lambda dataset: dataset.X),
    ".npy file": _make_input_job(_write_npy),
    "pandas": _make_input_job(lambda dataset: dataset.frame),
    "Parquet": _make_input_job(lambda dataset: dataset.parquet),
    "Dask array": _make_input_job(lambda dataset: da.from_zarr(str(dataset.store))),
    "Dask frame": _make_input_job(lambda dataset: dd.read_parquet(dataset.parquet)),
    "xarray": _make_input_job(_open_xarray),
    "sample_weight": _prepare_weighted_run,
    "cosine": _make_options_job(metric="cosine"),
    "standardize": _make_options_job(standardize=True),
    "missing rows dropped": _make_input_job(_write_with_missing, missing="drop"),
    "checkpoint": _prepare_checkpointed_run,
    "k_values=None": _make_options_job(k_values=None),
    f"k = 10, 20..400, {MANY_CLUSTERS} clusters": _make_input_job(
        _write_many_clusters, k_values=range(10, 401, 10)
    ),
    "gmm_bic": _make_options_job(criteria=CRITERIA),
    'gap_rows="all"': _make_options_job(gap_rows="all"),
    'strength_rows="all"': _make_options_job(strength_rows="all"),
    "predict, NumPy": _make_result_job(lambda rec, dataset: rec.predict(dataset.X)),
    "predict, Zarr": _make_result_job(lambda rec, dataset: rec.predict(dataset.store).compute()),
    "write labels": _make_result_job(
        lambda rec, dataset: rec.predict(dataset.store).to_zarr(dataset.make_path("zarr"))
    ),
    "plot, as PNG": _make_result_job(lambda rec, dataset: rec.plot().savefig(io.BytesIO())),
    "HTML report": _make_result_job(lambda rec, dataset: rec.to_html(dataset.make_path("html"))),
    "save and load": _make_result_job(_save_and_load),
    "command line, start included": _prepare_command,
}
