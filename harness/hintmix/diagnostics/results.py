"""The results of `hintmix doctor`. Field names are the keys of its JSON output."""

from dataclasses import dataclass
from typing import Literal

type CheckStatus = Literal["ok", "warning", "failed", "skipped"]


@dataclass(frozen=True)
class EngineMeasurements:
    dtype: str
    backend: str | None
    """The attention backend of the `transformers` engine; None for vLLM."""
    load_seconds: float
    requests_per_second: float


@dataclass(frozen=True)
class Check:
    """The outcome of one check."""

    name: str
    """What was checked."""
    status: CheckStatus
    """`ok`, `warning`, `failed` or `skipped`."""
    detail: str
    """What the check found."""
    remedy: str = ""
    """Always set when `status` is `warning` or `failed`."""
    log: str = ""
    """The end of the standard output and standard error of a failed subprocess."""
    measurements: EngineMeasurements | None = None
    """Set for an engine that completed its test."""

    @property
    def has_passed(self) -> bool:
        return self.status in ("ok", "warning")


@dataclass(frozen=True)
class Diagnosis:
    """The checks of one node, and the engine to use there."""

    model: str | None
    """The tested model, or None for the built-in random-weight model."""
    checks: tuple[Check, ...]
    """Every check, in the order in which they ran."""
    recommended_engine: str | None
    """None if no engine passed its test."""
    recommendation: str
    """The options to pass, as a sentence."""

    @property
    def is_healthy(self) -> bool:
        """Whether no check failed and an engine works. Warnings are allowed."""
        has_failure = any(check.status == "failed" for check in self.checks)
        return self.recommended_engine is not None and not has_failure
