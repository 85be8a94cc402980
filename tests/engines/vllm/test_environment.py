"""The environment variables that vLLM starts with. Needs no vLLM."""

import os
import sysconfig
from unittest.mock import patch

import pytest

from hintmix.engines.vllm import environment


def test_configure_compilers_appends_scripts_directory_to_path_once(tmp_path):
    with patch.dict(os.environ, PATH="/site/cuda/bin", HINTMIX_COMPILE_CACHE=str(tmp_path)):
        environment.configure_compilers()
        environment.configure_compilers()
        assert os.get_exec_path() == ["/site/cuda/bin", sysconfig.get_path("scripts")]


@pytest.mark.parametrize(("is_cpu", "expected"), [(True, "8"), (False, None)])
def test_set_worker_environment_unsets_omp_num_threads_only_on_gpu(monkeypatch, is_cpu, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    with environment.set_worker_environment(is_cpu=is_cpu):
        assert os.environ.get("OMP_NUM_THREADS") == expected
    assert os.environ["OMP_NUM_THREADS"] == "8"
