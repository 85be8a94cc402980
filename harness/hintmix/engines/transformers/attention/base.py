"""The interface of an attention backend, and the description of a pass that it works from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

# Bounds the sum of the running sequences' maximum lengths.
MAX_SLOT_TABLE_SIZE = 1 << 23
_CACHE_LINE_BYTES = 64


class LayerSpec(NamedTuple):
    """One layer's attention parameters."""

    head_count: int
    kv_head_count: int
    head_dim: int
    value_dim: int
    scale: float
    window: int
    """How many positions a token attends to, including itself. 0 means all of them."""
    softcap: float
    """Scores become `softcap * tanh(score / softcap)`. 0 leaves them unchanged."""
    dtype: torch.dtype
    device: torch.device

    @property
    def slot_bytes(self) -> int:
        return self.kv_head_count * (self.head_dim + self.value_dim) * self.dtype.itemsize


class BatchLayout(NamedTuple):
    """Where the tokens of one pass are in the cache. The first four arrays have one item a token.

    The tokens of a sequence are consecutive, and so are the sequences that share a prefix. Their
    contexts therefore form a prefix tree in depth-first order, which `shared_lengths` describes.
    """

    positions: NDArray[np.int32]
    slots: NDArray[np.int32]
    table_offsets: NDArray[np.int32]
    """Where the row of the token's sequence starts in the flattened `slot_table`."""
    shared_lengths: NDArray[np.int32]
    """How many leading slots the token's context has in common with the previous token's."""
    slot_table: NDArray[np.int32]
    """The slot of each (row, position). It is valid only until the next pass is scheduled."""
    new_rows: NDArray[np.int64]
    """The rows of `slot_table` that have changed since the previous pass."""
    new_row_length: int
    """How many positions of those rows are in use, at most."""


class RotaryVariant(NamedTuple):
    """Which of the optional `RotaryInputs` a fused layer has."""

    has_rope: bool
    has_head_norm: bool


class RotaryInputs(NamedTuple):
    """What a fused layer applies to its queries and keys before attention."""

    cos_sin: torch.Tensor | None
    """(2, token, head_dim), or None in a layer without rotary embeddings."""
    norm_weights: torch.Tensor | None
    """(2, head_dim): the weights of an RMS norm on each query head and each key head."""
    norm_epsilon: float


class AttentionBackend(ABC):
    """Holds the keys and values, and computes attention and a fused layer's elementwise steps.

    The elementwise steps default to torch's operators.
    """

    name: ClassVar[str]

    def __init__(self, layers: Sequence[LayerSpec]) -> None:
        self.layers = layers
        self.devices = list(dict.fromkeys(layer.device for layer in layers))
        self.kv_buffers: list[tuple[torch.Tensor, torch.Tensor]] = []
        """Each layer's keys and values, as (KV head, slot, dim)."""

    def allocate_kv_cache(self, slot_count: int, max_batch_tokens: int) -> None:
        """Replace the buffers with uninitialized ones."""
        self.free_kv_cache()
        self.kv_buffers = [
            (
                _allocate_buffer(layer, slot_count, layer.head_dim),
                _allocate_buffer(layer, slot_count, layer.value_dim),
            )
            for layer in self.layers
        ]

    def free_kv_cache(self) -> None:
        self.kv_buffers = []

    @abstractmethod
    def prepare_metadata(self, layout: BatchLayout) -> None:
        """Set up one pass, for all the layers, without waiting for the device."""

    @abstractmethod
    def forward(
        self, layer_index: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor
    ) -> torch.Tensor:
        """Store `key` and `value` in the cache and attend. All tensors are (token, head, dim)."""

    def forward_rotary(
        self, layer_index: int, qkv: torch.Tensor, rotary: RotaryInputs
    ) -> torch.Tensor:
        """Apply `rotary`, then `forward`. `qkv` holds the three inputs' heads, and is clobbered."""
        layer = self.layers[layer_index]
        query, key, value = qkv.split([layer.head_count, *[layer.kv_head_count] * 2], dim=1)
        if rotary.norm_weights is not None:
            query = self.apply_rms_norm(query, rotary.norm_weights[0], rotary.norm_epsilon)
            key = self.apply_rms_norm(key, rotary.norm_weights[1], rotary.norm_epsilon)
        if rotary.cos_sin is not None:
            cos, sin = rotary.cos_sin[:, :, None]
            query = self.apply_rotary_embedding(query, cos, sin)
            key = self.apply_rotary_embedding(key, cos, sin)
        return self.forward(layer_index, query, key, value)

    def apply_rms_norm(
        self, rows: torch.Tensor, weight: torch.Tensor, epsilon: float
    ) -> torch.Tensor:
        return torch.nn.functional.rms_norm(rows, rows.shape[-1:], weight, epsilon)

    def apply_rotary_embedding(
        self, heads: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor
    ) -> torch.Tensor:
        half = heads.shape[-1] // 2
        rotated = heads * cos
        rotated[..., :half].addcmul_(heads[..., half:], sin[..., :half], value=-1)
        rotated[..., half:].addcmul_(heads[..., :half], sin[..., half:])
        return rotated

    def apply_swiglu(self, gate_up: torch.Tensor) -> torch.Tensor:
        """Return `silu(gate) * up`, where the two are the halves of each row of `gate_up`."""
        gate, up = gate_up.chunk(2, dim=-1)
        return torch.nn.functional.silu(gate).mul_(up)


def _allocate_buffer(layer: LayerSpec, slot_count: int, dim: int) -> torch.Tensor:
    shape = layer.kv_head_count, slot_count, dim
    if layer.device.type != "cpu":
        return torch.empty(shape, dtype=layer.dtype, device=layer.device)
    # NumPy requests huge pages, which avoids a page fault for every 4 kB written.
    byte_count = layer.kv_head_count * slot_count * dim * layer.dtype.itemsize
    memory = np.empty(byte_count + _CACHE_LINE_BYTES, dtype=np.uint8)
    aligned = memory[-memory.ctypes.data % _CACHE_LINE_BYTES :][:byte_count]
    return torch.from_numpy(aligned).view(layer.dtype).view(shape)
