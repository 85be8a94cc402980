"""Automatic selection of the framing."""

import re

import pytest

from helpers.fakes import make_fake_model, make_word_task
from hintmix import UsageError, optimize
from hintmix.data.splits import split_task


def detect_framing(prompt):
    if "<|im_start|>" not in prompt:
        return "completion"
    if "Input:" not in prompt:
        return "turns"
    return "prefill" if prompt.endswith(":") else "chat"


def make_framing_responder(without_demos, with_demos):
    """Return a responder that is correct in one framing without demos and in another with them."""

    def respond(prompt):
        words = re.findall(r"word\d+\b", prompt)
        required_framing = with_demos if len(words) > 1 else without_demos
        return f"{words[-1]}x" if detect_framing(prompt) == required_framing else "pardon?"

    return respond


@pytest.mark.parametrize(
    ("zero_shot_framing", "few_shot_framing"), [("chat", "turns"), ("completion", "prefill")]
)
def test_auto_framing_is_selected_and_recorded_with_and_without_demos(
    zero_shot_framing, few_shot_framing
):
    model = make_fake_model(make_framing_responder(zero_shot_framing, few_shot_framing))
    for method, expected, key_prefix in (
        ("zero-shot", zero_shot_framing, "without"),
        ("few-shot", few_shot_framing, "with"),
    ):
        result = optimize(make_word_task(), model, method)
        assert (result.prompt.framing, result.summary.framing, result.score) == (
            expected,
            expected,
            100,
        )
        scores = result.summary.framing_scores[f"{key_prefix}_demos"]
        assert (len(scores), scores[expected], sum(scores.values())) == (4, 100, 100)
        assert result.summary.usage["framing"].requests == 4 * 30
        assert result.summary.tokens == result.summary.usage["test"].tokens


def test_framing_selection_is_shared_by_methods_and_uses_no_test_row(tmp_path):
    model = make_fake_model(make_framing_responder("chat", "turns"))
    optimize(make_word_task(), model, "few-shot", out=tmp_path)
    test_words = {row.input for row in split_task(make_word_task(), 0).test}
    assert not test_words & set(re.findall(r"word\d+", "".join(model.engine.prompts[:120])))
    model.engine.prompts.clear()
    assert optimize(make_word_task(), model, "ape-demos", out=tmp_path).prompt.framing == "turns"
    prompts_with_demos = [
        prompt for prompt in model.engine.prompts[20:] if len(re.findall(r"word\d+\b", prompt)) > 1
    ]
    assert set(map(detect_framing, prompts_with_demos)) == {"turns"}


def test_model_without_chat_template_uses_completion_framing():
    model = make_fake_model(make_framing_responder("completion", "completion"), template=None)
    assert optimize(make_word_task(), model, "ape-demos").score == 100
    assert model.engine.prompts[0].endswith("x\n\nThe instruction was to")
    with pytest.raises(UsageError, match="no chat template"):
        optimize(make_word_task(), model, "zero-shot", framing="chat")
