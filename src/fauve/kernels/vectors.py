"""Sixteen float32 values as one value inside a kernel.

The compiler vectorises long loops well by itself, but a loop over 16 or 32 values spends most of
its time setting up. With these, such loops keep their sums in registers. LLVM maps the type onto
whatever registers the processor has.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

from fauve.kernels.jit import LANES

MANY_REGISTERS = bool(binding.get_host_cpu_features().get("avx512f"))
"""Whether the registers hold 32 of these vectors. Otherwise they hold 8, and tiles are smaller."""

_IR_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Vector(types.Type):
    pass


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Any) -> None:
        super().__init__(manager, vector_type, _IR_VECTOR)


_VECTOR = _Vector("float32x16")
_FOUR = types.UniTuple(_VECTOR, 4)

# Callers leave out the first argument of these functions, which is the compiler's.
intrinsic: Callable[..., Callable[..., Any]] = extending.intrinsic


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _IR_VECTOR.as_pointer())


def _shuffled(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    """Pick lanes from two vectors laid end to end."""
    picks = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(cgutils.int32_t, len(picks))(picks))


def _is_contiguous_float32(array: Any) -> bool:
    return array.dtype == types.float32 and array.layout == "C"


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """load(array, offset): the values from a flat offset on. Bounds are not checked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return (_VECTOR(array, types.intp), emit) if _is_contiguous_float32(array) else None


def _runs(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Return the addresses of 16 runs of four values, from (array, starts, offset)."""
    values, starts = (
        context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in (0, 1)
    )
    values, run = builder.gep(values, [arguments[2]]), ir.VectorType(ir.FloatType(), 4).as_pointer()
    offsets = (builder.load(builder.gep(starts, [cgutils.intp_t(i)])) for i in range(LANES))
    return [
        builder.bitcast(builder.gep(values, [builder.zext(offset, cgutils.intp_t)]), run)
        for offset in offsets
    ]


def _transposed(builder: Any, a: Any, b: Any, c: Any, d: Any) -> list[Any]:
    """Transpose each of the four squares that four vectors make."""

    def mixed(first: Any, second: Any, *four: int) -> Any:
        return _shuffled(builder, first, second, (q + j for q in range(0, LANES, 4) for j in four))

    halves = [[mixed(*two, j, j + 16, j + 1, j + 17) for two in ((a, b), (c, d))] for j in (0, 2)]
    return [mixed(*half, j, j + 1, j + 16, j + 17) for half in halves for j in (0, 2)]


def _has_runs(array: Any, starts: Any) -> bool:
    return _is_contiguous_float32(array) and starts.dtype == types.uint32 and starts.layout == "C"


@intrinsic
def load_runs(_: Any, array: Any, starts: Any, offset: Any) -> Any:
    """load_runs(array, starts, offset): array.flat[starts[:16] + offset + j], for j from 0 to 3.

    Loading each run of four at once and transposing is several times faster than indexing.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        runs = [builder.load(run, align=4) for run in _runs(context, builder, signature, arguments)]
        pairs = [_shuffled(builder, runs[i], runs[i + 4], range(8)) for i in range(12)]
        rows = (_shuffled(builder, pairs[i], pairs[i + 8], range(LANES)) for i in range(4))
        return context.make_tuple(builder, _FOUR, _transposed(builder, *rows))

    return (_FOUR(array, starts, types.intp), emit) if _has_runs(array, starts) else None


@intrinsic
def store_runs(_: Any, array: Any, starts: Any, offset: Any, four: Any) -> Any:
    """store_runs(array, starts, offset, four): the reverse of `load_runs`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows = _transposed(builder, *cgutils.unpack_tuple(builder, arguments[3]))
        for i, run in enumerate(_runs(context, builder, signature, arguments)):
            row, first = rows[i % 4], i - i % 4
            builder.store(_shuffled(builder, row, row, range(first, first + 4)), run, align=4)

    return (
        (types.void(array, starts, types.intp, _FOUR), emit) if _has_runs(array, starts) else None
    )


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """store(array, offset, vector): the reverse of `load`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return (types.void(array, types.intp, _VECTOR), emit) if _is_contiguous_float32(array) else None


@intrinsic
def fill(_: Any, value: Any) -> Any:
    """fill(value): a vector of one number."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        empty = ir.Constant(_IR_VECTOR, None)
        first = builder.insert_element(empty, arguments[0], cgutils.int32_t(0))
        return _shuffled(builder, first, empty, [0] * LANES)

    return _VECTOR(types.float32), emit


def _define(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    """Let an operator work lane by lane. A product that is added is rounded only once."""

    @extending.type_callable(operation)
    def typed(_: Any) -> Any:
        return lambda first, second: _VECTOR if first is second is _VECTOR else None

    @extending.lower_builtin(operation, _VECTOR, _VECTOR)
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=("contract",))


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """total(vector): the sum of its lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes, size = arguments[0], LANES
        while size := size // 2:
            halves = (_shuffled(builder, lanes, lanes, range(i, i + size)) for i in (0, size))
            lanes = builder.fadd(*halves)
        return builder.extract_element(lanes, cgutils.int32_t(0))

    return types.float32(_VECTOR), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """prefetch(array, offset): start to bring a vector from memory, without waiting for it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(
            _address(context, builder, signature, arguments), cgutils.voidptr_t
        )
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        read, keep_in_second_cache, data = map(cgutils.int32_t, (0, 2, 1))
        builder.call(function, [address, read, keep_in_second_cache, data])

    return (types.void(array, types.intp), emit) if _is_contiguous_float32(array) else None
