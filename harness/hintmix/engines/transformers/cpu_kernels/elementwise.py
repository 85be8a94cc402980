"""Kernels that process each token's row independently, in one pass over memory."""

from functools import cache
from typing import Any

from numba import prange

from hintmix.engines.transformers.cpu_kernels.jit import Kernel, compile_kernel
from hintmix.engines.transformers.cpu_kernels.simd import (
    LANES,
    PAIR_LANES,
    allocate_zeros,
    load_pair,
    load_vector,
    make_pointer,
    splat,
    store_pair,
    store_vector,
)
from hintmix.engines.transformers.cpu_kernels.simd_math import reduce_sum


@cache
def get_store_kv_cache_kernel(element_type: Any) -> Kernel:
    """Return the kernel that scatters keys or values of `element_type` into the KV cache."""

    def store_kv_cache(
        addresses: tuple[int, int], token_stride: int, cache_shape: tuple[int, int, int], slots: Any
    ) -> None:
        """`addresses` point to the rows, (token, head, dim), and the cache, (head, slot, dim)."""
        head_count, slot_count, head_dim = cache_shape
        for token in prange(len(slots)):
            rows = make_pointer(addresses[0], element_type)
            kv_buffer = make_pointer(addresses[1], element_type)
            for head in range(head_count):
                for dim in range(0, head_dim, PAIR_LANES):
                    first, second = load_pair(rows, token * token_stride + head * head_dim + dim)
                    cache_offset = (head * slot_count + slots[token]) * head_dim + dim
                    store_pair(kv_buffer, cache_offset, first, second)

    return compile_kernel(store_kv_cache, element_type)


@cache
def get_rms_norm_kernel(element_type: Any) -> Kernel:
    """Return the kernel that applies an RMS norm to contiguous rows of `element_type`."""

    def apply_rms_norm(
        addresses: tuple[int, int, int], row_count: int, width: int, epsilon: float
    ) -> None:
        """`addresses` point to the rows, the weight and the output."""
        for row in prange(row_count):
            rows = make_pointer(addresses[0], element_type)
            weight = make_pointer(addresses[1], element_type)
            output = make_pointer(addresses[2], element_type)
            square_sums = allocate_zeros(LANES)
            for offset in range(row * width, (row + 1) * width, PAIR_LANES):
                first, second = load_pair(rows, offset)
                squares = first * first + second * second
                store_vector(square_sums, 0, load_vector(square_sums, 0) + squares)
            store_vector(square_sums, 0, reduce_sum(load_vector(square_sums, 0)))
            scale = splat((square_sums[0] / width + epsilon) ** -0.5)
            for column in range(0, width, PAIR_LANES):
                offset = row * width + column
                first, second = load_pair(rows, offset)
                weights = load_pair(weight, column)
                store_pair(output, offset, first * scale * weights[0], second * scale * weights[1])

    return compile_kernel(apply_rms_norm, element_type)


@cache
def get_rotary_embedding_kernel(element_type: Any) -> Kernel:
    """Return the kernel that applies rotary embeddings in place to heads of `element_type`."""

    def apply_rotary_embedding(
        addresses: tuple[int, int, int], token_stride: int, shape: tuple[int, int, int]
    ) -> None:
        """`addresses` point to the heads, (token, head, dim), then to cos and sin, (token, dim)."""
        token_count, head_count, head_dim = shape
        half_dim = head_dim // 2
        for token in prange(token_count):
            heads = make_pointer(addresses[0], element_type)
            start = token * token_stride
            for dim in range(0, half_dim, PAIR_LANES):
                cos = load_pair(make_pointer(addresses[1], element_type), token * head_dim + dim)
                sin = load_pair(make_pointer(addresses[2], element_type), token * head_dim + dim)
                for offset in range(start + dim, start + head_count * head_dim, head_dim):
                    low, high = load_pair(heads, offset), load_pair(heads, offset + half_dim)
                    store_pair(
                        heads,
                        offset,
                        low[0] * cos[0] - high[0] * sin[0],
                        low[1] * cos[1] - high[1] * sin[1],
                    )
                    store_pair(
                        heads,
                        offset + half_dim,
                        high[0] * cos[0] + low[0] * sin[0],
                        high[1] * cos[1] + low[1] * sin[1],
                    )

    return compile_kernel(apply_rotary_embedding, element_type)
