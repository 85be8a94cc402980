"""Checks the compilers that Triton and FlashInfer run when a model loads."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory

from hintmix.diagnostics.packages import get_version
from hintmix.diagnostics.results import Check, CheckStatus

_DOWNLOAD_REMEDY = "Run `vllm download-kernels` where there is a network"


def check_compiler(has_gpu: bool, timeout: float) -> Check:
    """Build a shared library that includes Python.h, as Triton does for its kernel launchers."""
    # Without a GPU, Triton is not used.
    failure_status: CheckStatus = "failed" if has_gpu else "skipped"
    install_remedy = "Install gcc, or load its module, or set CC to the path of a C compiler."
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    if not compiler:
        detail = "Neither gcc nor clang is on PATH. Triton needs a C compiler on a GPU."
        return Check("compiler", failure_status, detail, install_remedy)
    include_directory = _get_include_directory()
    if not (include_directory / "Python.h").is_file():
        return Check(
            "compiler",
            failure_status,
            f"Python.h is not in {include_directory}. Triton needs it on a GPU.",
            f"Install Python's headers (python{sysconfig.get_python_version()}-dev), or recreate "
            "the environment with `uv venv --managed-python`, whose Python includes them.",
        )
    if error_message := _compile_library(compiler, include_directory, timeout):
        detail = f"{compiler} cannot build a Python extension: {error_message}"
        return Check("compiler", failure_status, detail, install_remedy)
    return Check("compiler", "ok", f"{compiler} compiles Python.h, as Triton requires.")


def _get_include_directory() -> Path:
    scheme = sysconfig.get_default_scheme()
    # Debian's posix_local scheme points into /usr/local, which has no headers.
    return Path(sysconfig.get_path("include", scheme.replace("posix_local", "posix_prefix")))


def _compile_library(compiler: str, include_directory: Path, timeout: float) -> str | None:
    """Return an error message, or None on success."""
    with TemporaryDirectory() as directory:
        source_path = Path(directory, "probe.c")
        source_path.write_text("#include <Python.h>\nint probe(void) { return 0; }\n")
        command = [compiler, str(source_path), "-shared", "-fPIC", f"-I{include_directory}"]
        command += ["-o", str(source_path.with_suffix(".so"))]
        try:
            result = subprocess.run(
                command, capture_output=True, text=True, errors="replace", timeout=timeout
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return str(error)
    if result.returncode == 0:
        return None
    error_lines = (line for line in result.stderr.splitlines() if "error" in line)
    return next(error_lines, f"exit status {result.returncode}")


def check_flashinfer(has_gpu: bool) -> Check:
    """Check for what vLLM needs to enable FlashInfer: precompiled kernels, or nvcc and ninja."""
    version = get_version("flashinfer-python")
    if version is None:
        return Check("flashinfer", "skipped", "Not installed. Only vLLM on a GPU uses it.")
    if kernel_version := get_version("flashinfer-cubin"):
        if kernel_version.public == version.public:
            return Check("flashinfer", "ok", f"FlashInfer {version} has precompiled kernels.")
        detail = (
            f"FlashInfer {version} cannot be imported beside flashinfer-cubin {kernel_version}."
        )
        return Check("flashinfer", "failed", detail, f"{_DOWNLOAD_REMEDY}.")
    tool_paths = {"nvcc": _find_nvcc(), "ninja": _find_ninja()}
    if missing_tools := [name for name, path in tool_paths.items() if not path]:
        return Check(
            "flashinfer",
            "warning" if has_gpu else "skipped",
            f"FlashInfer {version} has no precompiled kernels and cannot find "
            f"{' or '.join(missing_tools)}, so vLLM disables it. It is vLLM's preferred attention "
            "backend on Blackwell GPUs.",
            f"{_DOWNLOAD_REMEDY}, or set CUDA_HOME to a CUDA 13 toolkit and put ninja on PATH.",
        )
    detail = f"FlashInfer {version} compiles kernels on first use, with {tool_paths['nvcc']}."
    return Check("flashinfer", "ok", detail)


def _find_nvcc() -> str | None:
    """Search in FlashInfer's order: CUDA_HOME, CUDA_PATH, PATH, then /usr/local/cuda."""
    if cuda_home := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        return shutil.which("nvcc", path=Path(cuda_home, "bin"))
    return shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")


def _find_ninja() -> str | None:
    """Return the path of ninja, on PATH or in the environment's scripts directory."""
    return shutil.which("ninja") or shutil.which("ninja", path=sysconfig.get_path("scripts"))
