"""Checkpoints: the values of finished stages, saved so that the same call can resume.

A stage is one `.npz` archive with a JSON manifest of its value and the arrays that the manifest
names. It holds no pickle, so reading a checkpoint never runs code. Only the version of kdask that
wrote a checkpoint reads it, so unlike a result file it needs no stable schema.
"""

import dataclasses
import hashlib
import io
import json
import os
import sys
import zipfile
from collections.abc import Iterable
from typing import Any

import numpy as np

import kdask
from kdask.core.errors import DataError
from kdask.core.options import Options
from kdask.execution.progress import logger
from kdask.io.locations import is_location_list, is_url, location_exists, read_bytes
from kdask.io.output.overlap import is_part_of_input
from kdask.io.output.staging import write_atomically
from kdask.io.redaction import redact_urls
from kdask.io.table import is_instance_of


def validate_directory(checkpoint: Any) -> str:
    """Return the `checkpoint` argument as a path or URL without a trailing separator."""
    if not isinstance(checkpoint, str | os.PathLike) or not os.fspath(checkpoint):
        raise ValueError(f"checkpoint must be the path or URL of a directory, not {checkpoint!r}.")
    return os.fsdecode(checkpoint).rstrip("/")


def check_outside_inputs(directory: str, inputs: Iterable[Any]) -> None:
    """Raise `DataError` if a file in `directory` would become part of one of the `inputs`."""
    items = [item for data in inputs for item in (data if is_location_list(data) else [data])]
    for location in filter(None, map(_get_location, items)):
        if is_part_of_input(f"{directory}/start.npz", location):
            raise DataError(
                f"checkpoint={redact_urls(directory)!r} is inside the input "
                f"{redact_urls(location)!r}, and "
                "would be read with it. Choose a directory outside the input."
            )


def _get_location(data: Any) -> str | None:
    """Return the path or URL that `data` is read from, if it is known."""
    if is_instance_of(data, "zarr", "Array"):
        data = str(data.store_path)
    if not isinstance(data, str | os.PathLike):
        return None
    location = os.fsdecode(data)
    # Any other string is the name of a weight column, or describes a store in memory.
    is_location = is_url(location) or os.path.lexists(location) or set(location) & set("*?[")
    return location if is_location else None


class Checkpoint:
    """A directory of stage values, readable by its owner only.

    A value is loaded only if the input's `fingerprint`, the `options` and kdask's version match.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        storage_options: dict[str, Any] | None,
        fingerprint: str,
        options: Options,
    ) -> None:
        self._directory = os.fspath(directory)
        self._storage_options = storage_options
        self._key = hashlib.sha256(
            f"{kdask.__version__} {options} {fingerprint}".encode()
        ).hexdigest()
        # Written first, so that a read-only directory fails before any pass.
        self._read_archive("start")
        self.save("start", None)

    def load(self, stage: str) -> Any:
        """Return the value of `stage`, or None if it has to be computed."""
        content = self._read_archive(stage)
        if content is None:
            return None
        try:
            arrays = _load_arrays(content)
            if str(arrays["key"]) != self._key:
                logger.info("%s: the checkpoint is of other data or options; ignoring it", stage)
                return None
            value = _decode_value(json.loads(str(arrays["outline"])), arrays)
        except Exception:  # what a damaged archive raises depends on where the damage is
            logger.warning("%s: the checkpoint is damaged; ignoring it", stage)
            return None
        logger.info("%s: resumed from the checkpoint", stage)
        return value

    def save(self, stage: str, value: Any) -> None:
        """Write `value` atomically as the result of `stage`."""
        arrays: dict[str, Any] = {}
        manifest, buffer = json.dumps(_encode_value(value, arrays)), io.BytesIO()
        np.savez(buffer, key=self._key, outline=manifest, **arrays)
        location = f"{self._directory}/{stage}.npz"
        write_atomically(location, buffer.getvalue(), self._storage_options, private=True)

    def _read_archive(self, stage: str) -> bytes | None:
        """Return the archive of `stage`, if any. Raise if it is an archive of another program."""
        location = f"{self._directory}/{stage}.npz"
        if not location_exists(location, self._storage_options):
            return None
        content = read_bytes(location, self._storage_options)
        is_stage = b"key.npy" in content and b"outline.npy" in content
        if not is_stage and zipfile.is_zipfile(io.BytesIO(content)):
            raise DataError(
                f"The checkpoint directory holds {stage}.npz, which kdask did not write. "
                "Give the checkpoint a directory of its own."
            )
        return content


def _load_arrays(content: bytes) -> dict[str, Any]:
    """Return the arrays of an `.npz` archive by name."""
    # Reading a member whole verifies its checksum, which `np.load` on the archive may not do.
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {
            name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)))
            for name in archive.namelist()
        }


def _encode_value(value: Any, arrays: dict[str, Any]) -> Any:
    """Return a JSON manifest of `value`, and add the arrays in it to `arrays`."""
    if isinstance(value, np.ndarray):
        arrays[name := f"array{len(arrays)}"] = value
        return {"array": name}
    if is_instance_of(value, "scipy.sparse", "csr_array"):
        members = [value.data, value.indices, value.indptr, value.shape]
        return {"sparse": _encode_value(members, arrays)}
    if is_instance_of(value, "pyarrow", "Table"):
        from pyarrow import ipc

        with ipc.new_stream(stream := io.BytesIO(), value.schema) as writer:
            writer.write_table(value)
        return {"table": _encode_value(np.frombuffer(stream.getvalue(), np.uint8), arrays)}
    if dataclasses.is_dataclass(value):
        fields = _encode_value([getattr(value, f.name) for f in dataclasses.fields(value)], arrays)
        return {"record": [type(value).__module__, type(value).__name__, fields]}
    if isinstance(value, dict):
        return {"dict": _encode_value(list(value.items()), arrays)}
    if isinstance(value, tuple):
        return {"tuple": _encode_value(list(value), arrays)}
    if isinstance(value, list):
        return [_encode_value(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode_value(manifest: Any, arrays: dict[str, Any]) -> Any:
    """Invert `_encode_value`. The only classes that it instantiates are kdask's dataclasses."""
    match manifest:
        case {"array": name}:
            return arrays[name]
        case {"sparse": members}:
            from scipy.sparse import csr_array

            data, indices, indptr, shape = _decode_value(members, arrays)
            matrix = csr_array((data, indices, indptr), shape=shape)
            matrix.check_format()
            return matrix
        case {"table": stream}:
            from pyarrow import ipc

            return ipc.open_stream(_decode_value(stream, arrays).tobytes()).read_all()
        case {"record": [module, name, fields]}:
            cls = vars(sys.modules[module])[name]
            if not (dataclasses.is_dataclass(cls) and cls.__module__.startswith("kdask.")):
                raise TypeError(name)
            return cls(*_decode_value(fields, arrays))  # type: ignore[operator]
        case {"dict": items}:
            return dict(_decode_value(items, arrays))
        case {"tuple": items}:
            return tuple(_decode_value(items, arrays))
        case list():
            return [_decode_value(item, arrays) for item in manifest]
    return manifest
