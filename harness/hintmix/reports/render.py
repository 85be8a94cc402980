"""Selection of a report's tables, and dispatch to the output formats."""

from collections.abc import Callable, Iterable
from typing import Any

from hintmix.errors import UsageError, make_unknown_name_error
from hintmix.reports.comparison_tables import build_difference_tables, build_leaderboard
from hintmix.reports.html.build import render_html
from hintmix.reports.paired_comparison import RowScoreCache
from hintmix.reports.records import build_records
from hintmix.reports.score_tables import build_score_tables
from hintmix.reports.table import ReportTable
from hintmix.reports.text_formats import format_csv, format_json, format_latex, format_markdown
from hintmix.reports.transfer_tables import build_transfer_tables
from hintmix.results.schema import Report

_TABLE_REQUIREMENTS = {
    "scores": "at least one finished cell",
    "differences": "finished cells of at least two methods for the same model",
    "leaderboard": "finished cells of at least two models for the same method",
    "transfer": "the results of `hintmix transfer`",
}
TABLE_NAMES = tuple(_TABLE_REQUIREMENTS)
FILE_FORMATS = ("json", "csv", "markdown", "latex", "html")


def build_tables(
    report: Report,
    table_name: str | None = None,
    against: str | None = None,
    by_task: bool = False,
) -> list[ReportTable]:
    """Build the tables called `table_name`, or else every table that `report` has cells for.

    `against` and `by_task` are passed to `build_difference_tables`.

    Raises:
        UsageError: `table_name` is unknown, or `report` lacks the cells for it.
    """
    score_cache = RowScoreCache(report)
    builders: dict[str, Callable[[], Iterable[ReportTable]]] = {
        "scores": lambda: build_score_tables(report),
        "differences": lambda: build_difference_tables(
            report, score_cache, against=against, by_task=by_task
        ),
        "leaderboard": lambda: build_leaderboard(report, score_cache),
        "transfer": lambda: build_transfer_tables(report),
    }
    if not table_name:
        return [table for name in TABLE_NAMES for table in builders[name]()]
    if table_name not in TABLE_NAMES:
        raise make_unknown_name_error("table", table_name, TABLE_NAMES)
    tables = list(builders[table_name]())
    if not tables:
        raise UsageError(
            f"Cannot build table {table_name!r}: it requires {_TABLE_REQUIREMENTS[table_name]}."
        )
    return tables


def render(
    report: Report, format: str = "markdown", table: str | None = None, **options: Any
) -> str:
    """Render a report as text.

    Args:
        report: The result of `hintmix.report`, `hintmix.run` or `hintmix.transfer`.
        format: `"markdown"`, `"latex"` (needs the booktabs package), `"json"`, `"csv"` or
            `"html"`. HTML is always the complete, self-contained report, and ignores `table` and
            `options`.
        table: `"scores"`, `"differences"`, `"leaderboard"` or `"transfer"`, to render only that
            table; JSON and CSV then contain its unrounded values. By default, Markdown and LaTeX
            contain every table that `report` has cells for, and JSON and CSV contain one record
            per finished cell.
        **options: Options of the differences table. `against` is the method that the others are
            compared with, or `"all"` for every pair; by default, the best method is compared with
            each other one. `by_task=True` adds a row per task.

    Returns:
        The document. No file is written.

    Raises:
        UsageError: `format`, `table` or `against` is unknown, `report` lacks the cells for
            `table`, or a cell's files cannot be read.
    """
    if format not in FILE_FORMATS:
        raise make_unknown_name_error("format", format, FILE_FORMATS)
    if format == "html":
        return render_html(report)
    if format == "markdown":
        return format_markdown(build_tables(report, table, **options))
    if format == "latex":
        return format_latex(build_tables(report, table, **options))
    if table:
        tables = build_tables(report, table, **options)
        records = [record for report_table in tables for record in report_table.records]
    else:
        records = build_records(report, flatten=format == "csv")
    return format_json(records) if format == "json" else format_csv(records)
