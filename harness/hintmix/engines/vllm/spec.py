"""The capabilities of the `vllm` engine, and its resolution for a model."""

from dataclasses import replace
from importlib.util import find_spec

from hintmix.engines.base import Engine
from hintmix.engines.dtypes import select_gpu_dtype, select_host_dtype
from hintmix.engines.spec import (
    CPU_TARGET_BATCH_SIZE,
    GPU_TARGET_BATCH_SIZE,
    EngineSpec,
    EngineType,
    GpuAllocation,
    build_base_fingerprint,
    has_gpu,
)
from hintmix.engines.vllm.arguments import build_fingerprint, validate_arguments
from hintmix.errors import UsageError
from hintmix.models import hub
from hintmix.models.checkpoint import read_checkpoint
from hintmix.models.presets import ModelPreset
from hintmix.utils import gpus


def is_vllm_installed() -> bool:
    """Return whether this Python has vLLM, without importing it."""
    return find_spec("vllm") is not None


def _resolve_spec(preset: ModelPreset, dtype: str, allocation: GpuAllocation | None) -> EngineSpec:
    if is_vllm_installed():
        validate_arguments(preset.vllm)
    elif allocation is None:  # A Slurm job may run another Python, which has vLLM.
        raise UsageError("vLLM is not installed. Install hintmix with its `vllm` extra.")

    checkpoint = read_checkpoint(preset, require_weights=True)
    uses_gpu = has_gpu(allocation)
    if dtype == "auto":
        is_quantized = checkpoint.is_quantized or bool(preset.vllm.get("quantization"))
        if uses_gpu:
            dtype = select_gpu_dtype(checkpoint, allocation, is_quantized=is_quantized)
        else:
            dtype = select_host_dtype(
                checkpoint, uses_mps=gpus.has_mps(), rejects_float32=is_quantized
            )
    # With a longer context, vLLM applies LongRoPE's long factors even to short prompts.
    if not preset.model.context and (short_context := checkpoint.short_rope_max_length):
        checkpoint = replace(checkpoint, max_model_len=min(checkpoint.max_model_len, short_context))

    weights_hash = hub.hash_weights(checkpoint.directory)
    fingerprint = build_base_fingerprint(checkpoint, "vllm", dtype, weights_hash)
    fingerprint["vllm"] = build_fingerprint(preset, checkpoint)

    def start_engine() -> Engine:
        if uses_gpu:
            _validate_gpu(dtype)
        from hintmix.engines.vllm.engine import VllmEngine

        return VllmEngine(checkpoint, dtype, preset.vllm)

    return EngineSpec(
        checkpoint,
        fingerprint,
        start_engine,
        preset,
        target_batch_size=GPU_TARGET_BATCH_SIZE if uses_gpu else CPU_TARGET_BATCH_SIZE,
    )


def _validate_gpu(dtype: str) -> None:
    gpus.validate_driver()
    # torch emulates bfloat16 on older GPUs, but vLLM rejects it.
    if dtype == "bfloat16" and not gpus.supports_bfloat16():
        raise UsageError(
            "This GPU does not support bfloat16. Pass --dtype float32 or --dtype float16 or, for "
            "`submit`, set gpu_type in the cluster profile so that --dtype auto accounts for it."
        )


def _reduces_weight_memory(preset: ModelPreset) -> bool:
    return "quantization" in preset.vllm or "cpu_offload_gb" in preset.vllm


VLLM_ENGINE_TYPE = EngineType(
    resolve=_resolve_spec,
    fingerprint_keys=("vllm",),
    required_package="vllm",
    # The tensor parallel size must divide the number of attention heads, as powers of two do.
    requires_power_of_two_gpus=True,
    build_gpu_count_settings=lambda gpu_count: {"vllm": {"tensor_parallel_size": gpu_count}},
    reduces_weight_memory=_reduces_weight_memory,
)
