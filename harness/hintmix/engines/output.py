"""Converts generated token IDs to a completion, with the same stop rules on every engine."""

from collections.abc import Iterable, Sequence

from hintmix.engines.base import Completion, EngineRequest
from hintmix.models.checkpoint import Checkpoint


def get_completion(
    request: EngineRequest, checkpoint: Checkpoint, token_ids: Sequence[int]
) -> Completion | None:
    """Return the completion if the last of the output `token_ids` ends `request`."""
    decode, token_count = checkpoint.tokenizer.decode, len(token_ids)
    if token_ids[-1] in checkpoint.eos_token_ids:
        text = decode(token_ids[:-1], request.keep_special_tokens)
        return Completion(text, token_count, truncated=False)
    text = decode(token_ids, request.keep_special_tokens)
    if stops := [stop for stop in request.sampling_params.stop if stop in text]:
        # As in vLLM, of several stop strings the one that ends first applies.
        stop = min(stops, key=lambda stop: text.find(stop) + len(stop))
        return Completion(text[: text.find(stop)], token_count, truncated=False)
    if token_count == request.sampling_params.max_tokens:
        return Completion(text, token_count, truncated=True)
    if request.early_stop and request.early_stop.should_stop(text):
        return Completion(text, token_count, truncated=False, stopped_early=True)
    return None


class OutputTracker:
    """Accumulates one request's output, decoding all of it only when a token may have ended it."""

    def __init__(self, request: EngineRequest, checkpoint: Checkpoint) -> None:
        self.request = request
        self.token_ids: list[int] = []
        self._checkpoint = checkpoint
        # A token adds at least one byte, so a new stop string lies within this many tokens.
        self._stop_window = max(
            (len(stop.encode()) for stop in request.sampling_params.stop), default=0
        )

    def add_tokens(self, token_ids: Iterable[int]) -> Completion | None:
        """Append tokens up to the one that ends the request, and return the completion if any."""
        for token_id in token_ids:
            self.token_ids.append(token_id)
            if self._may_be_complete() and (
                completion := get_completion(self.request, self._checkpoint, self.token_ids)
            ):
                return completion
        return None

    def _may_be_complete(self) -> bool:
        request, token_ids, stops = self.request, self.token_ids, self.request.sampling_params.stop
        is_at_limit = len(token_ids) == request.sampling_params.max_tokens
        if request.early_stop or is_at_limit or token_ids[-1] in self._checkpoint.eos_token_ids:
            return True
        if not stops:
            return False
        tail = self._checkpoint.tokenizer.decode(
            token_ids[-self._stop_window :], request.keep_special_tokens
        )
        return any(stop in tail for stop in stops)
