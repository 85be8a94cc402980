"""The protocol that every inference engine implements, with its request and completion types."""

from collections.abc import Generator, Iterable, Sequence
from typing import NamedTuple, Protocol

from hintmix.core.request import EarlyStopCondition, SamplingParams, TokenIds
from hintmix.errors import EngineError

MAX_LOGPROB_TOKEN_IDS = 128
"""The lowest limit on `logprob_token_ids` among the supported vLLM releases."""
MIN_LOGPROB = -1000.0
NON_FINITE_OUTPUT_MESSAGE = "The model's output is not finite; try another --dtype."


def get_common_prefix_length(first: TokenIds, second: TokenIds) -> int:
    """Return the number of leading token IDs that `first` and `second` have in common."""
    length = min(len(first), len(second))
    if not length:
        return 0
    is_mismatch = first[:length] != second[:length]
    index = int(is_mismatch.argmax())
    return index if is_mismatch[index] else length


class EngineRequest(NamedTuple):
    """One tokenized prompt, and the parameters of its completion."""

    prompt_token_ids: TokenIds
    sampling_params: SamplingParams
    seed: int = 0
    """Seeds the sampling of this request only. Greedy decoding ignores it."""
    keep_special_tokens: bool = False
    """Whether the decoded text includes special tokens, so that one can be a stop string."""
    early_stop: EarlyStopCondition | None = None
    """An engine may end the request as soon as `should_stop` is true for the text so far."""
    logprob_token_ids: tuple[int, ...] = ()
    """Up to `MAX_LOGPROB_TOKEN_IDS` token IDs whose next-token logprobs are requested.

    If there are any, `sampling_params.max_tokens` is 1.
    """
    draft_token_ids: tuple[int, ...] = ()
    """Token IDs that greedy decoding is likely to produce first, such as the reference answer.

    An engine may verify them in one forward pass. They never change the completion.
    """


class Completion(NamedTuple):
    """The result of an `EngineRequest`. The journal stores the fields in this order."""

    text: str
    """The generated text, without the stop string or EOS token."""
    output_token_count: int
    """The number of generated tokens, including the one that ended the request."""
    truncated: bool
    """Whether generation ended because it reached `max_tokens`."""
    stopped_early: bool = False
    """Whether the request's `early_stop` ended it. `text` is then valid for that condition only."""
    logprobs: tuple[float, ...] = ()
    """The logprob of each of `logprob_token_ids` over the full vocabulary, >= `MIN_LOGPROB`."""


def make_logprob_completion(logprobs: Iterable[float]) -> Completion:
    """Build the completion of a request with `logprob_token_ids`, clamping to `MIN_LOGPROB`.

    Raises:
        EngineError: One of `logprobs` is NaN, or is 1 or more.
    """
    clamped_logprobs = tuple(max(logprob, MIN_LOGPROB) for logprob in logprobs)
    if not all(logprob < 1 for logprob in clamped_logprobs):  # The comparison is false for NaN.
        raise EngineError(NON_FINITE_OUTPUT_MESSAGE)
    return Completion("", output_token_count=1, truncated=False, logprobs=clamped_logprobs)


CompletionStream = Generator[tuple[int, Completion]]
"""Pairs of a request's index and its completion, in the order in which requests finish."""


class Engine(Protocol):
    """Generates completions with one loaded model."""

    def generate(self, requests: Sequence[EngineRequest]) -> CompletionStream:
        """Yield each request's index and completion exactly once, as soon as it finishes.

        `requests` are sorted by `prompt_token_ids`, so those with a common prefix are adjacent.
        Each prompt plus its `max_tokens` fits in `max_model_len`. The engine passes the token IDs
        to the model unchanged, and applies no sampling parameters except the request's.

        Failures are raised, never yielded. After any error but `EngineDeadError`, or if the caller
        closes the generator early, the engine must remain usable for the next call.

        Raises:
            EngineDeadError: No further request can succeed.
        """

    def close(self) -> None:
        """Release the weights, and terminate any process that the engine started."""
