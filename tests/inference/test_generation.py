"""Context length handling: every truncation is rejected or recorded."""

from dataclasses import replace

import pytest

from helpers.checkpoints import TURNS_TEMPLATE
from helpers.fakes import (
    get_demo_inputs,
    make_fake_model,
    make_rows,
    make_word_task,
    respond_correctly,
)
from hintmix import UsageError, optimize


@pytest.mark.parametrize(
    ("method", "options", "parameter"),
    [
        ("zero-shot", {"max_tokens": 500}, "an answer"),
        ("ape", {"settings": {"ape.max_tokens": 450}}, "ape.max_tokens"),
    ],
)
def test_max_tokens_beyond_context_raises_before_engine_starts(method, options, parameter):
    model = make_fake_model(respond_correctly, max_model_len=500)
    with pytest.raises(UsageError, match=f"{parameter} needs .* context length is 500"):
        optimize(make_word_task(), model, method, **options)
    assert model.engine.start_count == 0


def test_thinking_tokens_beyond_context_raises():
    model = make_fake_model(
        respond_correctly, max_model_len=500, template=TURNS_TEMPLATE + "<think>"
    )
    with pytest.raises(UsageError, match="context length is 500"):
        optimize(make_word_task(), model, "zero-shot")


def test_demos_beyond_context_are_dropped_and_counted():
    pairs = [(f"word{n}", f"word{n}x") for n in range(100, 160)]
    task = replace(make_word_task(), rows=make_rows(pairs))
    # The BOS token, the instruction and the input take 47 tokens, and each demo 33.
    for context, demo_count in ((47 + 32 + 3 * 33, 3), (47 + 32 + 3 * 33 - 1, 2)):
        model = make_fake_model(respond_correctly, max_model_len=context)
        result = optimize(
            task, model, "few-shot", framing="completion", settings={"demos.count": 8}
        )
        expected_inputs = [demo.input for demo in result.prompt.experts[0].demos[-demo_count:]]
        assert [get_demo_inputs(prompt) for prompt in model.engine.prompts] == [
            expected_inputs
        ] * 10
        assert [row.dropped_demos for row in result.rows] == [8 - demo_count] * 10
        assert result.summary.usage["test"].dropped_demos == 10 * (8 - demo_count)


def test_test_row_beyond_context_is_reported_and_counted(caplog):
    test_rows = make_rows([("short", "shortx"), ("long " * 200, "x")], "test:")
    model = make_fake_model(respond_correctly, max_model_len=300)
    result = optimize(make_word_task(test_rows=test_rows), model, "few-shot", framing="completion")
    assert (result.score, result.summary.n, result.summary.overlong_rows) == (50, 2, ("test:1",))
    assert result.summary.statuses["overlong"] == 1
    assert result.prompt.predict(model, [row.input for row in test_rows]) == ["shortx", ""]
    assert "1 inputs exceed the context length" in caplog.text


def test_truncated_output_is_counted():
    model = make_fake_model(lambda _: "on and " * 20)
    assert optimize(make_word_task(), model, "zero-shot").summary.statuses["truncated"] == 10
