"""Embeds texts with sentence-transformers."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np
from pydantic import ValidationError

from hintmix.core.vectors import Embedding
from hintmix.errors import UsageError, format_error
from hintmix.models import hub
from hintmix.models.checkpoint import SAFE_LOADING_KWARGS, disable_progress_bars
from hintmix.utils.config import format_validation_error, parse_json
from hintmix.utils.hashing import hash_json

log = logging.getLogger(__name__)


@dataclass
class _EncoderModuleConfig:
    """An entry in the modules.json of a sentence-transformers model."""

    type: str


class Encoder:
    """A sentence-transformers model, named by a Hugging Face ID or a directory."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._directory = hub.resolve_model_directory(name)
        # Without modules.json, sentence-transformers would guess the pooling mode.
        if not (self._directory / "modules.json").is_file():
            hub.complete_snapshot(name, self._directory)
        _validate_no_custom_code(name, self._directory)
        self.hash = hub.hash_weights(self._directory)
        self._has_warned_of_truncation = False
        # Cache entire batches, not single texts: a vector's low-order bits depend on its batch,
        # and a cell's result must not depend on which cells ran before it.
        self._embed_batch_cached = lru_cache(maxsize=64)(self._embed_batch)

    def embed(self, texts: Sequence[str]) -> Embedding:
        """Return unit-length vectors for `texts`, caching the result for an identical call."""
        return self._embed_batch_cached(tuple(texts))

    def embed_uncached(self, texts: Sequence[str]) -> Embedding:
        """Embed `texts` without caching, for inputs that do not recur and would only use memory."""
        return self._embed_batch(tuple(texts))

    @cached_property
    def _model(self) -> Any:
        from sentence_transformers import SentenceTransformer

        try:
            with disable_progress_bars():
                return SentenceTransformer(
                    str(self._directory),
                    local_files_only=True,
                    model_kwargs=dict(SAFE_LOADING_KWARGS),
                )
        except (OSError, ValueError, LookupError, UnpicklingError) as error:
            raise UsageError(
                f"Cannot load the encoder {self._name}: {format_error(error)}"
            ) from None

    def _embed_batch(self, texts: tuple[str, ...]) -> Embedding:
        vectors = self._model.encode(
            list(texts), normalize_embeddings=True, show_progress_bar=False
        )
        self._warn_if_truncated(texts)
        return Embedding(np.asarray(vectors, dtype=np.float32), hash_json([self.hash, texts]))

    def _warn_if_truncated(self, texts: Sequence[str]) -> None:
        max_token_count = self._model.max_seq_length
        longest_text = max(texts, key=len)
        if self._has_warned_of_truncation or not max_token_count:
            return
        if len(longest_text) < max_token_count:
            return
        if len(self._model.tokenizer(longest_text, verbose=False)["input_ids"]) > max_token_count:
            self._has_warned_of_truncation = True
            log.warning(
                "The encoder %s truncates texts to %d tokens, so longer inputs are clustered and "
                "routed by that prefix. The language model still receives the full input.",
                self._name,
                max_token_count,
            )


def _validate_no_custom_code(name: str, directory: Path) -> None:
    """Reject an encoder that imports custom modules: an untrusted prompt.json can name any."""
    for path in directory.glob("modules.json"):
        try:
            modules = parse_json(list[_EncoderModuleConfig], path.read_bytes())
        except ValidationError as error:
            raise UsageError(f"{path}: {format_validation_error(error)}") from None
        for module in modules:
            if not module.type.startswith("sentence_transformers."):
                raise UsageError(
                    f"The encoder {name} requires custom Python code ({module.type!r} in "
                    "modules.json), which hintmix does not run. Choose another encoder."
                )


@cache
def load_encoder(name: str) -> Encoder:
    """Return the cached encoder for `name`. Its files are resolved now; its weights load lazily."""
    return Encoder(name)
