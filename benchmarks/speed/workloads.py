"""Workloads with stop strings that resemble those of a prompt search, in `completion` framing."""

from dataclasses import dataclass
from random import Random

import hintmix
from hintmix.core.prompt import PromptTemplate, make_demos
from hintmix.core.rendering import render_prompt
from hintmix.core.task import Row

# Like proposed instructions, these differ in their first word.
_INSTRUCTION_TEMPLATES = (
    "{}",
    "Please {}",
    "Your task: {}",
    "For each input below, {}",
    "Read the input with care, and then {}",
    "Do as the examples do, that is, {}",
)


@dataclass(frozen=True)
class Workload:
    prompts: list[str]
    max_tokens: int
    stop: str = ""
    temperature: float = 0.0


WARMUP_WORKLOAD = Workload([f"Warm up {n}: " + "and so on, " * 4 * n for n in range(16)], 8, "\n")


def build_joint_search_workload(task_name: str, row_count: int) -> Workload:
    """Build 4 sets of 10 demos x 6 instructions x `row_count` rows."""
    instruction, rows = _load_shuffled_rows(task_name)
    prompts = []
    for expert_index in range(4):
        demos = rows[10 * expert_index : 10 * (expert_index + 1)]
        region = rows[40 + row_count * expert_index : 40 + row_count * (expert_index + 1)]
        for template in _INSTRUCTION_TEMPLATES:
            prompts += [_render_text(template.format(instruction), demos, row) for row in region]
    return Workload(prompts, 50, "\n")


def build_knn_workload(task_name: str, row_count: int) -> Workload:
    """Build `2 * row_count` prompts with 10 different demos each, so that few tokens are shared."""
    instruction, rows = _load_shuffled_rows(task_name)
    rng = Random(1)
    prompts = [
        _render_text(instruction, rng.sample(rows[:100], 10), row)
        for row in rows[100 : 100 + 2 * row_count]
    ]
    return Workload(prompts, 50, "\n")


def build_gsm8k_workload(_: str, row_count: int) -> Workload:
    """Build `2 * row_count` GSM8K prompts that share 4 demos with rationales. Outputs are long."""
    instruction, rows = _load_shuffled_rows("cot/gsm8k")
    prompts = [_render_text(instruction, rows[:4], row) for row in rows[4 : 4 + 2 * row_count]]
    return Workload(prompts, 256, "\nInput:")


def _render_text(instruction: str, demo_rows: list[Row], row: Row) -> str:
    demos = make_demos(demo_rows)
    prompt = render_prompt("completion", PromptTemplate(), instruction, row.input, demos)
    return prompt.assistant_prefix


def _load_shuffled_rows(task_name: str) -> tuple[str, list[Row]]:
    """Return the task's instruction, and its rows in a fixed random order."""
    task = hintmix.load_task(task_name)
    return task.instruction, Random(0).sample(task.rows, len(task.rows))


WORKLOAD_BUILDERS = {
    "joint-search": build_joint_search_workload,
    "knn": build_knn_workload,
    "gsm8k": build_gsm8k_workload,
}
