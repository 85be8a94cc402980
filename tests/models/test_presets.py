"""Model presets and their settings."""

import pytest

import hintmix
from hintmix.models.presets import find_preset, load_presets


def test_find_preset_resolves_names_and_applies_overrides():
    assert not [name for name, preset in load_presets().items() if preset.model.revision]
    assert not find_preset("qwen/qwen3-8b", {})[1].model.thinking
    name, preset = find_preset("qwen3-8b-thinking", {"model.thinking_tokens": 9})
    assert (name, preset.id) == ("qwen3-8b-thinking", "Qwen/Qwen3-8B")
    assert (preset.model.thinking, preset.model.thinking_tokens) == (True, 9)


def test_load_model_rejects_thinking_without_reasoning_tokens(small_model):
    with pytest.raises(hintmix.UsageError, match=r"model\.thinking .*</think>"):
        hintmix.load_model(small_model, settings={"model.thinking": True})
