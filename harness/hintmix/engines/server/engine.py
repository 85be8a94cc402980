"""Sends requests to `vllm serve`, or any OpenAI-compatible /completions that accepts token IDs."""

import resource
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from queue import SimpleQueue
from threading import Thread
from typing import Any, Literal

from pydantic import AliasChoices, AliasPath, BaseModel, Field, NonNegativeInt

from hintmix.core.request import SamplingParams
from hintmix.engines.base import (
    Completion,
    CompletionStream,
    EngineRequest,
    make_logprob_completion,
)
from hintmix.engines.output import OutputTracker
from hintmix.engines.server.http_client import HttpClient, RequestTimeoutError
from hintmix.engines.vllm.limits import MAX_STOP_STRINGS, validate_temperature
from hintmix.errors import EngineDeadError, EngineError, UsageError, make_unknown_name_error
from hintmix.models.checkpoint import Checkpoint
from hintmix.models.config import ServerSettings

# vLLM runs up to 1,024 sequences at once. Other servers may have only a few slots.
_BATCHING_SERVERS = ("vllm", "sglang")
_BATCHING_CONCURRENCY = 1024
_DEFAULT_CONCURRENCY = 64
# File descriptors for everything but the connections.
_RESERVED_FILE_COUNT = 128


class ModelCard(BaseModel):
    """One entry of the server's /models response."""

    id: str
    root: str | None = None
    owned_by: str | None = None
    """Identifies the server software: `vllm`, `sglang`, `llamacpp`, or any other value."""
    max_model_len: int | None = Field(
        None, validation_alias=AliasChoices("max_model_len", AliasPath("meta", "n_ctx"))
    )

    @property
    def fingerprint(self) -> dict[str, Any]:
        """The fields that outputs depend on. They are hashed into the journal's name."""
        fingerprint = self.model_dump(exclude={"max_model_len"})
        # hintmix 0.2 did not override these servers' sampling defaults. This key invalidates the
        # journals that it wrote.
        if self.owned_by in ("llamacpp", "sglang"):
            fingerprint["sampling"] = "plain"
        return fingerprint


class _ModelListResponse(BaseModel):
    data: list[ModelCard]


class _CompletionResponse(BaseModel):
    text: str = Field(validation_alias=AliasPath("choices", 0, "text"))
    finish_reason: Literal["stop", "length"] = Field(
        validation_alias=AliasPath("choices", 0, "finish_reason")
    )
    token_count: NonNegativeInt = Field(validation_alias=AliasPath("usage", "completion_tokens"))


class _TokenIdsResponse(BaseModel):
    token_ids: list[NonNegativeInt] = Field(validation_alias=AliasPath("choices", 0, "token_ids"))


class _LogprobResponse(BaseModel):
    logprobs: dict[str, float] = Field(
        validation_alias=AliasPath("choices", 0, "logprobs", "top_logprobs", 0)
    )


class ServerEngine:
    """Implements `Engine` with one HTTP request, on its own thread, for each `EngineRequest`."""

    def __init__(self, model_name: str, settings: ServerSettings, checkpoint: Checkpoint) -> None:
        """Look up `settings.model` on the server, or `model_name` if that is not set."""
        self._settings, self._checkpoint = settings, checkpoint
        self._client = HttpClient(settings, settings.concurrency or _BATCHING_CONCURRENCY)
        self._eos_token_ids = sorted(checkpoint.eos_token_ids)
        self._reasoning_end_tag = checkpoint.tokenizer.thinking_tags[1]
        self.card = self._fetch_model_card(settings.model or model_name)
        is_batching = self.card.owned_by in _BATCHING_SERVERS
        default_concurrency = _BATCHING_CONCURRENCY if is_batching else _DEFAULT_CONCURRENCY
        self.concurrency = _reserve_connections(settings.concurrency or default_concurrency)

    def generate(self, requests: Sequence[EngineRequest]) -> CompletionStream:
        """Yield each request's index and completion, with at most `concurrency` in flight."""
        if self.card.owned_by == "vllm":
            validate_temperature(requests)
        results: SimpleQueue[tuple[int, Completion | Exception]] = SimpleQueue()

        def run_request(index: int, request: EngineRequest) -> None:
            try:
                results.put((index, self._fetch_completion(request)))
            except Exception as error:
                results.put((index, error))

        unsent_requests, in_flight_count = enumerate(requests), 0
        failure: Exception | None = None
        while True:
            # After a failure nothing more is sent, but the requests in flight are still yielded.
            send_count = 0 if failure else self.concurrency - in_flight_count
            for index, request in islice(unsent_requests, send_count):
                # A thread pool would block Ctrl-C for as long as the server does not respond.
                Thread(target=run_request, args=(index, request), daemon=True).start()
                in_flight_count += 1
            if not in_flight_count:
                break
            index, result = results.get()
            in_flight_count -= 1
            if isinstance(result, Exception):
                failure = result
            else:
                yield index, result
        if isinstance(failure, RequestTimeoutError) and not self._is_responsive(requests[0]):
            raise EngineDeadError(str(failure))
        if failure:
            raise failure

    def close(self) -> None:
        """Close the connections. The server keeps running."""
        self._client.close()

    def _is_responsive(self, request: EngineRequest) -> bool:
        """Return whether the server can generate one token after the first token of `request`."""
        probe = EngineRequest(request.prompt_token_ids[:1], SamplingParams(max_tokens=1))
        try:
            self._fetch_completion(probe)
        except EngineError:
            return False
        return True

    def _fetch_model_card(self, model_name: str) -> ModelCard:
        try:
            response = self._client.request_json("models", _ModelListResponse)
        except EngineError as error:
            raise UsageError(
                f"Cannot list the models at {self._settings.url} ({error}). Start the server, "
                "pass --set server.url=URL, or set HINTMIX_API_KEY if it needs a key."
            ) from None
        cards_by_id = {card.id: card for card in response.data}
        if model_name not in cards_by_id:
            name_error = make_unknown_name_error("model on the server", model_name, cards_by_id)
            raise UsageError(f"{name_error} Select one with --set server.model=NAME.")
        return cards_by_id[model_name]

    def _fetch_completion(self, request: EngineRequest) -> Completion:
        sampling_params = request.sampling_params
        body = {
            "model": self.card.id,
            "prompt": request.prompt_token_ids.tolist(),
            "max_tokens": sampling_params.max_tokens,
            "temperature": sampling_params.temperature,
            "top_p": sampling_params.top_p,
            "presence_penalty": 0,
            "frequency_penalty": 0,
            "stop": list(sampling_params.stop) or None,
            "seed": request.seed if sampling_params.temperature else None,
        } | self._build_extra_body(request)
        if request.logprob_token_ids:
            return self._fetch_logprobs(request.logprob_token_ids, body)
        if self.card.owned_by == "vllm" and len(sampling_params.stop) > MAX_STOP_STRINGS:
            return self._fetch_with_local_stops(request, body)
        response = self._client.request_json("completions", _CompletionResponse, body)
        text = response.text.encode(errors="replace").decode()  # It may end in a lone surrogate.
        return Completion(text, response.token_count, truncated=response.finish_reason == "length")

    def _fetch_with_local_stops(self, request: EngineRequest, body: dict[str, Any]) -> Completion:
        """Send as many stop strings as vLLM accepts, and apply all of them to its token IDs."""
        stops = request.sampling_params.stop
        overrides = {"stop": stops[:MAX_STOP_STRINGS], "return_token_ids": True}
        response = self._client.request_json("completions", _TokenIdsResponse, body | overrides)
        tracker = OutputTracker(request._replace(early_stop=None), self._checkpoint)
        if completion := tracker.add_tokens(response.token_ids):
            return completion
        raise EngineError(
            f"The server stopped after {len(response.token_ids)} tokens, before "
            f"max_tokens={request.sampling_params.max_tokens}, an EOS token or any of stop={stops}."
        )

    def _fetch_logprobs(self, token_ids: Sequence[int], body: dict[str, Any]) -> Completion:
        overrides = {
            "logprobs": 1,
            "logprob_token_ids": token_ids,
            "return_tokens_as_token_ids": True,
        }
        response = self._client.request_json("completions", _LogprobResponse, body | overrides)
        try:
            logprobs = [response.logprobs[f"token_id:{token_id}"] for token_id in token_ids]
        except KeyError as error:
            raise EngineError(
                f"The server ignored logprob_token_ids: its response has no logprob for {error}. "
                "Upgrade vLLM on the server."
            ) from None
        return make_logprob_completion(logprobs)

    def _build_extra_body(self, request: EngineRequest) -> dict[str, Any]:
        """Return the fields outside the OpenAI API that this server needs.

        A server takes any omitted sampling parameter from its defaults or the checkpoint's.
        """
        token_fields = {
            "stop_token_ids": self._eos_token_ids,
            "skip_special_tokens": not request.keep_special_tokens,
        }
        match self.card.owned_by:
            case "vllm":
                sampling_fields = {"top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0}
                return sampling_fields | token_fields | {"spaces_between_special_tokens": False}
            case "sglang":
                return {"top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0} | token_fields
            case "llamacpp":
                preserved_tokens = [self._reasoning_end_tag] if request.keep_special_tokens else []
                return {
                    "top_k": 0,
                    "min_p": 0.0,
                    "repeat_penalty": 1.0,
                    "preserved_tokens": preserved_tokens,
                    # llama.cpp's seeds have 32 bits, and 0xFFFFFFFF selects a random seed.
                    "seed": ((request.seed >> 32) * 0x9E3779B1 + request.seed) % 0xFFFF_FFFF,
                }
        return {}


def _reserve_connections(count: int) -> int:
    """Raise the open file limit for `count` sockets, and return how many the limit allows."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    required_limit = count + _RESERVED_FILE_COUNT
    if soft_limit == resource.RLIM_INFINITY or soft_limit >= required_limit:
        return count
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (required_limit, hard_limit))
        return count
    return max(1, soft_limit - _RESERVED_FILE_COUNT)
