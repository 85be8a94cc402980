"""Replays small forward passes as CUDA graphs, where launching kernels would take the most time."""

import logging
import warnings
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch

from hintmix.engines.transformers.attention.base import BatchLayout
from hintmix.engines.transformers.modeling import PackedModel
from hintmix.errors import format_error

if TYPE_CHECKING:
    from hintmix.engines.transformers.attention.triton import TritonBackend

log = logging.getLogger(__name__)

# A pass is padded to the next of these token counts.
GRAPH_SIZES = (8, 16, 32, 64, 96, 128, 192, 256, 320, 384, 448, 512, 640, 768, 896, 1024)


class CudaGraphRunner:
    """Captures each size when it is first needed. The graphs refer to the current KV cache."""

    def __init__(self, model: PackedModel, backend: "TritonBackend") -> None:
        self._model, self._backend = model, backend
        self._graphs: dict[int, torch.cuda.CUDAGraph] = {}
        self._can_capture = True
        self._memory_pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(model.device)
        # All the graphs read and write these.
        self._inputs = torch.zeros((2, GRAPH_SIZES[-1]), dtype=torch.int64, device=model.device)
        self._outputs = torch.empty(0)

    def supports_token_count(self, token_count: int) -> bool:
        """Return whether a pass of `token_count` tokens can run as a graph."""
        return token_count <= GRAPH_SIZES[-1] and self._can_capture

    def forward(self, inputs: torch.Tensor, layout: BatchLayout) -> torch.Tensor:
        """Return the model's row for every token, until the next call overwrites them.

        `inputs` holds the token IDs and the positions.
        """
        token_count = inputs.shape[1]
        size = GRAPH_SIZES[bisect_left(GRAPH_SIZES, token_count)]
        self._backend.prepare_metadata(layout, size - token_count)
        # Padding keeps an earlier pass's token IDs and positions, which are all in range.
        self._inputs[:, :token_count] = inputs
        if size in self._graphs:
            self._graphs[size].replay()
            return self._outputs
        # The first run compiles kernels and initializes libraries, which a capture must not do.
        rows = self._run_model(size)
        try:
            if not self._graphs:
                # Some routers of experts, for example, read a tensor on the host.
                with _forbid_synchronization():
                    self._run_model(size)
                self._outputs = rows.new_empty((GRAPH_SIZES[-1], rows.shape[1]))
            self._graphs[size] = self._capture_graph(size)
        except RuntimeError as error:
            log.info("This model runs without CUDA graphs: %s", format_error(error))
            self._can_capture = False
        return rows

    def _run_model(self, size: int) -> torch.Tensor:
        token_ids, positions = self._inputs[:, :size]
        return self._model.forward(token_ids, positions, None)

    def _capture_graph(self, size: int) -> torch.cuda.CUDAGraph:
        # `torch.cuda.graph` would also synchronize, collect garbage and empty the allocator.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._stream):
            graph.capture_begin(self._memory_pool, capture_error_mode="thread_local")
            try:
                self._outputs[:size] = self._run_model(size)
            finally:
                graph.capture_end()
        return graph


@contextmanager
def _forbid_synchronization() -> Iterator[None]:
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch calls the mode a prototype.
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(mode)
