"""Reading a model's configuration without its weights."""

import json

import pytest
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from helpers.checkpoints import EOS_TOKEN_ID, make_tiny_config, save_checkpoint
from hintmix import UsageError
from hintmix.models.checkpoint import read_checkpoint
from hintmix.models.presets import ModelPreset


@pytest.fixture
def preset(tmp_path):
    return ModelPreset(id=str(save_checkpoint(tmp_path, weights=False)))


@pytest.mark.parametrize(("json_value", "expected"), [("7", {7}), ("[7, 8]", {7, 8})])
def test_read_checkpoint_adds_eos_tokens_of_generation_config(
    preset, tmp_path, json_value, expected
):
    (tmp_path / "generation_config.json").write_text(f'{{"eos_token_id": {json_value}}}')
    assert read_checkpoint(preset, require_weights=False).eos_token_ids == {EOS_TOKEN_ID, *expected}


def test_read_checkpoint_raises_when_generation_config_is_invalid_json(preset, tmp_path):
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": ')
    with pytest.raises(UsageError, match=r"generation_config\.json"):
        read_checkpoint(preset, require_weights=False)


@pytest.mark.parametrize(
    ("family", "vocab_size", "expected_count"),
    [("mistral", 131_072, 2), ("llama", 131_072, 1), ("mistral", 128_256, 1)],
)
def test_read_checkpoint_fixes_regex_only_for_tekken(tmp_path, family, vocab_size, expected_count):
    vocabulary = {f"w{token_id}": token_id for token_id in range(1, vocab_size)} | {"a": 0}
    backend = Tokenizer(models.WordLevel(vocabulary, "w1"))
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(r"\p{L}+"), "isolated"), pre_tokenizers.WhitespaceSplit()]
    )
    PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(tmp_path)
    config = make_tiny_config(family, vocab_size=vocab_size).to_dict()
    (tmp_path / "config.json").write_text(json.dumps(config | {"transformers_version": "4.46.0"}))
    tokenizer = read_checkpoint(ModelPreset(id=str(tmp_path)), require_weights=False).tokenizer
    # Tekken's pattern starts a new word at an uppercase letter.
    assert len(tokenizer.encode_raw(["camelCase"])[0]) == expected_count
