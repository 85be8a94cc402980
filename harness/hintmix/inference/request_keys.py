"""The keys under which the journal stores completions. They must not change between releases.

Every field of `EngineRequest` and `SamplingParams` is hashed, unless `_SPECIAL_FIELDS` lists it.
A new field is hashed only when it differs from its default, which keeps existing keys valid.
"""

from collections.abc import Iterable
from dataclasses import fields
from functools import lru_cache
from hashlib import blake2b
from operator import attrgetter
from typing import Any

from hintmix.engines.base import EngineRequest

HASH_LENGTH = 32
"""The number of hexadecimal digits at the start of a key."""
_CHUNK_BYTES = 256

# `compute_request_keys` handles the first three. A draft never changes the completion.
_SPECIAL_FIELDS = ("prompt_token_ids", "seed", "early_stop", "draft_token_ids")
_HASHED_FIELDS = tuple(name for name in EngineRequest._fields if name not in _SPECIAL_FIELDS)
_get_hashed_values = attrgetter(*_HASHED_FIELDS)


def compute_request_keys(requests: Iterable[EngineRequest]) -> list[str]:
    """Return each request's hash, followed by the name of its early-stop condition if it has one.

    Most of the prefix that a request shares with the previous request is not hashed again.
    """
    keys = []
    previous_settings = None
    # Prefixes of the previous request's tokens, shortest first, each with the hash state after it.
    prefixes: list[tuple[bytes, blake2b]] = []
    for request in requests:
        seed = request.seed if request.sampling_params.temperature else 0
        settings = seed, _get_hashed_values(request)
        if settings != previous_settings:
            previous_settings, prefixes = settings, [(b"", _hash_settings(*settings))]
        data = request.prompt_token_ids.tobytes()
        while not data.startswith(prefixes[-1][0]):
            prefixes.pop()
        prefix, prefix_hasher = prefixes[-1]
        offset, hasher = len(prefix), prefix_hasher.copy()
        # Each step covers half of the remainder, so a request saves O(log n) states.
        while (step := (len(data) - offset) // (2 * _CHUNK_BYTES) * _CHUNK_BYTES) > 0:
            hasher.update(data[offset : offset + step])
            offset += step
            prefixes.append((data[:offset], hasher.copy()))
        hasher.update(data[offset:])
        key = hasher.hexdigest()
        keys.append(key + request.early_stop.name if request.early_stop else key)
    return keys


@lru_cache(maxsize=1024)
def _hash_settings(seed: int, hashed_values: tuple[Any, ...]) -> blake2b:
    values = dict(zip(_HASHED_FIELDS, hashed_values, strict=True))
    params = values.pop("sampling_params")
    values |= {field.name: getattr(params, field.name) for field in fields(params)}
    defaults = EngineRequest._field_defaults | {f.name: f.default for f in fields(params)}

    # The fields of journal format 2 are encoded by position.
    sampling = float(values.pop("temperature")), float(values.pop("top_p")), seed
    limits = values.pop("max_tokens"), values.pop("stop")
    text = ascii((*limits, sampling, values.pop("keep_special_tokens")))
    if logprob_token_ids := values.pop("logprob_token_ids"):
        text += ascii(logprob_token_ids)
    text += "".join(ascii(item) for item in sorted(values.items()) if item[1] != defaults[item[0]])
    return blake2b(text.encode(), digest_size=HASH_LENGTH // 2)
