"""Labels as a Zarr array, or a group of one array per column, published with its metadata last."""

import hashlib
import json
import os
import posixpath
import re
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
from dask.task_spec import TaskRef

from kdask.core.batch import FILL_VALUES, ComputeFunction, Labeler
from kdask.core.errors import DataError
from kdask.io.lazy import build_map_graph, get_current_scheduler
from kdask.io.locations import Location, StorageOptions, resolve_location
from kdask.io.output.staging import (
    StagedOutput,
    Transaction,
    is_local,
    map_files,
    remove_tree,
    resolve_target,
)
from kdask.io.redaction import redact_urls

# 4 MB of labels: few files for a billion rows, and little to decode when reading a few.
CHUNK_ROWS = 2**20
METADATA_KEY = "zarr.json"
# A checksum of the chunks distinguishes kdask's labels from similar or edited arrays.
CHECKSUM_ATTRIBUTE = "kdask_sha256"
# New labels are staged in such a subdirectory. One that remains is from a process that was killed.
STAGING_DIRECTORY = re.compile(r"kdask-draft-[0-9a-f]{32}(?=/)")
# The keys other than the root's metadata: chunks, and in a group each array's metadata too.
CHUNK_KEY = re.compile(r"(\w+/)?c/\d+(/0)*|\w+/zarr\.json")


def check_label_array_target(location: Location, storage_options: StorageOptions) -> bool:
    """Return whether labels exist at `location`; raise `FileExistsError` for any other content."""
    fs, root = resolve_target(location, storage_options)
    names = _list_files(fs, root)
    published = [name for name in names if not STAGING_DIRECTORY.match(name)]
    chunk_keys = list(filter(CHUNK_KEY.fullmatch, published))
    if METADATA_KEY in names and _is_label_array(fs, root, chunk_keys):
        expected = {METADATA_KEY, *chunk_keys}
    else:
        # A process that is killed while publishing leaves chunks beside its staging directory.
        expected = set(chunk_keys) if len(published) < len(names) else set()
    if unexpected := set(published) - expected:
        example = min(unexpected, key=lambda name: (name in (METADATA_KEY, *chunk_keys), name))
        raise FileExistsError(
            f"{redact_urls(location)} holds something other than labels that kdask wrote"
            f"{f', such as {example!r}' if example else ''}, so it is never replaced. "
            "Choose another path, or delete it."
        )
    return METADATA_KEY in names


def stage_label_array(
    transaction: Transaction,
    records: Any,
    labeler: Labeler,
    location: Location,
    storage_options: StorageOptions = None,
    compute: ComputeFunction | None = None,
) -> Counter[str]:
    """Compute `records`, stage them as Zarr for `location`, and return the counts of `labeler`.

    `records` is a structured NumPy or Dask array. One output column of `labeler` gives an array,
    and several give a group. It is published when `transaction` commits. `compute` is a Dask `get`
    function.
    """
    import zarr

    fs, root = resolve_target(location, storage_options)
    names = _list_files(fs, root)
    stale_directories = {match[0] for name in names if (match := STAGING_DIRECTORY.match(name))}
    old_keys = [*filter(CHUNK_KEY.fullmatch, names), *({METADATA_KEY} & set(names))]
    directory = f"kdask-draft-{uuid.uuid4().hex}"
    staged = f"{root}/{directory}/new"
    output = StagedOutput(fs, root, staged, f"{root}/{directory}/old", _to_suffixes(old_keys))
    transaction.add_output(output)
    existed = fs.exists(root)

    def remove_directories() -> None:
        """Remove the staging directories, unless they contain a backup that is still needed."""
        # Stale directories are the proof that chunks without metadata are kdask's.
        if not output.keep_backup:
            is_complete = fs.isfile(f"{root}/{METADATA_KEY}")
            for name in {directory, *(stale_directories if is_complete else ())}:
                remove_tree(fs, f"{root}/{name}")
            if is_local(fs) and not existed and not is_complete:
                os.rmdir(root)

    transaction.add_cleanup(remove_directories)
    # xarray opens no group in which an array lacks such names, or shares one at another size.
    dims = [f"{posixpath.basename(root)}_dim_{axis}" for axis in range(records.ndim)]
    url = f"{resolve_location(location).rstrip('/')}/{directory}/new"
    options = None if is_local(fs) else storage_options or None
    if is_group := len(labeler.names) > 1:
        node: Any = zarr.create_group(url, zarr_format=3, storage_options=options)
        arrays = {
            name: _create_array(f"{url}/{name}", records.shape, dims, options, records.dtype[name])
            for name in labeler.names
        }
    else:
        node = _create_array(url, records.shape, dims, options)
        arrays = {"cluster": node}
    counts = _write_chunks(records, labeler, arrays, compute or get_current_scheduler())
    chunk_keys = list(filter(CHUNK_KEY.fullmatch, _list_files(fs, staged)))
    if len(chunk_keys) != sum(array.nchunks + is_group for array in arrays.values()):
        raise DataError(
            f"The workers cannot write to {redact_urls(location)}. They need the same file system "
            "mounted at the same path, or a URL such as s3:// and its credentials."
        )
    node.attrs[CHECKSUM_ATTRIBUTE] = _hash_chunks(fs, staged, chunk_keys)
    output.new_suffixes = _to_suffixes([*chunk_keys, METADATA_KEY])
    return counts


def _to_suffixes(keys: Sequence[str]) -> list[str]:
    """Return the Zarr `keys` as path suffixes for a `StagedOutput`."""
    return [f"/{key}" for key in keys]


def _list_files(fs: Any, root: str) -> list[str]:
    """Return the sorted paths of all files under `root`, relative to it."""
    fs.invalidate_cache()
    return sorted(path.removeprefix(root).lstrip("/") for path in fs.find(root))


def _hash_chunks(fs: Any, root: str, chunk_keys: Sequence[str]) -> str:
    """Return a SHA-256 hex digest of `chunk_keys` and their contents under `root`."""

    def hash_chunk(key: str) -> bytes:
        return key.encode() + hashlib.sha256(fs.cat_file(f"{root}/{key}")).digest()

    return hashlib.sha256(b"".join(map_files(hash_chunk, chunk_keys))).hexdigest()


def _is_label_array(fs: Any, root: str, chunk_keys: Sequence[str]) -> bool:
    """Return whether the metadata and the chunks at `root` are exactly what kdask writes."""
    try:
        metadata = json.loads(fs.cat_file(f"{root}/{METADATA_KEY}"))
        if metadata["node_type"] == "group":
            attributes = {CHECKSUM_ATTRIBUTE: _hash_chunks(fs, root, chunk_keys)}
            return bool(metadata["attributes"] == attributes)
        dims = metadata["dimension_names"]
        if not all(name.endswith(f"_dim_{axis}") for axis, name in enumerate(dims)):
            return False
        checksum = metadata["attributes"].pop(CHECKSUM_ATTRIBUTE, None)
        expected = _create_array({}, tuple(metadata["shape"]), dims)
    except ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError:
        return False
    if checksum is not None:
        return not metadata["attributes"] and checksum == _hash_chunks(fs, root, chunk_keys)
    # 0.2.0 wrote no checksum, and is recognized by its dimension names and its exact layout.
    expected_metadata = json.loads(json.dumps(expected.metadata.to_dict()))
    return bool(metadata == expected_metadata and len(chunk_keys) == expected.nchunks)


def _create_array(
    store: Any,
    shape: tuple[int, ...],
    dims: Any,
    storage_options: StorageOptions = None,
    dtype: Any = np.int32,
) -> Any:
    """Create an empty Zarr array in `store`, with `shape`, `dtype` and dimension names `dims`."""
    import zarr
    from zarr.codecs import ZstdCodec

    chunk_length = max(1, min(CHUNK_ROWS // prod(shape[1:]), shape[0]))
    return zarr.create_array(
        store,
        shape=shape,
        chunks=(chunk_length, *shape[1:]),
        dtype=dtype,
        fill_value=FILL_VALUES[np.dtype(dtype).kind],
        dimension_names=dims,
        compressors=ZstdCodec(level=1),
        zarr_format=3,
        storage_options=storage_options or None,
        config={"write_empty_chunks": True},  # so that counting the files proves the write
    )


def _write_chunks(
    records: Any, labeler: Labeler, arrays: Mapping[str, Any], compute: ComputeFunction
) -> Counter[str]:
    """Write the fields of `records` to the Zarr `arrays`, and return the counts of `labeler`."""
    from kdask.io.collections import build_block_graph

    write = partial(_write_chunk, labeler.count_rows, arrays)
    if isinstance(records, np.ndarray):
        return write(slice(None), records)
    graph, keys = build_block_graph(records.rechunk(arrays["cluster"].chunks, method="tasks"))
    blocks = map(TaskRef, keys)
    counts = compute(*build_map_graph("write", write, range(len(keys)), blocks, graph=graph))
    return sum(counts, Counter[str]())


def _write_chunk(
    count_rows: Callable[[Any], Counter[str]],
    arrays: Mapping[str, Any],
    index: int | slice,
    records: Any,
) -> Counter[str]:
    """Write `records` to the chunks of `arrays` at `index` along the first axis, and count them."""
    for name, array in arrays.items():
        array.blocks[index] = np.ascontiguousarray(records[name])
    return count_rows(records)
