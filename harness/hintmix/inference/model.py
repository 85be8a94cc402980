"""The public `Model` class."""

import logging
from collections.abc import Coroutine, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, Self

from hintmix.core.request import parse_sampling_params
from hintmix.engines.base import Completion, Engine, EngineRequest
from hintmix.engines.registry import FINGERPRINT_KEYS, resolve_engine_spec
from hintmix.engines.spec import EngineSpec, GpuAllocation
from hintmix.errors import EngineDeadError, UsageError, format_error
from hintmix.inference.batcher import RequestBatch, RequestBatcher
from hintmix.inference.journal import Journal
from hintmix.inference.prediction import WARNING_DESCRIPTIONS, predict_texts
from hintmix.inference.prompt import Prompt, PromptInput
from hintmix.models.presets import find_preset
from hintmix.utils.progress import Progress

log = logging.getLogger(__name__)

MODEL_SETUP_KEYS = frozenset({*FINGERPRINT_KEYS, "context", "thinking"})
"""The keys that `Model.setup` may have."""


class Model:
    """A tokenizer and an engine. `load_model` creates one, and `with` or `close` frees it."""

    def __init__(self, name: str, spec: EngineSpec, source: str = "") -> None:
        self.name = name
        self.source = source
        """The preset, hub ID or path that it was opened with."""
        self.spec = spec
        self.checkpoint = spec.checkpoint
        self.fingerprint = spec.fingerprint
        self._engine: Engine | None = None
        self._load_error: EngineDeadError | None = None

    def __repr__(self) -> str:
        return f"Model({self.name!r}, {self.fingerprint['engine']}, {self.fingerprint['dtype']})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> NoReturn:
        # Hashing a user's metric pickles its closure, which must not copy weights and KV cache.
        raise TypeError("A Model cannot be pickled. Call load_model in each process.")

    def generate(
        self,
        prompts: Sequence[str],
        max_tokens: int = 64,
        stop: str | Sequence[str] = (),
        *,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int = 0,
        progress: bool = True,
    ) -> list[str]:
        """Return the continuation of each raw text.

        Args:
            prompts: The texts. No chat template is applied, and control tokens in them are
                tokenized as control tokens.
            max_tokens: Maximum number of tokens in a continuation.
            stop: Strings that end a continuation. They are not part of it.
            temperature: Sampling temperature. 0 is greedy decoding.
            top_p: Nucleus sampling threshold.
            seed: Seeds sampling, differently for each prompt.
            progress: Whether to show progress on standard error.
        """
        params = parse_sampling_params(
            stop, max_tokens=max_tokens, temperature=temperature, top_p=top_p
        )
        texts = list(prompts)
        if isinstance(prompts, str) or not all(isinstance(text, str) for text in texts):
            raise UsageError("prompts must be a list of strings, even for one prompt.")
        max_model_len = self.checkpoint.max_model_len
        first_seed = (seed << 32) % (1 << 63)  # Engines accept 63 bits.
        requests = []
        for index, token_ids in enumerate(self.checkpoint.tokenizer.encode_raw(texts)):
            if not 0 < len(token_ids) <= max_model_len - params.max_tokens:
                raise UsageError(
                    f"prompts[{index}] has {len(token_ids)} tokens. It needs at least one and, "
                    f"with max_tokens={max_tokens}, must fit the context length of {max_model_len}."
                )
            requests.append(EngineRequest(token_ids, params, first_seed + index))

        async def get_completions() -> list[Completion]:
            return await RequestBatch(self, "generating", requests)

        return [completion.text for completion in _run_without_cache(get_completions(), progress)]

    def predict(
        self, prompt: Prompt, inputs: Sequence[PromptInput], *, progress: bool = True
    ) -> list[str]:
        """Return a prediction for each input, made as for the prompt's test rows.

        Args:
            prompt: From `optimize` or `load_prompt`. Labels are spelled as in its data.
            inputs: Texts, or dicts with the prompt's `columns`.
            progress: Whether to show progress on standard error.
        """
        texts = prompt.format_inputs(inputs)
        predictions = _run_without_cache(predict_texts(self, prompt, texts), progress)
        for warning, description in WARNING_DESCRIPTIONS.items():
            if indices := [index for index, p in enumerate(predictions) if p.warning == warning]:
                log.warning(
                    "%d inputs %s. The first indices are %s.",
                    len(indices),
                    description,
                    indices[:10],
                )
        return [prediction.text for prediction in predictions]

    @property
    def setup(self) -> dict[str, Any]:
        """Everything about the model that a result depends on. It is hashed into cell IDs."""
        tokenizer = self.checkpoint.tokenizer
        thinking = [tokenizer.thinking, tokenizer.thinking_tokens, *tokenizer.thinking_tags]
        return {**self.fingerprint, "context": self.checkpoint.max_model_len, "thinking": thinking}

    @property
    def supports_logprobs(self) -> bool:
        return self.spec.supports_logprobs

    @property
    def is_loaded(self) -> bool:
        return self._engine is not None

    def load(self) -> Engine:
        """Return the engine, loading the weights if necessary. After a failure, raise it again."""
        if self._load_error:
            raise self._load_error
        if self._engine is None:
            try:
                self._engine = self.spec.start()
            except UsageError:
                raise
            except Exception as error:
                message = f"{self.name} failed to load: {format_error(error)}"
                self._load_error = EngineDeadError(message)
                raise self._load_error from error
        return self._engine

    def close(self) -> None:
        """Free the weights. Using the model again reloads them."""
        engine, self._engine, self._load_error = self._engine, None, None
        if engine:
            engine.close()


def _run_without_cache[T](coroutine: Coroutine[Any, Any, T], progress: bool) -> T:
    with Progress(progress) as display:
        return RequestBatcher(lambda _: Journal(), display).run(coroutine)


def open_model(
    name: str,
    engine: str,
    dtype: str,
    settings: Mapping[str, Any],
    allocation: GpuAllocation | None = None,
) -> Model:
    """Find and validate a model, without loading its weights."""
    display_name, preset = find_preset(name, settings)
    return Model(display_name, resolve_engine_spec(preset, engine, dtype, allocation), name)


def load_model(
    name: str | Path,
    engine: str = "auto",
    dtype: str = "auto",
    settings: Mapping[str, Any] | None = None,
) -> Model:
    """Load a model's tokenizer and weights, downloading them if necessary.

    Args:
        name: A preset, a Hugging Face ID or a directory.
        engine: `vllm`, `transformers`, `server`, or `auto`: vLLM if it is installed with a GPU.
        dtype: `float32`, `bfloat16`, `float16` or `auto`.
        settings: Model and engine settings, such as `{"vllm.tensor_parallel_size": 2}`.
    """
    model = open_model(str(name), engine, dtype, settings or {})
    model.load()
    return model
