"""The settings of `auto`."""

from typing import Annotated

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt

from hintmix.methods.settings import SettingsSection
from hintmix.utils.config import ensure_list, make_choice_validator

DEFAULT_COMPONENTS = (
    "likelihood",
    "coverage",
    "routed",
    "nearest",
    "framings",
    "proposals",
    "hints",
    "expert-hints",
)
OPTIONAL_COMPONENTS = ("merged-hints", "expert-proposals")

_DefaultComponent = Annotated[str, make_choice_validator("component", DEFAULT_COMPONENTS)]
_OptionalComponent = Annotated[str, make_choice_validator("component", OPTIONAL_COMPONENTS)]


class AutoSettings(SettingsSection):
    section = "auto"

    budget: PositiveInt | None = Field(
        None,
        description="Maximum number of tokens for the search. Default: about half of `mop`'s.",
    )
    demo_factor: PositiveInt = Field(
        3, description="The longest prompt has this many times `demos.count` demos."
    )
    tolerance: NonNegativeFloat = Field(
        0.5, description="A simpler prompt wins if it trails by at most this many standard errors."
    )
    disabled_components: Annotated[tuple[_DefaultComponent, ...], BeforeValidator(ensure_list)] = (
        Field(
            (),
            alias="without",
            description=f"Components to disable: {', '.join(DEFAULT_COMPONENTS)}.",
        )
    )
    enabled_components: Annotated[tuple[_OptionalComponent, ...], BeforeValidator(ensure_list)] = (
        Field(
            (),
            alias="also",
            description=f"Optional components to enable: {', '.join(OPTIONAL_COMPONENTS)}.",
        )
    )

    def is_enabled(self, component: str) -> bool:
        if component in OPTIONAL_COMPONENTS:
            return component in self.enabled_components
        return component not in self.disabled_components
