"""Attention that reads non-contiguous KV cache slots in place, and accumulates in float32.

Queries and keys are addressed in 32-bit *words*, each one float32 or two bfloat16 elements. A
*column* is an index into the keys that a token attends to.
"""

from functools import cache
from math import log
from typing import Any

import numpy as np
from numba import prange

from hintmix.engines.transformers.cpu_kernels.jit import (
    Kernel,
    compile_kernel,
    inline_in_llvm,
    inline_in_numba,
)
from hintmix.engines.transformers.cpu_kernels.simd import (
    LANES,
    PAIR_LANES,
    add_products,
    allocate_zeros,
    load_pair,
    load_vector,
    make_pointer,
    maximum,
    splat,
    store_pair,
    store_vector,
)
from hintmix.engines.transformers.cpu_kernels.simd_math import (
    MATRIX_SIZE,
    exp2,
    reduce_max,
    reduce_sum,
    tanh,
    transpose_matrix,
)

# Keys scored together. This gives enough independent accumulators to fill the CPU's pipeline.
_TILE_WIDTH = 4 * LANES
# Threads take chunks of (KV head, token) tasks round-robin, since adjacent tasks cost the same.
_MAX_CHUNK_SIZE = 32
_CACHE_LINE_BYTES = 64


@inline_in_llvm
def _make_aligned_pointer(array: Any) -> Any:
    """Return a float32 pointer to the first cache line boundary in `array`."""
    padding = np.intp(-array.ctypes.data % _CACHE_LINE_BYTES)
    return make_pointer(array.ctypes.data + padding, np.float32)


@inline_in_numba
def _transpose_keys(
    keys: Any,
    word_count: int,
    head_offset: int,
    slots: Any,
    column_count: int,
    cached_key_indices: Any,
    transposed_keys: Any,
) -> None:
    """Transpose the keys at `slots` into `transposed_keys`, one key per SIMD lane.

    The result is (tile, word, column in the tile). Skips each block of `LANES` keys whose indices,
    `head_offset + slot`, already match `cached_key_indices`, and updates that array.
    """
    for block_start in range(0, column_count, LANES):
        has_changed = False
        for column in range(block_start, block_start + LANES):
            key_index = head_offset + slots[np.uintp(min(column, len(slots) - 1))]
            has_changed |= cached_key_indices[np.uintp(column)] != key_index
            cached_key_indices[np.uintp(column)] = key_index
        if not has_changed:
            continue
        offset = block_start // _TILE_WIDTH * _TILE_WIDTH * word_count + block_start % _TILE_WIDTH
        for word in range(0, word_count, LANES):
            matrix = allocate_zeros(MATRIX_SIZE)
            for lane in range(LANES):
                key_offset = cached_key_indices[np.uintp(block_start + lane)] * word_count + word
                store_vector(matrix, lane * LANES, load_vector(keys, key_offset))
            transpose_matrix(matrix)
            for lane in range(LANES):
                vector = load_vector(matrix, lane * LANES)
                store_vector(transposed_keys, offset + (word + lane) * _TILE_WIDTH, vector)


@inline_in_llvm
def _compute_softmax_weights(scores: Any, start: int, length: int) -> Any:
    """Replace `length` base-2 scores from `start` with unnormalized weights; return their sum."""
    store_vector(scores, start + length, splat(-np.inf))
    max_score, weight_sum = splat(-np.inf), splat(0)
    for offset in range(start, start + length, LANES):
        max_score = maximum(max_score, load_vector(scores, offset))
    max_score = reduce_max(max_score)
    for offset in range(start, start + length, LANES):
        weights = exp2(load_vector(scores, offset) - max_score)
        store_vector(scores, offset, weights)
        weight_sum = weight_sum + weights
    return reduce_sum(weight_sum)


@inline_in_llvm
def _apply_softcap(scores: Any, start: int, length: int, softcap: float) -> None:
    for offset in range(start, start + length, LANES):
        capped = tanh(load_vector(scores, offset) * splat(1 / softcap)) * splat(softcap)
        store_vector(scores, offset, capped)


@inline_in_llvm
def _add_weighted_value(
    sums: Any, sum_offset: int, weight: Any, values: Any, value_offset: int, head_dim: int
) -> None:
    """Add `weight` times the `head_dim` elements at `value_offset` to those at `sum_offset`."""
    for dim in range(0, head_dim, PAIR_LANES):
        first, second = load_pair(sums, sum_offset + dim)
        value = load_pair(values, value_offset + dim)
        store_pair(sums, sum_offset + dim, first + weight * value[0], second + weight * value[1])


@cache
def get_attention_kernel(element_type: Any, group_size: int, head_dim: int) -> Kernel:
    """Return the attention kernel for `group_size` query heads per KV head."""
    output_size, score_tile_size = group_size * head_dim, group_size * _TILE_WIDTH
    word_count = head_dim * np.dtype(element_type).itemsize // 4

    def compute_attention(
        addresses: tuple[int, int, int, int],
        query_stride: int,
        kv_head_count: int,
        slot_count: int,
        slot_table: Any,
        kv_ranges: Any,
        scale: float,
        window: int,
        softcap: float,
        thread_count: int,
    ) -> None:
        """`addresses` point to the queries, keys, values and output of `ops.compute_attention`."""
        token_count, row_stride = len(kv_ranges), 0
        for token in range(token_count):
            context_length = kv_ranges[token, 1] - kv_ranges[token, 0]
            row_stride = max(row_stride, (context_length // _TILE_WIDTH + 2) * _TILE_WIDTH)
        # Each thread caches its last transposed keys, because adjacent tokens share most of them.
        buffer_size = (word_count + group_size) * row_stride + LANES
        thread_buffers = np.empty((thread_count, buffer_size), np.float32)
        thread_key_indices = np.full((thread_count, row_stride), -1)
        chunk_size = max(1, min(_MAX_CHUNK_SIZE, kv_head_count * token_count // (8 * thread_count)))
        for thread in prange(thread_count):
            queries = make_pointer(addresses[0], np.float32)
            keys = make_pointer(addresses[1], np.float32)
            values = make_pointer(addresses[2], element_type)
            output = make_pointer(addresses[3], element_type)
            transposed_keys = _make_aligned_pointer(thread_buffers[thread])
            scores = _make_aligned_pointer(thread_buffers[thread, word_count * row_stride :])
            key_indices, weight_sums = thread_key_indices[thread], allocate_zeros(score_tile_size)
            for task in range(kv_head_count * token_count):
                if task // chunk_size % thread_count != thread:
                    continue
                kv_head, token = divmod(task, token_count)
                start, length = kv_ranges[token, 0], kv_ranges[token, 1] - kv_ranges[token, 0]
                # Only full tiles before the window are skipped; the remainder is masked below. So
                # adjacent tokens still find their keys in the same lanes.
                excluded_count = max(0, length - window) if window else 0
                skipped_count = excluded_count // _TILE_WIDTH * _TILE_WIDTH
                masked_count = excluded_count % _TILE_WIDTH
                start, length = start + skipped_count, length - skipped_count
                slots, head_offset = slot_table[start : kv_ranges[token, 2]], kv_head * slot_count
                _transpose_keys(
                    keys, word_count, head_offset, slots, length, key_indices, transposed_keys
                )

                query_offset = token * query_stride * word_count // head_dim
                query_offset += kv_head * group_size * word_count
                for tile_start in range(0, length, _TILE_WIDTH):
                    dot_products = allocate_zeros(score_tile_size)
                    for word in range(word_count):
                        key_offset = tile_start * word_count + word * _TILE_WIDTH
                        for row in range(group_size):
                            query = splat(queries[query_offset + row * word_count + word])
                            for lane in range(0, _TILE_WIDTH, LANES):
                                key = load_vector(transposed_keys, key_offset + lane)
                                offset = row * _TILE_WIDTH + lane
                                total = load_vector(dot_products, offset)
                                total = add_products(total, query, key, element_type)
                                store_vector(dot_products, offset, total)
                    for row in range(group_size):
                        for lane in range(0, _TILE_WIDTH, LANES):
                            dot_product = load_vector(dot_products, row * _TILE_WIDTH + lane)
                            score = dot_product * splat(scale / log(2))
                            store_vector(scores, row * row_stride + tile_start + lane, score)
                for row in range(group_size):
                    if softcap:
                        _apply_softcap(scores, row * row_stride, length, softcap / log(2))
                    for column in range(masked_count):
                        scores[row * row_stride + column] = -np.inf
                    weight_sum = _compute_softmax_weights(scores, row * row_stride, length)
                    store_vector(weight_sums, row * LANES, weight_sum)

                value_sums = allocate_zeros(output_size)
                for column in range(length):
                    value_offset = key_indices[np.uintp(column)] * head_dim
                    for row in range(group_size):
                        weight = splat(scores[row * row_stride + column])
                        _add_weighted_value(
                            value_sums, row * head_dim, weight, values, value_offset, head_dim
                        )
                output_offset = (token * kv_head_count + kv_head) * output_size
                for offset in range(0, output_size, PAIR_LANES):
                    first, second = load_pair(value_sums, offset)
                    divisor = load_vector(weight_sums, offset // head_dim * LANES)
                    store_pair(output, output_offset + offset, first / divisor, second / divisor)

    return compile_kernel(compute_attention, element_type, group_size, head_dim)
