"""The stages of `auto`: framing, demos, instructions, and a final comparison with the user's."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, zip_longest
from math import inf

from hintmix.core.prompt import CentroidRouter, Framing, PromptMixture
from hintmix.errors import BudgetExceededError, UsageError
from hintmix.methods.ape import ApeSettings
from hintmix.methods.auto.demo_selection import generate_demo_strategies
from hintmix.methods.auto.evaluator import Candidate, CandidateEvaluator
from hintmix.methods.auto.instruction_variants import (
    PER_EXPERT_VARIANT_GENERATORS,
    SHARED_VARIANT_GENERATORS,
)
from hintmix.methods.auto.settings import AutoSettings
from hintmix.methods.auto.successive_halving import (
    COST_PROBE_ROWS,
    count_affordable_rows,
    count_common_rows,
    evaluate_within_budget,
    run_successive_halving,
    select_within_tolerance,
)
from hintmix.methods.autohint.settings import AutoHintSettings
from hintmix.methods.base import Method
from hintmix.methods.context import SearchContext
from hintmix.methods.costs import (
    StageEstimate,
    WorkloadSize,
    estimate_scoring_stage,
    estimate_test_stage,
)
from hintmix.methods.mop import MopSettings
from hintmix.methods.settings import DemoSettings, EmbeddingSettings

# Each stage's fraction of the tokens that remain when it starts. The final stage gets the rest.
_FRAMING_FRACTION, _DEMO_FRACTION, _INSTRUCTION_FRACTION = 0.15, 0.65, 0.6
# Rows on which the few-shot prompt's cost is measured, if the default budget derives from it.
_DEFAULT_BUDGET_PROBE_ROWS = 16
_LABEL_SCORING_SUFFIX = ", by likelihood"
_TYPICAL_CANDIDATE_COUNT = 12
_TYPICAL_RETRIEVAL_FRACTION = 0.3


class _SearchState:
    """All candidates so far. An identical prompt is added, and so evaluated, only once."""

    def __init__(self, context: SearchContext) -> None:
        self.context = context
        self.settings = context.get_settings(AutoSettings)
        self.evaluator = CandidateEvaluator(context)
        self.candidates: list[Candidate] = []

    @property
    def remaining_tokens(self) -> float:
        return self.context.token_budget - self.context.tokens_used

    def add_candidate(self, name: str, mixture: PromptMixture) -> Candidate:
        """Return the candidate that equals `mixture` up to fitted offsets, adding it if absent."""
        offsets = mixture.label_offsets
        for candidate in self.candidates:
            if bool(candidate.mixture.label_offsets) == bool(offsets) and (
                candidate.mixture.model_copy(update={"label_offsets": offsets}) == mixture
            ):
                return candidate
        self.candidates.append(Candidate(name, mixture))
        return self.candidates[-1]

    def add_with_framing(
        self, name: str, mixture: PromptMixture, framing: Framing, *, is_baseline: bool = False
    ) -> Candidate:
        """Add `mixture` in `framing`. Except for a baseline, it scores labels where possible."""
        context = self.context
        offsets: tuple[float, ...] = ()
        may_score_labels = not is_baseline and self.settings.is_enabled("likelihood")
        if may_score_labels and context.supports_label_scoring(framing):
            name, offsets = name + _LABEL_SCORING_SUFFIX, (0.0,) * len(context.labels)
        changes = {"framing": framing, "label_offsets": offsets}
        return self.add_candidate(name, mixture.model_copy(update=changes))

    async def run_stage(
        self, phase: str, candidates: Sequence[Candidate], budget_fraction: float
    ) -> list[Candidate]:
        """Return the survivors of successive halving among `candidates`, best first."""
        token_budget = budget_fraction * self.remaining_tokens
        unique_candidates = list(dict.fromkeys(candidates))
        return await run_successive_halving(self.evaluator, phase, unique_candidates, token_budget)


async def optimize_auto(context: SearchContext) -> PromptMixture:
    state = _SearchState(context)
    strategies = dict(generate_demo_strategies(context))
    few_shot_name = f"{context.demo_count} random demos"
    few_shot = strategies[few_shot_name]
    framings = await context.rank_framings(with_demos=True)
    [zero_shot_framing, *_] = await context.rank_framings(with_demos=False)
    user_prompt = state.add_with_framing(
        "the given prompt", strategies["no demos"], zero_shot_framing, is_baseline=True
    )
    baseline = state.add_with_framing(few_shot_name, few_shot, framings[0], is_baseline=True)
    await _set_token_budget(state, user_prompt, baseline)

    if not state.settings.is_enabled("framings"):
        framings = framings[:1]
    ranking = [state.add_with_framing(few_shot_name, few_shot, framing) for framing in framings]
    if len(ranking) > 1:
        ranking = (
            await state.run_stage("evaluating framings", ranking, _FRAMING_FRACTION) or ranking
        )
    best_framing, *other_framings = (c.mixture.framing or framings[0] for c in ranking[:2])

    demo_candidates = [
        state.add_with_framing(
            name, mixture, best_framing if mixture.experts[0].demos else zero_shot_framing
        )
        for name, mixture in strategies.items()
    ]
    ranking = await state.run_stage("evaluating demos", demo_candidates, _DEMO_FRACTION)
    finalists = ranking[:2] or [baseline]

    # The best framing for few-shot need not be the best one for these demos.
    best = finalists[0]
    variants = [
        state.add_with_framing(best.name.removesuffix(_LABEL_SCORING_SUFFIX), best.mixture, framing)
        for framing in other_framings
    ]
    variants += await _add_instruction_variants(state, finalists)
    if variants:
        phase = "evaluating instructions"
        finalists += (await state.run_stage(phase, [best, *variants], _INSTRUCTION_FRACTION))[:1]

    # The finalists always include a prompt that needs no router.
    unrouted = [c for c in demo_candidates if not c.mixture.router and c.scores]
    finalists += sorted(unrouted, key=lambda c: (-len(c.scores), -c.mean_score))[:1]
    winner = await _select_final_candidate(state, user_prompt, finalists)
    _record_candidates(state, winner)
    return winner.mixture


async def _set_token_budget(
    state: _SearchState, user_prompt: Candidate, few_shot: Candidate
) -> None:
    context, budget = state.context, state.settings.budget
    context.token_budget = budget or inf
    row_count = COST_PROBE_ROWS if budget else _DEFAULT_BUDGET_PROBE_ROWS
    phase, baselines = "measuring token cost", [user_prompt, few_shot]
    if not await evaluate_within_budget(state.evaluator, phase, baselines, row_count):
        raise UsageError(
            f"auto.budget={budget} is too small to evaluate two prompts on {row_count} rows. "
            "Increase it."
        )
    if not budget:
        default_budget = _compute_default_budget(few_shot.tokens_per_row, len(context.validation))
        context.token_budget = max(context.tokens_used, default_budget)


def _compute_default_budget(few_shot_tokens: float, validation_count: int) -> int:
    """Return half of `mop`'s cost: 21 instructions on validation rows padded to about 160."""
    return round(10 * few_shot_tokens * max(validation_count, 160))


async def _add_instruction_variants(
    state: _SearchState, parents: Sequence[Candidate]
) -> list[Candidate]:
    """Return the generators' variants interleaved, because the budget may drop the last ones."""
    steps = [
        (parent, component, generate)
        for parent in parents
        if isinstance(parent.mixture.router, CentroidRouter)
        for component, generate in PER_EXPERT_VARIANT_GENERATORS.items()
    ]
    steps += [(parents[0], *item) for item in SHARED_VARIANT_GENERATORS.items()]
    variant_lists = []
    for parent, component, generate in steps:
        if state.settings.is_enabled(component) and parent.mean_score < 1:
            with suppress(BudgetExceededError):
                variants = await generate(state.evaluator, parent)
                variant_lists.append([(f"{parent.name}, {n}", m) for n, m in variants.items()])
    interleaved = chain.from_iterable(zip_longest(*variant_lists))
    return [state.add_candidate(*variant) for variant in interleaved if variant]


async def _select_final_candidate(
    state: _SearchState, user_prompt: Candidate, candidates: Sequence[Candidate]
) -> Candidate:
    """Return the simplest candidate within the tolerance. `user_prompt` counts as the simplest."""
    finalists = list(dict.fromkeys([user_prompt, *sorted(candidates, key=_get_complexity)]))
    row_count = count_affordable_rows(state.evaluator, finalists, state.remaining_tokens)
    await evaluate_within_budget(state.evaluator, "final selection", finalists, row_count)
    indices = list(map(state.candidates.index, finalists))
    state.context.record_trace("final", {"rows": count_common_rows(finalists), "entrants": indices})
    return select_within_tolerance(finalists, state.settings.tolerance)


def _get_complexity(candidate: Candidate) -> tuple[bool, float]:
    """Rank by router first: it needs an encoder, and shortens the prefix that inputs share."""
    return bool(candidate.mixture.router), candidate.tokens_per_row


def _record_candidates(state: _SearchState, winner: Candidate) -> None:
    records = [
        {
            "name": candidate.name,
            "framing": candidate.mixture.framing,
            "instruction": candidate.mixture.experts[0].instruction,
            "hints": list(candidate.mixture.experts[0].hints),
            "rows": len(candidate.scores),
            "score": 100 * candidate.mean_score if candidate.scores else None,
            "tokens_a_row": candidate.tokens_per_row if candidate.scores else None,
        }
        for candidate in state.candidates
    ]
    state.context.record_trace("budget", state.context.token_budget)
    state.context.record_trace("entrants", records)
    state.context.record_trace("winner", state.candidates.index(winner))


def estimate_auto_cost(size: WorkloadSize) -> list[StageEstimate]:
    """Assume that the search uses its entire budget, unless it runs out of rows."""
    settings, candidate_count = size.get_settings(AutoSettings), _TYPICAL_CANDIDATE_COUNT
    few_shot_tokens = size.instruction_length + (size.demo_count + 1) * size.row_length
    budget = settings.budget or _compute_default_budget(few_shot_tokens, size.validation_count)
    mean_tokens = few_shot_tokens * (1 + settings.demo_factor) / 2
    max_request_count = 2 * candidate_count * (size.train_count + size.validation_count)
    request_count = min(budget / mean_tokens, max_request_count)
    retrieval_count = request_count * _TYPICAL_RETRIEVAL_FRACTION
    rows_per_candidate = (request_count - retrieval_count) / candidate_count
    max_demo_count = settings.demo_factor * size.demo_count
    return [
        estimate_scoring_stage(size, candidate_count, rows_per_candidate, max_demo_count),
        estimate_scoring_stage(size, retrieval_count, 1, size.demo_count),
        estimate_test_stage(size, max_demo_count),
    ]


AUTO = Method(
    "Searches framings, demos and instructions within a token budget; prefers simpler prompts.",
    optimize_auto,
    estimate_auto_cost,
    (ApeSettings, AutoSettings, AutoHintSettings, DemoSettings, EmbeddingSettings, MopSettings),
)
