"""Prompt-search workloads with fixed output lengths, and the FLOPs that they require."""

from itertools import pairwise
from random import Random
from typing import Any

import numpy as np

import hintmix
from hintmix.core.request import TokenIds
from hintmix.engines.base import get_common_prefix_length
from workloads import Workload

Pair = tuple[str, str]
"""An input and its output."""

WORKLOAD_NAMES = ("joint-short", "joint-long", "knn", "gsm8k", "sampled")
_SHORT_TASKS = ["ii/antonyms", "ii/sentiment", "ii/negation", "ii/singular_to_plural"]
_INSTRUCTIONS = [
    f"{prefix} {request}."
    for prefix in (
        "Please",
        "Now",
        "Simply",
        "For each input,",
        "Read carefully and",
        "You must",
        "Try to",
    )
    for request in (
        "follow the pattern of the examples",
        "write the matching output",
        "answer briefly",
    )
]


def build_workload(name: str, run_index: int) -> Workload:
    """Build the workload `name`. Prompts start with `run_index`, so runs share no cached prefix."""

    def format_prompt(instruction: str, demos: list[Pair], text: str) -> str:
        demo_text = "".join(f"Input: {source}\nOutput: {target}\n\n" for source, target in demos)
        return f"{run_index}. Instruction: {instruction}\n\n{demo_text}Input: {text}\nOutput:"

    def build_joint_search(
        task_names: list[str], *, expert_count: int, demo_count: int, row_count: int
    ) -> Workload:
        prompts = [
            format_prompt(instruction, pairs[expert_index * demo_count :][:demo_count], text)
            for pairs in map(_load_pairs, task_names)
            for expert_index in range(expert_count)
            for instruction in _INSTRUCTIONS
            for text, _ in pairs[100 + expert_index * row_count :][:row_count]
        ]
        return Workload(prompts, 4)

    if name == "joint-short":
        return build_joint_search(_SHORT_TASKS, expert_count=4, demo_count=10, row_count=25)
    if name == "joint-long":
        return build_joint_search(
            ["bbii/epistemic_reasoning"], expert_count=1, demo_count=40, row_count=100
        )
    if name == "gsm8k":
        pairs = _load_pairs("cot/gsm8k")
        prompts = [format_prompt(_INSTRUCTIONS[0], pairs[:8], text) for text, _ in pairs[8:608]]
        return Workload(prompts, 128)
    pairs, rng = _load_pairs("ii/sentiment"), Random(1)
    if name == "knn":
        prompts = [
            format_prompt(_INSTRUCTIONS[0], rng.sample(pairs[:100], 10), text)
            for text, _ in pairs[100:700]
        ]
        return Workload(prompts, 4)
    prompts = [format_prompt("", rng.sample(pairs[:100], 5), "") for _ in range(400)]
    return Workload(prompts, 50, temperature=0.9)


def _load_pairs(task_name: str) -> list[Pair]:
    rows = hintmix.load_task(task_name).rows
    return [
        (row.input, row.rationale or row.answers[0]) for row in Random(0).sample(rows, len(rows))
    ]


def count_flops(config: Any, prompts: list[TokenIds], max_tokens: int) -> float:
    """Count the linear layers and attention once for each distinct prefix and output token."""
    hidden_size = config.hidden_size
    kv_fraction = config.num_key_value_heads / config.num_attention_heads
    attention_weight_count = 2 * hidden_size**2 * (1 + kv_fraction)
    layer_weight_count = attention_weight_count + 3 * hidden_size * config.intermediate_size
    prompts = sorted(prompts, key=np.ndarray.tobytes)
    starts = np.array([0, *(get_common_prefix_length(a, b[:-1]) for a, b in pairwise(prompts))])
    ends = np.array([len(prompt) + max_tokens - 1 for prompt in prompts])
    linear_flops = 2 * layer_weight_count * (ends - starts).sum()
    attention_flops = 2 * hidden_size * (ends * (ends + 1) - starts * (starts + 1)).sum()
    output_head_flops = 2 * hidden_size * config.vocab_size * max_tokens * len(prompts)
    return float(config.num_hidden_layers * (linear_flops + attention_flops) + output_head_flops)
