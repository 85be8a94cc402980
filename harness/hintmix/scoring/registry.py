"""The registry of built-in metrics, and the choice of one for a task that names none."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

import regex

from hintmix.core.task import LabelAliases, Row
from hintmix.errors import UsageError, make_unknown_name_error
from hintmix.scoring import early_stopping, published, rouge, text
from hintmix.scoring.base import SCORING_RULES, Metric, MetricSpec
from hintmix.scoring.choice import extract_choice, score_choice
from hintmix.scoring.number import score_number
from hintmix.scoring.user_metrics import load_user_metric
from hintmix.utils.plugins import is_plugin_name

_NUMBER = regex.compile(r"-?(0|[1-9]\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?")
_MAX_SHORT_ANSWER_WORDS = 8

_ScoreFunction = Callable[[str, str], float | None]
"""Scores an output against one accepted answer."""


def get_accepted_answers(row: Row, rule: str) -> tuple[str, ...]:
    """Return the answers of `row` that the scoring `rule` accepts."""
    return (rule == "published" and row.published_answers) or row.answers


@dataclass(frozen=True)
class _BestAnswerMetric:
    """The maximum of `score_answer` over the accepted answers."""

    score_answer: _ScoreFunction
    rule: str

    def score(self, row: Row, output: str) -> float | None:
        scores = (self.score_answer(output, a) for a in get_accepted_answers(row, self.rule))
        return max((score for score in scores if score is not None), default=None)


@dataclass(frozen=True)
class _ChoiceMetric:
    rule: str
    labels: tuple[LabelAliases, ...]

    def score(self, row: Row, output: str) -> float | None:
        answers = get_accepted_answers(row, self.rule)
        return score_choice(output, answers, row.options or self.labels)


def _make_factory(
    standard_function: _ScoreFunction, published_function: _ScoreFunction
) -> Callable[[str, tuple[LabelAliases, ...]], Metric]:
    functions = {"standard": standard_function, "published": published_function}
    return lambda rule, _: _BestAnswerMetric(functions[rule], rule)


METRICS = {
    "exact": MetricSpec(
        "The same words, numbers and symbols, ignoring case and punctuation.",
        _make_factory(text.make_span_scorer(text.score_exact_match), published.score_exact_match),
        stop_conditions={
            "standard": early_stopping.make_exact_condition,
            "published": early_stopping.make_published_exact_condition,
        },
    ),
    "f1": MetricSpec(
        "F1 over the words.",
        _make_factory(text.make_span_scorer(text.score_f1), published.score_f1),
        stop_conditions={
            "standard": early_stopping.make_f1_condition,
            "published": early_stopping.make_published_f1_condition,
        },
    ),
    "set": MetricSpec(
        "The same words in any order.",
        _make_factory(text.make_span_scorer(text.score_set_match), published.score_set_match),
        stop_conditions={
            "standard": early_stopping.make_set_condition,
            "published": early_stopping.make_published_set_condition,
        },
    ),
    "contains": MetricSpec(
        "The output contains the answer as whole words.",
        _make_factory(text.make_span_scorer(text.score_contains), published.score_contains),
        stop_conditions={
            "standard": early_stopping.make_contains_condition,
            "published": early_stopping.make_published_contains_condition,
        },
    ),
    "choice": MetricSpec(
        "The output names the correct label or option, and no other.",
        _ChoiceMetric,
        stop_conditions=dict.fromkeys(SCORING_RULES, early_stopping.make_choice_condition),
        stops_only_at_newline=True,
        extract_label_index=extract_choice,
    ),
    "number": MetricSpec(
        "The final number has the correct value.",
        _make_factory(score_number, score_number),
        requires_complete_output=True,
    ),
    "rouge-l": MetricSpec(
        "ROUGE-L F-measure, without stemming, in any script.",
        _make_factory(rouge.score_rouge_l, rouge.score_ascii_rouge_l),
        reports_exact_match=True,
    ),
}


def find_metric(name: str) -> MetricSpec:
    """Return the built-in metric `name`, or import the user's metric `module:name`."""
    if is_plugin_name(name):
        return load_user_metric(name)
    if name not in METRICS:
        error = make_unknown_name_error("metric", str(name), METRICS)
        raise UsageError(f"{error} Or name your own: module:function.")
    return METRICS[name]


def infer_metric(rows: Sequence[Row], labels: tuple[LabelAliases, ...]) -> str:
    """Return the name of the metric that suits the answers of `rows`."""
    if labels:
        return "choice"
    answers = [row.answers[0] for row in rows]
    if all(map(_NUMBER.fullmatch, answers)):
        return "number"
    mean_word_count = fmean(len(answer.split()) for answer in answers)
    return "rouge-l" if mean_word_count > _MAX_SHORT_ANSWER_WORDS else "exact"
