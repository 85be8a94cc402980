"""The embedding and clustering types that methods use, and arithmetic on them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hintmix.utils.hashing import hash_json

Vectors = NDArray[np.float32]
"""A matrix with one vector per row."""


@dataclass(frozen=True, eq=False)
class Embedding:
    """The vectors of a sequence of texts."""

    vectors: Vectors
    input_hash: str
    """A hash of the inputs that produced `vectors`, whose exact values vary with the hardware."""


def compute_weighted_sum(embeddings: Sequence[Embedding], weights: Sequence[float]) -> Embedding:
    """Return the elementwise sum of `embeddings`, each scaled by its entry in `weights`."""
    vectors = np.tensordot(weights, [embedding.vectors for embedding in embeddings], axes=1)
    input_hash = hash_json([[embedding.input_hash for embedding in embeddings], weights])
    return Embedding(vectors.astype(np.float32), input_hash)


@dataclass(frozen=True, eq=False)
class Clustering:
    """A partition of vectors into clusters."""

    centroids: Vectors
    members: list[list[int]]
    """For each centroid, the indices of its vectors."""
    inertia: float
    """The sum of the squared distances from the vectors to their centroids."""


def project_pca_2d(vectors: Vectors) -> NDArray[np.float64]:
    """Project `vectors` onto their first two principal components, for plotting."""
    centered = vectors.astype(np.float64) - vectors.mean(axis=0)
    left_singular_vectors, singular_values, _ = np.linalg.svd(centered, full_matrices=False)
    # The padding supplies a second coordinate if there is only one component.
    coordinates = np.pad(left_singular_vectors * singular_values, ((0, 0), (0, 1)))[:, :2]
    # The sign of a component is arbitrary and differs between libraries, so normalize it.
    signs = np.where(coordinates[0] < 0, -1, 1)
    return (coordinates * signs).round(3) + 0.0  # Adding 0.0 turns -0.0 into 0.0.
