"""Reads a model's configuration and tokenizer without loading its weights."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hintmix.errors import UsageError
from hintmix.models import hub
from hintmix.models.config import DEFAULT_MAX_MODEL_LEN
from hintmix.models.presets import ModelPreset
from hintmix.models.tokenizer import PromptTokenizer

SAFE_LOADING_KWARGS = {
    "weights_only": True,
    "attn_implementation": None,
    "allow_all_kernels": False,
}
"""`from_pretrained` arguments that stop a model's configuration from running a pickle's code or
downloading a kernel from the hub."""

_TEKKEN_VOCAB_SIZE = 131_072


@dataclass(frozen=True)
class Checkpoint:
    """A model's directory, configuration and tokenizer."""

    directory: Path
    config: Any
    """The transformers configuration of the text model."""
    tokenizer: PromptTokenizer
    max_model_len: int
    """The maximum number of tokens in a prompt and its output together."""
    eos_token_ids: frozenset[int]
    trust_remote_code: bool
    is_multimodal: bool = False
    is_quantized: bool = False

    @property
    def short_rope_max_length(self) -> int | None:
        """For a LongRoPE model, the maximum sequence length to which its short factors apply."""
        rope_parameters = getattr(self.config, "rope_parameters", None) or {}
        if rope_parameters.get("rope_type") != "longrope":
            return None
        key = "original_max_position_embeddings"
        return getattr(self.config, key, None) or rope_parameters.get(key)


def read_checkpoint(preset: ModelPreset, *, require_weights: bool) -> Checkpoint:
    """Resolve the model of `preset`, and read its configuration and tokenizer.

    With `require_weights`, the weight files must also exist locally, and are downloaded if needed.
    """
    settings = preset.model
    directory = hub.resolve_model_directory(
        preset.id, settings.revision, require_weights=require_weights
    )
    if not (directory / "config.json").is_file():
        raise UsageError(f"{directory} is not a model directory: it has no config.json.")
    if require_weights and not hub.list_weight_files(directory):
        raise UsageError(f"{directory} has no weights (*.safetensors or pytorch_model*.bin).")

    config, tokenizer = _load_config_and_tokenizer(preset, directory)
    if config.is_encoder_decoder:
        raise UsageError(
            f"{preset.id} is an encoder-decoder model. hintmix supports only decoder-only models."
        )
    text_config = config.get_text_config()
    # Gemma 3 sets dtype only in the top-level configuration.
    text_config.dtype = text_config.dtype or config.dtype
    return Checkpoint(
        directory=directory,
        config=text_config,
        max_model_len=_resolve_max_model_len(preset, text_config),
        eos_token_ids=_read_eos_token_ids(directory, text_config, tokenizer),
        tokenizer=PromptTokenizer(tokenizer, settings),
        trust_remote_code=settings.trust_remote_code,
        is_multimodal=any(getattr(config, key, None) for key in ("vision_config", "audio_config")),
        is_quantized=any(
            getattr(section, "quantization_config", None) for section in (config, text_config)
        ),
    )


def _load_config_and_tokenizer(preset: ModelPreset, directory: Path) -> tuple[Any, Any]:
    from transformers import AutoConfig, AutoTokenizer

    trust_remote_code = preset.model.trust_remote_code
    try:
        with disable_progress_bars():
            config = AutoConfig.from_pretrained(directory, trust_remote_code=trust_remote_code)
            is_tekken = getattr(config.get_text_config(), "vocab_size", 0) == _TEKKEN_VOCAB_SIZE
            tokenizer = AutoTokenizer.from_pretrained(
                directory,
                trust_remote_code=trust_remote_code,
                # With vLLM installed, Mistral models default to a tokenizer with no chat template.
                mistral_format=False,
                # True would patch any large tokenizer of a Mistral architecture, not only Tekken.
                fix_mistral_regex=is_tekken,
            )
    except (OSError, ValueError) as error:
        if "trust_remote_code" in str(error):
            raise UsageError(
                f"{preset.id} requires custom Python code. If you trust it, "
                "pass --set model.trust_remote_code=true."
            ) from None
        raise UsageError(f"Cannot read the model in {directory}: {error}") from None
    return config, tokenizer


def _resolve_max_model_len(preset: ModelPreset, text_config: Any) -> int:
    requested_length = preset.model.context
    max_positions = getattr(text_config, "max_position_embeddings", None)
    if not requested_length:
        return min(max_positions or DEFAULT_MAX_MODEL_LEN, DEFAULT_MAX_MODEL_LEN)
    if max_positions and requested_length > max_positions:
        raise UsageError(
            f"model.context is {requested_length}, but {preset.id} has "
            f"max_position_embeddings={max_positions}. Set model.context to at most that."
        )
    return requested_length


def _read_eos_token_ids(directory: Path, text_config: Any, tokenizer: Any) -> frozenset[int]:
    """Return the tokenizer's EOS token, plus those of generation_config.json or else the config."""
    path = directory / "generation_config.json"
    try:
        generation_config = json.loads(path.read_bytes()) if path.is_file() else {}
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path} as JSON: {error}") from None
    token_ids = generation_config.get("eos_token_id", getattr(text_config, "eos_token_id", None))
    if not isinstance(token_ids, list):
        token_ids = [token_ids]
    return frozenset(
        token_id for token_id in (tokenizer.eos_token_id, *token_ids) if token_id is not None
    )


@contextmanager
def disable_progress_bars() -> Iterator[None]:
    """Disable transformers' progress bars inside the block. They would overwrite `Progress`."""
    from transformers.utils import logging

    was_enabled = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if was_enabled:
            logging.enable_progress_bar()
