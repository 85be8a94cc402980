"""Hooks our attention into a transformers model, if that leaves its output exactly as it was."""

from typing import Any

import torch
from transformers import AttentionInterface

from hintmix.engines.torch_internals import get_attention_implementation
from hintmix.engines.transformers.attention.base import LayerSpec

_IMPLEMENTATION_NAME = "hintmix"
_UNSUPPORTED_CONFIG_KEYS = {
    "attention_chunk_size": "chunked attention",
    "attn_temperature_tuning": "attention that is scaled by position",
    "alibi": "ALiBi positions",
}
# Arguments of an attention function that we implement, or that do not change its result.
_SUPPORTED_ARGUMENTS = {
    "cache_position",
    "dropout",
    "is_causal",
    "position_ids",
    "scaling",
    "sliding_window",
    "softcap",
    "use_cache",
}


class UnsupportedModelError(Exception):
    """The message names the feature that the prefix-caching runner cannot serve exactly."""


def _dispatch_attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    hintmix_attention: Any = None,
    **arguments: Any,
) -> tuple[torch.Tensor, None]:
    """Forward to the callable that the model was given as its `hintmix_attention` argument."""
    by_token = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    arguments["attention_mask"] = attention_mask
    return hintmix_attention(module, *by_token, arguments)[None], None


AttentionInterface.register(_IMPLEMENTATION_NAME, _dispatch_attention)


def install_attention(model: Any, max_model_len: int) -> dict[torch.nn.Module, LayerSpec]:
    """Switch `model` to our attention, and describe its attention modules in execution order.

    Raises:
        UnsupportedModelError: The model keeps the attention implementation that it had.
    """
    _validate_config(model, max_model_len)
    original_implementation = get_attention_implementation(model)
    model.set_attn_implementation(_IMPLEMENTATION_NAME)
    try:
        return _probe_layers(model, max_model_len)
    except UnsupportedModelError:
        model.set_attn_implementation(original_implementation)
        raise


def supports_padding(model: Any, max_model_len: int) -> bool:
    """Return whether padding a sequence to the length of its batch cannot change its output."""
    config = model.config.get_text_config()
    return model.is_backend_compatible() and not (
        _is_hybrid(config) or _has_length_dependent_rope(config, max_model_len)
    )


def _validate_config(model: Any, max_model_len: int) -> None:
    config = model.config.get_text_config()
    if _is_hybrid(config):
        raise UnsupportedModelError("hybrid layers")
    for key, feature in _UNSUPPORTED_CONFIG_KEYS.items():
        if getattr(config, key, None):
            raise UnsupportedModelError(feature)
    # "vision" applies to image tokens only.
    if getattr(config, "use_bidirectional_attention", None) not in (None, False, "vision"):
        raise UnsupportedModelError("bidirectional attention")
    # Gemma 4 passes shared keys from layer to layer. Others may do so through transformers' cache.
    if getattr(config, "num_kv_shared_layers", None) and config.model_type != "gemma4_text":
        raise UnsupportedModelError("layers that share keys")
    if _has_length_dependent_rope(config, max_model_len):
        raise UnsupportedModelError("positions that depend on the sequence's length")
    if not model.is_backend_compatible():
        raise UnsupportedModelError("a custom attention implementation")


def _get_layer_types(config: Any) -> list[str]:
    keys = ("layer_types", "layers_block_type", "block_types")
    return next((list(types) for key in keys if (types := getattr(config, key, None))), [])


def _is_hybrid(config: Any) -> bool:
    return bool(set(_get_layer_types(config)) - {"full_attention", "sliding_attention"})


def _has_length_dependent_rope(config: Any, max_model_len: int) -> bool:
    """LongRoPE switches its frequencies once the longest sequence of a batch passes a limit."""
    rope = getattr(config, "rope_parameters", None) or {}
    limit = rope.get("original_max_position_embeddings", 0)
    return rope.get("rope_type") == "longrope" and max_model_len > limit


@torch.inference_mode()
def _probe_layers(model: Any, max_model_len: int) -> dict[torch.nn.Module, LayerSpec]:
    """Run two tokens through `model`, and record each layer's attention parameters."""
    config, layers = model.config.get_text_config(), dict[torch.nn.Module, LayerSpec]()

    def normalize_window(window: int | None) -> int:
        return window if window and window < max_model_len else 0

    def record_layer(
        module: torch.nn.Module,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        arguments: dict[str, Any],
    ) -> torch.Tensor:
        if module in layers:
            raise UnsupportedModelError("layers that attend more than once")
        for name, argument in arguments.items():
            if not (argument is None or name in _SUPPORTED_ARGUMENTS or name.startswith("output_")):
                raise UnsupportedModelError(f"attention that takes {name}")
        layers[module] = LayerSpec(
            head_count=query.shape[1],
            kv_head_count=key.shape[1],
            head_dim=query.shape[2],
            value_dim=value.shape[2],
            scale=float(arguments.get("scaling") or query.shape[2] ** -0.5),
            window=normalize_window(arguments.get("sliding_window")),
            softcap=float(arguments.get("softcap") or 0),
            dtype=query.dtype,
            device=query.device,
        )
        return query.new_zeros((*query.shape[:2], value.shape[2]))

    token_ids = torch.zeros((1, 2), dtype=torch.int64, device=model.device)
    try:
        model(
            input_ids=token_ids, use_cache=False, logits_to_keep=[0], hintmix_attention=record_layer
        )
    except (AttributeError, TypeError):
        raise UnsupportedModelError("a custom attention implementation") from None
    if len(layers) != config.num_hidden_layers:
        raise UnsupportedModelError("hybrid layers")
    # Some models state a window only in their attention mask, which we never receive.
    window = normalize_window(getattr(config, "sliding_window", None))
    layer_types = _get_layer_types(config) or ["sliding_attention"] * len(layers)
    expected_windows = [window if name == "sliding_attention" else 0 for name in layer_types]
    if [layer.window for layer in layers.values()] != expected_windows:
        raise UnsupportedModelError("a sliding window that its layers do not declare")
    return layers
