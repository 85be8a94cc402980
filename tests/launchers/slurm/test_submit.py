"""The checks that `submit` makes before it reaches Slurm. test_slurm.py uses a real cluster."""

import json

import pytest

from hintmix import UsageError

pytestmark = pytest.mark.usefixtures("no_slurm")


def test_submit_warns_when_rows_exceed_context(submit_dry_run, words_file, tiny_model, caplog):
    words_file.write_text(words_file.read_text().replace("\nword", "\n" + "word " * 900))
    submit_dry_run(words_file, tiny_model, max_tokens=4)
    assert "10 test rows of words.csv exceed the context length" in caplog.text


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"out": "back\\slash"}, "backslash"),
        ({"out": "two\nlines"}, "control character"),
        ({"cluster": "locl"}, "Did you mean 'local'"),
        ({"cluster": "local", "settings": {"embedding.kmeans": "cuml"}}, "kmeans=cuml.*gpus=0"),
    ],
)
def test_submit_raises_when_options_invalid(
    submit_dry_run, words_file, tiny_model, options, expected_message
):
    with pytest.raises(UsageError, match=expected_message):
        submit_dry_run(words_file, tiny_model, **options)


def test_submit_fails_and_status_works_when_slurm_missing(cli, words_file, tiny_model):
    result = cli("submit", words_file, "--model", tiny_model, "--method", "zero-shot")
    assert result.exit_code == 2
    assert "sbatch was not found" in result.stderr
    assert json.loads(cli("status", "runs/words", "--json").stdout)["missing"] == 1
