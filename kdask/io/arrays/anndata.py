"""AnnData input from memory, .h5ad or Zarr: `obsm["X_pca"]` or `X`, with `obs` as metadata."""

import hashlib
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from kdask.core.batch import Batch, ComputeFunction, Partition
from kdask.core.errors import DataError, import_optional
from kdask.core.types import Ints
from kdask.io.arrays.axes import AxisMapping
from kdask.io.arrays.mapped import MappedReader, PartitionWrapper
from kdask.io.arrays.npy import FileArray, locate_file
from kdask.io.arrays.sparse import CompressedMatrix, SparseTable
from kdask.io.arrays.stored import ReadFunction, StoredArray, StoredTable, compute_chunk_bounds
from kdask.io.columns import convert_labels_to_names
from kdask.io.files import StorageLocation
from kdask.io.formats import open_table
from kdask.io.locations import call_with_retry, resolve_location
from kdask.io.projection import Projection
from kdask.io.redaction import redact_urls
from kdask.io.table import OpenOptions, Reader, Table
from kdask.io.tables.arrow import build_metadata_table, hash_rows, is_metadata_type
from kdask.io.tables.frames import PandasTable

PCA_KEY = "X_pca"
SPARSE_ENCODINGS = ("csr_matrix", "csc_matrix")

# Opens an array of an HDF5 or Zarr group.
type OpenArray = Callable[[Any], StoredArray]


def open_object(data: Any, options: OpenOptions, *, description: str = "the AnnData") -> Table:
    """Open the AnnData object `data`. A backed `X` is read lazily from its file."""
    if PCA_KEY in data.obsm:
        return AnnDataTable(open_table(data.obsm[PCA_KEY], options), description, data.obs)
    if data.isbacked and not data.is_view:
        storage, path = locate_file(resolve_location(data.filename), options)
        matrix = open_element(data.file["X"], partial(Hdf5Array.from_h5py, storage, path), options)
    elif data.X is None:
        raise _make_no_matrix_error(description, [*data.obsm], [*data.layers])
    else:
        matrix = open_table(data.X, options)
    return AnnDataTable(matrix, description, data.obs, var_names=data.var_names)


def open_h5ad(location: str, options: OpenOptions) -> Table:
    """Open the .h5ad file at the path or URL `location`, retrying transient errors."""
    import_optional("anndata")
    description = redact_urls(location)

    def open_once() -> Table:
        """Open the file without retries."""
        storage, path = locate_file(location, options)
        with _open_hdf5(storage, path) as file:
            if "encoding-type" not in file.get("obs", file).attrs:
                return _open_legacy_h5ad(storage, path, options)
            return open_group(
                file, description, partial(Hdf5Array.from_h5py, storage, path), options
            )

    return call_with_retry(open_once, description, location, options.storage_options)


def _open_legacy_h5ad(storage: StorageLocation, path: str, options: OpenOptions) -> Table:
    """Load a file from before AnnData 0.7 into memory, since it has no partial reads."""
    import anndata

    with storage.fs.open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
        table = open_object(anndata.read_h5ad(file), options, description=storage.description)
    table.lazy = True
    return table


def open_group(group: Any, description: str, open_array: OpenArray, options: OpenOptions) -> Table:
    """Open the AnnData in an HDF5 or Zarr `group`, using `open_array` for each array."""
    read_element = import_optional("anndata.io").read_elem
    pca_path = f"obsm/{PCA_KEY}"
    if pca_path in group:
        matrix, var_names = open_element(group[pca_path], open_array, options), None
    elif "X" in group:
        matrix, var_names = (
            open_element(group["X"], open_array, options),
            read_element(group["var"]).index,
        )
    else:
        raise _make_no_matrix_error(
            description, *([*group.get(name, ())] for name in ("obsm", "layers"))
        )
    return AnnDataTable(matrix, description, read_element(group["obs"]), var_names=var_names)


def open_element(element: Any, open_array: OpenArray, options: OpenOptions) -> Table:
    """Open `element`, a dense array or a group that holds a CSR or CSC matrix."""
    if hasattr(element, "dtype"):
        array = open_array(element)
        return StoredTable(
            array, AxisMapping.from_shape(array.shape, None, None, array.description)
        )
    encoding = element.attrs.get("encoding-type")
    if encoding not in SPARSE_ENCODINGS:
        raise DataError(
            f"{element.name} has encoding-type {encoding!r}; expected a matrix. Pass the "
            "object that anndata.read_h5ad or anndata.read_zarr returns."
        )
    by_column = encoding == "csc_matrix"
    arrays = [open_array(element[name]) for name in ("indptr", "indices", "data")]
    matrix = CompressedMatrix(int(element.attrs["shape"][0 if by_column else 1]), *arrays)
    description = arrays[-1].description.removesuffix("/data")
    return SparseTable(matrix, description, options, by_column=by_column)


class AnnDataTable(Table):
    """A feature `matrix` with `obs` as its metadata columns.

    `var_names` names the columns of `X`. If it is None, `matrix` is `obsm["X_pca"]`.
    """

    def __init__(self, matrix: Table, description: str, obs: Any, *, var_names: Any = None) -> None:
        obs = obs.to_memory() if hasattr(obs, "to_memory") else obs  # lazy after `read_lazy`
        self.matrix, self.obs = matrix, obs
        matrix_name = f'obsm["{PCA_KEY}"]' if var_names is None else "X"
        self.note = f"Clustered the AnnData's {matrix_name}" + (
            "." if var_names is None else f', since it has no obsm["{PCA_KEY}"].'
        )
        self.description = f"{matrix_name} of {description}"
        self.n_columns, self.lazy, self.index = matrix.n_columns, matrix.lazy, obs.index
        self.sparse, self.entries_per_row = matrix.sparse, matrix.entries_per_row
        self.dtype = matrix.dtype if matrix.schema is None else np.dtype(float)
        # AnnData's default `var_names` are the column indices.
        has_default_names = var_names is None or list(var_names) == list(
            map(str, range(len(var_names)))
        )
        self.names = None if has_default_names else convert_labels_to_names(var_names)
        schema = PandasTable(obs).schema
        self.obs_fields = {
            field.name: (index, field)
            for index, field in enumerate(schema or ())
            if is_metadata_type(field.type)
        }
        if self.obs_fields:
            self.metadata_schema = pa.schema(field for _, field in self.obs_fields.values())

    def open_reader(
        self, projection: Projection, unwritten: str, compute: ComputeFunction
    ) -> Reader:
        """Return a reader of the matrix and `obs` columns in `projection`."""
        matrix_reader = self.matrix.open_reader(
            replace(projection, metadata_columns=()), unwritten, compute
        )
        if matrix_reader.n_rows != len(self.obs):
            raise DataError(
                f"{self.description} has {matrix_reader.n_rows:,} rows, but obs has "
                f"{len(self.obs):,}."
            )
        fields = tuple(self.obs_fields[name] for name in projection.metadata_names)
        reader = ObsReader(matrix_reader, build_metadata_table(self.obs, fields), projection)
        reader.notes += (self.note,)
        return reader


class ObsReader(MappedReader):
    """A reader that sends each task the `obs` rows of its partition."""

    def __init__(self, reader: Reader, obs: pa.Table | None, projection: Projection) -> None:
        super().__init__(reader)
        self.obs, self.projection = obs, projection

    def get_wrapper(self, start: int, stop: int) -> PartitionWrapper | None:
        """Return a wrapper that attaches `obs[start:stop]`, or None if no column is needed."""
        if self.obs is None or not self.projection.metadata_columns:
            return None
        # Use `take`, since pickling a slice would include its whole parent buffer.
        rows = self.obs.select(self.projection.metadata_names).take(np.arange(start, stop))
        return partial(ObsPartition, start=start, attributes=rows)

    def get_fingerprint(self) -> str | None:
        """Return a fingerprint that includes `obs`, which may have been edited in memory."""
        fingerprint = super().get_fingerprint()
        if fingerprint is None or self.obs is None:
            return fingerprint
        return fingerprint + hashlib.sha256(hash_rows(self.obs)).hexdigest()


@dataclass(frozen=True, eq=False, repr=False)
class ObsPartition:
    """A partition whose batches get metadata from `attributes`, which begins at row `start`."""

    partition: Partition
    start: int
    attributes: pa.Table

    def __iter__(self) -> Iterator[Batch]:
        for batch in self.partition:
            metadata = self.attributes.slice(batch.start - self.start, batch.features.shape[0])
            yield replace(batch, metadata_columns=metadata)


@dataclass(frozen=True, eq=False, repr=False)
class Hdf5Array(FileArray):
    """An array in an HDF5 file."""

    name: str
    chunk_sizes: tuple[int, ...] | None

    @classmethod
    def from_h5py(cls, storage: StorageLocation, path: str, dataset: Any) -> Hdf5Array:
        """Describe the h5py `dataset` of the file at `path` in `storage`."""
        local, name = storage.is_in_memory, dataset.name
        description = f"{storage.description}{name}"
        return cls(
            dataset.shape, dataset.dtype, description, local, storage, path, name, dataset.chunks
        )

    @contextmanager
    def open_reader(self, *, find_unstored: bool = False) -> Iterator[ReadFunction]:
        """Open the file and yield a function that reads a selection."""
        with ExitStack() as stack:
            open_file = partial(_open_hdf5, self.storage, self.path)
            dataset = self.read_with_retry(lambda: stack.enter_context(open_file())[self.name])
            yield lambda selection: (self.read_with_retry(lambda: dataset[selection]), None)

    def get_chunk_bounds(self, axis: int, *, by_file: bool = False) -> Ints | None:
        """Return the HDF5 chunk boundaries along `axis`, or None for a contiguous dataset."""
        return compute_chunk_bounds(self.shape, self.chunk_sizes, axis)


@contextmanager
def _open_hdf5(storage: StorageLocation, path: str) -> Iterator[Any]:
    """Open the HDF5 file at `path` read-only."""
    import h5py

    # Given a file object, HDF5 takes no lock, so the user may have the same file open.
    with storage.fs.open(path, "rb") as raw, h5py.File(raw, "r") as file:
        yield file


def _make_no_matrix_error(description: str, obsm: list[str], layers: list[str]) -> DataError:
    """Return the error for an AnnData with no matrix, listing its `obsm` and `layers` keys."""
    expressions = [f"adata.obsm[{name!r}]" for name in obsm] + [
        f"adata.layers[{name!r}]" for name in layers
    ]
    hint = f" Pass one of its matrices: {', '.join(expressions)}." if expressions else ""
    return DataError(f'There is no obsm["{PCA_KEY}"] or X in {description}.{hint}')
