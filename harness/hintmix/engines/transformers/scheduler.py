"""Decides which tokens each forward pass computes.

Requests arrive sorted, so any prefix that a request shares with an earlier one, it also shares with
the one just before it. Passing those slots from each request to the next computes every distinct
prefix once.

Sequence state is held in arrays indexed by request, so Python code runs only when a request is
admitted or finished, and not for each token.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hintmix.core.request import TokenIds
from hintmix.engines.base import EngineRequest, get_common_prefix_length
from hintmix.engines.transformers.attention.base import MAX_SLOT_TABLE_SIZE, BatchLayout
from hintmix.engines.transformers.kv_cache import NO_SLOTS, KVCache

Indices = NDArray[np.int64]

# A shared prefix that adds this many tokens is an instruction or demos, and is likely to recur.
_MIN_CACHED_PREFIX_LENGTH = 16


class ScheduledBatch(NamedTuple):
    token_ids: TokenIds
    """A negative value `~i` stands for output `i` of the previous pass, which is still running."""
    layout: BatchLayout
    output_indices: Indices
    """The indices into `token_ids` whose logits are needed."""
    request_indices: Indices
    """The request of each output, in ascending order."""


class Scheduler:
    """Continuous batching. `schedule` may run one pass ahead of `append_tokens`."""

    def __init__(
        self,
        requests: Sequence[EngineRequest],
        cache: KVCache,
        max_batch_tokens: int,
        use_drafts: bool,
    ) -> None:
        self._requests, self._cache = requests, cache
        self._max_batch_tokens, self._use_drafts = max_batch_tokens, use_drafts
        self._prompt_lengths = np.array([len(request.prompt_token_ids) for request in requests])
        max_tokens = [request.sampling_params.max_tokens for request in requests]
        self._max_lengths = self._prompt_lengths + max_tokens
        self._known_lengths = self._prompt_lengths.copy()
        self._scheduled_lengths, self._table_rows, self._last_outputs, self._shared_lengths = (
            np.zeros((4, len(requests)), dtype=np.int64)
        )
        self._is_finished = np.zeros(len(requests), dtype=np.bool_)

        # A running sequence has a row in each table, indexed by position.
        width = int(self._max_lengths.max())
        row_count = min(len(requests), max_batch_tokens, MAX_SLOT_TABLE_SIZE // width)
        self._slot_table, self._token_table = np.empty((2, row_count, width), dtype=np.int32)
        self._free_rows = list(reversed(range(row_count)))

        self._running: Indices = np.empty(0, dtype=np.int64)
        self._next_index = 0
        # The slots that the next request starts with. They are already retained for it.
        self._next_prefix = NO_SLOTS

    def schedule(self) -> ScheduledBatch | None:
        """Fill a pass with running sequences, oldest first, and then with new requests.

        A sequence whose latest token is still being computed joins only a pass that has nothing
        else to do, because that token may turn out to end it. Returns None if nothing can run.
        """
        running, first_admitted = self._running, self._next_index
        pending_counts = self._known_lengths[running] - self._scheduled_lengths[running]
        counts = _limit_total(np.maximum(pending_counts, 0), self._max_batch_tokens)
        token_budget = self._max_batch_tokens - int(counts.sum())
        admitted_counts = []
        while token_budget and (count := self._admit_next(token_budget)):
            admitted_counts.append(count)
            token_budget -= count
        can_continue = self._scheduled_lengths[running] + 1 < self._max_lengths[running]
        counts += _limit_total((pending_counts == 0) & can_continue, token_budget)

        admitted = np.arange(first_admitted, self._next_index)
        self._running = np.concatenate([running, admitted])
        counts = np.concatenate([counts, np.array(admitted_counts, dtype=np.int64)])
        if not counts.any():
            return None
        return self._build_batch(self._running[counts > 0], counts[counts > 0], admitted)

    def append_tokens(self, batch: ScheduledBatch, token_ids: TokenIds) -> Indices:
        """Record the outputs of `batch`, and return the indices of those that are valid.

        An output is invalid if its request has finished, or if it follows a rejected draft token.
        """
        requests, positions = batch.request_indices, batch.layout.positions[batch.output_indices]
        is_valid = ~self._is_finished[requests]
        if self._use_drafts:
            is_mismatch = np.zeros_like(is_valid)
            is_mismatch[:-1] = (requests[:-1] == requests[1:]) & (
                token_ids[:-1] != batch.token_ids[batch.output_indices[1:]]
            )
            earlier_mismatches = np.cumsum(is_mismatch) - is_mismatch
            is_valid &= earlier_mismatches == earlier_mismatches[requests.searchsorted(requests)]
            is_mismatch &= is_valid
            self._scheduled_lengths[requests[is_mismatch]] = positions[is_mismatch] + 1
        requests, positions = requests[is_valid], positions[is_valid] + 1
        self._token_table[self._table_rows[requests], positions] = token_ids[is_valid]
        np.maximum.at(self._known_lengths, requests, positions.astype(np.int64) + 1)
        return np.flatnonzero(is_valid)

    def get_output_counts(self, batch: ScheduledBatch) -> Indices:
        """Return how many tokens the request has generated, up to each output of `batch`."""
        positions = batch.layout.positions[batch.output_indices]
        return positions + 2 - self._prompt_lengths[batch.request_indices]

    def get_output_tokens(self, request_index: int, count: int) -> list[int]:
        """Return the first `count` output token IDs of a running request."""
        start = len(self._requests[request_index].prompt_token_ids)
        return self._token_table[self._table_rows[request_index], start : start + count].tolist()

    def finish_requests(self, request_indices: list[int]) -> None:
        """Free the table rows and KV cache slots of `request_indices`.

        A pass that still uses them precedes any pass that reuses them.
        """
        if not request_indices:
            return
        self._is_finished[request_indices] = True
        self._running = self._running[~self._is_finished[self._running]]
        rows = self._table_rows[request_indices].tolist()
        lengths = (self._max_lengths[request_indices] - 1).tolist()
        self._free_rows += rows
        slots = [self._slot_table[row, :length] for row, length in zip(rows, lengths, strict=True)]
        self._cache.release(np.concatenate(slots))

    def _admit_next(self, token_budget: int) -> int:
        """Start the next request, and return how many of its tokens to compute: 0 if it must wait.

        Every earlier prompt has been scheduled in full, so its prefix is written before it is read.
        """
        index, cache = self._next_index, self._cache
        if index == len(self._requests) or not self._free_rows:
            return 0
        request, prefix = self._requests[index], self._next_prefix
        prompt = request.prompt_token_ids
        # The last token is always computed, because its logits give the first output.
        if len(cached := cache.match_prefix(prompt[:-1], len(prefix) + 1)):
            cache.retain(cached[len(prefix) :])
            prefix = self._next_prefix = np.concatenate([prefix, cached[len(prefix) :]])
        start, end = len(prefix), len(prompt) + request.sampling_params.max_tokens - 1
        if (allocated := cache.allocate(end - start)) is None:
            return 0

        row = self._table_rows[index] = self._free_rows.pop()
        slots = self._slot_table[row]
        slots[:start], slots[start:end] = prefix, allocated
        self._token_table[row, start : len(prompt)] = prompt[start:]
        self._scheduled_lengths[index] = start
        self._next_index, next_length = index + 1, 0
        if index + 1 < len(self._requests):
            next_length = get_common_prefix_length(
                prompt, self._requests[index + 1].prompt_token_ids[:-1]
            )
            self._shared_lengths[index + 1] = next_length
        self._next_prefix = slots[:next_length].copy()
        cache.retain(np.concatenate([self._next_prefix, allocated]))
        if next_length >= start + _MIN_CACHED_PREFIX_LENGTH:
            cache.insert_prefix(prompt[:next_length], self._next_prefix)

        count = min(len(prompt) - start, token_budget)
        if self._use_drafts and not request.sampling_params.temperature:
            draft = request.draft_token_ids[: min(end - len(prompt), token_budget - count)]
            self._token_table[row, len(prompt) : len(prompt) + len(draft)] = draft
            count += len(draft)
        return count

    def _build_batch(
        self, sequences: Indices, counts: Indices, admitted: Indices
    ) -> ScheduledBatch:
        first_indices, starts = np.cumsum(counts) - counts, self._scheduled_lengths[sequences]
        requests = np.repeat(sequences, counts)
        positions = np.arange(len(requests)) + np.repeat(starts - first_indices, counts)
        table_offsets = self._table_rows[requests] * self._slot_table.shape[1]
        token_ids = self._token_table.take(table_offsets + positions)
        is_in_flight = starts == self._known_lengths[sequences]
        token_ids[first_indices[is_in_flight]] = ~self._last_outputs[sequences[is_in_flight]]

        # The shared length of two requests is the minimum over the adjacent pairs between them.
        shared_lengths = positions.copy()
        shared_lengths[first_indices] = 0
        shared_lengths[first_indices[1:]] = np.minimum.reduceat(
            self._shared_lengths[: sequences[-1] + 1], sequences[:-1] + 1
        )
        layout = BatchLayout(
            positions=positions.astype(np.int32),
            slots=self._slot_table.take(table_offsets + positions),
            table_offsets=table_offsets.astype(np.int32),
            shared_lengths=shared_lengths.astype(np.int32),
            slot_table=self._slot_table,
            new_rows=self._table_rows[admitted],
            new_row_length=int(self._max_lengths[admitted].max(initial=0)),
        )

        output_indices = np.flatnonzero(positions + 1 >= self._prompt_lengths[requests])
        self._last_outputs[requests[output_indices]] = np.arange(len(output_indices))
        self._scheduled_lengths[sequences] += counts
        return ScheduledBatch(token_ids, layout, output_indices, requests[output_indices])


def _limit_total(counts: NDArray[np.integer | np.bool_], max_total: int) -> Indices:
    """Reduce the last of `counts` so that they add up to at most `max_total`."""
    return np.diff(np.minimum(np.cumsum(counts), max_total), prepend=0)
