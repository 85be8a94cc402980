"""Builds a small Llama with random weights, so that engines can be tested offline."""

from pathlib import Path

_EOS_TOKEN = "</s>"
# One token per character, so that any generated text identifies its token IDs.
_VOCABULARY = [_EOS_TOKEN, "\n", *map(chr, range(0x20, 0x7F)), *map(chr, range(0xC0, 0x15F))]
# Large enough for the output to depend on distant tokens, and small enough for bfloat16 rounding
# to stay within the logit tolerance of the correctness test.
_WEIGHT_STANDARD_DEVIATION = 0.1


def save_random_model(directory: Path) -> None:
    """Write a bfloat16 checkpoint of 5M parameters, with Llama 3's head size of 128."""
    import torch
    from tokenizers import Tokenizer, decoders, models
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    token_ids = {token: index for index, token in enumerate(_VOCABULARY)}
    backend = Tokenizer(models.BPE(token_ids, merges=[]))
    backend.decoder = decoders.Fuse()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=_EOS_TOKEN)
    tokenizer.save_pretrained(directory)

    config = LlamaConfig(
        vocab_size=len(_VOCABULARY),
        hidden_size=512,
        intermediate_size=1024,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=2048,
        initializer_range=_WEIGHT_STANDARD_DEVIATION,
        bos_token_id=None,
        eos_token_id=token_ids[_EOS_TOKEN],
    )
    torch.manual_seed(0)
    model = LlamaForCausalLM(config)
    # A logit of 0 is never the maximum, so every request generates max_tokens tokens.
    model.lm_head.weight.data[token_ids[_EOS_TOKEN]] = 0
    model.to(torch.bfloat16).save_pretrained(directory)
