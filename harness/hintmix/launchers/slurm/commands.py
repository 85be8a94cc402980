"""Wraps sbatch, squeue and scontrol. Avoids accounting (sacct), which many sites do not run."""

import os
import re
import subprocess
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from hintmix.errors import UsageError

_TIMEOUT_SECONDS = 120
_DEFAULT_MAX_ARRAY_SIZE = 1001
# The options whose `SBATCH_*` variable is not their name in uppercase.
_SBATCH_VARIABLE_SUFFIXES = {"time": "TIMELIMIT", "mem": "MEM_PER_NODE"}
# Removed from sbatch's environment regardless of the script's directives.
_BLOCKED_SBATCH_VARIABLES = ("SBATCH_ARRAY_INX", "SBATCH_ERROR", "SBATCH_NO_REQUEUE", "SBATCH_WAIT")
_TERMINAL_STATES = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "REVOKED",
    "TIMEOUT",
}


class ArrayTask(NamedTuple):
    """One task of a job array, as squeue lists it."""

    array_job_id: str
    state: str
    reason: str

    @property
    def is_active(self) -> bool:
        return self.state not in _TERMINAL_STATES


def _run_command(program: str, *arguments: str, unset_variables: Collection[str] = ()) -> str:
    """Return the command's standard output, or raise `UsageError`."""
    # SQUEUE_PARTITION and similar variables would filter hintmix's jobs out of squeue's output.
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in unset_variables and not name.startswith("SQUEUE_")
    }
    try:
        process = subprocess.run(
            [program, *arguments],
            capture_output=True,
            text=True,
            timeout=_TIMEOUT_SECONDS,
            env=environment,
        )
    except FileNotFoundError:
        raise UsageError(
            f"{program} was not found on PATH. Use a login node of a Slurm cluster; under another "
            "scheduler, start `hintmix run --shard I/N` in each job."
        ) from None
    except subprocess.TimeoutExpired:
        raise UsageError(f"{program} timed out after {_TIMEOUT_SECONDS} seconds.") from None
    if process.returncode:
        raise UsageError(
            f"{program} exited with status {process.returncode}: {process.stderr.strip()}"
        )
    return process.stdout


def validate_cluster_selection() -> None:
    """Raise `UsageError` unless the environment directs sbatch and squeue to one cluster."""
    clusters = os.environ.get("SLURM_CLUSTERS", "")
    if "," in clusters or clusters == "all":
        raise UsageError(f"SLURM_CLUSTERS must name one cluster, got {clusters!r}.")
    sbatch_clusters = os.environ.get("SBATCH_CLUSTERS", clusters)
    if sbatch_clusters != clusters:
        raise UsageError(
            f"SBATCH_CLUSTERS={sbatch_clusters!r} differs from SLURM_CLUSTERS={clusters!r}. Unset "
            "SBATCH_CLUSTERS, and name the cluster in SLURM_CLUSTERS."
        )


def submit_script(script_path: Path, dependency_job_ids: Sequence[str] = ()) -> str:
    """Submit a script with sbatch, and return its job id.

    The job starts after all of `dependency_job_ids` have ended, in any state.
    """
    arguments = ["--parsable"]
    if dependency_job_ids:
        arguments.append(f"--dependency=afterany:{':'.join(dependency_job_ids)}")
    # `SBATCH_*` variables take precedence over the script's directives.
    options = re.findall(r"^#SBATCH --([\w-]+)", script_path.read_text("utf-8"), re.MULTILINE)
    unset_variables = {*map(_get_sbatch_variable, options), *_BLOCKED_SBATCH_VARIABLES}
    output = _run_command("sbatch", *arguments, str(script_path), unset_variables=unset_variables)
    # A site's wrapper may print additional lines; the last line is `id` or `id;cluster`.
    return output.strip().rpartition("\n")[2].partition(";")[0]


def _get_sbatch_variable(option: str) -> str:
    suffix = _SBATCH_VARIABLE_SUFFIXES.get(option, option.upper().replace("-", "_"))
    return f"SBATCH_{suffix}"


def query_array_tasks(job_names: Collection[str]) -> dict[tuple[str, int], ArrayTask]:
    """Return the tasks of the arrays named `job_names`, keyed by job name and array index.

    Slurm purges a task from the queue a few minutes after it ends.
    """
    if not job_names:
        return {}
    filters = ("--all", "--array", "--states=all", f"--name={','.join(sorted(job_names))}")
    output = _run_command("squeue", "--noheader", *filters, "--format=%j|%K|%F|%T|%r")
    rows = (line.split("|", 4) for line in output.splitlines() if line.count("|") >= 4)
    tasks: dict[tuple[str, int], ArrayTask] = {}
    for job_name, array_index, *task_fields in rows:
        if array_index.isdecimal():
            task, key = ArrayTask(*task_fields), (job_name, int(array_index))
            # A script that was resubmitted manually is listed twice.
            if task.is_active or key not in tasks:
                tasks[key] = task
    return tasks


def query_max_array_size() -> int:
    """Return the site's limit on the tasks in one array, or Slurm's default if scontrol fails."""
    try:
        config = _run_command("scontrol", "show", "config")
    except UsageError:
        return _DEFAULT_MAX_ARRAY_SIZE
    limits = re.findall(
        r"(?:^MaxArraySize\s*= |\bmax_array_tasks=)([1-9]\d*)", config, re.MULTILINE
    )
    return min(map(int, limits), default=_DEFAULT_MAX_ARRAY_SIZE)
