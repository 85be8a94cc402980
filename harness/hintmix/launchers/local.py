"""Runs cells on this machine: in this process or, given several GPUs, in worker processes."""

import logging
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import groupby
from math import floor, log2

from hintmix.engines.registry import get_engine_type, uses_local_gpu
from hintmix.errors import HintmixError
from hintmix.experiments.cell import ExperimentCell
from hintmix.experiments.plan import ExperimentPlan
from hintmix.experiments.runner import run_cells
from hintmix.inference.model import Model
from hintmix.launchers.gpu_sizing import count_required_gpus
from hintmix.launchers.sharding import shard_cells
from hintmix.launchers.submission import Shard, make_submission_path, save_submission
from hintmix.results.run_directory import RunDirectory
from hintmix.utils import gpus
from hintmix.utils.progress import Progress

log = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.5


def run_locally(
    plan: ExperimentPlan,
    cells: Sequence[ExperimentCell],
    run_directory: RunDirectory,
    progress: bool,
) -> None:
    """Run the unfinished `cells` of `plan`, one model at a time, on all visible GPUs."""
    devices = gpus.list_visible_gpus() if uses_local_gpu(plan.experiment.engine) else []
    if len(devices) > 1 and (plugin_names := plan.list_unimportable_plugins()):
        log.warning(
            "Worker processes cannot import %s, so every model runs in this process. To use all "
            "GPUs, name it as module:name, with the module in the working directory.",
            plugin_names[0],
        )
        devices = []
    if len(devices) < 2:
        run_cells(cells, run_directory, progress=progress)
        return
    unfinished_cells = [cell for cell in cells if not run_directory.is_done(cell.id)]
    for model_source, model_cells in groupby(unfinished_cells, key=plan.get_model_source):
        gpus_per_worker = _count_gpus_per_worker(plan.models[model_source], len(devices))
        if gpus_per_worker is None:
            run_cells(list(model_cells), run_directory, progress=progress)
            continue
        device_groups = [
            devices[start : start + gpus_per_worker]
            for start in range(0, len(devices) - gpus_per_worker + 1, gpus_per_worker)
        ]
        _run_workers(plan, model_source, list(model_cells), device_groups, run_directory, progress)


def _count_gpus_per_worker(model: Model, visible_gpu_count: int) -> int | None:
    """Return None if the settings pin a device, or request more than `visible_gpu_count` GPUs."""
    engine_type, preset = get_engine_type(model.spec), model.spec.preset
    if engine_type.is_device_pinned(preset):
        return None
    if requested_count := preset.get_requested_gpu_count():
        return requested_count if requested_count <= visible_gpu_count else None
    gpus.validate_driver()
    max_count = visible_gpu_count
    if engine_type.requires_power_of_two_gpus:
        max_count = 2 ** floor(log2(visible_gpu_count))
    return min(count_required_gpus(model, gpus.get_min_gpu_memory()), max_count)


def _count_usable_cpus() -> int:
    """Return the size of the affinity mask, which in a Slurm job may be a fraction of the node."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _build_worker_environment(worker_count: int) -> dict[str, str]:
    # Workers would race for a fixed VLLM_PORT. Without it, the system assigns each a free port.
    environment = {name: value for name, value in os.environ.items() if name != "VLLM_PORT"}
    environment.setdefault("OMP_NUM_THREADS", str(max(1, _count_usable_cpus() // worker_count)))
    return environment


def _run_workers(
    plan: ExperimentPlan,
    model_source: str,
    cells: Sequence[ExperimentCell],
    device_groups: Sequence[Sequence[str]],
    run_directory: RunDirectory,
    progress: bool,
) -> None:
    """Shard `cells` over at most one worker per device group, and wait for all workers to exit."""
    shards = [
        Shard(model=model_source, cells=tuple(cell.id for cell in group), log=f"worker-{index}.log")
        for index, group in enumerate(shard_cells(cells, len(device_groups)))
    ]
    submission_directory = make_submission_path(run_directory)
    save_submission(plan, shards, {model_source: len(device_groups[0])}, submission_directory)
    for cell in cells:
        run_directory.clear_failure(cell.id)
    environment = _build_worker_environment(len(shards))

    with ExitStack() as cleanup, Progress(progress, len(cells), len(cells)) as display:
        workers = []
        for shard_index, shard in enumerate(shards):
            log_file = cleanup.enter_context((submission_directory / shard.log).open("w"))
            worker = subprocess.Popen(
                [sys.executable, "-m", "hintmix", "work", submission_directory, str(shard_index)],
                env=environment | {"CUDA_VISIBLE_DEVICES": ",".join(device_groups[shard_index])},
                stdout=log_file,
                stderr=log_file,
            )
            workers.append(cleanup.enter_context(worker))
            cleanup.callback(worker.terminate)
        pending_cell_ids = [cell.id for cell in cells]
        display.set_phase(
            f"running {model_source} on {len(workers)} workers (logs: {submission_directory})"
        )
        while any(worker.poll() is None for worker in workers):
            time.sleep(_POLL_INTERVAL_SECONDS)
            for cell_id in list(filter(run_directory.is_done, pending_cell_ids)):
                pending_cell_ids.remove(cell_id)
                display.finish_cell(1)

    for shard, worker in zip(shards, workers, strict=True):
        cause = (
            f"The worker exited with status {worker.returncode} before the cell finished. "
            f"See {submission_directory / shard.log}."
        )
        for cell_id in run_directory.read_report(shard.cells).missing:
            run_directory.record_failure(cell_id, HintmixError(cause))
