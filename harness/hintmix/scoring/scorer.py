"""Scores outputs with a task's metric, and aggregates the scores."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean
from typing import Literal, NamedTuple, get_args

from hintmix.core.request import EarlyStopCondition, ModelOutput
from hintmix.core.task import LabelAliases, Row
from hintmix.errors import UsageError, make_unknown_name_error
from hintmix.scoring import published
from hintmix.scoring.base import SCORING_RULES
from hintmix.scoring.registry import find_metric, get_accepted_answers
from hintmix.scoring.text import tokenize_words
from hintmix.scoring.user_metrics import MetricArgument
from hintmix.utils.hashing import hash_json
from hintmix.utils.plugins import get_plugin_name, is_plugin_name

RowStatus = Literal["right", "wrong", "unparsed", "truncated", "overlong"]
ROW_STATUSES: tuple[RowStatus, ...] = get_args(RowStatus)


class RowScore(NamedTuple):
    score: float
    status: RowStatus
    """`right` for a score of 1. Otherwise, the most specific cause of the lower score."""


class Scorer:
    """A metric under one scoring rule, which also handles truncated and overlong outputs."""

    def __init__(
        self, metric_name: str, rule: str = "standard", labels: tuple[LabelAliases, ...] = ()
    ) -> None:
        if rule not in SCORING_RULES:
            raise make_unknown_name_error("scoring rule", rule, SCORING_RULES)
        self.metric_name = metric_name
        self.rule = rule
        self.labels = labels
        self.metric_spec = find_metric(metric_name)
        self._metric = self.metric_spec.create(rule, labels)

    def score_output(self, row: Row, output: ModelOutput) -> RowScore:
        """Return the score and status of `output` for `row`."""
        if output.finish_reason == "overlong":
            return RowScore(0.0, "overlong")
        is_truncated = output.finish_reason == "truncated"
        if is_truncated and (self.metric_spec.requires_complete_output or not output.text):
            return RowScore(0.0, "truncated")
        score = self._metric.score(row, output.text)
        if score == 1:
            return RowScore(1.0, "right")
        if is_truncated:
            return RowScore(score or 0.0, "truncated")
        return RowScore(score or 0.0, "unparsed" if score is None or not output.text else "wrong")

    def compute_mean_score(self, rows: Sequence[Row], texts: Sequence[str]) -> float:
        """Return the mean score, from 0 to 100, of `texts` as complete outputs for `rows`."""
        outputs = (ModelOutput(text, "complete") for text in texts)
        return 100 * fmean(result.score for result in map(self.score_output, rows, outputs))

    def compute_exact_match(self, rows: Sequence[Row], texts: Sequence[str]) -> float | None:
        """Return the mean `exact` score of `texts`, if this metric is reported beside it."""
        if not self.metric_spec.reports_exact_match:
            return None
        return Scorer("exact").compute_mean_score(rows, texts)

    def score_trivial_baselines(self, rows: Sequence[Row]) -> dict[str, float]:
        """Return the scores of copying the input (`echo`) and the majority class (`commonest`)."""
        [(majority_answer, _)] = Counter(row.answers[0] for row in rows).most_common(1)
        baselines = {
            "echo": [row.input for row in rows],
            "commonest": [majority_answer] * len(rows),
        }
        scores = {}
        for name, texts in baselines.items():
            try:
                scores[name] = self.compute_mean_score(rows, texts)
            except Exception:
                # A user's metric need not handle text that no model generated.
                if not is_plugin_name(self.metric_name):
                    raise
        return scores

    def make_early_stop_condition(
        self, row: Row, reasoning_tag: str, stop_strings: Sequence[str]
    ) -> EarlyStopCondition | None:
        """Build the early-stop condition for `row`, or return None if it could never hold.

        It does not hold for an output that starts with `reasoning_tag`. `stop_strings` are the
        request's: they are in its key, so they are not in the condition's name.
        """
        spec = self.metric_spec
        make_condition = spec.stop_conditions.get(self.rule)
        if not make_condition or (spec.stops_only_at_newline and "\n" in stop_strings):
            return None
        answers, options = get_accepted_answers(row, self.rule), row.options or self.labels
        is_score_final = make_condition(answers, options)
        partial_stops = _list_partial_stops(tuple(stop_strings))

        def should_stop(text: str) -> bool:
            # A later token may complete a trailing UTF-8 sequence, or a stop string.
            prefix = text.rstrip("\ufffd")
            if prefix.endswith(partial_stops):
                prefix = prefix.removesuffix(next(filter(prefix.endswith, partial_stops)))
            prefix = prefix.lstrip()
            may_be_reasoning = reasoning_tag.startswith(prefix[: len(reasoning_tag)])
            return not may_be_reasoning and is_score_final(prefix)

        name = self._hash_condition(answers, options, reasoning_tag)
        return EarlyStopCondition(name, should_stop)

    def _hash_condition(
        self, answers: Sequence[str], options: tuple[LabelAliases, ...], reasoning_tag: str
    ) -> str:
        """Hash all that the score depends on. Journals store this name, so it must stay stable."""
        fields: list[object] = [self.metric_name, self.rule, answers, reasoning_tag]
        if self.metric_spec.requires_labels:
            fields.append(options)
        # Release 0.3.0 could stop a correct output that starts with " and ". Skip its entries.
        if self.rule == "published" and any(
            published.normalize_answer(answer).split()[:1] == ["and"] for answer in answers
        ):
            fields.append("leading and")
        return hash_json(fields)[:12]


@lru_cache
def _list_partial_stops(stop_strings: tuple[str, ...]) -> tuple[str, ...]:
    """Return the proper prefixes of `stop_strings`, longest first."""
    prefixes = {stop[:length] for stop in stop_strings for length in range(1, len(stop))}
    return tuple(sorted(prefixes, key=len, reverse=True))


def compute_balanced_accuracy(rows: Sequence[Row], scores: Sequence[float]) -> float:
    """Return the mean of the per-class mean `scores`, over the classes that occur in `rows`."""
    scores_by_class = defaultdict(list)
    for row, row_score in zip(rows, scores, strict=True):
        scores_by_class[tokenize_words(row.answers[0])].append(row_score)
    return fmean(map(fmean, scores_by_class.values()))


def score(
    output: str,
    answers: str | Sequence[str],
    metric: MetricArgument = "exact",
    *,
    options: Sequence[str] = (),
    scoring: str = "standard",
) -> float:
    """Score one output from 0 to 1.

    Args:
        output: The model's text.
        answers: The accepted answers. The best match counts.
        metric: A built-in metric's name, `module:name`, a function or a `Metric`.
        options: All the labels, for the `choice` metric.
        scoring: The scoring rule, `standard` or `published`.
    """
    accepted_answers = (answers,) if isinstance(answers, str) else tuple(answers)
    texts = output, *accepted_answers
    if not accepted_answers or not all(isinstance(text, str) for text in texts):
        raise UsageError(
            "score() expects a string as output, and one or more strings as answers; got "
            f"output={output!r:.80} and answers={answers!r:.80}."
        )
    row = Row("", "", accepted_answers, tuple((option,) for option in options))
    scorer = Scorer(get_plugin_name(metric), scoring)
    return scorer.score_output(row, ModelOutput(output, "complete")).score
