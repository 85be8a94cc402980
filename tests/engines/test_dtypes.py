"""Resolution of `--dtype auto`."""

from pathlib import Path

import pytest

from helpers.checkpoints import save_checkpoint, update_config
from helpers.mock_gpus import mock_gpu_node, mock_vllm_node, resolve_spec
from hintmix.engines import dtypes
from hintmix.engines.spec import GpuAllocation

AMPERE, TURING = GpuAllocation(1), GpuAllocation(1, supports_bfloat16=False)
NO_GPU = GpuAllocation(0)
MXFP4 = {"quantization_config": {"quant_method": "mxfp4"}}


@pytest.mark.parametrize(
    ("config", "settings", "allocation", "expected"),
    [
        ({"dtype": None}, {}, AMPERE, "bfloat16"),
        ({"dtype": None}, {}, TURING, "float32"),
        ({"dtype": None}, {}, NO_GPU, "float32"),
        ({"dtype": None, **MXFP4}, {}, AMPERE, "bfloat16"),
        ({"dtype": None, **MXFP4}, {}, NO_GPU, "bfloat16"),
        ({"dtype": "float32"}, {}, AMPERE, "float32"),
        ({"dtype": "float32"}, {"vllm.quantization": "fp8"}, AMPERE, "bfloat16"),
        ({"dtype": "float16"}, {}, TURING, "float16"),
        ({"dtype": "bfloat16"}, {}, TURING, "float32"),
        ({"dtype": "bfloat16"}, {"vllm.quantization": "awq"}, TURING, "float16"),
    ],
)
def test_auto_dtype_matches_checkpoint_and_allocation(
    monkeypatch, config, settings, allocation, expected
):
    mock_vllm_node(monkeypatch)
    model = update_config(save_checkpoint(Path("model")), **config)
    spec = resolve_spec(model, "vllm", allocation=allocation, settings=settings)
    assert spec.fingerprint["dtype"] == expected


def test_auto_dtype_is_float32_when_local_gpu_lacks_bfloat16(monkeypatch, tmp_path):
    model = update_config(save_checkpoint(Path("model")), dtype="bfloat16")
    with mock_gpu_node(monkeypatch, tmp_path) as node:
        node.set_devices(["0"])
        assert resolve_spec(model, "transformers").fingerprint["dtype"] == "float32"


@pytest.mark.parametrize(("has_bfloat16", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_auto_dtype_is_bfloat16_only_when_cpu_supports_it(monkeypatch, has_bfloat16, expected):
    monkeypatch.setattr(dtypes, "cpu_supports_bfloat16", lambda: has_bfloat16)
    model = update_config(save_checkpoint(Path("model")), dtype="bfloat16")
    spec = resolve_spec(model, "transformers", settings={"transformers.device": "cpu"})
    assert spec.fingerprint["dtype"] == expected
