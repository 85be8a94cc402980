"""Divides one token budget among framing selection, `auto`'s search and the tests."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from hintmix.core.prompt import FRAMINGS, make_demos
from hintmix.core.rendering import render_prompt
from hintmix.errors import UsageError
from hintmix.experiments.cost_estimate import get_longest_framing
from hintmix.experiments.task_instance import TaskInstance
from hintmix.inference.generation import get_max_prompt_tokens
from hintmix.methods.registry import find_method
from hintmix.utils.config import deep_merge

_TEST_FRACTION = 0.4
_FRAMING_FRACTION = 0.15
# If the longest prompt would leave fewer test rows than this, it is not worth its cost.
_PREFERRED_TEST_ROWS = 100
_MIN_TEST_ROWS = 8
_MEASURED_PROMPT_COUNT = 16


def apply_budget(instance: TaskInstance, budget: int, baselines: Sequence[str]) -> TaskInstance:
    """Return `instance` with options that keep `auto` and `baselines` within `budget` tokens."""
    options, data, test_count = instance.options, instance.search_data, len(instance.test_rows)
    zero_shot_cost = _estimate_row_cost(instance, 0)
    few_shot_cost = _estimate_row_cost(instance, data.demo_count)
    baseline_cost = sum(
        few_shot_cost if find_method(name).uses_demos else zero_shot_cost for name in baselines
    )
    demo_factor = options.settings.auto.demo_factor
    test_row_cost = baseline_cost + _estimate_row_cost(instance, demo_factor * data.demo_count)
    if test_row_cost * min(test_count, _PREFERRED_TEST_ROWS) > _TEST_FRACTION * budget:
        demo_factor, test_row_cost = 1, baseline_cost + few_shot_cost

    min_test_count = test_count if options.test else min(test_count, _MIN_TEST_ROWS)
    test_count = min(test_count, max(min_test_count, int(_TEST_FRACTION * budget / test_row_cost)))
    framing_count = min(options.settings.framing.rows, len(data.validation))
    framing_row_cost = proposal_cost = 0.0
    if instance.selects_framing:
        framing_row_cost = len(FRAMINGS) * (zero_shot_cost + few_shot_cost)
        affordable_count = int(_FRAMING_FRACTION * budget / framing_row_cost)
        framing_count = min(framing_count, max(1, affordable_count))
        if not data.instruction:  # Framing selection then uses a proposal.
            ape = options.settings.ape
            request_cost = _estimate_row_cost(instance, ape.demo_count) + ape.max_tokens
            proposal_cost = ape.candidate_count * request_cost

    search_budget = int(
        budget - test_count * test_row_cost - framing_count * framing_row_cost - proposal_cost
    )
    min_search_budget = 4 * (zero_shot_cost + few_shot_cost)
    if search_budget < min_search_budget:
        min_cost = min_test_count * test_row_cost + framing_row_cost + proposal_cost
        min_budget = (min_cost + min_search_budget) / (1 - _FRAMING_FRACTION)
        raise UsageError(
            f"budget={budget} leaves too few tokens for a search after {test_count} test rows. "
            f"Pass at least {round(1.1 * min_budget + 500, -3):.0f}; "
            f"{round(min_budget + 1500 * few_shot_cost, -4):.0f} is recommended."
        )
    settings = {
        "auto": {"budget": search_budget, "demo_factor": demo_factor},
        "framing": {"rows": framing_count},
    }
    values = deep_merge(options.model_dump(), {"test": test_count, "settings": settings})
    return replace(instance, options=options.parse(values))


def _estimate_row_cost(instance: TaskInstance, demo_count: int) -> float:
    """Return the tokens of one request, assuming the longest framing and output."""
    data, checkpoint = instance.search_data, instance.model.checkpoint
    framing, template = get_longest_framing(instance), instance.options.settings.layout
    prompts = []
    for start in range(0, _MEASURED_PROMPT_COUNT * (demo_count + 1), demo_count + 1):
        offsets = range(1 + min(demo_count, len(data.train)))
        row, *demo_rows = (data.train[(start + offset) % len(data.train)] for offset in offsets)
        demos = make_demos(demo_rows)
        prompts.append(render_prompt(framing, template, data.instruction, row.input, demos))
    max_prompt_tokens = get_max_prompt_tokens(checkpoint, prompts[0], data.sampling_params)
    output_tokens = checkpoint.max_model_len - max_prompt_tokens
    prompt_tokens = fmean(map(len, checkpoint.tokenizer.encode(prompts)))
    return min(checkpoint.max_model_len, prompt_tokens + output_tokens)
