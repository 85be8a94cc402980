"""The settings of a model and of each engine."""

from math import prod
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from hintmix.errors import UsageError
from hintmix.utils.config import StrictModel

DTYPES = ("auto", "float32", "bfloat16", "float16")
DEFAULT_MAX_MODEL_LEN = 16_384
_PARALLEL_SIZE_KEYS = ("tensor_parallel_size", "pipeline_parallel_size")


class ModelSettings(StrictModel):
    """The `model.*` settings, which apply to every engine."""

    revision: str | None = Field(None, description="Branch, tag or commit on the Hugging Face hub.")
    context: int | None = Field(
        None,
        ge=2,
        description="Maximum number of tokens in a prompt and its output. "
        f"Default: the model's context length, up to {DEFAULT_MAX_MODEL_LEN:,}.",
    )
    thinking: bool = Field(
        False, description="Enable reasoning before the answer, for a model where it is optional."
    )
    thinking_tokens: int = Field(2048, ge=1, description="Maximum number of reasoning tokens.")
    thinking_tags: tuple[
        Annotated[str, Field(min_length=1)], Annotated[str, Field(min_length=1)]
    ] = Field(("<think>", "</think>"), description="Start and end tags of the reasoning block.")
    trust_remote_code: bool = Field(False, description="Run the model's custom Python code.")


class TransformersSettings(StrictModel):
    """The `transformers.*` settings."""

    device: str = Field("auto", description="`auto`, `cpu`, `cuda`, `cuda:N` or `mps`.")
    batch_tokens: int | None = Field(
        None,
        ge=1,
        description="Maximum number of tokens per forward pass. Default: 768 on a CPU, else 8,192.",
    )
    cache_gb: float | None = Field(
        None,
        gt=0,
        description="KV cache size in GB. Default: 60% of free memory on CUDA, else 2.",
    )
    attention_backend: Literal["auto", "triton", "cpu", "torch"] = Field(
        "auto", description="`auto`, `triton`, `cpu`, or `torch` for the portable fallback."
    )
    cuda_graphs: bool = Field(True, description="Replay CUDA graphs for small forward passes.")


class ServerSettings(StrictModel):
    """The `server.*` settings."""

    url: str = Field(
        "http://127.0.0.1:8000/v1", description="Base URL of the OpenAI-compatible API."
    )
    model: str | None = Field(
        None, description="The model's name on the server, if it differs from `--model`."
    )
    concurrency: int | None = Field(
        None,
        ge=1,
        le=4096,
        description="Maximum number of requests in flight. Default: 1,024 for vLLM or SGLang, "
        "else 64.",
    )
    retries: int = Field(
        6, ge=0, le=100, description="Maximum number of retries after a timeout, 429 or 5xx."
    )
    timeout: float = Field(600, gt=0, le=86_400, description="Timeout per request, in seconds.")

    @field_validator("url")
    @classmethod
    def _normalize_url(cls, url: str) -> str:
        parts = urlsplit(url)
        # Settings are stored in run directories, which users share. Do not echo this URL.
        if "@" in url or parts.query:
            raise UsageError(
                "The URL must not contain credentials or a query string. "
                "Put the API key in HINTMIX_API_KEY."
            )
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise UsageError(f"Expected a URL such as http://127.0.0.1:8000/v1, got {url!r}.")
        return url.rstrip("/") + ("" if parts.path.strip("/") else "/v1")


class EngineSettings(StrictModel):
    """The settings sections that configure a model and its engine."""

    model: ModelSettings = ModelSettings()
    transformers: TransformersSettings = TransformersSettings()
    vllm: dict[str, Any] = Field(
        {}, description="Any argument of `vllm.LLM`, except an access token."
    )
    server: ServerSettings = ServerSettings()

    @field_validator("vllm")
    @classmethod
    def _reject_hf_token(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        if isinstance(arguments.get("hf_token"), str):
            raise UsageError(
                "hf_token would be stored in the run directory with the other settings. "
                "Put the token in HF_TOKEN instead."
            )
        return arguments

    def get_requested_gpu_count(self) -> int | None:
        """Return vLLM's tensor times pipeline parallel size, or None if neither is set."""
        sizes = {key: self.vllm[key] for key in _PARALLEL_SIZE_KEYS if key in self.vllm}
        for key, size in sizes.items():
            if not isinstance(size, int) or size < 1:
                raise UsageError(f"vllm.{key} must be a positive integer, got {size!r}.")
        return prod(sizes.values()) if sizes else None
