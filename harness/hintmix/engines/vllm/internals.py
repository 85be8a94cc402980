"""Every use of vLLM's private interfaces. Check this module against each new vLLM release."""

from collections.abc import Callable
from math import inf
from threading import Thread
from typing import Any, NamedTuple

from hintmix.engines.vllm.partial_blocks import PartialBlockIndex

SCHEDULER_FACTORY = f"{__name__}.create_scheduler"
SHARED_BLOCKS_KEY = "hintmix_shared_blocks"
"""In `SamplingParams.extra_args`: indices of prompt blocks to keep for partial matches."""

# A wrong cache hit would change outputs silently, so other releases keep vLLM's default scheduler.
_PARTIAL_BLOCK_RELEASES = ("0.32.", "0.36.")
_MAX_PINNED_FRACTION = 1 / 8
# CPU workers gather a step's block copies into a temporary tensor, outside vLLM's memory budget.
# CUDA workers copy in place.
_MAX_COPIED_BYTES_PER_STEP = 512 << 20


class RequestApi(NamedTuple):
    """The parts of vLLM's request interface that its top-level package does not export."""

    make_prompt: Callable[[list[int]], Any]
    """Wraps token IDs as an input that `LLMEngine.add_request` does not preprocess."""
    delta_output_kind: Any
    final_output_kind: Any


def get_request_api() -> RequestApi:
    """Import the members of `RequestApi` from vLLM's submodules."""
    from vllm.inputs import tokens_input
    from vllm.sampling_params import RequestOutputKind

    return RequestApi(tokens_input, RequestOutputKind.DELTA, RequestOutputKind.FINAL_ONLY)


def get_current_platform() -> Any:
    """Return vLLM's description of the device type that it was built for and detected."""
    from vllm.platforms import current_platform

    return current_platform


def get_vllm_config(engine: Any) -> Any:
    """Return the configuration that the `LLMEngine` `engine` resolved from its arguments."""
    return engine.vllm_config


def get_engine_dead_error() -> type[Exception]:
    """Return the exception type that vLLM raises after its core process has died."""
    from vllm.v1.engine.exceptions import EngineDeadError

    return EngineDeadError


def shut_down_core(engine: Any) -> None:
    """Stop the core of the `LLMEngine` `engine`, without waiting for its processes."""
    engine.engine_core.shutdown()


def has_pending_output(engine: Any) -> bool:
    """Return whether the core has finished a step that `engine.step()` has yet to return."""
    return _has_core_process(engine) and not engine.engine_core.outputs_queue.empty()


def watch_core_process(engine: Any) -> None:
    """Make `engine.step()` raise if the core is killed. Otherwise it would block forever."""

    def report_exit(reader: Thread, outputs: Any) -> None:
        reader.join()
        outputs.put(get_engine_dead_error()())

    if _has_core_process(engine):
        arguments = engine.engine_core.output_queue_thread, engine.engine_core.outputs_queue
        Thread(target=report_exit, args=arguments, daemon=True).start()


def _has_core_process(engine: Any) -> bool:
    return type(engine.engine_core).__name__ != "InprocClient"


def supports_partial_blocks(version: str, platform: Any, model_config: Any) -> bool:
    """Return whether to install our scheduler. ROCm's KV layouts cannot all be copied by block."""
    layer_types = set(getattr(model_config, "layer_types", None) or ["full_attention"])
    return (
        version.startswith(_PARTIAL_BLOCK_RELEASES)
        and (platform.is_cpu() or platform.is_cuda())
        and layer_types == {"full_attention"}
    )


def get_partial_block_size(vllm_config: Any) -> int | None:
    """Return the block size if this configuration can share partial blocks, else None."""
    model, cache = vllm_config.model_config, vllm_config.cache_config
    parallel = vllm_config.parallel_config
    is_supported = (
        vllm_config.scheduler_config.scheduler_cls == SCHEDULER_FACTORY
        and cache.enable_prefix_caching
        and cache.cache_dtype == "auto"
        and not (model.use_mla or model.is_hybrid or model.is_attention_free)
        and model.get_sliding_window() is None
        and vllm_config.speculative_config is None
        and vllm_config.kv_transfer_config is None
        and parallel.decode_context_parallel_size == parallel.prefill_context_parallel_size == 1
    )
    return cache.block_size if is_supported else None


def create_scheduler(*, vllm_config: Any, **arguments: Any) -> Any:
    """Build vLLM's scheduler in the core process, with partial block sharing where it applies."""
    from vllm.v1.core.sched.async_scheduler import AsyncScheduler
    from vllm.v1.core.sched.scheduler import Scheduler

    scheduler_class = AsyncScheduler if vllm_config.scheduler_config.async_scheduling else Scheduler
    scheduler = scheduler_class(vllm_config=vllm_config, **arguments)
    managers = scheduler.kv_cache_manager.coordinator.single_type_managers
    if (
        [type(manager).__name__ for manager in managers] == ["FullAttentionManager"]
        and managers[0].block_size == arguments["hash_block_size"]
        and managers[0].block_size == get_partial_block_size(vllm_config)
    ):
        _PartialBlockSharing(scheduler, vllm_config).install_hooks()
    return scheduler


class _PartialBlockSharing:
    """Extends a prefix cache hit into the first block that does not match in full.

    vLLM already handles a hit that ends inside a block, for hybrid models: it gives the request a
    private copy of that block before the forward pass. This class only finds such hits for dense
    models. It holds a reference to each indexed block, so that vLLM does not overwrite it.
    """

    def __init__(self, scheduler: Any, vllm_config: Any) -> None:
        self._scheduler = scheduler
        self._manager = scheduler.kv_cache_manager
        self._pool = self._manager.block_pool
        self._block_size = vllm_config.cache_config.block_size
        self._index: PartialBlockIndex[Any] = PartialBlockIndex()
        self._max_pinned_blocks = int(self._pool.num_gpu_blocks * _MAX_PINNED_FRACTION)
        model, parallel = vllm_config.model_config, vllm_config.parallel_config
        head_count = 2 * model.get_num_layers(parallel) * model.get_num_kv_heads(parallel)
        block_bytes = self._block_size * head_count * model.get_head_size() * model.dtype.itemsize
        is_cpu = vllm_config.device_config.device_type == "cpu"
        self._max_copies = max(1, _MAX_COPIED_BYTES_PER_STEP // block_bytes) if is_cpu else inf
        self._copy_count = 0
        self._base_schedule = scheduler.schedule
        self._base_get_computed_blocks = self._manager.get_computed_blocks
        self._base_allocate_slots = self._manager.allocate_slots

    def install_hooks(self) -> None:
        self._scheduler.schedule = self._schedule
        self._manager.get_computed_blocks = self._get_computed_blocks
        self._manager.allocate_slots = self._allocate_slots

    def _schedule(self, *args: Any, **kwargs: Any) -> Any:
        self._copy_count = 0
        output = self._base_schedule(*args, **kwargs)
        # Workers run steps in order, so these blocks are written before any later step copies them.
        for request_id, token_count in output.num_scheduled_tokens.items():
            request = self._scheduler.requests[request_id]
            computed_count = request.num_computed_tokens
            if computed_count - token_count < request.num_prompt_tokens <= computed_count:
                self._pin_shared_blocks(request)
        self._unpin_blocks(self._max_pinned_blocks)
        return output

    def _pin_shared_blocks(self, request: Any) -> None:
        for block_index in (request.sampling_params.extra_args or {}).get(SHARED_BLOCKS_KEY, ()):
            block = self._manager.get_blocks(request.request_id).blocks[0][block_index]
            start = block_index * self._block_size
            token_ids = tuple(request.prompt_token_ids[start : start + self._block_size])
            if self._index.insert_block(_get_parent_hash(request, block_index), token_ids, block):
                self._pool.touch([block])

    def _unpin_blocks(self, max_count: int) -> None:
        self._pool.free_blocks(self._index.evict_blocks(max_count))

    def _get_computed_blocks(self, request: Any, *max_hit_length: int | None) -> Any:
        result = self._base_get_computed_blocks(request, *max_hit_length)
        if any(limit is not None for limit in max_hit_length):
            return result
        blocks, hit_length, shared_prefix_boundary = result
        # The hit must end inside the block, and leave the last token to be computed.
        end = min(hit_length + self._block_size, request.num_tokens) - 1
        parent_hash = _get_parent_hash(request, hit_length // self._block_size)
        match = self._index.match_prefix(parent_hash, tuple(request.all_token_ids[hit_length:end]))
        if match is None:
            return result
        block, length = match
        blocks = self._manager.create_kv_cache_blocks(([*blocks.blocks[0], block],))
        return blocks, hit_length + length, shared_prefix_boundary

    def _allocate_slots(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        needs_copy = kwargs.get("num_new_computed_tokens", 0) % self._block_size != 0
        if needs_copy and self._copy_count >= self._max_copies:
            return None  # The request waits for the next step.
        blocks = self._base_allocate_slots(request, *args, **kwargs)
        max_block_count = request.num_tokens // self._block_size + 2
        if blocks is None and self._pool.get_num_free_blocks() <= max_block_count:
            # Pinned blocks must never cause a preemption, or block a long request.
            self._unpin_blocks(0)
            blocks = self._base_allocate_slots(request, *args, **kwargs)
        if needs_copy and blocks is not None:
            self._copy_count += 1
        return blocks


def _get_parent_hash(request: Any, block_index: int) -> bytes | None:
    """Return vLLM's hash of all of the request's tokens before block `block_index`."""
    return request.block_hashes[block_index - 1] if block_index else None
