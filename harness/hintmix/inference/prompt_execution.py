"""Runs a finished prompt on inputs. Testing, `transfer` and `predict` all use this."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

from hintmix.core.prompt import PromptSpec
from hintmix.core.rendering import build_task_request
from hintmix.core.request import ModelOutput
from hintmix.core.routing import Route, VectorSearch, apply_label_offsets, route_inputs
from hintmix.embeddings import encoders, neighbors
from hintmix.inference.cached_engine import ServedModel
from hintmix.inference.generation import generate_outputs


def route_with_encoder(prompt: PromptSpec, inputs: Sequence[str]) -> list[Route]:
    """Return the route of each input. The encoder is loaded only if `prompt` has a router."""
    name = prompt.router.encoder if prompt.router else ""
    search = VectorSearch(
        embed_inputs=lambda texts: encoders.load_encoder(name).embed_uncached(texts).vectors,
        embed_demo_inputs=lambda texts: encoders.load_encoder(name).embed(texts).vectors,
        find_nearest_neighbors=neighbors.find_nearest_neighbors,
    )
    return route_inputs(prompt, inputs, search)


async def run_prompt(
    model: ServedModel, phase: str, prompt: PromptSpec, inputs: Sequence[str]
) -> tuple[list[int], list[ModelOutput]]:
    """Return the expert index and the output for each of `inputs`."""
    routes = route_with_encoder(prompt, inputs)
    indices_by_expert = defaultdict(list)
    for index, route in enumerate(routes):
        indices_by_expert[route.expert].append(index)
    requests = [
        build_task_request(
            expert,
            [inputs[index] for index in indices],
            prompt.framing,
            prompt.layout,
            prompt.decoding,
            scored_labels=prompt.labels if prompt.label_offsets else (),
        )
        for expert, indices in indices_by_expert.items()
    ]
    input_indices = chain.from_iterable(indices_by_expert.values())
    outputs = dict(zip(input_indices, await generate_outputs(model, phase, requests), strict=True))
    return [route.expert_index for route in routes], [
        apply_label_offsets(outputs[index], prompt.labels, prompt.label_offsets)
        for index in range(len(inputs))
    ]
