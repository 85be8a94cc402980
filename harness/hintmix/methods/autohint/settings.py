"""AutoHint's settings and meta-prompts."""

from typing import Annotated

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt

from hintmix.methods.settings import MetaPrompt, RepeatCount, SettingsSection, Temperature, TopP
from hintmix.utils.config import ensure_list, make_choice_validator
from hintmix.utils.templates import make_template_validator

SAMPLING_STRATEGIES = ("random", "random-balanced", "clustering")

_Counts = Annotated[tuple[PositiveInt, ...], BeforeValidator(ensure_list), Field(min_length=1)]


class AutoHintSettings(SettingsSection):
    section = "autohint"

    iterations: RepeatCount = Field(1, description="Number of rounds. Each adds at most one hint.")
    error_count: PositiveInt = Field(
        32, alias="errors", description="Number of incorrect training rows to generate hints for."
    )
    candidate_count: RepeatCount = Field(
        20, alias="candidates", description="Number of hint samples to summarize in a round."
    )
    strategies: Annotated[
        tuple[Annotated[str, make_choice_validator("strategy", SAMPLING_STRATEGIES)], ...],
        BeforeValidator(ensure_list),
        Field(min_length=1),
    ] = Field(SAMPLING_STRATEGIES, description="Sampling strategies, used in round-robin order.")
    sizes: _Counts = Field(
        (1, 2, 3), description="Values of K, the number of hints per sample, label or cluster."
    )
    cluster_counts: _Counts = Field(
        (2, 3, 4), alias="clusters", description="Numbers of clusters for `clustering`."
    )
    weights: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] = Field(
        (1.0, 1.0, 1.0), description="Weights of the input, answer and hint in `clustering`."
    )
    screen_rows: PositiveInt = Field(
        64, description="Number of validation rows on which every candidate is scored."
    )
    finalist_count: PositiveInt = Field(
        3, alias="finalists", description="Number of candidates scored on all validation rows."
    )
    temperature: Temperature = Field(0.1, description="Sampling temperature of per-row hints.")
    top_p: TopP = Field(0.95, description="Nucleus sampling threshold of per-row hints.")
    max_tokens: PositiveInt = Field(
        96, description="Maximum number of tokens in a hint or a summary."
    )
    hint_template: Annotated[
        str, make_template_validator("input", "answer", optional=("instruction",))
    ] = Field(
        "Task: {instruction}\n\nInput: {input}\nRight answer: {answer}\n\n"
        "In one or two sentences, give a hint that explains why this answer is right, and that "
        "would help with similar inputs.",
        description="Meta-prompt for one row's hint. Takes `{instruction}`, `{input}`, `{answer}`.",
    )
    hint_prefix: str = Field(
        "Hint:", alias="hint_opening", description="Text that a hint continues."
    )
    example_template: Annotated[
        str, make_template_validator("hint", optional=("input", "answer"))
    ] = Field(
        "Input: {input}\nRight answer: {answer}\nHint: {hint}",
        description="Template of one sampled row. Takes `{input}`, `{answer}`, `{hint}`.",
    )
    summary_template: Annotated[
        str, make_template_validator("examples", optional=("instruction",))
    ] = Field(
        "Task: {instruction}\n\nEach of these hints was written for one example.\n\n{examples}\n\n"
        "Sum them up as one general rule that says which kind of input gets which answer. Use at "
        "most three sentences, and mention no single example.",
        description="Meta-prompt for the summary. Takes `{instruction}`, `{examples}`.",
    )
    summary_prefix: str = Field(
        "The general rule:", alias="summary_opening", description="Text that a summary continues."
    )

    def list_meta_prompts(self) -> list[MetaPrompt]:
        return [
            MetaPrompt(self.hint_template, self.hint_prefix, self.max_tokens),
            MetaPrompt(self.summary_template, self.summary_prefix, self.max_tokens),
        ]
