"""The command-line entry point: registers the commands and maps errors to exit codes."""

import gc
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from hintmix.cli.commands.doctor import diagnose_node
from hintmix.cli.commands.listing import list_resources
from hintmix.cli.commands.optimize import optimize
from hintmix.cli.commands.predict import predict_file
from hintmix.cli.commands.report import print_report, transfer_prompts
from hintmix.cli.commands.run import prepare_experiment, run_experiment
from hintmix.cli.commands.show import show_rows
from hintmix.cli.commands.slurm import run_worker, submit_experiment
from hintmix.cli.commands.status import print_status
from hintmix.errors import HintmixError, UsageError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Start with `hintmix run quickstart`.",
)
app.command("optimize")(optimize)
app.command("predict")(predict_file)
app.command("run")(run_experiment)
app.command("submit")(submit_experiment)
app.command("prepare")(prepare_experiment)
app.command("status")(print_status)
# Job scripts that are already queued invoke this name.
app.command("work", hidden=True)(run_worker)
app.command("report")(print_report)
app.command("transfer")(transfer_prompts)
app.command("doctor")(diagnose_node)
app.command("show")(show_rows)
app.command("list")(list_resources)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"hintmix {version('hintmix')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Optimize prompts for open language models, and compare models fairly, on your hardware."""


def main() -> None:
    """Run the CLI. Exit with 2 on a `UsageError`, and 1 on another `HintmixError` or `OSError`."""
    # At the default threshold, garbage collection over the objects that torch and transformers
    # allocate on import takes a large fraction of a short command's run time.
    gc.set_threshold(50_000)
    try:
        app(prog_name="hintmix")
    except (HintmixError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
