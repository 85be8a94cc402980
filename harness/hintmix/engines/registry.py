"""The registered engines, and the resolution of `--engine`.

To add an engine, define an `EngineType` in its package's `spec` module and list it in
`ENGINE_TYPES`. Every command imports the `spec` modules, so they import torch, vLLM and other slow
libraries only inside functions.
"""

import logging
import sys
from itertools import chain

from hintmix.engines.server.spec import SERVER_ENGINE_TYPE
from hintmix.engines.spec import (
    BASE_FINGERPRINT_KEYS,
    EngineSpec,
    EngineType,
    GpuAllocation,
    has_gpu,
)
from hintmix.engines.transformers.spec import TRANSFORMERS_ENGINE_TYPE
from hintmix.engines.vllm.spec import VLLM_ENGINE_TYPE, is_vllm_installed
from hintmix.errors import UsageError, make_unknown_name_error
from hintmix.models.config import DTYPES
from hintmix.models.presets import ModelPreset

log = logging.getLogger(__name__)

ENGINE_TYPES: dict[str, EngineType] = {
    "vllm": VLLM_ENGINE_TYPE,
    "transformers": TRANSFORMERS_ENGINE_TYPE,
    "server": SERVER_ENGINE_TYPE,
}

ENGINE_NAMES = ("auto", *ENGINE_TYPES)
"""The values of `--engine`."""

FINGERPRINT_KEYS = (
    *BASE_FINGERPRINT_KEYS,
    *chain.from_iterable(engine_type.fingerprint_keys for engine_type in ENGINE_TYPES.values()),
)
"""Every key that a fingerprint may have. Reports use them to separate model from task setup."""


def resolve_engine_spec(
    preset: ModelPreset, engine: str, dtype: str, allocation: GpuAllocation | None = None
) -> EngineSpec:
    """Resolve `engine` and `dtype` for this machine or, given an `allocation`, for a Slurm job."""
    if engine != "auto" and engine not in ENGINE_TYPES:
        raise make_unknown_name_error("engine", engine, ENGINE_NAMES)
    if dtype not in DTYPES:
        raise make_unknown_name_error("dtype", dtype, DTYPES)
    engine_type = (
        _select_engine_type(preset, allocation) if engine == "auto" else ENGINE_TYPES[engine]
    )
    return engine_type.resolve(preset, dtype, allocation)


def get_engine_type(spec: EngineSpec) -> EngineType:
    """Return the type of the engine that resolved `spec`."""
    return ENGINE_TYPES[spec.fingerprint["engine"]]


def uses_local_gpu(engine: str) -> bool:
    """Return whether `engine`, which may be `auto`, runs models on this machine's GPUs."""
    return engine == "auto" or ENGINE_TYPES[engine].uses_local_gpu


def get_required_package(engine: str) -> str | None:
    """Return the optional dependency that `engine` needs. `auto` needs none."""
    return None if engine == "auto" else ENGINE_TYPES[engine].required_package


def _select_engine_type(preset: ModelPreset, allocation: GpuAllocation | None) -> EngineType:
    for name, engine_type in ENGINE_TYPES.items():
        if setting := engine_type.find_opt_in_setting(preset):
            raise UsageError(f"{setting} is set. Pass --engine {name} to use it.")
    if not has_gpu(allocation):
        return TRANSFORMERS_ENGINE_TYPE
    if is_vllm_installed():
        return VLLM_ENGINE_TYPE
    is_submission = allocation is not None
    log.warning(
        "vLLM is not installed in %s, so %s will run on the transformers engine%s. Install "
        "hintmix's `gpu` extra%s, or pass --engine transformers to silence this warning.",
        sys.prefix,
        preset.id,
        " in every job of this submission" if is_submission else "",
        ", pass --engine vllm if the jobs' Python has vLLM" if is_submission else "",
    )
    return TRANSFORMERS_ENGINE_TYPE
