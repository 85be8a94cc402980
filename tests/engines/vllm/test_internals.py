"""The private vLLM symbols still exist, and partial block sharing works in its real scheduler.

The worker is simulated, so no weights are loaded.
"""

import inspect
import random
import re
from importlib.util import find_spec

import numpy as np
import pytest

from hintmix.engines.vllm import internals
from hintmix.engines.vllm.environment import import_vllm
from hintmix.engines.vllm.request_queue import RequestQueue

pytestmark = [pytest.mark.vllm, pytest.mark.skipif(not find_spec("vllm"), reason="needs vLLM")]

BLOCK_SIZE = 32


def list_assigned_attributes(cls):
    return set(re.findall(r"self\.(\w+)(?:: [^=\n]+)? = ", inspect.getsource(cls)))


def test_get_request_api_finds_symbols_in_installed_vllm():
    vllm = import_vllm()
    api = internals.get_request_api()
    assert api.make_prompt([1, 2])["prompt_token_ids"] == [1, 2]
    for output_kind in (api.delta_output_kind, api.final_output_kind):
        assert vllm.SamplingParams(output_kind=output_kind).output_kind is output_kind


def test_get_current_platform_finds_methods_in_installed_vllm():
    platform = internals.get_current_platform()
    for method in (platform.is_cpu, platform.is_cuda, platform.is_cuda_alike):
        assert isinstance(method(), bool)


def test_get_engine_dead_error_finds_class_in_installed_vllm():
    assert isinstance(internals.get_engine_dead_error()(), Exception)


def test_core_client_attributes_exist_in_installed_vllm():
    """Inspects the source, because an instance would start a core process and load weights."""
    vllm = import_vllm()
    from vllm.v1.engine.core_client import InprocClient, SyncMPClient

    assert "llm_engine" in list_assigned_attributes(vllm.LLM)
    assert {"engine_core", "vllm_config"} <= list_assigned_attributes(vllm.LLMEngine)
    assert {"outputs_queue", "output_queue_thread"} <= list_assigned_attributes(SyncMPClient)
    assert InprocClient.__name__ == "InprocClient"
    assert callable(InprocClient.shutdown)
    assert callable(SyncMPClient.shutdown)


def create_cache_group():
    import torch
    from vllm.v1 import kv_cache_interface as interface
    from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager

    shape = {"block_size": BLOCK_SIZE, "num_kv_heads": 2, "head_size": 12, "dtype": torch.float32}
    if hasattr(interface, "KVCacheGroupSpec"):  # vLLM 0.32
        return interface.KVCacheGroupSpec(["layer"], interface.FullAttentionSpec(**shape))
    policy = interface.ManagerConfig(FullAttentionManager, FullAttentionManager.Params())
    return interface.KVCacheGroup({"layer": interface.AttentionSpec(**shape)}, policy, BLOCK_SIZE)


def create_scheduler(model, block_count, async_scheduling=False):
    from vllm import config
    from vllm.v1 import kv_cache_interface as interface
    from vllm.v1.structured_output import StructuredOutputManager

    vllm_config = config.VllmConfig(
        model_config=config.ModelConfig(
            str(model), dtype="float32", max_model_len=256, skip_tokenizer_init=True
        ),
        cache_config=config.CacheConfig(block_size=BLOCK_SIZE, enable_prefix_caching=True),
        device_config=config.DeviceConfig("cpu"),
        scheduler_config=config.SchedulerConfig(
            max_model_len=256,
            is_encoder_decoder=False,
            max_num_batched_tokens=200,
            max_num_seqs=64,
            policy="priority",
            scheduler_cls=internals.SCHEDULER_FACTORY,
        ),
    )
    vllm_config.scheduler_config.async_scheduling = async_scheduling
    vllm_config.cache_config.num_gpu_blocks = block_count
    return vllm_config.scheduler_config.get_scheduler_cls()(
        vllm_config=vllm_config,
        kv_cache_config=interface.KVCacheConfig(block_count, [], [create_cache_group()]),
        structured_output_manager=StructuredOutputManager(vllm_config),
        block_size=BLOCK_SIZE,
        hash_block_size=BLOCK_SIZE,
    )


class SimulatedWorker:
    """Stores in each KV slot the full prefix that produced it, and checks every slot it reads."""

    def __init__(self):
        self.blocks, self.computed_token_count, self.max_copy_count = {}, 0, 0

    def execute_step(self, scheduler, step):
        from vllm.v1.outputs import ModelRunnerOutput

        copies = step.kv_cache_block_copies or []
        self.max_copy_count = max(self.max_copy_count, len(copies))
        self.blocks |= {target: dict(self.blocks[source]) for source, target in copies}
        expected_slots, sampled_ids = [], []
        for request_id, token_count in step.num_scheduled_tokens.items():
            request = scheduler.requests[request_id]
            [block_ids] = scheduler.kv_cache_manager.get_block_ids(request_id)
            end = request.num_computed_tokens
            token_ids = (*request.prompt_token_ids, *[9] * end)  # The model always generates 9.
            for position in range(end):
                block = self.blocks.setdefault(block_ids[position // BLOCK_SIZE], {})
                expected_slots.append((block, position % BLOCK_SIZE, token_ids[: position + 1]))
                if position >= end - token_count:
                    block[position % BLOCK_SIZE] = token_ids[: position + 1]
            self.computed_token_count += token_count
            sampled_ids.append([] if request.is_prefill_chunk else [9])
        assert all(block.get(offset) == prefix for block, offset, prefix in expected_slots)
        arguments = {"req_ids": list(step.num_scheduled_tokens), "sampled_token_ids": sampled_ids}
        if "req_id_to_index" in ModelRunnerOutput.__dataclass_fields__:  # vLLM 0.32
            arguments["req_id_to_index"] = {
                request_id: index for index, request_id in enumerate(arguments["req_ids"])
            }
        return ModelRunnerOutput(**arguments)


def run_requests(scheduler, worker, prompts, max_tokens, steps_in_flight=1):
    from vllm import SamplingParams
    from vllm.utils.hashing import sha256
    from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
    from vllm.v1.request import Request

    init_none_hash(sha256)
    hasher = get_request_block_hasher(BLOCK_SIZE, sha256)
    queue = RequestQueue(list(map(np.array, prompts)), BLOCK_SIZE)
    pending_steps, finished_count = [], 0
    for _ in range(10_000):
        while queue.ready:
            index = queue.ready.popleft()
            extra_args = {internals.SHARED_BLOCKS_KEY: queue.shared_blocks.get(index, ())}
            parameters = SamplingParams(max_tokens=max_tokens, extra_args=extra_args)
            scheduler.add_request(
                Request(
                    str(index),
                    prompts[index],
                    parameters,
                    None,
                    priority=index,
                    block_hasher=hasher,
                )
            )
        step = scheduler.schedule()
        pending_steps.append((step, worker.execute_step(scheduler, step)))
        if len(pending_steps) == steps_in_flight:
            for outputs in scheduler.update_from_output(*pending_steps.pop(0)).values():
                for output in outputs.outputs:
                    queue.mark_prefilled(int(output.request_id))
                    if output.finished:
                        finished_count += 1
        if finished_count == len(prompts):
            return
    pytest.fail(f"Only {finished_count} of {len(prompts)} requests finished.")


def test_scheduler_computes_shared_tokens_once(tiny_model):
    prompts = [[group] * 50 + [row, 1, 2] for group in (3, 4) for row in range(10, 30)]
    worker = SimulatedWorker()
    run_requests(create_scheduler(tiny_model, block_count=200), worker, prompts, max_tokens=1)
    assert worker.computed_token_count == 2 * 50 + 40 * 3


def test_scheduler_bounds_block_copies_per_step(tiny_model, monkeypatch):
    block_bytes = BLOCK_SIZE * 2 * 2 * 2 * 12 * 4
    monkeypatch.setattr(internals, "_MAX_COPIED_BYTES_PER_STEP", 5 * block_bytes)
    prompts, worker = [[3] * 20 + [row] for row in range(10, 30)], SimulatedWorker()
    run_requests(create_scheduler(tiny_model, block_count=200), worker, prompts, max_tokens=1)
    assert (worker.max_copy_count, worker.computed_token_count) == (5, 20 + 20)


@pytest.mark.parametrize("async_scheduling", [False, True])
@pytest.mark.parametrize("block_count", [9, 24, 400], ids=["one request", "preemption", "ample"])
def test_scheduler_gives_every_request_the_kv_cache_of_its_prefix(
    tiny_model, block_count, async_scheduling
):
    rng = random.Random(block_count)

    def generate_prompts(prefix, depth):
        prefix = prefix + [rng.randrange(1, 4) for _ in range(rng.randrange(1, 60))]
        children = (generate_prompts(prefix, depth - 1) for _ in range(5 if depth else 0))
        return [prefix, *(prompt for child in children for prompt in child)]

    scheduler = create_scheduler(tiny_model, block_count, async_scheduling)
    worker = SimulatedWorker()
    for max_tokens in (1, 5, 40):
        prompts = sorted(generate_prompts([], 2) * 2)
        run_requests(
            scheduler, worker, prompts, max_tokens, steps_in_flight=2 if async_scheduling else 1
        )
    assert worker.max_copy_count > 0
