"""Runs one shard of a stored submission, in a Slurm job or a local worker process."""

import logging
from pathlib import Path

from hintmix.errors import UsageError
from hintmix.experiments.cell import ExperimentCell
from hintmix.experiments.config import Experiment
from hintmix.experiments.plan import make_plan
from hintmix.experiments.runner import run_cells
from hintmix.launchers.submission import Shard, Submission, read_submission
from hintmix.results.paths import RunPaths
from hintmix.results.run_directory import RunDirectory
from hintmix.utils import gpus
from hintmix.utils.config import deep_merge

log = logging.getLogger(__name__)

_CELL_CHANGED_MESSAGE = (
    "The cell's data, model, method or metric has changed since it was submitted. Submit it again."
)


def run_shard(submission_directory: Path, shard_index: int) -> bool:
    """Run the shard at `shard_index`, and return whether all of its cells are done."""
    submission = read_submission(submission_directory)
    run_directory = RunDirectory(RunPaths.from_submission(submission_directory.resolve()).directory)
    if shard_index not in range(len(submission.shards)):
        raise UsageError(
            f"The shard index must be from 0 to {len(submission.shards) - 1} for "
            f"{submission_directory}, got {shard_index}."
        )
    shard = submission.shards[shard_index]
    try:
        cells = _load_shard_cells(submission, shard, run_directory)
        run_cells(cells, run_directory, progress=True, slurm_job=shard.job)
    except UsageError as error:
        # A worker runs unattended, so record the cause where `hintmix status` reads it.
        for cell_id in shard.cells:
            if not run_directory.is_done(cell_id):
                run_directory.record_failure(cell_id, error)
        raise
    return all(map(run_directory.is_done, shard.cells))


def _load_shard_cells(
    submission: Submission, shard: Shard, run_directory: RunDirectory
) -> list[ExperimentCell]:
    """Rebuild the shard's unfinished cells. Record a failure for each whose id has changed."""
    unfinished_ids = {
        cell_id.folder: cell_id for cell_id in shard.cells if not run_directory.is_done(cell_id)
    }
    if not unfinished_ids:
        return []
    model_config = submission.models[shard.model]
    _validate_gpu_count(model_config.gpus)

    task_names = {
        submission.tasks[cell_id.task]: cell_id.task for cell_id in unfinished_ids.values()
    }
    shard_options = {"models": [shard.model], "tasks": list(task_names)}
    options = deep_merge(submission.experiment, model_config.options, shard_options)
    plan = make_plan(Experiment.parse(options), task_names=task_names)
    planned_cells = {cell.id.folder: cell for cell in plan.cells}
    for cell_key in unfinished_ids.keys() - planned_cells.keys():
        log.warning("Failed: %s: %s", unfinished_ids[cell_key], _CELL_CHANGED_MESSAGE)
        run_directory.record_failure(unfinished_ids[cell_key], UsageError(_CELL_CHANGED_MESSAGE))
    return [planned_cells[cell_key] for cell_key in unfinished_ids if cell_key in planned_cells]


def _validate_gpu_count(required_count: int) -> None:
    visible_count = len(gpus.list_visible_gpus())
    if visible_count < required_count:
        raise UsageError(
            f"This shard requires gpus={required_count}, but torch detects {visible_count}. Check "
            "that `nvidia-smi -L` in the job lists the devices in CUDA_VISIBLE_DEVICES, and that "
            "the driver supports torch's CUDA version."
        )
