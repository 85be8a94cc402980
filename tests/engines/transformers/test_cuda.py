"""The parts of the `transformers` engine that exist only on CUDA."""

import gc

import numpy as np
import pytest
import torch

from helpers.backends import NEEDS_GPU, WIDE_HEADS, ModelPair, make_branching_prompts, make_requests
from helpers.checkpoints import save_checkpoint
from hintmix import load_model
from hintmix.core.request import SamplingParams
from hintmix.engines.base import EngineRequest

pytestmark = NEEDS_GPU


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "olmo2"])
def test_generate_replays_graphs_and_never_synchronizes_implicitly(tmp_path, family):
    pair = ModelPair(save_checkpoint(tmp_path, family, **WIDE_HEADS), "triton")
    requests = make_requests(make_branching_prompts(1100), 6)
    pair.assert_same_tokens(requests)
    assert pair.runner._graphs._graphs
    requests += make_requests(make_branching_prompts(1200), 1, logprob_token_ids=(1, 2))
    requests.append(EngineRequest(requests[0].prompt_token_ids, SamplingParams(5, (), 0.9, 0.9)))
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert len(list(pair.runner.generate(requests))) == len(requests)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_graph_replay_gives_the_eager_logprobs_in_bfloat16(tmp_path):
    directory = save_checkpoint(tmp_path, **WIDE_HEADS)
    # Prompts of equal lengths and different tokens replay one graph on new inputs.
    calls = [
        make_requests([[token] * 9 + [last] for last in range(5)], 1, logprob_token_ids=(1, 2, 3))
        for token in (1, 2, 3)
    ]
    results = []
    for use_graphs in (False, True):
        settings = {"transformers.cuda_graphs": use_graphs}
        with load_model(directory, "transformers", "bfloat16", settings) as model:
            completions = [sorted(model.load().generate(requests)) for requests in calls]
            results.append(
                [[completion.logprobs for _, completion in call] for call in completions]
            )
    np.testing.assert_allclose(*results, atol=0.1)


def test_generate_runs_without_graphs_when_the_model_synchronizes(tmp_path):
    pair = ModelPair(save_checkpoint(tmp_path, "olmo2", **WIDE_HEADS), "triton")
    norm = pair.runner.model._model.model.norm
    norm.register_forward_hook(lambda _, __, output: output + 0 * output.sum().item())
    pair.assert_same_tokens(make_requests(make_branching_prompts(), 6))
    assert not pair.runner._graphs._graphs


def test_torch_backend_matches_transformers_on_cuda(tmp_path):
    directory = save_checkpoint(tmp_path, "mistral", sliding_window=16, **WIDE_HEADS)
    pair = ModelPair(directory, "torch", **{"transformers.device": "cuda"})
    pair.assert_same_tokens(make_requests(make_branching_prompts(), 6))


@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma2"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_is_as_accurate_as_in_transformers(tmp_path, family, dtype):
    pair = ModelPair(save_checkpoint(tmp_path, family, **WIDE_HEADS), "cpu")
    requests = make_requests(make_branching_prompts(600), 1, logprob_token_ids=tuple(range(128)))

    def compute_reference_logprobs():
        prompts = (
            torch.tensor(request.prompt_token_ids[None], device=pair.reference.device)
            for request in requests
        )
        with torch.inference_mode():
            logits = torch.stack([pair.reference(ids.long()).logits[0, -1] for ids in prompts])
        return logits.float().log_softmax(-1)[:, :128].cpu().numpy()

    expected = compute_reference_logprobs()
    pair.reference = type(pair.reference).from_pretrained(
        tmp_path, dtype=dtype, attn_implementation="eager", device_map="cuda"
    )
    with load_model(tmp_path, "transformers", dtype) as model:
        assert model.load().backend_name == "triton"
        actual = [completion.logprobs for _, completion in sorted(model.load().generate(requests))]
    reference_error = np.linalg.norm(compute_reference_logprobs() - expected)
    assert np.linalg.norm(actual - expected) < 1.5 * reference_error


def test_generate_completes_when_the_kv_cache_does_not_fit(tmp_path, caplog):
    directory = save_checkpoint(tmp_path, **WIDE_HEADS)
    pair = ModelPair(directory, "triton", **{"transformers.cache_gb": 4})
    total_bytes = torch.cuda.get_device_properties(0).total_memory
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 1.5e9) / total_bytes)
    try:
        pair.assert_same_tokens(make_requests(make_branching_prompts(), 6))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "Out of memory" in caplog.text
