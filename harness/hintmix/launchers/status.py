"""Derives each cell's status from the run directory and, if it has jobs, from Slurm's queue."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from hintmix.errors import UsageError
from hintmix.launchers.slurm import commands
from hintmix.launchers.submission import read_submissions
from hintmix.results.heartbeat import read_heartbeats
from hintmix.results.run_directory import RunDirectory
from hintmix.results.schema import CellId

log = logging.getLogger(__name__)

CellState = Literal["done", "running", "queued", "failed", "missing"]
CELL_STATES: tuple[CellState, ...] = get_args(CellState)

# multiprocessing's helper process outlives a killed worker, and logs this after the real cause.
_RESOURCE_TRACKER_WARNING = re.compile(r".*resource_tracker.*\n\s*warnings\.warn\(.*")
_LOG_TAIL_BYTES = 4096
_MAX_CAUSE_LENGTH = 400


@dataclass(frozen=True)
class CellStatus:
    """The status of one cell. Its field names are keys of `hintmix status --json`."""

    state: CellState
    """`done`, `running`, `queued`, `failed` or `missing`."""
    cause: str | None = None
    """The cause of the failure, or Slurm's reason for a pending job."""
    log: Path | None = None
    """The worker's log file, or else the record of the failure."""
    job: str | None = None
    """The Slurm job ID, as `<array job ID>_<task index>`, which scancel accepts."""


def get_cell_statuses(run_directory: RunDirectory) -> list[tuple[CellId, CellStatus]]:
    """Return every planned cell of `run_directory` with its status."""
    # Read workers before results, so that a cell that finishes in between does not appear failed.
    try:
        worker_statuses = get_worker_statuses(run_directory)
    except UsageError as error:
        log.warning("Queued cells will show as missing: %s", error)
        worker_statuses = get_worker_statuses(run_directory, query_slurm=False)
    report = run_directory.read_report()

    def get_unfinished_status(cell_id: CellId, failure_cause: str | None = None) -> CellStatus:
        worker_status = worker_statuses.get(cell_id.folder, CellStatus("missing"))
        # A queued job will retry a failed cell.
        if failure_cause is None or worker_status.state == "queued":
            return worker_status
        log_path = worker_status.log or run_directory.get_cell_paths(cell_id).failure
        return CellStatus("failed", failure_cause, log_path, worker_status.job)

    return [
        *((summary, CellStatus("done")) for _, summary in report.done),
        *((cell_id, get_unfinished_status(cell_id, cause)) for cell_id, cause in report.failed),
        *((cell_id, get_unfinished_status(cell_id)) for cell_id in report.missing),
    ]


def get_worker_statuses(
    run_directory: RunDirectory, *, query_slurm: bool = True
) -> dict[str, CellStatus]:
    """Return the status of the worker last assigned to each cell, keyed by `CellId.folder`.

    A worker that has exited counts as failed, so the caller must check whether the cell is done.

    Raises:
        UsageError: If `query_slurm` is true, there are Slurm shards, and squeue fails.
    """
    shards = [
        (submission_directory / shard.log, shard)
        for submission_directory, submission in read_submissions(run_directory).items()
        for shard in submission.shards
    ]
    job_names = {shard.job for _, shard in shards if shard.job}
    array_tasks = commands.query_array_tasks(job_names) if query_slurm else {}
    failed_statuses: dict[str, CellStatus] = {}
    active_statuses: dict[str, CellStatus] = {}
    for log_path, shard in shards:
        array_task = array_tasks.get((shard.job or "", shard.index))
        if status := _get_shard_status(array_task, shard.index, log_path):
            statuses = failed_statuses if status.state == "failed" else active_statuses
            statuses.update((cell_id.folder, status) for cell_id in shard.cells)

    listed_job_names = {job_name for job_name, _ in array_tasks}
    for _, heartbeat, is_alive in read_heartbeats(run_directory):
        # squeue is current, whereas a heartbeat takes minutes to expire. So a Slurm job's heartbeat
        # counts only if it is alive and squeue does not list the job, which it may hide.
        if heartbeat.job and query_slurm and (heartbeat.job in listed_job_names or not is_alive):
            continue
        cause = (
            f"Process {heartbeat.pid} on {heartbeat.host} was killed, "
            "possibly because it ran out of memory."
        )
        for cell_key in heartbeat.cells:
            shard_log_path = failed_statuses[cell_key].log if cell_key in failed_statuses else None
            if is_alive:
                active_statuses.setdefault(cell_key, CellStatus("running", log=shard_log_path))
            else:
                failed_statuses[cell_key] = CellStatus("failed", cause, shard_log_path)
    return failed_statuses | active_statuses


def _get_shard_status(
    array_task: commands.ArrayTask | None, array_index: int, log_path: Path
) -> CellStatus | None:
    """Return None for a shard that is not in the queue and has never started."""
    job_id = f"{array_task.array_job_id}_{array_index}" if array_task else None
    if array_task and array_task.state in ("RUNNING", "COMPLETING"):
        return CellStatus("running", log=log_path, job=job_id)
    if array_task and array_task.is_active:
        return CellStatus("queued", cause=array_task.reason, job=job_id)
    if not log_path.is_file():
        return None
    state_suffix = f" ({array_task.state})" if array_task else ""
    cause = (
        f"The job ended{state_suffix} before the cell finished. "
        f"Last log line: {_read_last_log_line(log_path) or 'none'}"
    )
    return CellStatus("failed", cause, log_path, job_id)


def _read_last_log_line(log_path: Path) -> str:
    with log_path.open("rb") as log_file:
        log_file.seek(max(0, log_path.stat().st_size - _LOG_TAIL_BYTES))
        tail = _RESOURCE_TRACKER_WARNING.sub("", log_file.read().decode(errors="replace"))
    return tail.strip().rpartition("\n")[2][-_MAX_CAUSE_LENGTH:]
