"""Scores a prompt's outputs for the test rows, and aggregates the scores."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from hintmix.core.request import ModelOutput
from hintmix.core.task import Row
from hintmix.results.schema import RowResult
from hintmix.scoring.scorer import ROW_STATUSES, Scorer, compute_balanced_accuracy


def score_test_outputs(
    scorer: Scorer,
    rows: Sequence[Row],
    expert_indices: Sequence[int],
    outputs: Sequence[ModelOutput],
) -> tuple[list[RowResult], dict[str, Any]]:
    """Return the result of each row, and the fields of `ResultSummary` that derive from them."""
    results = [
        _score_row(scorer, *item) for item in zip(rows, expert_indices, outputs, strict=True)
    ]
    scores = [result.score for result in results]
    status_counts = Counter(result.status for result in results)
    return results, {
        "metric": scorer.metric_name,
        "scoring": scorer.rule,
        "score": 100 * fmean(scores),
        "n": len(results),
        "balanced_accuracy": 100 * compute_balanced_accuracy(rows, scores)
        if scorer.labels
        else None,
        "exact_match": scorer.compute_exact_match(rows, [output.text for output in outputs]),
        "hollow": scorer.score_trivial_baselines(rows),
        "statuses": {status: status_counts[status] for status in ROW_STATUSES},
        "overlong_rows": tuple(result.id for result in results if result.status == "overlong"),
    }


def _score_row(scorer: Scorer, row: Row, expert_index: int, output: ModelOutput) -> RowResult:
    score, status = scorer.score_output(row, output)
    return RowResult(
        id=row.id,
        input=row.input,
        answers=row.answers,
        output=output.text,
        score=score,
        status=status,
        expert=expert_index,
        prompt_tokens=output.prompt_tokens,
        output_tokens=output.output_tokens,
        dropped_demos=output.dropped_demo_count,
        reasoning=output.reasoning,
    )
