"""Tests of which cells are paired, and of how wins, ties and losses are counted."""

import re

import pytest

import hintmix
from helpers.fakes import get_last_input, make_fake_model, make_word_task
from hintmix.reports.paired_comparison import RowScoreCache


def test_comparison_uses_only_tasks_and_seeds_common_to_all_columns(cli, run_methods):
    run_methods(["zero-shot", "few-shot"], task_names=["a/one", "a/two", "b/one"], seed_count=2)
    run_methods(["zero-shot"], task_names=["b/two"])
    run_methods(["zero-shot"], task_names=["a/one"], seed_count=3)
    output = cli("report", "run").stdout
    assert re.search(r"a average +2 tasks +20\.0 +80\.0", output)
    assert re.search(r"\naverage +3 tasks +20\.0 +80\.0", output)
    assert re.search(r"few-shot +zero-shot +average of 3 +3/0/0 +\+60\.0 .* <0\.001", output)
    assert "Excluded from averages and comparisons: b/two (no few-shot)" in output
    assert "seeds common to all columns are used for: a/one" in output


def test_comparison_counts_difference_of_one_point_as_tie(read_records):
    for task_name, correct_words in (("tie", {"word60"}), ("win", {"word60", "word61"})):

        def respond(prompt, correct_words=correct_words):
            word = get_last_input(prompt)
            has_demos = prompt.count("Input:") > 1
            return f" {word}x" if has_demos and word in correct_words else " no"

        rows = make_word_task(160).rows
        task = hintmix.Task(task_name, rows[:60], rows[60:], "Add.", "exact")
        model = make_fake_model(respond)
        hintmix.optimize(task, model, "few-shot", compare=True, out="run", framing="completion")
    [average, *task_records] = read_records("run", "--table", "differences", "--by-task")
    assert (average["wins"], average["ties"], average["losses"]) == (1, 1, 0)
    assert [record["difference"] for record in task_records] == pytest.approx([1, 2])
    assert average["p"] > 0.05


def test_comparison_excludes_cells_with_different_test_rows(cli, run_methods, read_records):
    run_methods(["zero-shot"], task_names=["t"], run_directory="first")
    options = {"task_names": ["t"], "run_directory": "second", "test": 30}
    run_methods(["few-shot"], **options)
    run_methods(["zero-shot"], model_name="other", scores=(50, 50), **options)
    output = cli("report", "first", "second").stdout
    assert output.count("Not compared, because the test rows differ: t.") == 3
    for table_name in ("differences", "leaderboard"):
        assert read_records("first", "second", "--table", table_name) == []

    report = hintmix.report(["first", "second"])
    first_cell, second_cell = (cell for _, cell in report.done[:2])
    with pytest.raises(hintmix.UsageError, match="their test rows differ"):
        RowScoreCache(report).compute_row_differences(first_cell, second_cell)
