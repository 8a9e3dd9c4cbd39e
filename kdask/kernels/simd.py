"""SIMD intrinsics on vectors of `LANES` float32 values.

Numba vectorizes loops over arrays but keeps the accumulators in memory. Accumulating in vector
registers is twice as fast. The intrinsics can be called only from compiled code.
"""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic, models, register_model

from kdask.core.types import Floats, Ints

type Vector = Any


def _has_avx512() -> bool:
    """Return whether the CPU that Numba targets, and keys its cache on, supports AVX-512."""
    configured = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
    try:
        features = binding.get_host_cpu_features().flatten() if configured is None else configured
    except RuntimeError:  # LLVM cannot list them on some ARM systems
        return False
    return "+avx512f" in features


# The widest vector for which four accumulators and their input fit in registers. AVX-512 has 32
# registers of 16 values, so a vector spans four. AVX2 has 16 of 8 values, so a vector spans two.
LANES = 64 if _has_avx512() else 16
# Float32 values per cache line.
BLOCK_SIZE = 16

_LLVM_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_FMA_FLAGS = ("contract",)


class _VectorType(types.Type):
    """The Numba type of a vector."""

    pass


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    """The data model that maps `_VectorType` to an LLVM vector."""

    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)  # type: ignore[no-untyped-call]


_vector_type = _VectorType("kdask_lanes")


def _define_intrinsic(definition: Callable[..., Any]) -> Any:
    """Register `definition`, which maps argument types to a signature and an IR builder."""
    return intrinsic(definition)


def allocate_aligned(shape: tuple[int, ...]) -> Floats:
    """Return an uninitialized float32 array of `shape` that starts on a cache line boundary."""
    size = prod(shape)
    buffer = np.empty(size + BLOCK_SIZE, np.float32)
    start = -(buffer.ctypes.data // buffer.itemsize) % BLOCK_SIZE
    return buffer[start : start + size].reshape(shape)


@_define_intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """Return `array.flat[offset : offset + LANES]` (contiguous float32), with no bounds check."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_get_vector_pointer(context, builder, array, *arguments), align=4)

    return _vector_type(array, types.intp), build


@_define_intrinsic
def store(_: Any, array: Any, offset: Any, values: Any) -> Any:
    """Write `values` to `array.flat[offset : offset + LANES]` (contiguous float32 or int32)."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        address, vector = _get_vector_pointer(context, builder, array, *arguments[:2]), arguments[2]
        if array.dtype == types.int32:
            vector = builder.fptosi(vector, ir.VectorType(ir.IntType(32), LANES))
        builder.store(vector, address, align=4)

    return types.void(array, types.intp, _vector_type), build


@_define_intrinsic
def broadcast(_: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""

    def build(_context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        first = builder.insert_element(_LLVM_VECTOR(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _make_shuffle_mask(np.zeros(LANES, int)))

    return _vector_type(types.float32), build


@_define_intrinsic
def subtract(_: Any, a: Vector, b: Vector) -> Any:
    """Return `a - b`."""

    def build(_context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.fsub(*arguments)

    return _vector_type(_vector_type, _vector_type), build


@_define_intrinsic
def add_product(_: Any, total: Vector, a: Vector, b: Vector) -> Any:
    """Return `total + a * b`."""

    def build(_context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return _emit_multiply_add(builder, *arguments)

    return _vector_type(_vector_type, _vector_type, _vector_type), build


@_define_intrinsic
def add_squared_difference(_: Any, total: Vector, a: Vector, b: Vector) -> Any:
    """Return `total + (a - b) ** 2`."""

    def build(_context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        delta = builder.fsub(*arguments[1:])
        return _emit_multiply_add(builder, arguments[0], delta, delta)

    return _vector_type(_vector_type, _vector_type, _vector_type), build


@_define_intrinsic
def where_less(_: Any, a: Vector, b: Vector, if_true: Vector, if_false: Vector) -> Any:
    """Return `np.where(a < b, if_true, if_false)`."""

    def build(_context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return _vector_type(_vector_type, _vector_type, _vector_type, _vector_type), build


@_define_intrinsic
def mask_not_greater(_: Any, a: Vector, b: Vector) -> Any:
    """Return a uint64 whose bit i is set unless `a[i] > b[i]`. It is set if either is NaN."""

    def build(_context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_unordered("<=", *arguments), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.uint64(_vector_type, _vector_type), build


@_define_intrinsic
def count_set_bits(_: Any, mask: Any) -> Any:
    """Return the number of set bits in the uint64 `mask`."""

    def build(_context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.uint64), build


@_define_intrinsic
def sum_lanes(_: Any, values: Vector) -> Any:
    """Return the float32 sum of the lanes of `values`."""

    def build(_context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        vector = arguments[0]
        while (size := vector.type.count) > 1:
            halves = (_make_shuffle_mask(half) for half in np.arange(size).reshape(2, -1))
            vector = builder.fadd(
                *(builder.shuffle_vector(vector, vector, half) for half in halves)
            )
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float32(_vector_type), build


@_define_intrinsic
def transpose_block(
    _: Any, source: Any, source_offset: Any, target: Any, target_offset: Any
) -> Any:
    """Write the transpose of a `BLOCK_SIZE` square block of `source` into `target`, in place.

    Both are contiguous 2-D float32 arrays. The offsets are flat indices of the blocks' corners.
    """

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        def iter_row_pointers(array_type: Any, array: Any, start: Any) -> Iterator[Any]:
            """Yield a pointer to each row of the block whose corner has flat index `start`."""
            width = builder.extract_value(
                context.make_array(array_type)(context, builder, array).shape, 1
            )
            for _ in range(BLOCK_SIZE):
                yield _get_vector_pointer(context, builder, array_type, array, start, BLOCK_SIZE)
                start = builder.add(start, width)

        rows = [
            builder.load(pointer, align=4) for pointer in iter_row_pointers(source, *arguments[:2])
        ]
        # Interleaving the two halves of the rows log2(BLOCK_SIZE) times transposes the block.
        masks = [
            _make_shuffle_mask(indices)
            for indices in np.arange(2 * BLOCK_SIZE).reshape(2, -1).T.reshape(2, -1)
        ]
        for _ in range(BLOCK_SIZE.bit_length() - 1):
            pairs = zip(rows[: BLOCK_SIZE // 2], rows[BLOCK_SIZE // 2 :], strict=True)
            rows = [builder.shuffle_vector(a, b, mask) for a, b in pairs for mask in masks]
        for row, address in zip(rows, iter_row_pointers(target, *arguments[2:]), strict=True):
            builder.store(row, address, align=4)

    return types.void(source, types.intp, target, types.intp), build


def _make_shuffle_mask(indices: Ints) -> Any:
    """Return `indices` as a constant LLVM vector for `shuffle_vector`."""
    return ir.VectorType(ir.IntType(32), len(indices))(indices.tolist())


def _emit_multiply_add(builder: Any, total: Any, a: Any, b: Any) -> Any:
    """Emit IR for `total + a * b`, which LLVM may fuse into one instruction."""
    return builder.fadd(total, builder.fmul(a, b, flags=_FMA_FLAGS), flags=_FMA_FLAGS)


def _get_vector_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, offset: Any, size: int = LANES
) -> Any:
    """Emit IR for a pointer to `size` values at `array.flat[offset]`."""
    if array_type.layout != "C" or array_type.dtype not in (types.float32, types.int32):
        raise TypeError(f"array has type {array_type}; expected C-contiguous float32 or int32.")
    start = builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])
    vector = ir.VectorType(context.get_data_type(array_type.dtype), size)
    return builder.bitcast(start, vector.as_pointer())
