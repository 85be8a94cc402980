"""Local runs, in one process and in one worker per mocked GPU."""

import gc
import json
import weakref
from pathlib import Path

import psutil
import pytest

import hintmix
from helpers.checkpoints import save_checkpoint
from helpers.mock_gpus import mock_gpu_node
from hintmix.engines.transformers.engine import TransformersEngine
from hintmix.utils import gpus

# Mocks the GPUs in worker processes. Each GPU's name is the worker's CUDA_VISIBLE_DEVICES.
WORKER_SITECUSTOMIZE = """
import os, torch
devices = os.environ["CUDA_VISIBLE_DEVICES"]
torch.cuda.device_count = lambda: len(devices.split(","))
torch.cuda.get_device_name = lambda _: devices
print("PORT", os.environ.get("VLLM_PORT"))
"""


@pytest.fixture
def gpu_node(monkeypatch, tmp_path):
    with mock_gpu_node(monkeypatch, tmp_path) as node:
        yield node


@pytest.mark.parametrize(
    ("weight_fraction", "expected_devices"),
    [
        (0.5, [["3"], ["5"], ["GPU-a1"], ["MIG-b2"]]),
        (1.0, [["3,GPU-a1"] * 2, ["MIG-b2,5"] * 2]),
    ],
    ids=["one GPU per worker", "two GPUs per worker"],
)
def test_run_assigns_each_visible_gpu_to_one_worker(
    gpu_node, words_file, monkeypatch, weight_fraction, expected_devices
):
    options = {"models": save_checkpoint(Path("model")), "methods": "few-shot", "seeds": 4}
    options |= {"framing": "completion", "max_tokens": 3, "engine": "transformers"}
    serial_report = hintmix.run(words_file, out="serial", **options)
    gpu_node.set_devices(["3", "GPU-a1", "MIG-b2", "5"])
    weight_bytes = Path("model/model.safetensors").stat().st_size
    monkeypatch.setattr(gpus, "get_min_gpu_memory", lambda: weight_bytes / weight_fraction)
    monkeypatch.setenv("VLLM_PORT", "5000")
    (gpu_node.module_directory / "sitecustomize.py").write_text(WORKER_SITECUSTOMIZE)
    parallel_report = hintmix.run(words_file, out="parallel", **options)

    devices = {tuple(cell.provenance["hardware"]["gpus"]) for _, cell in parallel_report.done}
    assert sorted(map(list, devices)) == expected_devices
    serial_rows, parallel_rows = (
        [(directory / "rows.jsonl").read_text() for directory, _ in report.done]
        for report in (serial_report, parallel_report)
    )
    assert parallel_rows == serial_rows
    [submission_directory] = Path("parallel").glob("submissions/*")
    assert all("PORT None" in path.read_text() for path in submission_directory.glob("*.log"))
    submission = json.loads((submission_directory / "submission.json").read_text())
    assert submission["models"]["model"]["options"]["settings"]["vllm"] == {}
    assert not [child for child in psutil.Process().children() if "work" in child.cmdline()]


def test_run_fails_only_cells_of_crashed_worker(gpu_node, words_file, tiny_model):
    gpu_node.set_devices(["0", "1"])
    (gpu_node.module_directory / "sitecustomize.py").write_text(
        WORKER_SITECUSTOMIZE + "if devices == '1': os._exit(9)"
    )
    report = hintmix.run(words_file, models=tiny_model, methods="few-shot", seeds=2, framing="chat")
    assert (len(report.done), len(report.failed)) == (1, 1)
    assert "status 9" in report.failed[0][1]


def test_run_starts_no_worker_when_device_pinned(gpu_node, words_file, tiny_model):
    gpu_node.set_devices(["0", "1"])
    options = {"methods": "few-shot", "seeds": 2, "framing": "chat", "test": 2, "max_tokens": 2}
    options |= {"engine": "transformers", "settings": {"transformers.device": "cpu"}}
    report = hintmix.run(words_file, models=tiny_model, out="out", **options)
    assert len(report.done) == 2
    assert not Path("out/submissions").exists()


def test_run_frees_each_model_before_loading_next(words_file, monkeypatch):
    weight_references, original_init = [], TransformersEngine.__init__

    def init_and_track_weights(self, *arguments):
        assert not any(reference() for reference in weight_references)
        original_init(self, *arguments)
        weight_references.append(weakref.ref(self.runner.model._output_head))

    monkeypatch.setattr(TransformersEngine, "__init__", init_and_track_weights)
    monkeypatch.setattr(gpus, "list_visible_gpus", list)
    models = [save_checkpoint(Path(name), seed=seed) for seed, name in enumerate("abc")]
    gc.disable()
    try:
        report = hintmix.run(words_file, models=models, methods="few-shot", framing="chat", test=2)
    finally:
        gc.enable()
    assert len(report.done) == 3
    assert [reference() for reference in weight_references] == [None] * 3
