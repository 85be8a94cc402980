"""The journal keys of engine requests."""

from dataclasses import asdict, dataclass, fields, replace
from hashlib import blake2b

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.fakes import make_request
from hintmix.core.request import EarlyStopCondition, SamplingParams
from hintmix.engines.base import EngineRequest
from hintmix.inference.request_keys import compute_request_keys

# The temperature is positive, because greedy decoding ignores the seed.
BASE_PARAMS = SamplingParams(4, (), 0.5)
BASE_REQUEST = make_request(1, sampling_params=BASE_PARAMS)
# For each field, a value that differs from BASE_REQUEST's. A new field needs an entry here.
CHANGED_VALUES = {
    "prompt_token_ids": np.array([2], dtype=np.int32),
    "sampling_params": SamplingParams(4),
    "seed": 1,
    "keep_special_tokens": True,
    "early_stop": EarlyStopCondition("condition", bool),
    "logprob_token_ids": (2, 3),
    "draft_token_ids": (5, 6),
    "max_tokens": 5,
    "stop": ("\n",),
    "temperature": 0.6,
    "top_p": 0.9,
}


def has_base_key(**overrides):
    """Return whether `BASE_REQUEST` keeps its key when `overrides` replace its fields."""
    requests = [BASE_REQUEST, BASE_REQUEST._replace(**overrides)]
    keys = compute_request_keys(requests)
    # Reusing the hash state of the previous request must not affect a key.
    assert keys[1:] == compute_request_keys(requests[1:])
    return keys[0] == keys[1]


@pytest.mark.parametrize("name", EngineRequest._fields)
def test_request_key_depends_on_every_request_field_except_draft(name):
    assert has_base_key(**{name: CHANGED_VALUES[name]}) == (name == "draft_token_ids")


@pytest.mark.parametrize("name", [field.name for field in fields(SamplingParams)])
def test_request_key_depends_on_every_sampling_parameter(name):
    assert not has_base_key(sampling_params=replace(BASE_PARAMS, **{name: CHANGED_VALUES[name]}))


def test_new_sampling_parameter_changes_request_key_only_when_not_default():
    @dataclass(frozen=True)
    class TopKSamplingParams(SamplingParams):
        top_k: int = -1

    params = TopKSamplingParams(**asdict(BASE_PARAMS))
    assert has_base_key(sampling_params=params)
    requests = [make_request(1, sampling_params=replace(params, top_k=k)) for k in (-1, 0, 40)]
    assert len(set(compute_request_keys(requests))) == 3


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, "d9cbbf2be4a8b69055f0e97ba808577b"),
        ({"draft_token_ids": (5, 6)}, "d9cbbf2be4a8b69055f0e97ba808577b"),
        (
            {
                "sampling_params": SamplingParams(4, ("\n",), 0.5),
                "seed": 7,
                "keep_special_tokens": True,
            },
            "f6d084cafb175324f1bae431b50b3d2a",
        ),
        (
            {"sampling_params": SamplingParams(1), "logprob_token_ids": (2, 3)},
            "79986a7570a7d2c8f295481f903cb40a",
        ),
    ],
)
def test_request_key_matches_release_0_3_0(overrides, expected):
    assert compute_request_keys([make_request(1, **overrides)]) == [expected]


@given(st.lists(st.tuples(st.integers(0, 700), st.integers(0, 700), st.integers(4, 5)), max_size=8))
def test_request_keys_with_shared_prefixes_equal_direct_hashes(shapes):
    requests, expected = [], []
    for shared_length, suffix_length, max_tokens in shapes:
        token_ids = np.array([*range(shared_length), *range(suffix_length)], dtype=np.int32)
        requests.append(EngineRequest(token_ids, SamplingParams(max_tokens)))
        settings = f"({max_tokens}, (), (0.0, 1.0, 0), False)".encode()
        expected.append(blake2b(settings + token_ids.tobytes(), digest_size=16).hexdigest())
    assert compute_request_keys(requests) == expected
