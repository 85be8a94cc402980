"""A checkpoint without weights, whose tokens contain stop strings at various offsets."""

import pytest
from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

from helpers.checkpoints import make_tiny_config
from hintmix.models.checkpoint import read_checkpoint
from hintmix.models.presets import ModelPreset


@pytest.fixture(scope="module")
def vocabulary():
    numbered_lines = (f"{number}\n" for number in range(200))
    return ["</s>", "a", "b", ".\n", "\nb", "<0x0A>", "<0xE2>", *numbered_lines]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory, vocabulary):
    directory = tmp_path_factory.mktemp("model")
    token_ids = {piece: index for index, piece in enumerate(vocabulary)}
    backend = Tokenizer(models.WordLevel(token_ids, "a"))
    backend.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>").save_pretrained(directory)
    make_tiny_config(eos_token_id=0).save_pretrained(directory)
    return read_checkpoint(ModelPreset(id=str(directory)), require_weights=False)
