"""Builds models of real shapes with random weights, so that only a tokenizer is downloaded."""

from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from hintmix.engines.spec import EngineSpec
from hintmix.engines.transformers import engine
from hintmix.inference.model import Model
from hintmix.models import hub
from hintmix.models.checkpoint import Checkpoint, read_checkpoint
from hintmix.models.config import TransformersSettings
from hintmix.models.presets import ModelPreset

# It has Llama 3's vocabulary, and is not gated.
DEFAULT_TOKENIZER = "HuggingFaceTB/SmolLM3-3B"
DEVICE = "cuda" if torch.cuda.device_count() else "cpu"

_SHAPE_FIELDS = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
)
SHAPES = {
    "llama-3-8b": (4096, 14336, 32, 32, 8),
    "llama-3.2-1b": (2048, 8192, 16, 32, 8),
    "smollm2-135m": (576, 1536, 30, 9, 3),
}


def write_checkpoint(directory: Path, shape: str, tokenizer_name: str) -> Checkpoint:
    """Write a configuration and a tokenizer, but no weights."""
    tokenizer_directory = hub.resolve_model_directory(tokenizer_name, require_weights=False)
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_directory)
    tokenizer.save_pretrained(directory)
    LlamaConfig(
        **dict(zip(_SHAPE_FIELDS, SHAPES[shape], strict=True)),
        vocab_size=len(tokenizer),
        max_position_embeddings=8192,
        eos_token_id=tokenizer.eos_token_id,
        architectures=["LlamaForCausalLM"],
    ).save_pretrained(directory)
    return read_checkpoint(ModelPreset(id=str(directory)), require_weights=False)


def create_random_weights(checkpoint: Checkpoint, dtype: str) -> Any:
    """Return a transformers model for `checkpoint` on `DEVICE`, with fixed random weights."""
    torch.manual_seed(0)
    with torch.device(DEVICE):
        return AutoModelForCausalLM.from_config(checkpoint.config, dtype=dtype).eval()


def load_random_model(
    checkpoint: Checkpoint, dtype: str, *, zero_output_head: bool = False, **settings: Any
) -> Model:
    """Return a model on the `transformers` engine, with that engine's `settings`.

    With `zero_output_head`, all logits are equal, so greedy decoding always selects token 0.
    """

    def load_weights(*_: Any) -> Any:
        model = create_random_weights(checkpoint, dtype)
        if zero_output_head:
            torch.nn.init.zeros_(model.lm_head.weight)
        return model

    with patch.object(engine, "load_weights", load_weights):
        loaded_engine = engine.TransformersEngine(
            checkpoint, dtype, TransformersSettings(**settings)
        )
    return Model("random", EngineSpec(checkpoint, {}, lambda: loaded_engine))
