"""Properties of k-means clustering."""

import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hintmix.embeddings.kmeans import run_kmeans

# Few distinct coordinates, so that points coincide.
POINTS = arrays(np.float32, st.tuples(st.integers(1, 9), st.just(2)), elements=st.integers(-3, 3))


@given(POINTS, st.integers(1, 12))
def test_run_kmeans_partitions_points_into_nonempty_clusters(vectors, cluster_count):
    clusters = run_kmeans(vectors, cluster_count, 0, "sklearn")
    assert json.loads(json.dumps(clusters)) == clusters
    assert all(clusters)
    assert len(clusters) == min(cluster_count, len({*map(tuple, vectors)}))
    assert sorted(index for cluster in clusters for index in cluster) == list(range(len(vectors)))
