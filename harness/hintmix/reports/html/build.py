"""Assembly of report.html from its template, style sheet, scripts and embedded JSON data.

The scripts insert every string from the data as a text node or attribute, never as HTML.
"""

import base64
import gzip
import hashlib
import json
from importlib.resources import files
from pathlib import Path
from statistics import fmean
from typing import Any

from hintmix.core.prompt import NeighborRouter
from hintmix.inference.prompt import load_prompt
from hintmix.reports.comparison_tables import (
    build_difference_tables,
    build_leaderboard,
    build_method_ranking,
)
from hintmix.reports.grouping import group_cells
from hintmix.reports.paired_comparison import RowScoreCache
from hintmix.reports.score_tables import build_score_tables, format_incomplete_cells
from hintmix.reports.transfer_tables import build_transfer_tables
from hintmix.results.paths import CellPaths
from hintmix.results.run_directory import read_search_trace
from hintmix.results.schema import Report, ResultSummary, RowResult
from hintmix.utils.plugins import is_plugin_name
from hintmix.utils.templates import render_template

# Concatenated in this order into one script, so they share a global scope.
_SCRIPT_FILES = ("elements.js", "charts.js", "cell.js", "overview.js")
_MAX_DISPLAYED_DEMOS = 40


def render_html(report: Report) -> str:
    """Render `report` as a self-contained HTML document."""
    resources = files(__package__)
    javascript = "\n".join((resources / name).read_text("utf-8") for name in _SCRIPT_FILES)
    data_json = json.dumps(_build_page_data(report), separators=(",", ":"))
    return render_template(
        (resources / "page.html").read_text("utf-8"),
        style=(resources / "page.css").read_text("utf-8"),
        script=javascript,
        # The Content Security Policy allows only the script with this hash.
        script_hash=base64.b64encode(hashlib.sha256(javascript.encode()).digest()).decode(),
        # Escaping "<" prevents a string in the data from closing its <script> element.
        data=data_json.replace("<", "\\u003c"),
    )


def _compress_json(value: Any) -> str:
    """Serialize `value` as gzipped, base64-encoded JSON, for `decompressJson` in elements.js.

    The page decompresses a cell only when it is opened, so a large grid loads quickly.
    """
    serialized = json.dumps(value, separators=(",", ":")).encode()
    return base64.b64encode(gzip.compress(serialized, compresslevel=6, mtime=0)).decode()


def _build_page_data(report: Report) -> dict[str, Any]:
    """Build `reportData` for the page's scripts."""
    score_cache = RowScoreCache(report)
    cell_directories = {cell.folder: directory for directory, cell in report.done}
    # Cells with the same test hash share one copy of the inputs and answers.
    test_rows_by_hash: dict[str, str] = {}

    def build_cell_data(cell: ResultSummary) -> dict[str, Any]:
        rows, test_hash = score_cache.read_rows(cell), cell.provenance["test_hash"]
        if test_hash not in test_rows_by_hash:
            test_rows = [(row.id, row.input, row.answers) for row in rows]
            test_rows_by_hash[test_hash] = _compress_json(test_rows)
        details = _build_cell_details(cell_directories[cell.folder], cell, rows)
        return {
            "seed": cell.seed,
            "score": cell.score,
            "testHash": test_hash,
            "details": _compress_json(details),
        }

    models = []
    for model, cells_by_task in group_cells([cell for _, cell in report.done]).items():
        # A cell group holds all seeds of one task and method, and is one entry of the heatmap.
        cell_groups = [
            {
                "task": task,
                "method": method,
                "score": fmean(cell.score for cell in cells),
                "tokens": fmean(cell.tokens for cell in cells),
                "cells": [build_cell_data(cell) for cell in cells],
            }
            for task, cells_by_method in cells_by_task.items()
            for method, cells in cells_by_method.items()
        ]
        models.append({"name": model, "cellGroups": cell_groups})
    return {
        "models": models,
        "testRowsByHash": test_rows_by_hash,
        "leaderboards": [vars(table) for table in build_leaderboard(report, score_cache)],
        "methodRanking": vars(build_method_ranking(report, score_cache)),
        "scoreTables": [vars(table) | {"records": []} for table in build_score_tables(report)],
        "differenceTables": [vars(table) for table in build_difference_tables(report, score_cache)],
        "transferTables": [vars(table) for table in build_transfer_tables(report)],
        "incompleteCells": format_incomplete_cells(report),
    }


def _build_cell_details(
    cell_directory: Path, cell: ResultSummary, rows: list[RowResult]
) -> dict[str, Any]:
    prompt = load_prompt(CellPaths(cell_directory).prompt)
    experts = [
        {
            "instruction": expert.instruction,
            "hints": expert.hints,
            "demoCount": len(expert.demos),
            "demos": [(demo.input, demo.output) for demo in expert.demos[:_MAX_DISPLAYED_DEMOS]],
        }
        for expert in prompt.experts
    ]
    trace, is_user_method = read_search_trace(cell_directory), is_plugin_name(cell.method)
    neighbor_router = None
    if isinstance(prompt.router, NeighborRouter):
        neighbor_router = {
            "fixedDemoCount": prompt.router.shared,
            "neighborCount": prompt.router.count,
        }
    return {
        "summary": cell.model_dump(include={"metric", "n", "tokens", "framing"}),
        "experts": experts,
        "neighborRouter": neighbor_router,
        "usesLabelScoring": bool(prompt.label_offsets),
        # The page's search views expect the built-in methods' keys.
        "search": {} if is_user_method else trace,
        "userTrace": json.dumps(trace, indent=2, ensure_ascii=False)
        if is_user_method and trace
        else "",
        "rowResults": [(row.output, round(row.score, 3), row.status, row.expert) for row in rows],
    }
