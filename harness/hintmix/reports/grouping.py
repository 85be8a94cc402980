"""Grouping of cells into tables, rows and columns. Cells whose settings differ stay separate."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

from hintmix.inference.model import MODEL_SETUP_KEYS
from hintmix.results.schema import ResultSummary

_MAX_INLINE_VALUE_LENGTH = 24

CellsByTask = Mapping[str, Mapping[str, Sequence[ResultSummary]]]
"""`[task][column]` is a list with one cell per seed. A column is a method or a model."""

GroupedCells = dict[str, dict[str, dict[str, list[ResultSummary]]]]
"""One `CellsByTask` per table."""


def group_cells(cells: Sequence[ResultSummary]) -> GroupedCells:
    """Group `cells` as `[model][task][method]`, the layout of the papers' tables.

    If cells of the same task or method differ in their settings, the key gets a suffix that
    lists the differences, as in `mop (alpha=0.5)`.
    """
    task_suffixes = _build_suffixes(cells, lambda cell: (cell.model, cell.task), _get_setup)
    method_suffixes = _build_suffixes(
        cells, lambda cell: (cell.model, cell.method), lambda cell: cell.settings
    )
    grouped: GroupedCells = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for cell, task_suffix, method_suffix in zip(cells, task_suffixes, method_suffixes, strict=True):
        grouped[cell.model][cell.task + task_suffix][cell.method + method_suffix].append(cell)
    return grouped


def group_cells_by_method(cells: Sequence[ResultSummary]) -> GroupedCells:
    """Group `cells` as `[method][task][model]`, with the key suffixes of `group_cells`."""
    method_suffixes = _build_suffixes(cells, lambda cell: cell.method, lambda cell: cell.settings)
    task_suffixes = _build_suffixes(cells, lambda cell: cell.task, _get_task_setup)
    model_suffixes = _build_suffixes(cells, lambda cell: cell.model, _get_model_setup)
    grouped: GroupedCells = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for cell, method_suffix, task_suffix, model_suffix in zip(
        cells, method_suffixes, task_suffixes, model_suffixes, strict=True
    ):
        cells_by_task = grouped[cell.method + method_suffix]
        cells_by_task[cell.task + task_suffix][cell.model + model_suffix].append(cell)
    return grouped


def iterate_cells(cells_by_task: CellsByTask) -> Iterator[ResultSummary]:
    """Yield every cell in `cells_by_task`, ordered by task, then column, then seed."""
    for cells_by_column in cells_by_task.values():
        for cells in cells_by_column.values():
            yield from cells


def _get_setup(cell: ResultSummary) -> dict[str, Any]:
    return cell.setup | {"metric": cell.metric}


def _get_task_setup(cell: ResultSummary) -> dict[str, Any]:
    return {key: value for key, value in _get_setup(cell).items() if key not in MODEL_SETUP_KEYS}


def _get_model_setup(cell: ResultSummary) -> dict[str, Any]:
    return {key: value for key, value in _get_setup(cell).items() if key in MODEL_SETUP_KEYS}


def _build_suffixes(
    cells: Sequence[ResultSummary],
    get_group: Callable[[ResultSummary], Hashable],
    get_settings: Callable[[ResultSummary], Mapping[str, Any]],
) -> list[str]:
    """Return, for each cell, a suffix with the settings that vary within the cell's group."""
    # Most cells of a large grid have identical settings, so process each variant only once.
    variants = [(get_group(cell), repr(get_settings(cell))) for cell in cells]
    cell_by_variant = dict(zip(variants, cells, strict=True))
    settings_by_variant = {
        variant: _flatten_settings(get_settings(cell)) for variant, cell in cell_by_variant.items()
    }
    # `[group][setting]` maps each distinct value to its 1-based order of appearance.
    ordinals: dict[Hashable, dict[str, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
    for (group, _), settings in settings_by_variant.items():
        for key, value in settings.items():
            ordinal_by_value = ordinals[group][key]
            ordinal_by_value.setdefault(value, len(ordinal_by_value) + 1)
    # A missing key has its default value, as in a cell that predates the setting. A missing
    # section is one that the method does not read, and a missing `vllm` means another engine.
    for (group, _), settings in settings_by_variant.items():
        sections = {"", "method", *(key.rpartition(".")[0] for key in settings)}
        for key, ordinal_by_value in ordinals[group].items():
            is_missing = key not in settings and key != "vllm"
            if is_missing and key.rpartition(".")[0] in sections:
                ordinal_by_value.setdefault("default", len(ordinal_by_value) + 1)
    suffix_by_variant = {
        variant: _format_suffix(settings, ordinals[variant[0]])
        for variant, settings in settings_by_variant.items()
    }
    return [suffix_by_variant[variant] for variant in variants]


def _format_suffix(settings: Mapping[str, str], ordinals: Mapping[str, Mapping[str, int]]) -> str:
    differences = []
    for key, value in settings.items():
        if len(ordinals[key]) == 1:
            continue
        if len(value) <= _MAX_INLINE_VALUE_LENGTH:
            differences.append(f"{key}={value}")
        else:
            # Long values, such as hashes and templates, are numbered instead.
            differences.append(f"{key} #{ordinals[key][value]}")
    return f" ({', '.join(differences)})" if differences else ""


def _flatten_settings(settings: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """Map dotted keys to formatted values. The `vllm` section is kept as a single value."""
    flattened: dict[str, str] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and key != "vllm":
            flattened |= _flatten_settings(value, f"{prefix}{key}.")
        elif value is None:
            flattened[prefix + key] = "default"
        else:
            flattened[prefix + key] = value if isinstance(value, str) else json.dumps(value)
    return flattened
