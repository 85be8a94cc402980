"""The result of every method: experts, and a router that assigns each input to one of them.

The field names in this module are the keys of prompt.json.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from hintmix.core.request import SamplingParams
from hintmix.core.task import LabelAliases, Row
from hintmix.errors import UsageError
from hintmix.utils.config import StrictModel
from hintmix.utils.templates import make_template_validator

Framing = Literal["completion", "chat", "prefill", "turns"]
FRAMINGS: tuple[Framing, ...] = get_args(Framing)
EncoderName = Annotated[str, Field(pattern=r"^[^\x00]+$")]


@dataclass(frozen=True, slots=True)
class Demo:
    input: str
    output: str

    def __post_init__(self) -> None:
        if not isinstance(self.input, str) or not isinstance(self.output, str):
            raise UsageError(f"A demo's input and output must be strings, got {self!r:.120}.")


def make_demos(rows: Iterable[Row]) -> tuple[Demo, ...]:
    """Return a demo for each row. Its output is the row's rationale, or else its first answer."""
    return tuple(Demo(row.input, row.output) for row in rows)


@dataclass(frozen=True, slots=True)
class Expert:
    instruction: str = ""
    hints: tuple[str, ...] = ()
    demos: tuple[Demo, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.instruction, str):
            raise UsageError(f"instruction must be a string, got {self.instruction!r:.80}.")
        for name, item_type in (("hints", str), ("demos", Demo)):
            value = getattr(self, name)
            items = tuple(value)
            if isinstance(value, str) or not all(isinstance(item, item_type) for item in items):
                raise UsageError(
                    f"{name} must be a sequence of {item_type.__name__}, got {value!r:.80}."
                )
            object.__setattr__(self, name, items)


class CentroidRouter(StrictModel):
    """Routes an input to the expert whose centroid is nearest to the input's embedding."""

    kind: Literal["centres"] = "centres"
    encoder: EncoderName
    centres: tuple[tuple[Annotated[float, Field(ge=-1e9, le=1e9)], ...], ...] = Field(repr=False)
    """One centroid per expert."""


class NeighborRouter(StrictModel):
    """Retrieves the `count` nearest of the single expert's demos for each input, nearest last."""

    kind: Literal["neighbours"] = "neighbours"
    encoder: EncoderName
    count: int = Field(ge=1)
    shared: int = Field(0, ge=0)
    """The number of leading demos that precede the retrieved ones in every prompt."""

    def get_demo_pool(self, expert: Expert) -> tuple[Demo, ...]:
        """Return the demos of `expert` that are subject to retrieval."""
        return expert.demos[self.shared :]


class PromptMixture(StrictModel):
    experts: tuple[Expert, ...] = Field(min_length=1)
    router: Annotated[CentroidRouter | NeighborRouter, Field(discriminator="kind")] | None = None
    framing: Framing | None = None
    """If None, the framing selection that all methods share decides."""
    label_offsets: tuple[float, ...] = ()
    """If not empty, the prediction is the label with the highest logprob plus offset."""

    @model_validator(mode="after")
    def _validate_router(self) -> Self:
        router = self.router
        route_count = len(router.centres) if isinstance(router, CentroidRouter) else 1
        if route_count != len(self.experts):
            raise UsageError(
                f"The router has {route_count} routes, but there are {len(self.experts)} experts."
            )
        if isinstance(router, NeighborRouter) and not router.get_demo_pool(self.experts[0]):
            raise UsageError(f"router.shared={router.shared} leaves no demos to retrieve.")
        return self


class PromptTemplate(StrictModel):
    """The fixed text of an evaluation prompt. The defaults are Mixture-of-Prompts' Table 11."""

    instruction: str = Field("Instruction:", description="Prefix of the instruction.")
    input: str = Field("Input:", min_length=1, description="Prefix of each input.")
    output: str = Field("Output:", min_length=1, description="Prefix of each output.")
    hint: Annotated[str, make_template_validator("hint")] = Field(
        "Hint: {hint}", description="Template of the first hint, which follows the instruction."
    )
    later_hint: Annotated[str, make_template_validator("hint")] = Field(
        "And additional hint might be useful is: {hint}",
        description="Template of each further hint (AutoHint, section 4.3).",
    )


class PromptSpec(PromptMixture):
    """A mixture, with everything else that reproduces the requests it was tested with."""

    framing: Framing
    layout: PromptTemplate = PromptTemplate()
    decoding: SamplingParams
    metric: str
    labels: tuple[Annotated[LabelAliases, Field(min_length=1)], ...] = ()

    @model_validator(mode="after")
    def _validate_label_offsets(self) -> Self:
        if self.label_offsets and len(self.label_offsets) != len(self.labels):
            raise UsageError(
                f"label_offsets has {len(self.label_offsets)} values, but there are "
                f"{len(self.labels)} labels. It must be empty, or have one value per label."
            )
        return self
