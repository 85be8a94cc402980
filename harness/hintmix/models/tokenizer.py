"""Encodes rendered prompts as the token IDs that every engine receives, and decodes outputs."""

import re
import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from hintmix.core.request import RenderedPrompt, TokenIds
from hintmix.errors import UsageError
from hintmix.models import token_boundaries
from hintmix.models.chat_template import ChatTemplate
from hintmix.models.config import ModelSettings
from hintmix.utils.hashing import hash_json

_MARKUP_TOKEN = re.compile(r"<.+>|\[.+\]")
# The size of the suffix cache is measured in tokens, plus a fixed overhead per entry.
_MAX_SUFFIX_CACHE_SIZE = 10_000_000
_SUFFIX_CACHE_ENTRY_OVERHEAD = 50


class PromptTokenizer:
    """A tokenizer in which only the chat template can produce control tokens.

    The same characters in user text are encoded as ordinary text. To distinguish the two in a
    single call, a copy of the tokenizer ignores the control tokens' names and recognizes each by a
    random alias, which is substituted only into template text.
    """

    def __init__(self, tokenizer: Any, settings: ModelSettings) -> None:
        from tokenizers import Tokenizer

        if not hasattr(tokenizer, "backend_tokenizer"):
            raise UsageError(
                f"{type(tokenizer).__name__} is not a fast tokenizer. "
                "Use a model that has a tokenizer.json."
            )
        self.chat_template = ChatTemplate(tokenizer, settings) if tokenizer.chat_template else None
        self.thinking = settings.thinking
        self.thinking_tags = (
            self.chat_template.thinking_tags if self.chat_template else settings.thinking_tags
        )
        self.thinking_tokens = settings.thinking_tokens
        tokenizer_json = tokenizer.backend_tokenizer.to_str()
        template_source = self.chat_template.source if self.chat_template else ""
        self.hash = hash_json([tokenizer_json, template_source])
        end_tag = self.thinking_tags[1]
        if (
            self.thinking
            and end_tag not in template_source
            and end_tag not in tokenizer.get_added_vocab()
        ):
            raise UsageError(
                f"model.thinking is true, but {end_tag} is not in the chat template or added "
                f"tokens of {tokenizer.name_or_path}. Set model.thinking=false for this model, or "
                "set model.thinking_tags."
            )

        self._base_tokenizer = tokenizer.backend_tokenizer
        self._aliased_tokenizer = Tokenizer.from_str(tokenizer_json)
        for backend in (self._base_tokenizer, self._aliased_tokenizer):
            backend.no_truncation()
            backend.no_padding()
        nonce = secrets.token_hex(8)
        self._register_aliases(template_source, nonce)
        self._aliased_text_cache: dict[str, str] = {}
        self.input_placeholder = f"\ufdd3{nonce}\ufdd3"
        """Marks the position of the input in a prompt for `encode_with_inputs`."""

        self._supports_line_boundaries = token_boundaries.supports_line_boundaries(tokenizer_json)
        self._newline_token_count = len(self._base_tokenizer.encode("\n", add_special_tokens=False))
        self._suffix_cache: dict[tuple[str, str], dict[str, TokenIds]] = {}
        self._suffix_cache_size = 0
        self._token_count_cache: dict[RenderedPrompt, int] = {}

        letter_ids = self._base_tokenizer.encode("a", add_special_tokens=False).ids
        ids_with_special_tokens = self._base_tokenizer.encode("a").ids
        letter_position = ids_with_special_tokens.index(letter_ids[0])
        self._bos_token_ids = ids_with_special_tokens[:letter_position]
        # Decoders drop a leading space, so a continuation is decoded after a one-letter prefix.
        self._decode_prefix_ids = letter_ids
        self._decode_prefix_length = len(self._base_tokenizer.decode(letter_ids))

    def _register_aliases(self, template_source: str, nonce: str) -> None:
        """Make `_aliased_tokenizer` recognize control tokens only by aliases containing `nonce`."""
        from tokenizers import AddedToken

        control_tokens = {
            token_id: token
            for token_id, token in self._base_tokenizer.get_added_tokens_decoder().items()
            if token.special
            or token.content in self.thinking_tags
            or (_MARKUP_TOKEN.fullmatch(token.content) and token.content in template_source)
        }
        self._aliases = {
            token.content: f"\ufdd2{nonce}:{token_id}:"
            for token_id, token in control_tokens.items()
        }
        backend = self._aliased_tokenizer
        backend.add_special_tokens([token.content for token in control_tokens.values()])
        backend.encode_special_tokens = True
        backend.add_tokens(
            [
                AddedToken(
                    self._aliases[token.content],
                    lstrip=token.lstrip,
                    rstrip=token.rstrip,
                    normalized=False,
                )
                for token in control_tokens.values()
            ]
        )
        # Maps each token ID of `_aliased_tokenizer` to the model's token ID.
        self._model_token_ids = np.arange(max(backend.get_vocab().values()) + 1, dtype=np.int32)
        for token_id, token in control_tokens.items():
            self._model_token_ids[backend.token_to_id(self._aliases[token.content])] = token_id
        names_longest_first = sorted(self._aliases, key=len, reverse=True)
        # "(?!)" never matches, for a tokenizer without control tokens.
        self._control_token_pattern = re.compile(
            "|".join(map(re.escape, names_longest_first)) or "(?!)"
        )

    def starts_with_reasoning(self, prompt: RenderedPrompt) -> bool:
        """Return whether the chat template opens a reasoning block at the end of `prompt`."""
        return bool(prompt.messages and self.chat_template and self.chat_template.opens_reasoning)

    def encode(
        self, prompts: Sequence[RenderedPrompt], reasonings: Sequence[str | None] | None = None
    ) -> list[TokenIds]:
        """Return the token IDs of each prompt.

        Where the corresponding entry of `reasonings` is not None, it is included as a closed
        reasoning block.
        """
        texts = map(self._serialize_prompt, prompts, reasonings or [None] * len(prompts))
        return self._encode(prompts, list(texts))

    def count_tokens(self, prompt: RenderedPrompt) -> int:
        """Return the token count of `prompt`, cached because every cell checks the same prompts."""
        if prompt not in self._token_count_cache:
            self._token_count_cache[prompt] = len(self.encode([prompt])[0])
        return self._token_count_cache[prompt]

    def encode_with_inputs(self, prompt: RenderedPrompt, texts: Sequence[str]) -> list[TokenIds]:
        """Return the token IDs of `prompt` with each of `texts` replacing `input_placeholder`.

        If the tokenizer supports line boundaries, the prefix before the input's line is tokenized
        only once, and each suffix once for all prompts that share it.
        """
        serialized = self._serialize_prompt(prompt, reasoning=None)
        before_input, _, after_input = serialized.partition(self.input_placeholder)
        boundary = None
        if self._supports_line_boundaries and len(texts) > 1:
            boundary = token_boundaries.find_last_boundary(before_input)
        if boundary is not None:
            # The full encoding of the first input yields the prefix, and verifies the boundary.
            [first_ids] = self._encode([prompt], [before_input + texts[0] + after_input])
            suffixes = self._encode_suffixes(before_input[boundary:], texts, after_input)
            prefix_ids = first_ids[: len(first_ids) - len(suffixes[0])]
            if np.array_equal(first_ids[len(prefix_ids) :], suffixes[0]):
                return [np.concatenate((prefix_ids, suffix_ids)) for suffix_ids in suffixes]
        full_texts = [before_input + text + after_input for text in texts]
        return self._encode([prompt] * len(texts), full_texts)

    def encode_for_reasoning(self, prompts: Sequence[RenderedPrompt]) -> list[TokenIds]:
        """Return the token IDs of each prompt up to the start of an open reasoning block."""
        texts = [self._serialize_until_reasoning(prompt) for prompt in prompts]
        return self._encode(prompts, texts)

    def encode_raw(self, texts: Sequence[str]) -> list[TokenIds]:
        """Encode `texts` with the unmodified tokenizer, which recognizes control tokens in them.

        The BOS tokens are prepended to each text that does not already start with them.
        """
        bos_token_ids = self._bos_token_ids
        sequences = token_boundaries.encode_texts(
            self._base_tokenizer, texts, by_segment=self._supports_line_boundaries
        )
        if not bos_token_ids:
            return sequences
        bos_array = np.array(bos_token_ids, dtype=np.int32)
        return [
            token_ids
            if token_ids[: len(bos_token_ids)].tolist() == bos_token_ids
            else np.concatenate([bos_array, token_ids])
            for token_ids in sequences
        ]

    def decode(self, token_ids: Sequence[int], keep_special_tokens: bool = False) -> str:
        """Return the text that the generated `token_ids` append to a prompt."""
        text = self._base_tokenizer.decode(
            [*self._decode_prefix_ids, *token_ids], skip_special_tokens=not keep_special_tokens
        )
        return text[self._decode_prefix_length :]

    def decode_vocabulary(self, keep_special_tokens: bool = False) -> list[str]:
        """Return `decode([token_id])` for every token ID, in order."""
        vocab_size = self._base_tokenizer.get_vocab_size()
        sequences = [[*self._decode_prefix_ids, token_id] for token_id in range(vocab_size)]
        texts = self._base_tokenizer.decode_batch(
            sequences, skip_special_tokens=not keep_special_tokens
        )
        return [text[self._decode_prefix_length :] for text in texts]

    def _encode(self, prompts: Sequence[RenderedPrompt], texts: list[str]) -> list[TokenIds]:
        """Encode `texts`, which are the serialized `prompts` with aliased control tokens."""
        encodings = self._aliased_tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        # A chat template emits the BOS token itself if the model needs one.
        return [
            self._model_token_ids[
                encoding.ids if prompt.messages else self._bos_token_ids + encoding.ids
            ]
            for prompt, encoding in zip(prompts, encodings, strict=True)
        ]

    def _encode_suffixes(
        self, before_input: str, texts: Sequence[str], after_input: str
    ) -> list[TokenIds]:
        """Encode `before_input + text + after_input` for each of `texts`, with caching.

        `before_input` starts with a newline, which is only context: its tokens are dropped.
        """
        if self._suffix_cache_size > _MAX_SUFFIX_CACHE_SIZE:
            self._suffix_cache, self._suffix_cache_size = {}, 0
        ids_by_text = self._suffix_cache.setdefault((before_input, after_input), {})
        if uncached_texts := [text for text in texts if text not in ids_by_text]:
            suffixes = [before_input + text + after_input for text in uncached_texts]
            encodings = self._aliased_tokenizer.encode_batch_fast(
                suffixes, add_special_tokens=False
            )
            for text, encoding in zip(uncached_texts, encodings, strict=True):
                ids_by_text[text] = self._model_token_ids[encoding.ids[self._newline_token_count :]]
                self._suffix_cache_size += len(ids_by_text[text]) + _SUFFIX_CACHE_ENTRY_OVERHEAD
        return [ids_by_text[text] for text in texts]

    def _serialize_prompt(self, prompt: RenderedPrompt, reasoning: str | None) -> str:
        if reasoning is None:
            return self._serialize_messages(prompt) + prompt.assistant_prefix
        separator = self.chat_template.answer_separator if self.chat_template else "\n\n"
        reasoning_end = self._alias_control_tokens(self.thinking_tags[1] + separator)
        answer_prefix = prompt.assistant_prefix if prompt.messages else ""
        return f"{self._serialize_until_reasoning(prompt)}{reasoning}{reasoning_end}{answer_prefix}"

    def _serialize_until_reasoning(self, prompt: RenderedPrompt) -> str:
        # Without messages, `assistant_prefix` is the entire prompt, so it precedes the reasoning.
        text = self._serialize_messages(prompt) if prompt.messages else prompt.assistant_prefix
        if self.starts_with_reasoning(prompt):
            return text
        return f"{text}{self._alias_control_tokens(self.thinking_tags[0])}\n"

    def _serialize_messages(self, prompt: RenderedPrompt) -> str:
        if not prompt.messages:
            return ""
        if not self.chat_template:
            raise UsageError("The model has no chat template. Use the `completion` framing.")
        segments, contents = self.chat_template.render(prompt.messages)
        return "".join(
            self._alias_control_tokens(segment) + content
            for segment, content in zip(segments, [*contents, ""], strict=True)
        )

    def _alias_control_tokens(self, template_text: str) -> str:
        """Replace the control tokens in `template_text` with aliases. Never pass user text."""
        if template_text not in self._aliased_text_cache:
            self._aliased_text_cache[template_text] = self._control_token_pattern.sub(
                lambda match: self._aliases[match[0]], template_text
            )
        return self._aliased_text_cache[template_text]
