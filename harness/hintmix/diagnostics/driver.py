"""Checks that the NVIDIA driver supports CUDA 13, and that torch can compute on each GPU."""

import ctypes
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from hintmix.diagnostics import isolation
from hintmix.diagnostics.results import Check
from hintmix.errors import format_error
from hintmix.utils import gpus

_MIN_CUDA_MAJOR_VERSION = 13
_KERNEL_MODULE_PATH = Path("/proc/driver/nvidia/version")
_CUDA_ERROR_NO_DEVICE = 100
_UPGRADE_REMEDY = (
    "Upgrade the NVIDIA driver to release 580 or later. On a data center GPU, NVIDIA's "
    "cuda-compat-13 package on LD_LIBRARY_PATH is an alternative."
)
_REPAIR_REMEDY = (
    "Run nvidia-smi, and check that no other process fills or owns the GPU. If nvidia-smi fails "
    "too, the driver needs repair, or the node needs a reboot after a driver upgrade."
)


@dataclass(frozen=True)
class DriverInfo:
    cuda_version: tuple[int, int]
    """The newest CUDA version that the driver supports."""
    init_status: int
    """The `CUresult` of `cuInit`; 0 is success."""


@dataclass(frozen=True)
class TorchInfo:
    version: str
    cuda_version: str | None
    gpu_descriptions: tuple[str, ...] = ()
    error: str | None = None


def query_driver() -> DriverInfo | None:
    """Query libcuda, or return None without it. NVML counts GPUs on a driver of any version."""
    cuda_version = gpus.get_driver_cuda_version()
    if cuda_version is None:
        return None
    return DriverInfo(cuda_version, ctypes.CDLL("libcuda.so.1").cuInit(0))


def query_torch() -> TorchInfo:
    """Run a matrix product on each visible GPU."""
    import torch

    descriptions = []
    try:
        torch.cuda.init()
        for index in range(torch.cuda.device_count()):
            matrix = torch.ones(8, 8, device=f"cuda:{index}")
            (matrix @ matrix).cpu()
            device = torch.cuda.get_device_properties(index)
            memory_gib = device.total_memory / (1 << 30)
            descriptions.append(
                f"{device.name} ({memory_gib:.0f} GiB, sm_{device.major}{device.minor})"
            )
    except Exception as error:
        return TorchInfo(str(torch.__version__), torch.version.cuda, error=format_error(error))
    return TorchInfo(str(torch.__version__), torch.version.cuda, tuple(descriptions))


def check_driver(timeout: float) -> tuple[Check, bool]:
    """Return the check, and whether torch can compute on a GPU."""
    try:
        driver = isolation.run_isolated(query_driver, timeout=timeout)
        if driver is None or driver.init_status:
            return _diagnose_missing_gpu(driver), False
        torch_info = isolation.run_isolated(query_torch, timeout=timeout)
    except isolation.IsolatedCallError as error:
        return error.make_check("driver", _REPAIR_REMEDY), False
    return _compare_versions(driver, torch_info), bool(torch_info.gpu_descriptions)


def _diagnose_missing_gpu(driver: DriverInfo | None) -> Check:
    if driver is None:
        if not _KERNEL_MODULE_PATH.exists():
            return Check("driver", "skipped", "No NVIDIA driver is installed.")
        return Check(
            "driver",
            "failed",
            "The NVIDIA kernel module is loaded, but libcuda.so.1 is missing or is a stub.",
            "In a container, pass --nv to Apptainer or --gpus to Docker. Otherwise install the "
            "driver's libraries, and remove CUDA's stubs directory from LD_LIBRARY_PATH.",
        )
    if driver.init_status == _CUDA_ERROR_NO_DEVICE:
        return Check(
            "driver",
            "warning",
            f"{_describe_driver(driver)}, but no GPU is visible.",
            "Check CUDA_VISIBLE_DEVICES. On a cluster, run `srun --gpus=1 hintmix doctor`.",
        )
    detail = f"{_describe_driver(driver)}, but cuInit returned CUDA error {driver.init_status}."
    return Check("driver", "failed", detail, _REPAIR_REMEDY)


def _compare_versions(driver: DriverInfo, torch_info: TorchInfo) -> Check:
    summary, torch_name = _describe_driver(driver), f"torch {torch_info.version}"
    if torch_info.cuda_version is None:
        detail = f"{summary}, but {torch_name} was built without CUDA."
        return Check(
            "driver", "failed", detail, "Reinstall torch from PyPI, whose Linux build has CUDA."
        )
    if driver.cuda_version[0] < int(torch_info.cuda_version.partition(".")[0]):
        detail = f"{summary}, but {torch_name} needs CUDA {torch_info.cuda_version}."
        return Check("driver", "failed", detail, _UPGRADE_REMEDY)
    if torch_info.error:
        detail = f"{summary}, but {torch_name} cannot use the GPU: {torch_info.error}"
        return Check("driver", "failed", detail, _REPAIR_REMEDY)
    gpu_counts = Counter(torch_info.gpu_descriptions)
    gpu_list = ", ".join(f"{count} x {description}" for description, count in gpu_counts.items())
    detail = f"{summary}. {torch_name} runs on {gpu_list}."
    if driver.cuda_version[0] < _MIN_CUDA_MAJOR_VERSION:
        detail += f" The `vllm` and `gpu` extras need CUDA {_MIN_CUDA_MAJOR_VERSION}."
        return Check("driver", "warning", detail, _UPGRADE_REMEDY)
    return Check("driver", "ok", detail)


def _describe_driver(driver: DriverInfo) -> str:
    major, minor = driver.cuda_version
    return f"The driver supports CUDA {major}.{minor}"
