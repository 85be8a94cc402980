"""Rewrites the manual's generated blocks from the code: python docs/generate.py

A block is between `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, get_args

from python_reference import format_table, render_class, render_function
from typer.main import get_command

import hintmix
from hintmix import methods
from hintmix.cli import app
from hintmix.cli.commands.listing import LISTINGS, Listing
from hintmix.cli.options import GRID_OPTIONS
from hintmix.data.benchmarks.suites import TaskConfig
from hintmix.diagnostics.results import Check
from hintmix.experiments.config import ExperimentKeywords
from hintmix.experiments.cost_estimate import CostEstimate
from hintmix.experiments.options import CellKeywords
from hintmix.launchers.slurm.submit import SubmitResult
from hintmix.launchers.status import CellStatus
from hintmix.reports.baseline_comparison import OptimizationResult

_BLOCK = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)

PUBLIC_FUNCTIONS = (
    *("load_model", "load_task", "optimize", "load_prompt", "predict", "score"),
    *("run", "prepare", "submit", "status", "report", "render", "transfer", "run_diagnostics"),
)


def _format_option(option: str, metavar: str | None) -> str:
    return f"`{option} {metavar}`" if metavar else f"`{option}`"


def list_commands() -> Listing:
    yield "command", "option", "meaning"
    group: Any = get_command(app)
    for name, command in group.commands.items():
        if command.hidden:
            continue
        yield name, "", " ".join(command.help.partition("\n\n")[0].split())
        for parameter in command.params:
            if parameter.opts[0].startswith("-") and not parameter.rich_help_panel:
                yield "", _format_option(parameter.opts[0], parameter.metavar), parameter.help


def list_options() -> Listing:
    yield "key", "option", "meaning"
    for key, annotation in GRID_OPTIONS.items():
        option = get_args(annotation)[1]
        # In an annotation, Typer stores an option's first name as its default.
        yield key, _format_option(option.default, option.metavar), option.help


def list_suite_keys() -> Listing:
    yield "key", "meaning"
    for name, field in TaskConfig.model_fields.items():
        yield field.alias or name, field.description or ""


def render_listing(make_listing: Callable[[], Listing]) -> str:
    """Return a listing as a table, with its first column, defaults and IDs as code."""
    headings, *rows = make_listing()
    is_code = [index == 0 or name in ("default", "id") for index, name in enumerate(headings)]
    formatted_rows = (
        [f"`{cell}`" if code and cell else cell for cell, code in zip(row, is_code, strict=True)]
        for row in rows
    )
    return format_table([heading.capitalize() for heading in headings], formatted_rows)


def render_functions() -> str:
    return "\n".join(render_function(getattr(hintmix, name)) for name in PUBLIC_FUNCTIONS)


def render_methods() -> str:
    members = {
        hintmix.Model: ("generate", "predict", "close"),
        hintmix.Prompt: ("predict", "messages", "save"),
        hintmix.Report: ("read_rows",),
    }
    return "\n".join(
        render_function(getattr(cls, name), f"{cls.__name__}.")
        for cls, names in members.items()
        for name in names
    )


def render_types() -> str:
    classes = (hintmix.Report, CostEstimate, SubmitResult, CellStatus, hintmix.Task, hintmix.Row)
    parts = [render_class(OptimizationResult, ["score"]), *map(render_class, classes)]
    return "\n".join([*parts, render_class(hintmix.Diagnosis, ["is_healthy"]), render_class(Check)])


def render_method_api() -> str:
    context = methods.SearchContext
    names = [name for name in vars(context) if not name.startswith("_")]
    functions = (
        methods.select_top_candidates,
        methods.estimate_scoring_stage,
        methods.estimate_test_stage,
    )
    classes = render_class(methods.Method), render_class(context, names)
    return "\n".join(
        [*classes, render_class(methods.EvaluationItem), *map(render_function, functions)]
    )


_LISTINGS = {"commands": list_commands, "options": list_options, "suite-keys": list_suite_keys}
BLOCKS: dict[str, Callable[[], str]] = {
    **{name: partial(render_listing, listing) for name, listing in (LISTINGS | _LISTINGS).items()},
    "python-functions": render_functions,
    "python-keywords": lambda: "\n".join(map(render_class, (CellKeywords, ExperimentKeywords))),
    "python-methods": render_methods,
    "python-types": render_types,
    "method-api": render_method_api,
}


def refresh_page(page: str) -> str:
    """Return the Markdown text `page` with every generated block rewritten."""
    return _BLOCK.sub(lambda block: block[1] + BLOCKS[block[2]]() + block[3], page)


if __name__ == "__main__":
    for path in Path(__file__).parent.glob("*.md"):
        path.write_text(refresh_page(path.read_text("utf-8")), "utf-8")
