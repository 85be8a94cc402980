"""Adapts a user's function or object to `Metric`, and validates its scores."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, SupportsFloat

from hintmix.core.task import Row
from hintmix.errors import HintmixError, UsageError
from hintmix.scoring.base import Metric, MetricSpec
from hintmix.utils.plugins import load_plugin

MetricArgument = str | Metric | Callable[..., float | None]
"""A built-in metric's name, `module:name`, a `Metric`, or a function."""


@dataclass(frozen=True)
class _UserMetric:
    name: str
    score_row: Callable[[Row, str], Any]

    def score(self, row: Row, output: str) -> float | None:
        try:
            score = self.score_row(row, output)
        except StopIteration as error:
            # It would silently end any iterator that this is called from.
            raise HintmixError(f"The metric {self.name} raised StopIteration.") from error
        if score is None:
            return None
        if not (isinstance(score, SupportsFloat) and 0 <= float(score) <= 1):
            raise HintmixError(
                f"The metric {self.name} returned {score!r} for row {row.id!r}. "
                "Expected a number from 0 to 1, or None."
            )
        return float(score)


def load_user_metric(name: str) -> MetricSpec:
    """Import the metric `name`, and validate its signature."""
    value, source_hash = load_plugin(name, "metric")
    try:
        metric = _UserMetric(name, _adapt_signature(value))
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"Cannot use the metric {name!r} ({error}). Expected a function (output, answers) or "
            "(row, output), or an object with a method score(row, output)."
        ) from None
    return MetricSpec(
        summary=name,
        create=lambda *_: metric,
        requires_complete_output=getattr(value, "requires_complete_output", False) is True,
        source_hash=source_hash,
    )


def _adapt_signature(value: Any) -> Callable[[Row, str], Any]:
    """Return `value` as a function of a row and an output, or raise `TypeError`."""
    if inspect.isclass(value):
        raise TypeError("it is a class, not an instance")
    function: Any = value.score if isinstance(value, Metric) else value
    if inspect.iscoroutinefunction(function):
        raise TypeError("it is async")
    signature = inspect.signature(function)
    names = signature.parameters.keys() & {"row", "output", "answers"}
    if names >= {"row", "output"} and _accepts_keywords(signature, names):

        def call_with_keywords(row: Row, output: str) -> Any:
            arguments = {"row": row, "output": output, "answers": list(row.answers)}
            return function(**{name: arguments[name] for name in names})

        return call_with_keywords
    positional_names = list(signature.bind("first", "second").arguments)
    if function is not value and positional_names[-1] != "answers":
        if "row" in positional_names[1:] or positional_names[0] == "output":
            raise TypeError("its score method must take the row first")
        return function
    if "row" in positional_names:
        raise TypeError("beside `row`, its parameters must be `output` and optionally `answers`")
    return lambda row, output: function(output, list(row.answers))


def _accepts_keywords(signature: inspect.Signature, names: set[str]) -> bool:
    try:
        signature.bind(**dict.fromkeys(names))
    except TypeError:
        return False
    return True
