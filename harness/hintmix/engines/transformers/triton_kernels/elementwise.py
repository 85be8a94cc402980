"""The steps of a fused layer between its matrix products, each in one pass over memory.

All tensors are contiguous. Arithmetic is in float32.
"""

import torch
import triton
import triton.language as tl

_ELEMENTS_PER_PROGRAM = 4096


def apply_rms_norm(rows: torch.Tensor, weight: torch.Tensor, epsilon: float) -> torch.Tensor:
    """Return the RMS norm of each of `rows`, multiplied by `weight`."""
    (row_count, width), output = rows.shape, torch.empty_like(rows)
    block_width = _round_to_power_of_two(width)
    block_rows = max(1, _ELEMENTS_PER_PROGRAM // block_width)
    rms_norm_kernel[(-(-row_count // block_rows),)](
        rows, weight, output, row_count, epsilon, width, block_rows, block_width, num_warps=8
    )
    return output


def apply_swiglu(gate_up: torch.Tensor) -> torch.Tensor:
    """Return `silu(gate) * up`, where the two are the halves of each row of `gate_up`."""
    output = gate_up.new_empty((len(gate_up), gate_up.shape[1] // 2))
    swiglu_kernel[(-(-output.numel() // _ELEMENTS_PER_PROGRAM),)](
        gate_up, output, len(output), output.shape[1], _ELEMENTS_PER_PROGRAM, num_warps=8
    )
    return output


def apply_rotary_and_store(
    qkv: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    slots: torch.Tensor,
    cos_sin: torch.Tensor | None,
    norm_weights: torch.Tensor | None,
    norm_epsilon: float,
) -> None:
    """Normalize and rotate the query and key heads of `qkv`, which is (token, head, dim).

    Queries stay in `qkv`. Keys and values go to each token's slot in the cache.
    """
    (token_count, total_heads, head_dim), (kv_head_count, slot_count, _) = qkv.shape, keys.shape
    block_half = _round_to_power_of_two(head_dim // 2)
    block_rows = max(1, _ELEMENTS_PER_PROGRAM // (2 * block_half))
    rotary_and_store_kernel[(-(-token_count * total_heads // block_rows),)](
        qkv,
        keys,
        values,
        slots,
        cos_sin,
        norm_weights,
        token_count,
        slot_count,
        norm_epsilon,
        HEAD_COUNT=total_heads - 2 * kv_head_count,
        KV_HEAD_COUNT=kv_head_count,
        HEAD_DIM=head_dim,
        BLOCK_ROWS=block_rows,
        BLOCK_HALF=block_half,
        num_warps=8,
    )


def _round_to_power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


@triton.jit(do_not_specialize=["row_count"])
def rms_norm_kernel(
    source: tl.tensor,
    weight: tl.tensor,
    output: tl.tensor,
    row_count: tl.tensor,
    epsilon: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    columns = tl.arange(0, BLOCK_WIDTH)[None, :]
    offsets, is_valid = rows * WIDTH + columns, (rows < row_count) & (columns < WIDTH)
    block = tl.load(source + offsets, is_valid, 0.0).to(tl.float32)
    block *= tl.rsqrt(tl.sum(block * block, axis=1) / WIDTH + epsilon)[:, None]
    block *= tl.load(weight + columns, columns < WIDTH).to(tl.float32)
    tl.store(output + offsets, block, is_valid)


@triton.jit(do_not_specialize=["row_count"])
def swiglu_kernel(
    gate_up: tl.tensor,
    output: tl.tensor,
    row_count: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    rows = offsets // WIDTH
    gates, is_valid = gate_up + offsets + rows * WIDTH, rows < row_count
    gate = tl.load(gates, is_valid, 0.0).to(tl.float32)
    up = tl.load(gates + WIDTH, is_valid, 0.0).to(tl.float32)
    tl.store(output + offsets, gate * tl.sigmoid(gate) * up, is_valid)


@triton.jit(do_not_specialize=["slots", "token_count", "slot_count"])
def rotary_and_store_kernel(
    qkv: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    slots: tl.tensor,
    cos_sin: tl.tensor,
    norm_weights: tl.tensor,
    token_count: tl.tensor,
    slot_count: tl.tensor,
    norm_epsilon: tl.tensor,
    HEAD_COUNT: tl.constexpr,
    KV_HEAD_COUNT: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_HALF: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    token, head = rows // (HEAD_COUNT + 2 * KV_HEAD_COUNT), rows % (HEAD_COUNT + 2 * KV_HEAD_COUNT)
    dims = tl.arange(0, BLOCK_HALF)[None, :]
    is_valid = (token < token_count) & (dims < HEAD_DIM // 2)
    is_query, is_value = head < HEAD_COUNT, head >= HEAD_COUNT + KV_HEAD_COUNT
    source = qkv + rows.to(tl.int64) * HEAD_DIM + dims
    raw_low = tl.load(source, is_valid, 0.0)
    raw_high = tl.load(source + HEAD_DIM // 2, is_valid, 0.0)

    low, high = raw_low.to(tl.float32), raw_high.to(tl.float32)
    if norm_weights is not None:
        scale = tl.rsqrt(tl.sum(low * low + high * high, axis=1) / HEAD_DIM + norm_epsilon)[:, None]
        weights = norm_weights + tl.where(is_query, 0, 1) * HEAD_DIM + dims
        low *= scale * tl.load(weights, is_valid, 0.0).to(tl.float32)
        high *= scale * tl.load(weights + HEAD_DIM // 2, is_valid, 0.0).to(tl.float32)
    if cos_sin is not None:
        cos = tl.load(cos_sin + token * HEAD_DIM + dims, is_valid, 0.0).to(tl.float32)
        sin = tl.load(cos_sin + (token_count + token) * HEAD_DIM + dims, is_valid, 0.0)
        low, high = low * cos - high * sin.to(tl.float32), high * cos + low * sin.to(tl.float32)

    tl.store(source, low, is_valid & is_query)
    tl.store(source + HEAD_DIM // 2, high, is_valid & is_query)
    kv_head = (head - HEAD_COUNT - tl.where(is_value, KV_HEAD_COUNT, 0)).to(tl.int64)
    slot = tl.load(slots + token, token < token_count, 0)
    offsets = (kv_head * slot_count + slot) * HEAD_DIM + dims
    tl.store(keys + offsets, low, is_valid & ~is_query & ~is_value)
    tl.store(keys + offsets + HEAD_DIM // 2, high, is_valid & ~is_query & ~is_value)
    tl.store(values + offsets, raw_low, is_valid & is_value)
    tl.store(values + offsets + HEAD_DIM // 2, raw_high, is_valid & is_value)
