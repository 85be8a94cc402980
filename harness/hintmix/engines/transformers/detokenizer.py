"""Decides when a request is complete, and decodes its text."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from hintmix.core.request import TokenIds
from hintmix.engines.base import Completion, EngineRequest, make_logprob_completion
from hintmix.engines.output import get_completion
from hintmix.models.checkpoint import Checkpoint

# What a token decodes to if it holds only some of a character's bytes.
_REPLACEMENT_CHARACTER = "\ufffd"


class Detokenizer:
    """Serves one call of the engine. It decodes only after a token that could end a request."""

    def __init__(self, requests: Sequence[EngineRequest], checkpoint: Checkpoint) -> None:
        self._requests, self._checkpoint = requests, checkpoint
        self._max_tokens = np.array([request.sampling_params.max_tokens for request in requests])
        self._can_stop_early = np.array([request.early_stop is not None for request in requests])
        stop_lists = {request.sampling_params.stop for request in requests}
        self._is_stop_token = _make_stop_token_test(
            checkpoint, {stop[-1] for stops in stop_lists for stop in stops}
        )

    def may_complete(
        self,
        request_indices: NDArray[np.int64],
        token_ids: TokenIds,
        output_counts: NDArray[np.int64],
    ) -> NDArray[np.bool_]:
        """Return a mask of the new `token_ids` after which `get_completion` must be called.

        `output_counts` holds the length of each request's output, including the new token.
        """
        is_stop_token = np.fromiter(map(self._is_stop_token, token_ids.tolist()), np.bool_)
        is_at_limit = output_counts >= self._max_tokens[request_indices]
        return is_stop_token | is_at_limit | self._can_stop_early[request_indices]

    def get_completion(
        self, request_index: int, token_ids: list[int], logprobs: list[float] | None
    ) -> Completion | None:
        """Return the completion if the last of the output `token_ids` ends the request."""
        if logprobs is not None:
            return make_logprob_completion(logprobs)
        return get_completion(self._requests[request_index], self._checkpoint, token_ids)


def _make_stop_token_test(
    checkpoint: Checkpoint, last_characters: set[str]
) -> Callable[[int], bool]:
    """Return a test for EOS tokens, and for tokens that could supply one of `last_characters`."""
    if not last_characters:
        return checkpoint.eos_token_ids.__contains__
    characters = {*last_characters, _REPLACEMENT_CHARACTER}

    @cache
    def is_stop_token(token_id: int) -> bool:
        text = checkpoint.tokenizer.decode([token_id], keep_special_tokens=True)
        return token_id in checkpoint.eos_token_ids or not characters.isdisjoint(text)

    return is_stop_token
