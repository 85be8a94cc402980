"""Tests of the CLI entry point's error handling."""

import pytest


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("run starter --modle m", "--model"),
        ("run starter", "Name a model"),
        ("run quikstart --model .", "Did you mean 'quickstart'"),
        ("run quickstart ii", "must be the only target"),
        ("run starter --method mop,autohnt", "Did you mean 'autohint'"),
        ("run starter --framing chatt", "Did you mean 'chat'"),
        ("run starter --engine transformer", "Did you mean 'transformers'"),
        ("run starter --set mop.alpah=1", "mop: Unknown setting 'alpah'. Did you mean 'alpha'"),
        ("run starter --set mpo.alpha=1", "Did you mean 'mop'"),
        ("run starter --set mop.alpha=-1", "mop.alpha: Input should be greater"),
        ("run starter --set mop.alpha=nan", "finite"),
        ("run starter --set alpha", "SECTION.KEY=VALUE"),
        ("run starter --set ape.template={demo}", "Did you mean 'demos'"),
        ("run starter --set autohint.strategies=cluster", "Did you mean 'clustering'"),
        ("run starter/tickets --model . --method ape --set server.url=http://x", "--engine server"),
        ("run starter --seeds 0", "seeds from 1"),
        ("run starter --train 0", "train"),
        ("run starter --test many", "--test 'many'"),
        ("run starter --shard half", "--shard 'half'"),
        ("run absent.csv absent.json --model ./absent", "3 inputs are missing"),
        ("show starter --split dev", "Choose from: train, validation, test"),
        ("show nothing/*", "No task or file matches"),
        ("list model", "Did you mean 'models'"),
        ("report .", "not a run directory"),
        ("report . --format jsn", "Did you mean 'json'"),
    ],
)
def test_main_exits_2_and_writes_no_file_on_usage_error(cli, tmp_path, arguments, expected_message):
    result = cli(*arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert expected_message in result.stderr
    assert not list(tmp_path.iterdir())
