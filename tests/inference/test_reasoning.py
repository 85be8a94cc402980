"""Generation with reasoning models."""

import re

import pytest

from helpers.checkpoints import TURNS_TEMPLATE
from helpers.fakes import make_fake_model, make_word_task
from hintmix import UsageError, optimize

OPEN_TAG_TEMPLATE = TURNS_TEMPLATE + "<think>\n{{ '' }}"
SWITCHABLE_TEMPLATE = (
    TURNS_TEMPLATE + "{% if not enable_thinking %}<think>\n\n</think>\n\n{% endif %}{{ '' }}"
)
REASONING = "Let me see.\n\nInput: wrong\nIt could be wrong.\n"


def make_reasoning_responder(reasoning=REASONING):
    """Return a responder that emits `reasoning`, unless the prompt has it, and then the answer."""

    def respond(prompt):
        answer = re.findall(r"word\d+\b", prompt)[-1] + "x\nAnd more."
        assistant_turn = prompt.rpartition("assistant\n")[2]
        if "</think>" in assistant_turn:
            return answer
        return (
            "" if "<think>" in assistant_turn else "<think>\n"
        ) + f"{reasoning}</think>\n\n{answer}"

    return respond


@pytest.mark.parametrize("framing", ["chat", "prefill", "turns", "completion"])
@pytest.mark.parametrize(
    ("template", "thinking"),
    [(OPEN_TAG_TEMPLATE, False), (TURNS_TEMPLATE, False), (SWITCHABLE_TEMPLATE, True)],
    ids=["template_opens_tag", "model_opens_tag", "thinking_enabled"],
)
def test_stop_strings_and_scoring_apply_after_reasoning(template, thinking, framing):
    model = make_fake_model(make_reasoning_responder(), template=template, thinking=thinking)
    if thinking and framing == "completion":
        with pytest.raises(
            UsageError, match=r"model.thinking=true.* cannot use --framing completion"
        ):
            optimize(make_word_task(), model, "zero-shot", framing=framing)
        return
    result = optimize(make_word_task(), model, "zero-shot", framing=framing)
    assert result.score == 100
    for row in result.rows:
        assert (row.output, row.reasoning) == (f"{row.input}x", REASONING.strip())
        assert row.output_tokens > len(REASONING)
    assistant_prefix = "Output:" if framing == "prefill" else ""
    assert model.engine.prompts[-1].endswith(f"<think>\n{REASONING}</think>\n\n{assistant_prefix}")
    assert model.engine.prompts[-1].count("<think>") == 1


def test_auto_framing_excludes_completion_when_thinking_enabled():
    model = make_fake_model(make_reasoning_responder(), template=SWITCHABLE_TEMPLATE, thinking=True)
    scores = optimize(make_word_task(), model, "few-shot").summary.framing_scores["with_demos"]
    assert set(scores) == {"chat", "prefill", "turns"}


def test_thinking_is_disabled_by_default_with_switchable_template():
    model = make_fake_model(make_reasoning_responder(), template=SWITCHABLE_TEMPLATE)
    assert optimize(make_word_task(), model, "zero-shot", framing="chat").score == 100
    assert model.engine.calls == [10]


@pytest.mark.parametrize("template", [OPEN_TAG_TEMPLATE, TURNS_TEMPLATE])
def test_truncated_reasoning_is_not_used_as_answer_instruction_or_hint(template, mock_encoder):
    mock_encoder(lambda text: [len(text)])
    model = make_fake_model(
        make_reasoning_responder("It is word1x. " * 50), template=template, thinking_tokens=40
    )
    for method in ("ape", "autohint"):
        result = optimize(make_word_task(), model, method, framing="chat")
        [expert] = result.prompt.experts
        assert (expert.instruction, expert.hints) == ("" if method == "ape" else "Add an x.", ())
        assert {(row.output, row.status) for row in result.rows} == {("", "truncated")}
    assert result.search["iterations"] == []
