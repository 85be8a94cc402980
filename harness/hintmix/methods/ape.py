"""Automatic Prompt Engineer (Zhou et al., 2022), and Mixture-of-Prompts' two baselines on it."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, PositiveInt

from hintmix.core.prompt import Demo, Expert, PromptMixture, make_demos
from hintmix.core.rendering import render_demos
from hintmix.core.request import SamplingParams
from hintmix.methods.base import Method
from hintmix.methods.baselines import sample_demos
from hintmix.methods.context import SearchContext
from hintmix.methods.costs import (
    META_PROMPT_TOKENS,
    PROPOSAL_LENGTH_FRACTION,
    StageEstimate,
    WorkloadSize,
    estimate_scoring_stage,
    estimate_test_stage,
)
from hintmix.methods.postprocessing import trim_to_complete_sentences
from hintmix.methods.pruning import select_top_candidates
from hintmix.methods.settings import (
    DemoSettings,
    EmbeddingSettings,
    MetaPrompt,
    RepeatCount,
    SettingsSection,
    Temperature,
    TopP,
)
from hintmix.utils.templates import make_template_validator, render_template


class ApeSettings(SettingsSection):
    section = "ape"

    candidate_count: RepeatCount = Field(
        20, alias="candidates", description="Number of instructions to propose."
    )
    demo_count: PositiveInt = Field(
        5, alias="demos", description="Number of demos in each proposal's meta-prompt."
    )
    temperature: Temperature = Field(0.9, description="Sampling temperature of proposals.")
    top_p: TopP = Field(0.9, description="Nucleus sampling threshold of proposals.")
    max_tokens: PositiveInt = Field(50, description="Maximum number of tokens in a proposal.")
    template: Annotated[str, make_template_validator("demos")] = Field(
        "I gave friends an instruction. Based on the instruction, they produced the following "
        "input-output pairs:\n\n{demos}",
        description="Meta-prompt for an instruction (Table 11). Takes `{demos}`.",
    )
    assistant_prefix: str = Field(
        "The instruction was to", alias="opening", description="Text that a proposal continues."
    )

    def list_meta_prompts(self) -> list[MetaPrompt]:
        return [MetaPrompt(self.template, self.assistant_prefix, self.max_tokens)]


async def optimize_ape(context: SearchContext) -> PromptMixture:
    return PromptMixture(experts=(Expert(await search_instruction(context)),))


async def optimize_ape_demos(context: SearchContext) -> PromptMixture:
    instruction = await search_instruction(context)
    return PromptMixture(experts=(Expert(instruction, demos=sample_demos(context)),))


async def optimize_ape_centroids(context: SearchContext) -> PromptMixture:
    instruction = await search_instruction(context)
    return PromptMixture(experts=(Expert(instruction, demos=select_centroid_demos(context)),))


async def search_instruction(context: SearchContext) -> str:
    """Return the proposal with the best zero-shot validation score. The first wins a tie."""
    instructions = await propose_instructions(context)
    candidate_group = [Expert(instruction) for instruction in instructions], context.validation
    [mean_scores] = await select_top_candidates(context, "instruction search", [candidate_group])
    records = [
        # A pruned candidate has no score.
        {"instruction": text, "score": 100 * mean_scores[index] if index in mean_scores else None}
        for index, text in enumerate(instructions)
    ]
    context.record_trace("candidates", records)
    return instructions[next(iter(mean_scores))] if mean_scores else ""


async def propose_instructions(context: SearchContext) -> list[str]:
    """Return distinct candidate instructions, the same for every method."""
    proposals = await propose_from_demos(context, sample_demo_sets(context))
    return list(dict.fromkeys(filter(None, proposals)))


def sample_demo_sets(context: SearchContext) -> list[tuple[Demo, ...]]:
    """Return the random demos of each proposal's meta-prompt."""
    settings, rng = context.get_settings(ApeSettings), context.get_rng("proposals")
    size = min(settings.demo_count, len(context.train))
    return [make_demos(rng.sample(context.train, size)) for _ in range(settings.candidate_count)]


async def propose_from_demos(
    context: SearchContext, demo_sets: Sequence[Sequence[Demo]], seed_key: str = "proposals"
) -> list[str]:
    """Return an instruction, possibly empty, for each of `demo_sets`."""
    settings = context.get_settings(ApeSettings)

    def render_message(demos: Sequence[Demo]) -> str:
        demo_text = render_demos(demos, context.prompt_template)
        return render_template(settings.template, demos=demo_text)

    outputs = await context.generate_proposals(
        "proposing instructions",
        render_message,
        demo_sets,
        assistant_prefix=settings.assistant_prefix,
        sampling_params=SamplingParams(
            settings.max_tokens, ("\n\n",), settings.temperature, settings.top_p
        ),
        seed_key=seed_key,
    )
    return list(map(trim_to_complete_sentences, outputs))


def select_centroid_demos(context: SearchContext) -> tuple[Demo, ...]:
    """Return the training row nearest to each of `demo_count` k-means centroids."""
    embedding = context.embed_texts([row.input for row in context.train])
    centroids = context.cluster_embedding(embedding, context.demo_count).centroids
    row_indices = context.find_nearest_neighbors(centroids, embedding.vectors)[:, 0].tolist()
    return make_demos(context.train[index] for index in dict.fromkeys(row_indices))


def estimate_proposal_stage(size: WorkloadSize) -> StageEstimate:
    """Estimate the requests of `propose_instructions`."""
    settings = size.get_settings(ApeSettings)
    output_length = PROPOSAL_LENGTH_FRACTION * settings.max_tokens
    suffix_length = settings.demo_count * size.row_length + output_length
    return StageEstimate(
        1, settings.candidate_count, META_PROMPT_TOKENS, suffix_length, "proposals"
    )


def estimate_added_length(size: WorkloadSize) -> float:
    """Estimate how many tokens longer a proposed instruction is than the task's."""
    max_tokens = size.get_settings(ApeSettings).max_tokens
    return PROPOSAL_LENGTH_FRACTION * max_tokens - size.instruction_length


def estimate_ape_cost(size: WorkloadSize, demo_count: int = 0) -> list[StageEstimate]:
    candidate_count = size.get_settings(ApeSettings).candidate_count
    added_length = estimate_added_length(size)
    return [
        estimate_proposal_stage(size),
        estimate_scoring_stage(
            size, candidate_count, size.validation_count, 0, added_length, "instruction search"
        ),
        estimate_test_stage(size, demo_count, added_length),
    ]


def estimate_ape_demos_cost(size: WorkloadSize) -> list[StageEstimate]:
    return estimate_ape_cost(size, size.demo_count)


APE = Method(
    "The best of the instructions that the model proposes.",
    optimize_ape,
    estimate_ape_cost,
    (ApeSettings,),
)
APE_DEMOS = Method(
    "APE's instruction, with random demos.",
    optimize_ape_demos,
    estimate_ape_demos_cost,
    (ApeSettings, DemoSettings),
)
APE_CENTROIDS = Method(
    "APE's instruction, with one demo for each k-means centroid.",
    optimize_ape_centroids,
    estimate_ape_demos_cost,
    (ApeSettings, DemoSettings, EmbeddingSettings),
)
