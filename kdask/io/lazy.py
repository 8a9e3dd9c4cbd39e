"""Builders of Dask graphs and arrays that work with and without Dask's query planning."""

import uuid
from collections.abc import Callable, Iterable, Mapping
from math import prod
from typing import Any

import numpy as np
from dask import threaded
from dask.base import get_scheduler
from dask.core import flatten
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, Task


def get_current_scheduler() -> Any:
    """Return the `get` function that `.compute()` would use: the default client's, or threads."""
    return get_scheduler() or threaded.get


def build_map_graph(
    prefix: str,
    function: Callable[..., Any],
    *iterables: Iterable[Any],
    graph: Mapping[Any, Any] = {},
) -> tuple[Mapping[Any, Any], list[Any]]:
    """Return `graph` plus one task per call of `map(function, *iterables)`, and the tasks' keys.

    The arguments may refer to nodes of `graph`. `prefix` is part of the task names.
    """
    name = f"kdask-{prefix}-{uuid.uuid4().hex}"
    calls = enumerate(zip(*iterables, strict=True))
    tasks = {(name, index): Task((name, index), function, *arguments) for index, arguments in calls}
    return _add_layer(graph, name, tasks), list(tasks)


def _add_layer(graph: Mapping[Any, Any], name: str, tasks: dict[Any, Any]) -> Mapping[Any, Any]:
    """Return `graph` plus the layer `name` of `tasks`, preserving existing layers' annotations."""
    if not isinstance(graph, HighLevelGraph):
        return {**graph, **tasks}
    dependencies = {**graph.dependencies, name: set(graph.layers)}
    return HighLevelGraph({**graph.layers, name: tasks}, dependencies)


def merge_graphs(first: Mapping[Any, Any], second: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """Return the union of two task graphs, preserving their layers' annotations."""
    if not second:
        return first
    if isinstance(first, HighLevelGraph) or isinstance(second, HighLevelGraph):
        return HighLevelGraph.merge(first, second)
    return {**first, **second}


def build_dask_frame(
    graph: Any, keys: list[Any], meta: Any, starts: list[int], row_count: int
) -> Any:
    """Return a Dask frame like `meta` whose partitions are the `keys` of `graph`.

    Its index is the row's position, and `starts` has that of each partition's first row.
    """
    from dask.dataframe import from_delayed

    name = keys[0][0]
    if not isinstance(graph, HighLevelGraph):
        graph = HighLevelGraph({name: graph}, {name: set()})
    return from_delayed(
        [Delayed(key, graph, layer=name) for key in keys],
        meta=meta,
        divisions=(*starts, row_count - 1),
        verify_meta=False,  # integer IDs are nullable only in partitions that have nulls
    )


def build_dask_array(
    graph: Any, keys: list[Any], chunks: tuple[tuple[int, ...], ...], dtype: Any
) -> Any:
    """Return a Dask array with `chunks` and `dtype` whose blocks are the `keys` of `graph`."""
    import dask.array as da

    empty = da.empty(tuple(map(sum, chunks)), chunks=chunks, dtype=dtype)
    template = empty.map_blocks(np.copy, name=f"kdask-labels-{uuid.uuid4().hex}", dtype=dtype)
    block_keys = list(flatten(template.__dask_keys__()))
    aliases = {
        block_key: Alias(block_key, key) for block_key, key in zip(block_keys, keys, strict=True)
    }
    # The two array implementations have different constructors, but share this protocol.
    rebuild, arguments = template.__dask_postpersist__()
    return rebuild(_add_layer(graph, block_keys[0][0], aliases), *arguments)


def reshape_rows(flat: Any, shape: tuple[int, ...]) -> Any:
    """Reshape the one-dimensional NumPy or Dask array `flat` to `shape`, in C order."""
    if isinstance(flat, np.ndarray):
        return flat.reshape(shape)
    slice_size = prod(shape[1:])
    aligned = flat.rechunk(max(1, max(flat.chunks[0]) // slice_size) * slice_size, method="tasks")
    chunks = (
        tuple(size // slice_size for size in aligned.chunks[0]),
        *((size,) for size in shape[1:]),
    )
    new_axes = list(range(1, len(shape)))
    return aligned.map_blocks(
        _reshape_block, shape[1:], chunks=chunks, new_axis=new_axes, dtype=flat.dtype
    )


def _reshape_block(block: Any, trailing_shape: tuple[int, ...]) -> Any:
    """Reshape the one-dimensional `block` to `(-1, *trailing_shape)`."""
    return block.reshape(-1, *trailing_shape)
