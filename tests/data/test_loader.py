"""Tests of target expansion and of the sources and options of `load_task`."""

import json

import pytest

from hintmix import UsageError, load_task
from hintmix.data.loader import expand_target


def test_expand_target_matches_glob_against_task_names():
    expected = [f"ii/translation_en-{language}" for language in ("de", "es", "fr")]
    assert expand_target("ii/translation_*") == expected


@pytest.mark.parametrize("name", ["ii/antonym", "antonyms"])
def test_load_task_suggests_closest_name_when_task_unknown(name):
    with pytest.raises(UsageError, match="Did you mean 'ii/antonyms'"):
        load_task(name)


def test_load_task_raises_when_table_has_no_data_rows(write_file):
    with pytest.raises(UsageError, match=r"a\.csv has no row"):
        load_task(write_file("a.csv", "input,output\n"))


def test_load_task_records_and_logs_incomplete_rows(write_file, caplog):
    task = load_task(write_file("a.csv", "input,output\na,1\nb,\n,2\n"))
    assert task.skipped == ("3 (no answer)", "4 (no input)")
    assert "skipped 2 incomplete rows: 3 (no answer), 4 (no input)" in caplog.text


def test_test_file_rows_are_held_out_and_excluded_from_search(write_file, cli, words_file):
    test_path = write_file(
        "test.jsonl", '{"Text": "WORD7", "Label": "x"}\n{"Text": "new", "Label": "y"}'
    )

    def get_inputs(split_name):
        result = cli("show", words_file, "--test-file", test_path, "--split", split_name, "--json")
        return {json.loads(line)["input"] for line in result.stdout.splitlines()}

    assert get_inputs("test") == {"WORD7", "new"}
    expected_search_inputs = {f"word{index}" for index in range(50) if index != 7}
    assert get_inputs("train") | get_inputs("validation") == expected_search_inputs
