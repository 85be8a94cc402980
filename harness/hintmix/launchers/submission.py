"""Stores a resolved experiment and its shards in `submission.json`, for workers to read."""

import secrets
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import Field

from hintmix.engines.registry import get_engine_type
from hintmix.experiments.plan import ExperimentPlan
from hintmix.inference.model import Model
from hintmix.models import hub
from hintmix.results.paths import RunPaths
from hintmix.results.run_directory import RunDirectory
from hintmix.results.schema import CellId
from hintmix.utils.config import StrictModel, deep_merge
from hintmix.utils.storage import read_versioned, write_versioned

FORMAT_VERSION = 1


class Shard(StrictModel):
    """The cells that one worker runs."""

    model: str
    """A key of `Submission.models`."""
    cells: tuple[CellId, ...]
    log: str = Field(pattern=r"^[\w-]+\.log$")
    """The name of the worker's log file in the submission directory."""
    job: str | None = None
    """The name of its Slurm job array, or None for a local worker."""
    index: int = 0
    """Its index in that array."""


class ResolvedModelConfig(StrictModel):
    """How workers load one model."""

    gpus: int
    """The number of GPUs per worker."""
    options: dict[str, Any]
    """The experiment's `engine`, `dtype` and `settings`, with `auto` and the preset resolved."""


class Submission(StrictModel):
    """The contents of `submission.json`."""

    experiment: dict[str, Any]
    tasks: dict[str, str]
    """The source that each task is loaded from, keyed by task name."""
    models: dict[str, ResolvedModelConfig]
    """Keyed by model source."""
    shards: tuple[Shard, ...]


def make_submission_path(run_directory: RunDirectory) -> Path:
    """Return the path of a new submission directory. The names sort chronologically."""
    name = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    return RunPaths(run_directory.path.resolve()).submissions / name


def save_submission(
    plan: ExperimentPlan,
    shards: Sequence[Shard],
    gpu_counts: Mapping[str, int],
    submission_directory: Path,
) -> None:
    """Write `submission.json`. `gpu_counts` maps each model source to its GPUs per worker."""
    submission = Submission(
        experiment=plan.experiment.model_dump(mode="json", exclude={"reference"}),
        tasks={task.name: task_source for task_source, task in plan.tasks.items()},
        models={
            model_source: _build_model_config(plan.models[model_source], gpu_count)
            for model_source, gpu_count in gpu_counts.items()
        },
        shards=tuple(shards),
    )
    path = RunPaths.get_submission_file(submission_directory)
    write_versioned(path, FORMAT_VERSION, submission.model_dump(mode="json"), indent=None)


def _build_model_config(model: Model, gpu_count: int) -> ResolvedModelConfig:
    preset = model.spec.preset
    settings = preset.model_dump(mode="json", exclude={"id"})
    settings["model"]["revision"] = hub.get_revision(model.checkpoint.directory)
    if gpu_count > 1 and not preset.get_requested_gpu_count():
        gpu_settings = get_engine_type(model.spec).build_gpu_count_settings(gpu_count)
        settings = deep_merge(settings, gpu_settings)
    options = {key: model.fingerprint[key] for key in ("engine", "dtype")}
    return ResolvedModelConfig(gpus=gpu_count, options=options | {"settings": settings})


def read_submission(submission_directory: Path) -> Submission:
    """Read and validate the `submission.json` in `submission_directory`."""
    path = RunPaths.get_submission_file(submission_directory)
    return Submission.parse(read_versioned(path, FORMAT_VERSION), path)


def read_submissions(run_directory: RunDirectory) -> dict[Path, Submission]:
    """Return the run's submissions, oldest first, keyed by submission directory."""
    directories = run_directory.paths.list_submission_directories()
    return {directory: read_submission(directory) for directory in directories}
