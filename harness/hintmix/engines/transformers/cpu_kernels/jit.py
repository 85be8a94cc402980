"""Compiles Numba kernels, and caches their machine code on disk.

Each kernel is specialized for one `element_type`, and takes its tensors as memory addresses.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from llvmlite.binding import get_host_cpu_features
from numba import njit

from hintmix.utils.hashing import hash_file, hash_json

Kernel = Callable[..., None]

inline_in_llvm = njit(forceinline=True)
# Inlines before LLVM sees the function, so that its loop bounds are constants from the start.
inline_in_numba = njit(inline="always")


def compile_kernel(function: Kernel, *specialization: object) -> Kernel:
    """Wrap `function` as a parallel kernel that is compiled on its first call.

    Args:
        function: A closure, which is renamed in place.
        specialization: The values that `function` captures as compile-time constants.
    """
    # Numba keys its disk cache by function name. Two processes that write different specializations
    # under one name can load each other's code, and Numba ignores changes in other source files.
    source_hashes = list(map(hash_file, sorted(Path(__file__).parent.glob("*.py"))))
    cache_key = [repr(specialization), get_host_cpu_features().flatten(), source_hashes]
    function.__qualname__ = f"{function.__name__}_{hash_json(cache_key)[:12]}"
    kernel = njit(parallel=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # No cache directory is writable.
        kernel.enable_caching()
    return kernel
