"""Checks whether cuML and CuPy work on this machine."""

import logging
import subprocess
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec

from hintmix.errors import format_error
from hintmix.utils.gpus import list_visible_gpus

log = logging.getLogger(__name__)

_CUML_PROBE_CODE = (
    "import numpy; from cuml.cluster import KMeans; "
    "KMeans(n_clusters=2).fit(numpy.eye(4, dtype='float32'))"
)
_CUML_PROBE_TIMEOUT_SECONDS = 300


@cache
def find_cuml_unsupported_reason() -> str | None:
    """Return the reason why cuML cannot run k-means on this machine, or None if it can."""
    if not find_spec("cuml"):
        return "cuML is not installed"
    if not list_visible_gpus():
        return "no GPU is visible"
    if reason := _probe_cuml():
        log.warning("cuML is installed, but cannot be used: %s.", reason)
    return reason


def _probe_cuml() -> str | None:
    """Run a small k-means fit, and return the reason for its failure, if any."""
    # A cuML build that does not match the driver can crash the process, so use a subprocess.
    try:
        process = subprocess.run(
            [sys.executable, "-P", "-c", _CUML_PROBE_CODE],
            capture_output=True,
            text=True,
            timeout=_CUML_PROBE_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"the k-means probe timed out after {_CUML_PROBE_TIMEOUT_SECONDS} seconds"
    if process.returncode == 0:
        return None
    last_stderr_line = process.stderr.strip().rpartition("\n")[2]
    return f"the k-means probe failed with {last_stderr_line or f'status {process.returncode}'}"


def probe_cupy() -> None:
    """Run the CuPy operations that routing needs, and propagate any exception."""
    identity = import_module("cupy").eye(2, dtype="float32")
    (identity @ identity).argsort(axis=1).get()


@cache
def select_array_library() -> str:
    """Return `cupy` if it works on this machine, and `numpy` otherwise."""
    if not find_spec("cupy") or not list_visible_gpus():
        return "numpy"
    try:
        probe_cupy()
    except Exception as error:
        log.warning("CuPy is installed, but cannot be used: %s", format_error(error))
        return "numpy"
    return "cupy"
