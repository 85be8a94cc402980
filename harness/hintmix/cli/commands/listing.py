"""The `list` command. docs/generate.py builds the manual's tables from the same listings."""

import json
from collections.abc import Callable, Iterator
from typing import Annotated, Any

from pydantic import BaseModel
from rich.table import Table
from typer import Argument

from hintmix.cli.output import make_literal_text, make_table, print_all
from hintmix.data.benchmarks.suites import load_bundled_suites
from hintmix.errors import make_unknown_name_error
from hintmix.experiments.config import list_bundled_experiments
from hintmix.experiments.options import Settings
from hintmix.methods.registry import METHODS
from hintmix.models.presets import load_presets
from hintmix.scoring.registry import METRICS
from hintmix.utils.config import read_toml
from hintmix.utils.resources import list_toml_resources

_MAX_DEFAULT_LENGTH = 48
_TRUNCATED_STRING_SUFFIX = '..."'

Listing = Iterator[tuple[str, ...]]
"""A header row, followed by the data rows."""


def _list_suites() -> Listing:
    yield "suite", "tasks", "description"
    for name, suite_file in load_bundled_suites().items():
        yield name, str(len(suite_file.config.tasks)), suite_file.config.summary


def _list_tasks() -> Listing:
    yield "task", "metric"
    for suite_file in load_bundled_suites().values():
        for task_name in suite_file.config.tasks:
            metric = suite_file.get_task_config(task_name).metric
            yield f"{suite_file.name}/{task_name}", metric or "inferred"


def _list_experiments() -> Listing:
    yield "experiment", "description"
    for name, path in list_bundled_experiments().items():
        yield name, read_toml(path)["summary"]


def _list_models() -> Listing:
    yield "model", "id"
    yield from ((name, preset.id) for name, preset in load_presets().items())


def _list_methods() -> Listing:
    yield "method", "prompt"
    yield from ((name, method.summary) for name, method in METHODS.items())


def _list_metrics() -> Listing:
    yield "metric", "rule"
    yield from ((name, metric.summary) for name, metric in METRICS.items())


def _list_clusters() -> Listing:
    yield "cluster", "file"
    yield from ((name, str(path)) for name, path in list_toml_resources("slurm").items())


def _list_settings() -> Listing:
    """List each setting by its `--set` key, which is the field's alias if it has one."""
    yield "setting", "default", "description"
    for section_name, section in Settings():
        section_field = Settings.model_fields[section_name]
        section_key = section_field.alias or section_name
        if not isinstance(section, BaseModel):
            yield f"{section_key}.*", "", section_field.description or ""
            continue
        for name, field in type(section).model_fields.items():
            key = f"{section_key}.{field.alias or name}"
            yield key, _format_default(field.default), field.description or ""


def _format_default(default: Any) -> str:
    if default is None:
        return ""
    text = json.dumps(default)
    if len(text) <= _MAX_DEFAULT_LENGTH:
        return text
    return text[: _MAX_DEFAULT_LENGTH - len(_TRUNCATED_STRING_SUFFIX)] + _TRUNCATED_STRING_SUFFIX


LISTINGS: dict[str, Callable[[], Listing]] = {
    "suites": _list_suites,
    "tasks": _list_tasks,
    "experiments": _list_experiments,
    "models": _list_models,
    "methods": _list_methods,
    "metrics": _list_metrics,
    "clusters": _list_clusters,
    "settings": _list_settings,
}
_OVERVIEW_LISTINGS = [name for name in LISTINGS if name not in ("tasks", "settings")]


def list_resources(
    resource: Annotated[
        str | None,
        Argument(metavar="[RESOURCE]", help=f"One of {', '.join(LISTINGS)}. Default: an overview."),
    ] = None,
) -> None:
    """List the tasks, models, methods, metrics or settings."""
    if not resource:
        for name in _OVERVIEW_LISTINGS:
            print_all([_render_listing(LISTINGS[name]()), ""])
    elif resource in LISTINGS:
        print_all([_render_listing(LISTINGS[resource]())])
    else:
        raise make_unknown_name_error("list", resource, LISTINGS)


def _render_listing(listing: Listing) -> Table:
    headers, *rows = listing
    table = make_table(*headers)
    for row in rows:
        table.add_row(*map(make_literal_text, row))
    return table
