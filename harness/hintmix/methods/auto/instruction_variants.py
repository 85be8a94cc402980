"""Generates variants of a good candidate, with proposed instructions or hints from its errors."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace

from hintmix.core.prompt import Expert, PromptMixture
from hintmix.core.task import Row
from hintmix.methods.ape import ApeSettings, propose_from_demos, sample_demo_sets
from hintmix.methods.auto.evaluator import Candidate, CandidateEvaluator
from hintmix.methods.autohint.sampling import RowHint
from hintmix.methods.autohint.search import append_hint, generate_row_hints, summarize_hints

_PROPOSAL_COUNT = 3
_HINT_COUNT = 2
_ERRORS_PER_HINT = 3

Variants = dict[str, PromptMixture]
"""Prompt variants, keyed by their names in search.json."""
VariantGenerator = Callable[[CandidateEvaluator, Candidate], Awaitable[Variants]]


async def generate_proposal_variants(evaluator: CandidateEvaluator, parent: Candidate) -> Variants:
    """Replace the instruction with each of a few proposals, and with none."""
    context = evaluator.context
    proposals = await propose_from_demos(context, sample_demo_sets(context)[:_PROPOSAL_COUNT])
    instructions = {"no instruction": ""}
    instructions |= {f"proposal {n}": text for n, text in enumerate(proposals, 1) if text}
    experts = parent.mixture.experts
    return {
        name: _replace_experts(parent, (replace(e, instruction=instruction) for e in experts))
        for name, instruction in instructions.items()
    }


async def generate_hint_variants(evaluator: CandidateEvaluator, parent: Candidate) -> Variants:
    """Add each of a few hints, which summarize disjoint samples of the errors."""
    context, expert = evaluator.context, parent.mixture.experts[0]
    incorrect_rows = _list_incorrect_rows(evaluator, parent)[: _HINT_COUNT * _ERRORS_PER_HINT]
    residual = await generate_row_hints(context, expert, incorrect_rows, iteration=1)
    samples = [residual[start::_HINT_COUNT] for start in range(min(_HINT_COUNT, len(residual)))]
    hints = await summarize_hints(context, expert, samples)
    return {f"hint {n}": _add_hint(parent, hint) for n, hint in enumerate(hints, 1) if hint}


async def generate_merged_hint(evaluator: CandidateEvaluator, parent: Candidate) -> Variants:
    """Add one hint that summarizes a first hint, and hints for the errors that it leaves."""
    context = evaluator.context
    if not (first_variants := await generate_hint_variants(evaluator, parent)):
        return {}
    hinted = Candidate("", next(iter(first_variants.values())))
    await evaluator.evaluate_candidates("finding errors", [hinted], len(parent.scores))
    if not (incorrect_rows := _list_incorrect_rows(evaluator, hinted)[:_ERRORS_PER_HINT]):
        return {}
    hinted_expert = hinted.mixture.experts[0]
    first_hint = RowHint(_list_incorrect_rows(evaluator, parent)[0], hinted_expert.hints[-1])
    residual = await generate_row_hints(context, hinted_expert, incorrect_rows, iteration=2)
    [hint] = await summarize_hints(context, parent.mixture.experts[0], [[first_hint, *residual]])
    return {"merged hints": _add_hint(parent, hint)} if hint else {}


async def generate_expert_hints(evaluator: CandidateEvaluator, parent: Candidate) -> Variants:
    """Add a hint to each expert, from the errors in its region."""
    context, experts = evaluator.context, parent.mixture.experts
    rows_by_expert = [
        _list_incorrect_rows(evaluator, parent, index)[:_ERRORS_PER_HINT]
        for index in range(len(experts))
    ]
    incorrect_rows = [row for rows in rows_by_expert for row in rows]
    residual = await generate_row_hints(context, experts[0], incorrect_rows, iteration=1)
    samples = {
        index: sample
        for index, rows in enumerate(rows_by_expert)
        if (sample := [item for item in residual if item.row in rows])
    }
    summaries = await summarize_hints(context, experts[0], list(samples.values()))
    hints = dict(zip(samples, summaries, strict=True))
    new_experts = (append_hint(expert, hints.get(index)) for index, expert in enumerate(experts))
    return {"a hint for each expert": _replace_experts(parent, new_experts)}


async def generate_expert_proposals(evaluator: CandidateEvaluator, parent: Candidate) -> Variants:
    """Replace each expert's instruction with one that is proposed from its demos."""
    context, experts = evaluator.context, parent.mixture.experts
    demo_count = context.get_settings(ApeSettings).demo_count
    demo_sets = [expert.demos[-demo_count:] for expert in experts]
    proposals = await propose_from_demos(context, demo_sets, seed_key="experts' proposals")
    new_experts = (
        replace(expert, instruction=proposal or expert.instruction)
        for expert, proposal in zip(experts, proposals, strict=True)
    )
    return {"a proposal for each expert": _replace_experts(parent, new_experts)}


SHARED_VARIANT_GENERATORS: dict[str, VariantGenerator] = {
    "proposals": generate_proposal_variants,
    "hints": generate_hint_variants,
    "merged-hints": generate_merged_hint,
}
"""By component name, the generators that change all experts alike."""
PER_EXPERT_VARIANT_GENERATORS: dict[str, VariantGenerator] = {
    "expert-hints": generate_expert_hints,
    "expert-proposals": generate_expert_proposals,
}
"""By component name, the generators for a candidate with a `CentroidRouter`."""


def _replace_experts(candidate: Candidate, experts: Iterable[Expert]) -> PromptMixture:
    return candidate.mixture.model_copy(update={"experts": tuple(experts)})


def _add_hint(candidate: Candidate, hint: str) -> PromptMixture:
    return _replace_experts(candidate, (append_hint(e, hint) for e in candidate.mixture.experts))


def _list_incorrect_rows(
    evaluator: CandidateEvaluator, candidate: Candidate, expert_index: int | None = None
) -> list[Row]:
    """Return the incorrect rows last to first, because hints are evaluated on the first rows."""
    row_indices = [index for index, score in enumerate(candidate.scores) if score < 1][::-1]
    if expert_index is not None:
        routes = zip(row_indices, evaluator.route_rows(candidate.mixture, row_indices), strict=True)
        row_indices = [index for index, route in routes if route.expert_index == expert_index]
    return [evaluator.rows[index] for index in row_indices]
