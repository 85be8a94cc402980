"""Flattens the contexts of a pass's tokens into one list, once for all the layers.

Each token adds an *entry* for every slot of its context that the previous token's context lacks.
That lists the prefix tree in depth-first order, so the tokens that can see an entry are
consecutive: they run from the token that added it up to the entry's *end token*.
"""

from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray

# An end token is exact only within this distance, which bounds the tokens in an attention tile.
MAX_TILE_TOKENS = 128
_ENTRY_BLOCK_SIZE = 64

# The rows of `PrefixTree.tokens`. The first four are those of `BatchLayout`.
POSITION = tl.constexpr(0)
SLOT = tl.constexpr(1)
TABLE_OFFSET = tl.constexpr(2)
SHARED_LENGTH = tl.constexpr(3)
ENTRY_END = tl.constexpr(4)
_TOKEN_FIELD_COUNT = 5


class PrefixTree(NamedTuple):
    """Flat int32 buffers on one device."""

    slot_table: torch.Tensor
    tokens: torch.Tensor
    """Starts with a (field, token) matrix."""
    entry_slots: torch.Tensor
    entry_positions: torch.Tensor
    entry_end_tokens: torch.Tensor

    def get_slots(self, token_count: int) -> torch.Tensor:
        return self.tokens[SLOT.value * token_count : (SLOT.value + 1) * token_count]


def allocate_tree(table_size: int, max_tokens: int, device: torch.device) -> PrefixTree:
    """Allocate an uninitialized tree for `table_size` slots and passes of up to `max_tokens`."""
    sizes = table_size, _TOKEN_FIELD_COUNT * max_tokens, *[table_size + max_tokens] * 3
    return PrefixTree(*(torch.empty(size, dtype=torch.int32, device=device) for size in sizes))


def pack_tokens(fields: NDArray[np.int32]) -> NDArray[np.int32]:
    """Append the row `ENTRY_END`, the running count of entries, to the other four `fields`."""
    entry_counts = fields[POSITION.value] + 1 - fields[SHARED_LENGTH.value]
    return np.concatenate([fields, np.cumsum(entry_counts, dtype=np.int32)[None]])


def update_tree(tree: PrefixTree, tokens: torch.Tensor) -> None:
    """Fill `tree` from the result of `pack_tokens`. Its slot table must be up to date."""
    token_count = tokens.shape[1]
    tree.tokens[: tokens.numel()].copy_(tokens.flatten())
    list_entries_kernel[(token_count,)](*tree, token_count, MAX_TILE_TOKENS, _ENTRY_BLOCK_SIZE)


@triton.jit(do_not_specialize=["token_count"])
def list_entries_kernel(
    slot_table: tl.tensor,
    tokens: tl.tensor,
    entry_slots: tl.tensor,
    entry_positions: tl.tensor,
    entry_end_tokens: tl.tensor,
    token_count: tl.tensor,
    LOOKAHEAD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    token = tl.program_id(0)
    length = tl.load(tokens + POSITION * token_count + token) + 1
    slots = slot_table + tl.load(tokens + TABLE_OFFSET * token_count + token)
    shared_lengths = tokens + SHARED_LENGTH * token_count
    entry_offset = tl.load(tokens + ENTRY_END * token_count + token) - length
    later_tokens = token + 1 + tl.arange(0, LOOKAHEAD)
    later_shared_lengths = tl.load(shared_lengths + later_tokens, later_tokens < token_count, 0)
    for start in range(tl.load(shared_lengths + token), length, BLOCK):
        positions = start + tl.arange(0, BLOCK)
        is_valid, entries = positions < length, entry_offset + positions
        has_diverged = later_shared_lengths[None, :] <= positions[:, None]
        end_tokens = tl.min(tl.where(has_diverged, later_tokens[None, :], token_count), axis=1)
        tl.store(entry_slots + entries, tl.load(slots + positions, is_valid), is_valid)
        tl.store(entry_positions + entries, positions, is_valid)
        tl.store(entry_end_tokens + entries, end_tokens, is_valid)
