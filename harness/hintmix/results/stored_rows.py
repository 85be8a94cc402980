"""Restores the task rows and model outputs of a finished cell, so that it can be scored again."""

from collections.abc import Sequence
from functools import cache

from hintmix.core.prompt import PromptSpec
from hintmix.core.request import ModelOutput
from hintmix.core.task import Row, Task
from hintmix.data.labels import infer_labels
from hintmix.data.loader import list_task_names, load_task
from hintmix.errors import UsageError
from hintmix.results.schema import ResultSummary, RowResult
from hintmix.scoring.registry import METRICS
from hintmix.scoring.scorer import Scorer


def restore_output(result: RowResult, prompt: PromptSpec) -> ModelOutput:
    """Return the model output from which `result` was scored."""
    if result.status == "overlong":
        return ModelOutput("", "overlong")
    is_truncated = result.status == "truncated"
    # The status `right` hides a truncation, unless the metric rejects truncated outputs.
    metric = METRICS.get(prompt.metric)
    if result.status == "right" and not (metric and metric.requires_complete_output):
        counts_only_answer = not result.reasoning and not prompt.label_offsets
        is_truncated = counts_only_answer and result.output_tokens >= prompt.decoding.max_tokens
    return ModelOutput(
        result.output,
        "truncated" if is_truncated else "complete",
        result.prompt_tokens,
        result.output_tokens,
        result.dropped_demos,
        result.reasoning,
    )


class RowRestorer:
    """Reloads benchmarks, whose rows have options and published answers that no cell stores."""

    def __init__(self, metric_name: str | None = None, rule: str | None = None) -> None:
        """`metric_name` and the scoring `rule` replace those of each cell."""
        self._metric_name, self._rule = metric_name, rule
        self._load_benchmark = cache(_load_benchmark)

    def restore_scorer_and_rows(
        self, summary: ResultSummary, prompt: PromptSpec, results: Sequence[RowResult]
    ) -> tuple[Scorer, list[Row]]:
        """Return the scorer for a cell, and the task row of each of its `results`."""
        if not self._metric_name and summary.metric not in METRICS:
            # The directory may be someone else's, and must not be able to import code.
            raise UsageError(
                f"The cell ({summary}) has the metric {summary.metric!r}, which is not built in. "
                "Name a metric with --metric."
            )
        rule = self._rule or summary.scoring
        task, rows_by_id = self._load_benchmark(summary.task)
        if task and task.data_hash == summary.provenance["data_hash"]:
            rows = [rows_by_id[result.id] for result in results]
            rule = rule if task.has_published_rule else "standard"
        else:
            rows = [Row(result.id, result.input, result.answers) for result in results]
            _validate_stored_scores(summary, prompt, rows, results)
        scorer = Scorer(self._metric_name or summary.metric, rule, prompt.labels)
        has_labels = prompt.labels or any(row.options for row in rows)
        if scorer.metric_spec.requires_labels and not has_labels:
            scorer = Scorer(scorer.metric_name, rule, infer_labels(rows, is_classification=True))
        return scorer, rows


def _load_benchmark(name: str) -> tuple[Task | None, dict[str, Row]]:
    if name not in list_task_names():
        return None, {}
    task = load_task(name)
    return task, {row.id: row for row in task.rows + task.test_rows}


def _validate_stored_scores(
    summary: ResultSummary, prompt: PromptSpec, rows: Sequence[Row], results: Sequence[RowResult]
) -> None:
    """Raise if `rows` lack information that the stored scores depended on."""
    if summary.metric not in METRICS:
        return
    scorer = Scorer(summary.metric, summary.scoring, prompt.labels)
    for row, result in zip(rows, results, strict=True):
        score = scorer.score_output(row, restore_output(result, prompt)).score
        if abs(score - result.score) > 1e-9:
            raise UsageError(
                f"The cell ({summary}) was scored with data that it does not store, such as each "
                "row's options. Use `hintmix run` with the same --out; it repeats no request."
            )
