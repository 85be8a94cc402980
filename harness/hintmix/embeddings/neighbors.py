"""Nearest-neighbor search, on CuPy with a GPU and on NumPy otherwise."""

from importlib import import_module

import numpy as np
from numpy.typing import NDArray

from hintmix.core.vectors import Vectors
from hintmix.embeddings import backends

_MAX_DISTANCES_PER_CHUNK = 1 << 24


def find_nearest_neighbors(
    queries: Vectors, corpus: Vectors, neighbor_count: int = 1
) -> NDArray[np.intp]:
    """Return, for each query, the indices of its `neighbor_count` nearest `corpus` vectors.

    Each row is sorted by increasing Euclidean distance, with ties in `corpus` order.
    """
    xp = import_module(backends.select_array_library())
    device_corpus = xp.asarray(corpus)
    squared_norms = (device_corpus**2).sum(axis=1)
    chunk_size = max(1, _MAX_DISTANCES_PER_CHUNK // len(corpus))
    neighbor_indices = []
    for start in range(0, len(queries), chunk_size):
        query_chunk = xp.asarray(queries[start : start + chunk_size])
        # The query's squared norm is omitted: it is constant per row, so the order is unchanged.
        distances = squared_norms - 2 * query_chunk @ device_corpus.T
        sorted_indices = xp.argsort(distances, axis=1, kind="stable")
        neighbor_indices += sorted_indices[:, :neighbor_count].tolist()
    return np.array(neighbor_indices, dtype=np.intp)
