"""The top-level Python functions. The command line is a thin layer over them."""

from hintmix.api.experiment import get_default_run_directory, prepare, run, status, submit
from hintmix.api.optimization import optimize
from hintmix.api.prediction import predict
from hintmix.api.prompt_transfer import transfer
from hintmix.api.reporting import report
from hintmix.diagnostics.runner import run_diagnostics

__all__ = [
    "get_default_run_directory",
    "optimize",
    "predict",
    "prepare",
    "report",
    "run",
    "run_diagnostics",
    "status",
    "submit",
    "transfer",
]
