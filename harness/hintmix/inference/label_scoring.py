"""Computes the logprob of each label as the answer, without generating text.

It builds a trie of label token IDs, and requests next-token logprobs only at its branch points.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import exp, log

import numpy as np

from hintmix.core.request import PromptRequest, RenderedPrompt, SamplingParams, TokenIds
from hintmix.engines.base import (
    MAX_LOGPROB_TOKEN_IDS,
    Completion,
    EngineRequest,
    make_logprob_completion,
)
from hintmix.errors import EngineError, UsageError
from hintmix.inference.cached_engine import ServedModel
from hintmix.models.tokenizer import PromptTokenizer

_SINGLE_TOKEN_PARAMS = SamplingParams(max_tokens=1)
# Rounding limits the precision of one minus a sum of probabilities to about this.
_MIN_RESIDUAL_PROBABILITY = 1e-6

_TokenPath = tuple[int, ...]


@dataclass(frozen=True)
class LabelTrie:
    paths: tuple[_TokenPath, ...]
    """Each label's token IDs."""
    branch_points: dict[_TokenPath, tuple[int, ...]]
    """For each prefix after which labels differ, the token IDs that may follow it."""
    overlap_length: int
    """The number of a prompt's last tokens that merge with a label, and so are in `paths`."""

    @property
    def depth(self) -> int:
        return max(map(len, self.paths))

    @property
    def branch_token_count(self) -> int:
        """The tokens that all requests add to the prompt, which is counted only once."""
        return sum(map(len, self.branch_points))

    def build_requests(self, prompt_token_ids: TokenIds) -> list[EngineRequest]:
        """Return a logprob request for each branch point."""
        base_ids = prompt_token_ids[: len(prompt_token_ids) - self.overlap_length]
        return [
            EngineRequest(
                np.concatenate([base_ids, np.array(prefix, np.int32)]),
                _SINGLE_TOKEN_PARAMS,
                logprob_token_ids=child_ids,
            )
            for prefix, child_ids in self.branch_points.items()
        ]

    def compute_label_logprobs(self, completions: Sequence[Completion]) -> tuple[float, ...]:
        """Return each label's logprob, conditional on the answer being one of the labels."""
        label_logprobs = [0.0] * len(self.paths)
        branch_points = self.branch_points.items()
        for (prefix, child_ids), completion in zip(branch_points, completions, strict=True):
            # Validate them again, because they may come from someone else's journal.
            logprobs = make_logprob_completion(completion.logprobs).logprobs
            if len(logprobs) != len(child_ids):
                raise EngineError(
                    f"Expected {len(child_ids)} logprobs for logprob_token_ids={child_ids}, "
                    f"got {len(logprobs)}."
                )
            child_logprobs: dict[_TokenPath, float] = {
                (token_id,): logprob for token_id, logprob in zip(child_ids, logprobs, strict=True)
            }
            if prefix in self.paths:  # A label ends here, and is a prefix of another.
                residual_probability = 1 - sum(map(exp, logprobs))
                child_logprobs[()] = log(max(_MIN_RESIDUAL_PROBABILITY, residual_probability))
            log_normalizer = float(np.logaddexp.reduce(list(child_logprobs.values())))
            for index, path in enumerate(self.paths):
                if path[: len(prefix)] == prefix:
                    child = path[len(prefix) : len(prefix) + 1]
                    label_logprobs[index] += child_logprobs[child] - log_normalizer
        return tuple(label_logprobs)


def supports_label_scoring(
    model: ServedModel, prompt: RenderedPrompt, labels: Sequence[str]
) -> bool:
    """Return whether `model` can score `labels` as the tokens that directly follow `prompt`."""
    tokenizer = model.checkpoint.tokenizer
    if not model.supports_logprobs or tokenizer.starts_with_reasoning(prompt):
        return False
    if not 1 < len(labels) <= MAX_LOGPROB_TOKEN_IDS:
        return False
    return len(set(_build_trie(tokenizer, prompt, tuple(labels)).paths)) == len(labels)


def get_label_trie(model: ServedModel, request: PromptRequest) -> LabelTrie:
    """Return the trie of `request.labels`, or raise if `model` cannot score them."""
    prompt = request.render("", ())
    if not supports_label_scoring(model, prompt, request.labels):
        raise UsageError(
            "This prompt selects its label by logprob. That needs a model that does not reason "
            "first and, with the server engine, `vllm serve`. Use such a model, or search again "
            "with --set auto.without=likelihood."
        )
    return _build_trie(model.checkpoint.tokenizer, prompt, request.labels)


@lru_cache(maxsize=64)
def _build_trie(
    tokenizer: PromptTokenizer, prompt: RenderedPrompt, labels: tuple[str, ...]
) -> LabelTrie:
    answer_prefix = prompt.assistant_prefix and f"{prompt.assistant_prefix} "
    labeled_prompts = [prompt._replace(assistant_prefix=answer_prefix + label) for label in labels]
    prompt_ids, *sequences = (
        tuple(token_ids.tolist()) for token_ids in tokenizer.encode([prompt, *labeled_prompts])
    )
    common_length = max(
        length
        for length in range(len(prompt_ids) + 1)
        if all(sequence[:length] == prompt_ids[:length] for sequence in sequences)
    )
    paths = tuple(sequence[common_length:] for sequence in sequences)
    # A child is one token ID, or empty where a label ends. Dicts keep the children in order.
    children: dict[_TokenPath, dict[_TokenPath, None]] = defaultdict(dict)
    for path in paths:
        for length in range(len(path) + 1):
            children[path[:length]][path[length : length + 1]] = None
    branch_points = {prefix: sum(nodes, ()) for prefix, nodes in children.items() if len(nodes) > 1}
    return LabelTrie(paths, branch_points, len(prompt_ids) - common_length)
