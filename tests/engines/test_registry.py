"""Registration of engines, and resolution of `--engine`."""

import subprocess
import sys

import pytest

import hintmix
from helpers.mock_gpus import mock_vllm_node, resolve_spec
from hintmix import UsageError
from hintmix.engines.base import Completion
from hintmix.engines.registry import (
    ENGINE_NAMES,
    ENGINE_TYPES,
    FINGERPRINT_KEYS,
    get_engine_type,
    get_required_package,
    uses_local_gpu,
)
from hintmix.engines.spec import (
    BASE_FINGERPRINT_KEYS,
    EngineSpec,
    EngineType,
    GpuAllocation,
    build_base_fingerprint,
)
from hintmix.engines.vllm import spec as vllm_spec
from hintmix.models.checkpoint import read_checkpoint
from hintmix.utils import gpus

LOCAL_ENGINES = ["vllm", "transformers"]


@pytest.fixture(autouse=True)
def vllm_node(monkeypatch):
    mock_vllm_node(monkeypatch)


class PromptLengthEngine:
    """Completes each prompt with its number of tokens."""

    def generate(self, requests):
        for index, request in enumerate(requests):
            yield index, Completion(str(len(request.prompt_token_ids)), 1, False)

    def close(self):
        pass


def resolve_prompt_length_spec(preset, dtype, allocation):
    checkpoint = read_checkpoint(preset, require_weights=False)
    fingerprint = build_base_fingerprint(checkpoint, "prompt-length", dtype, weights_hash="")
    return EngineSpec(checkpoint, fingerprint, PromptLengthEngine, preset)


def test_load_model_runs_newly_registered_engine(tiny_model, monkeypatch):
    engine_type = EngineType(resolve_prompt_length_spec, uses_local_gpu=False)
    monkeypatch.setitem(ENGINE_TYPES, "prompt-length", engine_type)
    prompts = ["a", "a longer prompt"]
    with hintmix.load_model(tiny_model, engine="prompt-length") as model:
        expected = [str(len(ids)) for ids in model.checkpoint.tokenizer.encode_raw(prompts)]
        assert model.generate(prompts, progress=False) == expected
    assert get_engine_type(model.spec) is engine_type
    assert not uses_local_gpu("prompt-length")


def test_engine_names_list_auto_first():
    assert ENGINE_NAMES == ("auto", "vllm", "transformers", "server")


def test_fingerprint_keys_include_keys_of_every_engine():
    assert set(FINGERPRINT_KEYS) == {*BASE_FINGERPRINT_KEYS, "vllm", "softcap", "served"}


@pytest.mark.parametrize(
    ("engine", "expected_uses_gpu", "expected_package"),
    [
        ("auto", True, None),
        ("vllm", True, "vllm"),
        ("transformers", True, None),
        ("server", False, None),
    ],
)
def test_capabilities_are_known_before_resolution(engine, expected_uses_gpu, expected_package):
    assert uses_local_gpu(engine) == expected_uses_gpu
    assert get_required_package(engine) == expected_package


def test_importing_registry_imports_no_slow_library():
    code = "import sys, hintmix.engines.registry; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "transformers", "vllm", "numba", "triton"} & set(module_names)


def test_resolve_raises_when_engine_unknown(tiny_model):
    with pytest.raises(UsageError, match="Did you mean 'vllm'"):
        resolve_spec(tiny_model, "vlm")


def test_auto_raises_when_server_url_set(tiny_model):
    with pytest.raises(UsageError, match=r"server\.url.*--engine server"):
        resolve_spec(tiny_model, "auto", settings={"server.url": "http://127.0.0.1:1/v1"})


@pytest.mark.parametrize(
    ("allocation", "expected"), [(None, "vllm"), (GpuAllocation(0), "transformers")]
)
def test_auto_selects_vllm_only_with_gpu(tiny_model, allocation, expected):
    spec = resolve_spec(tiny_model, "auto", allocation=allocation)
    assert spec.fingerprint["engine"] == expected


@pytest.mark.parametrize(
    ("engine", "allocation", "expected_warning"),
    [
        ("auto", None, "will run on the transformers engine."),
        ("auto", GpuAllocation(1), "in every job of this submission"),
        ("auto", GpuAllocation(0), None),
        ("transformers", None, None),
    ],
)
def test_auto_warns_when_gpu_falls_back_to_transformers(
    tiny_model, monkeypatch, caplog, engine, allocation, expected_warning
):
    monkeypatch.setattr(vllm_spec, "find_spec", lambda _: None)
    spec = resolve_spec(tiny_model, engine, allocation=allocation)
    assert spec.fingerprint["engine"] == "transformers"
    if expected_warning:
        assert expected_warning in caplog.text
    else:
        assert not caplog.text


@pytest.mark.parametrize("engine", LOCAL_ENGINES)
def test_spec_holds_preset_with_user_settings(tiny_model, engine):
    preset = resolve_spec(tiny_model, engine, settings={"model.context": 64}).preset
    assert (preset.id, preset.model.context) == (str(tiny_model), 64)


@pytest.mark.parametrize("engine", LOCAL_ENGINES)
@pytest.mark.parametrize(("devices", "expected"), [([], 512), (["0"], 8192)])
def test_target_batch_size_depends_on_gpu(tiny_model, monkeypatch, engine, devices, expected):
    monkeypatch.setattr(gpus, "list_visible_gpus", lambda: devices)
    assert resolve_spec(tiny_model, engine).target_batch_size == expected


@pytest.mark.parametrize("engine", LOCAL_ENGINES)
def test_start_raises_when_driver_too_old(tiny_model, monkeypatch, engine):
    monkeypatch.setattr(gpus, "get_driver_cuda_version", lambda: (12, 8))
    with pytest.raises(UsageError, match=r"CUDA 12\.8.*CUDA 13\.0"):
        resolve_spec(tiny_model, engine).start()
