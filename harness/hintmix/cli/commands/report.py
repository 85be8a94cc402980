"""The `report` and `transfer` commands, which operate on existing run directories."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from hintmix import api
from hintmix.cli.options import (
    ENGINE_OPTIONS,
    QuietOption,
    RunDirectoryArgument,
    add_options,
    parse_engine_options,
    parse_method_names,
)
from hintmix.cli.output import print_all, render_prompts, render_tables
from hintmix.cli.signals import handle_stop_signals
from hintmix.errors import make_unknown_name_error
from hintmix.reports.render import FILE_FORMATS, TABLE_NAMES, build_tables, render
from hintmix.reports.score_tables import format_incomplete_cells
from hintmix.reports.transfer_tables import build_transfer_tables

_OUTPUT_FORMATS = ("table", *FILE_FORMATS)


def print_report(
    run_directories: Annotated[
        list[Path], Argument(metavar="DIR", show_default=False, help="Run directories.")
    ],
    output_format: Annotated[
        str, Option("--format", metavar="F", help=f"One of {', '.join(_OUTPUT_FORMATS)}.")
    ] = "table",
    table_name: Annotated[
        str | None,
        Option(
            "--table",
            metavar="NAME",
            help=f"Only one of {', '.join(TABLE_NAMES)}. Without it, JSON and CSV list the cells.",
        ),
    ] = None,
    against: Annotated[
        str | None,
        Option(metavar="METHOD", help="Compare with this method, or `all`. Default: the best."),
    ] = None,
    by_task: Annotated[
        bool, Option("--by-task", help="Also print the differences for each task.")
    ] = False,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="Rescore the stored outputs with this metric.")
    ] = None,
    scoring: Annotated[
        str | None,
        Option(
            metavar="RULE", help="Rescore the stored outputs with this rule: standard or published."
        ),
    ] = None,
    include_prompts: Annotated[
        bool, Option("--prompts", help="Also print each cell's prompt.")
    ] = False,
) -> None:
    """Print the scores in run directories, and which differences are statistically significant.

    No model is loaded.
    """
    if output_format not in _OUTPUT_FORMATS:
        raise make_unknown_name_error("format", output_format, _OUTPUT_FORMATS)
    report = api.report(run_directories, metric=metric, scoring=scoring)
    incomplete_cells = format_incomplete_cells(report)
    if output_format == "table":
        if include_prompts:
            print_all(render_prompts(report))
        tables = build_tables(report, table_name, against=against, by_task=by_task)
        print_all(render_tables(tables, incomplete_cells))
    else:
        document = render(report, output_format, table_name, against=against, by_task=by_task)
        # Write bytes, so that the output is UTF-8 regardless of the locale.
        sys.stdout.flush()
        sys.stdout.buffer.write(document.encode())
        sys.stderr.writelines(f"{line}\n" for line in incomplete_cells)


@add_options(ENGINE_OPTIONS)
def transfer_prompts(
    run_directory: RunDirectoryArgument,
    models: Annotated[
        list[str] | None,
        Option(
            "--model",
            metavar="M",
            help="A target model. May be repeated. Default: the run's models.",
        ),
    ] = None,
    methods: Annotated[
        list[str] | None,
        Option(
            "--method",
            metavar="A,B",
            help="The methods whose prompts to test. Default: all that optimize the prompt.",
        ),
    ] = None,
    metric: Annotated[
        str | None,
        Option(metavar="NAME", help="The run's `module:function` metric, to allow importing it."),
    ] = None,
    quiet: QuietOption = False,
    *,
    options: dict[str, Any],
) -> None:
    """Test each model's optimized prompts on the other models."""
    with handle_stop_signals():
        report = api.transfer(
            run_directory,
            models or (),
            methods=parse_method_names(methods or []),
            metric=metric,
            progress=not quiet,
            **parse_engine_options(options),
        )
    print_all(render_tables(build_transfer_tables(report), format_incomplete_cells(report)))
    if report.failed:
        raise typer.Exit(1)
