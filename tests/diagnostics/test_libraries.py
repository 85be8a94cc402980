"""The probes of cuML and CuPy, with scikit-learn and NumPy in their place."""

import pytest

from hintmix.diagnostics import libraries
from hintmix.embeddings import backends, kmeans, neighbors
from hintmix.errors import HintmixError


def test_library_probes_accept_correct_and_reject_incorrect_results(monkeypatch):
    run_kmeans, find_nearest_neighbors = kmeans.run_kmeans, neighbors.find_nearest_neighbors
    monkeypatch.setattr(backends, "probe_cupy", lambda: None)
    monkeypatch.setattr(
        kmeans, "run_kmeans", lambda *arguments: run_kmeans(*arguments[:3], "sklearn")
    )
    libraries.verify_cuml()
    libraries.verify_cupy()
    monkeypatch.setattr(kmeans, "run_kmeans", lambda vectors, *_: [list(range(len(vectors)))])
    monkeypatch.setattr(
        neighbors,
        "find_nearest_neighbors",
        lambda *arguments: find_nearest_neighbors(*arguments) * 0,
    )
    with pytest.raises(HintmixError, match="k-means"):
        libraries.verify_cuml()
    with pytest.raises(HintmixError, match="nearest neighbors"):
        libraries.verify_cupy()
