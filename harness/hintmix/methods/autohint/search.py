"""AutoHint's search (Algorithm 1), and its cost estimate."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from hintmix.core.prompt import Demo, Expert, PromptMixture
from hintmix.core.rendering import render_instruction
from hintmix.core.request import SamplingParams
from hintmix.core.task import Row
from hintmix.methods.ape import search_instruction
from hintmix.methods.autohint.sampling import RowHint, list_sampling_configs, sample_hints
from hintmix.methods.autohint.settings import AutoHintSettings
from hintmix.methods.base import Method
from hintmix.methods.baselines import sample_demos
from hintmix.methods.context import EvaluationItem, SearchContext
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
from hintmix.methods.settings import DemoSettings, EmbeddingSettings
from hintmix.utils.templates import render_template

# Training rows to score in one batch, for each incorrect row that is needed.
_ROWS_PER_ERROR = 4

_HintScores = dict[str | None, float]
"""Scores from 0 to 100, best first. The key None is the prompt without a new hint."""


async def optimize_autohint(context: SearchContext, demos: tuple[Demo, ...] = ()) -> PromptMixture:
    expert = Expert(context.instruction or await search_instruction(context), demos=demos)
    records = []
    for iteration in range(1, context.get_settings(AutoHintSettings).iterations + 1):
        incorrect_rows = await _find_incorrect_rows(context, expert, iteration)
        residual = await generate_row_hints(context, expert, incorrect_rows, iteration)
        if not residual:
            break
        configs = list_sampling_configs(context)
        samples = [
            sample_hints(context, residual, config, f"sample {iteration} {index}")
            for index, config in enumerate(configs)
        ]
        summaries = await summarize_hints(context, expert, samples)
        hints = [hint for hint in dict.fromkeys(summaries) if hint and hint not in expert.hints]
        screen_scores, final_scores = await _score_hints(context, expert, hints)
        best_hint = next(iter(final_scores))
        records.append(
            {
                "errors": [{"row": row.id, "hint": hint} for row, hint in residual],
                "candidates": [
                    {**config._asdict(), "hint": hint, "screen_score": screen_scores.get(hint)}
                    for config, hint in zip(configs, summaries, strict=True)
                ],
                "finalists": [
                    {"hint": hint, "score": score} for hint, score in final_scores.items()
                ],
                "kept": best_hint,
            }
        )
        expert = append_hint(expert, best_hint)
    context.record_trace("iterations", records)
    return PromptMixture(experts=(expert,))


async def optimize_autohint_few_shot(context: SearchContext) -> PromptMixture:
    return await optimize_autohint(context, sample_demos(context))


def append_hint(expert: Expert, hint: str | None) -> Expert:
    """Return `expert` with `hint` after its other hints, or unchanged if `hint` is empty."""
    return replace(expert, hints=(*expert.hints, hint)) if hint else expert


async def _find_incorrect_rows(context: SearchContext, expert: Expert, iteration: int) -> list[Row]:
    """Sample the errors (section 3.2). Scoring stops once there are enough (section 4.4)."""
    error_count = context.get_settings(AutoHintSettings).error_count
    batch_size = _ROWS_PER_ERROR * error_count
    demo_inputs = {demo.input for demo in expert.demos}
    rows = [row for row in context.train if row.input not in demo_inputs]
    context.get_rng(f"errors {iteration}").shuffle(rows)
    incorrect_rows: list[Row] = []
    while rows and len(incorrect_rows) < error_count:
        batch, rows = rows[:batch_size], rows[batch_size:]
        [scores] = await context.score_experts("finding errors", [EvaluationItem(expert, batch)])
        incorrect_rows += [row for row, score in zip(batch, scores, strict=True) if score < 1]
    return incorrect_rows[:error_count]


async def generate_row_hints(
    context: SearchContext, expert: Expert, rows: Sequence[Row], iteration: int
) -> list[RowHint]:
    """Generate a hint for each of `rows` (section 3.3), and return those that are not empty."""
    settings = context.get_settings(AutoHintSettings)
    instruction = render_instruction(expert, context.prompt_template)

    def render_message(examples: Sequence[Row]) -> str:
        [row] = examples
        return render_template(
            settings.hint_template, instruction=instruction, input=row.input, answer=row.output
        )

    outputs = await context.generate_proposals(
        f"generating hints, round {iteration}",
        render_message,
        [[row] for row in rows],
        assistant_prefix=settings.hint_prefix,
        sampling_params=SamplingParams(
            settings.max_tokens, ("\n\n",), settings.temperature, settings.top_p
        ),
        seed_key=f"hints, round {iteration}",
    )
    row_hints = map(RowHint, rows, map(trim_to_complete_sentences, outputs))
    return [item for item in row_hints if item.hint]


async def summarize_hints(
    context: SearchContext, expert: Expert, samples: Sequence[Sequence[RowHint]]
) -> list[str]:
    """Return one general hint, possibly empty, for each of `samples` (section 3.5)."""
    settings = context.get_settings(AutoHintSettings)
    instruction = render_instruction(expert, context.prompt_template)

    def render_message(sample: Sequence[RowHint]) -> str:
        examples = "\n\n".join(
            render_template(
                settings.example_template, input=row.input, answer=row.output, hint=hint
            )
            for row, hint in sample
        )
        return render_template(
            settings.summary_template, instruction=instruction, examples=examples
        )

    outputs = await context.generate_proposals(
        "summarizing hints",
        render_message,
        samples,
        assistant_prefix=settings.summary_prefix,
        sampling_params=SamplingParams(settings.max_tokens),
        seed_key="summaries",
    )
    return list(map(trim_to_complete_sentences, outputs))


async def _score_hints(
    context: SearchContext, expert: Expert, hints: Sequence[str]
) -> tuple[_HintScores, _HintScores]:
    """Score `hints` on a validation subset, and the best of them on all rows (section 4.1).

    The unchanged prompt is the first finalist, and so wins ties.
    """
    settings = context.get_settings(AutoHintSettings)

    async def rank_hints(
        phase: str, candidates: Sequence[str | None], rows: Sequence[Row], top_k: int
    ) -> _HintScores:
        experts = [append_hint(expert, hint) for hint in candidates]
        [mean_scores] = await select_top_candidates(context, phase, [(experts, rows)], top_k)
        return {candidates[index]: 100 * score for index, score in mean_scores.items()}

    subset = context.validation[: settings.screen_rows]
    screen_scores = await rank_hints("screening hints", hints, subset, settings.finalist_count)
    finalists = [None, *list(screen_scores)[: settings.finalist_count]]
    return screen_scores, await rank_hints("validating hints", finalists, context.validation, 1)


def estimate_autohint_cost(size: WorkloadSize, demo_count: int = 0) -> list[StageEstimate]:
    settings = size.get_settings(AutoHintSettings)
    candidate_count = settings.candidate_count
    hint_length = PROPOSAL_LENGTH_FRACTION * settings.max_tokens
    prefix_length = META_PROMPT_TOKENS + size.instruction_length
    example_length = size.row_length + hint_length
    sample_size = 2 * fmean(settings.sizes)  # K hints from each of about two groups.
    scored_count = min(size.train_count, _ROWS_PER_ERROR * settings.error_count)
    screen_count = min(settings.screen_rows, size.validation_count)
    finalist_count = min(settings.finalist_count, candidate_count) + 1
    round_stages = [
        estimate_scoring_stage(size, 1, scored_count, demo_count),
        StageEstimate(
            1, min(settings.error_count, size.train_count), prefix_length, example_length
        ),
        StageEstimate(
            1, candidate_count, prefix_length, sample_size * example_length + hint_length
        ),
        estimate_scoring_stage(size, candidate_count, screen_count, demo_count, hint_length),
        estimate_scoring_stage(
            size, finalist_count, size.validation_count, demo_count, hint_length
        ),
    ]
    return [*round_stages * settings.iterations, estimate_test_stage(size, demo_count, hint_length)]


def estimate_autohint_few_shot_cost(size: WorkloadSize) -> list[StageEstimate]:
    return estimate_autohint_cost(size, size.demo_count)


AUTOHINT = Method(
    "AutoHint: the instruction, with hints learned from the model's errors.",
    optimize_autohint,
    estimate_autohint_cost,
    (AutoHintSettings, EmbeddingSettings),
)
AUTOHINT_FEW_SHOT = Method(
    "AutoHint, with random demos.",
    optimize_autohint_few_shot,
    estimate_autohint_few_shot_cost,
    (AutoHintSettings, DemoSettings, EmbeddingSettings),
)
