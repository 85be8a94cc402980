"""The options of one cell, which apply to every method, and the settings sections."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, TypedDict

from pydantic import Field, PositiveInt, create_model

from hintmix.core.prompt import FRAMINGS, Framing, PromptTemplate
from hintmix.core.task import SplitSizes
from hintmix.errors import UsageError
from hintmix.methods.registry import MethodSettings, find_method
from hintmix.methods.settings import SettingsSection
from hintmix.models.config import EngineSettings
from hintmix.scoring.base import SCORING_RULES
from hintmix.utils.config import StrictModel, make_choice_validator


class FramingSettings(StrictModel):
    rows: PositiveInt = Field(
        32, description="Number of validation rows on which `--framing auto` scores each framing."
    )


class SearchSettings(MethodSettings):
    framing: FramingSettings = FramingSettings()
    layout: PromptTemplate = PromptTemplate()


class Settings(SearchSettings, EngineSettings):
    """Every built-in section of `--set`."""

    def get_engine_overrides(self) -> dict[str, Any]:
        """Return only the engine settings that the user set, to apply over a model's preset."""
        return self.model_dump(include=set(EngineSettings.model_fields), exclude_unset=True)


class CellOptions(SplitSizes):
    framing: Annotated[
        Framing | Literal["auto"], make_choice_validator("framing", ("auto", *FRAMINGS))
    ] = "auto"
    scoring: Annotated[str, make_choice_validator("scoring rule", SCORING_RULES)] = "standard"
    max_tokens: PositiveInt | None = None
    multiline: bool = False
    settings: SearchSettings = SearchSettings()


class CellKeywords(TypedDict, total=False):
    """`CellOptions` as the keywords of `optimize`."""

    train: float | None
    """Maximum number of training rows, or a fraction of all rows."""
    validation: float | None
    """Maximum number of validation rows, or a fraction of all rows."""
    test: float | Literal["all"] | None
    """Maximum number of test rows, a fraction of all rows, or `all`."""
    framing: Framing | Literal["auto"]
    """How the prompt is rendered. `auto` selects the best on validation rows."""
    scoring: Literal["standard", "published"]
    """The scoring rule."""
    max_tokens: int | None
    """Maximum number of tokens in an answer."""
    multiline: bool
    """Whether an answer may span lines."""
    settings: Mapping[str, Any] | None
    """Settings by dotted key, such as `{"mop.alpha": 0.05}`."""


def find_user_sections(method_names: Iterable[str]) -> dict[str, type[SettingsSection]]:
    """Return the settings sections that the named methods add to the built-in ones, by name."""
    section_types: dict[str, Any] = {n: f.annotation for n, f in Settings.model_fields.items()}
    for method_name in method_names:
        for section_type in find_method(method_name).settings:
            name = section_type.section
            if section_types.setdefault(name, section_type) is not section_type or name == "method":
                raise UsageError(
                    f"The settings section {name!r} of the method {method_name!r} is already in "
                    "use. Rename it."
                )
    return {n: t for n, t in section_types.items() if n not in Settings.model_fields}


def add_user_sections[T: CellOptions](
    options_type: type[T], method_names: Iterable[str]
) -> type[T]:
    """Return `options_type`, or a subclass whose `settings` also has these methods' sections."""
    settings_type: Any = options_type.model_fields["settings"].annotation
    new_fields: dict[str, Any] = {
        name: (section_type, section_type.parse({}, f"The defaults of {section_type.__name__}"))
        for name, section_type in find_user_sections(method_names).items()
        if name not in settings_type.model_fields
    }
    if not new_fields:
        return options_type
    settings_type = create_model(settings_type.__name__, __base__=settings_type, **new_fields)
    settings_field = settings_type, settings_type()
    return create_model(options_type.__name__, __base__=options_type, settings=settings_field)
