"""Loads a model with transformers, and gives it the fastest runner that is exact for it."""

import gc
import logging
import re
from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from hintmix.engines.base import CompletionStream, EngineRequest
from hintmix.engines.transformers.attention.selection import select_backend
from hintmix.engines.transformers.generate_runner import GenerateRunner
from hintmix.engines.transformers.model_runner import PrefixCachingRunner
from hintmix.engines.transformers.model_support import UnsupportedModelError, install_attention
from hintmix.engines.transformers.modeling import (
    FusedLlamaModel,
    PackedModel,
    TransformersModel,
    list_rotary_variants,
)
from hintmix.errors import EngineError, UsageError
from hintmix.models.checkpoint import SAFE_LOADING_KWARGS, Checkpoint, disable_progress_bars
from hintmix.models.config import TransformersSettings

log = logging.getLogger(__name__)

Runner = PrefixCachingRunner | GenerateRunner

# Upper bound on KV cache capacity. Without it, a small model allocates 60% of free GPU memory.
_MAX_KV_CACHE_SLOTS = 1 << 21
_MIN_BATCH_TOKENS = 64
# torch has an exception class for this on CUDA alone.
_OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|bad_alloc|ALLOC_FAILED")


class TransformersEngine:
    """Implements `Engine` with a model that is loaded in this process."""

    def __init__(self, checkpoint: Checkpoint, dtype: str, settings: TransformersSettings) -> None:
        model = load_weights(checkpoint, dtype, settings.device)
        self.device = model.device
        self.runner: Runner | None = _create_runner(model, checkpoint, settings)

    @property
    def backend_name(self) -> str:
        """The attention backend in use, or `generate` for the fallback to `model.generate`."""
        runner = self.runner
        return runner.backend.name if isinstance(runner, PrefixCachingRunner) else "generate"

    def generate(self, requests: Sequence[EngineRequest]) -> CompletionStream:
        """Yield indices and completions, halving the batch and cache whenever memory runs out."""
        runner = self.runner
        assert runner
        remaining, limits = dict(enumerate(requests)), (runner.slot_count, runner.max_batch_tokens)
        while indices := list(remaining):
            try:
                for index, completion in runner.generate(list(remaining.values())):
                    del remaining[indices[index]]
                    yield indices[index], completion
                continue
            except (MemoryError, RuntimeError) as error:
                if not isinstance(error, MemoryError) and not _OUT_OF_MEMORY.search(str(error)):
                    raise
                if (max_batch_tokens := runner.max_batch_tokens) <= _MIN_BATCH_TOKENS:
                    runner.set_limits(*limits)  # The limits were not the cause.
                    raise EngineError(
                        f"There is not enough memory, even with batch_tokens={max_batch_tokens}. "
                        "Use a smaller model, a 16-bit --dtype or a lower model.context."
                    ) from error
            runner.set_limits(runner.slot_count // 2, runner.max_batch_tokens // 2)
            log.warning("Out of memory; retrying with batch_tokens=%d.", runner.max_batch_tokens)
            _free_memory()

    def close(self) -> None:
        """Release the weights and the KV cache."""
        self.runner = None
        _free_memory()


def load_weights(checkpoint: Checkpoint, dtype: str, device: str) -> Any:
    """Return the transformers model of `checkpoint`, in `dtype` on `device`."""
    with disable_progress_bars():
        model, loading_info = AutoModelForCausalLM.from_pretrained(
            checkpoint.directory,
            dtype=dtype,
            device_map=_resolve_device_map(device),
            trust_remote_code=checkpoint.trust_remote_code,
            output_loading_info=True,
            **({} if checkpoint.trust_remote_code else SAFE_LOADING_KWARGS),
        )
    if missing := sorted(loading_info["missing_keys"]):
        # transformers would initialize the missing weights randomly.
        raise UsageError(f"{checkpoint.directory} lacks {len(missing)} weights: {missing[0]}, ...")
    return model


def _free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def _create_runner(model: Any, checkpoint: Checkpoint, settings: TransformersSettings) -> Runner:
    gpus = {weight.device for weight in model.parameters() if weight.is_cuda}
    max_batch_tokens = settings.batch_tokens or (768 if model.device.type == "cpu" else 8192)
    runner: Runner
    try:
        layers = install_attention(model, checkpoint.max_model_len)
    except UnsupportedModelError as error:
        log.warning(
            "This model has %s, so it falls back to transformers' generate(), which is exact but "
            "does not share prefixes. The vllm engine will be faster.",
            error,
        )
        runner = GenerateRunner(model, checkpoint)
        slot_bytes = _estimate_slot_bytes(checkpoint.config, model.dtype)
    else:
        variants = list_rotary_variants(model)
        backend = select_backend(settings.attention_backend, list(layers.values()), variants)
        slot_bytes = sum(layer.slot_bytes for layer in backend.layers)
        packed: PackedModel
        if variants:
            layers.clear()  # Its keys would keep the unfused weights alive.
            packed = FusedLlamaModel(model, backend, checkpoint.max_model_len)
        else:
            packed = TransformersModel(model, backend, layers)
        runner = PrefixCachingRunner(packed, backend, checkpoint, settings.cuda_graphs)

    if gpus and not settings.cache_gb:
        _free_memory()
        cache_bytes = 0.6 * min(torch.cuda.mem_get_info(gpu)[0] for gpu in gpus)
    else:
        cache_bytes = (settings.cache_gb or 2) * 1e9
    runner.set_limits(min(int(cache_bytes // slot_bytes), _MAX_KV_CACHE_SLOTS), max_batch_tokens)
    return runner


def _estimate_slot_bytes(config: Any, dtype: torch.dtype) -> int:
    def count_elements(layer: Any) -> int:
        head_count = getattr(layer, "num_attention_heads", 1)
        kv_head_count = getattr(layer, "num_key_value_heads", None) or head_count
        head_dim = getattr(layer, "head_dim", None) or layer.hidden_size // head_count
        return 2 * kv_head_count * head_dim

    return sum(map(count_elements, config.per_layer_config)) * dtype.itemsize


def _resolve_device_map(device: str) -> str:
    if device == "auto":
        return "auto" if torch.accelerator.is_available() else "cpu"
    try:
        torch.empty(1, device=device)
    except (AssertionError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise UsageError(f"transformers.device: {device!r} cannot be used: {cause}") from None
    return device
