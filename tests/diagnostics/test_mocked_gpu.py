"""`hintmix doctor` on a mocked GPU node: package metadata and subprocess results are replaced."""

import json
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest

from hintmix import UsageError, run_diagnostics
from hintmix.diagnostics import compilers, driver, isolation, packages
from hintmix.diagnostics.driver import DriverInfo, TorchInfo
from hintmix.diagnostics.engines import EngineResult
from hintmix.diagnostics.isolation import IsolatedCallError
from hintmix.diagnostics.reference import ReferenceOutput
from hintmix.diagnostics.results import EngineMeasurements

H100 = TorchInfo("2.14.0", "13.0", ("NVIDIA H100 (80 GiB, sm_90)",) * 2)
REQUIREMENTS = {
    "vllm": ["torch==2.14.0", "numba==0.65.0", 'torch==1.0; extra == "other"'],
    "cuml-cu13": ["numba<0.65.0,>=0.60.0"],
}


def make_engine_result(backend=None, requests_per_second=100.0, output="expected"):
    return EngineResult([output], EngineMeasurements("bfloat16", backend, 1.0, requests_per_second))


def write_executable(path, shell_code="exit 0"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{shell_code}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def node(monkeypatch, tmp_path):
    """A healthy node. `results` maps a function or engine name to its result or exception."""
    node = SimpleNamespace(
        versions={
            "torch": "2.14.0",
            "numba": "0.64.0",
            "vllm": "0.36.0",
            "cuml-cu13": "26.10.0",
            "cupy-cuda13x": "14.3.0",
            "flashinfer-python": "0.7.6",
            "flashinfer-cubin": "0.7.6",
        },
        results={
            "query_driver": DriverInfo((13, 0), 0),
            "query_torch": H100,
            "verify_cuml": None,
            "verify_cupy": None,
            "generate_reference": [ReferenceOutput("expected", ("near tie",))],
            "transformers": make_engine_result("triton"),
            "vllm": make_engine_result(),
        },
        calls={},
    )

    def run_isolated(function, *arguments, timeout):
        name = arguments[1] if function.__name__ == "measure_engine" else function.__name__
        node.calls[name] = arguments
        if isinstance(node.results[name], Exception):
            raise node.results[name]
        return node.results[name]

    def get_version(name):
        if name not in node.versions:
            raise metadata.PackageNotFoundError(name)
        return node.versions[name]

    mock_metadata = SimpleNamespace(
        version=get_version,
        requires=REQUIREMENTS.get,
        PackageNotFoundError=metadata.PackageNotFoundError,
    )
    monkeypatch.setattr(isolation, "run_isolated", run_isolated)
    monkeypatch.setattr(packages, "metadata", mock_metadata)
    monkeypatch.setattr(driver, "_KERNEL_MODULE_PATH", tmp_path / "kernel-module")
    monkeypatch.setattr(compilers, "_get_include_directory", lambda: tmp_path)
    (tmp_path / "Python.h").touch()
    monkeypatch.setenv("CC", str(write_executable(tmp_path / "cc")))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    return node


def run_checks(**options):
    diagnosis = run_diagnostics(**options, progress=False)
    checks = {check.name: check for check in diagnosis.checks}
    assert all(check.remedy for check in checks.values() if check.status in ("warning", "failed"))
    return diagnosis, checks


def test_healthy_node_recommends_vllm_regardless_of_random_model_speed(node):
    node.results["transformers"] = make_engine_result("triton", requests_per_second=900)
    diagnosis, checks = run_checks()
    assert {check.status for check in checks.values()} == {"ok"}
    assert "2 x NVIDIA H100" in checks["driver"].detail
    assert diagnosis.recommended_engine == "vllm"
    assert "--model" in diagnosis.recommendation


@pytest.mark.parametrize(
    ("transformers_rate", "expected_engine", "expected_text"),
    [
        (250, "transformers", "--engine transformers"),
        (110, "vllm", "less than"),
        (50, "vllm", "2.0x"),
    ],
)
def test_real_model_recommends_clearly_faster_engine(
    node, tiny_model, transformers_rate, expected_engine, expected_text
):
    node.results["transformers"] = make_engine_result("triton", transformers_rate)
    diagnosis, _ = run_checks(model=tiny_model)
    assert diagnosis.recommended_engine == expected_engine
    assert expected_text in diagnosis.recommendation


@pytest.mark.parametrize(
    ("driver_info", "torch_info", "expected_text"),
    [
        (DriverInfo((12, 4), 0), TorchInfo("2.14.0", "13.0", error="too old"), "release 580"),
        (DriverInfo((13, 0), 0), TorchInfo("2.14.0+cpu", None, error="no CUDA"), "without CUDA"),
        (DriverInfo((13, 0), 0), TorchInfo("2.14.0", "13.0", error="no kernel image"), "no kernel"),
        (DriverInfo((13, 0), 803), H100, "CUDA error 803"),
        (DriverInfo((13, 0), 0), IsolatedCallError("timeout=600"), "timeout=600"),
        (None, H100, "--nv"),
    ],
)
def test_unusable_gpu_fails_and_tests_cpu(node, driver_info, torch_info, expected_text):
    Path("kernel-module").touch()
    node.results |= {"query_driver": driver_info, "query_torch": torch_info}
    diagnosis, checks = run_checks()
    assert checks["driver"].status == "failed"
    assert expected_text in checks["driver"].detail + checks["driver"].remedy
    assert not node.calls.keys() & {"vllm", "verify_cuml", "verify_cupy"}
    assert node.calls["transformers"][0].settings == {"transformers": {"device": "cpu"}}
    assert "transformers.device=cpu" in diagnosis.recommendation
    assert not diagnosis.is_healthy


@pytest.mark.parametrize(
    ("driver_info", "expected_status", "expected_engine"),
    [
        (None, "skipped", "transformers"),
        (DriverInfo((13, 0), 100), "warning", "transformers"),
        (DriverInfo((12, 8), 0), "warning", "vllm"),
    ],
)
def test_absent_gpu_or_matching_cuda_12_is_not_a_failure(
    node, driver_info, expected_status, expected_engine
):
    node.results |= {"query_driver": driver_info, "query_torch": replace(H100, cuda_version="12.8")}
    diagnosis, checks = run_checks()
    assert (checks["driver"].status, diagnosis.recommended_engine) == (
        expected_status,
        expected_engine,
    )
    assert diagnosis.is_healthy


@pytest.mark.parametrize(
    ("distribution", "version", "check_name", "expected_status", "expected_text"),
    [
        ("cuml-cu13", "0.0.0a0", "cuml", "failed", "placeholder"),
        ("cuml-cu13", None, "cuml", "warning", "scikit-learn"),
        ("numba", "0.65.0", "cuml", "warning", "numba 0.65.0"),
        ("cupy-cuda13x", None, "cupy", "warning", "NumPy"),
        ("vllm", None, "vllm", "warning", "transformers engine"),
        ("vllm", "0.16.0", "vllm", "warning", "older than 0.36"),
        ("vllm", "0.32.0+cpu", "vllm", "warning", "CPU build"),
        ("torch", "2.16.0", "vllm", "warning", "torch==2.14.0"),
        ("flashinfer-cubin", None, "flashinfer", "warning", "nvcc"),
        ("flashinfer-cubin", "0.6.0", "flashinfer", "failed", "0.6.0"),
    ],
)
def test_missing_or_mismatched_package_is_reported(
    node, distribution, version, check_name, expected_status, expected_text
):
    del node.versions[distribution]
    if version:
        node.versions[distribution] = version
    diagnosis, checks = run_checks()
    assert checks[check_name].status == expected_status
    assert expected_text in checks[check_name].detail
    assert diagnosis.is_healthy == (expected_status == "warning")


def test_cuml_crash_with_numba_conflict_names_numba_remedy(node):
    node.versions["numba"] = "0.65.0"
    node.results["verify_cuml"] = IsolatedCallError("killed by signal 11")
    check = run_checks()[1]["cuml"]
    assert check.status == "failed"
    assert "signal 11" in check.detail
    assert "numba<0.65.0" in check.remedy


def test_flashinfer_accepts_nvcc_and_ninja(node, monkeypatch, tmp_path):
    del node.versions["flashinfer-cubin"]
    write_executable(tmp_path / "cuda" / "bin" / "nvcc")
    monkeypatch.setenv("PATH", str(write_executable(tmp_path / "bin" / "ninja").parent))
    assert run_checks()[1]["flashinfer"].status == "ok"


@pytest.mark.parametrize("fault", ["Neither gcc", "Python.h is not", "error: no stdlib.h"])
def test_compiler_fault_fails_only_with_gpu(node, monkeypatch, tmp_path, fault):
    if fault == "Neither gcc":
        monkeypatch.delenv("CC")
        monkeypatch.setenv("PATH", str(tmp_path))
    elif fault == "Python.h is not":
        Path("Python.h").unlink()
    else:
        write_executable(tmp_path / "cc", f"echo '{fault}' >&2; exit 1")
    check = run_checks()[1]["compiler"]
    assert check.status == "failed"
    assert fault in check.detail
    node.results["query_driver"] = None
    assert run_checks()[1]["compiler"].status == "skipped"


@pytest.mark.parametrize(
    ("backend", "settings", "expected_status"),
    [
        ("torch", {}, "warning"),
        ("generate", {}, "warning"),
        ("torch", {"transformers.attention_backend": "torch"}, "ok"),
        ("torch", {"transformers.device": "cpu"}, "ok"),
    ],
)
def test_unrequested_fallback_backend_warns(node, backend, settings, expected_status):
    node.results["transformers"] = make_engine_result(backend)
    assert run_checks(settings=settings)[1]["transformers engine"].status == expected_status


@pytest.mark.parametrize(
    "vllm_result", [IsolatedCallError("killed by signal 11"), make_engine_result(output="garbage")]
)
def test_failing_default_engine_recommends_other_engine(node, cli, vllm_result):
    node.results["vllm"] = vllm_result
    result = cli("doctor")
    assert result.exit_code == 1
    assert "\n- vllm engine: " in result.stdout
    assert "pass --engine transformers" in result.stdout.splitlines()[-1]
    assert "testing the vllm engine" in result.stderr


def test_divergence_at_near_tie_passes(node):
    node.results["vllm"] = make_engine_result(output="near tie, then anything")
    check = run_checks()[1]["vllm engine"]
    assert check.status == "ok"
    assert "0 exactly" in check.detail


def test_failed_reference_leaves_engines_unverified(node):
    node.results["generate_reference"] = IsolatedCallError("OutOfMemoryError")
    diagnosis, checks = run_checks()
    assert (checks["reference"].status, checks["vllm engine"].status) == ("failed", "warning")
    assert not diagnosis.is_healthy


def test_requested_engine_that_cannot_run_fails(node, cli):
    del node.versions["vllm"]
    result = cli("doctor", "--engine", "vllm", "--json", "--quiet")
    report = json.loads(result.stdout)
    assert (result.exit_code, result.stderr) == (1, "")
    assert (report["is_healthy"], report["recommended_engine"]) == (False, None)
    assert [check["status"] for check in report["checks"][-2:]] == ["skipped", "failed"]


@pytest.mark.parametrize(
    "options",
    [
        {"engine": "server"},
        {"dtype": "int8"},
        {"timeout": 0},
        {"settings": {"model.x": 1}},
        {"model": "."},
    ],
)
def test_invalid_argument_raises_before_any_check(node, options):
    with pytest.raises(UsageError):
        run_diagnostics(**options)
    assert not node.calls
