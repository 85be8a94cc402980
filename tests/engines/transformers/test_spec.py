"""Resolution of the `transformers` engine: its fingerprint and capabilities."""

import pytest

from helpers.checkpoints import save_checkpoint
from helpers.mock_gpus import resolve_spec
from hintmix.engines.spec import GpuAllocation


@pytest.mark.parametrize(("family", "expected"), [("llama", None), ("gemma2", 50.0)])
def test_fingerprint_has_softcap_only_for_softcapped_model(tmp_path, family, expected):
    spec = resolve_spec(save_checkpoint(tmp_path / family, family), "transformers")
    assert spec.fingerprint.get("softcap") == expected


@pytest.mark.parametrize(
    ("gpu_count", "settings", "expected"),
    [
        (0, {}, False),
        (1, {}, True),
        (1, {"device": "cpu"}, False),
        (0, {"device": "mps"}, True),
        (0, {"attention_backend": "triton"}, True),
    ],
)
def test_supports_drafts_only_on_accelerator(tiny_model, gpu_count, settings, expected):
    allocation, settings = GpuAllocation(gpu_count), {"transformers": settings}
    spec = resolve_spec(tiny_model, "transformers", allocation=allocation, settings=settings)
    assert spec.supports_drafts == expected


def test_supports_drafts_matches_loaded_runner(tiny_model):
    spec = resolve_spec(tiny_model, "transformers", "float32")
    engine = spec.start()
    try:
        assert spec.supports_drafts == engine.runner.is_asynchronous
    finally:
        engine.close()
