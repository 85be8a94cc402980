"""Sets the environment variables that vLLM and its child processes read."""

import os
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_DEFAULTS = {
    "VLLM_NO_USAGE_STATS": "1",
    # Without it, vLLM looks up a route to the internet to learn its own address.
    "VLLM_HOST_IP": "127.0.0.1",
    # The encoder may have initialized CUDA or OpenMP in this process; neither survives a fork.
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    "VLLM_LOGGING_LEVEL": "WARNING",
}


def import_vllm() -> Any:
    """Import vLLM after applying the defaults for variables that the user has not set."""
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    import vllm

    return vllm


def configure_compilers() -> None:
    """Select this worker's compile caches, and put the Python environment's `bin` on PATH."""
    from hintmix.engines.vllm.compile_cache import acquire_cache_directory

    for name in ("VLLM_CACHE_ROOT", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
        os.environ.setdefault(name, str(acquire_cache_directory() / name.partition("_")[0].lower()))
    # vLLM disables FlashInfer unless `ninja`, which pip installs there, is on PATH.
    scripts_directory = sysconfig.get_path("scripts")
    if scripts_directory not in os.get_exec_path():
        os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), scripts_directory])


@contextmanager
def set_worker_environment(*, is_cpu: bool) -> Iterator[None]:
    """Apply the variables that are meant for vLLM's startup only, and restore them afterwards."""
    # A GPU worker that inherits OMP_NUM_THREADS keeps that many threads spin-waiting.
    thread_count = None if is_cpu else os.environ.pop("OMP_NUM_THREADS", None)
    try:
        yield
    finally:
        if thread_count is not None:
            os.environ["OMP_NUM_THREADS"] = thread_count
