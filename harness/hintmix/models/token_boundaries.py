"""Finds boundaries at which the parts of a text can be tokenized separately with the same IDs."""

import json
import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from hintmix.core.request import TokenIds

# A boundary is the start of a line that begins with a letter or a control token's alias.
_UP_TO_LAST_BOUNDARY = re.compile("(?s:.*)\n(?=[A-Za-z\ufdd2])")
_SEGMENT_SEPARATOR = re.compile("\n(?=[A-Za-z])")
_BOUNDARY = re.compile("\n[A-Za-z]")
# In pre-tokenizer patterns derived from GPT-2's, no word starts with a newline, and only one
# alternative has a lookahead.
_WORD_WITHOUT_NEWLINE = r"[^\r\n\p{L}\p{N}]?"
_KNOWN_LOOKAHEAD = r"\s+(?!\S)"


def find_last_boundary(text: str) -> int | None:
    """Return the index of the newline before the last boundary in `text`, or None."""
    match = _UP_TO_LAST_BOUNDARY.match(text)
    return match.end() - 1 if match else None


def encode_texts(tokenizer: Any, texts: Sequence[str], *, by_segment: bool) -> list[TokenIds]:
    """Return the token IDs of each text, with no special tokens added.

    With `by_segment`, which requires `supports_line_boundaries`, the texts are split before each
    line that starts with a letter, and a repeated segment, such as a demo, is tokenized only once.
    """
    if by_segment and (encoded := _encode_by_segment(tokenizer, texts)):
        return encoded
    encodings = tokenizer.encode_batch_fast(texts, add_special_tokens=False)
    return [np.array(encoding.ids, dtype=np.int32) for encoding in encodings]


def _encode_by_segment(tokenizer: Any, texts: Sequence[str]) -> list[TokenIds] | None:
    """Encode each unique segment once. Return None if too few repeat, or if a token spans two."""
    segment_lists = list(map(_SEGMENT_SEPARATOR.split, texts))
    # The segments by position in their text: first, middle, last, and the only one.
    unique_segments = (
        {segments[0] for segments in segment_lists if len(segments) > 1},
        set(chain.from_iterable(segments[1:-1] for segments in segment_lists)),
        {segments[-1] for segments in segment_lists if len(segments) > 1},
        {segments[0] for segments in segment_lists if len(segments) == 1},
    )
    if 2 * sum(map(len, chain(*unique_segments))) > sum(map(len, texts)):
        return None
    # A segment is tokenized after a newline and before a letter wherever it has such a neighbor,
    # and their tokens are then dropped.
    newline_ids = tokenizer.encode("\n", add_special_tokens=False).ids
    letter_ids = tokenizer.encode("\na", add_special_tokens=False).ids[len(newline_ids) :]
    contexts = ("", "\na"), ("\n", "\na"), ("\n", ""), ("", "")
    tables: list[dict[str, bytes]] = []
    for segments, (left_context, right_context) in zip(unique_segments, contexts, strict=True):
        left_ids = newline_ids if left_context else []
        right_ids = letter_ids if right_context else []
        padded = [left_context + segment + right_context for segment in segments]
        encodings = tokenizer.encode_batch_fast(padded, add_special_tokens=False)
        ids_by_segment = {}
        for segment, encoding in zip(segments, encodings, strict=True):
            ids = encoding.ids
            end = len(ids) - len(right_ids)
            if ids[: len(left_ids)] != left_ids or ids[end:] != right_ids:
                return None
            ids_by_segment[segment] = np.array(ids[len(left_ids) : end], dtype=np.int32).tobytes()
        tables.append(ids_by_segment)

    first_table, middle_table, last_table, single_table = tables

    def join_segments(segments: list[str]) -> bytes:
        if len(segments) == 1:
            return single_table[segments[0]]
        middle_ids = map(middle_table.__getitem__, segments[1:-1])
        return b"".join([first_table[segments[0]], *middle_ids, last_table[segments[-1]]])

    return [np.frombuffer(join_segments(segments), np.int32) for segments in segment_lists]


def supports_line_boundaries(tokenizer_json: str) -> bool:
    """Return whether the tokens of a line that starts with a letter are independent of prior text.

    The tokenizer must be BPE. It must either pre-tokenize a newline and a following letter into
    separate words, or have no token that contains both. Unrecognized configurations return False.
    """
    tokenizer_config = json.loads(tokenizer_json)
    model = tokenizer_config["model"]
    if model["type"] != "BPE" or model.get("dropout") or model.get("end_of_word_suffix"):
        return False
    for token in tokenizer_config["added_tokens"]:
        # With `lstrip`, a token absorbs the preceding newline.
        matched_text = "\n" + token["content"] if token["lstrip"] else token["content"]
        if _BOUNDARY.search(matched_text):
            return False
    normalizers = _list_steps(tokenizer_config["normalizer"], "normalizers")
    if not all(map(_is_per_character_normalizer, normalizers)):
        return False
    steps = _list_steps(tokenizer_config["pre_tokenizer"], "pretokenizers")
    if any(step["type"] == "ByteLevel" for step in steps):
        return all(map(_is_context_free, steps)) and any(map(_ends_words_at_newlines, steps))
    splits_only_at_spaces = all(
        step["type"] == "Metaspace" or _splits_at_spaces(step) for step in steps
    )
    return (
        splits_only_at_spaces
        and not model.get("ignore_merges")
        and not any(map(_BOUNDARY.search, model["vocab"]))
    )


def _list_steps(component: Any, sequence_key: str) -> list[dict[str, Any]]:
    """Return the steps of a tokenizer.json `component`: null, a single step or a `Sequence`."""
    return [] if component is None else component.get(sequence_key, [component])


def _is_per_character_normalizer(step: dict[str, Any]) -> bool:
    return step["type"] in ("NFC", "Prepend") or step.get("pattern") == {"String": " "}


def _splits_at_spaces(step: dict[str, Any]) -> bool:
    return step["type"] == "Split" and step["pattern"] == {"String": " "}


def _is_context_free(step: dict[str, Any]) -> bool:
    """Return whether a pre-tokenizer step has no prefix space, anchor or unknown lookaround."""
    if step["type"] != "Split":
        return step["type"] in ("ByteLevel", "Digits") and not step.get("add_prefix_space")
    pattern = step["pattern"].get("Regex", "").replace(_KNOWN_LOOKAHEAD, "")
    return _ends_words_at_newlines(step) and not re.search(
        r"\(\?[=!<]|(?<!\[)\^|\$|\\[bAZz]", pattern
    )


def _ends_words_at_newlines(step: dict[str, Any]) -> bool:
    if step["type"] == "ByteLevel":
        return bool(step.get("use_regex", True))
    return _WORD_WITHOUT_NEWLINE in step.get("pattern", {}).get("Regex", "")
