"""Estimates how much GPU memory, and so how many GPUs, a model needs."""

from math import ceil, log2

from hintmix.engines.registry import get_engine_type
from hintmix.inference.model import Model
from hintmix.models import hub

# The fraction of GPU memory for weights. The remainder holds the KV cache and the encoder.
_MAX_WEIGHT_FRACTION = 0.7


def estimate_weight_bytes(model: Model) -> int:
    """Return the memory that the model's weights occupy in its resolved dtype."""
    checkpoint = model.checkpoint
    file_bytes = sum(path.stat().st_size for path in hub.list_weight_files(checkpoint.directory))
    is_upcast = model.fingerprint["dtype"] == "float32" and "32" not in str(checkpoint.config.dtype)
    return file_bytes * 2 if is_upcast else file_bytes


def count_required_gpus(model: Model, gpu_memory_bytes: float) -> int:
    """Return how many GPUs of `gpu_memory_bytes` hold the weights and a useful KV cache."""
    max_bytes_per_gpu = _MAX_WEIGHT_FRACTION * gpu_memory_bytes
    gpu_count = max(1, ceil(estimate_weight_bytes(model) / max_bytes_per_gpu))
    if get_engine_type(model.spec).requires_power_of_two_gpus:
        return 2 ** ceil(log2(gpu_count))
    return gpu_count
