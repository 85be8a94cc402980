"""`hintmix work`, on submissions written by a dry run."""

from pathlib import Path

import pytest

import hintmix


def test_run_shard_raises_when_gpu_missing(
    cli, submit_dry_run, words_file, tiny_model, monkeypatch
):
    monkeypatch.setattr("hintmix.utils.gpus.list_visible_gpus", list)
    submission_directory = submit_dry_run(words_file, tiny_model).scripts[0].parent
    assert cli("work", submission_directory, 0).exit_code == 2
    assert "CUDA_VISIBLE_DEVICES" in hintmix.report("out").failed[0][1]


@pytest.mark.parametrize("shard_index", [-1, 1])
def test_run_shard_raises_when_index_out_of_range(
    cli, submit_dry_run, words_file, tiny_model, shard_index
):
    submission_directory = submit_dry_run(words_file, tiny_model, "gpus = 0").scripts[0].parent
    result = cli("work", "--", submission_directory, shard_index)
    assert result.exit_code == 2
    assert "from 0 to 0" in result.stderr


def test_run_shard_fails_cell_when_data_changed_after_submission(
    cli, submit_dry_run, words_file, tiny_model
):
    submission_directory = submit_dry_run(words_file, tiny_model, "gpus = 0").scripts[0].parent
    words_file.write_text(words_file.read_text() + "one,more\n")
    assert cli("work", submission_directory, 0).exit_code == 1
    report = hintmix.report("out")
    assert report.done == []
    assert "has changed" in report.failed[0][1]


def test_run_shard_keeps_task_names_when_file_names_collide(
    cli, submit_dry_run, words_file, tiny_model
):
    for directory in "ab":
        Path(directory).mkdir()
        Path(directory, "words.csv").write_text(words_file.read_text())
    result = submit_dry_run("*/words.csv", tiny_model, "gpus = 0", test=1, framing="completion")
    assert [cli("work", result.scripts[0].parent, index).exit_code for index in (0, 1)] == [0, 0]
    assert [cell.task for _, cell in hintmix.report("out").done] == ["a/words.csv", "b/words.csv"]
