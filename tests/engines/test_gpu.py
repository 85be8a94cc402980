"""Checks an installation on a GPU node: `pytest -m gpu`.

Only the last test needs a download: `hintmix prepare starter --model smollm2-135m`.
"""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import psutil
import pytest
import torch

import hintmix
from helpers.backends import NEEDS_GPU, WIDE_HEADS
from helpers.checkpoints import save_checkpoint
from hintmix.embeddings import backends, kmeans, neighbors
from hintmix.utils import gpus

pytestmark = NEEDS_GPU

PROMPTS = [
    prefix * 120 + suffix for prefix in ("abc ", "xyz ") for suffix in ("", "1", "12", "3456")
]
FAST_VLLM_SETTINGS = {"vllm.enforce_eager": True, "vllm.gpu_memory_utilization": 0.3}


def require_library(name):
    return pytest.mark.skipif(not find_spec(name), reason=f"needs {name}")


def generate_on_cpu(directory):
    model = hintmix.load_model(directory, "transformers", "float32", {"transformers.device": "cpu"})
    return model.generate(PROMPTS, 4)


@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma2"])
def test_load_model_selects_triton_and_matches_cpu(tmp_path, family):
    directory = save_checkpoint(tmp_path, family, **WIDE_HEADS)
    with hintmix.load_model(directory, "transformers", "float32") as model:
        assert model.load().backend_name == "triton"
        assert model.generate(PROMPTS, 4) == generate_on_cpu(directory)
    with hintmix.load_model(directory, "transformers", "bfloat16") as model:
        assert len(set(model.generate(["abc"] * 8, 8, temperature=1.0))) > 1


@pytest.mark.parametrize(
    "engine", ["transformers", pytest.param("vllm", marks=require_library("vllm"))]
)
def test_close_leaks_no_memory_or_process_across_three_models(tmp_path, engine):
    (torch.ones(8, 8, device="cuda") @ torch.ones(8, 8, device="cuda")).item()
    initial_free_bytes = torch.cuda.mem_get_info()[0]
    initial_children = set(psutil.Process().children(recursive=True))
    for seed in range(3):
        # vLLM's kernels support only common head sizes.
        directory = save_checkpoint(tmp_path / str(seed), seed=seed, **WIDE_HEADS)
        with hintmix.load_model(directory, engine, "float32", FAST_VLLM_SETTINGS) as model:
            # GPU kernels for float32 may multiply at lower precision, which can flip the argmax.
            matches = map(str.__eq__, model.generate(PROMPTS, 4), generate_on_cpu(directory))
            assert sum(matches) >= len(PROMPTS) - 2
    assert initial_free_bytes - torch.cuda.mem_get_info()[0] < 512 << 20
    new_children = set(psutil.Process().children(recursive=True)) - initial_children
    commands = [" ".join(child.cmdline()) for child in new_children]
    assert not [command for command in commands if "resource_tracker" not in command]


def make_clustered_vectors():
    rng = np.random.default_rng(0)
    centroids = rng.normal(size=(6, 384))
    return (centroids[np.arange(120) % 6] + 0.05 * rng.normal(size=(120, 384))).astype(np.float32)


@require_library("cuml")
def test_run_kmeans_gives_same_clusters_with_cuml_and_sklearn():
    assert backends.find_cuml_unsupported_reason() is None
    distinct_vectors = make_clustered_vectors()
    for vectors, cluster_count in ((distinct_vectors, 6), (distinct_vectors[[0, 0, 1, 1, 1]], 4)):
        expected = kmeans.run_kmeans(vectors, cluster_count, 0, "sklearn")
        assert kmeans.run_kmeans(vectors, cluster_count, 0, "cuml") == expected


@require_library("cupy")
def test_find_nearest_neighbors_gives_same_indices_with_cupy_and_numpy(monkeypatch):
    assert backends.select_array_library() == "cupy"
    # Small integers make every distance exact, and ties common.
    vectors = np.random.default_rng(0).integers(0, 3, (300, 16)).astype(np.float32)
    actual = neighbors.find_nearest_neighbors(vectors[:50], vectors, 10)
    monkeypatch.setattr(backends, "select_array_library", lambda: "numpy")
    assert actual.tolist() == neighbors.find_nearest_neighbors(vectors[:50], vectors, 10).tolist()


@require_library("vllm")
def test_run_uses_encoder_cuml_and_vllm_when_gpu_is_selected_by_uuid(small_model, real_encoder):
    gpu_id = gpus.list_visible_gpus()[0]
    if not gpu_id.startswith("MIG"):
        gpu_id = f"GPU-{torch.cuda.get_device_properties(0).uuid}"
    command = [sys.executable, "-m", "hintmix", "run", "starter/conversions", "--out", "out"]
    command += ["--model", small_model, "--method", "knn,mop", "--set", "ape.candidates=4"]
    subprocess.run(command, check=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": gpu_id})
    report_json = subprocess.check_output([*command[:3], "report", "out", "--format", "json"])
    _, mop_result = json.loads(report_json)
    assert mop_result["setup"]["engine"] == "vllm"
    assert mop_result["score"] > 40
    assert mop_result["provenance"]["k_means"] == ("cuml" if find_spec("cuml") else "sklearn")
