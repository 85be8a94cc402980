"""The `predict` command, which applies a saved prompt to the rows of a file."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hintmix import api
from hintmix.cli.options import (
    ENGINE_OPTIONS,
    MODEL_HELP,
    QuietOption,
    add_options,
    parse_engine_options,
)
from hintmix.cli.signals import handle_stop_signals
from hintmix.inference.prompt import load_prompt
from hintmix.reports.table import format_count


@add_options(ENGINE_OPTIONS)
def predict_file(
    prompt_path: Annotated[
        Path,
        Argument(
            metavar="PROMPT.json", show_default=False, help="A prompt from `optimize` or `run`."
        ),
    ],
    input_path: Annotated[
        Path, Argument(metavar="FILE", show_default=False, help="The rows to label.")
    ],
    model: Annotated[
        str | None,
        Option(
            "--model",
            metavar="M",
            help=f"{MODEL_HELP} Default: the model that the prompt was optimized for.",
        ),
    ] = None,
    output_path: Annotated[
        Path | None,
        Option(
            "--out",
            metavar="FILE",
            help="The output file. Its extension sets the format. Default: standard output.",
        ),
    ] = None,
    input_columns: Annotated[
        list[str] | None,
        Option(
            "--input", metavar="COL", help="An input column, if it has another name in this file."
        ),
    ] = None,
    encoder: Annotated[
        str | None, Option(metavar="DIR", help="The prompt's encoder, if it is a local directory.")
    ] = None,
    quiet: QuietOption = False,
    *,
    options: dict[str, Any],
) -> None:
    """Label a file with a prompt. The output has all its rows and columns, plus `prediction`.

    With `--out`, the same command resumes after any interruption.
    """
    engine_options = parse_engine_options(options)
    prompt = load_prompt(prompt_path, encoder)
    with handle_stop_signals():
        row_counts = api.predict(
            prompt,
            input_path,
            model,
            out=output_path,
            input=input_columns or (),
            progress=not quiet,
            **engine_options,
        )
    if output_path:
        rows = format_count(row_counts.total(), "row")
        print(f"Wrote predictions for {rows} to {output_path}.", file=sys.stderr)
