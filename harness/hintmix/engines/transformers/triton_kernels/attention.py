"""Attention for a whole pass in one launch, straight from the slot cache.

A program takes a tile of consecutive tokens, of any sequences, and one KV head. Its *columns* are
the whole context of the tile's first token, followed by the entries that the other tokens add (see
`prefix_tree`). So it reads every slot once, however many of its tokens share it.

A pass with too few tiles to fill the GPU splits each tile's columns among several programs. The
last of them to finish merges their results, always in the same order.
"""

from functools import cache
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from hintmix.engines.transformers.triton_kernels.prefix_tree import (
    ENTRY_END,
    MAX_TILE_TOKENS,
    POSITION,
    SHARED_LENGTH,
    TABLE_OFFSET,
    PrefixTree,
)

_LOG2_E = tl.constexpr(1.4426950408889634)
_MIN_BLOCKS_PER_SPLIT = tl.constexpr(4)
_MAX_SPLIT_COUNT = 16
# Columns are split until the grid has about this many programs: a few for each multiprocessor.
_TARGET_PROGRAM_COUNT = 1024
_MIN_DOT_SIZE = 16


class TileConfig(NamedTuple):
    row_count: int
    """Rows are (token, query head) pairs."""
    column_count: int
    warp_count: int
    stage_count: int


class SplitWorkspace(NamedTuple):
    partial_results: torch.Tensor
    arrival_counts: torch.Tensor
    """For each (tile, KV head), how many of its splits have finished. Zero between launches."""


def allocate_workspace(value_dim: int, device: torch.device) -> SplitWorkspace:
    """Allocate the buffers in which `compute_attention` merges split results."""
    size = _TARGET_PROGRAM_COUNT * MAX_TILE_TOKENS * (_round_dim(value_dim) + 2)
    return SplitWorkspace(
        torch.empty(size, dtype=torch.float32, device=device),
        torch.zeros(_TARGET_PROGRAM_COUNT, dtype=torch.int32, device=device),
    )


@cache
def choose_tile_config(head_dim: int, dtype: torch.dtype) -> TileConfig:
    """Every choice fits the 99 kB of shared memory that a block gets on any card since Ampere."""
    row_bytes = _round_dim(head_dim) * dtype.itemsize
    if dtype == torch.float32 or row_bytes > 512:
        return TileConfig(16, 16 if row_bytes > 512 else 32, 4, 1)
    # A third stage prefetches the slot indices, on which the loads of keys and values depend.
    return TileConfig(64, 32, 4, 2) if row_bytes > 256 else TileConfig(64, 64, 4, 3)


def compute_attention(
    query: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    tree: PrefixTree,
    workspace: SplitWorkspace,
    scale: float,
    window: int,
    softcap: float,
) -> torch.Tensor:
    """Return the attention output for `query`, which is (token, head, dim) with a dense `dim`.

    `keys` and `values` are (KV head, slot, dim), and already hold this pass's tokens.
    """
    token_count, head_count, head_dim = query.shape
    kv_head_count, slot_count, value_dim = values.shape
    group_size = head_count // kv_head_count
    config = choose_tile_config(max(head_dim, value_dim), query.dtype)
    row_count = max(config.row_count, _round_dim(group_size))
    tile_count = -(-token_count // (row_count // group_size))
    split_count = _TARGET_PROGRAM_COUNT // (tile_count * kv_head_count)
    output = query.new_empty((token_count, head_count, value_dim))
    attention_kernel[tile_count, kv_head_count, min(max(split_count, 1), _MAX_SPLIT_COUNT)](
        query,
        keys,
        values,
        output,
        *tree,
        *workspace,
        token_count,
        slot_count,
        query.stride(0),
        query.stride(1),
        scale,
        GROUP_SIZE=group_size,
        HEAD_DIM=head_dim,
        VALUE_DIM=value_dim,
        WINDOW=window,
        SOFTCAP=softcap,
        BLOCK_M=row_count,
        BLOCK_N=config.column_count,
        BLOCK_D=_round_dim(head_dim),
        BLOCK_DV=_round_dim(value_dim),
        num_warps=config.warp_count,
        num_stages=config.stage_count,
    )
    return output


def _round_dim(size: int) -> int:
    return max(_MIN_DOT_SIZE, 1 << (size - 1).bit_length())


@triton.jit
def _load_rows(
    base: tl.tensor, offsets: tl.tensor, DIM: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tensor:
    dims = tl.arange(0, BLOCK)[None, :]
    if DIM == BLOCK:
        rows = tl.load(base + offsets[:, None] + dims)
    else:
        rows = tl.load(base + offsets[:, None] + dims, dims < DIM, 0.0)
    return rows


@triton.jit
def _compute_scores(
    query: tl.tensor, key: tl.tensor, scale: tl.tensor, SOFTCAP: tl.constexpr
) -> tl.tensor:
    """Return scores in base 2. float32 inputs are not rounded to TF32."""
    scores = tl.dot(query, tl.trans(key), input_precision="ieee")
    if SOFTCAP > 0:
        growth = tl.exp2(tl.minimum(scores * (scale * (2 * _LOG2_E / SOFTCAP)), 64.0))
        scores = (1 - 2 / (growth + 1)) * (SOFTCAP * _LOG2_E)
    else:
        scores *= scale * _LOG2_E
    return scores


@triton.jit
def _accumulate(
    total: tl.tensor, row_max: tl.tensor, row_sum: tl.tensor, scores: tl.tensor, value: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Take one step of the online softmax."""
    new_max = tl.maximum(row_max, tl.max(scores, axis=1))
    weights, rescale = tl.exp2(scores - new_max[:, None]), tl.exp2(row_max - new_max)
    total = tl.dot(weights.to(value.dtype), value, total * rescale[:, None], input_precision="ieee")
    return total, new_max, row_sum * rescale + tl.sum(weights, axis=1)


@triton.jit(do_not_specialize=["token_count", "slot_count"])
def attention_kernel(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    output: tl.tensor,
    slot_table: tl.tensor,
    tokens: tl.tensor,
    entry_slots: tl.tensor,
    entry_positions: tl.tensor,
    entry_end_tokens: tl.tensor,
    partial_results: tl.tensor,
    arrival_counts: tl.tensor,
    token_count: tl.tensor,
    slot_count: tl.tensor,
    token_stride: tl.tensor,
    head_stride: tl.tensor,
    scale: tl.tensor,
    GROUP_SIZE: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    VALUE_DIM: tl.constexpr,
    WINDOW: tl.constexpr,
    SOFTCAP: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
    BLOCK_DV: tl.constexpr,
) -> None:
    tile, kv_head, split = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    rows = tl.arange(0, BLOCK_M)
    first_token = tile * (BLOCK_M // GROUP_SIZE)
    last_token = tl.minimum(first_token + BLOCK_M // GROUP_SIZE, token_count) - 1
    # Padding rows repeat the last token, and are not stored.
    is_valid = first_token + rows // GROUP_SIZE <= last_token
    token = tl.minimum(first_token + rows // GROUP_SIZE, last_token)
    head = kv_head * GROUP_SIZE + rows % GROUP_SIZE

    # Columns below `path_length` are positions of the first token's context; the rest are entries.
    path_length = tl.load(tokens + POSITION * token_count + first_token) + 1
    path_slots = slot_table + tl.load(tokens + TABLE_OFFSET * token_count + first_token)
    entry_offset = tl.load(tokens + ENTRY_END * token_count + first_token) - path_length
    column_count = tl.load(tokens + ENTRY_END * token_count + last_token) - entry_offset
    start = 0
    if WINDOW > 0:
        window_start = tl.maximum(tl.load(tokens + POSITION * token_count + token) + 1 - WINDOW, 0)
        start = tl.min(window_start)

    block_count = tl.cdiv(column_count - start, BLOCK_N)
    split_blocks = tl.maximum(tl.cdiv(block_count, tl.num_programs(2)), _MIN_BLOCKS_PER_SPLIT)
    split_count = tl.cdiv(block_count, split_blocks)
    if split >= split_count:
        return
    start += split * split_blocks * BLOCK_N
    end = tl.minimum(start + split_blocks * BLOCK_N, column_count)

    # A row sees as much of the path as it and all the rows before it share.
    row_end = tl.load(tokens + ENTRY_END * token_count + token) - entry_offset
    shared_length = tl.load(tokens + SHARED_LENGTH * token_count + token)
    is_between = (token[None, :] > first_token) & (token[None, :] <= token[:, None])
    row_path_end = tl.min(tl.where(is_between, shared_length[None, :], path_length), axis=1)
    unmasked_end = tl.min(row_path_end)
    if WINDOW > 0:
        unmasked_end = tl.where(tl.max(window_start) > 0, 0, unmasked_end)
    unmasked_end = tl.maximum(tl.minimum(unmasked_end, end) - start, 0) // BLOCK_N * BLOCK_N + start

    query_offsets = token.to(tl.int64) * token_stride + head.to(tl.int64) * head_stride
    query = _load_rows(queries, query_offsets, HEAD_DIM, BLOCK_D)
    keys += kv_head.to(tl.int64) * slot_count * HEAD_DIM
    values += kv_head.to(tl.int64) * slot_count * VALUE_DIM
    total = tl.zeros((BLOCK_M, BLOCK_DV), tl.float32)
    # Finite, so that a row with no visible column in a block gets weights of 0 and not NaN.
    row_max, row_sum = tl.full((BLOCK_M,), -1e30, tl.float32), tl.zeros((BLOCK_M,), tl.float32)

    for offset in range(start, unmasked_end, BLOCK_N):
        slots = tl.load(path_slots + offset + tl.arange(0, BLOCK_N))
        key = _load_rows(keys, slots * HEAD_DIM, HEAD_DIM, BLOCK_D)
        scores = _compute_scores(query, key, scale, SOFTCAP)
        value = _load_rows(values, slots * VALUE_DIM, VALUE_DIM, BLOCK_DV)
        total, row_max, row_sum = _accumulate(total, row_max, row_sum, scores, value)

    for offset in range(unmasked_end, end, BLOCK_N):
        columns = offset + tl.arange(0, BLOCK_N)
        # Padding columns repeat the last one: an unwritten slot may hold NaN.
        clamped = tl.minimum(columns, column_count - 1)
        is_entry, entries = clamped >= path_length, entry_offset + clamped
        slots = tl.load(tl.where(is_entry, entry_slots + entries, path_slots + clamped))
        key = _load_rows(keys, slots * HEAD_DIM, HEAD_DIM, BLOCK_D)
        scores = _compute_scores(query, key, scale, SOFTCAP)
        end_tokens = tl.load(entry_end_tokens + entries, is_entry, token_count)
        row_limit = tl.where(is_entry[None, :], row_end[:, None], row_path_end[:, None])
        is_visible = (columns[None, :] < row_limit) & (token[:, None] < end_tokens[None, :])
        if WINDOW > 0:
            positions = tl.load(entry_positions + entries, is_entry, clamped)
            is_visible &= positions[None, :] >= window_start[:, None]
        scores = tl.where(is_visible, scores, float("-inf"))
        value = _load_rows(values, slots * VALUE_DIM, VALUE_DIM, BLOCK_DV)
        total, row_max, row_sum = _accumulate(total, row_max, row_sum, scores, value)

    dims = tl.arange(0, BLOCK_DV)[None, :]
    if split_count > 1:
        # A partial result is `total`, then `row_max`, then `row_sum`.
        tile_index = tile * tl.num_programs(1) + kv_head
        partial_results += tile_index * tl.num_programs(2) * (BLOCK_M * (BLOCK_DV + 2))
        total_offsets = rows[:, None] * BLOCK_DV + dims
        max_offsets, sum_offsets = BLOCK_M * BLOCK_DV + rows, BLOCK_M * (BLOCK_DV + 1) + rows
        partial = partial_results + split * (BLOCK_M * (BLOCK_DV + 2))
        tl.store(partial + total_offsets, total, is_valid[:, None])
        tl.store(partial + max_offsets, row_max)
        tl.store(partial + sum_offsets, row_sum)
        # Every thread's stores must precede the release that one thread performs.
        tl.debug_barrier()
        if tl.atomic_add(arrival_counts + tile_index, 1, sem="acq_rel") < split_count - 1:
            return
        tl.store(arrival_counts + tile_index, 0)
        total, row_sum = tl.zeros_like(total), tl.zeros_like(row_sum)
        row_max = tl.full((BLOCK_M,), -1e30, tl.float32)
        for index in range(split_count):
            # ".cg" bypasses the L1 cache, which other multiprocessors' stores do not update.
            partial = partial_results + index * (BLOCK_M * (BLOCK_DV + 2))
            other = tl.load(partial + total_offsets, is_valid[:, None], 0.0, cache_modifier=".cg")
            other_max = tl.load(partial + max_offsets, cache_modifier=".cg")
            other_sum = tl.load(partial + sum_offsets, cache_modifier=".cg")
            new_max = tl.maximum(row_max, other_max)
            rescale, other_scale = tl.exp2(row_max - new_max), tl.exp2(other_max - new_max)
            total = total * rescale[:, None] + other * other_scale[:, None]
            row_max, row_sum = new_max, row_sum * rescale + other_sum * other_scale

    output_rows = token.to(tl.int64) * (tl.num_programs(1) * GROUP_SIZE) + head
    is_stored = is_valid[:, None] & (dims < VALUE_DIM)
    tl.store(output + output_rows[:, None] * VALUE_DIM + dims, total / row_sum[:, None], is_stored)
