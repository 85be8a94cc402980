"""Decides when each request is submitted, so that a shared prefix is computed only once.

vLLM shares full blocks between requests of the same step. A partial block is copied before the
forward pass, so it can be shared only from an earlier step. The first request with a prefix (the
leader) is therefore submitted ahead of the others (its followers).
"""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence

from hintmix.core.request import TokenIds
from hintmix.engines.base import get_common_prefix_length

# Enough to keep vLLM's queue full, while finished requests reach the journal early.
MAX_ACTIVE_REQUESTS = 4096
# Followers wait a step only if together they avoid computing this many tokens.
_MIN_SAVED_TOKENS = 8


class RequestQueue:
    """Releases request indices in order, holding followers until their leader is prefilled."""

    def __init__(self, prompts: Sequence[TokenIds], block_size: int | None) -> None:
        """`prompts` are sorted. If `block_size` is None, no request waits for another."""
        self.ready: deque[int] = deque()
        self.shared_blocks: dict[int, set[int]] = {}
        """For each leader, the indices of its blocks in which a follower diverges from it."""
        self._leader_indices: list[int | None] = [None] * len(prompts)
        if block_size:
            self._assign_leaders(prompts, block_size)
        self._followers: dict[int, list[int]] = {index: [] for index in self.shared_blocks}
        self._unadmitted = iter(range(len(prompts)))
        for _ in range(min(len(prompts), MAX_ACTIVE_REQUESTS)):
            self._admit_next()

    def mark_prefilled(self, index: int) -> None:
        """Release the followers of request `index`, whose prompt is now in the KV cache."""
        self.ready.extend(self._followers.pop(index, ()))

    def mark_finished(self, index: int) -> None:
        """Release any followers of request `index`, and admit the next request."""
        self.mark_prefilled(index)
        self._admit_next()

    def _admit_next(self) -> None:
        if (index := next(self._unadmitted, None)) is None:
            return
        leader_index = self._leader_indices[index]
        if leader_index is not None and leader_index in self._followers:
            self._followers[leader_index].append(index)
        else:
            self.ready.append(index)

    def _assign_leaders(self, prompts: Sequence[TokenIds], block_size: int) -> None:
        # A request's parent is the first request that contains its longest shared prefix.
        parent_indices: dict[int, int] = {}
        shared_lengths = [0] * len(prompts)
        ancestors = [0]
        for index in range(1, len(prompts)):
            # The last token is always computed, for its logits.
            length = get_common_prefix_length(prompts[index - 1], prompts[index][:-1])
            shared_lengths[index] = length
            while len(ancestors) > 1 and shared_lengths[ancestors[-1]] >= length:
                ancestors.pop()
            parent_indices[index] = ancestors[-1]
            ancestors.append(index)

        # Both counters are keyed by a potential leader's index and the index of its block.
        saved_tokens: Counter[tuple[int, int]] = Counter()
        follower_counts: Counter[tuple[int, int]] = Counter()
        for index, parent_index in reversed(parent_indices.items()):
            block_index = shared_lengths[index] // block_size
            # If this request does not become a leader, its followers gain from its parent instead.
            is_leader = saved_tokens[index, block_index] >= _MIN_SAVED_TOKENS
            count = 1 if is_leader else 1 + follower_counts[index, block_index]
            gain = shared_lengths[index] - max(
                block_index * block_size, shared_lengths[parent_index]
            )
            follower_counts[parent_index, block_index] += count
            saved_tokens[parent_index, block_index] += count * gain

        shared_blocks = defaultdict(set)
        for index, parent_index in parent_indices.items():
            block_index = shared_lengths[index] // block_size
            if saved_tokens[parent_index, block_index] >= _MIN_SAVED_TOKENS:
                self._leader_indices[index] = parent_index
                shared_blocks[parent_index].add(block_index)
            else:
                self._leader_indices[index] = self._leader_indices[parent_index]
        self.shared_blocks = dict(shared_blocks)
