"""Significance test of an optimized prompt against the baselines, stored as verdict.json."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from hintmix.core.task import normalize_text
from hintmix.reports.statistics import estimate_mean
from hintmix.reports.table import format_count, format_signed_interval
from hintmix.results.schema import Result
from hintmix.utils.config import StrictModel

FORMAT_VERSION = 1
# With five or fewer changed rows, a two-sided sign test cannot reach p < 0.05.
_MIN_CHANGED_ROWS = 6

# Values of `PromptScore.name`.
USER_PROMPT = "your prompt"
FEW_SHOT = "plain few-shot"
_OPTIMIZED_PROMPT = "the winner"


class PromptScore(StrictModel):
    """The test result of one prompt. Field names are keys of verdict.json."""

    name: str
    score: float
    tokens_a_row: float
    """The mean number of prompt and output tokens per test row."""
    gain: float | None = None
    """The optimized prompt's score minus this one, in points. `None` for the optimized prompt."""
    interval: tuple[float, float] | None = None
    """The paired 95% confidence interval of `gain`."""
    changed: int = 0
    """The number of distinct test inputs on which the optimized prompt scores differently."""
    folder: str
    """The prompt's cell directory, relative to the run directory."""


class BaselineComparison(StrictModel):
    """The content of verdict.json."""

    better: bool
    """Whether the gain over the first baseline is statistically significant.

    The first baseline is the user's prompt, or plain few-shot if there is none.
    """
    advice: str
    """A recommendation in prose."""
    metric: str
    n: int
    """The number of test rows."""
    prompts: tuple[PromptScore, ...]
    """The baselines, and then the optimized prompt."""
    tokens: int
    """The total tokens used by framing selection, the search and the tests."""


@dataclass(frozen=True)
class OptimizationResult(Result):
    """The result of `hintmix.optimize`."""

    verdict: BaselineComparison | None = None
    """The contents of verdict.json, if the baselines were tested too."""


def compare_with_baselines(
    baselines: Mapping[str, Result], optimized: Result
) -> BaselineComparison:
    """Compare `optimized` with each of `baselines`, which must have the same test rows.

    `baselines` is keyed by display name. Its first entry determines `better`.
    """
    baseline_scores = [
        _compare_with_baseline(name, baseline, optimized) for name, baseline in baselines.items()
    ]
    optimized_score = PromptScore(
        name=_OPTIMIZED_PROMPT,
        score=optimized.score,
        tokens_a_row=_compute_tokens_per_row(optimized),
        folder=optimized.summary.folder,
    )
    # `optimized` may be the same cell as a baseline, and all cells share one framing selection.
    results = (*baselines.values(), optimized)
    summaries = {result.summary.folder: result.summary for result in results}.values()
    framing_tokens = max(summary.usage["framing"].tokens for summary in summaries)
    return BaselineComparison(
        better=_is_gain_significant(baseline_scores[0]),
        advice=_format_advice(baseline_scores, optimized),
        metric=optimized.summary.metric,
        n=optimized.summary.n,
        prompts=(*baseline_scores, optimized_score),
        tokens=framing_tokens + sum(summary.tokens for summary in summaries),
    )


def _compare_with_baseline(name: str, baseline: Result, optimized: Result) -> PromptScore:
    differences = [
        (normalize_text(optimized_row.input), optimized_row.score - baseline_row.score)
        for optimized_row, baseline_row in zip(optimized.rows, baseline.rows, strict=True)
    ]
    gain = estimate_mean({0: differences})
    return PromptScore(
        name=name,
        score=baseline.score,
        tokens_a_row=_compute_tokens_per_row(baseline),
        gain=gain.mean,
        interval=gain.interval,
        changed=len({input_text for input_text, difference in differences if difference != 0}),
        folder=baseline.summary.folder,
    )


def _compute_tokens_per_row(result: Result) -> float:
    return fmean(row.prompt_tokens + row.output_tokens for row in result.rows)


def _is_gain_significant(baseline: PromptScore) -> bool:
    assert baseline.interval
    return baseline.interval[0] > 0 and baseline.changed >= _MIN_CHANGED_ROWS


def _format_advice(baselines: Sequence[PromptScore], optimized: Result) -> str:
    primary, *secondary = baselines
    assert primary.interval
    gain = f"{primary.gain:+.1f} points (95% interval {format_signed_interval(primary.interval)})"
    if not _is_gain_significant(primary):
        has_too_few_changes = primary.interval[0] > 0
        caveat = f", but on only {format_count(primary.changed, 'row')}"
        return (
            f"There is no statistically significant gain, so keep {primary.name}: "
            f"the difference is {gain}{caveat if has_too_few_changes else ''}."
        )
    sentences = [
        f"Use the new prompt: its gain over {primary.name} is statistically significant, at {gain}."
    ]
    sentences += [
        f"It is not significantly better than {baseline.name}."
        for baseline in secondary
        if not _is_gain_significant(baseline)
    ]
    majority_class_score = optimized.summary.hollow.get("commonest")
    if majority_class_score is not None and optimized.score <= majority_class_score:
        sentences.append("However, it scores no higher than always predicting the majority class.")
    return " ".join(sentences)
