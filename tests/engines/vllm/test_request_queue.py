"""The order in which requests are submitted to vLLM. Needs no vLLM."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hintmix.engines.vllm import request_queue
from hintmix.engines.vllm.request_queue import RequestQueue


def test_queue_holds_followers_until_leader_is_prefilled():
    prompts = [np.array([group] * 24 + [row, 0]) for group in (1, 2) for row in range(10, 20)]
    queue = RequestQueue(prompts, block_size=16)
    assert (list(queue.ready), queue.shared_blocks) == ([0, 10], {0: {1}, 10: {1}})
    queue.mark_prefilled(10)
    assert list(queue.ready) == [0, *range(10, 20)]
    assert len(RequestQueue(prompts, block_size=None).ready) == 20
    assert len(RequestQueue(prompts, block_size=8).ready) == 20  # The prefix fills full blocks.


@given(st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=6), max_size=30), st.randoms())
def test_queue_releases_each_request_once_within_limit(paths, rng):
    prompts = [np.repeat(path, 11) for path in sorted(paths)]
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(request_queue, "MAX_ACTIVE_REQUESTS", 7)
        queue = RequestQueue(prompts, block_size=32)
    in_flight, finished = [], []
    while queue.ready or in_flight:
        in_flight += queue.ready
        queue.ready.clear()
        assert len(in_flight) <= 7
        finished.append(in_flight.pop(rng.randrange(len(in_flight))))
        queue.mark_finished(finished[-1])
    assert sorted(finished) == list(range(len(prompts)))
