"""Allocates the KV cache one token to a slot, so that any prefix can be shared."""

from bisect import bisect_left, insort

import numpy as np
from numpy.typing import NDArray

from hintmix.core.request import TokenIds
from hintmix.engines.base import get_common_prefix_length

Slots = NDArray[np.int32]

NO_SLOTS: Slots = np.empty(0, dtype=np.int32)
# `ufunc.at` takes its fast path only for an operand of the array's dtype.
_ONE = np.int32(1)


class KVCache:
    """Reference counts for the slots. The attention backend holds the keys and values.

    A prefix can be retained for later calls. Such prefixes are evicted, least recently used
    first, whenever an allocation needs their slots.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._free_count = capacity
        # Recently freed slots are reused first, so a CPU never touches the memory of the rest.
        self._free_stack = np.arange(capacity - 1, -1, -1, dtype=np.int32)
        self._ref_counts = np.zeros(capacity, dtype=np.int32)
        self._prefix_slots: dict[bytes, Slots] = {}
        self._sorted_prefixes: list[bytes] = []

    def allocate(self, count: int) -> Slots | None:
        """Return `count` free slots, or None if running sequences hold too many.

        The caller copies the result and passes it to `retain` before any other call.
        """
        self._evict_prefixes(count)
        if count > self._free_count:
            return None
        self._free_count -= count
        return self._free_stack[self._free_count : self._free_count + count][::-1]

    def _evict_prefixes(self, required_count: int) -> None:
        """Evict the least recently used prefixes until `required_count` slots are free."""
        while required_count > self._free_count and self._prefix_slots:
            oldest = next(iter(self._prefix_slots))
            del self._sorted_prefixes[bisect_left(self._sorted_prefixes, oldest)]
            self.release(self._prefix_slots.pop(oldest))

    def retain(self, slots: Slots) -> None:
        """Add one reference for each occurrence of a slot in `slots`."""
        np.add.at(self._ref_counts, slots, _ONE)

    def release(self, slots: Slots) -> None:
        """Drop one reference for each occurrence of a slot in `slots`."""
        np.subtract.at(self._ref_counts, slots, _ONE)
        freed = np.sort(slots[self._ref_counts[slots] == 0])
        freed = freed[np.diff(freed, prepend=-1) > 0]
        self._free_stack[self._free_count : self._free_count + len(freed)] = freed[::-1]
        self._free_count += len(freed)

    def insert_prefix(self, token_ids: TokenIds, slots: Slots) -> None:
        """Retain `slots`, which hold the prefix `token_ids`, for later calls of `match_prefix`."""
        if (key := token_ids.tobytes()) not in self._prefix_slots:
            self.retain(slots)
            self._prefix_slots[key] = slots.copy()
            insort(self._sorted_prefixes, key)

    def match_prefix(self, token_ids: TokenIds, min_length: int) -> Slots:
        """Return the slots of the longest cached prefix of `token_ids`.

        The result is empty if that prefix has fewer than `min_length` tokens.
        """
        prefixes, start = self._sorted_prefixes, token_ids[:min_length].tobytes()
        index = bisect_left(prefixes, start)
        if index == len(prefixes) or not prefixes[index].startswith(start):
            return NO_SLOTS
        index = bisect_left(prefixes, token_ids.tobytes(), index)
        length, key = max(
            (get_common_prefix_length(np.frombuffer(key, token_ids.dtype), token_ids), key)
            for key in prefixes[max(0, index - 1) : index + 1]
        )
        if length < min_length:
            return NO_SLOTS
        if 2 * length > len(self._prefix_slots[key]):
            self._prefix_slots[key] = self._prefix_slots.pop(key)  # Mark it as recently used.
        return self._prefix_slots[key][:length]
