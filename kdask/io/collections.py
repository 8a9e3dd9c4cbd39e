"""Dask collection input: Dask computes the blocks and passes them to the reading tasks."""

import uuid
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.config
import numpy as np
from dask.core import flatten
from dask.task_spec import List, Task, TaskRef

from kdask.core.batch import Batch, ComputeFunction, TaskGraph
from kdask.core.errors import DataError
from kdask.io.arrays.axes import AxisMapping
from kdask.io.arrays.derived import check_workers_can_read, get_fill_info, infer_encoding
from kdask.io.arrays.encoding import Encoding
from kdask.io.arrays.fill_rows import FillInfo
from kdask.io.arrays.references import find_zarr_arrays
from kdask.io.arrays.table import ArrayTable
from kdask.io.formats import open_table
from kdask.io.lazy import build_map_graph
from kdask.io.projection import BATCH_BYTES, Projection
from kdask.io.table import OpenOptions, Reader, Table

# A task holds all of its blocks at once, and fetches those that other workers have.
BLOCK_PARTITION_BYTES = 2 * BATCH_BYTES
# Upper bound on a block that rechunking merges from the blocks of several column ranges.
MAX_RECHUNKED_BYTES = 4 * BLOCK_PARTITION_BYTES


def open_array(array: Any, options: OpenOptions) -> Table:
    """Open the Dask `array`, reading its Zarr store directly if it is a plain `from_zarr`."""
    sources = find_zarr_arrays(array.__dask_graph__())
    if sources and array.name.startswith("from-zarr-") and not _is_annotated(array):
        # Reading the store directly is faster, and shows which chunks are missing.
        return open_table(sources[0], options)
    return DaskArrayTable(array, sources, options, encoding=infer_encoding(array, sources))


def build_block_graph(array: Any) -> tuple[TaskGraph, list[Any]]:
    """Return the optimized task graph of the Dask `array`, and the keys of its blocks."""
    # Dask fuses this step with its dependencies. The unique name prevents reuse of stale blocks
    # that the cluster cached before a store was rewritten.
    array = array.map_blocks(
        _return_block, name=f"kdask-block-{uuid.uuid4().hex}", meta=_get_meta(array)
    )
    graph, keys = array.__dask_graph__(), array.__dask_keys__()
    if hasattr(graph, "layers"):  # with query planning, the graph is already optimized
        # Fusing single tasks would lose their annotations.
        with dask.config.set({"optimization.fuse.active": not _is_annotated(array)}):
            graph = array.__dask_optimize__(graph, keys)
    return graph, list(flatten(keys))


class DaskArrayTable(ArrayTable):
    """A table over a dense or sparse Dask array."""

    def __init__(
        self,
        array: Any,
        sources: list[Any],  # the Zarr arrays that it reads
        options: OpenOptions,
        *,
        description: str = "Dask array",
        encoding: Encoding | None = None,
        dims: tuple[Hashable, ...] | None = None,
    ) -> None:
        if np.isnan(array.shape[0 if array.ndim > 2 or options.feature_dim == 0 else 1 :]).any():
            raise DataError(
                "The Dask array's shape is not known. Call x.compute_chunk_sizes() first."
            )
        axis_mapping = AxisMapping.from_shape(array.shape, dims, options.feature_dim, description)
        meta = _get_meta(array)
        encoding = encoding or Encoding.from_masked(meta)
        super().__init__(description, axis_mapping, array.dtype, encoding=encoding, dims=dims)
        self.array, self.compute = array, options.compute
        self._sources = sources
        check_workers_can_read(sources, options.compute)
        self.sparse = hasattr(meta, "nnz") and not axis_mapping.is_multidimensional
        if not (self.sparse or isinstance(meta, np.ndarray)):
            raise DataError(
                f"The Dask array's chunks are {type(meta).__name__}, and kdask reads NumPy arrays "
                "and sparse matrices. Convert them with x.map_blocks."
            )
        if self.sparse:
            graph, keys = build_block_graph(array)
            (entry_count,) = compute_block_counts(
                _estimate_entries_per_row, graph, keys[:1], options.compute
            )
            self.entries_per_row = entry_count * array.numblocks[-1]

    def create_raw_reader(self, projection: Projection, unwritten: str) -> Reader:
        """Rechunk to blocks of whole rows, and return a reader of the undecoded values."""
        array, row_axis = self.array, self.axis_mapping.row_axes[0]
        chunks: dict[int, Any] = {axis: -1 for axis in range(array.ndim) if axis != row_axis}
        if any(array.numblocks[axis] > 1 for axis in chunks):
            # Limit the rows per block, so that merged blocks do not grow with the width.
            if not (self.sparse or np.isnan(array.shape[row_axis])):
                bytes_per_index = (
                    self.axis_mapping.get_row_stride(row_axis)
                    * self.n_columns
                    * array.dtype.itemsize
                )
                max_length = max(1, MAX_RECHUNKED_BYTES // bytes_per_index)
                chunks[row_axis] = min(max(array.chunks[row_axis]), max_length)
            array = array.rechunk(chunks, method="tasks")  # works on every scheduler
        graph, keys = build_block_graph(array)
        lengths = [
            size * self.axis_mapping.get_row_stride(row_axis) for size in array.chunks[row_axis]
        ]
        if np.isnan(lengths).any():
            lengths = compute_block_counts(count_rows, graph, keys, self.compute)
        as_rows = partial(_convert_to_rows, axis_mapping=self.axis_mapping, sparse=self.sparse)
        return BlockReader(graph, keys, lengths, projection, as_rows)

    def get_fill_info(self) -> FillInfo | None:
        """Return the `FillInfo` of a dense array's Zarr sources, if any."""
        return None if self.sparse else get_fill_info(self._sources, self.axis_mapping)


def compute_block_counts(
    count: Callable[[Any], int], graph: TaskGraph, keys: list[Any], compute: ComputeFunction
) -> list[int]:
    """Compute `count(block)` for the block at each of `keys` in `graph`."""
    return list(compute(*build_map_graph("count", count, map(TaskRef, keys), graph=graph)))


def count_rows(block: Any) -> int:
    """Return the length of the first axis of `block`."""
    return int(block.shape[0])


def _return_block(block: Any) -> Any:
    """Return `block` unchanged."""
    return block


class BlockReader(Reader):
    """A reader of the blocks at `keys` in `graph`, whose row counts are `lengths`.

    Each block holds whole rows. `as_rows` converts it to a matrix or frame for `projection`.
    """

    partition_bytes = BLOCK_PARTITION_BYTES

    def __init__(
        self,
        graph: TaskGraph,
        keys: list[Any],
        lengths: Sequence[int],
        projection: Projection,
        as_rows: Callable[[Any], Any] = _return_block,
    ) -> None:
        self._graph, self._as_rows, self.projection = graph, as_rows, projection
        self._keys = [key for key, length in zip(keys, lengths, strict=True) if length]
        self.boundaries = self._bounds = np.cumsum([0, *filter(None, lengths)], dtype=np.int64)
        self.n_rows = int(self._bounds[-1])

    def get_graph(self) -> TaskGraph:
        """Return the task graph that computes the blocks."""
        return self._graph

    def get_partition(self, start: int, stop: int) -> Any:
        """Return a task that builds the partition of rows `start` to `stop` from its blocks."""
        first = int(np.searchsorted(self._bounds, start, "right")) - 1
        last = int(np.searchsorted(self._bounds, stop, "left"))
        bounds = self._bounds[first : last + 1].tolist()
        make_partition = partial(
            BlockPartition, bounds, range(start, stop), self.projection, self._as_rows
        )
        return Task(None, make_partition, List(*map(TaskRef, self._keys[first:last])))


@dataclass(frozen=True, eq=False, repr=False)
class BlockPartition:
    """The `rows` of computed `blocks`, whose row boundaries are `bounds`, iterable as batches."""

    bounds: list[int]
    rows: range
    projection: Projection
    as_rows: Callable[[Any], Any]
    blocks: list[Any]

    def __iter__(self) -> Iterator[Batch]:
        for block, block_start, block_stop in zip(
            self.blocks, self.bounds, self.bounds[1:], strict=False
        ):
            values = self.as_rows(block)
            if count_rows(values) != block_stop - block_start:
                raise DataError(
                    f"The Dask chunk at row {block_start:,} has {count_rows(values):,} rows, and "
                    f"{block_stop - block_start:,} were expected. Its chunk sizes are wrong, or "
                    "its computation is not deterministic: call x.compute_chunk_sizes() or "
                    "x.persist() first."
                )
            first = max(block_start, self.rows.start)
            if first > block_start or self.rows.stop < block_stop:
                values = getattr(values, "iloc", values)[
                    first - block_start : self.rows.stop - block_start
                ]
            yield from self.projection.iter_batches(values, first)


def _convert_to_rows(block: Any, axis_mapping: AxisMapping, sparse: bool) -> Any:
    """Return `block` as an (n_rows, n_columns) matrix, in CSR format if `sparse`."""
    if sparse:
        from kdask.io.arrays.sparse import convert_to_csr

        return convert_to_csr(block.T if axis_mapping.feature_axes == (0,) else block)
    if hasattr(block, "nnz"):
        raise DataError(
            "The Dask array's chunks are sparse, but its meta is dense. Set the "
            "meta: x.map_blocks(scipy.sparse.csr_array, meta=scipy.sparse.csr_array((0, 0)))."
        )
    return axis_mapping.reshape_to_rows(block)


def _estimate_entries_per_row(block: Any) -> int:
    """Return the mean number of stored entries per row of `block`, rounded down, plus one."""
    entry_count = block.nnz if hasattr(block, "nnz") else block.size
    return 1 + int(entry_count) // max(1, count_rows(block))


def _get_meta(array: Any) -> Any:
    """Return an empty array of the block type of the Dask `array`."""
    from dask.array.utils import meta_from_array

    return meta_from_array(array)


def _is_annotated(array: Any) -> bool:
    """Return whether any graph layer of `array` has annotations, such as `retries`."""
    layers = getattr(array.__dask_graph__(), "layers", {})
    return any(layer.annotations for layer in layers.values())
