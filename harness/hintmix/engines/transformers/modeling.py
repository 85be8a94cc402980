"""Runs one forward pass over packed tokens: with transformers' own layers, or with fused ones."""

from collections.abc import Iterable
from functools import partial
from typing import Any, Protocol

import torch

from hintmix.engines.transformers.attention.base import (
    AttentionBackend,
    RotaryInputs,
    RotaryVariant,
)
from hintmix.engines.transformers.device_copy import upload_array
from hintmix.engines.transformers.linear import (
    FusedLinear,
    fuse_gated_linear,
    pack_linear_layers,
    supports_packing,
)
from hintmix.engines.transformers.scheduler import Indices

# These differ from Llama only in biases, sliding windows, Qwen 3's norm on queries and keys,
# SmolLM3's layers without rotary embeddings, and Granite's constant multipliers.
FUSED_MODEL_TYPES = {"granite", "llama", "ministral", "mistral", "qwen2", "qwen3", "smollm3"}


class PackedModel(Protocol):
    device: torch.device
    """Where the inputs must be."""
    supports_cuda_graphs: bool

    def forward(
        self, token_ids: torch.Tensor, positions: torch.Tensor, output_indices: Indices | None
    ) -> torch.Tensor:
        """Return a row for each token at `output_indices`, or for every token.

        The attention backend must have been prepared for this pass.
        """

    def compute_logits(self, rows: torch.Tensor) -> torch.Tensor:
        """Return the next token's logits for a subset of the rows that `forward` returned."""


def _supports_fusion(model: Any) -> bool:
    config = model.config
    return (
        config.model_type in FUSED_MODEL_TYPES
        and type(model).__module__.startswith("transformers.")
        and config.hidden_act == "silu"
        and not getattr(config, "quantization_config", None)
        and _is_on_one_device(model)
    )


def list_rotary_variants(model: Any) -> set[RotaryVariant]:
    """Return the variants of fused layer that `model` will have: none if it cannot be fused."""
    layers = model.model.layers if _supports_fusion(model) else ()
    return {_get_rotary_variant(layer.self_attn) for layer in layers}


def _get_rotary_variant(attention: Any) -> RotaryVariant:
    return RotaryVariant(bool(getattr(attention, "use_rope", True)), hasattr(attention, "q_norm"))


def _is_on_one_device(model: Any) -> bool:
    devices = {parameter.device for parameter in model.parameters()}
    return devices == {model.device} and model.device.type != "meta"


class TransformersModel:
    """Any architecture that `install_attention` accepts, with only its attention replaced."""

    def __init__(
        self, model: Any, backend: AttentionBackend, attention_modules: Iterable[torch.nn.Module]
    ) -> None:
        self.device, self._is_on_one_device = model.device, _is_on_one_device(model)
        # A quantization library's kernels may synchronize or change streams without torch's notice.
        is_quantized = bool(getattr(model.config, "quantization_config", None))
        self.supports_cuda_graphs = self._is_on_one_device and not is_quantized
        if self._is_on_one_device:
            pack_linear_layers(model)
        self._model, self._backend = model, backend
        self._layer_indices = {module: index for index, module in enumerate(attention_modules)}

    def forward(
        self, token_ids: torch.Tensor, positions: torch.Tensor, output_indices: Indices | None
    ) -> torch.Tensor:
        logits_to_keep: Any = 0
        if output_indices is not None and self._is_on_one_device:
            logits_to_keep = upload_array(output_indices, self.device)
        elif output_indices is not None:
            # A tensor would be moved to the first of several GPUs, away from the output head.
            logits_to_keep = output_indices.tolist()
        return self._model(
            input_ids=token_ids[None],
            position_ids=positions[None],
            logits_to_keep=logits_to_keep,
            use_cache=False,
            hintmix_attention=self._attend,
        ).logits[0]

    def compute_logits(self, rows: torch.Tensor) -> torch.Tensor:
        """`forward` includes the output head, because architectures differ in what follows it."""
        return rows

    def _attend(
        self,
        module: torch.nn.Module,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        _: dict[str, Any],
    ) -> torch.Tensor:
        return self._backend.forward(self._layer_indices[module], query, key, value)


class FusedLlamaModel:
    """The arithmetic of transformers' Llama, in nine kernels a layer. Takes the model's weights."""

    supports_cuda_graphs = True

    def __init__(self, model: Any, backend: AttentionBackend, max_model_len: int) -> None:
        body, config = model.model, model.config
        self.device, self._backend = model.device, backend
        self._embedding, self._norm = body.embed_tokens, body.norm
        # Triton's interpreter runs on a CPU, but must follow the same steps as on a GPU.
        is_packed = backend.name != "triton" and supports_packing(model.lm_head.weight)
        self._output_head = FusedLinear(model.lm_head, is_packed=is_packed)
        is_granite = config.model_type == "granite"
        self._embedding_scale = config.embedding_multiplier if is_granite else 1
        self._logit_divisor = config.logits_scaling if is_granite else 1
        all_positions = torch.arange(max_model_len, device=self.device)[None]
        self._cos_sin = torch.cat(body.rotary_emb(body.embed_tokens.weight, all_positions))
        self._layers: list[_FusedLayer] = []
        while body.layers:  # One at a time, so that the weights are never held twice.
            self._layers.append(
                _FusedLayer(body.layers.pop(0), len(self._layers), backend, is_packed)
            )

    def forward(
        self, token_ids: torch.Tensor, positions: torch.Tensor, output_indices: Indices | None
    ) -> torch.Tensor:
        hidden, cos_sin = self._embedding(token_ids), self._cos_sin.index_select(1, positions)
        if self._embedding_scale != 1:
            hidden *= self._embedding_scale
        for layer in self._layers:
            attended = layer.compute_attention(hidden, cos_sin)
            if layer is self._layers[-1] and output_indices is not None:
                # The other tokens have stored their keys and values, and nothing reads the rest.
                indices = upload_array(output_indices, self.device)
                hidden, attended = hidden[indices], attended[indices]
            hidden = layer.compute_output(hidden, attended)
        return _apply_norm(self._backend, hidden, self._norm)

    def compute_logits(self, rows: torch.Tensor) -> torch.Tensor:
        logits = self._output_head.forward(rows)
        return logits if self._logit_divisor == 1 else logits.div_(self._logit_divisor)


class _FusedLayer:
    def __init__(self, layer: Any, index: int, backend: AttentionBackend, is_packed: bool) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self._index, self._backend = index, backend
        self._input_norm, self._mlp_norm = layer.input_layernorm, layer.post_attention_layernorm
        self._residual_scale = getattr(layer, "residual_multiplier", 1)
        self._head_dim = attention.head_dim
        self._has_rope, has_head_norm = _get_rotary_variant(attention)
        self._head_norm: tuple[torch.Tensor | None, float] = None, 0.0
        if has_head_norm:
            weights = torch.stack([attention.q_norm.weight.data, attention.k_norm.weight.data])
            self._head_norm = weights, attention.q_norm.variance_epsilon
        fuse = partial(FusedLinear, is_packed=is_packed)
        self._qkv = fuse(attention.q_proj, attention.k_proj, attention.v_proj)
        self._output, self._down = fuse(attention.o_proj), fuse(mlp.down_proj)
        self._gated = fuse_gated_linear(mlp.gate_proj, mlp.up_proj, backend.apply_swiglu, is_packed)

    def compute_attention(self, hidden: torch.Tensor, cos_sin: torch.Tensor) -> torch.Tensor:
        qkv = self._qkv.forward(_apply_norm(self._backend, hidden, self._input_norm))
        heads = qkv.view(len(qkv), -1, self._head_dim)
        rotary = RotaryInputs(cos_sin if self._has_rope else None, *self._head_norm)
        return self._backend.forward_rotary(self._index, heads, rotary).flatten(1)

    def compute_output(self, hidden: torch.Tensor, attended: torch.Tensor) -> torch.Tensor:
        hidden = self._output.forward_residual(attended, hidden, self._residual_scale)
        activated = self._gated(_apply_norm(self._backend, hidden, self._mlp_norm))
        return self._down.forward_residual(activated, hidden, self._residual_scale)


def _apply_norm(backend: AttentionBackend, rows: torch.Tensor, norm: Any) -> torch.Tensor:
    return backend.apply_rms_norm(rows, norm.weight, norm.variance_epsilon)
