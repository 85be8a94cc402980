"""The `optimize` command."""

import sys
from typing import Annotated, Any

from typer import Argument, Option

from hintmix import api
from hintmix.api.optimization import optimize_instance
from hintmix.cli.options import (
    ENGINE_OPTIONS,
    MODEL_HELP,
    TASK_OPTIONS,
    QuietOption,
    RunDirectoryOption,
    add_options,
)
from hintmix.cli.output import print_all, render_verdict
from hintmix.cli.signals import handle_stop_signals
from hintmix.experiments.config import Experiment
from hintmix.experiments.plan import make_plan
from hintmix.experiments.task_instance import TaskInstance
from hintmix.results.run_directory import RunDirectory
from hintmix.utils.config import expand_dotted_keys


@add_options(TASK_OPTIONS | ENGINE_OPTIONS)
def optimize(
    file: Annotated[
        str,
        Argument(
            metavar="FILE",
            show_default=False,
            help="Inputs and their correct answers, as CSV, TSV, JSON, JSON Lines, Parquet or "
            "xlsx; or a dataset, or a task's name.",
        ),
    ],
    model: Annotated[
        str,
        Option(
            "--model",
            metavar="M",
            show_default=False,
            help=MODEL_HELP,
        ),
    ],
    out: RunDirectoryOption = None,
    method: Annotated[
        str, Option(metavar="NAME", help="One of `hintmix list methods`, or your own: module:name.")
    ] = "auto",
    budget: Annotated[
        int | None,
        Option(
            min=1,
            metavar="TOKENS",
            help="Maximum number of tokens for the search and the tests together. Default: enough "
            "for 1,600 to 4,000 few-shot prompts, and the tests.",
        ),
    ] = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="Seeds the split and the search.")] = 0,
    quiet: QuietOption = False,
    *,
    options: dict[str, Any],
) -> None:
    """Optimize a prompt for a labeled file, and test whether its gain is statistically significant.

    Pass your current prompt as `--instruction`. It writes DIR/prompt.json, for `hintmix predict`,
    and a readable DIR/prompt.md. The same command resumes after any interruption.
    """
    out = out or api.get_default_run_directory([file])
    grid = {"tasks": file, "models": model, "methods": method, "seeds": [seed]}
    settings = expand_dotted_keys(options.get("settings"))
    experiment = Experiment.parse(options | grid | {"settings": settings})
    with handle_stop_signals():
        [cell] = make_plan(experiment).cells
        if not quiet:
            _print_inferred_options(cell.instance)
        with cell.instance.model:
            result = optimize_instance(
                cell.instance,
                cell.method_name,
                budget=budget,
                compare=True,
                run_directory=RunDirectory(out),
                progress=not quiet,
            )
    print_all(render_verdict(result, out))


def _print_inferred_options(instance: TaskInstance) -> None:
    if columns := instance.task.columns:
        print(f"The input is {', '.join(map(repr, columns))}.", file=sys.stderr)
    if not instance.task.metric:
        scorer = instance.search_data.scorer
        print(
            f"Inferred the metric `{scorer.metric_name}` from the answers. "
            f"{scorer.metric_spec.summary}",
            file=sys.stderr,
        )
