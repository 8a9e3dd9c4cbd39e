"""Write clustered data incrementally in common file formats, and read it without kdask."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import scipy.sparse
import zarr
from numpy.typing import NDArray

from benchmarks.blobs import Blobs
from benchmarks.harness import WORKER_COUNT
from benchmarks.tables import format_shape

CSV_DECIMALS = 4
SPARSE_BLOCK_ROWS = 50_000


def write_if_missing(path: Path, write: Callable[[Path], object]) -> Path:
    """Create `path` atomically with `write`, unless it exists. Return the absolute path."""
    if not path.exists():
        write(temporary_path := path.with_name(f"partial-{path.name}"))
        temporary_path.rename(path)
    return path.resolve()


def write_parquet_lists(blobs: Blobs, directory: Path) -> Path:
    """Write `blobs` to `directory` as Parquet: an ID, a list column, a row group per block."""

    def write(path: Path) -> None:
        schema = pa.schema({"id": pa.int64(), "embedding": pa.list_(pa.float32())})
        with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
            for block_index, rows in enumerate(blobs.iterate_blocks()):
                offsets = np.arange(len(rows) + 1, dtype=np.int32) * blobs.d
                lists = pa.ListArray.from_arrays(offsets, rows.ravel())
                ids = block_index * blobs.block_rows + np.arange(len(rows))
                writer.write_table(pa.table([ids, lists], schema=schema))

    return write_if_missing(directory / f"{blobs.name}.parquet", write)


def read_parquet(path: Path) -> int:
    """Read every row group of the Parquet file at `path`, and return the row count."""

    def read(group: int) -> int:
        return len(pq.ParquetFile(path).read_row_group(group))

    with ThreadPoolExecutor(WORKER_COUNT) as pool:
        return sum(pool.map(read, range(pq.ParquetFile(path).num_row_groups)))


def write_csv(blobs: Blobs, directory: Path) -> Path:
    """Write `blobs` to `directory` as a CSV file, and return its path."""

    def write(path: Path) -> None:
        schema = pa.schema({f"x{column}": pa.float32() for column in range(blobs.d)})
        with pyarrow.csv.CSVWriter(path, schema) as writer:
            for rows in blobs.iterate_blocks():
                writer.write_table(pa.table(list(rows.round(CSV_DECIMALS).T), schema=schema))

    return write_if_missing(directory / f"{blobs.name}.csv", write)


def read_csv(path: Path) -> int:
    """Parse the CSV file at `path` with Arrow, and return the row count."""
    size = path.stat().st_size
    with path.open("rb") as file:
        # Arrow's streaming reader uses one core, so whole lines go to its threaded one.
        header, row_count = file.readline(), 0
        while file.tell() < size:
            lines = header + file.read(2**26) + file.readline()
            row_count += len(pyarrow.csv.read_csv(pa.py_buffer(lines)))
    return row_count


@dataclass(frozen=True)
class Topics:
    """`n` rows of sparse counts in `d` columns. Half of a row's entries depend on its topic."""

    n: int
    d: int
    k: int = 8
    entries_per_row: int = 100

    def __str__(self) -> str:
        return format_shape(self.n, self.d)

    def compute_sizes(self) -> NDArray:
        """Return the exact number of rows of each topic, largest first."""
        return np.sort(np.bincount(self._draw_topics()))[::-1]

    def to_csr(self) -> scipy.sparse.csr_matrix:
        """Return all rows as a CSR matrix."""
        return scipy.sparse.vstack(list(self._iterate_blocks()), format="csr")

    def write_store(self, directory: Path) -> Path:
        """Write an AnnData Zarr store in `directory`, unless it exists. Return its path."""
        import anndata

        def write(path: Path) -> None:
            obs, var = (pd.DataFrame(index=np.arange(n).astype(str)) for n in (self.n, self.d))
            anndata.AnnData(obs=obs, var=var).write_zarr(path)
            group, blocks = (
                zarr.open_group(path, mode="r+", use_consolidated=False),
                self._iterate_blocks(),
            )
            anndata.io.write_elem(group, "X", next(blocks))
            for block in blocks:
                anndata.io.sparse_dataset(group["X"]).append(block)
            zarr.consolidate_metadata(path)

        return write_if_missing(
            directory / f"topics-{self.n}x{self.d}-k{self.k}-by{self.entries_per_row}.zarr", write
        )

    def _draw_topics(self) -> NDArray:
        """Return the true topic of each row."""
        return np.random.default_rng(0).integers(self.k, size=self.n)

    def _iterate_blocks(self) -> Iterator[scipy.sparse.csr_matrix]:
        """Yield the rows as CSR blocks of at most `SPARSE_BLOCK_ROWS` rows."""
        # One entry in each range of columns keeps a row's columns distinct and in order.
        rng, range_width = np.random.default_rng(1), self.d // self.entries_per_row
        topic_offsets = rng.integers(range_width, size=(self.k, self.entries_per_row))
        for topics in np.array_split(self._draw_topics(), -(-self.n // SPARSE_BLOCK_ROWS)):
            shape = len(topics), self.entries_per_row
            offsets = np.where(
                rng.random(shape) < 0.5,
                topic_offsets[topics],
                rng.integers(range_width, size=shape),
            )
            columns = (offsets + range_width * np.arange(self.entries_per_row)).ravel()
            counts = rng.integers(1, 4, size=len(columns)).astype(np.float32)
            starts = self.entries_per_row * np.arange(len(topics) + 1)
            yield scipy.sparse.csr_matrix((counts, columns, starts), (len(topics), self.d))


def read_sparse(path: Path) -> int:
    """Read `X` of the AnnData store at `path`, and return the row count."""
    import anndata

    matrix = anndata.io.sparse_dataset(zarr.open_group(path, mode="r")["X"])

    def read(start: int) -> int:
        return matrix[start : start + SPARSE_BLOCK_ROWS].shape[0]

    with ThreadPoolExecutor(WORKER_COUNT) as pool:
        return sum(pool.map(read, range(0, matrix.shape[0], SPARSE_BLOCK_ROWS)))


def make_customer_table(blobs: Blobs) -> pd.DataFrame:
    """Return `blobs` as a customer table: mixed units, a skewed column, an ID, a date and a
    category.
    """
    rng, rows = np.random.default_rng(0), blobs.to_numpy()
    units = np.resize([1, 20, 1_000], blobs.d).astype(np.float32)
    frame = pd.DataFrame(rows * units).add_prefix("measure_")
    return frame.drop(columns="measure_0").assign(
        spend=np.exp(rows[:, 0] / rows[:, 0].std() + 4),
        customer_id=rng.permutation(blobs.n),
        joined=np.datetime64("2020-01-01") + rng.integers(2_000, size=blobs.n),
        plan=pd.Categorical.from_codes(rng.integers(3, size=blobs.n), ["free", "plus", "pro"]),
    )
