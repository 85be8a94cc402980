"""Linear layers for inference, fused with the step that follows them where the hardware allows."""

from collections.abc import Callable
from typing import Any

import torch

from hintmix.engines.torch_internals import load_onednn_ops

# A hint for the weights' layout, which suits decoding and prefill alike.
_TYPICAL_ROW_COUNT = 256


def supports_packing(weight: torch.Tensor) -> bool:
    """Return whether oneDNN can pack `weight`, which speeds up small batches in particular."""
    return weight.is_cpu and load_onednn_ops(weight.dtype) is not None


class FusedLinear(torch.nn.Module):
    """Several layers that read one input, as one layer whose output concatenates theirs.

    With `is_packed`, oneDNN converts the weights to its layout once, and not for every product.
    That requires `supports_packing` to accept them.
    """

    def __init__(self, *layers: torch.nn.Linear, is_packed: bool) -> None:
        super().__init__()
        weights = [layer.weight.data for layer in layers]
        weight = torch.cat(weights) if len(layers) > 1 else weights[0]
        has_bias = layers[0].bias is not None
        self.bias = torch.cat([layer.bias.data for layer in layers]) if has_bias else None
        self._is_packed, self._matrix = is_packed, weight
        if is_packed:
            ops = load_onednn_ops(weight.dtype)
            assert ops is not None
            self._matrix = ops.pack_weight(weight, _TYPICAL_ROW_COUNT)
            self._linear_unary, self._linear_binary = ops.linear_unary, ops.linear_binary
        self.weight = weight.new_empty(0)  # Some models read `weight.dtype` or `weight.device`.

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        if self._is_packed:
            return self.forward_unary(rows, "none")
        return torch.nn.functional.linear(rows, self._matrix, self.bias)

    def forward_residual(
        self, rows: torch.Tensor, residual: torch.Tensor, scale: float
    ) -> torch.Tensor:
        """Return `residual + scale * self(rows)`. `residual` may be overwritten."""
        if self._is_packed and scale == 1:
            return self.forward_binary(rows, "add", residual)
        if self._is_packed or self.bias is not None:
            return residual.add_(self.forward(rows), alpha=scale)
        return residual.addmm_(rows, self._matrix.T, alpha=scale)

    def forward_unary(self, rows: torch.Tensor, operation: str) -> torch.Tensor:
        """Apply a oneDNN post-op to the product. The weights must be packed."""
        return self._linear_unary(rows, self._matrix, self.bias, operation, [], "")

    def forward_binary(
        self, rows: torch.Tensor, operation: str, other: torch.Tensor
    ) -> torch.Tensor:
        """Combine the product with `other` in a oneDNN post-op. The weights must be packed."""
        return self._linear_binary(rows, other, self._matrix, self.bias, operation)


def fuse_gated_linear(
    gate: torch.nn.Linear,
    up: torch.nn.Linear,
    apply_swiglu: Callable[[torch.Tensor], torch.Tensor],
    is_packed: bool,
) -> Callable[[torch.Tensor], torch.Tensor]:
    """Return a function that computes `silu(gate(rows)) * up(rows)`."""
    if is_packed:
        packed_gate, packed_up = FusedLinear(gate, is_packed=True), FusedLinear(up, is_packed=True)
        return lambda rows: packed_up.forward_binary(
            rows, "mul", packed_gate.forward_unary(rows, "swish")
        )
    gate_up = FusedLinear(gate, up, is_packed=False)
    return lambda rows: apply_swiglu(gate_up.forward(rows))


def pack_linear_layers(model: Any) -> None:
    """Pack the linear layers of a bfloat16 `model` in place.

    Other dtypes stay unpacked, so that float32 works for any model that reads `weight` directly.
    """
    if model.dtype != torch.bfloat16:
        return
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            # Other linear layers, such as a router of experts, may be read directly.
            is_known = name.endswith("_proj") or name == "lm_head"
            if is_known and type(child) is torch.nn.Linear and supports_packing(child.weight):
                setattr(parent, name, FusedLinear(child, is_packed=True))
