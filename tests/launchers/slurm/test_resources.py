"""The engine, dtype and GPU count that a submission resolves for each model."""

import json
from pathlib import Path

import pytest

from helpers.checkpoints import save_checkpoint, update_config


def read_model_options(submit_result, model_source):
    submission = json.loads((submit_result.scripts[0].parent / "submission.json").read_text())
    return submission["models"][str(model_source)]["options"]


def save_oversized_model(model_source):
    """Save a model, and return a profile whose GPU is too small for it."""
    weight_bytes = (save_checkpoint(Path(model_source)) / "model.safetensors").stat().st_size
    # 1.65 is the ratio of Llama 3.3 70B's weights to an 80 GB GPU.
    return f"python = 'other'\ngpu_memory_gb = {weight_bytes / 1.65 / 2**30}\n"


def test_submit_resolves_resources_per_model(submit_dry_run, words_file):
    for model_source in ("small", "large"):
        save_checkpoint(Path(model_source))
    profile_toml = "memory = '8G'\npython = 'other'\n[models.large]\ngpus = 4\nmemory = '200G'"
    result = submit_dry_run(words_file, ["small", "large"], profile_toml, engine="vllm")
    small_script, large_script, report_script = (path.read_text() for path in result.scripts)
    assert "--mem=8G\n#SBATCH --gres=gpu:1\n" in small_script
    assert "--mem=200G\n#SBATCH --gres=gpu:4\n" in large_script
    assert "--gres" not in report_script
    assert read_model_options(result, "large")["settings"]["vllm"] == {"tensor_parallel_size": 4}
    assert read_model_options(result, "small")["dtype"] == "float32"


def test_submit_requests_no_gpu_for_server_engine(submit_dry_run, words_file, tiny_model, server):
    result = submit_dry_run(words_file, tiny_model, engine="server", settings=server.settings)
    assert "--gres" not in result.scripts[0].read_text()


@pytest.mark.parametrize(
    ("profile_toml", "expected"),
    [
        ("", "bfloat16"),
        ("gpu_type = 'tesla_t4'", "float32"),
        ("gpu_type = 'rtx2080ti'", "float32"),
        ("gpu_type = 'rtx4090'", "bfloat16"),
        ("directives = '--constraint=v100-32gb'", "float32"),
        ("gpu_type = 'quadro_rtx_6000'", "float32"),
        ("gpu_type = 'quadro_rtx_a6000'", "bfloat16"),
        ("gpu_type = 'rtx6000ada'", "bfloat16"),
        ("partition = 'titan-h100'", "bfloat16"),
        ("partition = 'volta'", "float32"),
        ("partition = 'v100-a100'\ngpu_type = 'a100'", "bfloat16"),
    ],
)
def test_submit_selects_dtype_for_gpu_type(
    submit_dry_run, words_file, caplog, profile_toml, expected
):
    model = update_config(save_checkpoint(Path("model")), dtype="bfloat16")
    result = submit_dry_run(words_file, model, profile_toml)
    assert read_model_options(result, model)["dtype"] == expected
    assert ("without bfloat16" in caplog.text) == (expected == "float32")


def test_submit_warns_when_storing_fallback_engine(
    submit_dry_run, words_file, tiny_model, monkeypatch, caplog
):
    monkeypatch.setattr("hintmix.engines.vllm.spec.find_spec", lambda _: None)
    result = submit_dry_run(words_file, tiny_model)
    assert read_model_options(result, tiny_model)["engine"] == "transformers"
    assert "transformers engine in every job" in caplog.text


@pytest.mark.parametrize(
    ("section", "expected_count", "expected_warning"),
    [("", 4, "Requesting gpus=4"), ("[models.large]\ngpus = 1", 1, "It may need gpus=4")],
)
def test_submit_requests_gpus_for_large_weights(
    submit_dry_run, words_file, caplog, section, expected_count, expected_warning
):
    profile_toml = save_oversized_model("large") + section
    result = submit_dry_run(words_file, "large", profile_toml, engine="vllm")
    assert f"--gres=gpu:{expected_count}\n" in result.scripts[0].read_text()
    vllm_arguments = read_model_options(result, "large")["settings"]["vllm"]
    assert vllm_arguments.get("tensor_parallel_size", 1) == expected_count
    assert expected_warning in caplog.text


@pytest.mark.parametrize(("engine", "expected_count"), [("vllm", 1), ("transformers", 3)])
def test_vllm_quantization_reduces_gpu_count_only_on_vllm(
    submit_dry_run, words_file, engine, expected_count
):
    profile_toml, settings = save_oversized_model("large"), {"vllm.quantization": "fp8"}
    result = submit_dry_run(words_file, "large", profile_toml, engine=engine, settings=settings)
    assert f"--gres=gpu:{expected_count}\n" in result.scripts[0].read_text()
