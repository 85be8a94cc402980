"""Resolves a model name to a preset: a bundled one, a TOML file or the defaults."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hintmix.models.config import (
    EngineSettings,
)
from hintmix.utils.config import deep_merge, expand_dotted_keys, read_toml
from hintmix.utils.resources import list_toml_resources

HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?")


class ModelPreset(EngineSettings):
    """A model together with its settings."""

    id: str
    """A Hugging Face ID or a directory."""


def load_presets() -> dict[str, ModelPreset]:
    """Read the bundled presets, keyed by name."""
    return {
        name: ModelPreset.parse(read_toml(path), path)
        for name, path in list_toml_resources("models").items()
    }


def is_public_name(name: str) -> bool:
    """Return whether `name` is a preset name or Hugging Face ID, rather than a local path."""
    return bool(HUB_ID.fullmatch(name)) and not name.endswith(".toml") and not Path(name).is_dir()


def find_preset(name: str, settings: Mapping[str, Any]) -> tuple[str, ModelPreset]:
    """Return the model's name in results, and its preset with `settings` applied as overrides.

    `name` is a preset name, a Hugging Face ID, a directory or the path of a preset's TOML file.
    """
    raw_preset: dict[str, Any] = {"id": name}
    if name.endswith(".toml"):
        name, raw_preset = Path(name).stem, read_toml(Path(name))
    elif not Path(name).is_dir():
        presets = load_presets()
        # Several presets can share a Hugging Face ID. The base preset has the shortest name.
        for preset_name in sorted(presets, key=len):
            if name.lower() in (preset_name, presets[preset_name].id.lower()):
                raw_preset = presets[preset_name].model_dump(exclude_unset=True)
                break
    return name, ModelPreset.parse(deep_merge(raw_preset, expand_dotted_keys(settings)))
