"""The library versions and hardware that a result records."""

import platform
import sys
from contextlib import suppress
from functools import cache
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any

_RECORDED_MODULES = (
    "hintmix",
    "torch",
    "transformers",
    "tokenizers",
    "vllm",
    "sentence_transformers",
    "sklearn",
    "cuml",
    "cupy",
    "rouge_score",
    "numpy",
)


@cache
def get_library_versions() -> dict[str, str]:
    """Return the versions of Python and of the installed libraries that affect results."""
    distributions = {**packages_distributions(), "hintmix": ["hintmix"]}
    names = (name for module in _RECORDED_MODULES for name in distributions.get(module, ()))
    return {"python": platform.python_version(), **{name: version(name) for name in names}}


@cache
def describe_hardware() -> dict[str, Any]:
    """Return the platform, the CPU and its thread count, and the names of the visible GPUs."""
    import torch

    cpu = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        cpu = next(line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return {
        "system": f"{sys.platform} {platform.machine()}",
        "cpu": cpu,
        "threads": torch.get_num_threads(),
        "gpus": [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())],
    }
