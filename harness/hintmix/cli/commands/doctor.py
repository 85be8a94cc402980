"""The `doctor` command, which checks whether a node can run each engine."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated, Any

import typer
from rich.console import RenderableType
from rich.table import Table
from typer import Option

from hintmix.cli.options import ENGINE_OPTIONS, QuietOption, add_options, parse_engine_options
from hintmix.cli.output import make_literal_text, print_all
from hintmix.diagnostics.results import Diagnosis
from hintmix.diagnostics.runner import DEFAULT_TIMEOUT_SECONDS, run_diagnostics

_STATUS_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red", "skipped": "dim"}


@add_options({name: ENGINE_OPTIONS[name] for name in ("dtype", "settings")})
def diagnose_node(
    options: dict[str, Any],
    model: Annotated[
        str | None,
        Option(
            "--model", metavar="M", help="Test with this model. Default: a small random-weight one."
        ),
    ] = None,
    engine: Annotated[
        str | None,
        Option("--engine", metavar="E", help="Test only this engine: transformers or vllm."),
    ] = None,
    timeout: Annotated[
        float, Option("--timeout", metavar="SECONDS", help="The timeout of each subprocess.")
    ] = DEFAULT_TIMEOUT_SECONDS,
    as_json: Annotated[
        bool, Option("--json", help="Print the checks and their logs as JSON.")
    ] = False,
    quiet: QuietOption = False,
) -> None:
    """Check this node's driver, compilers, GPU libraries and engines, and recommend an engine.

    Exits with 1 if a check fails.
    """
    diagnosis = run_diagnostics(
        model, engine, **parse_engine_options(options), timeout=timeout, progress=not quiet
    )
    if as_json:
        print(json.dumps({"is_healthy": diagnosis.is_healthy, **asdict(diagnosis)}, indent=2))
    else:
        print_all(_render_diagnosis(diagnosis))
    if not diagnosis.is_healthy:
        raise typer.Exit(1)


def _render_diagnosis(diagnosis: Diagnosis) -> Iterator[RenderableType]:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for check in diagnosis.checks:
        status = make_literal_text(check.status, _STATUS_STYLES[check.status])
        table.add_row(status, make_literal_text(check.name), make_literal_text(check.detail))
    yield table
    flagged_checks = [check for check in diagnosis.checks if check.status in ("warning", "failed")]
    if flagged_checks:
        yield make_literal_text("\nRemedies", "bold")
        for check in flagged_checks:
            yield make_literal_text(f"- {check.name}: {check.remedy}")
    yield make_literal_text(f"\n{diagnosis.recommendation}", "bold")
