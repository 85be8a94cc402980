"""SIMD vectors of float32 for Numba kernels. LLVM lowers them to the host CPU's registers.

An `offset` counts elements from a pointer, without bounds checks. A pointer to int16 addresses
bfloat16 values. Each intrinsic returns its Numba signature and a function that emits its LLVM IR.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
PAIR_LANES = 2 * LANES

_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT_VECTOR = ir.VectorType(ir.IntType(32), LANES)
# Allows LLVM to fuse a multiplication and an addition.
_FMA_FLAGS = ("contract",)
_BFLOAT16_DOT_INTRINSIC = "llvm.x86.avx512bf16.dpbf16ps.512"


class _VectorType(types.Type):
    """The Numba type of a vector of `LANES` float32 values."""


_VECTOR = _VectorType("hintmix_vector")
register_model(_VectorType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _FLOAT_VECTOR)
)


def _register_operator(operation: Callable[..., Any], instruction: str) -> None:
    """Make the binary `operation` on two vectors emit the LLVM `instruction`."""

    def infer_type(left: Any, right: Any) -> _VectorType | None:
        return _VECTOR if left == _VECTOR and right == _VECTOR else None

    def emit_ir(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return getattr(builder, instruction)(*operands, flags=_FMA_FLAGS)

    type_callable(operation)(lambda _: infer_type)
    lower_builtin(operation, _VECTOR, _VECTOR)(emit_ir)


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
_register_operator(operator.truediv, "fdiv")


@intrinsic
def make_pointer(_: Any, address: Any, element_type: Any) -> Any:
    """Cast the integer `address` to a pointer to `element_type`."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(element_type.instance_type)(types.intp, element_type), emit_ir


def _emit_vector_pointer(builder: Any, pointer: Any, offset: Any, *, vector_index: int = 0) -> Any:
    """Return a pointer to vector number `vector_index`, counting from `pointer[offset]`."""
    first_vector = builder.bitcast(builder.gep(pointer, [offset]), _FLOAT_VECTOR.as_pointer())
    return builder.gep(first_vector, [ir.IntType(32)(vector_index)])


@intrinsic
def load_vector(_: Any, pointer: Any, offset: Any) -> Any:
    """Load `LANES` float32 values from `pointer[offset:]`."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_vector_pointer(builder, *arguments), align=4)

    return _VECTOR(types.CPointer(types.float32), types.intp), emit_ir


@intrinsic
def store_vector(_: Any, pointer: Any, offset: Any, vector: Any) -> Any:
    """Store `vector` as `LANES` float32 values at `pointer[offset:]`."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        *location, value = arguments
        builder.store(value, _emit_vector_pointer(builder, *location), align=4)

    return types.void(types.CPointer(types.float32), types.intp, _VECTOR), emit_ir


@intrinsic
def load_pair(_: Any, pointer: Any, offset: Any) -> Any:
    """Load `PAIR_LANES` elements from `pointer[offset:]` as two vectors.

    float32 elements are split into halves. bfloat16 elements are split into those at even and at
    odd indices, which needs no shuffle.
    """

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if pointer.dtype == types.float32:
            vectors = [
                builder.load(_emit_vector_pointer(builder, *arguments, vector_index=index), align=4)
                for index in (0, 1)
            ]
        else:
            packed = builder.load(_emit_vector_pointer(builder, *arguments), align=2)
            vectors = _emit_unpack_bfloat16(builder, builder.bitcast(packed, _INT_VECTOR))
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(_VECTOR, 2)(pointer, types.intp), emit_ir


@intrinsic
def store_pair(_: Any, pointer: Any, offset: Any, first: Any, second: Any) -> Any:
    """Store two vectors at `pointer[offset:]`, in the element order that `load_pair` reads."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        location, vectors = arguments[:2], arguments[2:]
        if pointer.dtype == types.int16:
            evens, odds = (_emit_round_to_bfloat16(builder, vector) for vector in vectors)
            bits = builder.or_(evens, builder.shl(odds, _INT_VECTOR(16)))
            vectors = [builder.bitcast(bits, _FLOAT_VECTOR)]
        for index, vector in enumerate(vectors):
            target = _emit_vector_pointer(builder, *location, vector_index=index)
            builder.store(vector, target, align=2)

    return types.void(pointer, types.intp, _VECTOR, _VECTOR), emit_ir


@intrinsic
def add_products(_: Any, accumulator: Any, left: Any, right: Any, element_type: Any) -> Any:
    """Add the dot product of each lane of `left` and `right` to that lane of `accumulator`.

    A lane is a 32-bit word. By `element_type`, it holds one float32 or two bfloat16 values.
    """

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, *factors, _ = arguments
        if element_type.instance_type == types.float32:
            factor_pairs: Any = [factors]
        else:
            factors = [builder.bitcast(vector, _INT_VECTOR) for vector in factors]
            _, _, cpu_features = context.codegen().magic_tuple()
            if "+avx512bf16" in cpu_features:
                dot_type = ir.FunctionType(_FLOAT_VECTOR, [_FLOAT_VECTOR, _INT_VECTOR, _INT_VECTOR])
                dot = cgutils.get_or_insert_function(
                    builder.module, dot_type, _BFLOAT16_DOT_INTRINSIC
                )
                return builder.call(dot, [total, *factors])
            unpacked_factors = (_emit_unpack_bfloat16(builder, bits) for bits in factors)
            factor_pairs = zip(*unpacked_factors, strict=True)
        for factor_pair in factor_pairs:
            product = builder.fmul(*factor_pair, flags=_FMA_FLAGS)
            total = builder.fadd(total, product, flags=_FMA_FLAGS)
        return total

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR, element_type), emit_ir


def _emit_unpack_bfloat16(builder: Any, bits: Any) -> list[Any]:
    """Widen the low and the high bfloat16 value of each lane of `bits` to two float32 vectors."""
    halves = builder.shl(bits, _INT_VECTOR(16)), builder.and_(bits, _INT_VECTOR(-1 << 16))
    return [builder.bitcast(half, _FLOAT_VECTOR) for half in halves]


def _emit_round_to_bfloat16(builder: Any, vector: Any) -> Any:
    """Round to nearest, ties to even. The result is in the low 16 bits of each lane."""
    bits = builder.bitcast(vector, _INT_VECTOR)
    is_odd = builder.and_(builder.lshr(bits, _INT_VECTOR(16)), _INT_VECTOR(1))
    rounding_bias = builder.add(is_odd, _INT_VECTOR(0x7FFF))
    return builder.lshr(builder.add(bits, rounding_bias), _INT_VECTOR(16))


@intrinsic(prefer_literal=True)
def allocate_zeros(_: Any, count: Any) -> Any:
    """Return a pointer to `count` float32 zeros on the stack. `count` must be a constant.

    LLVM promotes as many of them as it can to registers.
    """

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array_type = ir.ArrayType(_FLOAT_VECTOR, count.literal_value // LANES)
        array = cgutils.alloca_once(builder, array_type, zfill=True)
        return builder.bitcast(array, ir.FloatType().as_pointer())

    return types.CPointer(types.float32)(count), emit_ir


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    """Broadcast `scalar` to every lane."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = builder.insert_element(_FLOAT_VECTOR(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(vector, vector, _INT_VECTOR(0))

    return _VECTOR(types.float32), emit_ir


@intrinsic
def maximum(_: Any, first: Any, second: Any) -> Any:
    """Return the lane-wise maximum. A lane in which either operand is NaN takes `second`."""

    def emit_ir(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *operands), *operands)

    return _VECTOR(_VECTOR, _VECTOR), emit_ir


@intrinsic
def deinterleave(_: Any, first: Any, second: Any) -> Any:
    """Return the even lanes and the odd lanes of the concatenation of `first` and `second`."""

    def emit_ir(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        masks = (_INT_VECTOR(list(range(parity, PAIR_LANES, 2))) for parity in (0, 1))
        vectors = [builder.shuffle_vector(*operands, mask) for mask in masks]
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(_VECTOR, 2)(_VECTOR, _VECTOR), emit_ir


@intrinsic
def shift_to_exponent(_: Any, vector: Any) -> Any:
    """Shift the low mantissa bits of each lane into its exponent field."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], _INT_VECTOR)
        return builder.bitcast(builder.shl(bits, _INT_VECTOR(23)), _FLOAT_VECTOR)

    return _VECTOR(_VECTOR), emit_ir
