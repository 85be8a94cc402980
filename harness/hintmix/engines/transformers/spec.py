"""The capabilities of the `transformers` engine, and its resolution for a model."""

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
from hintmix.models import hub
from hintmix.models.checkpoint import read_checkpoint
from hintmix.models.config import TransformersSettings
from hintmix.models.presets import ModelPreset
from hintmix.utils import gpus


def _resolve_spec(preset: ModelPreset, dtype: str, allocation: GpuAllocation | None) -> EngineSpec:
    settings = preset.transformers
    checkpoint = read_checkpoint(preset, require_weights=True)
    is_gpu_available = has_gpu(allocation)
    is_cpu_forced = settings.device == "cpu"
    uses_gpu = is_gpu_available and not is_cpu_forced
    if dtype == "auto":
        if uses_gpu:
            dtype = select_gpu_dtype(checkpoint, allocation, is_quantized=checkpoint.is_quantized)
        else:
            dtype = select_host_dtype(checkpoint, uses_mps=gpus.has_mps() and not is_cpu_forced)

    weights_hash = hub.hash_weights(checkpoint.directory)
    fingerprint = build_base_fingerprint(checkpoint, "transformers", dtype, weights_hash)
    if softcap := getattr(checkpoint.config, "attn_logit_softcapping", None):
        # A journal without this key holds outputs of torch's SDPA, which ignores soft-capping.
        fingerprint["softcap"] = softcap

    def start_engine() -> Engine:
        if uses_gpu:
            gpus.validate_driver()
        from hintmix.engines.transformers.engine import TransformersEngine

        return TransformersEngine(checkpoint, dtype, settings)

    return EngineSpec(
        checkpoint,
        fingerprint,
        start_engine,
        preset,
        supports_drafts=uses_gpu or _is_asynchronous_without_gpu(settings, allocation),
        target_batch_size=GPU_TARGET_BATCH_SIZE if is_gpu_available else CPU_TARGET_BATCH_SIZE,
    )


def _is_asynchronous_without_gpu(
    settings: TransformersSettings, allocation: GpuAllocation | None
) -> bool:
    """Predict `PrefixCachingRunner.is_asynchronous`, the condition for verifying drafts."""
    import torch

    if settings.attention_backend == "triton":  # Triton's interpreter runs on a CPU.
        return True
    if settings.device != "auto":
        return settings.device != "cpu"
    return allocation is None and torch.accelerator.is_available()


TRANSFORMERS_ENGINE_TYPE = EngineType(
    resolve=_resolve_spec,
    fingerprint_keys=("softcap",),
    is_device_pinned=lambda preset: preset.transformers.device != "auto",
)
