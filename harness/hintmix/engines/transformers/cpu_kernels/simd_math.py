"""Reductions, a matrix transpose and transcendental functions, built from `simd` intrinsics."""

from math import factorial, log
from typing import Any

from hintmix.engines.transformers.cpu_kernels.jit import inline_in_llvm
from hintmix.engines.transformers.cpu_kernels.simd import (
    LANES,
    PAIR_LANES,
    allocate_zeros,
    deinterleave,
    load_vector,
    maximum,
    shift_to_exponent,
    splat,
    store_vector,
)

MATRIX_SIZE = LANES * LANES
_LOG2_LANES = 4
# Taylor coefficients of 2 ** x, highest degree first. On [-1/2, 1/2] they reach float32 precision.
_EXP2_COEFFICIENTS = tuple(log(2) ** degree / factorial(degree) for degree in reversed(range(8)))
# Adding this rounds a float32 to an integer n, and leaves the biased exponent of 2 ** n in the low
# mantissa bits.
_ROUNDING_BIAS = 1.5 * 2**23 + 127


@inline_in_llvm
def reduce_sum(vector: Any) -> Any:
    """Return the sum of the lanes of `vector`, broadcast to every lane."""
    for _ in range(_LOG2_LANES):
        evens, odds = deinterleave(vector, vector)
        vector = evens + odds
    return vector


@inline_in_llvm
def reduce_max(vector: Any) -> Any:
    """Return the maximum of the lanes of `vector`, broadcast to every lane."""
    for _ in range(_LOG2_LANES):
        evens, odds = deinterleave(vector, vector)
        vector = maximum(evens, odds)
    return vector


@inline_in_llvm
def _deinterleave_matrix(source: Any, target: Any) -> None:
    """Write the even elements of `source` to the first half of `target`, and the odd ones after."""
    for index in range(LANES // 2):
        offset = index * PAIR_LANES
        evens, odds = deinterleave(load_vector(source, offset), load_vector(source, offset + LANES))
        store_vector(target, index * LANES, evens)
        store_vector(target, index * LANES + MATRIX_SIZE // 2, odds)


@inline_in_llvm
def transpose_matrix(matrix: Any) -> None:
    """Transpose the `LANES` x `LANES` float32 values at the pointer `matrix` in place."""
    buffer = allocate_zeros(MATRIX_SIZE)
    _deinterleave_matrix(matrix, buffer)
    _deinterleave_matrix(buffer, matrix)
    _deinterleave_matrix(matrix, buffer)
    _deinterleave_matrix(buffer, matrix)


@inline_in_llvm
def exp2(exponent: Any) -> Any:
    """Return `2 ** exponent` for exponents up to 127. The result is 0 at -127 and below."""
    exponent = maximum(splat(-127), exponent)
    rounded = exponent + splat(_ROUNDING_BIAS)
    fraction = exponent - (rounded - splat(_ROUNDING_BIAS))
    polynomial = splat(_EXP2_COEFFICIENTS[0])
    for coefficient in _EXP2_COEFFICIENTS[1:]:
        polynomial = polynomial * fraction + splat(coefficient)
    return polynomial * shift_to_exponent(rounded)


@inline_in_llvm
def tanh(vector: Any) -> Any:
    """Return the hyperbolic tangent of each lane, with an absolute error of about 1e-7."""
    negated_exponent = maximum(splat(-64), vector * splat(-2 / log(2)))
    exponential = exp2(splat(0) - negated_exponent)
    return splat(1) - splat(2) / (exponential + splat(1))
