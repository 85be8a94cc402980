"""Chooses the attention backend when a model is loaded, and checks Triton's kernels first."""

import logging
from collections.abc import Sequence, Set
from itertools import product

import numpy as np
import torch

from hintmix.engines.transformers.attention.base import (
    AttentionBackend,
    BatchLayout,
    LayerSpec,
    RotaryInputs,
    RotaryVariant,
)
from hintmix.engines.transformers.attention.sdpa import TorchBackend
from hintmix.errors import EngineError, UsageError, format_error

log = logging.getLogger(__name__)

_TRITON_DEVICE_TYPE = "cuda"
_MAX_RELATIVE_ERROR = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 3e-2}
# Each sequence's shared length, first computed position and length. They span several splits.
_CHECK_SEQUENCES = [(0, 286, 300), (290, 299, 300), (150, 150, 152), (0, 0, 3)]


def select_backend(
    name: str, layers: Sequence[LayerSpec], variants: Set[RotaryVariant]
) -> AttentionBackend:
    """Return the backend `name`, or for `auto` the fastest that works on the layers' devices.

    `variants` are those of the model's fused layers, if it has any.
    """
    device_types = {layer.device.type for layer in layers}
    if name == "triton" or (name == "auto" and device_types == {_TRITON_DEVICE_TYPE}):
        try:
            return _load_triton_backend(layers, variants)
        except Exception as error:  # A compiler or a driver can fail with any type of exception.
            cause = format_error(error)
            if name == "triton":
                raise UsageError(
                    f"transformers.attention_backend=triton failed: {cause}"
                ) from error
            log.warning(
                "The Triton kernels cannot be used, so attention falls back to torch's, which is "
                "slower. Run `hintmix doctor`. The cause: %s",
                cause,
            )
    if name in ("auto", "cpu") and device_types == {"cpu"}:
        from hintmix.engines.transformers.attention.cpu import CpuBackend

        if all(map(CpuBackend.supports_layer, layers)):
            return CpuBackend(layers)
    if name == "cpu":
        raise UsageError(
            "transformers.attention_backend=cpu needs a model on the CPU, in float32 or bfloat16, "
            "whose head size is a multiple of 32."
        )
    return TorchBackend(layers)


@torch.inference_mode()
def _load_triton_backend(
    layers: Sequence[LayerSpec], variants: Set[RotaryVariant]
) -> AttentionBackend:
    from hintmix.engines.transformers.attention.triton import TritonBackend

    checked_variants: Set[RotaryVariant | None] = variants or {None}
    for layer, variant in product(dict.fromkeys(layers), checked_variants):
        actual = _run_check_pass(TritonBackend([layer]), variant)
        expected = _run_check_pass(TorchBackend([layer]), variant)
        error = (actual - expected).norm() / expected.norm()
        max_error = _MAX_RELATIVE_ERROR[layer.dtype]
        if not error <= max_error:
            raise EngineError(
                f"The kernels differ from torch's by a relative error of {error:.1e}, above the "
                f"limit of {max_error:.0e}, for {layer}."
            )
    return TritonBackend(layers)


def _run_check_pass(backend: AttentionBackend, variant: RotaryVariant | None) -> torch.Tensor:
    """Run a fixed random input through each kernel that the model will use."""
    [layer], layout = backend.layers, _build_check_layout()
    token_count, generator = len(layout.positions), torch.Generator().manual_seed(0)

    def make_random(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=generator).to(layer.device, layer.dtype)

    # Scores of unit variance keep the softmax from amplifying rounding errors.
    deviation, slot_count = (layer.scale**2 * layer.head_dim) ** -0.25, layout.slot_table.size
    backend.allocate_kv_cache(slot_count, token_count)
    for buffer in backend.kv_buffers[0]:
        buffer[:, :slot_count] = deviation * make_random(len(buffer), slot_count, buffer.shape[2])
    qkv = deviation * make_random(
        token_count, layer.head_count + 2 * layer.kv_head_count, layer.head_dim
    )
    with torch.cuda.device_of(qkv):
        backend.prepare_metadata(layout)
        if variant is None:
            value = make_random(token_count, layer.kv_head_count, layer.value_dim)
            query, key, _ = qkv.split([layer.head_count, *[layer.kv_head_count] * 2], dim=1)
            return backend.forward(0, query, key, value).float()
        angles = make_random(token_count, layer.head_dim // 2).repeat(1, 2)
        cos_sin = torch.stack([angles.cos(), angles.sin()]) if variant.has_rope else None
        weights = deviation * make_random(2, layer.head_dim) if variant.has_head_norm else None
        rotary = RotaryInputs(cos_sin, weights, 1e-6)
        rows = backend.forward_rotary(0, qkv, rotary).flatten(1).contiguous()
        normalized = backend.apply_rms_norm(rows, make_random(rows.shape[1]), 1e-6)
        return backend.apply_swiglu(normalized).float()


def _build_check_layout() -> BatchLayout:
    width = max(length for *_, length in _CHECK_SEQUENCES)
    table, tokens = np.arange(len(_CHECK_SEQUENCES) * width, dtype=np.int32).reshape(-1, width), []
    for row, (shared_length, first_position, length) in enumerate(_CHECK_SEQUENCES):
        table[row, :shared_length] = table[row - 1, :shared_length]
        for position in range(first_position, length):
            token_shared_length = shared_length if position == first_position else position
            tokens.append((position, table[row, position], row * width, token_shared_length))
    positions, slots, table_offsets, shared_lengths = np.array(tokens, dtype=np.int32).T.copy()
    return BatchLayout(
        positions, slots, table_offsets, shared_lengths, table, np.arange(len(table)), width
    )
