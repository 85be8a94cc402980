"""Text-level requests to a model, and their outputs. `engines/base.py` has the token-level ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from hintmix.utils.config import StrictModel, ensure_list

TokenIds = NDArray[np.int32]
Draft = tuple[int, ...]
"""Token IDs that an output is likely to start with. They never change the output."""


class Message(NamedTuple):
    role: Literal["system", "user", "assistant"]
    content: str


class RenderedPrompt(NamedTuple):
    """Text for the model to continue. No part of it is tokenized as a control token."""

    messages: tuple[Message, ...]
    """The conversation so far. If it is empty, no chat template is applied."""
    assistant_prefix: str = ""
    """The start of the assistant's turn or, without `messages`, the entire prompt."""


@dataclass(frozen=True, slots=True)
class SamplingParams:
    """The field names are keys of prompt.json, and every field is part of the request key."""

    max_tokens: Annotated[int, Field(ge=1)]
    stop: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    temperature: Annotated[float, Field(ge=0)] = 0.0
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0


class _SamplingOptions(StrictModel):
    decoding: SamplingParams


def parse_sampling_params(stop: str | Sequence[str], **values: Any) -> SamplingParams:
    """Return `SamplingParams` with these fields, or raise `UsageError` if one is invalid."""
    values["stop"] = ensure_list(stop or ())
    return _SamplingOptions.parse({"decoding": values}).decoding


class EarlyStopCondition(NamedTuple):
    """Lets an engine stop generating once no continuation can change the output's score."""

    name: str
    """A hash of everything that `should_stop` depends on."""
    should_stop: Callable[[str], bool]


@dataclass(frozen=True, slots=True)
class PromptRequest:
    """One prompt, to be rendered and sent once for each of `texts`.

    If a rendered prompt exceeds the context length, its first demos are dropped.
    """

    render: Callable[[str, Sequence[Any]], RenderedPrompt]
    """Takes an input text and demos. It must insert the text once, unchanged."""
    demos: Sequence[Any]
    sampling_params: SamplingParams
    texts: Sequence[str] = ("",)
    early_stop_conditions: Sequence[EarlyStopCondition | None] = ()
    """One per text, if only the outputs' scores are needed."""
    seed: int = 0
    min_demo_count: int = 0
    """A prompt that cannot fit this many demos is `overlong`."""
    labels: tuple[str, ...] = ()
    """If not empty, no text is generated, and each output has the logprobs of these labels."""
    drafts: Sequence[Draft] = ()
    """One per text, if there are reference answers."""


class ModelOutput(NamedTuple):
    text: str
    """The generated text after any reasoning, without the stop string."""
    finish_reason: Literal["complete", "truncated", "overlong"]
    """`truncated`: it reached `max_tokens`. `overlong`: the prompt exceeds the context length."""
    prompt_tokens: int = 0
    output_tokens: int = 0
    dropped_demo_count: int = 0
    reasoning: str = ""
    label_logprobs: tuple[float, ...] = ()
    """For a request with `labels`, in their order. `text` is then empty."""
