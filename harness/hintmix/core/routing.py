"""Applies a mixture's router and label offsets. Search, testing and prediction all use this."""

from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hintmix.core.prompt import CentroidRouter, Expert, NeighborRouter, PromptMixture
from hintmix.core.request import ModelOutput
from hintmix.core.task import LabelAliases
from hintmix.core.vectors import Vectors
from hintmix.errors import UsageError


class Route(NamedTuple):
    expert_index: int
    expert: Expert
    """That expert, with only the demos that the input's prompt contains."""


class VectorSearch(NamedTuple):
    """The embedding operations of a router. A mixture without a router uses none of them."""

    embed_inputs: Callable[[Sequence[str]], Vectors]
    embed_demo_inputs: Callable[[Sequence[str]], Vectors]
    find_nearest_neighbors: Callable[[Vectors, Vectors, int], NDArray[np.intp]]


def route_inputs(
    mixture: PromptMixture,
    inputs: Sequence[str],
    search: VectorSearch,
    excluded_inputs: Sequence[Set[str]] = (),
) -> list[Route]:
    """Return the route of each of `inputs`.

    Args:
        excluded_inputs: For each input, the demo inputs that its prompt must not contain.
    """
    router, experts = mixture.router, mixture.experts
    if router is None or not inputs:
        routes = [Route(0, experts[0])] * len(inputs)
    elif isinstance(router, CentroidRouter):
        routes = [Route(index, experts[index]) for index in _find_centroids(router, inputs, search)]
    else:
        retrieved = _retrieve_demos(router, experts[0], inputs, search, excluded_inputs)
        routes = [Route(0, expert) for expert in retrieved]
    if not excluded_inputs:
        return routes
    return [
        Route(index, _remove_demos(expert, excluded))
        for (index, expert), excluded in zip(routes, excluded_inputs, strict=True)
    ]


def apply_label_offsets(
    output: ModelOutput, labels: Sequence[LabelAliases], offsets: Sequence[float]
) -> ModelOutput:
    """Set the text of `output` to the label with the highest logprob plus offset.

    The first label wins a tie. An output without label logprobs is returned unchanged.
    """
    if not (logprobs := output.label_logprobs):
        return output
    best_index = max(range(len(labels)), key=lambda index: logprobs[index] + offsets[index])
    return output._replace(text=labels[best_index][0])


def _find_centroids(
    router: CentroidRouter, inputs: Sequence[str], search: VectorSearch
) -> list[int]:
    queries = search.embed_inputs(inputs)
    if any(len(centroid) != queries.shape[1] for centroid in router.centres):
        raise UsageError(
            f"The prompt's router.centres do not have the {queries.shape[1]} dimensions of its "
            f"encoder, {router.encoder}."
        )
    centroids = np.array(router.centres, dtype=np.float32)
    return search.find_nearest_neighbors(queries, centroids, 1)[:, 0].tolist()


def _retrieve_demos(
    router: NeighborRouter,
    expert: Expert,
    inputs: Sequence[str],
    search: VectorSearch,
    excluded_inputs: Sequence[Set[str]],
) -> list[Expert]:
    pool, shared_demos = router.get_demo_pool(expert), expert.demos[: router.shared]
    queries = search.embed_inputs(inputs)
    corpus = search.embed_demo_inputs([demo.input for demo in pool])
    neighbor_count = len(pool) if excluded_inputs else router.count
    rankings = search.find_nearest_neighbors(queries, corpus, neighbor_count).tolist()
    if excluded_inputs:
        rankings = [
            [index for index in ranking if pool[index].input not in excluded][: router.count]
            for ranking, excluded in zip(rankings, excluded_inputs, strict=True)
        ]
    return [
        replace(expert, demos=(*shared_demos, *(pool[index] for index in reversed(ranking))))
        for ranking in rankings
    ]


def _remove_demos(expert: Expert, inputs: Set[str]) -> Expert:
    return replace(expert, demos=tuple(demo for demo in expert.demos if demo.input not in inputs))
