"""The router that search, testing and prediction share."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hintmix.core.prompt import CentroidRouter, Demo, Expert, NeighborRouter, PromptMixture
from hintmix.core.routing import VectorSearch, route_inputs
from hintmix.embeddings.neighbors import find_nearest_neighbors

NUMBERS = st.integers(0, 30).map(str)


def embed_numbers(texts):
    return np.array([[int(text)] for text in texts], dtype=np.float32)


SEARCH = VectorSearch(embed_numbers, embed_numbers, find_nearest_neighbors)


@given(st.lists(NUMBERS, min_size=3, unique=True), NUMBERS, st.sets(NUMBERS), st.integers(1, 4))
def test_retrieval_with_exclusions_equals_retrieval_from_remaining_demos(
    demo_inputs, query, excluded, count
):
    expert = Expert(demos=tuple(Demo(text, "") for text in demo_inputs))
    router = NeighborRouter(encoder="numbers", count=count, shared=2)
    mixture = PromptMixture(experts=(expert,), router=router)
    [route] = route_inputs(mixture, [query], SEARCH, [excluded])
    shared = [text for text in demo_inputs[:2] if text not in excluded]
    pool = [text for text in demo_inputs[2:] if text not in excluded]
    nearest = sorted(pool, key=lambda text: abs(int(text) - int(query)))[:count]
    assert [demo.input for demo in route.expert.demos] == shared + nearest[::-1]
    assert route_inputs(mixture, [query], SEARCH) == route_inputs(mixture, [query], SEARCH, [set()])


def test_centroid_router_selects_nearest_expert_and_removes_excluded_demos():
    experts = Expert("low", demos=(Demo("1", ""),)), Expert("high", demos=(Demo("9", ""),))
    router = CentroidRouter(encoder="numbers", centres=((0,), (10,)))
    mixture = PromptMixture(experts=experts, router=router)
    routes = route_inputs(mixture, ["9", "2"], SEARCH, [{"9"}, {"2"}])
    assert routes == [(1, Expert("high")), (0, experts[0])]
