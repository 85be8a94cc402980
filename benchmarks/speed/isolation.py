"""Runs a measurement in a new process, so that it shares no threads, caches or memory."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from typing import Any

import psutil


def run_isolated[T](function: Callable[..., T], *arguments: Any) -> T:
    """Return `function(*arguments)`, computed in a spawned process."""
    with ProcessPoolExecutor(1, get_context("spawn"), _initialize_process) as pool:
        return pool.submit(_call_and_kill_children, function, *arguments).result()


def pin_to_one_core() -> None:
    """Restrict this process to one core, and its libraries to one thread."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    os.environ |= {"TOKENIZERS_PARALLELISM": "false", "OMP_NUM_THREADS": "1"}


def _initialize_process() -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # vLLM logs to standard output.
    os.environ |= {"VLLM_HOST_IP": "127.0.0.1", "VLLM_NO_USAGE_STATS": "1"}
    os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "4")
    # By default, vLLM reserves one core that the model does not use.
    core_ids = ",".join(map(str, sorted(os.sched_getaffinity(0))))
    os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", core_ids)


def _call_and_kill_children[T](function: Callable[..., T], *arguments: Any) -> T:
    try:
        return function(*arguments)
    finally:
        # A running vLLM subprocess would block the exit of this process.
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
