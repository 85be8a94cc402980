"""Optimizes a prompt for one task, and compares it with the baselines."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from hintmix.api.reporting import write_html_report
from hintmix.data.loader import load_task
from hintmix.errors import UsageError
from hintmix.experiments.budget import apply_budget
from hintmix.experiments.cell import ExperimentCell
from hintmix.experiments.options import CellKeywords, CellOptions, add_user_sections
from hintmix.experiments.runner import execute_cells
from hintmix.experiments.task_instance import TaskInstance
from hintmix.inference.model import Model
from hintmix.methods.registry import MethodArgument
from hintmix.reports import baseline_comparison
from hintmix.reports.baseline_comparison import (
    FEW_SHOT,
    USER_PROMPT,
    OptimizationResult,
    compare_with_baselines,
)
from hintmix.reports.prompt_markdown import render_prompt_markdown
from hintmix.results.run_directory import RunDirectory
from hintmix.results.schema import Result
from hintmix.utils.config import expand_dotted_keys
from hintmix.utils.plugins import get_plugin_name
from hintmix.utils.storage import remove_file, write_atomically, write_versioned


def optimize(
    task: Any,
    model: Model,
    method: MethodArgument = "auto",
    seed: int = 0,
    *,
    budget: int | None = None,
    compare: bool | None = None,
    out: str | Path | None = None,
    progress: bool = True,
    **options: Unpack[CellKeywords],
) -> OptimizationResult:
    """Search for a prompt with one method, and score it on held-out rows.

    Args:
        task: A `Task`, or any `source` of `load_task`.
        model: A model from `load_model`. It stays loaded.
        method: A built-in method's name, `module:name`, a `Method` or an async search function.
        seed: Seeds the split and the search.
        budget: For `auto`, the maximum number of tokens for the search and all tests.
        compare: Also test the task's instruction and few-shot, and give the result a `verdict`.
            Default: only for `auto`.
        out: A run directory in which to store the work. The same call then resumes it.
        progress: Whether to show progress on standard error.
        **options: The options of a cell.
    """
    if not isinstance(model, Model):
        raise UsageError(f"model must come from hintmix.load_model(), got {model!r:.80}.")
    method_name = get_plugin_name(method)
    raw_options = {**options, "settings": expand_dotted_keys(options.get("settings"))}
    cell_options = add_user_sections(CellOptions, [method_name]).parse(raw_options)
    task = load_task(task)
    if not isinstance(task.metric, str | None):
        # The name includes a hash of the metric's state, which may have changed since `load_task`.
        task = replace(task, metric=get_plugin_name(task.metric))
    return optimize_instance(
        TaskInstance(model, task, seed, cell_options),
        method_name,
        budget=budget,
        compare=method_name == "auto" if compare is None else compare,
        run_directory=RunDirectory(out) if out else None,
        progress=progress,
    )


def optimize_instance(
    instance: TaskInstance,
    method_name: str,
    *,
    budget: int | None,
    compare: bool,
    run_directory: RunDirectory | None,
    progress: bool,
) -> OptimizationResult:
    """Run `optimize` on a model, task, seed and options that are already resolved."""
    baseline_methods = {}
    if compare and instance.task.instruction:
        baseline_methods[USER_PROMPT] = "zero-shot"
    if compare:
        baseline_methods[FEW_SHOT] = "few-shot"
    if budget is not None:
        if method_name != "auto":
            raise UsageError(
                f"Only auto takes a budget. The settings of {method_name} determine its cost."
            )
        instance = apply_budget(instance, budget, list(baseline_methods.values()))

    method_names = dict.fromkeys([*baseline_methods.values(), method_name])
    cells = [ExperimentCell(instance, name) for name in method_names]
    results = _run_until_failure(cells, run_directory, progress=progress)
    baselines = {label: results[name] for label, name in baseline_methods.items()}
    verdict = compare_with_baselines(baselines, results[method_name]) if baselines else None
    result = OptimizationResult(**vars(results[method_name]), verdict=verdict)
    if run_directory:
        _export_result(result, run_directory)
        write_html_report(run_directory, [cell.id for cell in cells])
    return result


def _run_until_failure(
    cells: Sequence[ExperimentCell], run_directory: RunDirectory | None, *, progress: bool
) -> dict[str, Result]:
    """Return the result of each of `cells` by method name, or raise the first failure."""
    for cell in cells:
        cell.validate()
    if run_directory:
        run_directory.record_plan([cell.id for cell in cells], {})
    results = {}
    outcomes = execute_cells(cells, run_directory, progress=progress, close_models=False)
    with closing(outcomes):
        for cell_id, outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
            results[cell_id.method] = outcome
    for cell in cells:
        if run_directory and cell.method_name not in results:
            results[cell.method_name] = run_directory.load_result(cell.id)
    return results


def _export_result(result: OptimizationResult, run_directory: RunDirectory) -> None:
    """Write the latest prompt and verdict at the top level. Earlier ones stay in their cells."""
    paths = run_directory.paths
    run_directory.export_prompt(result.summary)
    write_atomically(paths.prompt_markdown, render_prompt_markdown(result))
    if result.verdict:
        version = baseline_comparison.FORMAT_VERSION
        write_versioned(paths.verdict, version, result.verdict.model_dump())
    else:
        remove_file(paths.verdict)
