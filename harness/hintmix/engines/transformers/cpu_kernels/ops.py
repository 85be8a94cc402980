"""Calls the kernels on torch tensors. Nothing is validated: call `supports_tensors` first."""

import numba
import numpy as np
import torch
from numpy.typing import NDArray

from hintmix.engines.transformers.cpu_kernels.attention import get_attention_kernel
from hintmix.engines.transformers.cpu_kernels.elementwise import (
    get_rms_norm_kernel,
    get_rotary_embedding_kernel,
    get_store_kv_cache_kernel,
)
from hintmix.engines.transformers.cpu_kernels.simd import PAIR_LANES
from hintmix.engines.transformers.kv_cache import Slots

# Numba has no bfloat16, so the kernels address it as int16.
_ELEMENT_TYPES = {torch.float32: np.float32, torch.bfloat16: np.int16}


def supports_tensors(first: torch.Tensor, *others: torch.Tensor, part_count: int = 1) -> bool:
    """Return whether the tensors are on the CPU, with one supported dtype and last dimension.

    Each of the `part_count` equal parts of that dimension must be a multiple of `PAIR_LANES`.
    """
    dtype, width = first.dtype, first.shape[-1]
    return (
        first.is_cpu
        and dtype in _ELEMENT_TYPES
        and width % (part_count * PAIR_LANES) == 0
        and all(
            other.is_cpu and other.dtype == dtype and other.shape[-1] == width for other in others
        )
    )


def match_torch_thread_count() -> None:
    """Limit the kernels that the calling thread launches to torch's thread count.

    By default Numba uses every core, regardless of the process's allocation.
    """
    thread_count = torch.get_num_threads()
    numba.set_num_threads(min(thread_count, vars(numba.config)["NUMBA_NUM_THREADS"]))
    # Numba's first call resets the OpenMP setting that both libraries use.
    if torch.get_num_threads() != thread_count:
        torch.set_num_threads(thread_count)


def _make_heads_contiguous(heads: torch.Tensor) -> torch.Tensor:
    """Copy `heads`, (token, head, dim), unless its last two dimensions are contiguous."""
    return heads if heads.stride()[1:] == (heads.shape[2], 1) else heads.contiguous()


def _get_addresses(*tensors: torch.Tensor) -> tuple[int, ...]:
    return tuple(map(torch.Tensor.data_ptr, tensors))


def store_kv_cache(heads: torch.Tensor, slots: Slots, kv_buffer: torch.Tensor) -> None:
    """Copy `heads`, (token, head, dim), to `slots` in `kv_buffer`, (head, slot, dim)."""
    heads = _make_heads_contiguous(heads)
    kernel = get_store_kv_cache_kernel(_ELEMENT_TYPES[heads.dtype])
    kernel(_get_addresses(heads, kv_buffer), heads.stride(0), tuple(kv_buffer.shape), slots)


def compute_attention(
    query: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    slot_table: Slots,
    kv_ranges: NDArray[np.int64],
    scale: float,
    window: int = 0,
    softcap: float = 0.0,
) -> torch.Tensor:
    """Return the attention output, which like `query` is (token, head, dim).

    `keys` and `values` are (KV head, slot, dim). `kv_ranges` has three offsets into `slot_table`
    for each token: the start of its context, the end of its context, and the end of its sequence.
    `scale`, `window` and `softcap` are as in `LayerSpec`.
    """
    query, output = _make_heads_contiguous(query), query.new_empty(query.shape)
    kv_head_count, slot_count, head_dim = keys.shape
    group_size = query.shape[1] // kv_head_count
    kernel = get_attention_kernel(_ELEMENT_TYPES[query.dtype], group_size, head_dim)
    kernel(
        _get_addresses(query, keys, values, output),
        query.stride(0),
        kv_head_count,
        slot_count,
        slot_table,
        kv_ranges,
        float(scale),
        window,
        float(softcap),
        torch.get_num_threads(),
    )
    return output


def apply_rms_norm(rows: torch.Tensor, weight: torch.Tensor, epsilon: float) -> torch.Tensor:
    """Return the RMS norm of `rows` over their last dimension, multiplied by `weight`."""
    rows, output, width = rows.contiguous(), rows.new_empty(rows.shape), rows.shape[-1]
    kernel = get_rms_norm_kernel(_ELEMENT_TYPES[rows.dtype])
    kernel(_get_addresses(rows, weight, output), rows.numel() // width, width, epsilon)
    return output


def apply_rotary_embedding(
    heads: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor
) -> torch.Tensor:
    """Return `heads`, (token, head, dim), rotated by `cos` and `sin`. May overwrite `heads`."""
    heads, cos, sin = _make_heads_contiguous(heads), cos.contiguous(), sin.contiguous()
    kernel = get_rotary_embedding_kernel(_ELEMENT_TYPES[heads.dtype])
    kernel(_get_addresses(heads, cos, sin), heads.stride(0), tuple(heads.shape))
    return heads
