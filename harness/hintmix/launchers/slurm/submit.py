"""Submits an experiment as Slurm job arrays, plus a dependent job that writes the report."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched, groupby
from pathlib import Path

from hintmix.errors import UsageError
from hintmix.experiments.cell import ExperimentCell
from hintmix.experiments.config import Experiment
from hintmix.experiments.cost_estimate import estimate_costs, list_context_warnings
from hintmix.experiments.plan import ExperimentPlan
from hintmix.launchers.sharding import shard_cells
from hintmix.launchers.slurm import commands, scripts
from hintmix.launchers.slurm.profile import ClusterProfile, JobResources
from hintmix.launchers.slurm.resources import make_cluster_plan
from hintmix.launchers.status import CellStatus, get_worker_statuses
from hintmix.launchers.submission import Shard, make_submission_path, save_submission
from hintmix.results.run_directory import RunDirectory
from hintmix.utils.storage import write_atomically

log = logging.getLogger(__name__)


@dataclass
class SubmitResult:
    """What `hintmix.submit` submitted and skipped."""

    done: int
    """The number of cells that were skipped because they are done."""
    queued: int
    """The number of cells that were skipped because they are already queued or running."""
    sent: int
    """The number of cells in this submission."""
    shards: int = 0
    """The number of shards in this submission."""
    scripts: list[Path] = field(default_factory=list)
    """The scripts of the job arrays, followed by that of the report job."""
    jobs: list[str] = field(default_factory=list)
    """The job id of each script. Empty after a dry run."""


def submit_experiment(
    experiment: Experiment,
    run_directory: RunDirectory,
    profile: ClusterProfile,
    shard_count: int,
    dry_run: bool,
) -> SubmitResult:
    """Submit the cells that are not done, queued or running, in about `shard_count` shards.

    With `dry_run`, write the submission and its scripts, but do not call sbatch.
    """
    commands.validate_cluster_selection()
    scripts.validate_log_directory(run_directory.path.resolve())
    plan, resources_by_model = make_cluster_plan(experiment, profile)
    if plugin_names := plan.list_unimportable_plugins():
        raise UsageError(
            f"Slurm jobs cannot import {plugin_names[0]}. Define it at the top level of a module "
            "that is installed or in the working directory, and name it as module:name."
        )
    plan.record(run_directory)
    if unused_sections := profile.list_unused_model_sections(experiment.models):
        log.warning(
            "The profile's [models] sections for %s match no model of this experiment.",
            ", ".join(unused_sections),
        )
    for warning in list_context_warnings(estimate_costs(plan)):
        log.warning("%s", warning)

    active_statuses = _get_active_statuses(run_directory, dry_run=dry_run)
    unfinished_cells = [cell for cell in plan.cells if not run_directory.is_done(cell.id)]
    cells = [cell for cell in unfinished_cells if cell.id.folder not in active_statuses]
    result = SubmitResult(
        done=len(plan.cells) - len(unfinished_cells),
        queued=len(unfinished_cells) - len(cells),
        sent=len(cells),
    )
    if not cells:
        return result

    cell_groups = shard_cells(cells, shard_count)
    result.shards = len(cell_groups)
    result.scripts = _write_submission(
        plan, cell_groups, profile, resources_by_model, make_submission_path(run_directory)
    )
    if not dry_run:
        active_array_ids = {
            status.job.partition("_")[0] for status in active_statuses.values() if status.job
        }
        result.jobs = _submit_scripts(result.scripts, sorted(active_array_ids))
    return result


def _get_active_statuses(run_directory: RunDirectory, *, dry_run: bool) -> dict[str, CellStatus]:
    """Return the statuses of queued and running cells. A dry run also works without squeue."""
    try:
        statuses = get_worker_statuses(run_directory)
    except UsageError:
        if not dry_run:
            raise
        statuses = get_worker_statuses(run_directory, query_slurm=False)
    return {cell_key: status for cell_key, status in statuses.items() if status.state != "failed"}


def _write_submission(
    plan: ExperimentPlan,
    cell_groups: Sequence[Sequence[ExperimentCell]],
    profile: ClusterProfile,
    resources_by_model: Mapping[str, JobResources],
    submission_directory: Path,
) -> list[Path]:
    """Write a submission with one shard per cell group, and return its scripts, the report last."""
    max_array_size = profile.max_array_size or commands.query_max_array_size()
    job_name_prefix = f"hintmix-{submission_directory.name[-6:]}"
    shards: list[Shard] = []
    script_texts = {}
    # All tasks of an array request the same resources, so no array spans two models.
    for source, model_groups in groupby(cell_groups, lambda cells: plan.get_model_source(cells[0])):
        for array in batched(model_groups, max_array_size):
            first_shard_index = len(shards)
            job_name = f"{job_name_prefix}-{first_shard_index}"
            script_texts[f"shards-{first_shard_index}.sbatch"] = scripts.render_array_script(
                profile,
                resources_by_model[source],
                submission_directory,
                job_name,
                first_shard_index,
                len(array),
            )
            shards += [
                Shard(
                    model=source,
                    cells=tuple(cell.id for cell in cells),
                    log=scripts.format_shard_log_name(first_shard_index, array_index),
                    job=job_name,
                    index=array_index,
                )
                for array_index, cells in enumerate(array)
            ]
    script_texts["report.sbatch"] = scripts.render_report_script(
        profile, submission_directory, f"{job_name_prefix}-report"
    )

    gpu_counts = {source: resources.gpus for source, resources in resources_by_model.items()}
    save_submission(plan, shards, gpu_counts, submission_directory)
    for file_name, text in script_texts.items():
        write_atomically(submission_directory / file_name, text)
    return [submission_directory / file_name for file_name in script_texts]


def _submit_scripts(script_paths: Sequence[Path], active_array_ids: Sequence[str]) -> list[str]:
    """Submit the scripts and return their job ids. The report also awaits `active_array_ids`."""
    *array_scripts, report_script = script_paths
    job_ids: list[str] = []
    try:
        for array_script in array_scripts:
            job_ids.append(commands.submit_script(array_script))
        job_ids.append(commands.submit_script(report_script, [*active_array_ids, *job_ids]))
    except UsageError as error:
        rejected_script = script_paths[len(job_ids)]
        message = f"{error}\nThe script is {rejected_script}."
        if job_ids:
            message += f" These jobs are queued, and a retry skips them: {', '.join(job_ids)}."
        if rejected_script == report_script:
            message += (
                " Only the report job is affected; set its resources in [report] in the profile."
            )
        raise UsageError(message) from None
    return job_ids
