"""Continuous batching over unpadded tokens, with each distinct prefix computed once.

On an accelerator, the next pass is queued before the previous pass's results are read. So
scheduling, detokenizing, and whatever the caller does with a completion overlap with the device.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import torch

from hintmix.engines.base import Completion, CompletionStream, EngineRequest
from hintmix.engines.transformers.attention.base import AttentionBackend
from hintmix.engines.transformers.cuda_graphs import GRAPH_SIZES, CudaGraphRunner
from hintmix.engines.transformers.detokenizer import Detokenizer
from hintmix.engines.transformers.device_copy import upload_array
from hintmix.engines.transformers.kv_cache import KVCache
from hintmix.engines.transformers.modeling import PackedModel
from hintmix.engines.transformers.sampler import Sampler, SamplerOutput
from hintmix.engines.transformers.scheduler import ScheduledBatch, Scheduler
from hintmix.models.checkpoint import Checkpoint

if TYPE_CHECKING:
    from hintmix.engines.transformers.attention.triton import TritonBackend

# With fewer requests than this, a decode pass is bound by reading the weights, so verifying a
# draft costs less than the passes that it saves.
_MAX_REQUESTS_WITH_DRAFTS = 128


class _QueuedPass(NamedTuple):
    batch: ScheduledBatch
    output: SamplerOutput


class PrefixCachingRunner:
    """Runs the passes that `Scheduler` selects, and owns the KV cache between calls."""

    def __init__(
        self,
        model: PackedModel,
        backend: AttentionBackend,
        checkpoint: Checkpoint,
        use_cuda_graphs: bool,
    ) -> None:
        self.model, self.backend, self._checkpoint = model, backend, checkpoint
        self.is_asynchronous = model.device.type != "cpu" or backend.name == "triton"
        self._use_cuda_graphs = (
            use_cuda_graphs
            and backend.name == "triton"
            and model.device.type == "cuda"
            and model.supports_cuda_graphs
        )
        self.set_limits(slot_count=1, max_batch_tokens=1)

    def set_limits(self, slot_count: int, max_batch_tokens: int) -> None:
        """Free the KV cache. The next call allocates one within the new limits."""
        self.slot_count, self.max_batch_tokens = slot_count, max_batch_tokens
        self._allocated_slot_count = 0
        self._cache: KVCache | None = None
        self._graphs: CudaGraphRunner | None = None
        self.backend.free_kv_cache()

    def generate(self, requests: Sequence[EngineRequest]) -> CompletionStream:
        """Yield each request's index and completion. `requests` are sorted by prompt."""
        cache = self._acquire_cache(requests)
        use_drafts = self.is_asynchronous and len(requests) <= _MAX_REQUESTS_WITH_DRAFTS
        scheduler = Scheduler(requests, cache, self.max_batch_tokens, use_drafts)
        sampler, detokenizer = Sampler(requests), Detokenizer(requests, self._checkpoint)
        in_flight: _QueuedPass | None = None
        while (batch := scheduler.schedule()) or in_flight:
            queued = (
                _QueuedPass(batch, self._run_pass(batch, sampler, in_flight)) if batch else None
            )
            ready, in_flight = (in_flight, queued) if self.is_asynchronous else (queued, None)
            if ready:
                yield from _collect_completions(ready, scheduler, sampler, detokenizer).items()
        self._cache = cache

    @torch.inference_mode()
    def _acquire_cache(self, requests: Sequence[EngineRequest]) -> KVCache:
        """The cache exceeds `slot_count` only if a single request needs more than that."""
        max_length = max(
            len(request.prompt_token_ids) + request.sampling_params.max_tokens
            for request in requests
        )
        if self._allocated_slot_count < max_length:
            self.set_limits(self.slot_count, self.max_batch_tokens)
            slot_count = max(self.slot_count, max_length)
            self.backend.allocate_kv_cache(slot_count, max(self.max_batch_tokens, GRAPH_SIZES[-1]))
            if self._use_cuda_graphs:
                self._graphs = CudaGraphRunner(self.model, cast("TritonBackend", self.backend))
            self._allocated_slot_count = slot_count
        # An interrupted call leaves slots unwritten, so only a finished call returns the cache.
        cache, self._cache = self._cache, None
        return cache or KVCache(self._allocated_slot_count)

    @torch.inference_mode()
    def _run_pass(
        self, batch: ScheduledBatch, sampler: Sampler, previous: _QueuedPass | None
    ) -> SamplerOutput:
        """Queue a forward pass and its sampling, without waiting for the device."""
        device, output_count = self.model.device, len(batch.output_indices)
        host_inputs = np.array([batch.token_ids, batch.layout.positions], dtype=np.int64)
        inputs = upload_array(host_inputs, device)
        if previous and len(pending := np.flatnonzero(batch.token_ids < 0)):
            targets, sources = upload_array(np.array([pending, ~host_inputs[0, pending]]), device)
            inputs[0, targets] = previous.output.token_ids[sources]
        # A pass within one long prompt has no output, but a model needs at least one row.
        output_indices = batch.output_indices if output_count else np.array([0])
        with torch.cuda.device_of(inputs):
            if self._graphs and self._graphs.supports_token_count(inputs.shape[1]):
                rows = self._graphs.forward(inputs, batch.layout)
                rows = rows[upload_array(output_indices, device)]
            else:
                self.backend.prepare_metadata(batch.layout)
                rows = self.model.forward(inputs[0], inputs[1], output_indices)
            logits = self.model.compute_logits(rows)
            return sampler.sample(logits[:output_count], batch.request_indices)


def _collect_completions(
    queued: _QueuedPass, scheduler: Scheduler, sampler: Sampler, detokenizer: Detokenizer
) -> dict[int, Completion]:
    """Wait for a pass, record its tokens, and finish the requests that they complete."""
    token_ids, logprobs = queued.output.wait_for_results()
    rows = scheduler.append_tokens(queued.batch, token_ids)
    indices, counts = queued.batch.request_indices, scheduler.get_output_counts(queued.batch)
    rows = rows[detokenizer.may_complete(indices[rows], token_ids[rows], counts[rows])]
    completions: dict[int, Completion] = {}
    for row, index, count in np.array([rows, indices[rows], counts[rows]]).T.tolist():
        if index in completions:  # An earlier token of its draft ended it.
            continue
        output_ids = scheduler.get_output_tokens(index, count)
        if completion := detokenizer.get_completion(index, output_ids, logprobs.get(row)):
            completions[index] = completion
            sampler.release_request(index)
    scheduler.finish_requests(list(completions))
    return completions
