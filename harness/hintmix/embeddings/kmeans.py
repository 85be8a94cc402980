"""k-means clustering, on cuML with a GPU and on scikit-learn otherwise."""

from importlib import import_module

import numpy as np

from hintmix.core.vectors import Clustering, Vectors
from hintmix.embeddings import backends
from hintmix.errors import UsageError

_RESTART_COUNT = 10


def select_kmeans_library(requested_library: str) -> str:
    """Resolve the `embedding.kmeans` setting (`auto`, `cuml` or `sklearn`) to a module name."""
    if requested_library == "sklearn":
        return "sklearn"
    unsupported_reason = backends.find_cuml_unsupported_reason()
    if unsupported_reason and requested_library == "cuml":
        raise UsageError(
            f"embedding.kmeans is cuml, but {unsupported_reason}. Install hintmix with its `gpu` "
            "extra on a machine with a GPU, or set embedding.kmeans=auto."
        )
    return "sklearn" if unsupported_reason else "cuml"


def run_kmeans(
    vectors: Vectors, max_cluster_count: int, seed: int, library: str
) -> list[list[int]]:
    """Cluster `vectors` with `library`, and return the member indices of each cluster.

    No cluster is empty, and the clusters are ordered by their first member.
    """
    cluster_count = min(max_cluster_count, len(np.unique(vectors, axis=0)))
    if cluster_count == 1:
        return [list(range(len(vectors)))]
    # Both libraries accept these arguments, and return NumPy arrays for NumPy input.
    estimator = import_module(f"{library}.cluster").KMeans(
        n_clusters=cluster_count, init="k-means++", n_init=_RESTART_COUNT, random_state=seed
    )
    labels = estimator.fit(vectors).labels_
    return [np.flatnonzero(labels == label).tolist() for label in dict.fromkeys(labels.tolist())]


def build_clustering(vectors: Vectors, members: list[list[int]]) -> Clustering:
    """Compute the centroids and inertia of the clusters whose vector indices are `members`."""
    clusters = [vectors[indices].astype(np.float64) for indices in members]
    centroids = np.array([cluster.mean(axis=0) for cluster in clusters])
    inertia = sum(((cluster - cluster.mean(axis=0)) ** 2).sum() for cluster in clusters)
    # Six decimal places exceed the precision of an embedding, and keep prompt.json small.
    return Clustering(centroids.round(6).astype(np.float32), members, float(inertia))
