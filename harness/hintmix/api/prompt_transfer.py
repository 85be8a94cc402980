"""Tests a run's prompts on other models."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hintmix.api.reporting import write_html_report
from hintmix.errors import UsageError
from hintmix.experiments.config import get_method_names
from hintmix.experiments.transfer import run_transfers
from hintmix.inference.model import Model, open_model
from hintmix.methods.registry import BASELINE_METHODS, MethodArgument
from hintmix.models.presets import is_public_name
from hintmix.results.run_directory import RunDirectory
from hintmix.results.schema import Report, ResultSummary
from hintmix.scoring.user_metrics import MetricArgument
from hintmix.utils.config import ensure_list
from hintmix.utils.plugins import get_plugin_name


def transfer(
    folder: str | Path,
    models: str | Sequence[str] = (),
    *,
    methods: MethodArgument | Sequence[MethodArgument] = (),
    metric: MetricArgument | None = None,
    engine: str = "auto",
    dtype: str = "auto",
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Report:
    """Test the prompts in a run directory, unchanged, on other models.

    Args:
        folder: The run directory.
        models: The models to test on. Default: those of the run.
        methods: The methods whose prompts to test. Default: all but the baselines.
        metric: Your own metric, to allow the cells that were scored with it.
        engine: As for `load_model`.
        dtype: As for `load_model`.
        settings: As for `load_model`.
        progress: Whether to show progress on standard error.

    Returns:
        The run's report, with the scores in `transfers`, and any errors in `failed`.
    """
    run_directory = RunDirectory(folder)
    cells = [cell for _, cell in run_directory.read_report().done]
    method_names = get_method_names(methods) or {cell.method for cell in cells} - set(
        BASELINE_METHODS
    )
    model_names = ensure_list(models) or list(dict.fromkeys(cell.model for cell in cells))
    if not models and (local_names := [name for name in model_names if not is_public_name(name)]):
        raise UsageError(
            f"{local_names[0]} is not a preset or a hub ID. Name each model with --model."
        )
    cells_by_model = {}
    for name in model_names:
        model = open_model(str(name), engine, dtype, settings or {})
        _validate_model_setup(model, cells)
        cells_by_model[model] = [
            cell for cell in cells if cell.method in method_names and cell.model != model.name
        ]
    if not any(cells_by_model.values()):
        raise UsageError(
            f"{folder} has no prompt of the methods {sorted(method_names)} from another model. "
            "Pass --model or --method."
        )
    metric_name = get_plugin_name(metric)
    failures = run_transfers(cells_by_model, run_directory, metric_name, progress=progress)
    write_html_report(run_directory)
    report = run_directory.read_report()
    report.failed += failures
    return report


def _validate_model_setup(model: Model, cells: Sequence[ResultSummary]) -> None:
    """Raise unless `model` runs as it did for its own cells, whose scores are in the same table."""
    differing_keys = [
        [key for key, value in model.setup.items() if cell.setup.get(key) != value]
        for cell in cells
        if cell.model == model.name
    ]
    if differing_keys and all(differing_keys):
        raise UsageError(
            f"{model.name} would differ from its run in: {', '.join(differing_keys[0])}. "
            "Pass the --model, --engine, --dtype and --set of that run."
        )
