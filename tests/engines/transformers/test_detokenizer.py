"""The prefilter that decides when output tokens are decoded."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hintmix.core.request import SamplingParams
from hintmix.engines.base import EngineRequest
from hintmix.engines.transformers.detokenizer import Detokenizer
from hintmix.models.checkpoint import read_checkpoint
from hintmix.models.presets import ModelPreset


@pytest.fixture(scope="module")
def checkpoint(small_model):
    return read_checkpoint(ModelPreset(id=small_model), require_weights=False)


fragment_lists = st.lists(
    st.sampled_from(["a", "the", " ", "\n", ".", ":", "é", "語", "🙂"]), min_size=1
)
texts = fragment_lists.map("".join)


@given(texts, st.lists(texts.map(lambda text: text[:3]), max_size=2))
def test_may_complete_never_misses_a_stop_string(checkpoint, text, stops):
    [token_ids] = checkpoint.tokenizer.encode_raw([text])
    detokenizer = Detokenizer(
        [EngineRequest(token_ids, SamplingParams(999, tuple(stops)))], checkpoint
    )
    counts = np.arange(1, len(token_ids) + 1)
    is_checked = detokenizer.may_complete(np.zeros_like(counts), token_ids, counts)
    completions = [
        detokenizer.get_completion(0, token_ids[:count].tolist(), None) for count in counts
    ]
    assert any(completions) == any(stop in text for stop in stops)
    if any(completions):
        assert is_checked[list(map(bool, completions)).index(True)]
