"""Turns prompt requests into engine requests: fits them to the context, and handles reasoning.

Reasoning is one engine request, which stops at the closing tag, and the answer is a second one. So
on every engine, stop strings and token limits apply only to the answer.
"""

from bisect import bisect_left
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, repeat
from math import inf
from typing import NamedTuple

from hintmix.core.request import (
    Draft,
    EarlyStopCondition,
    ModelOutput,
    PromptRequest,
    RenderedPrompt,
    SamplingParams,
    TokenIds,
)
from hintmix.engines.base import Completion, EngineRequest
from hintmix.errors import BudgetExceededError, UsageError
from hintmix.inference.batcher import RequestBatch
from hintmix.inference.cached_engine import ServedModel
from hintmix.inference.label_scoring import LabelTrie, get_label_trie
from hintmix.models.checkpoint import Checkpoint

# Reserved for the tags and blank lines around a model's reasoning.
_REASONING_TAG_TOKENS = 16
_OVERLONG_OUTPUT = ModelOutput("", "overlong")


class _TokenizedPrompt(NamedTuple):
    """The prompt for one text of a request, with as many demos as fit the context."""

    request: PromptRequest
    text: str
    early_stop: EarlyStopCondition | None
    draft: Draft
    token_ids: TokenIds
    dropped_demo_count: int
    starts_with_reasoning: bool
    label_trie: LabelTrie | None

    def render(self) -> RenderedPrompt:
        return self.request.render(self.text, self.request.demos[self.dropped_demo_count :])

    def build_answer_request(self, token_ids: TokenIds) -> EngineRequest:
        return EngineRequest(
            token_ids,
            self.request.sampling_params,
            self.request.seed,
            early_stop=self.early_stop,
            draft_token_ids=self.draft,
        )

    def build_direct_requests(self) -> list[EngineRequest]:
        """Return the requests that give the output, unless the model reasons first."""
        if self.label_trie:
            return self.label_trie.build_requests(self.token_ids)
        return [self.build_answer_request(self.token_ids)]

    def build_direct_output(self, completions: Sequence[Completion]) -> ModelOutput:
        if not self.label_trie:
            return self.build_output(completions[0])
        return ModelOutput(
            "",
            "complete",
            prompt_tokens=len(self.token_ids) + self.label_trie.branch_token_count,
            output_tokens=len(completions),
            dropped_demo_count=self.dropped_demo_count,
            label_logprobs=self.label_trie.compute_label_logprobs(completions),
        )

    def build_output(
        self, answer: Completion | None, reasoning: Completion | None = None
    ) -> ModelOutput:
        """Without an `answer`, the output is empty and truncated."""
        text, token_count, is_truncated, *_ = answer or Completion("", 0, truncated=True)
        return ModelOutput(
            text.strip(),
            "truncated" if is_truncated else "complete",
            len(self.token_ids),
            token_count + (reasoning.output_token_count if reasoning else 0),
            self.dropped_demo_count,
            reasoning.text.strip() if reasoning else "",
        )

    def count_max_tokens(self, reasoning_tokens: int) -> int:
        """Return an upper bound on the output's prompt and output tokens."""
        if trie := self.label_trie:
            return len(self.token_ids) + trie.branch_token_count + len(trie.branch_points)
        return len(self.token_ids) + self.request.sampling_params.max_tokens + reasoning_tokens


def get_max_prompt_tokens(
    checkpoint: Checkpoint, prompt: RenderedPrompt, sampling_params: SamplingParams
) -> int:
    """Return the context length minus what the output, with any reasoning, may need."""
    tokenizer, output_tokens = checkpoint.tokenizer, sampling_params.max_tokens
    if tokenizer.starts_with_reasoning(prompt):
        output_tokens += tokenizer.thinking_tokens + _REASONING_TAG_TOKENS
    return checkpoint.max_model_len - output_tokens


def validate_context_length(
    checkpoint: Checkpoint, prompt: RenderedPrompt, sampling_params: SamplingParams, subject: str
) -> None:
    """Raise if `prompt`, which has only fixed text, leaves no tokens for an input.

    `subject` starts the error message.
    """
    length = checkpoint.tokenizer.count_tokens(prompt)
    max_length = get_max_prompt_tokens(checkpoint, prompt, sampling_params)
    if length >= max_length:
        raise UsageError(
            f"{subject} needs {length} tokens for its fixed text and "
            f"{checkpoint.max_model_len - max_length} for its output, but the context length is "
            f"{checkpoint.max_model_len}. Lower max_tokens, shorten the text, or increase "
            "model.context."
        )


async def generate_outputs(
    model: ServedModel, phase: str, requests: Sequence[PromptRequest], token_budget: float = inf
) -> list[ModelOutput]:
    """Return the output of `model` for each text of each request, in order.

    Raises:
        BudgetExceededError: The requests could use more than `token_budget` tokens.
    """
    tokenizer = model.checkpoint.tokenizer
    all_prompts = [prompt for request in requests for prompt in _tokenize_request(model, request)]
    prompts = {index: prompt for index, prompt in enumerate(all_prompts) if prompt}

    def validate_budget(reasoning_indices: Container[int]) -> None:
        max_tokens = (
            prompt.count_max_tokens(tokenizer.thinking_tokens if index in reasoning_indices else 0)
            for index, prompt in prompts.items()
        )
        if token_budget < inf and sum(max_tokens) > token_budget:
            raise BudgetExceededError(
                f"The phase {phase!r} may need more than the remaining {token_budget:,.0f} tokens."
            )

    direct_requests = {
        index: prompt.build_direct_requests()
        for index, prompt in prompts.items()
        if not prompt.starts_with_reasoning
    }
    validate_budget(prompts.keys() - direct_requests.keys())
    engine_requests = [request for group in direct_requests.values() for request in group]
    completions = iter(await RequestBatch(model, phase, engine_requests))
    outputs = {
        index: prompts[index].build_direct_output(list(islice(completions, len(group))))
        for index, group in direct_requests.items()
    }
    # Some models start to reason although their chat template does not prompt them to.
    opening_tag = tokenizer.thinking_tags[0]
    outputs = {
        i: output for i, output in outputs.items() if not output.text.startswith(opening_tag)
    }
    if reasoning_prompts := {i: prompt for i, prompt in prompts.items() if i not in outputs}:
        validate_budget(reasoning_prompts)
        outputs |= await _generate_with_reasoning(model, phase, reasoning_prompts)
    return [outputs.get(index, _OVERLONG_OUTPUT) for index in range(len(all_prompts))]


def _tokenize_request(
    model: ServedModel, request: PromptRequest
) -> Iterator[_TokenizedPrompt | None]:
    """Yield the prompt for each text, or None if it is too long even with the fewest demos."""
    checkpoint, tokenizer = model.checkpoint, model.checkpoint.tokenizer
    template = request.render(tokenizer.input_placeholder, request.demos)
    max_length = get_max_prompt_tokens(checkpoint, template, request.sampling_params)
    is_reasoning = tokenizer.starts_with_reasoning(template)
    if trie := (get_label_trie(model, request) if request.labels else None):
        max_length = min(max_length, checkpoint.max_model_len - trie.depth)

    def encode_truncated(text: str, dropped_count: int) -> TokenIds:
        return tokenizer.encode([request.render(text, request.demos[dropped_count:])])[0]

    def count_demos_to_drop(text: str) -> int | None:
        counts = range(1, len(request.demos) - request.min_demo_count + 1)
        index = bisect_left(
            counts, True, key=lambda n: len(encode_truncated(text, n)) <= max_length
        )
        return counts[index] if index < len(counts) else None

    for text, token_ids, early_stop, draft in zip(
        request.texts,
        tokenizer.encode_with_inputs(template, request.texts),
        request.early_stop_conditions or repeat(None),
        request.drafts or repeat(()),
        strict=False,
    ):
        if len(token_ids) <= max_length:
            yield _TokenizedPrompt(
                request, text, early_stop, draft, token_ids, 0, is_reasoning, trie
            )
        elif dropped_count := count_demos_to_drop(text):
            token_ids = encode_truncated(text, dropped_count)
            yield _TokenizedPrompt(
                request, text, early_stop, draft, token_ids, dropped_count, is_reasoning, trie
            )
        else:
            yield None


async def _generate_with_reasoning(
    model: ServedModel, phase: str, prompts: Mapping[int, _TokenizedPrompt]
) -> dict[int, ModelOutput]:
    tokenizer, max_model_len = model.checkpoint.tokenizer, model.checkpoint.max_model_len

    requests = {}
    encoded = tokenizer.encode_for_reasoning([prompt.render() for prompt in prompts.values()])
    for (index, prompt), token_ids in zip(prompts.items(), encoded, strict=True):
        params = prompt.request.sampling_params
        reserved_tokens = len(prompt.token_ids) + params.max_tokens + _REASONING_TAG_TOKENS
        if (max_tokens := min(tokenizer.thinking_tokens, max_model_len - reserved_tokens)) > 0:
            params = replace(params, max_tokens=max_tokens, stop=(tokenizer.thinking_tags[1],))
            seed = prompt.request.seed
            requests[index] = EngineRequest(token_ids, params, seed, keep_special_tokens=True)
    completions = await RequestBatch(model, f"{phase} (reasoning)", list(requests.values()))
    reasonings = dict(zip(requests, completions, strict=True))

    indices = [index for index, reasoning in reasonings.items() if not reasoning.truncated]
    encoded = tokenizer.encode(
        [prompts[index].render() for index in indices],
        [reasonings[index].text for index in indices],
    )
    requests = {
        index: prompts[index].build_answer_request(token_ids)
        for index, token_ids in zip(indices, encoded, strict=True)
        if len(token_ids) + prompts[index].request.sampling_params.max_tokens <= max_model_len
    }
    completions = await RequestBatch(model, phase, list(requests.values()))
    answers = dict(zip(requests, completions, strict=True))
    return {
        index: prompt.build_output(answers.get(index), reasonings.get(index))
        for index, prompt in prompts.items()
    }
