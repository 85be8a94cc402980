"""The prompt optimization methods. The names exported here are for writing your own."""

from hintmix.core.prompt import (
    CentroidRouter,
    Demo,
    Expert,
    NeighborRouter,
    PromptMixture,
    make_demos,
)
from hintmix.core.request import SamplingParams
from hintmix.errors import BudgetExceededError
from hintmix.methods.base import Method
from hintmix.methods.context import EvaluationItem, SearchContext
from hintmix.methods.costs import (
    StageEstimate,
    WorkloadSize,
    estimate_scoring_stage,
    estimate_test_stage,
)
from hintmix.methods.pruning import select_top_candidates
from hintmix.methods.settings import DemoSettings, EmbeddingSettings, SettingsSection

__all__ = [
    "BudgetExceededError",
    "CentroidRouter",
    "Demo",
    "DemoSettings",
    "EmbeddingSettings",
    "EvaluationItem",
    "Expert",
    "Method",
    "NeighborRouter",
    "PromptMixture",
    "SamplingParams",
    "SearchContext",
    "SettingsSection",
    "StageEstimate",
    "WorkloadSize",
    "estimate_scoring_stage",
    "estimate_test_stage",
    "make_demos",
    "select_top_candidates",
]
