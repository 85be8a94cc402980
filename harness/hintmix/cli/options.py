"""Declarations and parsing of the arguments and options that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hintmix.engines.registry import ENGINE_TYPES
from hintmix.errors import UsageError
from hintmix.experiments.config import DEFAULT_METHODS
from hintmix.experiments.options import Settings
from hintmix.methods.registry import METHODS
from hintmix.utils.config import expand_dotted_keys, parse_assignments

MODEL_HELP = "A preset, Hugging Face ID or local directory."

TargetsArgument = Annotated[
    list[str],
    Argument(
        metavar="TARGET",
        show_default=False,
        help="A task (ii/antonyms), a suite (ii), a glob, a data file, a dataset, or an "
        "experiment: a TOML file, or a name such as quickstart.",
    ),
]
RunDirectoryArgument = Annotated[
    Path, Argument(metavar="DIR", show_default=False, help="A run directory.")
]
RunDirectoryOption = Annotated[
    Path | None,
    Option(
        "--out", metavar="DIR", show_default=False, help="The run directory. Default: runs/TARGET."
    ),
]
QuietOption = Annotated[bool, Option("--quiet", help="Do not show progress.")]


def _declare_option(value_type: Any, flag: str, metavar: str, panel: str, help_text: str) -> Any:
    """Return the Typer annotation of an optional `flag`, listed under `panel` in the help."""
    option = Option(flag, metavar=metavar, help=help_text, rich_help_panel=panel)
    return Annotated[value_type | None, option]


# Each of these dictionaries maps keys of an experiment file to option annotations.
DATA_OPTIONS = {
    "train": _declare_option(
        str, "--train", "N", "Data", "Maximum number of training rows, or a fraction such as 0.6."
    ),
    "validation": _declare_option(
        str, "--validation", "N", "Data", "Maximum number of validation rows, or a fraction."
    ),
    "test": _declare_option(
        str, "--test", "N", "Data", "Maximum number of test rows, a fraction, or `all`."
    ),
    "input": _declare_option(
        list[str], "--input", "COL", "Data", "The input column of your file. May be repeated."
    ),
    "output": _declare_option(str, "--output", "COL", "Data", "The answer column of your file."),
    "answer_separator": _declare_option(
        str,
        "--answer-separator",
        "TEXT",
        "Data",
        "The separator between several accepted answers in the answer column.",
    ),
    "test_file": _declare_option(
        str, "--test-file", "FILE", "Data", "Use this file's rows as the test split."
    ),
}
TASK_OPTIONS = {
    **DATA_OPTIONS,
    "instruction": _declare_option(
        str, "--instruction", "TEXT", "Prompts", "Override the task's instruction."
    ),
    "framing": _declare_option(
        str, "--framing", "F", "Prompts", "auto (the default), completion, chat, prefill or turns."
    ),
    "max_tokens": _declare_option(
        int,
        "--max-tokens",
        "N",
        "Prompts",
        "Maximum number of output tokens. Default: depends on the task.",
    ),
    "multiline": _declare_option(
        bool,
        "--multiline",
        "",
        "Prompts",
        "Allow outputs of several lines, such as step-by-step reasoning.",
    ),
    "metric": _declare_option(
        str, "--metric", "NAME", "Scoring", "One of `hintmix list metrics`, or `module:function`."
    ),
    "scoring": _declare_option(
        str,
        "--scoring",
        "RULE",
        "Scoring",
        "standard (the default), or published for the papers' scoring rules.",
    ),
}
ENGINE_OPTIONS = {
    "engine": _declare_option(
        str,
        "--engine",
        "E",
        "Engine",
        f"{', '.join(ENGINE_TYPES)} or auto (the default), which selects vllm if it is installed "
        "and a GPU is available.",
    ),
    "dtype": _declare_option(
        str, "--dtype", "D", "Engine", "auto (the default), float32, bfloat16 or float16."
    ),
    "settings": _declare_option(
        list[str],
        "--set",
        "SECTION.KEY=VALUE",
        "Engine",
        "Any setting of a method or engine: see `hintmix list settings`. May be repeated.",
    ),
}
GRID_OPTIONS = {
    "models": _declare_option(list[str], "--model", "M", "Grid", f"{MODEL_HELP} May be repeated."),
    "methods": _declare_option(
        list[str],
        "--method",
        "A,B",
        "Grid",
        f"Any of {', '.join(METHODS)}, or `module:name` for your own method. "
        f"Default: {', '.join(DEFAULT_METHODS)}.",
    ),
    "seeds": _declare_option(
        int, "--seeds", "N", "Grid", "Repeat with seeds 0 to N-1. Default: 1."
    ),
    **TASK_OPTIONS,
    **ENGINE_OPTIONS,
}

Command = Callable[..., None]


def add_options(annotations: dict[str, Any]) -> Callable[[Command], Command]:
    """Return a decorator that adds the options in `annotations` to a command's signature.

    The command receives those that the user passed in its `options` parameter, parsed into the
    keys and values of an experiment file.
    """

    def decorate_command(command: Command) -> Command:
        @wraps(command)
        def call_with_options(**arguments: Any) -> None:
            raw_options = {name: arguments.pop(name) for name in annotations}
            command(**arguments, options=_parse_options(raw_options))

        parameters = [
            parameter
            for parameter in inspect.signature(command).parameters.values()
            if parameter.name != "options"
        ]
        parameters += [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
            )
            for name, annotation in annotations.items()
        ]
        call_with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call_with_options.__annotations__ = {
            parameter.name: parameter.annotation for parameter in parameters
        }
        return call_with_options

    return decorate_command


def parse_engine_options(options: dict[str, Any]) -> dict[str, Any]:
    """Validate `options["settings"]`, and reduce it to the model and engine sections.

    Commands that take `ENGINE_OPTIONS` but run no search pass the result to the API.
    """
    settings = Settings.parse(expand_dotted_keys(options.get("settings")))
    return options | {"settings": settings.get_engine_overrides()}


def parse_method_names(values: list[str]) -> list[str]:
    """Split the values of a repeated `--method` option at commas and whitespace."""
    return ",".join(values).replace(",", " ").split()


def _parse_options(raw_options: dict[str, Any]) -> dict[str, Any]:
    options = {name: value for name, value in raw_options.items() if value not in (None, [])}
    if "methods" in options:
        options["methods"] = parse_method_names(options["methods"])
    if "settings" in options:
        options["settings"] = parse_assignments(options["settings"])
    for split_name in ("train", "validation", "test"):
        if split_name in options:
            options[split_name] = _parse_split_size(split_name, options[split_name])
    return options


def _parse_split_size(split_name: str, text: str) -> float | str:
    if split_name == "test" and text == "all":
        return text
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise UsageError(
            f"Invalid --{split_name} {text!r}: pass a number of rows, or a fraction such as 0.6."
        ) from None
