"""The demo selection strategies among which `auto` searches."""

from collections.abc import Iterator

from hintmix.core.prompt import Demo, Expert, NeighborRouter, PromptMixture, make_demos
from hintmix.methods.ape import select_centroid_demos
from hintmix.methods.auto.coverage import select_coverage_demos
from hintmix.methods.auto.settings import AutoSettings
from hintmix.methods.baselines import sample_demos
from hintmix.methods.context import SearchContext
from hintmix.methods.mop import assign_demos
from hintmix.methods.settings import EmbeddingSettings


def generate_demo_strategies(context: SearchContext) -> Iterator[tuple[str, PromptMixture]]:
    """Yield each strategy's name in search.json and its prompt, most promising first."""
    settings, demo_count = context.get_settings(AutoSettings), context.demo_count
    max_demo_count = min(settings.demo_factor * demo_count, len(context.train))

    def build_mixture(demos: tuple[Demo, ...]) -> PromptMixture:
        return PromptMixture(experts=(Expert(context.instruction, demos=demos),))

    if settings.is_enabled("nearest"):
        if max_demo_count > demo_count:
            shared_demos = _select_fixed_demos(context, max_demo_count - demo_count)
            name = f"{len(shared_demos)} chosen and {demo_count} nearest demos"
            yield name, build_retrieval_mixture(context, shared_demos)
        yield f"{demo_count} nearest demos", build_retrieval_mixture(context, ())
    yield f"{demo_count} chosen demos", build_mixture(_select_fixed_demos(context, demo_count))
    if settings.is_enabled("routed"):
        yield "routed demos", build_routed_mixture(context)
    if max_demo_count > demo_count:
        demos = _sample_more_demos(context, max_demo_count)
        yield f"{max_demo_count} random demos", build_mixture(demos)
    yield "no demos", build_mixture(())
    yield f"{demo_count} random demos", build_mixture(sample_demos(context))
    yield f"{demo_count} centroid demos", build_mixture(select_centroid_demos(context))


def build_retrieval_mixture(
    context: SearchContext, shared_demos: tuple[Demo, ...]
) -> PromptMixture:
    """Return a prompt with `shared_demos`, then the nearest training and validation rows."""
    demos = dict.fromkeys([*shared_demos, *make_demos([*context.train, *context.validation])])
    router = NeighborRouter(
        encoder=context.get_settings(EmbeddingSettings).encoder,
        count=context.demo_count,
        shared=len(set(shared_demos)),
    )
    return PromptMixture(experts=(Expert(context.instruction, demos=tuple(demos)),), router=router)


def build_routed_mixture(context: SearchContext) -> PromptMixture:
    """Return the experts of Mixture-of-Prompts, before their instruction search."""
    _, router, demo_sets = assign_demos(context)
    experts = tuple(Expert(context.instruction, demos=demos) for demos in demo_sets)
    return PromptMixture(experts=experts, router=router)


def _select_fixed_demos(context: SearchContext, count: int) -> tuple[Demo, ...]:
    if context.get_settings(AutoSettings).is_enabled("coverage"):
        return select_coverage_demos(context, range(len(context.train)), count)
    return _sample_more_demos(context, count)


def _sample_more_demos(context: SearchContext, count: int) -> tuple[Demo, ...]:
    return make_demos(context.get_rng("more demos").sample(context.train, count))
