"""`RequestBatcher`: merging, deduplication and error isolation."""

import asyncio

from hypothesis import given
from hypothesis import strategies as st

from helpers.fakes import make_fake_model, make_model_from_generate, make_request, make_word_task
from hintmix import optimize
from hintmix.engines.base import Completion
from hintmix.errors import EngineDeadError, EngineError
from hintmix.inference.batcher import RequestBatch, RequestBatcher
from hintmix.inference.journal import Journal
from hintmix.utils.progress import Progress


def run_batcher(workloads, before_completion=lambda token_id: None):
    """Run one coroutine per workload on an engine that echoes token IDs in reverse order.

    A workload is a list of batches of token IDs. Return the outcomes and the engine calls.
    """
    calls = []

    def generate(requests):
        calls.append([int(request.prompt_token_ids[0]) for request in requests])
        for index, token_id in reversed(list(enumerate(calls[-1]))):
            before_completion(token_id)
            yield index, Completion(str(token_id), 1, False)

    model = make_model_from_generate(generate)

    async def run_workload(workload):
        outputs = []
        for token_ids in workload:
            completions = await RequestBatch(model, "", list(map(make_request, token_ids)))
            outputs.append([int(completion.text) for completion in completions])
        return outputs

    batcher = RequestBatcher(lambda _: Journal(), Progress(False))
    return dict(batcher.run_all([dict(enumerate(map(run_workload, workloads)))])), calls


def test_batcher_merges_deduplicates_and_sorts_pending_requests():
    _, calls = run_batcher([[[3, 1, 3], [1], [5]], [[2, 1], [4, 5]]])
    assert calls == [[1, 2, 3], [4, 5]]


@given(st.lists(st.lists(st.lists(st.integers(0, 9), max_size=5), max_size=4), max_size=5))
def test_batcher_routes_completions_to_callers_and_repeats_no_request(workloads):
    outcomes, calls = run_batcher(workloads)
    assert outcomes == dict(enumerate(workloads))
    requested_token_ids = [token_id for call in calls for token_id in call]
    assert len(requested_token_ids) == len(set(requested_token_ids))


def make_failure_hook(error, failing_token_id):
    def raise_on_token(token_id):
        if token_id == failing_token_id:
            raise error

    return raise_on_token


def test_request_error_fails_only_coroutines_that_sent_request():
    error = MemoryError("too big")
    outcomes, calls = run_batcher(
        [[[1, 9]], [[5, 6]], [[2], [3]], [[1], [5]]], make_failure_hook(error, 5)
    )
    for index in (1, 3):
        outcome = outcomes.pop(index)
        assert (type(outcome), outcome.__cause__) == (EngineError, error)
    assert outcomes == {0: [[1, 9]], 2: [[2], [3]]}
    assert sum(9 in call for call in calls) == 1


def test_batcher_does_not_retry_after_engine_dead_error():
    error = EngineDeadError("gone")
    outcomes, calls = run_batcher([[[1]], [[2]], [[3]]], make_failure_hook(error, 2))
    assert (outcomes, calls) == ({0: error, 1: error, 2: [[3]]}, [[1, 2, 3]])


def test_optimize_works_inside_running_event_loop():
    async def run_notebook_cell():
        return optimize(make_word_task(), make_fake_model(lambda _: "?"), "zero-shot").summary.n

    assert asyncio.run(run_notebook_cell()) == 10
