"""The execution loop of `run`, `optimize`, `transfer` and every worker."""

import logging
from collections.abc import Callable, Coroutine, Generator, Hashable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Any

from hintmix.errors import format_error
from hintmix.experiments.cell import ExperimentCell
from hintmix.experiments.cost_estimate import estimate_request_counts
from hintmix.inference.batcher import RequestBatcher
from hintmix.inference.journal import Journal
from hintmix.inference.model import Model
from hintmix.results.heartbeat import maintain_heartbeat
from hintmix.results.run_directory import RunDirectory
from hintmix.results.schema import CellId, Result
from hintmix.utils.plugins import is_plugin_name
from hintmix.utils.progress import Progress

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class WorkItem[T]:
    """A coroutine to run on `model`, for `cell`."""

    cell: CellId
    model: Model
    run: Callable[[Journal], Coroutine[Any, Any, T]]
    """Takes the model's journal."""
    metric_name: str | None
    expected_request_count: float
    group_key: Hashable
    """Consecutive items with equal keys start together, and so share engine calls."""


def execute_work[T](
    items: Sequence[WorkItem[T]],
    run_directory: RunDirectory | None,
    *,
    progress: bool,
    close_models: bool = True,
) -> Generator[tuple[WorkItem[T], T | Exception]]:
    """Run `items`, one model at a time, and yield each one's result or exception as it ends.

    Args:
        run_directory: Holds the journals. Without one, they are only in memory.
        close_models: Free each model's weights after its items.
    """
    request_count = sum(item.expected_request_count for item in items)
    with Progress(progress, len(items), request_count) as display:
        for model, model_items in groupby(items, key=lambda item: item.model):
            with ExitStack() as stack:
                if close_models:
                    stack.enter_context(model)
                outcomes = _execute_on_model(model, list(model_items), run_directory, display)
                for item, outcome in stack.enter_context(closing(outcomes)):
                    yield item, outcome
                    display.finish_cell(item.expected_request_count)


def _execute_on_model[T](
    model: Model,
    items: Sequence[WorkItem[T]],
    run_directory: RunDirectory | None,
    display: Progress,
) -> Generator[tuple[WorkItem[T], T | Exception]]:
    with ExitStack() as stack:

        @cache
        def get_journal(requested_model: Model) -> Journal:
            fingerprint = requested_model.fingerprint
            directory = run_directory.get_journal_directory(fingerprint) if run_directory else None
            journal = Journal(directory, {item.cell.task for item in items})
            return stack.enter_context(closing(journal))

        # A user's metric may call the model, which must not happen during another engine call.
        overlap = not any(is_plugin_name(item.metric_name) for item in items)
        batcher = RequestBatcher(
            get_journal, display, model.spec.target_batch_size, overlap=overlap
        )
        yield from batcher.run_all(
            {item: item.run(get_journal(model)) for item in group}
            for _, group in groupby(items, key=lambda item: item.group_key)
        )


def execute_cells(
    cells: Sequence[ExperimentCell],
    run_directory: RunDirectory | None,
    *,
    progress: bool,
    slurm_job: str | None = None,
    close_models: bool = True,
) -> Generator[tuple[CellId, Result | Exception]]:
    """Run the `cells` that are not done, and yield each outcome once it is stored.

    With a `run_directory`, a heartbeat marks them as running, and failures are recorded.
    """
    if run_directory:
        cells = [cell for cell in cells if not run_directory.is_done(cell.id)]
    if not cells:
        return
    request_counts = estimate_request_counts(cells)
    items = [
        WorkItem(
            cell=cell.id,
            model=cell.instance.model,
            run=cell.run,
            metric_name=cell.instance.task.metric,
            expected_request_count=request_counts[cell],
            # The methods of one task instance send many identical requests.
            group_key=cell.instance,
        )
        for cell in cells
    ]
    with ExitStack() as stack:
        if run_directory:
            cell_ids = [cell.id for cell in cells]
            for cell_id in cell_ids:
                run_directory.clear_failure(cell_id)
            stack.enter_context(maintain_heartbeat(run_directory, cell_ids, slurm_job))
        outcomes = execute_work(items, run_directory, progress=progress, close_models=close_models)
        for item, outcome in stack.enter_context(closing(outcomes)):
            if run_directory and isinstance(outcome, Exception):
                run_directory.record_failure(item.cell, outcome)
            elif run_directory and isinstance(outcome, Result):
                run_directory.save_result(outcome)
            yield item.cell, outcome


def run_cells(
    cells: Sequence[ExperimentCell],
    run_directory: RunDirectory,
    *,
    progress: bool,
    slurm_job: str | None = None,
) -> None:
    """Run the `cells` that are not done. A failed cell is logged, and stops no other."""
    outcomes = execute_cells(cells, run_directory, progress=progress, slurm_job=slurm_job)
    with closing(outcomes):
        for cell_id, outcome in outcomes:
            if isinstance(outcome, Exception):
                log.warning("Failed: %s: %s", cell_id, format_error(outcome))
