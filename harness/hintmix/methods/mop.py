"""Mixture-of-Prompts (Wang, An, Cheng, Zhou, Hwang and Hsieh, 2024), Algorithm 1."""

from itertools import cycle, islice
from typing import Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from hintmix.core.prompt import CentroidRouter, Demo, Expert, PromptMixture, make_demos
from hintmix.core.task import Row
from hintmix.core.vectors import Clustering, Embedding, Vectors, project_pca_2d
from hintmix.errors import UsageError
from hintmix.methods.ape import (
    ApeSettings,
    estimate_added_length,
    estimate_proposal_stage,
    propose_instructions,
)
from hintmix.methods.base import Method
from hintmix.methods.context import SearchContext
from hintmix.methods.costs import StageEstimate, WorkloadSize, estimate_scoring_stage
from hintmix.methods.pruning import select_top_candidates
from hintmix.methods.settings import DemoSettings, EmbeddingSettings, SettingsSection

_MAX_PLOTTED_ROWS = 300
_TYPICAL_EXPERT_COUNT = 6


class MopSettings(SettingsSection):
    section = "mop"

    alpha: NonNegativeFloat = Field(0.02, description="K-Means-Auto's penalty per cluster.")
    min_experts: PositiveInt = Field(2, description="Minimum number of clusters.")
    max_experts: PositiveInt = Field(10, description="Maximum number of clusters.")
    region_rows: PositiveInt = Field(
        20, description="A smaller validation region is padded to this many rows."
    )
    repeat_demos: bool = Field(
        False, description="Repeat a small cluster's demos up to `demos.count`, as the authors do."
    )

    @model_validator(mode="after")
    def _validate_expert_range(self) -> Self:
        if self.min_experts > self.max_experts:
            raise UsageError(
                f"min_experts={self.min_experts} exceeds max_experts={self.max_experts}."
            )
        return self


async def optimize_mop(context: SearchContext) -> PromptMixture:
    # The empty instruction comes last, so that it loses ties.
    instructions = [*await propose_instructions(context), ""]

    clustering, router, demo_sets = assign_demos(context)

    # Instruction assignment, by region-based joint search.
    regions = _build_validation_regions(context, clustering.centroids)
    candidate_groups = [
        ([Expert(instruction, demos=demos) for instruction in instructions], region)
        for demos, region in zip(demo_sets, regions, strict=True)
    ]
    rankings = await select_top_candidates(context, "joint search", candidate_groups)
    experts, records = [], []
    for members, (candidates, region), mean_scores in zip(
        clustering.members, candidate_groups, rankings, strict=True
    ):
        best_index, best_score = next(iter(mean_scores.items()))
        experts.append(candidates[best_index])
        records.append(
            {"cluster_rows": len(members), "region_rows": len(region), "score": 100 * best_score}
        )
    context.record_trace("experts", records)
    return PromptMixture(experts=tuple(experts), router=router)


def assign_demos(
    context: SearchContext,
) -> tuple[Clustering, CentroidRouter, list[tuple[Demo, ...]]]:
    """Return the clusters of the training inputs, a router to them, and each cluster's demos."""
    embedding = context.embed_texts([row.input for row in context.train])
    clustering = run_kmeans_auto(context, embedding)
    encoder = context.get_settings(EmbeddingSettings).encoder
    router = CentroidRouter(encoder=encoder, centres=clustering.centroids.tolist())
    demo_sets = [
        _sample_expert_demos(context, members, expert_index)
        for expert_index, members in enumerate(clustering.members)
    ]
    return clustering, router, demo_sets


def run_kmeans_auto(context: SearchContext, embedding: Embedding) -> Clustering:
    """Return the C clusters that minimize inertia(C) / inertia(1) + alpha * C (equation 8)."""
    settings = context.get_settings(MopSettings)
    max_count = min(settings.max_experts, len({row.input for row in context.train}))
    counts = range(min(settings.min_experts, max_count), max_count + 1)
    clusterings = {count: context.cluster_embedding(embedding, count) for count in counts}
    total_inertia = context.cluster_embedding(embedding, 1).inertia or 1.0
    costs = {
        count: clustering.inertia / total_inertia + settings.alpha * count
        for count, clustering in clusterings.items()
    }
    records = [{"clusters": count, "cost": cost} for count, cost in costs.items()]
    context.record_trace("k_means_auto", records)
    best_clustering = clusterings[min(costs, key=costs.__getitem__)]
    _record_cluster_map(context, embedding, best_clustering)
    return best_clustering


def _record_cluster_map(
    context: SearchContext, embedding: Embedding, clustering: Clustering
) -> None:
    expert_indices = {
        row_index: expert_index
        for expert_index, members in enumerate(clustering.members)
        for row_index in members
    }
    points = project_pca_2d(embedding.vectors[:_MAX_PLOTTED_ROWS]).tolist()
    records = [
        {"x": x, "y": y, "expert": expert_indices[index], "input": context.train[index].input[:80]}
        for index, (x, y) in enumerate(points)
    ]
    context.record_trace("map", records)


def _sample_expert_demos(
    context: SearchContext, members: list[int], expert_index: int
) -> tuple[Demo, ...]:
    rng = context.get_rng(f"expert {expert_index}")
    row_indices = rng.sample(members, min(context.demo_count, len(members)))
    if context.get_settings(MopSettings).repeat_demos:
        row_indices = list(islice(cycle(row_indices), context.demo_count))
    return make_demos(context.train[index] for index in row_indices)


def _build_validation_regions(context: SearchContext, centroids: Vectors) -> list[list[Row]]:
    """Return the rows routed to each centroid, padded with the nearest other rows."""
    min_row_count = context.get_settings(MopSettings).region_rows
    vectors = context.embed_texts([row.input for row in context.validation]).vectors
    routes = context.find_nearest_neighbors(vectors, centroids)[:, 0]
    rankings = context.find_nearest_neighbors(centroids, vectors, len(vectors))
    regions = []
    for expert_index, ranking in enumerate(rankings):
        routed_indices = [index for index in range(len(vectors)) if routes[index] == expert_index]
        other_indices = [index for index in ranking if routes[index] != expert_index]
        padding = other_indices[: max(0, min_row_count - len(routed_indices))]
        regions.append([context.validation[index] for index in routed_indices + padding])
    return regions


def estimate_mop_cost(size: WorkloadSize) -> list[StageEstimate]:
    settings, added_length = size.get_settings(MopSettings), estimate_added_length(size)
    expert_count = min(_TYPICAL_EXPERT_COUNT, settings.max_experts, size.train_count)
    min_region_size = min(settings.region_rows, size.validation_count)
    region_size = max(size.validation_count / expert_count, min_region_size)
    prompt_count = expert_count * (size.get_settings(ApeSettings).candidate_count + 1)
    rows_per_expert = size.test_count / expert_count
    return [
        estimate_proposal_stage(size),
        estimate_scoring_stage(size, prompt_count, region_size, size.demo_count, added_length),
        estimate_scoring_stage(size, expert_count, rows_per_expert, size.demo_count, added_length),
    ]


MOP = Method(
    "Mixture-of-Prompts: an instruction and demos for each region of the inputs.",
    optimize_mop,
    estimate_mop_cost,
    (ApeSettings, DemoSettings, EmbeddingSettings, MopSettings),
)
