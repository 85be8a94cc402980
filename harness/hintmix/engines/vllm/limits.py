"""vLLM's limits on a request's sampling parameters, in process and as a server."""

import os
from collections.abc import Sequence
from itertools import islice

from hintmix.engines.base import EngineRequest
from hintmix.errors import UsageError
from hintmix.models.checkpoint import Checkpoint

MAX_STOP_STRINGS = 4
_MAX_STOP_TOKEN_IDS = 128
_MAX_TEMPERATURE = 2


def validate_temperature(requests: Sequence[EngineRequest]) -> None:
    """Raise `UsageError` if the temperature of one of `requests` exceeds vLLM's limit."""
    temperature = max((request.sampling_params.temperature for request in requests), default=0)
    if temperature > _MAX_TEMPERATURE:
        raise UsageError(
            f"vLLM accepts a temperature of at most {_MAX_TEMPERATURE}, got {temperature}. "
            "Lower it, or use the transformers engine."
        )


def find_stop_token_ids(
    checkpoint: Checkpoint, stops: Sequence[str], keep_special_tokens: bool
) -> list[int]:
    """Return the EOS tokens, then as many tokens that contain a stop string as vLLM accepts.

    They end a request inside vLLM's core, with no abort. Lower IDs are the more frequent tokens.
    """
    eos_token_ids = sorted(checkpoint.eos_token_ids)
    if not stops:
        return eos_token_ids
    texts = checkpoint.tokenizer.decode_vocabulary(keep_special_tokens)[
        : checkpoint.config.vocab_size
    ]
    matching_ids = (
        token_id
        for token_id, text in enumerate(texts)
        if token_id not in checkpoint.eos_token_ids and any(stop in text for stop in stops)
    )
    max_count = int(os.environ.get("VLLM_MAX_STOP_TOKEN_IDS", _MAX_STOP_TOKEN_IDS))
    return [*eos_token_ids, *islice(matching_ids, max(0, max_count - len(eos_token_ids)))]
