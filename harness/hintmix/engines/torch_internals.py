"""Every use of private torch and transformers interfaces, each with a fallback for its removal.

Check this module against each new release of either library. Importing it does not import torch.
"""

import logging
import platform
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)


class OneDnnOps(NamedTuple):
    """The oneDNN operators that torch's compiler uses for linear layers with packed weights."""

    pack_weight: Callable[..., "torch.Tensor"]
    """Takes `(weight, typical_row_count)`."""
    linear_unary: Callable[..., "torch.Tensor"]
    """Takes `(rows, packed_weight, bias, post_op, scalars, algorithm)`."""
    linear_binary: Callable[..., "torch.Tensor"]
    """Takes `(rows, other, packed_weight, bias, post_op)`."""


def cpu_supports_bfloat16() -> bool:
    """Return whether the CPU has the AVX-512 BF16 instructions."""
    import torch

    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@cache
def load_onednn_ops(dtype: "torch.dtype") -> OneDnnOps | None:
    """Return the oneDNN operators if they work for weights of `dtype` on this CPU, else None.

    Without them, callers use `torch.nn.functional.linear`.
    """
    import torch

    if not torch.backends.mkldnn.is_available():
        return None
    namespace = torch.ops.mkldnn
    try:
        if dtype == torch.float32:
            is_supported = platform.machine() == "x86_64"
        else:
            is_supported = dtype == torch.bfloat16 and namespace._is_mkldnn_bf16_supported()
        if not is_supported:
            return None
        linear = namespace._linear_pointwise
        ops = OneDnnOps(namespace._reorder_linear_weight, linear, linear.binary)
        _probe_onednn_ops(ops, dtype)
    except (AttributeError, RuntimeError, TypeError) as error:
        log.warning(
            "The oneDNN operators of torch %s are unusable for dtype=%s, so linear layers use "
            "unpacked weights, which is slower: %s",
            torch.__version__,
            dtype,
            error,
        )
        return None
    return ops


def _probe_onednn_ops(ops: OneDnnOps, dtype: "torch.dtype") -> None:
    """Raise unless `ops` reproduce a small product with each post-op that the engine uses."""
    import torch

    def validate_output(post_op: str, actual: torch.Tensor, expected: torch.Tensor) -> None:
        if not torch.allclose(actual, expected, rtol=0.02):
            raise RuntimeError(f"post_op={post_op!r} gave {actual}, expected {expected}")

    weight = torch.tensor([[1, 2], [0, -1]], dtype=dtype, device="cpu")
    rows, bias, other = weight + 1, weight[0], weight + 2
    product = rows @ weight.T + bias
    packed_weight = ops.pack_weight(weight, len(rows))
    for post_op, expected in (("none", product), ("swish", torch.nn.functional.silu(product))):
        actual = ops.linear_unary(rows, packed_weight, bias, post_op, [], "")
        validate_output(post_op, actual, expected)
    for post_op, expected in (("add", product + other), ("mul", product * other)):
        actual = ops.linear_binary(rows, other, packed_weight, bias, post_op)
        validate_output(post_op, actual, expected)


def get_attention_implementation(model: Any) -> str:
    """Return the argument for `model.set_attn_implementation` that selects its current attention.

    Falls back to "eager", which every model implements.
    """
    return getattr(model.config, "_attn_implementation", "eager")
