"""Users' methods and metrics in worker processes."""

import logging
from pathlib import Path

import pytest

import hintmix
from helpers.mock_gpus import mock_gpu_node
from helpers.plugins import METHOD_SOURCE, write_module

OPTIONS = {
    "methods": "user_plugins:METHOD",
    "metric": "user_plugins:score_input_length",
    "settings": {"first_demos.count": 2},
    "engine": "transformers",
    "framing": "completion",
    "seeds": 2,
    "validation": 2,
    "test": 2,
    "max_tokens": 2,
}
WORKER_SITECUSTOMIZE = """
import torch
torch.cuda.device_count = lambda: 1
torch.cuda.get_device_name = lambda _: "worker"
"""


@pytest.fixture
def two_gpus(monkeypatch, tmp_path):
    with mock_gpu_node(monkeypatch, tmp_path) as node:
        node.set_devices(["0", "1"])
        (node.module_directory / "sitecustomize.py").write_text(WORKER_SITECUSTOMIZE)
        yield


def test_workers_run_user_method_and_metric(two_gpus, words_file, tiny_model):
    write_module("user_plugins", METHOD_SOURCE)
    report = hintmix.run(words_file, models=tiny_model, out="run", **OPTIONS)
    assert [cell.provenance["hardware"]["gpus"] for _, cell in report.done] == [["worker"]] * 2
    for directory, cell in report.done:
        assert cell.score >= 50
        assert len(hintmix.load_prompt(directory / "prompt.json").experts[0].demos) == 2


def test_run_starts_no_worker_when_metric_is_lambda(two_gpus, words_file, tiny_model, caplog):
    write_module("user_plugins", METHOD_SOURCE)
    options = OPTIONS | {"metric": lambda row, output: 0.5}
    with caplog.at_level(logging.WARNING):
        report = hintmix.run(words_file, models=tiny_model, out="run", **options)
    assert [cell.score for _, cell in report.done] == [50, 50]
    assert "cannot import" in caplog.text
    assert not Path("run/submissions").exists()


@pytest.mark.parametrize("is_lambda", [True, False], ids=["lambda", "module on sys.path only"])
def test_submit_rejects_plugin_that_jobs_cannot_import(
    no_slurm, words_file, tiny_model, monkeypatch, is_lambda
):
    Path("scripts").mkdir()
    Path("scripts/script_plugins.py").write_text(METHOD_SOURCE)
    monkeypatch.syspath_prepend(Path("scripts").resolve())
    metric = (lambda row, output: 0.5) if is_lambda else "script_plugins:score_input_length"
    options = {"models": tiny_model, "methods": "few-shot", "metric": metric, "out": "run"}
    with pytest.raises(hintmix.UsageError, match="Slurm jobs cannot import"):
        hintmix.submit(words_file, dry_run=True, **options)
    assert not Path("run").exists()
