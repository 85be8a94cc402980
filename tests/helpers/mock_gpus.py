"""Mocked CUDA devices, for testing GPU-dependent logic on a machine without a GPU."""

import sys
from contextlib import contextmanager

import pytest

from hintmix.embeddings import backends
from hintmix.engines.registry import resolve_engine_spec
from hintmix.engines.vllm import spec as vllm_spec
from hintmix.models.presets import find_preset
from hintmix.utils import gpus


class MockGpuNode:
    def __init__(self, monkeypatch, module_directory):
        self._monkeypatch = monkeypatch
        self.module_directory = module_directory
        """First on the import path of this process and of its subprocesses."""

    def set_devices(self, device_names):
        """Mock one visible 1 GiB GPU without bfloat16 per name."""
        monkeypatch = self._monkeypatch
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(device_names))
        monkeypatch.setattr("torch.cuda.device_count", lambda: len(device_names))
        monkeypatch.setattr("torch.cuda.get_device_name", lambda _: "mocked")
        monkeypatch.setattr(gpus, "supports_bfloat16", lambda: False)
        monkeypatch.setattr(gpus, "get_min_gpu_memory", lambda: 1 << 30)


@contextmanager
def mock_gpu_node(monkeypatch, tmp_path):
    """Yield a `MockGpuNode`, and afterwards discard what was imported or cached under it."""
    if gpus.list_visible_gpus():
        pytest.skip("this machine has real GPUs")
    (module_directory := tmp_path / "modules").mkdir()
    monkeypatch.syspath_prepend(module_directory)
    monkeypatch.setenv("PYTHONPATH", str(module_directory), prepend=":")
    _clear_backend_caches()
    try:
        yield MockGpuNode(monkeypatch, module_directory)
    finally:
        _clear_backend_caches()
        for module_name in ("cuml", "cuml.cluster", "cupy"):
            sys.modules.pop(module_name, None)


def _clear_backend_caches():
    backends.find_cuml_unsupported_reason.cache_clear()
    backends.select_array_library.cache_clear()


def mock_vllm_node(monkeypatch):
    """Mock one GPU with bfloat16, and an installation of vLLM that accepts any argument."""
    monkeypatch.setattr(gpus, "list_visible_gpus", lambda: ["0"])
    monkeypatch.setattr(gpus, "supports_bfloat16", lambda: True)
    monkeypatch.setattr(gpus, "get_driver_cuda_version", lambda: (13, 0))
    monkeypatch.setattr("torch.version.cuda", "13.0")
    monkeypatch.setattr(vllm_spec, "find_spec", lambda _: True)
    monkeypatch.setattr(vllm_spec, "validate_arguments", lambda _: None)


def resolve_spec(model, engine, dtype="auto", allocation=None, settings=None):
    _, preset = find_preset(str(model), settings or {})
    return resolve_engine_spec(preset, engine, dtype, allocation)
