"""The `show` command, which prints a task's rows without loading a model."""

import json
import sys
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from rich.console import RenderableType
from typer import Option

from hintmix.cli.options import DATA_OPTIONS, TargetsArgument, add_options
from hintmix.cli.output import make_literal_text, make_table, print_all
from hintmix.core.task import Row, SplitSizes, Task
from hintmix.data.splits import split_task
from hintmix.errors import make_unknown_name_error
from hintmix.experiments.config import resolve_experiment
from hintmix.experiments.plan import load_tasks

_SPLIT_NAMES = ("train", "validation", "test")
_MAX_DISPLAYED_ROWS = 10


@add_options(DATA_OPTIONS)
def show_rows(
    targets: TargetsArgument,
    split_name: Annotated[
        str | None,
        Option("--split", metavar="S", help="train, validation or test. Default: all rows."),
    ] = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="The seed of the split.")] = 0,
    as_json: Annotated[bool, Option("--json", help="Print all the rows, as JSON Lines.")] = False,
    *,
    options: dict[str, Any],
) -> None:
    """Print a task's rows, as the methods receive them."""
    if split_name and split_name not in _SPLIT_NAMES:
        raise make_unknown_name_error("split", split_name, _SPLIT_NAMES)
    experiment = resolve_experiment(targets, options)
    for task in load_tasks(experiment).values():
        rows = task.rows + task.test_rows
        if split_name:
            rows = getattr(split_task(task, seed, experiment), split_name)
        if as_json:
            sys.stdout.writelines(json.dumps(_build_row_record(task, row)) + "\n" for row in rows)
        else:
            print_all(_render_task(task, rows, seed, experiment))


def _build_row_record(task: Task, row: Row) -> dict[str, Any]:
    record = {"task": task.name, "id": row.id, "input": row.input, "answers": row.answers}
    optional_fields = {"options": row.options, "worked": row.rationale}
    return record | {key: value for key, value in optional_fields.items() if value}


def _render_task(
    task: Task, rows: Sequence[Row], seed: int, sizes: SplitSizes
) -> Iterator[RenderableType]:
    split = split_task(task, seed, sizes)
    split_counts = ", ".join(f"{len(getattr(split, name)):,} {name}" for name in _SPLIT_NAMES)
    fields = {
        "Instruction": task.instruction or "(none)",
        "Metric": task.metric or "inferred from the training and validation answers",
        "Labels": ", ".join(aliases[0] for aliases in task.labels),
        "Rows": f"{len(task.rows) + len(task.test_rows):,}; seed {seed} uses {split_counts}",
        "Skipped": ", ".join(task.skipped[:_MAX_DISPLAYED_ROWS]),
    }
    yield make_literal_text(task.name, "bold")
    yield make_literal_text(
        "".join(f"{name}: {value}\n" for name, value in fields.items() if value)
    )
    table = make_table("id", "input", "answers")
    for row in rows[:_MAX_DISPLAYED_ROWS]:
        table.add_row(*map(make_literal_text, (row.id, row.input, " | ".join(row.answers))))
    yield table
    omitted_count = len(rows) - _MAX_DISPLAYED_ROWS
    if omitted_count > 0:
        yield make_literal_text(f"... and {omitted_count:,} more; --json prints all rows.", "dim")
    yield ""
