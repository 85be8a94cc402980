"""Tables that compare methods or models, with significance tests."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any, NamedTuple

from hintmix.errors import make_unknown_name_error
from hintmix.methods.registry import BASELINE_METHODS
from hintmix.reports.grouping import group_cells, group_cells_by_method
from hintmix.reports.paired_comparison import PairedComparison, RowScoreCache
from hintmix.reports.statistics import Estimate, adjust_holm
from hintmix.reports.table import ReportTable, TableCell, format_count, format_signed_interval
from hintmix.results.schema import Report

_SIGNIFICANCE_LEVEL = 0.05


class _DifferenceRow(NamedTuple):
    method: str
    baseline: str
    task: str
    difference: Estimate
    wins_ties_losses: tuple[int, int, int] | None = None
    """Set on the row that averages over tasks."""


def build_difference_tables(
    report: Report, score_cache: RowScoreCache, *, against: str | None = None, by_task: bool = False
) -> Iterator[ReportTable]:
    """Build a table of paired differences for each model that has at least two methods.

    Args:
        against: The method that the others are compared with, or `"all"` for every pair. By
            default, the best method is compared with each other one.
        by_task: Whether to add a row per task below each average.
    """
    cells_by_model = group_cells([cell for _, cell in report.done])
    comparisons = {
        model: PairedComparison(cells_by_task, score_cache)
        for model, cells_by_task in cells_by_model.items()
    }
    methods = {method for comparison in comparisons.values() for method in comparison.columns}
    if against and against not in {"all", *methods}:
        raise make_unknown_name_error("method", against, ["all", *sorted(methods)])
    for model, comparison in comparisons.items():
        if len(comparison.columns) > 1 and against in (None, "all", *comparison.columns):
            yield _build_difference_table(model, comparison, against=against, by_task=by_task)


def _build_difference_table(
    model: str, comparison: PairedComparison, *, against: str | None, by_task: bool
) -> ReportTable:
    table = ReportTable(
        f"{model}: differences between methods",
        ["method", "against", "task"],
        ["win/tie/loss", "difference", "95% interval", "p"],
    )
    ranking = comparison.rank_columns()
    if against is None or against == "all":
        # The best method is selected post hoc, so the correction must cover every pair even when
        # only the best method's rows are shown.
        pairs = list(combinations(ranking, 2))
    else:
        pairs = [(method, against) for method in ranking if method != against]
    rows = [
        row
        for method, baseline in pairs
        for row in _compare_methods(comparison, method, baseline, by_task=by_task)
    ]
    p_values = adjust_holm([row.difference.p_value for row in rows])
    for row, p_value in zip(rows, p_values, strict=True):
        if not against and row.method != ranking[0]:
            continue
        table.add_row(
            row.method,
            row.baseline,
            row.task,
            "/".join(map(str, row.wins_ties_losses or ())),
            *_format_difference(row.difference, p_value),
        )
        win_count, tie_count, loss_count = row.wins_ties_losses or (None, None, None)
        table.records.append(
            {"model": model, "method": row.method, "against": row.baseline, "task": row.task}
            | {"wins": win_count, "ties": tie_count, "losses": loss_count}
            | _build_estimate_fields("difference", row.difference)
            | {"p": p_value}
        )
    if rows:
        table.notes.append("A difference of at most one point is a tie.")
        table.notes.append(_format_significance_note(len(rows)))
    table.notes += comparison.format_exclusion_notes()
    return table


def _compare_methods(
    comparison: PairedComparison, method: str, baseline: str, *, by_task: bool
) -> Iterator[_DifferenceRow]:
    difference = comparison.estimate_difference(method, baseline)
    tasks = list(difference.by_task)
    label = f"average of {len(tasks)}" if len(tasks) > 1 else tasks[0]
    yield _DifferenceRow(
        method, baseline, label, difference.average, difference.count_wins_ties_losses()
    )
    if by_task and len(tasks) > 1:
        for task, estimate in difference.by_task.items():
            yield _DifferenceRow(method, baseline, task, estimate)


def build_leaderboard(report: Report, score_cache: RowScoreCache) -> Iterator[ReportTable]:
    """Rank the models under each method that at least two of them ran, fixed prompts first.

    Yields one table, or none if there is no such method.
    """
    fixed: dict[str, PairedComparison] = {}
    optimized: dict[str, PairedComparison] = {}
    for method, cells_by_task in group_cells_by_method([cell for _, cell in report.done]).items():
        comparison = PairedComparison(cells_by_task, score_cache)
        if len(comparison.columns) < 2:
            continue
        # These keys are the `prompt` values of JSON and CSV output, so their spelling is fixed.
        if method.partition(" ")[0] in BASELINE_METHODS:
            fixed[f"{method}, fixed"] = comparison
        else:
            optimized[f"{method}, optimised"] = comparison
    if fixed or optimized:
        table = _build_ranking_table(
            "Models", fixed | optimized, group_header="prompt", column_header="model"
        )
        table.notes.insert(
            0, "Fixed prompts are the same for every model; the others are optimized per model."
        )
        yield table


def build_method_ranking(report: Report, score_cache: RowScoreCache) -> ReportTable:
    """Rank the methods for each model."""
    comparisons = {
        model: PairedComparison(cells_by_task, score_cache)
        for model, cells_by_task in group_cells([cell for _, cell in report.done]).items()
    }
    return _build_ranking_table(
        "Methods", comparisons, group_header="model", column_header="method"
    )


def _build_ranking_table(
    title: str,
    comparisons: Mapping[str, PairedComparison],
    *,
    group_header: str,
    column_header: str,
) -> ReportTable:
    """Rank the columns within each group of `comparisons`, and test each one's gap to the best.

    `group_header` and `column_header` are both the table's text headers and its record keys.
    """
    table = ReportTable(
        title,
        [group_header, column_header],
        ["tasks", "score", "95% interval", "gap to best", "95% interval", "p"],
    )
    rankings = {group: comparison.rank_columns() for group, comparison in comparisons.items()}
    gaps = {
        (group, better, worse): _negate_estimate(
            comparisons[group].estimate_difference(better, worse).average
        )
        for group, ranking in rankings.items()
        for better, worse in combinations(ranking, 2)
    }
    p_values = dict(zip(gaps, adjust_holm([gap.p_value for gap in gaps.values()]), strict=True))
    for group, ranking in rankings.items():
        task_count = len(comparisons[group].paired_cells)
        for column in ranking:
            score = comparisons[group].estimate_score(column)
            low, high = score.interval
            low = max(0, low)
            record = {group_header: group, column_header: column, "tasks": task_count}
            record |= {"score": score.mean, "score_low": low, "score_high": high}
            gap_cells = []
            if column != ranking[0]:
                key = (group, ranking[0], column)
                gap_cells = _format_difference(gaps[key], p_values[key])
                record |= _build_estimate_fields("behind", gaps[key]) | {"p": p_values[key]}
            score_texts = [f"{score.mean:.1f}", f"{low:.1f} to {high:.1f}"]
            table.add_row(group, column, str(task_count), *score_texts, *gap_cells)
            table.records.append(record)
    if gaps:
        table.notes.append(_format_significance_note(len(gaps)))
    table.notes += dict.fromkeys(
        note for comparison in comparisons.values() for note in comparison.format_exclusion_notes()
    )
    return table


def _negate_estimate(estimate: Estimate) -> Estimate:
    # Unary minus would turn 0.0 into -0.0, which is formatted with its sign.
    return estimate._replace(mean=0 - estimate.mean)


def _format_difference(difference: Estimate, p_value: float) -> list[TableCell]:
    """Return the cells for the mean, interval and p-value, in bold if significant."""
    p_value_text = "<0.001" if p_value < 0.001 else f"{p_value:.3f}"
    texts = [f"{difference.mean:+.1f}", format_signed_interval(difference.interval), p_value_text]
    return [TableCell(text, "bold" if p_value < _SIGNIFICANCE_LEVEL else "") for text in texts]


def _build_estimate_fields(key: str, estimate: Estimate) -> dict[str, Any]:
    low, high = estimate.interval
    return {key: estimate.mean, f"{key}_low": low, f"{key}_high": high}


def _format_significance_note(comparison_count: int) -> str:
    return (
        "Intervals are paired by row, and include the sampling variance of the rows and of any "
        f"repeated seeds. p is Holm-corrected for {format_count(comparison_count, 'comparison')}; "
        f"bold is statistically significant (p < {_SIGNIFICANCE_LEVEL})."
    )
