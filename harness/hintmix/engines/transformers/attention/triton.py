"""The CUDA backend: Triton kernels that read the cache in place, in the model's dtype."""

from typing import NamedTuple

import numpy as np
import torch

from hintmix.engines.transformers.attention.base import (
    MAX_SLOT_TABLE_SIZE,
    AttentionBackend,
    BatchLayout,
    RotaryInputs,
)
from hintmix.engines.transformers.device_copy import upload_array
from hintmix.engines.transformers.triton_kernels import attention, elementwise, prefix_tree


class _DeviceBuffers(NamedTuple):
    """A pass's metadata on one device. The addresses are fixed, as CUDA graphs require."""

    tree: prefix_tree.PrefixTree
    workspace: attention.SplitWorkspace


class TritonBackend(AttentionBackend):
    name = "triton"

    def allocate_kv_cache(self, slot_count: int, max_batch_tokens: int) -> None:
        # Padding tokens write to, and attend to, one slot past the scheduler's.
        super().allocate_kv_cache(slot_count + 1, max_batch_tokens)
        self._padding = np.array([[0], [slot_count], [MAX_SLOT_TABLE_SIZE], [0]], dtype=np.int32)
        value_dim = max(layer.value_dim for layer in self.layers)
        for device in self.devices:
            tree = prefix_tree.allocate_tree(MAX_SLOT_TABLE_SIZE + 1, max_batch_tokens, device)
            tree.slot_table[-1:].fill_(slot_count)
            workspace = attention.allocate_workspace(value_dim, device)
            self._buffers[device] = _DeviceBuffers(tree, workspace)

    def free_kv_cache(self) -> None:
        super().free_kv_cache()
        self._buffers: dict[torch.device, _DeviceBuffers] = {}

    def prepare_metadata(self, layout: BatchLayout, padding_count: int = 0) -> None:
        """`padding_count` more tokens follow those of `layout`, to match a CUDA graph's size."""
        fields = np.concatenate([layout[:4], self._padding.repeat(padding_count, axis=1)], axis=1)
        self._token_count = fields.shape[1]
        new_rows = layout.slot_table[layout.new_rows, : layout.new_row_length]
        for device, (tree, _) in self._buffers.items():
            if len(new_rows):
                table = tree.slot_table[: layout.slot_table.size].view(layout.slot_table.shape)
                row_indices = upload_array(layout.new_rows, device)
                table[row_indices, : layout.new_row_length] = upload_array(new_rows, device)
            with torch.cuda.device_of(tree.slot_table):
                prefix_tree.update_tree(tree, upload_array(prefix_tree.pack_tokens(fields), device))

    def forward(
        self, layer_index: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor
    ) -> torch.Tensor:
        keys, values = self.kv_buffers[layer_index]
        slots = self._buffers[keys.device].tree.get_slots(self._token_count)
        keys[:, slots], values[:, slots] = key.transpose(0, 1), value.transpose(0, 1)
        # Triton launches on the current device, and a model may be spread over several.
        with torch.cuda.device_of(keys):
            return self._attend(layer_index, query if query.stride(2) == 1 else query.contiguous())

    def forward_rotary(
        self, layer_index: int, qkv: torch.Tensor, rotary: RotaryInputs
    ) -> torch.Tensor:
        layer, (keys, values) = self.layers[layer_index], self.kv_buffers[layer_index]
        slots = self._buffers[layer.device].tree.get_slots(self._token_count)
        elementwise.apply_rotary_and_store(qkv, keys, values, slots, *rotary)
        return self._attend(layer_index, qkv[:, : layer.head_count])

    def apply_rms_norm(
        self, rows: torch.Tensor, weight: torch.Tensor, epsilon: float
    ) -> torch.Tensor:
        return elementwise.apply_rms_norm(rows, weight, epsilon)

    def apply_swiglu(self, gate_up: torch.Tensor) -> torch.Tensor:
        return elementwise.apply_swiglu(gate_up)

    def _attend(self, layer_index: int, query: torch.Tensor) -> torch.Tensor:
        layer = self.layers[layer_index]
        return attention.compute_attention(
            query,
            *self.kv_buffers[layer_index],
            *self._buffers[layer.device],
            layer.scale,
            layer.window,
            layer.softcap,
        )
