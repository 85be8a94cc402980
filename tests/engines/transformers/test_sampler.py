"""Batched sampling and logprobs."""

from collections import Counter

import numpy as np
import pytest
import torch

from helpers.backends import NEEDS_GPU
from hintmix import load_model
from hintmix.core.request import SamplingParams
from hintmix.engines.base import EngineRequest
from hintmix.engines.transformers.sampler import Sampler, sample_top_p

parametrize_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)]
)


def sample_batch(logits, requests):
    return Sampler(requests).sample(logits, np.arange(len(requests))).wait_for_results()


@parametrize_device
def test_sample_follows_the_nucleus_distribution(device):
    # At temperature 0.5 the probabilities are 9 : 4 : 1, and the first two just pass 0.9.
    logits = torch.tensor([1.0, 3.0, 2.0, 1e-9], device=device).log().repeat(3000, 1)
    requests = [
        EngineRequest(np.zeros(1), SamplingParams(1, (), 0.5, 0.9), seed) for seed in range(3000)
    ]
    counts = Counter(sample_batch(logits, requests)[0].tolist())
    assert set(counts) == {1, 2}
    assert counts[1] / 3000 == pytest.approx(9 / 13, abs=0.03)


@parametrize_device
def test_sample_gives_same_result_for_row_alone_and_in_mixed_batch(device):
    torch.manual_seed(0)
    logits = 3 * torch.randn(12, 500).bfloat16()
    templates = [
        EngineRequest(np.zeros(1), SamplingParams(1)),
        EngineRequest(np.zeros(1), SamplingParams(1, (), 0.9, 0.8)),
        EngineRequest(np.zeros(1), SamplingParams(1), logprob_token_ids=(7, 3, 499)),
        EngineRequest(np.zeros(1), SamplingParams(1, (), 2.0)),
        EngineRequest(np.zeros(1), SamplingParams(1), logprob_token_ids=(0,)),
        EngineRequest(np.zeros(1), SamplingParams(1, (), 1e-300)),
    ]
    requests = [request._replace(seed=seed) for seed, request in enumerate(templates * 2)]
    token_ids, logprobs = sample_batch(logits.to(device), requests)
    assert set(logprobs) == {2, 4, 8, 10}
    for row, request in enumerate(requests):
        assert token_ids[row] == sample_batch(logits[row : row + 1], [request])[0][0]
        if request.sampling_params.temperature < 0.1:
            assert logits[row, token_ids[row]] == logits[row].max()
        expected = logits[row].double().log_softmax(-1)[list(request.logprob_token_ids)].tolist()
        assert logprobs.get(row, []) == pytest.approx(expected, abs=1e-5)


def test_sample_top_p_reads_no_value_on_an_accelerator():
    # A meta tensor has no values, so any operator that would synchronize raises.
    parameters = torch.ones((3, 4, 1), dtype=torch.float64, device="meta")
    assert sample_top_p(torch.empty((4, 50), device="meta"), *parameters).shape == (4,)


def test_generate_samples_by_seed_and_not_by_batch(tiny_model):
    model = load_model(tiny_model, "transformers", "float32")
    samples = model.generate(["abc"] * 20, 8, temperature=0.9, top_p=0.9)
    assert len(set(samples)) > 15
    assert model.generate(["abc", "other"], 8, temperature=0.9, top_p=0.9)[0] == samples[0]
