"""What the Triton path launches and waits for, that it compiles, and that searches agree on it."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

import hintmix
from helpers.backends import HAS_GPU, TRITON_MARKS, get_backend_settings, make_requests
from helpers.checkpoints import save_checkpoint
from hintmix.core.request import SamplingParams
from hintmix.engines.base import EngineRequest
from hintmix.engines.transformers.device_copy import PendingDownload

pytestmark = TRITON_MARKS

# On CUDA, these read a value on the host, or have an output whose shape depends on values.
SYNCHRONIZING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
MAX_SHARED_BYTES = 99 * 1024


class OperationCounter(TorchDispatchMode):
    """Counts torch operators that launch a kernel, and those that would synchronize."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, _, arguments=(), keywords=None):
        if not (operator.is_view or "empty" in operator.name()):
            self.counts["launches"] += 1
        # Indexing has the tag too, but only a boolean index makes its shape depend on values.
        if operator is torch.ops.aten.index.Tensor:
            is_synchronizing = any(
                index.dtype == torch.bool for index in arguments[1] if index is not None
            )
        else:
            is_synchronizing = not SYNCHRONIZING_TAGS.isdisjoint(operator.tags)
        if is_synchronizing:
            self.counts["waits"] += 1
        return operator(*arguments, **keywords or {})


def count_operations(directory, monkeypatch, requests):
    from hintmix.engines.transformers.triton_kernels.attention import attention_kernel

    settings = get_backend_settings("triton") | {"transformers.cuda_graphs": False}
    runner = hintmix.load_model(directory, "transformers", "float32", settings).load().runner
    list(runner.generate(requests[:1]))
    counter = OperationCounter()

    def count_calls(owner, name, key):
        original = getattr(owner, name)

        def call_and_count(*arguments, **keywords):
            counter.counts[key] += 1
            with _disable_current_modes():
                return original(*arguments, **keywords)

        patch.setattr(owner, name, call_and_count)

    with monkeypatch.context() as patch, counter:
        count_calls(type(attention_kernel), "run", "launches")
        count_calls(PendingDownload, "wait_for_array", "waits")
        # These read a tensor without dispatching an operator. A download's `numpy` is its wait.
        for name in ("cpu", "tolist"):
            count_calls(torch.Tensor, name, "waits")
        run_pass = runner._run_pass
        runner._run_pass = lambda *args: counter.counts.update(["passes"]) or run_pass(*args)
        list(runner.generate(requests))
    return counter.counts


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3", "smollm3", "granite"])
def test_pass_has_at_most_15_launches_a_layer_and_one_wait(tmp_path, monkeypatch, family):
    requests = make_requests([[1, 2, 3], [1, 2, 4, 5]], 3)
    requests.append(
        EngineRequest(requests[0].prompt_token_ids, SamplingParams(1), logprob_token_ids=(1, 2))
    )
    if HAS_GPU:  # On a CPU, sampling drops unlikely tokens; test_sampler.py covers the other path.
        requests.append(
            EngineRequest(requests[0].prompt_token_ids, SamplingParams(3, (), 0.9, 0.9))
        )
    one_layer, two_layers = (
        count_operations(
            save_checkpoint(tmp_path / str(count), family, num_hidden_layers=count),
            monkeypatch,
            requests,
        )
        for count in (1, 2)
    )
    assert (
        one_layer["passes"]
        == one_layer["waits"]
        == two_layers["passes"]
        == two_layers["waits"]
        == 3
    )
    assert 9 <= (two_layers["launches"] - one_layer["launches"]) / 3 <= 15


def test_every_kernel_compiles_for_sm_80_and_sm_90():
    from triton.runtime import KernelInterface

    from hintmix.engines.transformers.triton_kernels import attention, elementwise, prefix_tree

    output = subprocess.check_output(
        [sys.executable, "-m", "helpers.compile_kernels", "80", "90"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TRITON_INTERPRET": "0"},
    )
    results = list(map(json.loads, output.splitlines()))
    assert {(result["name"], result["capability"]) for result in results} == {
        (name, capability)
        for module in (attention, elementwise, prefix_tree)
        for name, value in vars(module).items()
        if isinstance(value, KernelInterface) and not name.startswith("_")
        for capability in (80, 90)
    }
    assert all(result["cubin_bytes"] for result in results)
    assert max(result["shared_bytes"] for result in results) <= MAX_SHARED_BYTES
    assert {result["name"] for result in results if result["has_wgmma"]} == {"attention_kernel"}


@pytest.mark.skipif(
    not HAS_GPU and not os.environ.get("HINTMIX_SLOW_TESTS"),
    reason="slow in Triton's interpreter: set HINTMIX_SLOW_TESTS=1",
)
@pytest.mark.parametrize(
    ("method", "task"), [("mop", "ii/antonyms"), ("autohint", "ii/singular_to_plural")]
)
def test_optimize_finds_the_cpu_backends_prompt_and_outputs(
    monkeypatch, mirror, small_model, real_encoder, method, task
):
    from hintmix.engines.transformers.triton_kernels import attention, elementwise

    if not HAS_GPU:  # The interpreter's time is proportional to the number of programs.
        monkeypatch.setattr(elementwise, "_ELEMENTS_PER_PROGRAM", 1 << 16)
        config = attention.TileConfig(128, 128, 4, 1)
        monkeypatch.setattr(attention, "choose_tile_config", lambda *_: config)
    options = {"train": 12, "validation": 8, "test": 8, "framing": "completion"}
    settings = {"ape.candidates": 3, "ape.max_tokens": 12, "mop.max_experts": 2, "demos.count": 4}
    settings |= {"autohint.errors": 3, "autohint.candidates": 2, "autohint.max_tokens": 16}

    def optimize_on(backend):
        engine_settings = get_backend_settings(backend)
        with hintmix.load_model(small_model, "transformers", "float32", engine_settings) as model:
            assert model.load().backend_name == backend
            return hintmix.optimize(task, model, method, settings=settings, **options)

    expected, actual = optimize_on("cpu"), optimize_on("triton")
    assert actual.search == expected.search
    assert actual.prompt.experts == expected.prompt.experts
    assert actual.rows == expected.rows
    # The trace holds every proposed instruction or hint, with its score.
    assert actual.search["iterations" if method == "autohint" else "experts"]
