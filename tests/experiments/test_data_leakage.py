"""Test rows must not influence the search."""

import re
from dataclasses import replace
from zlib import crc32

import pytest

from helpers.fakes import make_fake_model
from hintmix import load_task, optimize
from hintmix.data.splits import split_task
from hintmix.methods.registry import METHODS


def respond_by_checksum(prompt):
    """Return an output that depends on the entire prompt, so that any leak changes the result."""
    checksum = crc32(prompt.encode())
    return (
        f" Idea {checksum % 50}."
        if prompt.endswith(("to", "Hint:", "rule:"))
        else "ab"[checksum % 2]
    )


@pytest.mark.parametrize("method", METHODS)
def test_test_split_answers_do_not_affect_prompt(method, mock_encoder):
    mock_encoder(lambda text: [crc32(text.encode()) % 100, len(text)])
    # Use an in-memory table, so that the metric, the labels and max_tokens are all inferred.
    task = load_task([{"input": f"row{n}", "output": "ab"[n % 3 > 0]} for n in range(60)])
    test_rows = set(split_task(task, 0).test)
    modified_rows = [
        replace(row, answers=(f"secret\n{row.id} " * 30,)) if row in test_rows else row
        for row in task.rows
    ]
    model = make_fake_model(respond_by_checksum)
    original_result = optimize(task, model, method, compare=False)
    search_prompts = "".join(model.engine.prompts[: -len(test_rows)])
    assert not {row.input for row in test_rows} & set(re.findall(r"row\d+", search_prompts))

    modified_result = optimize(
        replace(task, rows=tuple(modified_rows)), model, method, compare=False
    )
    assert modified_result.prompt == original_result.prompt
    assert modified_result.score == 0 < original_result.score
    assert "secret" not in "".join(model.engine.prompts)
