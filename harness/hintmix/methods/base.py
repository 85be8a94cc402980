"""The definition of a method."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from hintmix.core.prompt import PromptMixture
from hintmix.errors import UsageError
from hintmix.methods.context import SearchContext
from hintmix.methods.costs import StageEstimate, WorkloadSize, estimate_test_stage
from hintmix.methods.settings import DemoSettings, EmbeddingSettings, SettingsSection

SearchFunction = Callable[[SearchContext], Awaitable[PromptMixture]]


def estimate_few_shot_cost(size: WorkloadSize) -> list[StageEstimate]:
    """Estimate the cost of testing one prompt with the default number of demos."""
    return [estimate_test_stage(size, size.demo_count)]


@dataclass(frozen=True)
class Method:
    """A search, with the settings that it reads and an estimate of its cost."""

    summary: str
    """A one-line description."""
    search: SearchFunction
    """An async function from a `SearchContext` to a `PromptMixture`."""
    estimate_cost: Callable[[WorkloadSize], list[StageEstimate]] = estimate_few_shot_cost
    """Its stages, testing included. Used for `prepare`, progress and sharding."""
    settings: tuple[type[SettingsSection], ...] = (DemoSettings,)
    """The only sections that it may read. Their values are part of its cell ID."""
    version: int = 1
    """Increment it when the same settings give other results, so that old cells are not reused."""
    source_hash: str | None = None
    """Set when a user's method is loaded, and part of its cell ID."""

    def __post_init__(self) -> None:
        if not is_async_callable(self.search):
            raise UsageError(f"search must be an async function, got {self.search!r:.80}.")
        if not callable(self.estimate_cost):
            raise UsageError(f"estimate_cost must be a function, got {self.estimate_cost!r:.80}.")
        if not isinstance(self.settings, tuple | list) or not all(map(_is_section, self.settings)):
            raise UsageError(
                "settings must be a tuple of SettingsSection subclasses, each with a `section` "
                f"name, got {self.settings!r:.80}."
            )

    @property
    def uses_demos(self) -> bool:
        return DemoSettings in self.settings

    @property
    def uses_embeddings(self) -> bool:
        return EmbeddingSettings in self.settings


def is_async_callable(value: Any) -> bool:
    """Return whether calling `value` returns a coroutine."""
    return callable(value) and any(map(inspect.iscoroutinefunction, (value, value.__call__)))


def _is_section(value: Any) -> bool:
    return (
        inspect.isclass(value) and issubclass(value, SettingsSection) and hasattr(value, "section")
    )
