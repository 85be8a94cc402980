"""The private torch and transformers symbols still exist, and each fallback works without them."""

import platform
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForCausalLM

from helpers.backends import ModelPair, make_branching_prompts, make_requests
from hintmix.engines.torch_internals import (
    cpu_supports_bfloat16,
    get_attention_implementation,
    load_onednn_ops,
)

ONEDNN_SYMBOLS = ["_is_mkldnn_bf16_supported", "_linear_pointwise", "_reorder_linear_weight"]
needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")


@pytest.fixture(autouse=True)
def clear_probe_cache():
    load_onednn_ops.cache_clear()
    yield
    load_onednn_ops.cache_clear()


@pytest.fixture
def onednn_namespace(monkeypatch):
    """Replace `torch.ops.mkldnn` with a mutable copy."""
    namespace = SimpleNamespace({name: getattr(torch.ops.mkldnn, name) for name in ONEDNN_SYMBOLS})
    monkeypatch.setattr(torch.ops, "mkldnn", namespace)
    return namespace


def test_import_does_not_import_torch():
    code = "import sys, hintmix.engines.torch_internals; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@needs_x86
def test_cpu_supports_bfloat16_finds_capability_in_installed_torch():
    assert cpu_supports_bfloat16() is torch.cpu.get_capabilities()["avx512_bf16"]


def test_cpu_supports_bfloat16_is_false_when_capability_is_missing(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"architecture": "arm64"})
    assert cpu_supports_bfloat16() is False


@needs_x86
def test_load_onednn_ops_finds_symbols_in_installed_torch():
    assert load_onednn_ops(torch.float32) is not None
    supports_bfloat16 = torch.ops.mkldnn._is_mkldnn_bf16_supported()
    assert (load_onednn_ops(torch.bfloat16) is not None) == supports_bfloat16
    assert load_onednn_ops(torch.float16) is None


@needs_x86
@pytest.mark.parametrize("symbol", ONEDNN_SYMBOLS)
def test_load_onednn_ops_returns_none_when_symbol_is_missing(onednn_namespace, symbol, caplog):
    onednn_namespace._is_mkldnn_bf16_supported = lambda: True
    delattr(onednn_namespace, symbol)
    assert load_onednn_ops(torch.bfloat16) is None
    assert symbol in caplog.text


@needs_x86
def test_load_onednn_ops_returns_none_when_result_is_wrong(onednn_namespace, caplog):
    pack_weight = onednn_namespace._reorder_linear_weight
    onednn_namespace._reorder_linear_weight = lambda weight, count: pack_weight(-weight, count)
    assert load_onednn_ops(torch.float32) is None
    assert "post_op='none'" in caplog.text


@needs_x86
def test_generate_matches_transformers_without_onednn_ops(onednn_namespace, tiny_model):
    del onednn_namespace._linear_pointwise
    ModelPair(tiny_model, "torch").assert_same_tokens(make_requests(make_branching_prompts(20), 3))


def test_get_attention_implementation_finds_symbol_in_installed_transformers(tiny_model):
    model = AutoModelForCausalLM.from_pretrained(tiny_model, attn_implementation="sdpa")
    assert get_attention_implementation(model) == "sdpa"


def test_get_attention_implementation_returns_eager_when_symbol_is_missing():
    assert get_attention_implementation(SimpleNamespace(config=object())) == "eager"
