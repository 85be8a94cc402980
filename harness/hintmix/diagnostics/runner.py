"""Runs the checks of `hintmix doctor` in order."""

from collections.abc import Mapping
from dataclasses import replace
from math import isfinite
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hintmix.diagnostics.compilers import check_compiler, check_flashinfer
from hintmix.diagnostics.driver import check_driver
from hintmix.diagnostics.engines import check_engine
from hintmix.diagnostics.libraries import INSTALL_REMEDY, check_cuml, check_cupy, check_vllm
from hintmix.diagnostics.packages import get_version
from hintmix.diagnostics.recommendation import recommend_engine
from hintmix.diagnostics.reference import check_reference
from hintmix.diagnostics.results import Check, Diagnosis
from hintmix.diagnostics.workload import ModelSpec
from hintmix.errors import UsageError, make_unknown_name_error
from hintmix.models.checkpoint import read_checkpoint
from hintmix.models.config import DTYPES
from hintmix.models.presets import find_preset
from hintmix.utils.config import deep_merge, expand_dotted_keys
from hintmix.utils.progress import Progress

DEFAULT_TIMEOUT_SECONDS = 600.0
_LOCAL_ENGINES = ("transformers", "vllm")


def run_diagnostics(
    model: str | Path | None = None,
    engine: str | None = None,
    dtype: str = "auto",
    settings: Mapping[str, Any] | None = None,
    *,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    progress: bool = True,
) -> Diagnosis:
    """Check this node's driver, compilers, GPU libraries and engines, and recommend an engine.

    A failed check is part of the result; only invalid arguments raise.

    Args:
        model: A preset, Hugging Face id or directory. Default: a small random-weight model.
        engine: Test only this engine, `transformers` or `vllm`.
        dtype: As for `load_model`.
        settings: As for `load_model`.
        timeout: Maximum number of seconds for each subprocess.
        progress: Whether to report the current step on standard error.
    """
    if engine not in (None, *_LOCAL_ENGINES):
        raise make_unknown_name_error("local engine", str(engine), _LOCAL_ENGINES)
    if dtype not in DTYPES:
        raise make_unknown_name_error("dtype", dtype, DTYPES)
    if not (isfinite(timeout) and timeout > 0):
        raise UsageError(f"timeout must be a positive number of seconds, got {timeout}.")
    model_name = str(model) if model else None

    with TemporaryDirectory(prefix="hintmix-doctor-") as model_directory:
        model_spec = ModelSpec(
            model_name or model_directory,
            dtype,
            expand_dotted_keys(settings),
            is_random=not model_name,
        )
        _, preset = find_preset(model_spec.name, model_spec.settings)
        if model_name:
            # Downloads happen here, where no timeout applies.
            read_checkpoint(preset, require_weights=True)
        with Progress(progress) as display:
            display.set_phase("checking the driver and the compilers")
            driver_check, has_gpu = check_driver(timeout)
            checks = [driver_check, check_compiler(has_gpu, timeout), check_flashinfer(has_gpu)]
            display.set_phase("checking vLLM, cuML and CuPy")
            vllm_check, can_run_vllm = check_vllm(has_gpu)
            checks += [vllm_check, check_cuml(has_gpu, timeout), check_cupy(has_gpu, timeout)]

            if driver_check.status == "failed":
                cpu_settings = deep_merge(model_spec.settings, {"transformers": {"device": "cpu"}})
                model_spec = replace(model_spec, settings=cpu_settings)
            uses_gpu = {
                "transformers": has_gpu and preset.transformers.device != "cpu",
                "vllm": has_gpu,
            }
            display.set_phase("generating reference outputs with transformers")
            reference_check, references = check_reference(
                model_spec, uses_gpu["transformers"], timeout
            )
            engine_checks = {}
            for name in _LOCAL_ENGINES:
                if engine not in (None, name):
                    check = Check(f"{name} engine", "skipped", f"Only {engine} was requested.")
                elif name == "vllm" and not can_run_vllm:
                    check = _report_unavailable_vllm(is_requested=engine == "vllm")
                else:
                    display.set_phase(f"testing the {name} engine")
                    check = check_engine(model_spec, name, references, uses_gpu[name], timeout)
                engine_checks[name] = check

    default_engine = "vllm" if has_gpu and get_version("vllm") else "transformers"
    recommended_engine, recommendation = recommend_engine(engine_checks, default_engine, model_name)
    if driver_check.status == "failed" and recommended_engine:
        recommendation = (
            "The GPU is unusable, so apply the driver remedy first. Until then, the CPU works: "
            f"pass --engine {recommended_engine} --set transformers.device=cpu."
        )
    checks += [reference_check, *engine_checks.values()]
    return Diagnosis(model_name, tuple(checks), recommended_engine, recommendation)


def _report_unavailable_vllm(*, is_requested: bool) -> Check:
    detail = "It needs a CUDA build of vLLM and a usable GPU."
    if is_requested:
        return Check("vllm engine", "failed", detail, f"Use a GPU node. {INSTALL_REMEDY}")
    return Check("vllm engine", "skipped", detail)
