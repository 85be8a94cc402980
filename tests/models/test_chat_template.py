"""Chat templates: the system role, the current date, and the Harmony format of gpt-oss."""

import datetime

import pytest
from transformers.utils import chat_template_utils

from helpers.checkpoints import CHAT_TEMPLATE, TURNS_TEMPLATE, make_byte_tokenizer
from hintmix.core.prompt import FRAMINGS, Demo, PromptTemplate
from hintmix.core.rendering import render_prompt
from hintmix.core.request import Message, RenderedPrompt
from hintmix.models.config import ModelSettings
from hintmix.models.tokenizer import PromptTokenizer

INSTRUCTION = "Give the opposite."
DEMOS = (Demo("hot", "cold"), Demo("up", "down"))

# In Harmony, the assistant's header names a channel.
HARMONY_TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}"
    "{% if m.role == 'assistant' %}<|channel|>final{% endif %}"
    "<|message|>{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)
PROMPT = RenderedPrompt((Message("user", "2+2?"),), "Output:")
USER_TURN = ["<|start|>", *"user", "<|message|>", *"2+2?", "<|end|>"]
ANALYSIS_HEADER = ["<|start|>", *"assistant", "<|channel|>", *"analysis", "<|message|>"]
ANSWER = ["<|start|>", *"assistant", "<|channel|>", *"final", "<|message|>", *"Output:"]


def render_text(template, framing, demos=DEMOS):
    """Return the decoded text of a prompt that was encoded with the chat template `template`."""
    tokenizer = make_byte_tokenizer(template)
    prompt = render_prompt(framing, PromptTemplate(), INSTRUCTION, "wet", demos)
    [token_ids] = PromptTokenizer(tokenizer, ModelSettings()).encode([prompt])
    return tokenizer.decode(token_ids.tolist())


@pytest.mark.parametrize(
    "template",
    [
        CHAT_TEMPLATE,
        "{% if messages[0].role == 'system' %}{{ raise_exception('no system') }}{% endif %}"
        + TURNS_TEMPLATE,
        TURNS_TEMPLATE.replace("in messages", "in messages if m.role != 'system'"),
        "{{ messages[0].content if messages[0].role == 'system' }}" + TURNS_TEMPLATE,
    ],
    ids=["supported", "rejected", "dropped", "repeated"],
)
@pytest.mark.parametrize("framing", FRAMINGS)
def test_render_includes_instruction_once_for_any_system_role_handling(template, framing):
    for demos in ((), DEMOS):
        assert render_text(template, framing, demos).count(INSTRUCTION) == 1


def test_render_uses_fixed_date_when_template_calls_strftime_now(monkeypatch):
    template = "Today is {{ strftime_now('%d %b %Y') }}." + TURNS_TEMPLATE
    hintmix_texts, transformers_texts = set(), set()
    for day in (1, 2):

        class FrozenDatetime(datetime.datetime):
            now = classmethod(lambda cls, day=day: cls(2030, 6, day))

        monkeypatch.setattr(chat_template_utils, "datetime", FrozenDatetime)
        hintmix_texts.add(render_text(template, "chat"))
        messages = [{"role": "user", "content": "hello"}]
        tokenizer = make_byte_tokenizer(template)
        transformers_texts.add(tokenizer.apply_chat_template(messages, tokenize=False))
    assert (len(hintmix_texts), len(transformers_texts)) == (1, 2)
    assert hintmix_texts.pop().startswith("Today is 15 Jan 2025.<|im_start|>")


@pytest.fixture
def harmony_tokenizer():
    tokenizer = make_byte_tokenizer(HARMONY_TEMPLATE)
    tokenizer.add_tokens(
        ["<|start|>", "<|channel|>", "<|message|>", "<|end|>"], special_tokens=True
    )
    return tokenizer


def test_harmony_opens_final_channel_without_thinking(harmony_tokenizer):
    prompt_tokenizer = PromptTokenizer(harmony_tokenizer, ModelSettings())
    [token_ids] = prompt_tokenizer.encode([PROMPT])
    assert harmony_tokenizer.convert_ids_to_tokens(token_ids.tolist()) == USER_TURN + ANSWER
    assert not prompt_tokenizer.starts_with_reasoning(PROMPT)


def test_harmony_opens_analysis_then_final_channel_with_thinking(harmony_tokenizer):
    prompt_tokenizer = PromptTokenizer(harmony_tokenizer, ModelSettings(thinking=True))
    assert prompt_tokenizer.starts_with_reasoning(PROMPT)
    assert prompt_tokenizer.thinking_tags[1] == "<|end|>"
    [reasoning_ids] = prompt_tokenizer.encode_for_reasoning([PROMPT])
    [answer_ids] = prompt_tokenizer.encode([PROMPT], reasonings=["Add."])
    expected = USER_TURN + ANALYSIS_HEADER
    assert harmony_tokenizer.convert_ids_to_tokens(reasoning_ids.tolist()) == expected
    expected = [*USER_TURN, *ANALYSIS_HEADER, *"Add.", "<|end|>", *ANSWER]
    assert harmony_tokenizer.convert_ids_to_tokens(answer_ids.tolist()) == expected
