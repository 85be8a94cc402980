"""The `vllm` engine's request loop, against a mock of vLLM's `LLMEngine`."""

from collections import defaultdict
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from helpers.checkpoints import save_checkpoint
from hintmix import UsageError
from hintmix.core.request import EarlyStopCondition, SamplingParams
from hintmix.engines.base import Completion, EngineRequest
from hintmix.engines.vllm import engine as engine_module
from hintmix.engines.vllm import internals

PROMPT = np.array([1], np.int32)


class MockLlmEngine:
    """Generates `output_ids` after a one-token prompt, one token a step."""

    def __init__(self):
        self.output_ids, self.requests, self.aborted_ids, self.parameters = [1] * 16, {}, [], []
        self.follower_logprob = -1.0
        self.submitted_counts = []
        self.vllm_config = None

    def add_request(self, request_id, prompt, parameters, priority):
        self.parameters.append(parameters)
        self.requests[request_id] = parameters, iter(self.output_ids[len(prompt) - 1 :]), []

    def abort_request(self, request_ids):
        self.aborted_ids += request_ids
        for request_id in request_ids:
            del self.requests[request_id]

    def step(self):
        self.submitted_counts.append(len(self.parameters))
        results = []
        for request_id, (parameters, remaining_ids, token_ids) in list(self.requests.items()):
            token_ids.append(next(remaining_ids))
            reason = "length" if len(token_ids) == parameters.max_tokens else None
            reason = "stop" if token_ids[-1] in parameters.stop_token_ids else reason
            if reason:
                del self.requests[request_id]
            if reason or parameters.output_kind == "delta":
                new_ids = token_ids[-1:] if parameters.output_kind == "delta" else token_ids
                logprob = -1.0 if parameters.extra_args else self.follower_logprob
                logprobs = [defaultdict(partial(SimpleNamespace, logprob=logprob))]
                outputs = [
                    SimpleNamespace(token_ids=new_ids, finish_reason=reason, logprobs=logprobs)
                ]
                results.append(
                    SimpleNamespace(request_id=request_id, outputs=outputs, finished=bool(reason))
                )
        return results


@pytest.fixture
def mock_vllm(checkpoint, monkeypatch):
    """Return a `VllmEngine` and the mock behind it."""
    llm_engine = MockLlmEngine()
    vllm = SimpleNamespace(
        __version__="0.36.0",
        LLM=lambda **_: SimpleNamespace(llm_engine=llm_engine),
        SamplingParams=SimpleNamespace,
    )
    platform = SimpleNamespace(is_cpu=lambda: True, is_cuda_alike=lambda: False)
    request_api = internals.RequestApi(list, delta_output_kind="delta", final_output_kind="final")
    monkeypatch.setattr(internals, "get_current_platform", lambda: platform)
    monkeypatch.setattr(internals, "get_request_api", lambda: request_api)
    monkeypatch.setattr(engine_module, "import_vllm", lambda: vllm)
    monkeypatch.setattr(engine_module, "configure_compilers", lambda: None)
    monkeypatch.setattr(internals, "watch_core_process", lambda _: None)
    monkeypatch.setattr(internals, "shut_down_core", lambda _: None)
    monkeypatch.setattr(internals, "get_engine_dead_error", lambda: ConnectionError)
    monkeypatch.setattr(internals, "get_partial_block_size", lambda _: 16)
    monkeypatch.setattr(internals, "has_pending_output", lambda _: True)
    engine = engine_module.VllmEngine(checkpoint, "float32", {})
    llm_engine.__init__()  # Discard the requests of the partial block check.
    yield engine, llm_engine
    engine.close()


@pytest.mark.parametrize(("follower_logprob", "expected_block_size"), [(-1.1, 16), (-3.0, None)])
def test_load_disables_partial_blocks_when_they_change_logprobs(
    mock_vllm, checkpoint, caplog, follower_logprob, expected_block_size
):
    mock_vllm[1].follower_logprob = follower_logprob
    engine = engine_module.VllmEngine(checkpoint, "float32", {})
    assert engine._block_size == expected_block_size
    assert ("only full blocks" in caplog.text) == (expected_block_size is None)
    engine.close()


@pytest.mark.parametrize(
    ("pieces", "sampling_params", "expected", "expected_abort_count"),
    [
        (["a", ".\n"], SamplingParams(9, ("\n",)), Completion("a.", 2, False), 0),
        (["a", "\nb"], SamplingParams(2, ("\n",)), Completion("a", 2, False), 0),
        (["a", "199\n"], SamplingParams(9, ("\n",)), Completion("a199", 2, False), 1),
        ([".\n", "\nb"], SamplingParams(9, ("\n\n",)), Completion(".", 2, False), 1),
        (["a", "</s>"], SamplingParams(2), Completion("a", 2, False), 0),
        (["a", "b"], SamplingParams(2, ("\n",)), Completion("ab", 2, True), 0),
        (["a", "a", "b"], SamplingParams(9, (*"vwxyz", "ab")), Completion("a", 3, False), 1),
    ],
    ids=[
        "text before newline",
        "stop at max_tokens",
        "stop token beyond limit",
        "stop across tokens",
        "EOS token",
        "truncated",
        "six stop strings",
    ],
)
def test_generate_applies_stop_rules(
    mock_vllm, vocabulary, pieces, sampling_params, expected, expected_abort_count
):
    engine, llm_engine = mock_vllm
    llm_engine.output_ids = [vocabulary.index(piece) for piece in pieces]
    assert list(engine.generate([EngineRequest(PROMPT, sampling_params)])) == [(0, expected)]
    assert len(llm_engine.aborted_ids) == expected_abort_count
    [parameters] = llm_engine.parameters
    assert (parameters.detokenize, parameters.skip_clone) == (False, True)


def test_generate_continues_when_stop_token_decodes_to_no_stop_string(mock_vllm, vocabulary):
    engine, llm_engine = mock_vllm
    llm_engine.output_ids = [vocabulary.index(piece) for piece in ("<0xE2>", "<0x0A>", "b", ".\n")]
    [(_, completion)] = engine.generate([EngineRequest(PROMPT, SamplingParams(9, ("\n", "xyz")))])
    assert completion == Completion("\ufffd\ufffdb.", 4, False)
    assert [parameters.max_tokens for parameters in llm_engine.parameters] == [9, 7]


def test_generate_aborts_request_when_early_stop_applies(mock_vllm):
    engine, llm_engine = mock_vllm
    llm_engine.output_ids = [1, 2, 1]
    request = EngineRequest(
        PROMPT,
        SamplingParams(9, ("\n\n",)),
        early_stop=EarlyStopCondition("b", lambda text: "b" in text),
    )
    assert list(engine.generate([request])) == [(0, Completion("ab", 2, False, stopped_early=True))]
    assert not llm_engine.requests


def test_generate_steps_before_all_requests_are_submitted(mock_vllm):
    engine, llm_engine = mock_vllm
    llm_engine.output_ids = [0]
    completions = dict(engine.generate([EngineRequest(PROMPT, SamplingParams(9))] * 200))
    assert sorted(completions) == list(range(200))
    assert llm_engine.submitted_counts[0] < 200


def test_generate_rejects_high_temperature_before_submitting(mock_vllm):
    engine, llm_engine = mock_vllm
    requests = [EngineRequest(PROMPT, SamplingParams(1, temperature=value)) for value in (0, 2.5)]
    with pytest.raises(UsageError, match=r"at most 2, got 2\.5"):
        list(engine.generate(requests))
    assert not llm_engine.parameters


def test_exclude_consolidated_weights_hides_them_without_shard_index(tmp_path, monkeypatch):
    monkeypatch.setattr(engine_module, "acquire_cache_directory", lambda: tmp_path)
    model_directory = save_checkpoint(tmp_path / "model")
    assert engine_module.exclude_consolidated_weights(model_directory) == model_directory
    (model_directory / "consolidated.safetensors").touch()
    directory = engine_module.exclude_consolidated_weights(model_directory)
    assert [path.resolve() for path in directory.glob("*.safetensors")] == [
        model_directory / "model.safetensors"
    ]
    assert (directory / "config.json").is_file()
    assert engine_module.exclude_consolidated_weights(model_directory) == directory
