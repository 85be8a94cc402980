"""The location and locking of each worker's compile cache. Needs no vLLM."""

import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

from hintmix.engines.vllm import compile_cache


def test_get_cache_root_ignores_tmpdir_in_batch_job(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with patch.dict(os.environ, clear=True):
        assert compile_cache.get_cache_root() == tmp_path
        os.environ["SLURM_JOB_ID"] = "7"
        assert compile_cache.get_cache_root() == Path("/tmp")
        os.environ["HINTMIX_COMPILE_CACHE"] = "/local/cache"
        assert compile_cache.get_cache_root() == Path("/local/cache")


def test_acquire_cache_directory_differs_between_concurrent_workers(tmp_path, monkeypatch):
    monkeypatch.setenv("HINTMIX_COMPILE_CACHE", str(tmp_path))
    code = (
        "from hintmix.engines.vllm.compile_cache import acquire_cache_directory;"
        "print(acquire_cache_directory(), flush=True); input()"
    )

    def acquire_directories(count):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        workers = [subprocess.Popen([sys.executable, "-c", code], **pipes) for _ in range(count)]
        directories = {worker.stdout.readline() for worker in workers}
        for worker in workers:
            worker.communicate("\n")
        return directories

    concurrent_directories = acquire_directories(3)
    assert len(concurrent_directories) == 3
    assert acquire_directories(1) < concurrent_directories
