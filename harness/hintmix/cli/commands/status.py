"""The `status` command, which prints the state of each cell in a run directory."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Annotated

from rich.console import RenderableType
from typer import Option

from hintmix import api
from hintmix.cli.options import RunDirectoryArgument
from hintmix.cli.output import make_literal_text, make_table, print_all
from hintmix.launchers.status import CELL_STATES, CellStatus
from hintmix.results.schema import CellId

_MAX_DISPLAYED_FAILURES = 20


def print_status(
    run_directory: RunDirectoryArgument,
    as_json: Annotated[
        bool, Option("--json", help="Print the counts and every cell's status as JSON.")
    ] = False,
) -> None:
    """Show which cells are done, running, queued, failed or missing, and each failure's cause."""
    cell_statuses = api.status(run_directory)
    if as_json:
        print(_format_status_json(cell_statuses))
    else:
        print_all(_render_status_summary(cell_statuses))


def _format_status_json(cell_statuses: Sequence[tuple[CellId, CellStatus]]) -> str:
    state_counts = Counter(status.state for _, status in cell_statuses)
    id_fields = set(CellId.model_fields)
    records = [
        cell.model_dump(include=id_fields) | asdict(status) for cell, status in cell_statuses
    ]
    document = {state: state_counts[state] for state in CELL_STATES} | {"cells": records}
    return json.dumps(document, indent=2, default=str)


def _render_status_summary(
    cell_statuses: Sequence[tuple[CellId, CellStatus]],
) -> Iterator[RenderableType]:
    counts_by_model: dict[str, Counter[str]] = defaultdict(Counter)
    cells_by_failure = defaultdict(list)
    for cell, status in cell_statuses:
        counts_by_model[cell.model][status.state] += 1
        if status.state == "failed":
            cells_by_failure[status].append(cell)
    table = make_table("model", numeric_columns=CELL_STATES)
    for model, counts in counts_by_model.items():
        table.add_row(make_literal_text(model), *(f"{counts[state]:,}" for state in CELL_STATES))
    yield table

    reasons = {status.cause or "" for _, status in cell_statuses if status.state == "queued"}
    if reasons:
        yield make_literal_text(f"\nSlurm pending reasons: {', '.join(sorted(reasons))}.")
    for status, cells in list(cells_by_failure.items())[:_MAX_DISPLAYED_FAILURES]:
        yield make_literal_text(f"\n{_format_failure(status, cells)}")
    if len(cells_by_failure) > _MAX_DISPLAYED_FAILURES:
        yield make_literal_text("\nThere are more failures; --json lists all of them.")
    if any(counts["failed"] or counts["missing"] for counts in counts_by_model.values()):
        yield make_literal_text(
            "\nRepeat the `submit` or `run` command to retry failed and missing cells.", "dim"
        )


def _format_failure(status: CellStatus, cells: Sequence[CellId]) -> str:
    suffix = f", and {len(cells) - 1} more" if len(cells) > 1 else ""
    lines = [f"Failed: {cells[0]}{suffix}", f"  {status.cause}"]
    if status.log:
        lines.append(f"  Log: {status.log}")
    return "\n".join(lines)
