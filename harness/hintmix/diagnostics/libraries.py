"""Checks the optional GPU libraries: vLLM, cuML and CuPy."""

import sys
from dataclasses import replace

import numpy as np
from packaging.version import Version

from hintmix.core.vectors import Vectors
from hintmix.diagnostics import isolation
from hintmix.diagnostics.packages import (
    find_installed_distribution,
    find_unsatisfied_requirement,
    get_version,
)
from hintmix.diagnostics.results import Check
from hintmix.embeddings import backends, kmeans, neighbors
from hintmix.errors import HintmixError

_MIN_VLLM_VERSION = Version("0.36")
_INSTALL_COMMAND = '`.uv/bin/uv pip install -p .venv ".[gpu]"` in the hintmix checkout'
INSTALL_REMEDY = f"Run {_INSTALL_COMMAND}."
_CLUSTER_COUNT = 4


def check_vllm(has_gpu: bool) -> tuple[Check, bool]:
    """Return the check, and whether vLLM is built for this node's device, CUDA or CPU."""
    version = get_version("vllm")
    if version is None:
        return _report_missing_library("vllm", "the transformers engine", has_gpu), False
    is_cpu_build = "cpu" in (version.local or "")
    has_device = has_gpu != is_cpu_build
    if requirement := find_unsatisfied_requirement("vllm", "torch"):
        detail = (
            f"vLLM {version} needs {requirement}, but torch {get_version('torch')} is installed."
        )
        return Check("vllm", "warning", detail, INSTALL_REMEDY), has_device
    if is_cpu_build and has_gpu:
        detail = f"vLLM {version} is a CPU build, and will not use the GPU."
        return Check("vllm", "warning", detail, INSTALL_REMEDY), has_device
    if version < _MIN_VLLM_VERSION and not is_cpu_build:
        detail = (
            f"vLLM {version} is older than {_MIN_VLLM_VERSION}. A resolver picks an old release "
            "when cuML is requested without hintmix's numba override."
        )
        return Check("vllm", "warning", detail, INSTALL_REMEDY), has_device
    return Check("vllm", "ok", f"vLLM {version} is installed."), has_device


def check_cuml(has_gpu: bool, timeout: float) -> Check:
    """Check cuML's version and numba requirement, and with a GPU run its k-means."""
    installed = find_installed_distribution("cuml-cu13", "cuml-cu12", "cuml")
    if installed is None:
        return _report_missing_library("cuml", "scikit-learn for k-means", has_gpu)
    name, version = installed
    if version.major == 0:
        detail = f"{name} {version} is an empty placeholder package, not cuML."
        return Check("cuml", "failed", detail, f"Uninstall {name}, and run {_INSTALL_COMMAND}.")
    check = Check("cuml", "skipped", f"{name} {version} is installed, but there is no usable GPU.")
    if has_gpu:
        try:
            isolation.run_isolated(verify_cuml, timeout=timeout)
            check = Check("cuml", "ok", f"{name} {version} computes k-means correctly.")
        except isolation.IsolatedCallError as error:
            check = error.make_check("cuml", INSTALL_REMEDY)
    if requirement := find_unsatisfied_requirement(name, "numba"):
        return replace(
            check,
            status="failed" if check.status == "failed" else "warning",
            detail=f"{check.detail.rstrip('.')}. cuML needs {requirement}, but "
            f"numba {get_version('numba')} is installed.",
            remedy=f'Run `{sys.executable} -m pip install "{requirement}"`. vLLM pins another '
            "numba, which text models do not use.",
        )
    return check


def check_cupy(has_gpu: bool, timeout: float) -> Check:
    """Check that CuPy is installed, and with a GPU run a nearest-neighbor search."""
    installed = find_installed_distribution("cupy-cuda13x", "cupy-cuda12x", "cupy")
    if installed is None:
        return _report_missing_library("cupy", "NumPy for routing", has_gpu)
    name, version = installed
    if not has_gpu:
        return Check(
            "cupy", "skipped", f"{name} {version} is installed, but there is no usable GPU."
        )
    try:
        isolation.run_isolated(verify_cupy, timeout=timeout)
    except isolation.IsolatedCallError as error:
        return error.make_check(
            "cupy", f"Uninstall every CuPy package, and run {_INSTALL_COMMAND}."
        )
    return Check("cupy", "ok", f"{name} {version} finds nearest neighbors correctly.")


def _report_missing_library(name: str, fallback: str, has_gpu: bool) -> Check:
    if has_gpu:
        return Check(name, "warning", f"Not installed, so hintmix uses {fallback}.", INSTALL_REMEDY)
    return Check(name, "skipped", "Not installed, and not needed without a GPU.")


def verify_cuml() -> None:
    """Raise `HintmixError` unless cuML's k-means recovers well-separated clusters."""
    vectors = _make_clustered_vectors()
    expected = [list(range(index, len(vectors), _CLUSTER_COUNT)) for index in range(_CLUSTER_COUNT)]
    if kmeans.run_kmeans(vectors, _CLUSTER_COUNT, 0, "cuml") != expected:
        raise HintmixError(f"cuML's k-means did not find {_CLUSTER_COUNT} well-separated clusters.")


def verify_cupy() -> None:
    """Raise `HintmixError` unless CuPy finds the correct nearest neighbors."""
    backends.probe_cupy()
    vectors = _make_clustered_vectors()
    expected = [index % _CLUSTER_COUNT for index in range(len(vectors))]
    neighbor_indices = neighbors.find_nearest_neighbors(vectors, vectors[:_CLUSTER_COUNT])
    if neighbor_indices[:, 0].tolist() != expected:
        raise HintmixError("CuPy returned incorrect nearest neighbors.")


def _make_clustered_vectors() -> Vectors:
    """Return 64 vectors. Row i is close to unit vector number i modulo `_CLUSTER_COUNT`."""
    centroids = np.tile(np.eye(_CLUSTER_COUNT), (16, 1))
    return np.random.default_rng(0).normal(centroids, 0.01).astype(np.float32)
