"""The model and the prompts on which each engine is tested."""

from dataclasses import dataclass
from random import Random
from typing import Any

MAX_OUTPUT_TOKENS = 12
_DEMOS_PER_PREFIX = 8
_WORDS = (
    "apple", "bridge", "candle", "desert", "engine", "forest", "garden", "harbor",
    "island", "jacket", "kitchen", "lemon", "market", "needle", "ocean", "pencil",
    "river", "silver", "table", "valley", "window", "yellow", "zebra", "castle",
)  # fmt: skip


@dataclass(frozen=True)
class ModelSpec:
    """The arguments of `load_model`, except the engine."""

    name: str
    dtype: str
    settings: dict[str, Any]
    is_random: bool = False
    """Whether `name` is a directory for the random-weight model."""


def make_prompts(prefix_count: int, input_count: int, seed: int) -> list[str]:
    """Cross few-shot prefixes with inputs, as a prompt search does. All prompts are distinct."""
    rng = Random(seed)
    inputs: dict[str, None] = {}
    while len(inputs) < input_count:
        inputs[" ".join(rng.sample(_WORDS, rng.randint(3, 6)))] = None
    prefixes = [_make_prefix(rng) for _ in range(prefix_count)]
    return [f"{prefix}Input: {text}\nOutput:" for prefix in prefixes for text in inputs]


def make_correctness_prompts() -> list[str]:
    """Return the fixed prompts on which each engine is compared with the reference."""
    return make_prompts(prefix_count=3, input_count=4, seed=0)


def _make_prefix(rng: Random) -> str:
    demos = (rng.sample(_WORDS, 4) for _ in range(_DEMOS_PER_PREFIX))
    return "Repeat the words.\n\n" + "".join(
        f"Input: {text}\nOutput: {text}\n\n" for text in map(" ".join, demos)
    )
