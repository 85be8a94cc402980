"""Runs, submits, prepares and monitors experiments."""

from pathlib import Path
from typing import Unpack

from hintmix.api.reporting import Targets, write_html_report
from hintmix.errors import UsageError
from hintmix.experiments.config import ExperimentKeywords, resolve_experiment
from hintmix.experiments.cost_estimate import CostEstimate, estimate_costs
from hintmix.experiments.plan import make_plan
from hintmix.launchers.local import run_locally
from hintmix.launchers.sharding import shard_cells
from hintmix.launchers.slurm.profile import load_profile
from hintmix.launchers.slurm.submit import SubmitResult, submit_experiment
from hintmix.launchers.status import CellStatus, get_cell_statuses
from hintmix.results.paths import slugify
from hintmix.results.run_directory import RunDirectory
from hintmix.results.schema import CellId, Report
from hintmix.utils.config import ensure_list


def run(
    targets: Targets,
    *,
    out: str | Path | None = None,
    shard: tuple[int, int] | None = None,
    progress: bool = True,
    **options: Unpack[ExperimentKeywords],
) -> Report:
    """Run the unfinished cells of a grid of models, tasks, methods and seeds.

    A failed cell does not raise: it is in the report's `failed`.

    Args:
        targets: Tasks, suites, globs, data files, or one experiment.
        out: The run directory. Default: `runs/TARGET`.
        shard: `(i, n)` runs one of n shards, counted from 0 or from 1: shard n is shard 0.
        progress: Whether to show progress on standard error.
        **options: The keys of an experiment.
    """
    if shard and (shard[1] < 1 or not 0 <= shard[0] <= shard[1]):
        raise UsageError(
            f"Invalid shard {shard[0]}/{shard[1]}: expected I/N with N >= 1 and 0 <= I <= N."
        )
    names = _list_target_names(targets)
    plan = make_plan(resolve_experiment(names, options))
    run_directory = RunDirectory(out or get_default_run_directory(names))
    plan.record(run_directory)
    cells = plan.cells
    if shard:
        shard_index, shard_count = shard
        # With more models than shards, `shard_cells` returns one part per model.
        parts = shard_cells(cells, shard_count)[shard_index % shard_count :: shard_count]
        cells = [cell for part in parts for cell in part]
    run_locally(plan, cells, run_directory, progress)
    if not shard:
        write_html_report(run_directory)
    return run_directory.read_report(cell.id for cell in cells)


def submit(
    targets: Targets,
    *,
    out: str | Path | None = None,
    cluster: str | Path = "default",
    shards: int | None = None,
    dry_run: bool = False,
    **options: Unpack[ExperimentKeywords],
) -> SubmitResult:
    """Submit the cells that are neither done nor queued to Slurm.

    Args:
        targets: As for `run`.
        out: As for `run`.
        cluster: A cluster profile's TOML file, or the name of a bundled one.
        shards: The number of jobs. Default: the profile's.
        dry_run: Write the job scripts, but submit nothing.
        **options: The keys of an experiment.
    """
    names = _list_target_names(targets)
    experiment, profile = resolve_experiment(names, options), load_profile(cluster)
    run_directory = RunDirectory(out or get_default_run_directory(names))
    return submit_experiment(experiment, run_directory, profile, shards or profile.shards, dry_run)


def status(folder: str | Path) -> list[tuple[CellId, CellStatus]]:
    """Return every planned cell with its status: done, running, queued, failed or missing.

    Args:
        folder: The run directory of a `run`, `submit` or `optimize`.
    """
    return get_cell_statuses(RunDirectory(folder))


def prepare(targets: Targets, **options: Unpack[ExperimentKeywords]) -> list[CostEstimate]:
    """Download and validate everything that `run` needs, and estimate its cost. Loads no weights.

    Args:
        targets: As for `run`.
        **options: The keys of an experiment.
    """
    experiment = resolve_experiment(_list_target_names(targets), options)
    return estimate_costs(make_plan(experiment, is_preparation=True))


def get_default_run_directory(targets: list[str]) -> Path:
    """Return `runs/NAME`, after the first of `targets`."""
    path = Path(targets[0])
    return Path("runs", slugify(path.stem if path.is_file() else targets[0]))


def _list_target_names(targets: Targets) -> list[str]:
    return list(map(str, ensure_list(targets)))
