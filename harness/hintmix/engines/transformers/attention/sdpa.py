"""The portable backend: gathers keys and values for a tile of tokens, and calls torch's SDPA."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from hintmix.engines.transformers.attention.base import AttentionBackend, BatchLayout, LayerSpec
from hintmix.engines.transformers.device_copy import upload_array

# A tile scores all its tokens against all its slots, so it must hold few unrelated contexts.
_MAX_TILE_TOKENS = 128
_MAX_TILE_EXTRA_SLOTS = 1024
# Not cuDNN's, which builds an execution plan for every new shape.
_SDPA_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class _Tile(NamedTuple):
    tokens: slice
    slots: torch.Tensor
    mask: torch.Tensor
    """(token, slot)"""


class TorchBackend(AttentionBackend):
    name = "torch"

    def prepare_metadata(self, layout: BatchLayout) -> None:
        entry_ends = np.cumsum(layout.positions + 1 - layout.shared_lengths)
        tile_ids = np.arange(len(entry_ends)) // _MAX_TILE_TOKENS
        tile_ids += entry_ends // _MAX_TILE_EXTRA_SLOTS
        bounds = [0, *(np.flatnonzero(np.diff(tile_ids)) + 1).tolist(), len(entry_ends)]
        self._slots = {device: upload_array(layout.slots, device) for device in self.devices}
        self._tiles = {
            (device, window): [
                _build_tile(layout, slice(*bound), window, device) for bound in pairwise(bounds)
            ]
            for device, window in {(layer.device, layer.window) for layer in self.layers}
        }

    def forward(
        self, layer_index: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor
    ) -> torch.Tensor:
        layer, (keys, values) = self.layers[layer_index], self.kv_buffers[layer_index]
        keys[:, self._slots[layer.device]] = key.transpose(0, 1)
        values[:, self._slots[layer.device]] = value.transpose(0, 1)
        grouped = query.transpose(0, 1).unflatten(0, (layer.kv_head_count, -1))
        outputs = [
            _attend(
                layer, grouped[:, :, tokens], keys[:, None, slots], values[:, None, slots], mask
            )
            for tokens, slots, mask in self._tiles[layer.device, layer.window]
        ]
        return torch.cat(outputs, dim=2).flatten(0, 1).transpose(0, 1)


def _build_tile(layout: BatchLayout, tokens: slice, window: int, device: torch.device) -> _Tile:
    """List each slot of the tokens' contexts once, under the first token that has it: its owner."""
    lengths, starts = layout.positions[tokens] + 1, layout.shared_lengths[tokens].copy()
    starts[0] = 0
    indices, counts = np.arange(len(lengths)), lengths - starts
    owners = np.repeat(indices, counts)
    positions = np.arange(len(owners)) + (lengths - np.cumsum(counts))[owners]
    # visible_lengths[token, owner]: how much of the owner's context is also in the token's.
    limits = np.where(indices[:, None] > indices, starts[:, None], lengths)
    visible_lengths = np.tril(np.minimum.accumulate(limits))
    mask = positions < visible_lengths[:, owners]
    if window:
        mask &= positions >= lengths[:, None] - window
    is_used = mask.any(axis=0)
    slots = layout.slot_table.take(layout.table_offsets[tokens][owners] + positions)[is_used]
    return _Tile(
        tokens, upload_array(slots, device), upload_array(mask.compress(is_used, 1), device)
    )


def _attend(
    layer: LayerSpec,
    query: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    mask: torch.Tensor,
) -> torch.Tensor:
    """`query` is (KV head, group, token, dim); `keys` and `values` are (KV head, 1, slot, dim)."""
    # The group becomes more rows. With keys expanded over it instead, torch 2.11's CUDA kernel
    # reads the wrong row of the mask for a last block of one token.
    rows, mask = query.flatten(1, 2)[:, None], mask.repeat(query.shape[1], 1)
    if layer.softcap:  # SDPA has no soft-capping.
        scores = (rows.float() @ keys.float().mT).mul_(layer.scale / layer.softcap)
        scores = scores.tanh_().mul_(layer.softcap).masked_fill_(~mask, -torch.inf)
        output = scores.softmax(-1).to(values.dtype) @ values
    else:
        with sdpa_kernel(_SDPA_KERNELS):
            output = torch.nn.functional.scaled_dot_product_attention(
                rows, keys, values, mask, scale=layer.scale
            )
    return output[:, 0].unflatten(1, query.shape[1:3])
