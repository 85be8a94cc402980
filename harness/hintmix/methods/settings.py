"""The base class of a method's settings, and the sections that several methods share."""

from typing import Annotated, ClassVar, NamedTuple

from pydantic import Field, PositiveInt

from hintmix.utils.config import StrictModel, make_choice_validator

# Far above any real use, so that a typo is rejected before it exhausts the memory.
RepeatCount = Annotated[int, Field(ge=1, le=10_000)]
Temperature = Annotated[float, Field(ge=0, le=2)]
TopP = Annotated[float, Field(gt=0, le=1)]


class MetaPrompt(NamedTuple):
    """The fixed part of a request for an instruction or a hint."""

    template: str
    assistant_prefix: str
    max_tokens: int


class SettingsSection(StrictModel):
    """The settings `--set SECTION.KEY=VALUE` of one section. Every field needs a default."""

    section: ClassVar[str]

    def list_meta_prompts(self) -> list[MetaPrompt]:
        """Return the meta-prompts that must fit the model's context for a run to start."""
        return []


class DemoSettings(SettingsSection):
    section = "demos"

    count: PositiveInt | None = Field(
        None,
        description="Demos per prompt. Default: a tenth of the training rows, at least 1.",
    )


class EmbeddingSettings(SettingsSection):
    section = "embedding"

    encoder: str = Field(
        "sentence-transformers/all-MiniLM-L6-v2",
        description="A sentence-transformers model without remote code, by ID or directory.",
    )
    kmeans: Annotated[
        str, make_choice_validator("k-means library", ("auto", "cuml", "sklearn"))
    ] = Field(
        "auto", description="`cuml`, `sklearn`, or `auto`: cuML if it is installed with a GPU."
    )


class ShortcutSettings(SettingsSection):
    """Neither setting changes which prompt is selected."""

    section = "shortcuts"

    stop_early: bool = Field(
        True, description="Stop generating in a search request once its score is determined."
    )
    prune_candidates: bool = Field(
        True, alias="drop_candidates", description="Prune candidates that can no longer win."
    )
