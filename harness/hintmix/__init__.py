"""Find good prompts for open language models, and compare models fairly, on your own hardware."""

from hintmix.api import (
    optimize,
    predict,
    prepare,
    report,
    run,
    run_diagnostics,
    status,
    submit,
    transfer,
)
from hintmix.core.task import Row, Task
from hintmix.data.loader import load_task
from hintmix.diagnostics.results import Diagnosis
from hintmix.errors import HintmixError, UsageError
from hintmix.inference.model import Model, load_model
from hintmix.inference.prompt import Prompt, load_prompt
from hintmix.reports.render import render
from hintmix.results.schema import Report, Result
from hintmix.scoring.base import Metric
from hintmix.scoring.scorer import score

__all__ = [
    "Diagnosis",
    "HintmixError",
    "Metric",
    "Model",
    "Prompt",
    "Report",
    "Result",
    "Row",
    "Task",
    "UsageError",
    "load_model",
    "load_prompt",
    "load_task",
    "optimize",
    "predict",
    "prepare",
    "render",
    "report",
    "run",
    "run_diagnostics",
    "score",
    "status",
    "submit",
    "transfer",
]
