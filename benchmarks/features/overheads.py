"""Compare each input and output with plain I/O by its library plus a run in memory."""

import io
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import zarr
from matplotlib.figure import Figure

from benchmarks import files
from benchmarks.blobs import Blobs
from benchmarks.features.jobs import BenchmarkData, Call
from benchmarks.harness import K_VALUES, recommend
from kdask.cli import main as command

EMBEDDING_WIDTH, SPARSE_WIDTH = 384, 50_000
# Embeddings and sparse rows are wide, so they have this many times fewer rows than the table.
ROW_COUNT_DIVISOR = 10
RASTER_WIDTH = 100


@dataclass(frozen=True)
class Comparison:
    """An end-to-end call, and the two calls whose summed time is its baseline."""

    end_to_end: Call  # from the input to the output
    plain_io: Call  # the same reading and writing by the format's own library
    in_memory: Call  # the run on the same rows, with nothing to read, prepare or write


def _compare_csv(dataset: BenchmarkData) -> Comparison:
    """Return the comparison for reading `dataset` from CSV."""
    path = files.write_csv(dataset.blobs, dataset.directory)
    return Comparison(
        partial(recommend, path), partial(files.read_csv, path), _prepare_in_memory_run(dataset)
    )


def _compare_parquet_lists(dataset: BenchmarkData) -> Comparison:
    """Return the comparison for reading embeddings from a Parquet list column."""
    blobs = Blobs(dataset.blobs.n // ROW_COUNT_DIVISOR, EMBEDDING_WIDTH)
    path = files.write_parquet_lists(blobs, dataset.directory)
    in_memory = partial(recommend, blobs.to_numpy())
    return Comparison(partial(recommend, path), partial(files.read_parquet, path), in_memory)


def _compare_sparse(dataset: BenchmarkData) -> Comparison:
    """Return the comparison for reading sparse counts from an AnnData store."""
    topics = files.Topics(dataset.blobs.n // ROW_COUNT_DIVISOR, SPARSE_WIDTH)
    path, in_memory = topics.write_store(dataset.directory), partial(recommend, topics.to_csr())
    return Comparison(partial(recommend, path), partial(files.read_sparse, path), in_memory)


def _compare_raster(dataset: BenchmarkData) -> Comparison:
    """Return the comparison for reading `dataset` from a (band, y, x) Zarr array."""
    height = dataset.blobs.n // RASTER_WIDTH
    bands = dataset.X[: height * RASTER_WIDTH].T.reshape(-1, height, RASTER_WIDTH)
    path, chunks = dataset.make_path("zarr"), (1, 4_096, RASTER_WIDTH)
    array = zarr.create_array(path, data=bands, chunks=chunks, dimension_names=["band", "y", "x"])
    return Comparison(partial(recommend, path), lambda: array[:], _prepare_in_memory_run(dataset))


def _compare_preprocessing(dataset: BenchmarkData) -> Comparison:
    """Return the comparison for preprocessing a customer table."""
    frame = files.make_customer_table(dataset.blobs)

    def prepare() -> object:
        numeric = frame.select_dtypes("floating").assign(spend=np.log(frame["spend"]))
        return ((numeric - numeric.mean()) / numeric.std()).to_numpy()

    return Comparison(partial(recommend, frame), prepare, _prepare_in_memory_run(dataset))


def _compare_profile(dataset: BenchmarkData) -> Comparison:
    """Return the comparison of `profile()` with a pandas group-by."""
    frame, labels = dataset.frame, dataset.rec.predict(dataset.X)
    return Comparison(
        lambda: recommend(frame).profile(),
        lambda: frame.groupby(labels).median(),
        _prepare_in_memory_run(dataset),
    )


def _compare_labels(
    suffix: str, write: Callable[[pa.Table, Path], None], dataset: BenchmarkData
) -> Comparison:
    """Return the comparison for writing labels to a `suffix` file, with `write` as baseline."""
    ids = np.random.default_rng(0).permutation(dataset.blobs.n)
    source = dataset.make_path("parquet")
    dataset.frame.assign(id=ids).to_parquet(source, row_group_size=dataset.blobs.block_rows)
    labels = pa.table({"id": ids, "cluster": dataset.rec.predict(dataset.X)})

    def end_to_end() -> None:
        arguments = [
            source,
            f"--k={K_VALUES[0]}-{K_VALUES[-1]}",
            "--labels",
            dataset.make_path(suffix),
        ]
        with redirect_stdout(io.StringIO()):
            if status := command(
                ["recommend", "--quiet", *map(str, arguments)], standalone_mode=False
            ):
                raise RuntimeError(f"The command exited with status {status}.")

    def plain_io() -> None:
        files.read_parquet(source)
        write(labels, dataset.make_path(suffix))

    return Comparison(end_to_end, plain_io, _prepare_in_memory_run(dataset))


def _compare_report(dataset: BenchmarkData) -> Comparison:
    """Return the comparison of `to_html()` with writing its finished text."""
    rows, page = dataset.X, dataset.rec.to_html()
    return Comparison(
        lambda: recommend(rows).to_html(dataset.make_path("html")),
        lambda: dataset.make_path("html").write_text(page, encoding="utf-8"),
        _prepare_in_memory_run(dataset),
    )


def _compare_report_with_plots(dataset: BenchmarkData) -> Comparison:
    """Return the report comparison, with one Matplotlib line plot per image in its baseline."""
    text_only, image_count = (
        _compare_report(dataset),
        dataset.rec.to_html().count("data:image/svg+xml"),
    )

    def plain_io() -> None:
        for _ in range(image_count):
            figure = Figure()
            figure.add_subplot().plot(dataset.rec.scores["inertia"])
            figure.savefig(io.BytesIO(), format="svg")
        text_only.plain_io()

    return Comparison(text_only.end_to_end, plain_io, _prepare_in_memory_run(dataset))


def _prepare_in_memory_run(dataset: BenchmarkData) -> Call:
    """Return a call that runs on the rows of `dataset` in memory."""
    return partial(recommend, dataset.X)


COMPARISONS: dict[str, Callable[[BenchmarkData], Comparison]] = {
    "CSV": _compare_csv,
    f"Parquet, lists of {EMBEDDING_WIDTH}, a tenth of the rows": _compare_parquet_lists,
    f"AnnData, sparse, {SPARSE_WIDTH:,} columns, a tenth of the rows": _compare_sparse,
    "Zarr cube, bands first": _compare_raster,
    "preparation of a customer table": _compare_preprocessing,
    "profile": _compare_profile,
    "Parquet to labels as Parquet": partial(_compare_labels, "parquet", pq.write_table),
    "Parquet to labels as CSV": partial(_compare_labels, "csv", pyarrow.csv.write_csv),
    "report, against writing its text": _compare_report,
    "report, against as many plain plots": _compare_report_with_plots,
}
