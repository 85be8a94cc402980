"""Queries the GPUs that this process may use, and the NVIDIA driver."""

import ctypes
import os

from hintmix.errors import UsageError


def list_visible_gpus() -> list[str]:
    """Return the allocated GPUs as `CUDA_VISIBLE_DEVICES` entries: indices or UUIDs."""
    import torch

    # Unlike is_available(), device_count() does not initialize CUDA.
    gpu_count = torch.cuda.device_count()
    if visible_devices := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return [device_id.strip() for device_id in visible_devices.split(",")][:gpu_count]
    return [str(index) for index in range(gpu_count)]


def get_driver_cuda_version() -> tuple[int, int] | None:
    """Return the newest CUDA version that the NVIDIA driver supports, without initializing CUDA."""
    version = ctypes.c_int()
    try:
        status = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return None if status else (version.value // 1000, version.value % 1000 // 10)


def validate_driver() -> None:
    """Raise `UsageError` if the NVIDIA driver is too old for torch's CUDA version.

    `list_visible_gpus` cannot detect this: it queries NVML, which works with any driver.
    """
    import torch

    driver_version, torch_version = get_driver_cuda_version(), torch.version.cuda
    if driver_version and torch_version and driver_version[0] < int(torch_version.split(".")[0]):
        raise UsageError(
            f"The NVIDIA driver supports CUDA {driver_version[0]}.{driver_version[1]}, but torch "
            f"is built for CUDA {torch_version}. Upgrade the driver (CUDA 13 needs release 580), "
            "or put NVIDIA's cuda-compat libraries on LD_LIBRARY_PATH."
        )


def get_min_gpu_memory() -> int:
    """Return the total memory of the smallest visible GPU, in bytes."""
    import torch

    gpu_count = len(list_visible_gpus())
    return min(torch.cuda.get_device_properties(index).total_memory for index in range(gpu_count))


def has_mps() -> bool:
    """Return whether torch can use Apple's Metal Performance Shaders backend."""
    import torch

    return torch.backends.mps.is_available()


def supports_bfloat16() -> bool:
    """Return whether the GPU has native bfloat16. GPUs before Ampere (T4, V100) do not."""
    import torch

    return torch.cuda.is_bf16_supported(including_emulation=False)
