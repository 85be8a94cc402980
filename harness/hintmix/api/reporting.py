"""Reads finished runs, and optionally rescores them."""

from collections.abc import Iterable
from pathlib import Path

from hintmix.reports.html.build import render_html
from hintmix.reports.rescoring import rescore_report
from hintmix.results.run_directory import RunDirectory
from hintmix.results.schema import CellId, Report
from hintmix.scoring.user_metrics import MetricArgument
from hintmix.utils.config import ensure_list
from hintmix.utils.plugins import get_plugin_name
from hintmix.utils.storage import write_atomically

Targets = str | Path | Iterable[str | Path]


def report(
    folders: Targets, *, metric: MetricArgument | None = None, scoring: str | None = None
) -> Report:
    """Return every planned cell of some run directories: done, failed or missing.

    Args:
        folders: One or more run directories. No file in them is modified.
        metric: Rescore the stored outputs with this metric.
        scoring: Rescore them under this rule, `standard` or `published`.
    """
    parts = [RunDirectory(path).read_report() for path in ensure_list(folders)]
    # A cell that is in several directories counts once, and as done if it is done in any.
    done = {cell.folder: (path, cell) for part in reversed(parts) for path, cell in part.done}
    failed = {cell.folder: (cell, cause) for part in parts for cell, cause in part.failed}
    missing = {cell.folder: cell for part in parts for cell in part.missing}
    done_order = dict.fromkeys(cell.folder for part in parts for _, cell in part.done)
    merged = Report(
        done=[done[key] for key in done_order],
        failed=[failure for key, failure in failed.items() if key not in done],
        missing=[cell for key, cell in missing.items() if key not in done and key not in failed],
        references={key: score for part in parts for key, score in part.references.items()},
        transfers=[transfer for part in parts for transfer in part.transfers],
    )
    return rescore_report(merged, get_plugin_name(metric), scoring) if metric or scoring else merged


def write_html_report(run_directory: RunDirectory, cells: Iterable[CellId] | None = None) -> None:
    """Write the page for `cells` or, by default, for all cells of `run_directory`."""
    page = render_html(run_directory.read_report(cells))
    write_atomically(run_directory.paths.get_report("html"), page)
