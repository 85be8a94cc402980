"""What an engine declares: its type's capabilities, and the spec that it resolves for a model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hintmix.engines.base import Engine
from hintmix.models.checkpoint import Checkpoint
from hintmix.models.presets import ModelPreset
from hintmix.utils import gpus

CPU_TARGET_BATCH_SIZE = 512
GPU_TARGET_BATCH_SIZE = 8192

BASE_FINGERPRINT_KEYS = ("engine", "dtype", "weights", "tokenizer", "end_tokens")
"""The keys of `build_base_fingerprint`."""


class GpuAllocation(NamedTuple):
    """The GPUs of a Slurm job, which the submitting machine cannot query."""

    gpu_count: int
    supports_bfloat16: bool = True


@dataclass(frozen=True)
class EngineSpec:
    """One model on one engine, with every `auto` resolved and no weights loaded."""

    checkpoint: Checkpoint
    fingerprint: dict[str, Any]
    """Everything but the request that determines a completion. Hashed into journal and cell ids."""
    start: Callable[[], Engine]
    """Loads the weights and returns the engine."""
    preset: ModelPreset = field(default_factory=lambda: ModelPreset(id=""))
    """The model's preset, with the user's settings applied."""
    supports_logprobs: bool = True
    """Whether the engine serves requests that have `logprob_token_ids`."""
    supports_drafts: bool = False
    """Whether the engine verifies `draft_token_ids`. Other engines ignore them."""
    target_batch_size: int = GPU_TARGET_BATCH_SIZE
    """The number of requests in a batch that saturates the engine."""


@dataclass(frozen=True)
class EngineType:
    """A value of `--engine`: how to resolve it, and what launchers need to know to schedule it."""

    resolve: Callable[[ModelPreset, str, GpuAllocation | None], EngineSpec]
    """Takes the preset, the dtype (possibly `auto`) and the allocation (None for this machine).

    The `engine` of the returned fingerprint must be the name under which this type is registered.
    """
    fingerprint_keys: tuple[str, ...] = ()
    """The keys that its fingerprints may have in addition to `BASE_FINGERPRINT_KEYS`."""
    uses_local_gpu: bool = True
    """Whether the model runs on the GPUs of the machine that runs hintmix."""
    required_package: str | None = None
    """The import name of an optional dependency that the engine needs."""
    requires_power_of_two_gpus: bool = False
    """Whether one model can be distributed only over 1, 2, 4, ... GPUs."""
    build_gpu_count_settings: Callable[[int], dict[str, Any]] = lambda _: {}
    """Returns the nested settings that distribute a model over that many visible GPUs."""
    is_device_pinned: Callable[[ModelPreset], bool] = lambda _: False
    """Whether the preset names a device, so that launchers must not assign GPUs."""
    reduces_weight_memory: Callable[[ModelPreset], bool] = lambda _: False
    """Whether, with the preset, the weights occupy less GPU memory than their files' size."""
    find_opt_in_setting: Callable[[ModelPreset], str | None] = lambda _: None
    """Returns the key of a setting in the preset that `--engine auto` must reject, not ignore."""


def has_gpu(allocation: GpuAllocation | None) -> bool:
    """Return whether `allocation` has a GPU or, if it is None, whether this machine has one."""
    if allocation is None:
        return bool(gpus.list_visible_gpus())
    return allocation.gpu_count > 0


def build_base_fingerprint(
    checkpoint: Checkpoint, engine: str, dtype: str, weights_hash: str
) -> dict[str, Any]:
    """Return the fingerprint entries that every engine has."""
    return {
        "engine": engine,
        "dtype": dtype,
        "weights": weights_hash,
        "tokenizer": checkpoint.tokenizer.hash,
        "end_tokens": sorted(checkpoint.eos_token_ids),
    }
