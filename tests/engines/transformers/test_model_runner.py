"""Scheduling, pipelining, drafts and the KV cache's budget, on a tiny Llama."""

from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers.backends import BACKENDS, HAS_GPU, WIDE_HEADS, ModelPair, make_requests
from helpers.checkpoints import save_checkpoint
from hintmix import load_model
from hintmix.core.request import EarlyStopCondition, SamplingParams
from hintmix.engines.transformers import scheduler

# Three token IDs make shared prefixes, repeats, and prompts that are another's prefix all common.
prompt_sets = st.lists(st.lists(st.integers(1, 3), min_size=1, max_size=12), min_size=1, max_size=8)


@pytest.fixture(scope="module")
def load_pair(tmp_path_factory):
    @cache
    def load(backend):
        sizes = WIDE_HEADS if backend == "cpu" else {}
        return ModelPair(save_checkpoint(tmp_path_factory.mktemp("pair"), **sizes), backend)

    return load


@pytest.fixture
def pair(load_pair):
    pair = load_pair("torch")
    pair.runner.is_asynchronous = False
    pair.runner.set_limits(500, 64)
    return pair


def record_pass_sizes(runner, requests):
    sizes, run_pass = [], runner._run_pass
    runner._run_pass = lambda batch, *rest: (
        sizes.append(len(batch.token_ids)) or run_pass(batch, *rest)
    )
    list(runner.generate(requests))
    del runner._run_pass
    return sizes


@pytest.mark.parametrize("backend", BACKENDS)
def test_generate_matches_transformers_for_any_prefixes_and_limits(load_pair, monkeypatch, backend):
    monkeypatch.setattr(scheduler, "_MIN_CACHED_PREFIX_LENGTH", 1)
    pair = load_pair(backend)

    @settings(max_examples=6 if backend == "triton" and not HAS_GPU else 60)
    @given(prompt_sets, st.integers(1, 40), st.integers(1, 80), st.integers(1, 5), st.booleans())
    def check_outputs(prompts, max_batch_tokens, slot_count, max_tokens, is_asynchronous):
        pair.runner.set_limits(slot_count, max_batch_tokens)
        pair.runner.is_asynchronous = is_asynchronous
        pair.assert_same_tokens(make_requests([*prompts, prompts[0] + prompts[-1]], max_tokens))
        # The second call finds part of its prefixes in the cache.
        pair.assert_same_tokens(
            make_requests([[*prompt[:-1], 2] for prompt in prompts[:3]], max_tokens)
        )

    check_outputs()


@given(prompt_sets, st.integers(1, 40), st.integers(1, 80), st.data())
def test_generate_gives_the_same_completions_with_any_draft_and_pipelining(
    pair, prompts, max_batch_tokens, slot_count, data
):
    requests = []
    for request in make_requests(prompts, 6):
        correct = pair.generate_reference(request)[: data.draw(st.integers(0, 6))]
        draft = (*correct, *data.draw(st.lists(st.integers(1, 3), max_size=3)))
        early_stop = data.draw(
            st.sampled_from([None, EarlyStopCondition("short", lambda text: len(text) > 9)])
        )
        sampling_params = data.draw(
            st.sampled_from(
                [SamplingParams(6), SamplingParams(5, ("7",)), SamplingParams(4, (), 1)]
            )
        )
        requests.append(
            request._replace(
                draft_token_ids=draft, early_stop=early_stop, sampling_params=sampling_params
            )
        )
    pair.runner.set_limits(slot_count, max_batch_tokens)
    pair.runner.is_asynchronous = False
    expected = sorted(pair.model.load().generate(requests))
    pair.runner.is_asynchronous = True
    assert sorted(pair.model.load().generate(requests)) == expected
    # Nothing leaks: with every prefix evicted, the whole cache is free.
    assert pair.runner._cache.allocate(pair.runner._cache.capacity) is not None


def test_generate_verifies_a_correct_draft_in_one_pass(pair):
    pair.runner.is_asynchronous = True
    [request] = make_requests([[1, 2, 3]], 5)
    assert record_pass_sizes(pair.runner, [request]) == [3, 1, 1, 1, 1]
    draft = tuple(pair.generate_reference(request))
    assert record_pass_sizes(pair.runner, [request._replace(draft_token_ids=draft)]) == [7]


def test_generate_queues_the_next_pass_before_it_yields(pair, monkeypatch):
    pair.runner.is_asynchronous, passes, run_pass = True, [], pair.runner._run_pass
    pair.runner.set_limits(500, 8)
    monkeypatch.setattr(pair.runner, "_run_pass", lambda *args: passes.append(1) or run_pass(*args))
    requests = make_requests([[token] * 8 for token in range(1, 5)], 1)
    assert [len(passes) for _ in pair.runner.generate(requests)] == [2, 3, 4, 4]


def test_generate_wastes_no_token_on_a_finished_request_while_others_wait(pair):
    pair.runner.is_asynchronous = True
    pair.runner.set_limits(500, 8)
    early_stop = EarlyStopCondition("always", lambda _: True)
    requests = make_requests([[token] * 4 for token in range(1, 21)], 9, early_stop=early_stop)
    assert record_pass_sizes(pair.runner, requests) == [8] * 10 + [2]


@given(prompt_sets, st.integers(1, 40), st.integers(1, 80))
def test_generate_computes_each_distinct_prefix_once(pair, prompts, max_batch_tokens, slot_count):
    pair.runner.set_limits(slot_count, max_batch_tokens)
    prefixes = {tuple(prompt[: end + 1]) for prompt in prompts for end in range(len(prompt))}
    sizes = record_pass_sizes(pair.runner, make_requests(set(map(tuple, prompts)), 1))
    assert sum(sizes) == len(prefixes)
    assert max(sizes) <= max_batch_tokens


def test_generate_evicts_the_least_recently_used_prefix(pair):
    pair.runner.set_limits(100, 64)

    def count_computed_tokens(token):
        requests = make_requests([[token] * 40 + [last] for last in (10, 11)], 1)
        return sum(record_pass_sizes(pair.runner, requests))

    # Two prefixes fit.
    assert list(map(count_computed_tokens, (1, 2, 1, 3, 1, 2))) == [42, 42, 2, 42, 2, 42]


def test_kv_cache_stays_within_cache_gb(tiny_model):
    options = {"transformers.cache_gb": 1e-4, "transformers.device": "cpu"}
    model = load_model(tiny_model, "transformers", "float32", options)
    model.generate([f"{index} " * 20 for index in range(50)], 8)
    buffers = model.load().runner.backend.kv_buffers
    assert 0.99e5 < sum(keys.nbytes + values.nbytes for keys, values in buffers) <= 1e5


@pytest.mark.parametrize("is_asynchronous", [False, True])
def test_generate_is_correct_after_an_abandoned_call(pair, is_asynchronous):
    pair.runner.set_limits(500, 8)
    pair.runner.is_asynchronous = is_asynchronous
    prompts = [[1], *([2] * 40 + [last] for last in (1, 2))]
    results = pair.runner.generate(make_requests(prompts, 1))
    next(results)
    assert not torch.is_inference_mode_enabled()
    results.close()
    pair.assert_same_tokens(make_requests(prompts, 6))
