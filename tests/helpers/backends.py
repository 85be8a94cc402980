"""Runs each attention backend where it can run: Triton on a GPU, or else in its interpreter."""

from importlib.util import find_spec

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from hintmix import load_model
from hintmix.core.request import SamplingParams
from hintmix.engines.base import EngineRequest
from hintmix.utils import gpus

HAS_GPU = bool(gpus.list_visible_gpus())
NEEDS_GPU = [pytest.mark.gpu, pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")]
TRITON_DEVICE = "cuda:0" if HAS_GPU else "cpu"
# With a GPU, `pytest -m gpu` includes the tests that the interpreter runs elsewhere.
TRITON_MARKS = [pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")]
if HAS_GPU:
    TRITON_MARKS.append(pytest.mark.gpu)
BACKENDS = ["torch", "cpu", pytest.param("triton", marks=TRITON_MARKS)]
# The Numba kernels need a head size that is a multiple of 32.
WIDE_HEADS = {"head_dim": 64, "hidden_size": 256, "initializer_range": 0.1}


def get_backend_settings(backend):
    device = TRITON_DEVICE if backend == "triton" else "cpu"
    return {"transformers.attention_backend": backend, "transformers.device": device}


def make_requests(prompts, max_tokens, **fields):
    sampling_params = SamplingParams(max_tokens)
    return [
        EngineRequest(np.array(prompt, dtype=np.int32), sampling_params, **fields)
        for prompt in sorted(prompts)
    ]


def make_branching_prompts(prefix_length=150):
    rng = np.random.default_rng(0)
    prefix, middle = rng.integers(1, 256, prefix_length).tolist(), rng.integers(1, 256, 9).tolist()
    suffixes = [rng.integers(1, 256, length).tolist() for length in (1, 4, 4, 17)]
    branches = [start + suffix for start in (prefix, prefix + middle, []) for suffix in suffixes]
    return [prefix, prefix, *branches]


def format_token_ids(token_ids, keep_special_tokens=False):
    return "".join(f"{token_id} " for token_id in token_ids)


class ModelPair:
    """One float32 model twice: in our engine, and unmodified in transformers."""

    def __init__(self, directory, backend="auto", **settings):
        self.model = load_model(
            directory, "transformers", "float32", get_backend_settings(backend) | settings
        )
        self.runner = self.model.load().runner
        # transformers' default attention, SDPA, ignores soft-capping.
        self.reference = AutoModelForCausalLM.from_pretrained(
            self.model.checkpoint.directory, dtype="float32", attn_implementation="eager"
        )
        # With IDs as text, equal text means equal tokens.
        self.model.checkpoint.tokenizer.decode = format_token_ids

    def generate_reference(self, request):
        input_ids = torch.tensor(request.prompt_token_ids, dtype=torch.int64)[None]
        sequences = self.reference.generate(
            input_ids,
            attention_mask=torch.ones_like(input_ids),
            max_new_tokens=request.sampling_params.max_tokens,
            do_sample=False,
        )
        return sequences[0, input_ids.shape[1] :].tolist()

    def assert_same_tokens(self, requests):
        results = sorted(self.model.load().generate(requests))
        assert [index for index, _ in results] == list(range(len(requests)))
        for request, (_, completion) in zip(requests, results, strict=True):
            expected = self.generate_reference(request)
            has_ended = expected[-1] in self.model.checkpoint.eos_token_ids
            expected_text_ids = expected[:-1] if has_ended else expected
            assert list(map(int, completion.text.split())) == expected_text_ids
            assert completion.output_token_count == len(expected)
            assert completion.truncated == (not has_ended)
