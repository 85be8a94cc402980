"""Real vLLM, in process and as a server, against the transformers engine."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from importlib.util import find_spec

import psutil
import pytest

import hintmix
from helpers.checkpoints import save_checkpoint
from hintmix.core.request import EarlyStopCondition, SamplingParams
from hintmix.engines.base import Completion, EngineRequest
from hintmix.errors import EngineDeadError
from hintmix.models import hub

pytestmark = [pytest.mark.vllm, pytest.mark.skipif(not find_spec("vllm"), reason="needs vLLM")]

FAST_SETTINGS = {
    "vllm.enforce_eager": True,
    "vllm.kv_cache_memory_bytes": 1 << 30,
    "model.context": 2048,
}
SMALL_SEARCH_SETTINGS = {
    "framing.rows": 2,
    "ape.candidates": 3,
    "mop.max_experts": 3,
    "mop.region_rows": 3,
    "autohint.errors": 4,
    "autohint.candidates": 3,
    "autohint.max_tokens": 48,
}
PROMPTS = [
    "1, 2, 3, 4,",
    "The capital of France is",
    "Input: hot\nOutput: cold\n\nInput: up\nOutput:",
]


def assert_matches_transformers_engine(model, name):
    with hintmix.load_model(name, "transformers", "float32") as reference:
        for stop in ([], ["\n", "6, "], [*"#$%&", "7,"]):
            assert model.generate(PROMPTS, 12, stop) == reference.generate(PROMPTS, 12, stop)
        options = {"train": 20, "validation": 4, "test": 6, "framing": "turns", "max_tokens": 12}
        expected_result = hintmix.optimize("starter/conversions", reference, "few-shot", **options)
        actual_result = hintmix.optimize("starter/conversions", model, "few-shot", **options)
        [token_ids] = model.checkpoint.tokenizer.encode_raw(PROMPTS[:1])
        request = EngineRequest(token_ids, SamplingParams(1), logprob_token_ids=(216, 28, 9000))
        [(_, expected)], [(_, actual)] = (
            reference.load().generate([request]),
            model.load().generate([request]),
        )
        assert actual.logprobs == pytest.approx(expected.logprobs, abs=0.01)
    # The rows hold the outputs, and the input and output token counts.
    assert actual_result.rows == expected_result.rows
    samples = model.generate(["Once upon a time"] * 8, 8, temperature=0.9, top_p=0.9)
    assert len(set(samples)) > 4


def test_engine_matches_transformers_and_raises_when_core_is_killed(small_model):
    initial_children = set(psutil.Process().children(recursive=True))
    with hintmix.load_model(small_model, "vllm", "float32", FAST_SETTINGS) as model:
        cache = model.load()._llm.llm_engine.vllm_config.cache_config
        assert cache.enable_prefix_caching
        assert cache.block_size in (16, 32)
        assert_matches_transformers_engine(model, small_model)
        [token_ids] = model.checkpoint.tokenizer.encode_raw(PROMPTS[:1])
        request = EngineRequest(
            token_ids,
            SamplingParams(50),
            early_stop=EarlyStopCondition("six", lambda text: "6" in text),
        )
        for _, completion in model.load().generate([request, request]):
            assert completion == Completion(" 5, 6", 5, truncated=False, stopped_early=True)
        # More than one step's tokens, with seeds: this has crashed vLLM on a CPU.
        long_prompts = [f"{index} " + "and so on, " * 125 for index in range(10)]
        assert len(model.generate(long_prompts, 1, temperature=0.9)) == 10
        completions = model.load().generate(
            [
                EngineRequest(token_ids, SamplingParams(1)),
                EngineRequest(token_ids, SamplingParams(1000)),
            ]
        )
        next(completions)
        for process in model.load().processes.list_processes():
            process.kill()
        with pytest.raises(EngineDeadError, match="vLLM died"):
            list(completions)
    new_children = set(psutil.Process().children(recursive=True)) - initial_children
    commands = [" ".join(child.cmdline()) for child in new_children]
    assert not [command for command in commands if "resource_tracker" not in command]


@pytest.mark.gpu
def test_generate_matches_transformers_after_partial_block_hits(tmp_path, monkeypatch):
    """Runs on the GPU where there is one, and on the CPU build of vLLM elsewhere."""
    directory = save_checkpoint(tmp_path, hidden_size=256, head_dim=64, initializer_range=0.1)
    settings = FAST_SETTINGS | {"transformers.device": "cpu", "vllm.gpu_memory_utilization": 0.3}
    # With the BOS token, each prefix has 57 tokens, and so ends inside a block of 16 or 32.
    texts = [prefix * 14 + suffix * 3 for prefix in ("abc ", "xyz ") for suffix in "0123456789"]
    with (
        hintmix.load_model(directory, "vllm", "float32", settings) as model,
        hintmix.load_model(directory, "transformers", "float32", settings) as reference,
    ):
        llm_engine, cached_counts = model.load()._llm.llm_engine, {}

        def run_step(step=llm_engine.step):
            results = step()
            cached_counts.update(
                {result.request_id: result.num_cached_tokens for result in results}
            )
            return results

        monkeypatch.setattr(llm_engine, "step", run_step)
        prompts = model.checkpoint.tokenizer.encode_raw(texts)
        requests = [
            EngineRequest(prompt, SamplingParams(1), logprob_token_ids=tuple(range(20)))
            for prompt in prompts
        ]
        completions = dict(model.load().generate(requests))
        assert sorted(cached_counts.values())[2:] == [57] * 18
        for index, expected in reference.load().generate(requests):
            assert completions[index].logprobs == pytest.approx(expected.logprobs, abs=0.05)


def test_run_command_completes_mop_and_autohint(small_model, real_encoder, tmp_path):
    command = [sys.executable, "-m", "hintmix", "run", "starter/conversions", "--engine", "vllm"]
    command += ["--model", small_model, "--method", "mop,autohint", "--out", "out"]
    command += ["--train", "30", "--validation", "8", "--test", "8", "--max-tokens", "12"]
    for key, value in (FAST_SETTINGS | SMALL_SEARCH_SETTINGS).items():
        command += ["--set", f"{key}={json.dumps(value)}"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith(small_model)

    (mop_directory, mop), (autohint_directory, autohint) = hintmix.report(tmp_path / "out").done
    assert mop.setup["engine"] == autohint.setup["engine"] == "vllm"
    assert mop.score > 0
    assert len(hintmix.load_prompt(mop_directory / "prompt.json").experts) >= 2
    [iteration] = json.loads((autohint_directory / "search.json").read_text())["iterations"]
    assert any(candidate["hint"] for candidate in iteration["candidates"])


def test_load_model_rejects_unknown_argument_before_loading(small_model):
    with pytest.raises(hintmix.UsageError, match="Did you mean 'tensor_parallel_size'"):
        hintmix.load_model(small_model, "vllm", settings={"vllm.tensor_paralel_size": 2})


def test_server_engine_matches_transformers_with_vllm_serve(small_model, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        "vllm.entrypoints.cli.main",
        "serve",
        hub.resolve_model_directory(small_model),
    ]
    command += ["--served-model-name", small_model, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--dtype", "float32", "--enforce-eager", "--max-model-len", "2048"]
    command += ["--kv-cache-memory-bytes", str(1 << 30)]
    # A penalty that the server would apply unless the request overrides it.
    command += ["--override-generation-config", '{"repetition_penalty": 1.8}']
    with (tmp_path / "log").open("w") as log:
        server = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
    try:
        settings = {"server.url": f"http://127.0.0.1:{port}/v1"}
        for _ in range(600):
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            assert server.poll() is None, (tmp_path / "log").read_text()
            time.sleep(0.5)
        model = hintmix.load_model(small_model, "server", settings=settings)
        assert model.checkpoint.max_model_len == 2048
        assert_matches_transformers_engine(model, small_model)
    finally:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGTERM)
        server.wait(120)
