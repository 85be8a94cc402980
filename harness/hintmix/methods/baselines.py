"""The baselines without search: the task's instruction, alone or with demos."""

from hintmix.core.prompt import Demo, Expert, NeighborRouter, PromptMixture, make_demos
from hintmix.methods.base import Method
from hintmix.methods.context import SearchContext
from hintmix.methods.costs import (
    StageEstimate,
    WorkloadSize,
    estimate_scoring_stage,
    estimate_test_stage,
)
from hintmix.methods.settings import DemoSettings, EmbeddingSettings


def sample_demos(context: SearchContext) -> tuple[Demo, ...]:
    """Return random training rows. They are the same for every method, which keeps them paired."""
    return make_demos(context.get_rng("demos").sample(context.train, context.demo_count))


async def build_zero_shot(context: SearchContext) -> PromptMixture:
    return PromptMixture(experts=(Expert(context.instruction),))


async def build_few_shot(context: SearchContext) -> PromptMixture:
    return PromptMixture(experts=(Expert(context.instruction, demos=sample_demos(context)),))


async def build_knn(context: SearchContext) -> PromptMixture:
    encoder = context.get_settings(EmbeddingSettings).encoder
    return PromptMixture(
        experts=(Expert(context.instruction, demos=make_demos(context.train)),),
        router=NeighborRouter(encoder=encoder, count=context.demo_count),
    )


def estimate_zero_shot_cost(size: WorkloadSize) -> list[StageEstimate]:
    return [estimate_test_stage(size, demo_count=0)]


def estimate_knn_cost(size: WorkloadSize) -> list[StageEstimate]:
    return [estimate_scoring_stage(size, size.test_count, 1, size.demo_count)]


ZERO_SHOT = Method("The task's instruction.", build_zero_shot, estimate_zero_shot_cost, settings=())
FEW_SHOT = Method("The task's instruction, with random demos.", build_few_shot)
KNN = Method(
    "The task's instruction, with the demos nearest to each input.",
    build_knn,
    estimate_knn_cost,
    (DemoSettings, EmbeddingSettings),
)
