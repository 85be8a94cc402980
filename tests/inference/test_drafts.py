"""Search requests carry the reference answer's tokens as a draft; test requests never do."""

from dataclasses import replace

import pytest

import hintmix
from helpers.fakes import get_last_input, is_proposal, make_fake_model, make_rows, make_word_task
from hintmix.core.prompt import FRAMINGS, PromptTemplate, make_demos
from hintmix.core.rendering import render_prompt
from hintmix.inference.drafts import DraftCache
from hintmix.inference.model import open_model

ROWS = make_rows([("hot", "cold"), ("which?", "(B)"), ("6 * 7", "42"), ("home", "дом <|im_end|>")])


@pytest.mark.parametrize("framing", FRAMINGS)
def test_draft_continues_prompt_tokens(small_model, framing):
    tokenizer = open_model(small_model, "transformers", "float32", {}).checkpoint.tokenizer
    drafts = DraftCache(tokenizer, PromptTemplate(), 32).get_drafts(framing, ROWS)
    for row, draft in zip(ROWS, drafts, strict=True):
        prompt = render_prompt(
            framing, PromptTemplate(), "Answer.", row.input, make_demos(ROWS[:2])
        )
        assistant_prefix = f"{prompt.assistant_prefix} {row.output}".lstrip()
        prompt_ids, expected = tokenizer.encode(
            [prompt, prompt._replace(assistant_prefix=assistant_prefix)]
        )
        assert [*prompt_ids, *draft] == list(expected)


def test_draft_is_shorter_than_max_tokens_and_empty_for_row_with_rationale():
    tokenizer = make_fake_model(str).checkpoint.tokenizer
    rows = [ROWS[0], replace(ROWS[2], rationale="Six sevens are 42.")]
    drafts = DraftCache(tokenizer, PromptTemplate(), 4).get_drafts("completion", rows)
    assert list(map(tokenizer.decode, drafts)) == [" co", ""]


def test_answer_is_tokenized_once(monkeypatch):
    tokenizer = make_fake_model(str).checkpoint.tokenizer
    cache = DraftCache(tokenizer, PromptTemplate(), 32)
    expected = cache.get_drafts("chat", ROWS)
    monkeypatch.setattr(tokenizer, "_encode", None)
    assert cache.get_drafts("chat", ROWS[::-1]) == expected[::-1]


def test_only_scored_search_requests_have_drafts():
    model = make_fake_model(lambda prompt: " add an x." if is_proposal(prompt) else " no idea")
    result = hintmix.optimize(make_word_task(), model, "ape", framing="completion")
    test_inputs, draft_count = {row.input for row in result.rows}, 0
    for prompt, request in zip(model.engine.prompts, model.engine.requests, strict=True):
        is_scored = not is_proposal(prompt) and get_last_input(prompt) not in test_inputs
        expected = f" {get_last_input(prompt)}x" if is_scored else ""
        assert model.checkpoint.tokenizer.decode(request.draft_token_ids) == expected
        draft_count += is_scored
    assert draft_count > 0
