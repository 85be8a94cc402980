"""Chooses the next token for every row of logits at once, with one transfer to the host."""

import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from hintmix.core.request import TokenIds
from hintmix.engines.base import NON_FINITE_OUTPUT_MESSAGE, EngineRequest
from hintmix.engines.transformers.device_copy import PendingDownload, upload_array
from hintmix.errors import EngineError

# Bounds the float32 and float64 temporaries, which have a column for each token of the vocabulary.
_MAX_CHUNK_ELEMENTS = 1 << 25


class SamplerOutput(NamedTuple):
    token_ids: torch.Tensor
    """On the device, where the next pass can read them before the host has seen them."""
    download: PendingDownload
    logprob_counts: dict[int, int]
    """For each row whose request has `logprob_token_ids`, their number."""

    def wait_for_results(self) -> tuple[TokenIds, dict[int, list[float]]]:
        """Return each row's token ID, and the logprobs of the rows that have them."""
        values, row_count = self.download.wait_for_array(), len(self.token_ids)
        if not np.isfinite(values[row_count : 2 * row_count]).all():
            raise EngineError(NON_FINITE_OUTPUT_MESSAGE)
        flat_logprobs, logprobs, start = values[2 * row_count :].tolist(), {}, 0
        for row, count in self.logprob_counts.items():
            logprobs[row], start = flat_logprobs[start : start + count], start + count
        return values[:row_count].astype(np.int32), logprobs


class Sampler:
    """Each request draws from its own random stream, so its sample does not depend on its batch."""

    def __init__(self, requests: Sequence[EngineRequest]) -> None:
        self._requests = requests
        self._is_sampled = np.array(
            [request.sampling_params.temperature > 0 for request in requests]
        )
        self._has_logprobs = np.array([bool(request.logprob_token_ids) for request in requests])
        self._rngs: dict[int, random.Random] = {}

    def sample(self, logits: torch.Tensor, request_indices: NDArray[np.int64]) -> SamplerOutput:
        """Queue the work for one row of `logits` a request, without waiting for the device."""
        max_logits, token_ids = logits.max(dim=-1)
        # On a CPU, `sample_top_p` sorts only the likely tokens, which differ from row to row.
        chunk_size = 1 if logits.is_cpu else max(1, _MAX_CHUNK_ELEMENTS // logits.shape[1])
        for rows in _split_rows(self._is_sampled[request_indices], chunk_size):
            parameters = np.array(list(map(self._draw_parameters, request_indices[rows].tolist())))
            # MPS has no float64.
            parameters = parameters.astype(np.float32) if logits.is_mps else parameters
            device_rows = upload_array(rows, logits.device)
            columns = upload_array(parameters, logits.device).split(1, dim=1)
            token_ids[device_rows] = sample_top_p(logits[device_rows], *columns)

        # Token IDs are exact in float32, so one buffer can carry all the results.
        results, logprob_counts = [token_ids.float(), max_logits.float()], dict[int, int]()
        chunk_size = max(1, _MAX_CHUNK_ELEMENTS // logits.shape[1])
        for rows in _split_rows(self._has_logprobs[request_indices], chunk_size):
            id_lists = [
                self._requests[index].logprob_token_ids for index in request_indices[rows].tolist()
            ]
            counts = list(map(len, id_lists))
            offsets = np.repeat(np.arange(len(rows)) * logits.shape[1], counts)
            offsets += [token_id for ids in id_lists for token_id in ids]
            logprobs = logits[upload_array(rows, logits.device)].float().log_softmax(-1)
            results.append(logprobs.flatten()[upload_array(offsets, logits.device)])
            logprob_counts |= zip(rows.tolist(), counts, strict=True)
        return SamplerOutput(token_ids, PendingDownload(torch.cat(results)), logprob_counts)

    def release_request(self, request_index: int) -> None:
        """Free the random number generator of a finished request."""
        self._rngs.pop(request_index, None)

    def _draw_parameters(self, request_index: int) -> tuple[float, float, float]:
        request = self._requests[request_index]
        if request_index not in self._rngs:
            self._rngs[request_index] = random.Random(request.seed)
        uniform = self._rngs[request_index].random()
        return request.sampling_params.temperature, request.sampling_params.top_p, uniform


def sample_top_p(
    logits: torch.Tensor, temperatures: torch.Tensor, top_ps: torch.Tensor, uniforms: torch.Tensor
) -> torch.Tensor:
    """Sample from the nucleus by inverse CDF.

    `temperatures`, `top_ps`, `uniforms` and the result have the shape (row, 1).
    """
    shifted = logits.float() - logits.amax(dim=-1, keepdim=True)  # A tiny temperature may overflow.
    scales = temperatures.float().clamp(min=torch.finfo(torch.float32).tiny)
    probabilities = torch.softmax(shifted / scales, dim=-1)
    if logits.is_cpu:
        # A rarer token cannot be in the nucleus. A GPU would have to synchronize to drop them.
        is_unlikely = probabilities < (1 - top_ps) / logits.shape[1]
        candidates = torch.nonzero(~is_unlikely.all(dim=0)).squeeze(1)
        order = candidates[logits[:, candidates].argsort(dim=-1, descending=True, stable=True)]
    else:
        order = logits.argsort(dim=-1, descending=True, stable=True)
    cumulative = probabilities.gather(1, order).cumsum(dim=-1, dtype=top_ps.dtype)
    last_rank = torch.searchsorted(cumulative, top_ps.contiguous()).clamp_(max=order.shape[1] - 1)
    rank = torch.searchsorted(cumulative, uniforms * cumulative.gather(1, last_rank))
    return order.gather(1, torch.minimum(rank, last_rank)).squeeze(1)


def _split_rows(is_selected: NDArray[np.bool_], chunk_size: int) -> Iterator[NDArray[np.int64]]:
    rows = np.flatnonzero(is_selected)
    return (rows[start : start + chunk_size] for start in range(0, len(rows), chunk_size))
