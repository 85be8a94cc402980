"""Properties of the nearest-neighbor search."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hintmix.embeddings.neighbors import find_nearest_neighbors

# Few distinct coordinates, so that distances tie.
POINTS = arrays(np.float32, st.tuples(st.integers(1, 9), st.just(2)), elements=st.integers(-3, 3))


@given(POINTS, POINTS, st.integers(1, 12))
def test_find_nearest_neighbors_equals_stable_sort_by_distance(queries, corpus, neighbor_count):
    def sort_by_distance(query):
        return sorted(range(len(corpus)), key=lambda index: sum((corpus[index] - query) ** 2))

    expected = [sort_by_distance(query)[:neighbor_count] for query in queries]
    assert find_nearest_neighbors(queries, corpus, neighbor_count).tolist() == expected
