"""Tiny checkpoints with a byte-level tokenizer and, optionally, random weights."""

import json

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

TURNS_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CHAT_TEMPLATE = "{{ bos_token }}" + TURNS_TEMPLATE
SPECIAL_TOKENS = ["<s>", "<|im_start|>", "<|im_end|>"]
BOS_TOKEN_ID, EOS_TOKEN_ID = 256, 258
VOCAB_SIZE = 264


def make_byte_tokenizer(template=CHAT_TEMPLATE):
    """Build a tokenizer that has one token per byte and the chat template `template`."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(
        models.BPE({symbol: token_id for token_id, symbol in enumerate(alphabet)}, [])
    )
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(SPECIAL_TOKENS)
    backend.add_tokens(["<think>", "</think>"])
    backend.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", BOS_TOKEN_ID)])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="<|im_end|>", chat_template=template
    )


def make_tiny_config(family="llama", **overrides):
    """Build a two-layer config for the model type `family`, with `overrides` applied."""
    defaults = {
        "vocab_size": VOCAB_SIZE,
        "hidden_size": 48,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 12,
        "max_position_embeddings": 4096,
        # Large weights make the output depend sharply on every token of the prompt.
        "initializer_range": 0.3,
        "tie_word_embeddings": False,
        "bos_token_id": BOS_TOKEN_ID,
        "eos_token_id": EOS_TOKEN_ID,
        "pad_token_id": EOS_TOKEN_ID,
    }
    return AutoConfig.for_model(family, **defaults | overrides)


def save_checkpoint(
    directory, family="llama", *, template=CHAT_TEMPLATE, seed=0, weights=True, **overrides
):
    """Save a tokenizer, a config and, if `weights`, random weights. Return `directory`."""
    config = make_tiny_config(family, **overrides)
    make_byte_tokenizer(template).save_pretrained(directory)
    if weights:
        torch.manual_seed(seed)
        model = AutoModelForCausalLM.from_config(config)
        # Perturb biases (initially 0) and norm weights (1), so that omitting them changes outputs.
        for parameter in model.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter) * (parameter.ndim == 1)
        model.save_pretrained(directory)
    else:
        config.save_pretrained(directory)
    return directory


def update_config(directory, **overrides):
    """Apply `overrides` to config.json in `directory`, and return `directory`."""
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | overrides))
    return directory
