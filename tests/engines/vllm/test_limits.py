"""The stop token IDs that are sent to vLLM. Needs no vLLM."""

from dataclasses import replace

from hintmix.engines.vllm.limits import find_stop_token_ids


def test_find_stop_token_ids_respects_limit_and_keeps_eos_tokens(checkpoint):
    checkpoint = replace(checkpoint, eos_token_ids=frozenset({0, 206}))
    token_ids = find_stop_token_ids(checkpoint, ["\n"], keep_special_tokens=False)
    assert (token_ids[:5], len(set(token_ids))) == ([0, 206, 3, 4, 5], 128)
