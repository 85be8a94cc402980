"""The CPU backend: Numba kernels that read the cache in place."""

import numpy as np
import torch

from hintmix.engines.transformers.attention.base import AttentionBackend, BatchLayout, LayerSpec
from hintmix.engines.transformers.cpu_kernels import ops


class CpuBackend(AttentionBackend):
    name = "cpu"

    @staticmethod
    def supports_layer(layer: LayerSpec) -> bool:
        """Return whether the kernels support the dtype and head sizes of `layer`."""
        dims = layer.head_dim, layer.value_dim
        return ops.supports_tensors(*(torch.empty(0, dim, dtype=layer.dtype) for dim in dims))

    def prepare_metadata(self, layout: BatchLayout) -> None:
        ops.match_torch_thread_count()
        starts = layout.table_offsets.astype(np.int64)
        ends = starts + layout.positions + 1
        last_indices = np.flatnonzero(np.diff(starts, append=-1))
        sequence_ends = np.repeat(ends[last_indices], np.diff(last_indices, prepend=-1))
        self._kv_ranges = np.stack([starts, ends, sequence_ends], axis=1)
        self._slots, self._slot_table = layout.slots, layout.slot_table.ravel()

    def forward(
        self, layer_index: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor
    ) -> torch.Tensor:
        layer, (keys, values) = self.layers[layer_index], self.kv_buffers[layer_index]
        # The kernels take raw addresses, so every dtype must be the cache's.
        ops.store_kv_cache(key.to(layer.dtype), self._slots, keys)
        ops.store_kv_cache(value.to(layer.dtype), self._slots, values)
        return ops.compute_attention(
            query.to(layer.dtype),
            keys,
            values,
            self._slot_table,
            self._kv_ranges,
            layer.scale,
            layer.window,
            layer.softcap,
        )

    def apply_rms_norm(
        self, rows: torch.Tensor, weight: torch.Tensor, epsilon: float
    ) -> torch.Tensor:
        if ops.supports_tensors(rows, weight):
            return ops.apply_rms_norm(rows, weight, epsilon)
        return super().apply_rms_norm(rows, weight, epsilon)

    def apply_rotary_embedding(
        self, heads: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor
    ) -> torch.Tensor:
        if ops.supports_tensors(heads, cos, sin, part_count=2):
            return ops.apply_rotary_embedding(heads, cos, sin)
        return super().apply_rotary_embedding(heads, cos, sin)
