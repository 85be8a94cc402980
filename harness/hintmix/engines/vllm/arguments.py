"""Validates the user's `vllm.*` settings, and chooses the other arguments of `vllm.LLM`."""

import inspect
from collections.abc import Mapping
from dataclasses import fields
from importlib.util import find_spec
from typing import Any

from hintmix.engines.vllm.environment import import_vllm
from hintmix.errors import UsageError, make_unknown_name_error
from hintmix.models.checkpoint import Checkpoint
from hintmix.models.presets import ModelPreset, load_presets
from hintmix.utils import gpus

# Arguments that hintmix passes itself, and the option or setting that controls each.
_RESERVED_ARGUMENTS = {
    "model": "--model",
    "tokenizer": "--model",
    "dtype": "--dtype",
    "revision": "model.revision",
    "max_model_len": "model.context",
    "trust_remote_code": "model.trust_remote_code",
}
# Arguments that affect speed or memory, but not outputs (up to rounding).
_TUNING_ARGUMENTS = {
    "async_scheduling",
    "block_size",
    "compilation_config",
    "cpu_offload_gb",
    "disable_log_stats",
    "distributed_executor_backend",
    "enable_chunked_prefill",
    "enable_mamba_shared_prefix_checkpoint",
    "enable_prefix_caching",
    "enforce_eager",
    "gpu_memory_utilization",
    "kv_cache_memory_bytes",
    "language_model_only",
    "max_num_batched_tokens",
    "max_num_seqs",
    "optimization_level",
    "performance_mode",
    "pipeline_parallel_size",
    "prefix_cache_retention_interval",
    "prefix_caching_hash_algo",
    "prefix_match_unit",
    "scheduler_cls",
    "scheduling_policy",
    "tensor_parallel_size",
}
# Left free for the encoder and k-means.
_RESERVED_GPU_BYTES = 6 << 30


def validate_arguments(arguments: Mapping[str, Any]) -> None:
    """Raise `UsageError` if a key of `arguments` is unknown to vLLM or reserved by hintmix."""
    if not arguments:
        return
    vllm = import_vllm()
    valid_names = {field.name for field in fields(vllm.EngineArgs)}
    valid_names |= set(inspect.signature(vllm.LLM).parameters) - {"kwargs"}
    for name in arguments:
        if name in _RESERVED_ARGUMENTS:
            raise UsageError(f"Set {_RESERVED_ARGUMENTS[name]} instead of vllm.{name}.")
        if name not in valid_names:
            raise make_unknown_name_error("vLLM argument", name, valid_names)


def build_fingerprint(preset: ModelPreset, checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the vLLM settings that outputs depend on. They are hashed into the journal's name."""
    fingerprint = {k: v for k, v in preset.vllm.items() if k not in _TUNING_ARGUMENTS}
    # Stored journal names include a bundled preset's value, so it stays, whatever overrides it.
    if any(
        bundled.id == preset.id and bundled.vllm.get("language_model_only")
        for bundled in load_presets().values()
    ):
        fingerprint["language_model_only"] = True
    # vLLM selects one set of LongRoPE factors for all requests, by `max_model_len`.
    if checkpoint.max_model_len <= (checkpoint.short_rope_max_length or 0):
        fingerprint["rope_factors"] = "short"
    return fingerprint


def build_default_arguments(
    checkpoint: Checkpoint, *, is_cpu: bool, is_cuda: bool
) -> dict[str, Any]:
    """Return the arguments that the user's `vllm.*` settings override."""
    arguments: dict[str, Any] = {
        "enable_prefix_caching": True,
        # `auto` prefers Mistral's own files, which `hub.hash_weights` does not cover.
        "config_format": "hf",
        "load_format": "hf",
        "tokenizer_mode": "hf",
    }
    if find_spec("xxhash"):
        arguments["prefix_caching_hash_algo"] = "xxhash"
    if checkpoint.is_multimodal:
        arguments["language_model_only"] = True

    config = checkpoint.config
    layer_types = set(getattr(config, "layer_types", None) or ())
    if getattr(config, "sliding_window", None) and layer_types != {"full_attention"}:
        # By default, a shared prefix longer than the window is cached only after its second use.
        arguments["prefix_cache_retention_interval"] = None

    if is_cpu:
        # vLLM 0.32 on a CPU crashes if it splits the prompt of a request that has a seed.
        return arguments | {
            "block_size": 32,
            "kv_cache_memory_bytes": 4 << 30,
            "enable_chunked_prefill": False,
        }
    usable_fraction = (
        1 - _RESERVED_GPU_BYTES / gpus.get_min_gpu_memory() if gpus.list_visible_gpus() else 0
    )
    arguments["gpu_memory_utilization"] = min(0.92, max(0.85, round(usable_fraction, 2)))
    # The smallest block shares most. Latent attention supports only the sizes that vLLM selects.
    if is_cuda and not hasattr(config, "kv_lora_rank"):
        arguments["block_size"] = 16
        if "linear_attention" in layer_types and config.model_type.startswith("qwen3"):
            # Its blocks hold hundreds of tokens. Models without recurrent layers reject this unit.
            arguments |= {"prefix_match_unit": 16, "enable_mamba_shared_prefix_checkpoint": True}
    return arguments
