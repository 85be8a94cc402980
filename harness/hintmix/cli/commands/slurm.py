"""The `submit` command, and the hidden `work` command that its Slurm jobs run."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from hintmix import api
from hintmix.cli.options import GRID_OPTIONS, RunDirectoryOption, TargetsArgument, add_options
from hintmix.cli.signals import handle_stop_signals
from hintmix.launchers.worker import run_shard
from hintmix.reports.table import format_count
from hintmix.results.paths import RunPaths


@add_options(GRID_OPTIONS)
def submit_experiment(
    targets: TargetsArgument,
    run_directory: RunDirectoryOption = None,
    cluster: Annotated[
        str, Option(metavar="PROFILE", help="A TOML file, or one of `hintmix list clusters`.")
    ] = "default",
    shard_count: Annotated[
        int | None,
        Option(
            "--shards",
            min=1,
            metavar="N",
            help="The number of shards, each run as one job. Default: set by the profile.",
        ),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Write and print the job scripts without submitting them.")
    ] = False,
    *,
    options: dict[str, Any],
) -> None:
    """Check and download as `prepare` does, then run the grid as Slurm job arrays.

    Repeating the command submits only the cells that are neither done nor still queued.
    """
    run_directory = run_directory or api.get_default_run_directory(targets)
    result = api.submit(
        targets, out=run_directory, cluster=cluster, shards=shard_count, dry_run=dry_run, **options
    )
    skipped = f"{result.done} already done, {result.queued} already queued"
    if not result.scripts:
        print(f"No cells to submit: {skipped}.", file=sys.stderr if dry_run else sys.stdout)
    elif dry_run:
        print("\n".join(path.read_text() for path in result.scripts), end="")
        script_list = "".join(f"  {path}\n" for path in result.scripts)
        print(
            f"Submit these with sbatch, the report job after the others finish:\n{script_list}",
            file=sys.stderr,
        )
    else:
        *array_job_ids, report_job_id = result.jobs
        cells, shards = format_count(result.sent, "cell"), format_count(result.shards, "shard")
        print(f"Submitted {cells} in {shards} ({skipped}).")
        print(
            f"Job arrays: {' '.join(array_job_ids)}. "
            f"Job {report_job_id} then writes {RunPaths(run_directory).get_report('txt')}."
        )
        print(f"Monitor them with: hintmix status {run_directory}", file=sys.stderr)


def run_worker(submission_path: Path, shard_index: int) -> None:
    """Run one shard of a submission. Job scripts call this."""
    with handle_stop_signals():
        is_complete = run_shard(submission_path, shard_index)
    if not is_complete:
        raise typer.Exit(1)
