"""The interface of a metric, and what hintmix needs to know about one besides its scores."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from hintmix.core.task import LabelAliases, Row
from hintmix.scoring.early_stopping import ConditionFactory

SCORING_RULES = ("standard", "published")


@runtime_checkable
class Metric(Protocol):
    """Scores one output. Any object with this method can be used as a metric."""

    def score(self, row: Row, output: str) -> float | None:
        """Return the score of `output` for `row`, from 0 to 1, or None if it holds no answer."""


@dataclass(frozen=True)
class MetricSpec:
    """A metric's factory and capabilities, which other packages read in place of its name."""

    summary: str
    create: Callable[[str, tuple[LabelAliases, ...]], Metric]
    """Takes the scoring rule and the task's labels."""
    requires_complete_output: bool = False
    """Whether the answer comes last, so that a truncated output scores 0."""
    stop_conditions: Mapping[str, ConditionFactory] = field(default_factory=dict)
    """Early-stop conditions by scoring rule. Without one, no prefix determines the score."""
    stops_only_at_newline: bool = False
    """Whether those conditions need a complete line, and so never hold for one-line outputs."""
    extract_label_index: Callable[[str, tuple[LabelAliases, ...]], int | None] | None = None
    """For a metric that selects among labels or options: the one that an output names."""
    reports_exact_match: bool = False
    """Whether results also record the exact-match score."""
    source_hash: str | None = None
    """The hash of a user's metric's code, which is part of the cell ID."""

    @property
    def requires_labels(self) -> bool:
        """Whether scores depend on the row's options or, without those, on the task's labels."""
        return self.extract_label_index is not None
