"""Drives vLLM step by step with token IDs. hintmix detokenizes and applies the stop rules."""

import gc
import logging
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout, suppress
from itertools import count
from multiprocessing import active_children
from pathlib import Path
from typing import Any

import numpy as np

from hintmix.core.request import SamplingParams
from hintmix.engines.base import (
    Completion,
    CompletionStream,
    EngineRequest,
    make_logprob_completion,
)
from hintmix.engines.output import OutputTracker
from hintmix.engines.vllm import internals
from hintmix.engines.vllm.arguments import build_default_arguments
from hintmix.engines.vllm.compile_cache import acquire_cache_directory
from hintmix.engines.vllm.environment import (
    configure_compilers,
    import_vllm,
    set_worker_environment,
)
from hintmix.engines.vllm.limits import find_stop_token_ids, validate_temperature
from hintmix.engines.vllm.process import ProcessTree, hide_main_module
from hintmix.engines.vllm.request_queue import RequestQueue
from hintmix.errors import EngineDeadError, EngineError, format_error
from hintmix.models.checkpoint import Checkpoint
from hintmix.utils.hashing import hash_json

log = logging.getLogger(__name__)

# Requests submitted between two checks for output. The core runs while they are submitted.
_SUBMIT_BATCH_SIZE = 64
_FIRST_CHECK_TOKEN_ID = 100
# Above bfloat16's rounding, and far below the effect of a lost context.
_MAX_LOGPROB_ERROR = 0.3


class VllmEngine:
    """Implements `Engine` with `vllm.LLM`. `arguments` override its default arguments."""

    def __init__(self, checkpoint: Checkpoint, dtype: str, arguments: Mapping[str, Any]) -> None:
        configure_compilers()
        self._vllm = import_vllm()
        platform = internals.get_current_platform()
        self._request_api = internals.get_request_api()

        self._checkpoint = checkpoint
        self._stop_token_ids: dict[tuple[tuple[str, ...], bool], list[int]] = {}
        self._request_ids = map(str, count())
        defaults = build_default_arguments(
            checkpoint, is_cpu=platform.is_cpu(), is_cuda=platform.is_cuda_alike()
        )
        if "scheduler_cls" not in arguments and internals.supports_partial_blocks(
            self._vllm.__version__, platform, checkpoint.config
        ):
            # By priority, followers run right after their leader, while its blocks are cached.
            defaults |= {
                "scheduler_cls": internals.SCHEDULER_FACTORY,
                "scheduling_policy": "priority",
            }
        options = defaults | dict(arguments)
        if options.get("scheduler_cls") == "":  # TOML has no null.
            del options["scheduler_cls"]

        other_children = set(active_children())
        with (
            set_worker_environment(is_cpu=platform.is_cpu()),
            hide_main_module(),
            redirect_stdout(sys.stderr),
        ):
            self._llm = self._vllm.LLM(
                model=str(exclude_consolidated_weights(checkpoint.directory)),
                dtype=dtype,
                max_model_len=checkpoint.max_model_len,
                trust_remote_code=checkpoint.trust_remote_code,
                **options,
            )
        self.processes = ProcessTree(set(active_children()) - other_children)
        internals.watch_core_process(self._llm.llm_engine)
        vllm_config = internals.get_vllm_config(self._llm.llm_engine)
        self._block_size = internals.get_partial_block_size(vllm_config)
        try:
            self._check_partial_blocks()
        except BaseException:
            self.close()
            raise

    def generate(self, requests: Sequence[EngineRequest]) -> CompletionStream:
        """Yield each request's index and completion. Closing the generator aborts the rest."""
        validate_temperature(requests)
        engine = self._llm.llm_engine
        queue = RequestQueue([request.prompt_token_ids for request in requests], self._block_size)
        in_flight: dict[str, tuple[int, OutputTracker]] = {}
        try:
            while queue.ready or in_flight:
                for _ in range(min(_SUBMIT_BATCH_SIZE, len(queue.ready))):
                    index = queue.ready.popleft()
                    tracker = OutputTracker(requests[index], self._checkpoint)
                    in_flight[self._submit_request(index, tracker, queue)] = index, tracker
                if not queue.ready or internals.has_pending_output(engine):
                    yield from self._run_step(in_flight, queue)
        except internals.get_engine_dead_error() as error:
            in_flight.clear()
            raise EngineDeadError(
                f"vLLM died or was killed; its log is above. {format_error(error)}"
            ) from error
        finally:
            if in_flight:
                engine.abort_request(list(in_flight))

    def close(self) -> None:
        """Shut vLLM down, and wait for its processes to exit."""
        with self.processes.reap_on_exit():
            internals.shut_down_core(self._llm.llm_engine)
        self._llm = None
        gc.collect()

    def _check_partial_blocks(self) -> None:
        """Turn partial block sharing off unless a copied block reproduces the logprobs."""
        if not self._block_size:
            return
        # Of these equal requests, the first computes the prompt, and the others copy its block.
        length = min(self._block_size, self._checkpoint.max_model_len) - 1
        token_ids = np.arange(length, dtype=np.int32) + _FIRST_CHECK_TOKEN_ID
        request = EngineRequest(
            token_ids, SamplingParams(1), logprob_token_ids=tuple(token_ids[:16].tolist())
        )
        completions = sorted(self.generate([request] * 3))
        expected, *actual = (np.array(completion.logprobs) for _, completion in completions)
        if (error := np.abs(actual - expected).mean()) > _MAX_LOGPROB_ERROR:
            log.warning(
                "vLLM's logprobs change by %.2f on average after a partial block hit, above the "
                "limit of %.2f, so only full blocks are shared.",
                error,
                _MAX_LOGPROB_ERROR,
            )
            self._block_size = None

    def _run_step(
        self, in_flight: dict[str, tuple[int, OutputTracker]], queue: RequestQueue
    ) -> list[tuple[int, Completion]]:
        """Process one step's outputs, and return the requests that it finished."""
        engine = self._llm.llm_engine
        completions, aborted_ids = [], []
        for result in engine.step():
            index, tracker = in_flight[result.request_id]
            [output] = result.outputs
            if result.finished and not (
                output.finish_reason in ("stop", "length") and output.token_ids
            ):
                raise EngineError(
                    f"vLLM ended a request with finish_reason={output.finish_reason!r}."
                )
            completion: Completion | None
            if token_ids := tracker.request.logprob_token_ids:
                completion = make_logprob_completion(
                    output.logprobs[0][token_id].logprob for token_id in token_ids
                )
            else:
                completion = tracker.add_tokens(output.token_ids)
            queue.mark_prefilled(index)
            if completion:
                completions.append((result.request_id, completion))
                if not result.finished:
                    aborted_ids.append(result.request_id)
            elif result.finished:
                # A stop token need not decode to its stop string, as after invalid UTF-8 bytes.
                del in_flight[result.request_id]
                in_flight[self._submit_request(index, tracker, queue)] = index, tracker
        if aborted_ids:
            engine.abort_request(aborted_ids)
        finished = [(in_flight.pop(request_id)[0], result) for request_id, result in completions]
        for index, _ in finished:
            queue.mark_finished(index)
        return finished

    def _submit_request(self, index: int, tracker: OutputTracker, queue: RequestQueue) -> str:
        """Submit the tracker's prompt and any output so far, and return the request ID."""
        request, sampling_params = tracker.request, tracker.request.sampling_params
        shared_blocks = queue.shared_blocks.get(index)
        api = self._request_api
        needs_streaming = request.early_stop or sampling_params.stop or shared_blocks
        parameters = self._vllm.SamplingParams(
            max_tokens=sampling_params.max_tokens - len(tracker.token_ids),
            stop_token_ids=self._get_stop_token_ids(request),
            temperature=sampling_params.temperature,
            top_p=sampling_params.top_p,
            seed=request.seed if sampling_params.temperature else None,
            logprob_token_ids=list(request.logprob_token_ids) or None,
            detokenize=False,
            skip_clone=True,
            output_kind=api.delta_output_kind if needs_streaming else api.final_output_kind,
            extra_args={internals.SHARED_BLOCKS_KEY: sorted(shared_blocks)}
            if shared_blocks
            else None,
        )
        request_id = next(self._request_ids)
        prompt = api.make_prompt(request.prompt_token_ids.tolist() + tracker.token_ids)
        self._llm.llm_engine.add_request(request_id, prompt, parameters, priority=index)
        return request_id

    def _get_stop_token_ids(self, request: EngineRequest) -> list[int]:
        key = request.sampling_params.stop, request.keep_special_tokens
        if key not in self._stop_token_ids:
            self._stop_token_ids[key] = find_stop_token_ids(self._checkpoint, *key)
        return self._stop_token_ids[key]


def exclude_consolidated_weights(model_directory: Path) -> Path:
    """Return a directory with the model's files, but no `consolidated*` copy of its weights.

    Without a shard index, vLLM loads every safetensors file, even with `load_format="hf"`.
    """
    paths = list(model_directory.iterdir())
    required_paths = [path for path in paths if not path.name.startswith("consolidated")]
    if required_paths == paths or (model_directory / "model.safetensors.index.json").exists():
        return model_directory
    # The path is part of the key of vLLM's compile cache, so it must be the same on every start.
    link_directory = acquire_cache_directory() / "models" / hash_json(sorted(map(str, paths)))[:16]
    link_directory.mkdir(parents=True, exist_ok=True)
    for path in required_paths:
        with suppress(FileExistsError):
            (link_directory / path.name).symlink_to(path)
    return link_directory
