"""Fixtures that create run directories with known scores, and read their reports."""

import json
import re
from zlib import crc32

import pytest

import hintmix
from helpers.fakes import (
    get_demo_inputs,
    get_last_input,
    is_proposal,
    make_fake_model,
    make_word_task,
)

SEARCH_ROW_COUNT = 60
TEST_ROW_COUNT = 40


def make_model_with_scores(name, zero_shot_score, few_shot_score, incorrect_output):
    """Create a fake model with the given scores (multiples of 10) without and with demos.

    It answers a word correctly if the word's last digit is less than a tenth of the score.
    """

    def respond(prompt):
        if is_proposal(prompt) or prompt.endswith(("Hint:", "rule:")):
            return f" Try way {crc32(prompt.encode()) % 5}{incorrect_output}."
        word = get_last_input(prompt)
        score = few_shot_score if get_demo_inputs(prompt) else zero_shot_score
        last_digit = int(re.findall(r"\d", word)[-1])
        return f" {word}x" if last_digit < score / 10 else incorrect_output

    model = make_fake_model(respond)
    model.name = name
    model.fingerprint["weights"] = name
    return model


@pytest.fixture
def run_methods(tmp_path, mock_encoder):
    """Return a function that adds cells to a run directory, and returns that directory.

    Its tasks have the same test rows for every seed. `scores` holds the fake model's score
    without and with demos, and `options` are passed to `hintmix.optimize`.
    """
    mock_encoder(lambda text: [crc32(text.encode()) % 100, len(text), text.count("1")])

    def run_grid(
        methods,
        *,
        model_name="model",
        scores=(20, 80),
        incorrect_output=" no",
        task_names=("a/one", "a/two"),
        seed_count=1,
        run_directory="run",
        **options,
    ):
        options = {"framing": "completion", "compare": False, "progress": False} | options
        word_task = make_word_task(SEARCH_ROW_COUNT + TEST_ROW_COUNT)
        search_rows = word_task.rows[:SEARCH_ROW_COUNT]
        test_rows = word_task.rows[SEARCH_ROW_COUNT:]
        for task_name in task_names:
            task = hintmix.Task(task_name, search_rows, test_rows, word_task.instruction, "exact")
            for method in methods:
                for seed in range(seed_count):
                    model = make_model_with_scores(model_name, *scores, incorrect_output)
                    hintmix.optimize(task, model, method, seed, out=run_directory, **options)
        return tmp_path / run_directory

    return run_grid


@pytest.fixture
def read_records(cli):
    """Return a function that parses the output of `hintmix report ARGUMENTS --format json`."""

    def run_json_report(*arguments):
        result = cli("report", *arguments, "--format", "json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return run_json_report
