"""Tests of the `show` command."""

import json


def test_show_json_prints_all_rows(cli, words_file):
    rows = [json.loads(line) for line in cli("show", words_file, "--json").stdout.splitlines()]
    assert [(row["input"], row["answers"]) for row in rows] == [
        (f"word{index}", [f"word{index}x"]) for index in range(50)
    ]


def test_show_split_depends_on_seed(cli, words_file):
    output = cli("show", words_file, "--json", "--split", "test", "--seed", 1).stdout
    assert len(output.splitlines()) == 10
    assert output != cli("show", words_file, "--json", "--split", "test").stdout


def test_show_prints_split_sizes(cli):
    assert "72 train, 32 validation, 40 test" in cli("show", "starter/tickets").stdout
