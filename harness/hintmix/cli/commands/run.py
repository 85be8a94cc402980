"""The `run` and `prepare` commands, which execute or check an experiment on this machine."""

import re
import sys
from typing import Annotated, Any

import typer
from typer import Option

from hintmix import api
from hintmix.cli.options import (
    GRID_OPTIONS,
    QuietOption,
    RunDirectoryOption,
    TargetsArgument,
    add_options,
)
from hintmix.cli.output import print_all, render_cost_estimates, render_prompts, render_tables
from hintmix.cli.signals import handle_stop_signals
from hintmix.errors import UsageError
from hintmix.reports.render import build_tables
from hintmix.reports.score_tables import format_incomplete_cells
from hintmix.results.paths import RunPaths

# A larger grid prints no prompts, because they would dominate the output.
_MAX_DISPLAYED_PROMPTS = 12


@add_options(GRID_OPTIONS)
def run_experiment(
    targets: TargetsArgument,
    run_directory: RunDirectoryOption = None,
    shard_text: Annotated[
        str | None,
        Option(
            "--shard",
            metavar="I/N",
            help="Run shard I of N balanced shards. I may be 0-based or 1-based.",
        ),
    ] = None,
    quiet: QuietOption = False,
    *,
    options: dict[str, Any],
) -> None:
    """Search for prompts and test them, for every model, task, method and seed.

    The same command resumes after any interruption, and repeats no completed request.
    """
    run_directory = run_directory or api.get_default_run_directory(targets)
    shard = None if shard_text is None else _parse_shard(shard_text)
    with handle_stop_signals():
        report = api.run(targets, out=run_directory, shard=shard, progress=not quiet, **options)
    if len(report.done) <= _MAX_DISPLAYED_PROMPTS:
        print_all(render_prompts(report))
    print_all(render_tables(build_tables(report), format_incomplete_cells(report)))
    message = f"Prompts, outputs and scores are in {run_directory}."
    if shard is None:
        message += f" Open {RunPaths(run_directory).get_report('html')} to browse them."
    print(message, file=sys.stderr)
    if report.failed:
        raise typer.Exit(1)


def _parse_shard(text: str) -> tuple[int, int]:
    """Parse `I/N` into the shard index and the shard count."""
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match:
        raise UsageError(f"Invalid --shard {text!r}: use the form I/N, as in 0/4.")
    return int(match[1]), int(match[2])


@add_options(GRID_OPTIONS)
def prepare_experiment(targets: TargetsArgument, *, options: dict[str, Any]) -> None:
    """Download and check everything that a run needs, and estimate its cost.

    Afterwards, the run needs no network. No weights are loaded, so this can run on a login node.
    """
    print_all(render_cost_estimates(api.prepare(targets, **options)))
