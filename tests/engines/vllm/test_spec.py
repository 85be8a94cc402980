"""Resolution of the `vllm` engine and its fingerprint, with vLLM and the GPU mocked."""

from pathlib import Path

import pytest

from helpers.checkpoints import save_checkpoint
from helpers.mock_gpus import mock_vllm_node, resolve_spec
from hintmix import UsageError
from hintmix.engines.spec import GpuAllocation
from hintmix.engines.vllm import spec as vllm_spec
from hintmix.models import hub
from hintmix.utils import gpus


@pytest.fixture(autouse=True)
def vllm_node(monkeypatch):
    mock_vllm_node(monkeypatch)


def test_resolve_requires_vllm_except_for_submission(tiny_model, monkeypatch):
    monkeypatch.setattr(vllm_spec, "find_spec", lambda _: None)
    with pytest.raises(UsageError, match="vLLM is not installed"):
        resolve_spec(tiny_model, "vllm")
    spec = resolve_spec(tiny_model, "vllm", allocation=GpuAllocation(1))
    assert (spec.supports_logprobs, spec.supports_drafts) == (True, False)


def test_start_raises_when_gpu_lacks_bfloat16(tiny_model, monkeypatch):
    monkeypatch.setattr(gpus, "supports_bfloat16", lambda: False)
    with pytest.raises(UsageError, match="--dtype float32"):
        resolve_spec(tiny_model, "vllm", dtype="bfloat16").start()


def test_longrope_context_defaults_to_short_factors():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 6, "long_factor": [2.0] * 6}
    model = save_checkpoint(
        Path("phi"), "phi3", original_max_position_embeddings=1024, rope_parameters=rope
    )
    default_spec = resolve_spec(model, "vllm")
    assert default_spec.checkpoint.max_model_len == 1024
    assert default_spec.fingerprint["vllm"] == {"rope_factors": "short"}
    long_spec = resolve_spec(model, "vllm", settings={"model.context": 2048})
    assert (long_spec.checkpoint.max_model_len, long_spec.fingerprint["vllm"]) == (2048, {})
    assert resolve_spec(model, "transformers").checkpoint.max_model_len == 4096


def test_fingerprint_omits_tuning_arguments(tiny_model):
    tuning_arguments = {
        "async_scheduling": False,
        "performance_mode": "throughput",
        "optimization_level": 3,
        "prefix_caching_hash_algo": "sha256",
        "language_model_only": True,
        "prefix_cache_retention_interval": 0,
        "prefix_match_unit": 16,
        "enable_mamba_shared_prefix_checkpoint": True,
        "scheduler_cls": "",
    }
    settings = {"vllm": tuning_arguments | {"kv_cache_dtype": "fp8"}}
    spec = resolve_spec(tiny_model, "vllm", settings=settings)
    assert spec.fingerprint["vllm"] == {"kv_cache_dtype": "fp8"}


@pytest.mark.parametrize("settings", [{}, {"vllm.language_model_only": False}])
def test_fingerprint_keeps_stored_value_of_multimodal_preset(tiny_model, monkeypatch, settings):
    monkeypatch.setattr(hub, "resolve_model_directory", lambda *_, **__: tiny_model)
    spec = resolve_spec("gemma-3-4b", "vllm", settings=settings)
    assert spec.fingerprint["vllm"] == {"language_model_only": True}
