"""`hintmix doctor` with real engines."""

import json
from importlib.util import find_spec

import pytest

from hintmix import run_diagnostics


def test_doctor_passes_transformers_engine_offline(cli, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    result = cli("doctor", "--engine", "transformers", "--json")
    report = json.loads(result.stdout)
    [check] = (check for check in report["checks"] if check["name"] == "transformers engine")
    assert check["status"] == "ok", check
    assert check["measurements"]["requests_per_second"] > 0
    assert report["recommended_engine"] == "transformers"


@pytest.mark.vllm
@pytest.mark.skipif(not find_spec("vllm"), reason="needs vLLM")
def test_doctor_passes_vllm_engine():
    diagnosis = run_diagnostics(engine="vllm", settings={"vllm.enforce_eager": True})
    assert diagnosis.recommended_engine == "vllm", diagnosis.checks[-1]
