"""The arguments that the `vllm` engine starts with. Needs no vLLM."""

import pytest
from transformers import AutoConfig

from helpers.checkpoints import make_byte_tokenizer
from hintmix.engines.vllm.arguments import build_default_arguments
from hintmix.models.checkpoint import read_checkpoint
from hintmix.models.presets import ModelPreset
from hintmix.utils import gpus

HYBRID_ARGUMENTS = {"prefix_match_unit": 16, "enable_mamba_shared_prefix_checkpoint": True}
WINDOW_ARGUMENTS = {"prefix_cache_retention_interval": None}
TEXT_ONLY_ARGUMENTS = {"language_model_only": True}


@pytest.mark.parametrize(
    ("model_type", "expected"),
    [
        ("llama", {}),
        ("qwen3", {}),
        ("mistral", WINDOW_ARGUMENTS),
        ("gemma3", WINDOW_ARGUMENTS | TEXT_ONLY_ARGUMENTS),
        ("qwen3_5", HYBRID_ARGUMENTS | TEXT_ONLY_ARGUMENTS),
    ],
)
def test_build_default_arguments_depends_on_architecture(
    tmp_path, monkeypatch, model_type, expected
):
    monkeypatch.setattr(gpus, "list_visible_gpus", list)
    make_byte_tokenizer().save_pretrained(tmp_path)
    AutoConfig.for_model(model_type).save_pretrained(tmp_path)
    checkpoint = read_checkpoint(ModelPreset(id=str(tmp_path)), require_weights=False)
    arguments = build_default_arguments(checkpoint, is_cpu=False, is_cuda=True)
    optional_names = HYBRID_ARGUMENTS | WINDOW_ARGUMENTS | TEXT_ONLY_ARGUMENTS
    assert {name: arguments[name] for name in optional_names if name in arguments} == expected
    assert arguments["prefix_caching_hash_algo"] == "xxhash"
    formats = {arguments[name] for name in ("config_format", "load_format", "tokenizer_mode")}
    assert formats == {"hf"}
