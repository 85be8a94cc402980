"""Resolves `--dtype auto` from a checkpoint and the hardware that will run it."""

from hintmix.engines.spec import GpuAllocation
from hintmix.engines.torch_internals import cpu_supports_bfloat16
from hintmix.models.checkpoint import Checkpoint
from hintmix.models.config import DTYPES
from hintmix.utils import gpus


def select_gpu_dtype(
    checkpoint: Checkpoint, allocation: GpuAllocation | None, *, is_quantized: bool
) -> str:
    """Return the checkpoint's dtype, or bfloat16 if it states none, where the GPU supports that.

    The GPU is that of `allocation` or, if it is None, this machine's.
    """
    dtype = _get_stored_dtype(checkpoint) or "bfloat16"
    if dtype == "float32" and is_quantized:  # MXFP4, FP8, AWQ and GPTQ kernels reject float32.
        dtype = "bfloat16"
    if dtype != "bfloat16" or _gpu_supports_bfloat16(allocation):
        return dtype
    return "float16" if is_quantized else "float32"  # In float16, some models overflow.


def select_host_dtype(
    checkpoint: Checkpoint, *, uses_mps: bool, rejects_float32: bool = False
) -> str:
    """Return the checkpoint's dtype where the CPU or MPS is fast in it, and float32 elsewhere.

    If the engine `rejects_float32`, return the checkpoint's 16-bit dtype, or else bfloat16.
    """
    dtype = _get_stored_dtype(checkpoint) or "float32"
    if rejects_float32:
        return "bfloat16" if dtype == "float32" else dtype
    if uses_mps:
        return dtype
    return dtype if dtype == "bfloat16" and cpu_supports_bfloat16() else "float32"


def _get_stored_dtype(checkpoint: Checkpoint) -> str | None:
    dtype = str(checkpoint.config.dtype).removeprefix("torch.")
    return dtype if dtype in DTYPES else None


def _gpu_supports_bfloat16(allocation: GpuAllocation | None) -> bool:
    if allocation is not None:
        return allocation.supports_bfloat16
    gpus.validate_driver()
    return gpus.supports_bfloat16()
