"""Score tables in the papers' layout: mean ± standard deviation over seeds, by task and method."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from hintmix.errors import format_name_list
from hintmix.reports.grouping import CellsByTask, group_cells, iterate_cells
from hintmix.reports.paired_comparison import PairedComparison, RowScoreCache
from hintmix.reports.table import ReportTable, TableCell, format_count, make_score_cell
from hintmix.results.schema import PublishedScore, Report, ResultSummary

_MAX_LISTED_CELLS = 20
# Column headers by key of `ResultSummary.hollow`.
_TRIVIAL_BASELINE_HEADERS = {"echo": "copy-input", "commonest": "majority-class"}
# Row labels by field of `ResultSummary`.
_SECONDARY_METRIC_LABELS = {"balanced_accuracy": "balanced", "exact_match": "exact"}


class _MethodColumn(NamedTuple):
    method: str
    has_published_scores: bool
    """Whether a "paper" column follows the method's column."""


def build_score_tables(report: Report) -> Iterator[ReportTable]:
    """Build one table per model, with a row per task and a column per method."""
    for model, cells_by_task in group_cells([cell for _, cell in report.done]).items():
        yield _build_score_table(model, cells_by_task, report)


def _build_score_table(model: str, cells_by_task: CellsByTask, report: Report) -> ReportTable:
    columns = _list_method_columns(cells_by_task, report.references)
    headers = ["n"]
    for column in columns:
        headers.append(column.method)
        if column.has_published_scores:
            headers.append("paper")
    table = ReportTable(model, ["task", "metric"], [*headers, *_TRIVIAL_BASELINE_HEADERS.values()])
    for task, cells_by_method in cells_by_task.items():
        _add_task_rows(table, task, cells_by_method, columns, report.references)
        for method, cells in cells_by_method.items():
            scores = [cell.score for cell in cells]
            deviation = stdev(scores) if len(scores) > 1 else None
            table.records.append(
                {"model": model, "task": task, "method": method}
                | {"score": fmean(scores), "deviation": deviation, "seeds": len(scores)}
            )
    table.notes += _format_score_notes(list(iterate_cells(cells_by_task)), columns)
    if len(cells_by_task) > 1:
        comparison = PairedComparison(cells_by_task, RowScoreCache(report))
        _add_average_rows(table, comparison, columns, report.references)
        table.notes += comparison.format_exclusion_notes()
    return table


def _list_method_columns(
    cells_by_task: CellsByTask, published_scores: Mapping[str, PublishedScore]
) -> list[_MethodColumn]:
    is_published: dict[str, bool] = defaultdict(bool)
    for cells_by_method in cells_by_task.values():
        for method, cells in cells_by_method.items():
            is_published[method] |= cells[0].folder in published_scores
    return [_MethodColumn(*item) for item in is_published.items()]


def _add_task_rows(
    table: ReportTable,
    task: str,
    cells_by_method: Mapping[str, Sequence[ResultSummary]],
    columns: Sequence[_MethodColumn],
    published_scores: Mapping[str, PublishedScore],
) -> None:
    """Add the row of `task`, and a row for each secondary metric that all its cells have."""
    column_cells = [cells_by_method.get(column.method, []) for column in columns]
    all_cells = [cell for cells in column_cells for cell in cells]
    cell_by_seed = {cell.seed: cell for cell in all_cells}

    def format_field(field_name: str) -> Iterator[TableCell]:
        column_values = [[getattr(cell, field_name) for cell in cells] for cells in column_cells]
        best_mean = max(fmean(values) for values in column_values if values)
        for column, cells, values in zip(columns, column_cells, column_values, strict=True):
            yield _format_mean_and_deviation(values, len(cell_by_seed), best_mean)
            if column.has_published_scores:
                published = published_scores.get(cells[0].folder) if cells else None
                value = getattr(published, field_name, None)
                yield TableCell("" if value is None else f"{value:.1f}", "dim")

    baseline_cells = []
    for key in _TRIVIAL_BASELINE_HEADERS:
        scores = [cell.hollow[key] for cell in cell_by_seed.values() if key in cell.hollow]
        baseline_cells.append(TableCell(f"{fmean(scores):.1f}" if scores else "-", "dim"))
    first_cell = all_cells[0]
    metric = first_cell.metric + (" (published)" if first_cell.scoring == "published" else "")
    table.add_row(task, metric, str(first_cell.n), *format_field("score"), *baseline_cells)
    for field_name, label in _SECONDARY_METRIC_LABELS.items():
        if all(getattr(cell, field_name) is not None for cell in all_cells):
            table.add_row("", label, "", *format_field(field_name))


def _format_mean_and_deviation(
    values: Sequence[float], total_seed_count: int, best_mean: float
) -> TableCell:
    if not values:
        return TableCell("-")
    mean = fmean(values)
    text = f"{mean:.1f}"
    if len(values) > 1:
        text += f"±{stdev(values):.1f}"
    if len(values) < total_seed_count:
        text += f" ({len(values)}/{total_seed_count} seeds)"
    return make_score_cell(text, is_best=mean == best_mean)


def _add_average_rows(
    table: ReportTable,
    comparison: PairedComparison,
    columns: Sequence[_MethodColumn],
    published_scores: Mapping[str, PublishedScore],
) -> None:
    for label, tasks in _group_tasks_for_averages(comparison).items():
        if len(tasks) < 2:
            continue
        means = [comparison.compute_mean_score(column.method, tasks) for column in columns]
        row = []
        for column, mean in zip(columns, means, strict=True):
            row.append(make_score_cell(f"{mean:.1f}", is_best=mean == max(means)))
            table.records.append(
                {"model": table.title, "task": label, "method": column.method, "score": mean}
            )
            if column.has_published_scores:
                cells = [comparison.paired_cells[task][column.method][0] for task in tasks]
                row.append(_format_published_average(cells, published_scores))
        table.add_row(label, f"{len(tasks)} tasks", "", *row)


def _group_tasks_for_averages(comparison: PairedComparison) -> dict[str, list[str]]:
    """Map row labels to tasks: each suite, if there are several, and then all paired tasks."""
    tasks_by_suite = defaultdict(list)
    for task, cells_by_method in comparison.paired_cells.items():
        first_cell = cells_by_method[comparison.columns[0]][0]
        tasks_by_suite[first_cell.task.rpartition("/")[0]].append(task)
    groups = {}
    if len(tasks_by_suite) > 1:
        groups = {f"{suite} average": tasks for suite, tasks in tasks_by_suite.items() if suite}
    return groups | {"average": list(comparison.paired_cells)}


def _format_published_average(
    cells: Sequence[ResultSummary], published_scores: Mapping[str, PublishedScore]
) -> TableCell:
    if any(cell.folder not in published_scores for cell in cells):
        return TableCell("", "dim")
    return TableCell(f"{fmean(published_scores[cell.folder].score for cell in cells):.1f}", "dim")


def _format_score_notes(
    cells: Sequence[ResultSummary], columns: Sequence[_MethodColumn]
) -> Iterator[str]:
    seed_count = len({cell.seed for cell in cells})
    if seed_count > 1:
        yield f"Test scores: mean ± standard deviation over {seed_count} seeds."
    else:
        yield "Test scores."
    yield (
        "The trivial baselines always output the input (copy-input) or the most frequent answer "
        "(majority-class)."
    )
    if any(column.has_published_scores for column in columns):
        yield "paper is the published score, measured with the paper's closed model."
    yield from format_output_warnings(cells)


def format_output_warnings(cells: Sequence[ResultSummary]) -> Iterator[str]:
    """Yield notes on unparsed or truncated test outputs, dropped demos and context overflows."""
    status_counts = sum((Counter(cell.statuses) for cell in cells), Counter[str]())
    count_texts = [
        f"{status_counts[status]:,} {status}"
        for status in ("unparsed", "truncated", "overlong")
        if status_counts[status]
    ]
    if count_texts:
        yield f"Of {format_count(status_counts.total(), 'test output')}: {', '.join(count_texts)}."
    if dropped_demo_count := sum(cell.usage["test"].dropped_demos for cell in cells):
        yield f"Demos dropped from test prompts to fit the context length: {dropped_demo_count:,}."
    overflow_rows = list(
        dict.fromkeys(f"{cell.task} {row_id}" for cell in cells for row_id in cell.overlong_rows)
    )
    if overflow_rows:
        names = format_name_list(overflow_rows)
        yield f"Overlong rows exceed the context length, and score 0: {names}."


def format_incomplete_cells(report: Report) -> list[str]:
    """Return one line per failed or missing cell. A long list is truncated, and ends in totals."""
    lines = [f"Failed: {cell}: {cause}" for cell, cause in report.failed]
    lines += [f"Missing: {cell}" for cell in report.missing]
    if len(lines) > _MAX_LISTED_CELLS:
        totals = f"Total cells: {len(report.failed)} failed, {len(report.missing)} missing."
        return [*lines[:_MAX_LISTED_CELLS], totals]
    return lines
