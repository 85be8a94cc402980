"""The fallback to transformers' `generate`, for architectures that cannot share prefixes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig

from hintmix.engines.base import Completion, CompletionStream, EngineRequest
from hintmix.engines.transformers.detokenizer import Detokenizer
from hintmix.engines.transformers.model_support import supports_padding
from hintmix.engines.transformers.sampler import Sampler
from hintmix.models.checkpoint import Checkpoint


class GenerateRunner:
    """Runs left-padded batches through `model.generate`, with our sampler and stop rules."""

    def __init__(self, model: Any, checkpoint: Checkpoint) -> None:
        # A checkpoint's defaults, such as a repetition penalty, must not affect the output.
        model.generation_config = GenerationConfig()
        self._model, self._checkpoint = model, checkpoint
        self._supports_padding = supports_padding(model, checkpoint.max_model_len)
        self.set_limits(slot_count=1, max_batch_tokens=1)

    def set_limits(self, slot_count: int, max_batch_tokens: int) -> None:
        """Bound the padded size of later batches."""
        self.slot_count, self.max_batch_tokens = slot_count, max_batch_tokens

    def generate(self, requests: Sequence[EngineRequest]) -> CompletionStream:
        """Yield each request's index and completion, one batch at a time."""
        max_tokens = min(self.slot_count, 8 * self.max_batch_tokens)
        for indices in _split_batches(requests, max_tokens, self._supports_padding):
            completions = self._complete_batch([requests[index] for index in indices])
            for row, completion in completions.items():
                yield indices[row], completion

    def _complete_batch(self, requests: Sequence[EngineRequest]) -> dict[int, Completion]:
        width = max(len(request.prompt_token_ids) for request in requests)
        input_ids = torch.zeros((len(requests), width), dtype=torch.int64)
        mask = torch.zeros_like(input_ids)
        for row, request in enumerate(requests):
            length = len(request.prompt_token_ids)
            input_ids[row, -length:] = torch.tensor(request.prompt_token_ids)
            mask[row, -length:] = 1
        sampler, detokenizer = Sampler(requests), Detokenizer(requests, self._checkpoint)
        outputs: list[list[int]] = [[] for _ in requests]
        completions: dict[int, Completion] = {}

        def sample_tokens(sequences: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            if len(completions) == len(requests):  # On MPS, `generate` stops one step late.
                return logits
            rows = np.array([row for row in range(len(requests)) if row not in completions])
            token_ids, logprobs = sampler.sample(logits[rows], rows).wait_for_results()
            counts = np.full(len(rows), sequences.shape[1] - width + 1)
            may_complete = detokenizer.may_complete(rows, token_ids, counts)
            for index, row in enumerate(rows.tolist()):
                outputs[row].append(int(token_ids[index]))
                if may_complete[index] and (
                    completion := detokenizer.get_completion(row, outputs[row], logprobs.get(index))
                ):
                    completions[row] = completion
            one_hot = torch.zeros_like(logits)
            one_hot[rows, token_ids] = 1
            return one_hot

        def get_finished_mask(sequences: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            is_finished = [row in completions for row in range(len(requests))]
            return torch.tensor(is_finished, device=sequences.device)

        self._model.generate(
            input_ids=input_ids.to(self._model.device),
            attention_mask=mask.to(self._model.device),
            max_new_tokens=max(request.sampling_params.max_tokens for request in requests),
            do_sample=False,
            pad_token_id=0,
            logits_processor=[sample_tokens],
            stopping_criteria=[get_finished_mask],
        )
        return completions


def _split_batches(
    requests: Sequence[EngineRequest], max_tokens: int, can_pad: bool
) -> Iterator[list[int]]:
    """Group request indices by prompt length, so that each padded batch fits `max_tokens`."""
    batch: list[int] = []
    max_output = 0
    lengths = [len(request.prompt_token_ids) for request in requests]
    for index in sorted(range(len(requests)), key=lengths.__getitem__):
        length, output_limit = lengths[index], requests[index].sampling_params.max_tokens
        max_output = max(max_output, output_limit)
        is_full = (len(batch) + 1) * (length + max_output) > max_tokens
        if batch and (is_full or (not can_pad and length > lengths[batch[0]])):
            yield batch
            batch, max_output = [], output_limit
        batch.append(index)
    yield batch
