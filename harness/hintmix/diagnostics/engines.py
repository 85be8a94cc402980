"""Tests one engine's correctness and speed, through `load_model` and `Model.generate`."""

import logging
import sys
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from time import perf_counter

from hintmix.diagnostics import isolation
from hintmix.diagnostics.reference import ReferenceOutput
from hintmix.diagnostics.results import Check, CheckStatus, EngineMeasurements
from hintmix.diagnostics.workload import (
    MAX_OUTPUT_TOKENS,
    ModelSpec,
    make_correctness_prompts,
    make_prompts,
)
from hintmix.inference.model import load_model
from hintmix.models.presets import find_preset

# The number of prefixes, and the number of inputs that follow each prefix.
_GPU_BATCH_SHAPE = (16, 128)
_CPU_BATCH_SHAPE = (4, 16)
_FAILURE_REMEDY = (
    "Resolve any failed check above, or raise --timeout if it expired. `hintmix doctor --json` "
    "includes the log."
)


@dataclass(frozen=True)
class EngineResult:
    outputs: list[str]
    """The completions of the correctness prompts."""
    measurements: EngineMeasurements
    warnings: tuple[str, ...] = ()
    """What hintmix logged while it loaded and ran the model."""


def measure_engine(spec: ModelSpec, engine: str, uses_gpu: bool) -> EngineResult:
    """Load the model, run the correctness prompts, and then time one batch."""
    handler = BufferingHandler(capacity=sys.maxsize)
    handler.setLevel(logging.WARNING)
    logging.getLogger("hintmix").addHandler(handler)
    batch_shape = _GPU_BATCH_SHAPE if uses_gpu else _CPU_BATCH_SHAPE
    start_time = perf_counter()
    with load_model(spec.name, engine, spec.dtype, spec.settings) as model:
        load_seconds = perf_counter() - start_time
        outputs = model.generate(make_correctness_prompts(), MAX_OUTPUT_TOKENS, progress=False)
        if uses_gpu:  # A full-size batch may compile further kernels or capture CUDA graphs.
            model.generate(make_prompts(*batch_shape, seed=1), MAX_OUTPUT_TOKENS, progress=False)
        # Another seed gives other prefixes, so the timed batch cannot reuse the KV cache.
        prompts = make_prompts(*batch_shape, seed=2)
        start_time = perf_counter()
        model.generate(prompts, MAX_OUTPUT_TOKENS, progress=False)
        measurements = EngineMeasurements(
            dtype=model.fingerprint["dtype"],
            backend=getattr(model.load(), "backend_name", None),
            load_seconds=load_seconds,
            requests_per_second=len(prompts) / (perf_counter() - start_time),
        )
    return EngineResult(
        outputs, measurements, tuple(record.getMessage() for record in handler.buffer)
    )


def check_engine(
    spec: ModelSpec,
    engine: str,
    references: list[ReferenceOutput] | None,
    uses_gpu: bool,
    timeout: float,
) -> Check:
    """Test `engine` in a subprocess. `references` is None if transformers' `generate` failed."""
    name = f"{engine} engine"
    try:
        result = isolation.run_isolated(measure_engine, spec, engine, uses_gpu, timeout=timeout)
    except isolation.IsolatedCallError as error:
        return error.make_check(name, _FAILURE_REMEDY)

    measurements = result.measurements
    status, comparison, remedy = _compare_outputs(result.outputs, references)
    sentences = [comparison, _format_measurements(measurements)]
    if status == "ok" and result.warnings:
        status, remedy = "warning", "See the engine's warnings, which end this check's detail."
    if status != "failed" and (fallback := _detect_fallback(spec, measurements.backend, uses_gpu)):
        status, (explanation, remedy) = "warning", fallback
        sentences.append(explanation)
    detail = " ".join([*sentences, *result.warnings])
    return Check(name, status, detail, remedy, measurements=measurements)


def _compare_outputs(
    outputs: list[str], references: list[ReferenceOutput] | None
) -> tuple[CheckStatus, str, str]:
    """Return the status, a description and a remedy."""
    if references is None:
        return "warning", "The outputs were not verified.", "Resolve the reference check."
    pairs = list(zip(outputs, references, strict=True))
    if mismatches := [(text, ref.text) for text, ref in pairs if not ref.accepts_text(text)]:
        actual, expected = mismatches[0]
        return (
            "failed",
            f"{len(mismatches)} of {len(pairs)} outputs differ from transformers' generate beyond "
            f"rounding: expected {expected!r}, got {actual!r}.",
            "Do not use this engine with these settings. If it passes with --dtype float32, the "
            "cause is limited precision; otherwise reinstall it, or report a bug with the output "
            "of `hintmix doctor --json`.",
        )
    exact_count = sum(text == reference.text for text, reference in pairs)
    description = f"All {len(pairs)} outputs match transformers' generate"
    if exact_count < len(pairs):
        description += f": {exact_count} exactly, and the others up to a near tie"
    return "ok", f"{description}.", ""


def _format_measurements(measurements: EngineMeasurements) -> str:
    backend = f", backend {measurements.backend}" if measurements.backend else ""
    return (
        f"{measurements.requests_per_second:,.1f} requests/s ({measurements.dtype}{backend}); "
        f"loaded in {measurements.load_seconds:.0f} s."
    )


def _detect_fallback(
    spec: ModelSpec, backend: str | None, uses_gpu: bool
) -> tuple[str, str] | None:
    """Return an explanation and a remedy if the transformers engine uses a slow backend."""
    if backend == "generate":
        return (
            "This model uses the generate() fallback, which shares no prefixes.",
            "On a GPU, use the vllm engine for this model.",
        )
    _, preset = find_preset(spec.name, spec.settings)
    if backend == "torch" and uses_gpu and preset.transformers.attention_backend != "torch":
        return (
            "The Triton kernels failed their self-check, so attention uses the slower fallback.",
            "Resolve the compiler check if it failed, and check that the installed triton is the "
            "version that torch requires.",
        )
    return None
