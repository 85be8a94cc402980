"""An index of KV cache blocks by their tokens, for prefix matches shorter than a block."""

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Hashable

TokenIds = tuple[int, ...]


def _count_equal_tokens(first: TokenIds, second: TokenIds) -> int:
    """Return the length of the common prefix. For a block's few tokens, NumPy is slower."""
    mismatches = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(mismatches, min(len(first), len(second)))


class PartialBlockIndex[Block]:
    """An LRU map from (hash of all preceding blocks, a block's token IDs) to that block."""

    def __init__(self) -> None:
        self._blocks: OrderedDict[tuple[Hashable, TokenIds], Block] = OrderedDict()
        self._sorted_token_ids: dict[Hashable, list[TokenIds]] = {}

    def insert_block(self, parent_hash: Hashable, token_ids: TokenIds, block: Block) -> bool:
        """Add `block` and return True, unless one with the same contents is already indexed."""
        if (parent_hash, token_ids) in self._blocks:
            self._blocks.move_to_end((parent_hash, token_ids))
            return False
        self._blocks[parent_hash, token_ids] = block
        insort(self._sorted_token_ids.setdefault(parent_hash, []), token_ids)
        return True

    def match_prefix(self, parent_hash: Hashable, token_ids: TokenIds) -> tuple[Block, int] | None:
        """Return the block that has the longest common prefix with `token_ids`, and its length."""
        candidates = self._sorted_token_ids.get(parent_hash, [])
        index = bisect_left(candidates, token_ids)
        neighbors = candidates[max(0, index - 1) : index + 1]
        matches = ((_count_equal_tokens(token_ids, neighbor), neighbor) for neighbor in neighbors)
        length, best_match = max(matches, default=(0, ()))
        if not length:
            return None
        self._blocks.move_to_end((parent_hash, best_match))
        return self._blocks[parent_hash, best_match], length

    def evict_blocks(self, max_count: int) -> list[Block]:
        """Remove and return the least recently used blocks, until `max_count` remain."""
        evicted_blocks = []
        while len(self._blocks) > max_count:
            (parent_hash, token_ids), block = self._blocks.popitem(last=False)
            self._sorted_token_ids[parent_hash].remove(token_ids)
            if not self._sorted_token_ids[parent_hash]:
                del self._sorted_token_ids[parent_hash]
            evicted_blocks.append(block)
        return evicted_blocks
