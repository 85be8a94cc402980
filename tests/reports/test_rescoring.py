"""Tests of rescoring stored outputs with `--metric` and `--scoring`."""

import shutil
from pathlib import Path

import pytest

import hintmix
from helpers.fakes import get_last_input, make_fake_model, make_word_task


def test_rescoring_needs_no_journal_and_modifies_no_file(cli, read_records):
    model = make_fake_model(lambda prompt: f" It is {get_last_input(prompt)}x")
    hintmix.optimize(make_word_task(), model, "zero-shot", out="run", framing="chat")
    shutil.rmtree("run/journal")
    contents = {path: path.read_bytes() for path in Path("run").rglob("*.*") if path.is_file()}
    scores = [
        read_records("run", *arguments)[0]["score"]
        for arguments in ([], ["--metric", "contains"], ["--metric", "f1"])
    ]
    assert scores == pytest.approx([0, 100, 100 * 2 * 3 / (5 + 3)])
    assert {path: path.read_bytes() for path in contents} == contents
    assert "Did you mean 'f1'" in cli("report", "run", "--metric", "f2").stderr


@pytest.mark.usefixtures("mirror")
@pytest.mark.parametrize("task", ["ii/rhymes", "bbii/ruin_names", "cot/multiarith"])
def test_rescoring_matches_run_with_same_scoring_rule(read_records, task):
    def copy_input_suffix(prompt):
        last_input = prompt.rpartition("Input: ")[2].removesuffix("\nOutput:")
        return " " + last_input.split("\n")[-1][-60:]

    for rule in ("standard", "published"):
        model = make_fake_model(copy_input_suffix)
        hintmix.optimize(
            task, model, "zero-shot", out=rule, scoring=rule, framing="completion", test=30
        )
    [actual] = read_records("standard", "--scoring", "published")
    [expected] = read_records("published")
    for key in ("score", "scoring", "statuses", "hollow"):
        assert actual[key] == expected[key]


def test_report_does_not_import_metric_named_in_result_file(cli, run_methods):
    [result_path] = run_methods(["zero-shot"], task_names=["t"]).rglob("result.json")
    result_json = result_path.read_text().replace('"metric": "exact"', '"metric": "untrusted:run"')
    result_path.write_text(result_json)
    Path("untrusted.py").write_text("raise SystemExit('imported')")
    assert cli("report", "run", "--format", "html").exit_code == 0
    assert "Name a metric with --metric" in cli("report", "run", "--scoring", "published").stderr
