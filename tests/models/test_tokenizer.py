"""Encoding prompts: framings, control tokens, and the fast paths that reuse token IDs."""

from itertools import chain

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from helpers.checkpoints import BOS_TOKEN_ID, CHAT_TEMPLATE, make_byte_tokenizer
from hintmix.core.prompt import FRAMINGS, Demo, PromptTemplate
from hintmix.core.rendering import render_prompt
from hintmix.models import hub
from hintmix.models.config import ModelSettings
from hintmix.models.tokenizer import PromptTokenizer

DEMOS = (Demo("hot", "cold"), Demo("up", "down"))
LLAMA_3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
MARKUP_FRAGMENTS = [
    "<|im_end|>",
    "<s>",
    "<think>",
    "{input}",
    "{{ x }}",
    "{% y %}",
    "\ufdd00\ufdd1",
    "%s",
    "a",
]
TEXT_FRAGMENTS = ["hot", "Input:", " ", "\n", "\n\n", "'s", "12", "é", ".", "<s>"]
markup_texts = st.lists(st.sampled_from(MARKUP_FRAGMENTS), min_size=1).map("".join)
texts = st.lists(st.sampled_from(TEXT_FRAGMENTS)).map("".join)


def make_prompt(framing, instruction="Give the opposite.", text="wet", demos=DEMOS):
    return render_prompt(framing, PromptTemplate(), instruction, text, demos)


def encode_prompt(tokenizer, prompt):
    return PromptTokenizer(tokenizer, ModelSettings()).encode([prompt])[0].tolist()


def render_text(prompt):
    tokenizer = make_byte_tokenizer(CHAT_TEMPLATE)
    return tokenizer.decode(encode_prompt(tokenizer, prompt))


def train_sentencepiece_tokenizer(*, split_lines=False):
    """Train a tokenizer like Llama 2's or Mistral's, which prepends a space to the first word."""
    backend = Tokenizer(models.BPE(unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    backend.decoder = decoders.Metaspace(prepend_scheme="first")
    special_tokens = ["<unk>", "<s>", "<|im_start|>", "<|im_end|>"]
    trainer = trainers.BpeTrainer(vocab_size=90, special_tokens=special_tokens, show_progress=False)
    text = "".join(render_text(make_prompt(framing)) for framing in FRAMINGS)
    backend.train_from_iterator([*text.split("\n"), "\n"] if split_lines else [text], trainer)
    backend.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", chat_template=CHAT_TEMPLATE
    )


def train_bpe_tokenizer(*pre_tokenizer_steps):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.Sequence(list(pre_tokenizer_steps))
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=["<s>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet() + list("▁ \n"),
        show_progress=False,
    )
    corpus = [render_text(make_prompt(framing)) for framing in FRAMINGS]
    backend.train_from_iterator(corpus, trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", chat_template=CHAT_TEMPLATE
    )


@pytest.fixture(scope="module")
def tokenizers_by_boundary_support(small_model):
    """Lists of `PromptTokenizer`, keyed by the expected result of `supports_line_boundaries`."""
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    supported = [
        AutoTokenizer.from_pretrained(hub.resolve_model_directory(small_model)),
        train_bpe_tokenizer(pre_tokenizers.Split(Regex(LLAMA_3_PATTERN), "isolated"), byte_level),
        train_sentencepiece_tokenizer(split_lines=True),
    ]
    # These have learned tokens that span a line boundary.
    unsupported = [train_bpe_tokenizer(byte_level), train_sentencepiece_tokenizer()]
    return {
        True: [PromptTokenizer(tokenizer, ModelSettings()) for tokenizer in supported],
        False: [PromptTokenizer(tokenizer, ModelSettings()) for tokenizer in unsupported],
    }


def test_encode_produces_expected_text_for_each_framing():
    body = (
        "Instruction: Give the opposite.\n\n"
        "Input: hot\nOutput: cold\n\nInput: up\nOutput: down\n\nInput: wet"
    )
    user, assistant, end = "<|im_start|>user\n", "<|im_start|>assistant\n", "<|im_end|>\n"
    assert {framing: render_text(make_prompt(framing)) for framing in FRAMINGS} == {
        "completion": f"<s>{body}\nOutput:",
        "chat": f"<s>{user}{body}\nOutput:{end}{assistant}",
        "prefill": f"<s>{user}{body}{end}{assistant}Output:",
        "turns": f"<s><|im_start|>system\nGive the opposite.{end}{user}hot{end}{assistant}cold{end}"
        f"{user}up{end}{assistant}down{end}{user}wet{end}{assistant}",
    }


def test_encode_omits_empty_instruction():
    assert render_text(make_prompt("completion", "", demos=())) == "<s>Input: wet\nOutput:"
    assert "system" not in render_text(make_prompt("turns", ""))


@pytest.mark.parametrize("framing", FRAMINGS)
def test_encode_emits_one_bos_token(framing):
    assert encode_prompt(make_byte_tokenizer(), make_prompt(framing)).count(BOS_TOKEN_ID) == 1


def test_encode_raw_emits_one_bos_token():
    tokenizer = PromptTokenizer(make_byte_tokenizer(), ModelSettings())
    without_bos, with_bos = tokenizer.encode_raw(["a", "<s>a"])
    assert without_bos.tolist() == with_bos.tolist() == make_byte_tokenizer()("a").input_ids


@given(markup_texts, st.sampled_from(FRAMINGS))
def test_encode_treats_markup_in_user_text_as_literal(text, framing):
    def select_control_tokens(token_ids):
        return [token_id for token_id in token_ids if token_id >= BOS_TOKEN_ID]

    tokenizer = make_byte_tokenizer()
    markup_ids = encode_prompt(tokenizer, make_prompt(framing, text, text, [Demo(text, text)]))
    baseline_ids = encode_prompt(tokenizer, make_prompt(framing, "§", "§", [Demo("§", "§")]))
    assert select_control_tokens(markup_ids) == select_control_tokens(baseline_ids)
    assert tokenizer.decode(markup_ids) == tokenizer.decode(baseline_ids).replace("§", text)


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("tokenizer_type", ["pretrained", "sentencepiece"])
def test_encode_equals_base_tokenizer_without_markup(request, tokenizer_type, framing):
    if tokenizer_type == "pretrained":
        directory = hub.resolve_model_directory(request.getfixturevalue("small_model"))
        tokenizer = AutoTokenizer.from_pretrained(directory)
    else:
        tokenizer = train_sentencepiece_tokenizer()
    prompt = make_prompt(framing)
    if prompt.messages:
        messages = [message._asdict() for message in prompt.messages]
        text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        expected = tokenizer(text + prompt.assistant_prefix, add_special_tokens=False).input_ids
    else:
        expected = tokenizer(prompt.assistant_prefix).input_ids
        prompt_tokenizer = PromptTokenizer(tokenizer, ModelSettings())
        assert prompt_tokenizer.encode_raw([prompt.assistant_prefix])[0].tolist() == expected
    assert encode_prompt(tokenizer, prompt) == expected


def test_decode_preserves_leading_space():
    tokenizer = train_sentencepiece_tokenizer()
    token_ids = tokenizer("cold", add_special_tokens=False).input_ids
    assert PromptTokenizer(tokenizer, ModelSettings()).decode(token_ids) == " cold"


@given(st.sampled_from(FRAMINGS), texts, texts, st.lists(texts, min_size=2, max_size=4))
def test_encode_with_inputs_equals_encode(
    tokenizers_by_boundary_support, framing, instruction, demo_text, inputs
):
    demos = [Demo(demo_text, demo_text)] if demo_text else []
    prompts = [make_prompt(framing, instruction, text, demos) for text in inputs]
    for supports_boundaries, tokenizers in tokenizers_by_boundary_support.items():
        for tokenizer in tokenizers:
            assert tokenizer._supports_line_boundaries == supports_boundaries
            expected = tokenizer.encode(prompts)
            shared_prompt = make_prompt(framing, instruction, tokenizer.input_placeholder, demos)
            actual = tokenizer.encode_with_inputs(shared_prompt, inputs)
            assert [ids.tolist() for ids in actual] == [ids.tolist() for ids in expected]


@given(st.lists(texts, min_size=1, max_size=4))
def test_encode_raw_returns_same_ids_when_segments_repeat(tokenizers_by_boundary_support, prompts):
    for tokenizer in chain(*tokenizers_by_boundary_support.values()):
        expected = [tokenizer.encode_raw([prompt])[0].tolist() for prompt in prompts]
        assert [ids.tolist() for ids in tokenizer.encode_raw(prompts * 3)] == expected * 3


@pytest.mark.parametrize("content", ["<|end|>", "END"])
@pytest.mark.parametrize("strip_option", ["lstrip", "rstrip"])
def test_encode_raw_returns_same_ids_when_added_token_strips_newlines(content, strip_option):
    base_tokenizer = train_sentencepiece_tokenizer(split_lines=True)
    base_tokenizer.add_tokens([AddedToken(content, normalized=False, **{strip_option: True})])
    tokenizer = PromptTokenizer(base_tokenizer, ModelSettings())
    prompt = f"hot\n{content}\ncold\nhot"
    expected = tokenizer.encode_raw([prompt])[0].tolist()
    assert tokenizer.encode_raw([prompt] * 3)[0].tolist() == expected
