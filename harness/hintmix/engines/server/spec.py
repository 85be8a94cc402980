"""The capabilities of the `server` engine, and its resolution for a model."""

from dataclasses import replace

from hintmix.engines.spec import EngineSpec, EngineType, GpuAllocation, build_base_fingerprint
from hintmix.errors import UsageError
from hintmix.models import hub
from hintmix.models.checkpoint import read_checkpoint
from hintmix.models.presets import ModelPreset


def _resolve_spec(preset: ModelPreset, dtype: str, _: GpuAllocation | None) -> EngineSpec:
    from hintmix.engines.server.engine import ServerEngine

    if dtype != "auto":
        raise UsageError(
            f"--dtype {dtype} does not apply to --engine server, because the server selects its "
            "own dtype. Omit --dtype."
        )
    checkpoint = read_checkpoint(preset, require_weights=False)
    engine = ServerEngine(preset.id, preset.server, checkpoint)
    # OpenAI's protocol cannot request the logprobs of specific tokens; vLLM's extension can.
    supports_logprobs = engine.card.owned_by == "vllm"
    if served_max_model_len := engine.card.max_model_len:
        max_model_len = min(checkpoint.max_model_len, served_max_model_len)
        checkpoint = replace(checkpoint, max_model_len=max_model_len)

    # The protocol does not identify the served weights, so the local checkpoint represents them.
    weights_hash = hub.get_revision(checkpoint.directory) or hub.hash_weights(checkpoint.directory)
    fingerprint = build_base_fingerprint(checkpoint, "server", dtype, weights_hash)
    fingerprint["served"] = engine.card.fingerprint
    return EngineSpec(
        checkpoint, fingerprint, lambda: engine, preset, supports_logprobs=supports_logprobs
    )


def _find_opt_in_setting(preset: ModelPreset) -> str | None:
    return "server.url" if "url" in preset.server.model_fields_set else None


SERVER_ENGINE_TYPE = EngineType(
    resolve=_resolve_spec,
    fingerprint_keys=("served",),
    uses_local_gpu=False,
    find_opt_in_setting=_find_opt_in_setting,
)
